"""Going back to an earlier version of an output."""

from collections.abc import Callable

from spillflow.core.errors import ConfigError
from spillflow.sinks.base import Sink
from spillflow.sinks.manifest import Manifest


def require_output(destination: Sink) -> Manifest:
    """The current version, of which there must be one."""
    current = destination.current()
    if current is None:
        raise ConfigError(f"Nothing has been published to {destination.path}.")
    return current


def roll_back(
    destination: Sink, number: int | None, timeout: float, say: Callable[[str], None]
) -> Manifest:
    """Restores that version, or else the current one's parent, with its list of inputs."""
    if not destination.home.is_dir():
        require_output(destination)
    with destination.locked(timeout, say):
        current, history = require_output(destination), destination.history()
        if number == current.number:
            return current
        candidates = [*history.ancestors(), *(() if number is None else history.others)]
        wanted = next((each for each in candidates if number in (None, each.number)), None)
        if wanted is None:
            name = f"version before {current.number}" if number is None else f"version {number}"
            kept = ", ".join(str(manifest.number) for manifest in history.others) or "none"
            raise ConfigError(
                f"{destination.path} has no {name}. Other versions kept: {kept}. "
                "`export.keep_versions` says how many are."
            )
        destination.restore(wanted, current)
    return wanted

"""Going back to an earlier version of an output."""

from collections.abc import Callable

from spillflow.errors import ConfigError
from spillflow.publish.destination import Destination
from spillflow.publish.manifest import Manifest


def require_output(destination: Destination) -> Manifest:
    """The current version, of which there must be one."""
    current = destination.current()
    if current is None:
        raise ConfigError(f"Nothing has been published to {destination.path}.")
    return current


def roll_back(
    destination: Destination, number: int | None, timeout: float, say: Callable[[str], None]
) -> Manifest:
    """Restores that version, or else the one before the current one, with its list of inputs."""
    require_output(destination)
    with destination.locked(timeout, say):
        current, earlier = require_output(destination), destination.earlier()
        if number == current.number:
            return current
        fitting = [
            manifest
            for manifest in earlier
            if (manifest.number < current.number if number is None else manifest.number == number)
        ]
        if not fitting:
            wanted = f"version before {current.number}" if number is None else f"version {number}"
            kept = ", ".join(str(manifest.number) for manifest in earlier) or "none"
            raise ConfigError(
                f"{destination.path} has no {wanted}. Other versions kept: {kept}. "
                "`export.keep_versions` says how many are."
            )
        destination.restore(fitting[-1])
    return fitting[-1]

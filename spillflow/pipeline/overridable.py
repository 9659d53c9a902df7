"""What a deployment's run may change. Whoever starts one is trusted less than whoever deployed."""

import datetime as dt
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from pydantic import JsonValue, TypeAdapter, ValidationError

from spillflow.config.keys import changed_keys, leaves
from spillflow.config.layers import Layers, merge_layers
from spillflow.config.load import load_section
from spillflow.config.operations import RunConfig
from spillflow.config.parameters import merge_overrides, with_gpus, with_variables
from spillflow.core.errors import ConfigError, Key, dotted_key
from spillflow.pipeline import credential_guard
from spillflow.pipeline.load import load_pipeline

_THE_LIST = ("run", "overridable")
_PLAIN_VALUE: TypeAdapter[JsonValue] = TypeAdapter(JsonValue)


@dataclass(frozen=True)
class RunParameters:
    """The flow parameters that decide a run's config. `overrides` includes `gpus` and `vars`."""

    config: str
    profile: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Self:
        """From all the parameters of a flow run or a deployment."""
        overrides = with_gpus(parameters.get("overrides"), parameters.get("gpus"))
        overrides = with_variables(overrides, parameters.get("vars"))
        return cls(parameters["config"], parameters.get("profile"), overrides)

    def over_variables(self, variables: Mapping[str, Any] | None) -> Self:
        """With a deployment's variables under its own, so that setting one resets no other."""
        overrides = merge_overrides(with_variables({}, variables), self.overrides)
        return replace(self, overrides=overrides)

    def layers(self) -> Layers:
        """The values that they give, before validation."""
        return merge_layers(Path(self.config), self.profile, self.overrides)


def check_deployment_run(
    run: RunParameters,
    deployed: RunParameters,
    date: dt.datetime | None = None,
    implied: Iterable[str] = (),
) -> None:
    """Raises `ConfigError` if `run` departs from `deployed` in a way that it may not.

    No credential is looked up. `implied` are keys that the flow's other parameters set.
    """
    if run == deployed and not implied:
        return
    _require_plain_values(run.overrides)
    trusted = deployed.layers()
    globs = _globs(trusted)
    # Not `resolve`: a link to the file would give its relative paths and modules another start.
    if Path(run.config).absolute() != Path(deployed.config).absolute():
        if globs is not None:
            raise ConfigError(
                f"The parameter `config` cannot name another file, because {deployed.config} has "
                "`run.overridable`. Deploy the other file."
            )
        deployed = RunParameters(run.config)
        globs = _globs(deployed.layers())
    layers = run.layers()
    keys = [*changed_keys(deployed.layers().values, layers.values), *_keys_set(run, deployed)]
    keys += [tuple(name.split(".")) for name in implied]
    _refuse(_unlisted(keys, globs, deployed.overrides.keys() - run.overrides.keys()))

    # A run's `overrides` replace the deployment's, which may leave the file as it is written.
    baselines = [trusted.values, trusted.files[-1].values]
    _refuse(
        min(
            (credential_guard.unsafe_setting_changes(each, layers.values) for each in baselines),
            key=len,
        )
    )
    loaded = load_pipeline(
        run.config, profile=run.profile, overrides=run.overrides, date=date, credentials=False
    )
    base = str(trusted.files[-1].path.absolute().parent)
    found = (credential_guard.unsafe_address_changes(each, base, loaded) for each in baselines)
    _refuse(min(found, key=len))


def _refuse(problems: Sequence[ConfigError]) -> None:
    if problems:
        lines = dict.fromkeys(f"  {problem}" for problem in problems)
        raise ConfigError("\n".join(["This run's parameters are refused.", *lines]))


def _require_plain_values(overrides: Mapping[str, Any]) -> None:
    """Prefect puts the block, with its secrets, in place of a parameter's `{"$ref": ID}`."""
    for name, value in overrides.items():
        try:
            _PLAIN_VALUE.validate_python(value)
        except ValidationError:
            problem = "Should be a plain value, and not a reference to a Prefect block."
            _refuse([ConfigError(problem, (name,))])


def _globs(layers: Layers) -> list[str] | None:
    """A list with nothing under it, as when its lines are commented out, allows nothing."""
    run = load_section(RunConfig, "run", layers, {})
    return (run.overridable or []) if "overridable" in run.model_fields_set else None


def _keys_set(run: RunParameters, deployed: RunParameters) -> Iterator[Key]:
    """Also those that repeat the file's value: the order of a mapping can change the rows."""
    for name, value in run.overrides.items():
        if (name, value) not in deployed.overrides.items():
            yield from (key for key, _ in leaves(value, tuple(name.split(".")), into_lists=False))


def _unlisted(
    keys: Iterable[Key], globs: Sequence[str] | None, dropped: Iterable[str]
) -> list[ConfigError]:
    problems = []
    for key in keys:
        if key[:2] == _THE_LIST:
            problems.append(ConfigError("A deployment's run can never change this.", _THE_LIST))
        elif globs is not None and not _covers(globs, key):
            listed = ", ".join(f"`{each}`" for each in globs) or "nothing"
            problem = f"Is not in `run.overridable`, which lists {listed}."
            if any(f"{dotted_key(key)}.".startswith(f"{name}.") for name in dropped):
                problem += " The deployment sets it, so repeat it in this run's `overrides`."
            problems.append(ConfigError(problem, key))
    return problems


def _covers(globs: Sequence[str], key: Key) -> bool:
    """A glob that matches a section covers every key in it."""
    names = [dotted_key(key[: depth + 1]) for depth in range(len(key))]
    return any(fnmatchcase(name, glob) for name in names for glob in globs)

"""A pipeline's values before validation: the profile, the file and the overrides, merged."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from spillflow.config.keys import leaves, steps_in
from spillflow.config.templates import Variables, fill_references, map_texts
from spillflow.config.yaml_file import YamlFile, read_yaml
from spillflow.core.errors import ConfigError, Key, dotted_key, suggest


@dataclass(frozen=True)
class Layers:
    """The merged values, and where each of them came from. The files' references are filled in."""

    files: Sequence[YamlFile]
    overrides: Mapping[str, Any]
    values: dict[str, Any]
    variables: Variables = field(default_factory=lambda: Variables({}), compare=False)

    def locate(self, *errors: ConfigError) -> ConfigError:
        """One error whose message gives the file and line of each of these."""
        lines = (f"{self._origin(error.key)}: {error}" if error.key else error for error in errors)
        return ConfigError("\n".join(map(str, lines)))

    def _origin(self, key: Key) -> str:
        place = dotted_key(key) + "."
        for name in self.overrides:
            if place.startswith(name + "."):
                return "override"
        found = [(*file.line_of(key), file.path) for file in reversed(self.files)]
        depth, line, path = max(found, key=lambda each: each[0])
        if depth < len(key) and any(name.startswith(place) for name in self.overrides):
            return "override"
        return f"{path}:{line}" if depth else str(path)


def merge_layers(path: Path | None, profile: str | None, overrides: Mapping[str, Any]) -> Layers:
    """Later layers win. Mappings merge key by key; a list or any other value is replaced whole."""
    files = [] if path is None else [read_yaml(path)]
    if profile is not None:
        files.insert(0, read_yaml(_find_profile(profile, path.parent if path else Path())))
    try:
        variables = _variables(files, overrides)
        files = [
            _filled(file, files[i + 1 :], overrides, variables) for i, file in enumerate(files)
        ]
    except ConfigError as error:
        raise Layers(files, overrides, {}).locate(error) from None
    values: dict[str, Any] = {}
    for file in files:
        _merge(values, copy.deepcopy(file.values))
    for name, value in overrides.items():
        _set(values, name, copy.deepcopy(value))
    if variables.values:
        values["vars"] = dict(variables.values)
    _refuse_foreign_code(values, files[-1].values if path else {})
    return Layers(files, overrides, values, variables)


def _variables(files: Sequence[YamlFile], overrides: Mapping[str, Any]) -> Variables:
    """The file has the defaults, so here a profile wins. A run's values are taken as they are."""
    written: dict[str, Any] = {}
    for file in reversed(files):
        written |= Variables(file.values.get("vars") or {}).values
    given: dict[str, Any] = {}
    for name, value in overrides.items():
        if name.partition(".")[0] == "vars":
            _set(given, name, copy.deepcopy(value))
    own = Variables(given.get("vars") or {}).values
    defaults = {name: value for name, value in written.items() if name not in own}
    return Variables({**fill_references(defaults, None, ("vars",)), **own})


def _filled(
    file: YamlFile, later: Sequence[YamlFile], overrides: Mapping[str, Any], variables: Variables
) -> YamlFile:
    """A value that a later layer replaces may refer to what is not set."""
    replaced = {
        dotted_key(key)
        for f in later
        for key, v in leaves(f.values, into_lists=False)
        if v is not None
    }

    def fill(text: str, key: Key) -> Any:
        places = {dotted_key(key[:depth]) for depth in range(1, len(key) + 1)}
        is_unused = key[0] == "vars" or places & (replaced | overrides.keys())
        return text if is_unused else fill_references(text, variables, key)

    return dataclasses.replace(file, values=map_texts(file.values, fill))


def _refuse_foreign_code(merged: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """Whoever may start a run chooses its overrides and profile, and must not choose its code."""
    allowed = [step for _, step in steps_in(own)]
    for key, step in steps_in(merged):
        if step.get("op") == "python" and step not in allowed:
            raise ConfigError(
                "Only the pipeline file can add or change a `python` step, and not an override or "
                "a profile. Edit the file.",
                key,
            )


def bundled_path(*parts: str) -> Path:
    """A file or folder of the `conf/` tree that ships with the package."""
    return Path(str(resources.files("spillflow").joinpath("conf", *parts)))


def _find_profile(name: str, beside: Path) -> Path:
    if name.endswith((".yaml", ".yml")):
        return Path(name)
    folders = [bundled_path("profiles"), beside.parent / "profiles", beside / "profiles"]
    known = {file.stem: file for folder in folders for file in sorted(folder.glob("*.yaml"))}
    if name not in known:
        raise ConfigError(f"There is no profile `{name}`. {suggest(name, known)}")
    return known[name]


def _merge(into: dict[str, Any], layer: dict[str, Any]) -> None:
    for key, value in layer.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            _merge(into[key], value)
        elif value is not None or not isinstance(into.get(key), dict):
            into[key] = value


def _set(values: Any, name: str, value: Any) -> None:
    parts = name.split(".")
    for depth, part in enumerate(parts):
        slot: str | int = part
        parent = ".".join(parts[:depth])
        if isinstance(values, list):
            if not part.isdecimal() or int(part) >= len(values):
                raise ConfigError(
                    f"The override `{name}` needs a position below {len(values)} after "
                    f"`{parent}`, which is a list."
                )
            slot = int(part)
        elif not isinstance(values, dict):
            raise ConfigError(f"The override `{name}` goes into `{parent}`, which has no keys.")
        elif depth < len(parts) - 1 and values.get(part) is None:
            values[part] = {}
        if depth == len(parts) - 1:
            values[slot] = value
        else:
            # YAML aliases share one object between places, and only this place should change.
            values[slot] = copy.copy(values[slot])
            values = values[slot]

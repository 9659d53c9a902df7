"""A pipeline's values before validation: the profile, the file and the overrides, merged."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from spillflow.config.yaml_file import YamlFile, read_yaml
from spillflow.core.errors import ConfigError, Key, dotted_key, suggest


@dataclass(frozen=True)
class Layers:
    """The merged values, and where each of them came from."""

    files: Sequence[YamlFile]
    overrides: Mapping[str, Any]
    values: dict[str, Any]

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
    values: dict[str, Any] = {}
    for file in files:
        _merge(values, copy.deepcopy(file.values))
    for name, value in overrides.items():
        _set(values, name, copy.deepcopy(value))
    _refuse_foreign_code(values, files[-1].values if path else {})
    return Layers(files, overrides, values)


def _refuse_foreign_code(merged: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """Whoever may start a run chooses its overrides and profile, and must not choose its code."""
    steps, allowed = merged.get("transform"), own.get("transform")
    for index, step in enumerate(steps if isinstance(steps, list) else ()):
        is_code = isinstance(step, dict) and step.get("op") == "python"
        if is_code and not (isinstance(allowed, list) and step in allowed):
            raise ConfigError(
                "Only the pipeline file can add or change a `python` step, and not an override or "
                "a profile. Edit the file.",
                ("transform", index),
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

"""A run's choices, as the command line and the flows take them."""

import datetime as dt
from collections.abc import Iterable, Mapping
from typing import Any

from spillflow.config.yaml_file import parse_value
from spillflow.core.errors import ConfigError


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`a.b=v` pairs as overrides. Each value is YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"--set {assignment} should look like --set cluster.gpus=2.")
        overrides[key.strip()] = parse_value(text)
    return overrides


def with_gpus(overrides: Mapping[str, Any] | None, gpus: Any) -> dict[str, Any]:
    """The overrides, and `gpus` as one more if it is given."""
    return {**(overrides or {}), **({} if gpus is None else {"cluster.gpus": gpus})}


def parse_variables(assignments: Iterable[str]) -> dict[str, Any]:
    """`--var name=value` pairs. A value is YAML only if it reads the same so: 7, but not 007."""
    variables = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or not name.strip():
            raise ConfigError(f"--var {assignment} should look like --var region=eu.")
        value = parse_value(text)
        is_exact = isinstance(value, int | float | dt.date) and str(value).lower() == text.lower()
        is_fraction = isinstance(value, float) and text.lstrip("-").replace(".", "", 1).isdecimal()
        is_marked = text[:1] in ("[", '"', "'")
        variables[name.strip()] = value if is_exact or is_fraction or is_marked else text
    return variables


def with_variables(
    overrides: Mapping[str, Any] | None, variables: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The overrides, and one more for each variable, so that the same rules guard both."""
    for name in (name for name in variables or () if not name.isidentifier()):
        raise ConfigError(f"`{name}` is no variable's name, which has letters, digits and `_`.")
    return merge_overrides(overrides, {f"vars.{name}": v for name, v in (variables or {}).items()})


def merge_overrides(overrides: Mapping[str, Any] | None, more: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides apply in order, so those of `more` go last even where a key is there already."""
    return {**{key: value for key, value in (overrides or {}).items() if key not in more}, **more}


def parse_date(text: str) -> dt.datetime:
    """A day, which stands for its start, or a time. It has a zone only if the text does."""
    try:
        return dt.datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(f"`{text}` is no date. Write 2025-03-01 or 2025-03-01T06:00.") from None

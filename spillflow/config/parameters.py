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


def merge_overrides(overrides: Mapping[str, Any] | None, more: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides apply in order, so those of `more` go last even where a key is there already."""
    return {**{key: value for key, value in (overrides or {}).items() if key not in more}, **more}


def parse_date(text: str) -> dt.datetime:
    """A day, which stands for its start, or a time. It has a zone only if the text does."""
    try:
        return dt.datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(f"`{text}` is no date. Write 2025-03-01 or 2025-03-01T06:00.") from None

"""What all config models share: strictness, sizes, paths and column globs."""

import datetime as dt
import math
import os
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any

from dask.utils import parse_bytes, parse_timedelta
from pydantic import AfterValidator, BaseModel, ConfigDict, PlainValidator, ValidationInfo

from spillflow.config.dates import fill_dates
from spillflow.config.variables import find_variable
from spillflow.core.errors import ConfigError, suggest
from spillflow.core.urls import is_url


class StrictModel(BaseModel):
    """A section of the config: immutable, with no unknown keys and no silent conversions.

    The docstring under each field is its entry in the config reference.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def parse_size(value: Any) -> int:
    """A positive byte count from a number or from text such as `1.5GB` or `512MiB`."""
    size = 0
    if isinstance(value, int) and not isinstance(value, bool):
        size = value
    elif isinstance(value, str) and value.strip()[:1].isdigit():
        try:
            size = parse_bytes(value)
        except ValueError:
            size = 0
    if size <= 0:
        raise ValueError("should be a byte count, or a size such as 512MB or 1GiB")
    return size


def _parse_size_or_fraction(value: Any) -> int | float:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value <= 1:
        return float(value)
    try:
        return parse_size(value)
    except ValueError:
        raise ValueError(
            "should be a size such as 20GB, or a fraction above 0 and up to 1"
        ) from None


def _parse_seconds(value: Any) -> float:
    try:
        if isinstance(value, str) and value.strip()[:1].isdigit():
            value = parse_timedelta(value)
    except (KeyError, ValueError):
        value = None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError("should be seconds, or a span such as 30s, 15m, 2h or 1d")
    return float(value)


def expand_columns(patterns: Iterable[str], available: Collection[str]) -> list[str]:
    """The columns that these names or globs select, each once. A column's exact name wins."""
    selected: list[str] = []
    patterns = list(patterns)
    if len(patterns) > 1 and isinstance(available, list):
        available = dict.fromkeys(available)
    for pattern in patterns:
        if pattern in available:
            selected.append(pattern)
            continue
        matches = [name for name in available if fnmatchcase(name, pattern)]
        if not matches:
            verb = "matches" if is_glob(pattern) else "is named"
            raise ConfigError(f"No column {verb} `{pattern}`. {suggest(pattern, available)}")
        selected += matches
    return list(dict.fromkeys(selected))


def is_glob(pattern: str) -> bool:
    """Whether `pattern` has a wildcard."""
    return any(character in pattern for character in "*?[")


def resolve_path(path: str, base: str = "", date: dt.datetime | None = None) -> str:
    """The URL or absolute path that a pipeline file in the folder `base` means by `path`."""
    if not path.strip():
        raise ValueError("should not be empty")
    if date is not None:
        path = fill_dates(path, date)
    path = path.removeprefix("file://")
    if variable := find_variable(path, None if is_url(path) else base):
        raise ValueError(
            f"has the variable `{variable}`, which Spillflow does not expand. Write the path "
            "out, give it with --set, where your shell expands it, or use {{ env.NAME }}"
        )
    if is_url(path):
        return path
    return os.path.abspath(os.path.join(base, os.path.expanduser(path)))


def _resolve(path: str, info: ValidationInfo) -> str:
    context = info.context or {}
    resolved = resolve_path(path, context.get("base", ""), context.get("date"))
    context.get("paths", {})[path] = resolved
    return resolved


Size = Annotated[int, PlainValidator(parse_size, json_schema_input_type=int | str)]
"""A byte count."""

SizeOrFraction = Annotated[
    int | float, PlainValidator(_parse_size_or_fraction, json_schema_input_type=float | str)
]
"""An `int` is bytes, and a `float` is a fraction of some whole."""

Location = Annotated[str, AfterValidator(_resolve)]
"""A URL or an absolute path.

A relative path starts at the validation context's `base`, and `{{ date }}` is its `date`. Its
`paths`, if it has them, collect what each path stood for.
"""

Seconds = Annotated[float, PlainValidator(_parse_seconds, json_schema_input_type=float | str)]
"""A span of time."""

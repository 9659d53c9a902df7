"""Which rows cannot meet a predicate, by the bounds in logs, footers and folder names."""

import datetime
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from spillflow.core.types import scalar
from spillflow.sources.base import Predicate
from spillflow.sources.files import SourceFile
from spillflow.sources.snapshots import entry_of
from spillflow.sources.types import canonical

_OUTSIDE: dict[str, Callable[[Any, Any, Any], Any]] = {
    "==": lambda value, lowest, highest: value < lowest or value > highest,
    "!=": lambda value, lowest, highest: lowest == value == highest,
    "<": lambda value, lowest, _: lowest >= value,
    "<=": lambda value, lowest, _: lowest > value,
    ">": lambda value, _, highest: highest <= value,
    ">=": lambda value, _, highest: highest < value,
}


def log_rules_out(
    file: SourceFile, folders: Mapping[str, Any], schema: pa.Schema, predicates: Sequence[Predicate]
) -> bool:
    """Whether the log of the file's table shows that none of its rows meets all predicates."""
    if (entry := entry_of(file)) is None:
        return False
    table = entry.snapshot
    for predicate in predicates:
        name, kind = predicate.column, schema.field(predicate.column).type
        if name in table.partition_columns:
            value = folders.get(name)
            if value is None or rules_out(predicate, kind, value, value):
                return True
        elif name in table.schema.names and canonical(table.schema.field(name).type) == kind:
            ends = table.bounds(name).get(entry.path)
            if ends is not None and rules_out(predicate, kind, *ends):
                return True
    return False


def rules_out(predicate: Predicate, kind: pa.DataType, lowest: Any, highest: Any) -> bool:
    """Whether no value of type `kind` between those bounds meets the predicate."""
    return not may_match(predicate, kind, [(lowest, highest)])[0]


def may_match(
    predicate: Predicate, kind: pa.DataType, bounds: Sequence[tuple[Any, Any] | None]
) -> list[bool]:
    """Whether a value between each pair of bounds may meet the predicate. `None` is unknown."""
    value, is_outside = _comparable_value(predicate, kind), _OUTSIDE[predicate.op]

    def is_ruled_out(lowest: Any, highest: Any) -> bool:
        if lowest != lowest or highest != highest:  # NaN
            return False
        try:
            return bool(is_outside(value, lowest, highest))
        except (TypeError, ValueError):
            return False

    return [value is None or ends is None or not is_ruled_out(*ends) for ends in bounds]


def _comparable_value(predicate: Predicate, kind: pa.DataType) -> Any:
    """The predicate's value as bounds of that type have it, or `None` if they say nothing."""
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return None
    # Bounds leave out NaN, which SQL ranks above all numbers; and a float32 column may be
    # compared with the literal in either precision.
    if pa.types.is_floating(kind) and (predicate.op in (">", ">=", "!=") or kind != pa.float64()):
        return None
    try:
        value = _typed(predicate.value, kind)
    except (TypeError, ValueError):
        return None
    return value if _is_same(value, predicate.value) else None


@functools.lru_cache(maxsize=256, typed=True)
def _typed(literal: Any, kind: pa.DataType) -> Any:
    return scalar(literal, kind).as_py()


def _is_same(typed: Any, literal: Any) -> bool:
    """Whether giving the literal the column's type kept its meaning."""
    return bool(typed == literal or (isinstance(literal, str) and isinstance(typed, datetime.date)))

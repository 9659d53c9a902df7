"""Which rows cannot meet a predicate, by the bounds in logs, footers and folder names."""

import datetime
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from spillflow.core.types import scalar
from spillflow.sources.base import Predicate
from spillflow.sources.files import SourceFile
from spillflow.sources.snapshots import entry_of
from spillflow.sources.types import canonical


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
    op = predicate.op
    if pa.types.is_floating(kind):
        # Bounds leave out NaN, which SQL ranks above all numbers; and a float32 column may be
        # compared with the literal in either precision.
        unordered = any(isinstance(v, float) and math.isnan(v) for v in (lowest, highest))
        if unordered or op in (">", ">=", "!=") or kind != pa.float64():
            return False
    if isinstance(lowest, datetime.time | datetime.timedelta) or pa.types.is_duration(kind):
        return False
    try:
        value = _typed(predicate.value, kind)
        if value is None or value != value or not _is_same(value, predicate.value):
            return False
        return bool(
            {
                "==": value < lowest or value > highest,
                "!=": lowest == value == highest,
                "<": lowest >= value,
                "<=": lowest > value,
                ">": highest <= value,
                ">=": highest < value,
            }[op]
        )
    except (TypeError, ValueError):
        return False


@functools.lru_cache(maxsize=256, typed=True)
def _typed(literal: Any, kind: pa.DataType) -> Any:
    return scalar(literal, kind).as_py()


def _is_same(typed: Any, literal: Any) -> bool:
    """Whether giving the literal the column's type kept its meaning."""
    return bool(typed == literal or (isinstance(literal, str) and isinstance(typed, datetime.date)))

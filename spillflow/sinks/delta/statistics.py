"""The column statistics in a Delta log, by which readers skip files. They come from the footers."""

import datetime as dt
import json
import math
from collections.abc import Collection
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.backend import Frame
from spillflow.backend.notes import task_counts
from spillflow.core.types import leaves
from spillflow.sinks.write import Constraint, WriteResult

_INDEXED_COLUMNS = 32
_LONGEST_TEXT = 32
_EXACT_DIGITS = 15
_LAST_CHARACTER = "\U0010ffff"
_FLOATS, _NANS = "floats", "nans"


class NanCount(Constraint):
    """Whether a column has no NaN, which is only counted, and never demanded.

    A footer's bounds leave out NaN, which Delta's readers rank above all numbers.
    """

    def enforce(self, frame: Frame) -> None:
        column = frame[self.name]
        task_counts()[_FLOATS, self.name] += frame.rows
        task_counts()[_NANS, self.name] += column.compare("!=", column).sum()


def nan_counts(schema: pa.Schema, partition_by: Collection[str]) -> list[NanCount]:
    """One for each float column that gets statistics."""
    indexed = [field for field in schema if field.name not in partition_by][:_INDEXED_COLUMNS]
    return [NanCount(field.name, "true") for field in indexed if pa.types.is_floating(field.type)]


def columns_without_nan(written: WriteResult) -> set[str]:
    """The float columns of which a `NanCount` has seen every row, and no NaN."""
    rows, counts = sum(file.rows for file in written.files), written.counts
    seen = (key[1] for key, count in counts.items() if key[0] == _FLOATS and count >= rows)
    return {name for name in seen if not counts[_NANS, name]}


def statistics_of(file: BinaryIO, without_nan: Collection[str]) -> str:
    """The `stats` of a file's `add` action. A bound that is not certain is left out."""
    parquet = pq.ParquetFile(file)
    metadata, position = parquet.metadata, 0
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    found: dict[str, dict[str, Any]] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    for field in list(parquet.schema_arrow)[:_INDEXED_COLUMNS]:
        chunks = [(group.num_rows, group.column(position).statistics) for group in groups]
        position += len(leaves(field.type))
        if pa.types.is_nested(field.type) or not all(s and s.has_null_count for _, s in chunks):
            continue
        found["nullCount"][field.name] = sum(each.null_count for _, each in chunks)
        filled = [each for rows, each in chunks if each.null_count < rows]
        certain = field.name in without_nan or not pa.types.is_floating(field.type)
        if certain and filled and all(each.has_min_max for each in filled):
            try:
                ends = _spelled(min(e.min for e in filled), max(e.max for e in filled), field.type)
            except (OverflowError, ValueError):  # A date past year 9999.
                continue
            if ends is not None:
                found["minValues"][field.name], found["maxValues"][field.name] = ends
    return json.dumps({"numRecords": metadata.num_rows, **found})


def _spelled(lowest: Any, highest: Any, kind: pa.DataType) -> tuple[Any, Any] | None:
    """Bounds in JSON that are at least as wide."""
    if isinstance(lowest, dt.datetime):
        zone, highest = "Z" * bool(kind.tz), highest + dt.timedelta(microseconds=999)
        first, last = (
            each.replace(tzinfo=None).isoformat(timespec="milliseconds") + zone
            for each in (lowest, highest)
        )
        return first, last
    if isinstance(lowest, dt.date):
        return lowest.isoformat(), highest.isoformat()
    if isinstance(lowest, str):
        cut = highest[:_LONGEST_TEXT] + _LAST_CHARACTER
        return lowest[:_LONGEST_TEXT], highest if len(highest) <= _LONGEST_TEXT else max(
            cut, highest
        )
    if isinstance(lowest, Decimal):  # Readers take these through floats.
        return (float(lowest), float(highest)) if kind.precision <= _EXACT_DIGITS else None
    is_number = isinstance(lowest, int | float) and math.isfinite(lowest) and math.isfinite(highest)
    return (lowest, highest) if is_number else None

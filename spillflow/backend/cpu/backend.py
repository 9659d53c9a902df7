"""The CPU backend's work across columns."""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.base import Aggregation, Backend, Lookup
from spillflow.backend.column import Column
from spillflow.backend.cpu.column import CpuColumn, values_of
from spillflow.backend.cpu.grouping import aggregate
from spillflow.backend.cpu.lookup import build_lookup
from spillflow.backend.cpu.numbers import CpuNumericKernels
from spillflow.backend.cpu.packing import true_positions
from spillflow.backend.cpu.searching import upper_bound
from spillflow.backend.cpu.sorting import sort_order
from spillflow.backend.cpu.summary import summarize
from spillflow.backend.cpu.text import CpuStringKernels
from spillflow.backend.cpu.write import write_parquet
from spillflow.backend.frame import Frame
from spillflow.backend.summary import ColumnSummary
from spillflow.config.export import Compression
from spillflow.core.types import scalar


def _numbered(columns: Sequence[Column], prefix: str) -> dict[str, pa.Array]:
    """Arrow reads a name with a leading dot as a path, so its engine never sees users' names."""
    return {f"{prefix}{i}": values_of(column) for i, column in enumerate(columns)}


def _row_numbers(rows: int) -> pa.Array:
    return pa.array(np.arange(rows, dtype=np.int32))


class CpuBackend(Backend):
    """Arrow's kernels, each on the calling thread: Dask supplies the parallelism."""

    name = "cpu"
    numbers = CpuNumericKernels()
    text = CpuStringKernels()

    def column(self, values: pa.Array | pa.ChunkedArray) -> Column:
        return CpuColumn(values)

    def full(self, value: Any, rows: int, kind: pa.DataType) -> Column:
        if value is None or (not rows and pa.types.is_nested(kind)):
            return CpuColumn(pa.nulls(rows, kind))
        return CpuColumn(pa.repeat(scalar(value, kind), rows))

    def arange(self, start: int, rows: int) -> Column:
        return CpuColumn(pa.array(np.arange(start, start + rows, dtype=np.int64)))

    def lists(self, lengths: Column, elements: Column) -> Column:
        offsets = np.zeros(len(lengths) + 1, np.int32)
        np.cumsum(values_of(lengths.fill_null(0)).to_numpy(), out=offsets[1:])
        mask = values_of(lengths.is_null()) if lengths.null_count else None
        return CpuColumn(pa.ListArray.from_arrays(offsets, values_of(elements), mask=mask))

    def concat_columns(self, columns: Sequence[Column]) -> Column:
        return CpuColumn(pa.concat_arrays([values_of(column) for column in columns]))

    def take(
        self, columns: Sequence[Column], positions: Column, in_bounds: bool = False
    ) -> list[Column]:
        lowest, highest = positions.min_max()
        if (lowest or 0) < 0:
            positions = positions.where(positions.compare(">=", 0))
        return [
            CpuColumn(pc.take(each, values_of(positions), boundscheck=(highest or 0) >= len(each)))
            for each in map(values_of, columns)
        ]

    def filter(self, columns: Sequence[Column], mask: Column) -> list[Column]:
        chosen = values_of(mask)
        if chosen.true_count == len(chosen):
            return list(columns)
        if len(columns) == 1:
            return super().filter(columns, mask)
        places = true_positions(chosen)
        return [CpuColumn(pc.take(values_of(each), places, boundscheck=False)) for each in columns]

    def sort_order(
        self, keys: Sequence[Column], descending: Sequence[bool] | None = None
    ) -> Column:
        return CpuColumn(sort_order(list(map(values_of, keys)), descending or [False] * len(keys)))

    def upper_bound(
        self, bounds: Sequence[Column], keys: Sequence[Column], descending: Sequence[bool]
    ) -> Column:
        return upper_bound(bounds, keys, descending)

    def aggregate(self, keys: Frame, values: Mapping[str, tuple[Column, Aggregation]]) -> Frame:
        requests = [(values_of(column), how) for column, how in values.values()]
        found = aggregate(list(map(values_of, keys.columns.values())), requests)
        return Frame(self, dict(zip([*keys.names, *values], map(CpuColumn, found), strict=True)))

    def lookup(self, keys: Sequence[Column]) -> Lookup:
        return build_lookup(keys)

    def join(self, left: Sequence[Column], right: Sequence[Column]) -> tuple[Column, Column]:
        left_keys = _numbered(left, "key")
        pairs = pa.table({**left_keys, "left": _row_numbers(len(left[0]))}).join(
            pa.table({**_numbered(right, "key"), "right": _row_numbers(len(right[0]))}),
            keys=list(left_keys),
            join_type="inner",
            use_threads=False,
        )
        return CpuColumn(pairs["left"]), CpuColumn(pairs["right"])

    def summarize(self, columns: Sequence[Column]) -> list[ColumnSummary]:
        return [summarize(column) for column in columns]

    def to_native(self, frame: Frame) -> Any:
        columns = {
            name: pd.arrays.ArrowExtensionArray(column.to_arrow())
            for name, column in frame.columns.items()
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(frame.rows), copy=False)

    def from_native(self, native: Any, schema: pa.Schema) -> Frame:
        columns = {}
        for field in schema:
            values = pa.array(native[field.name])
            columns[field.name] = CpuColumn(
                values if values.type == field.type else values.cast(field.type)
            )
        return Frame(self, columns, len(native))

    def write_parquet(self, frame: Frame, sink: BinaryIO, compression: Compression) -> None:
        write_parquet(frame.to_arrow(), sink, compression)

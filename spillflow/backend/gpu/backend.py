"""The GPU backend's work across columns."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import cudf
import pyarrow as pa
import pylibcudf as plc
from dask.sizeof import sizeof
from dask_cuda.is_device_object import is_device_object

from spillflow.backend import get_backend
from spillflow.backend.base import Aggregation, Backend, Lookup
from spillflow.backend.column import Column
from spillflow.backend.frame import Frame, FrameContainer
from spillflow.backend.gpu import counting, write
from spillflow.backend.gpu.column import GpuColumn, device_of, upload
from spillflow.backend.gpu.constant import Constant
from spillflow.backend.gpu.grouping import aggregate
from spillflow.backend.gpu.interop import (
    conform,
    device_scalar,
    device_type,
    stream_epoch,
    synchronize,
)
from spillflow.backend.gpu.keys import is_hashable
from spillflow.backend.gpu.lookup import build_lookup
from spillflow.backend.gpu.numbers import GpuNumericKernels
from spillflow.backend.gpu.packed import is_flat, joined_slices, packed_pieces
from spillflow.backend.gpu.sorting import sort_order, upper_bound
from spillflow.backend.gpu.summary import summarize
from spillflow.backend.gpu.text import GpuStringKernels
from spillflow.backend.notes import note
from spillflow.backend.storage import storage_type
from spillflow.backend.summary import ColumnSummary
from spillflow.config.export import Compression
from spillflow.core.types import integer_range, scalar

_POSITION = pa.int32()
_PAST_ANY_ROW = integer_range(_POSITION)[1]


def _holds_device_frames(held: FrameContainer) -> bool:
    return any(frame.backend.name == "gpu" for frame in held.frames())


def _native_bytes(native: Any) -> int:
    """Without this no frame would spill. dask-cudf tells Dask the same, but is slow to import."""
    return sum(int(native[name].memory_usage(index=False)) for name in native.columns)


is_device_object.register(FrameContainer, _holds_device_frames)
sizeof.register(cudf.DataFrame, _native_bytes)


def _table(columns: Sequence[Column]) -> plc.Table:
    return plc.Table([device_of(column) for column in columns])


def _typed_like(columns: Sequence[Column], table: plc.Table) -> list[Column]:
    pairs = zip(table.columns(), columns, strict=True)
    return [GpuColumn(device, column.type) for device, column in pairs]


def _all_within(positions: Column, rows: int) -> bool:
    """Then no column needs a mask for nulls, which would slow each later kernel too."""
    if positions.null_count or not len(positions):
        return False
    lowest, highest = positions.min_max()
    return bool(lowest >= 0 and highest < rows)


def _child_names(stored: pa.DataType) -> dict[str, Any]:
    """The tree of field names from which cuDF names the structs in a column."""
    if pa.types.is_list(stored):
        return {"offsets": {}, "element": _child_names(stored.value_type)}
    if pa.types.is_struct(stored):
        return {field.name: _child_names(field.type) for field in stored}
    return {}


class GpuBackend(Backend):
    """libcudf's kernels, on the calling thread's stream."""

    name = "gpu"
    numbers = GpuNumericKernels()
    text = GpuStringKernels()

    def column(self, values: pa.Array | pa.ChunkedArray) -> Column:
        return upload(values)

    def full(self, value: Any, rows: int, kind: pa.DataType) -> Column:
        if pa.types.is_nested(kind):
            return upload(pa.repeat(scalar(value, kind), 1)).take(self.full(0, rows, _POSITION))
        one = device_scalar(value, kind)
        if value is None or not rows:
            return GpuColumn(plc.Column.from_scalar(one, rows), kind)
        return GpuColumn(Constant(value, kind, rows, stream_epoch()), kind)

    def arange(self, start: int, rows: int) -> Column:
        kind = pa.int64()
        # A new scalar for each start would wait for the device, and keep the interpreter lock.
        numbers = plc.filling.sequence(rows, device_scalar(0, kind), device_scalar(1, kind))
        column = GpuColumn(numbers, kind)
        return column.arithmetic("+", start) if start else column

    def lists(self, lengths: Column, elements: Column) -> Column:
        starts = self.concat_columns([self.full(0, 1, _POSITION), lengths.fill_null(0)])
        children = [device_of(starts.cumulative_sum()), device_of(elements)]
        mask = device_of(lengths).null_mask() if lengths.null_count else None
        kind = pa.list_(elements.type)
        made = plc.Column(
            device_type(kind), len(lengths), None, mask, lengths.null_count, 0, children
        )
        return GpuColumn(made, kind)

    def concat_columns(self, columns: Sequence[Column]) -> Column:
        joined = plc.concatenate.concatenate([device_of(column) for column in columns])
        return GpuColumn(joined, columns[0].type)

    def concat(self, frames: Sequence[Frame]) -> Frame:
        if len(frames) == 1 or not any(frame.rows and frame.names for frame in frames):
            return super().concat(frames)
        return self.concat_slices([(frame, 0, frame.rows) for frame in frames])

    def concat_slices(self, slices: Sequence[tuple[Frame, int, int]]) -> Frame:
        first, filled = slices[0][0], [each for each in slices if each[1] < each[2]]
        if not filled or not first.names:
            return super().concat_slices(slices)
        if is_flat(first) and (joined := joined_slices(filled)) is not None:
            return joined
        tables: list[plc.Table] = []
        for frame, start, stop in filled:
            table = _table([frame[name] for name in first.names])
            is_whole = stop - start == frame.rows
            tables += [table] if is_whole else plc.copying.slice(table, [start, stop])
        columns = _typed_like(list(first.columns.values()), plc.concatenate.concatenate(tables))
        return Frame(self, dict(zip(first.names, columns, strict=True)))

    def pieces(self, frame: Frame, order: Column, bounds: Sequence[int]) -> Iterator[Frame]:
        if bounds[0] == bounds[-1] or not is_flat(frame):
            return super().pieces(frame, order, bounds)
        columns, unchecked = list(frame.columns.values()), plc.copying.OutOfBoundsPolicy.DONT_CHECK
        taken = plc.copying.gather(_table(columns), device_of(order), unchecked)
        ordered = Frame(self, dict(zip(frame.names, _typed_like(columns, taken), strict=True)))
        return packed_pieces(ordered, bounds) or super().pieces(frame, order, bounds)

    def take(
        self, columns: Sequence[Column], positions: Column, in_bounds: bool = False
    ) -> list[Column]:
        if not columns:
            return []
        if not len(columns[0]):
            return [self.full(None, len(positions), column.type) for column in columns]
        policy = plc.copying.OutOfBoundsPolicy.DONT_CHECK
        if not (in_bounds or _all_within(positions, len(columns[0]))):
            # libcudf counts a negative position from the end, and gives null only past it.
            positions = positions.where(positions.compare(">=", 0), _PAST_ANY_ROW)
            policy = plc.copying.OutOfBoundsPolicy.NULLIFY
        taken = plc.copying.gather(_table(columns), device_of(positions), policy)
        return _typed_like(columns, taken)

    def filter(self, columns: Sequence[Column], mask: Column) -> list[Column]:
        kept = plc.stream_compaction.apply_retention_mask(_table(columns), device_of(mask))
        return _typed_like(columns, kept)

    def sort_order(
        self, keys: Sequence[Column], descending: Sequence[bool] | None = None
    ) -> Column:
        return sort_order(keys, descending or [False] * len(keys))

    def upper_bound(
        self, bounds: Sequence[Column], keys: Sequence[Column], descending: Sequence[bool]
    ) -> Column:
        return upper_bound(bounds, keys, descending)

    def aggregate(self, keys: Frame, values: Mapping[str, tuple[Column, Aggregation]]) -> Frame:
        return aggregate(keys, values)

    def count_each(self, columns: Sequence[Column]) -> Iterator[tuple[Column, Column]]:
        fast = [is_hashable(each) and each.null_count < len(each) for each in columns]
        counted = counting.count_each(list(itertools.compress(columns, fast)))
        plain = super().count_each([c for c, quick in zip(columns, fast, strict=True) if not quick])
        return (next(counted if quick else plain) for quick in fast)

    def lookup(self, keys: Sequence[Column]) -> Lookup:
        index = build_lookup(keys)
        self.synchronize()
        return index

    def join(self, left: Sequence[Column], right: Sequence[Column]) -> tuple[Column, Column]:
        pairs = plc.join.inner_join(_table(left), _table(right), plc.types.NullEquality.UNEQUAL)
        return GpuColumn(pairs[0], _POSITION), GpuColumn(pairs[1], _POSITION)

    def summarize(self, columns: Sequence[Column]) -> list[ColumnSummary]:
        return summarize(columns)

    def to_native(self, frame: Frame) -> Any:
        if not frame.columns:
            return cudf.DataFrame(index=cudf.RangeIndex(frame.rows))
        metadata: dict[str, Any] = {"columns": frame.names}
        kinds = {name: column.type for name, column in frame.columns.items()}
        if any(map(pa.types.is_nested, kinds.values())):
            metadata["child_names"] = {n: _child_names(storage_type(k)) for n, k in kinds.items()}
        native = cudf.DataFrame.from_pylibcudf(_table(list(frame.columns.values())), metadata)
        for name, kind in kinds.items():
            if pa.types.is_timestamp(kind) and kind.tz:
                native[name] = native[name].dt.tz_localize("UTC").dt.tz_convert(kind.tz)
        return native

    def from_native(self, native: Any, schema: pa.Schema) -> Frame:
        table, metadata = native.to_pylibcudf()
        devices = dict(zip(metadata["columns"], table.columns(), strict=True))
        columns = {}
        for field in schema:
            device = devices[field.name]
            device = device.copy() if device.offset() else device
            columns[field.name] = GpuColumn(conform(device, field.type), field.type)
        return Frame(self, columns, len(native))

    def write_parquet(self, frame: Frame, sink: BinaryIO, compression: Compression) -> None:
        obstacle = write.unsupported_reason(frame.schema)
        if obstacle is None and frame.rows:
            write.write_parquet(frame, [(frame.rows, sink)], compression)
            return
        if obstacle is not None:
            note(f"cuDF cannot write {obstacle}, so pyarrow encoded the Parquet on the host.")
        get_backend("cpu").write_parquet(frame, sink, compression)

    def write_parquet_files(
        self, frames: Sequence[Frame], sinks: Sequence[BinaryIO], compression: Compression
    ) -> None:
        if write.unsupported_reason(frames[0].schema) or not all(each.rows for each in frames):
            super().write_parquet_files(frames, sinks, compression)
        else:
            files = [(frame.rows, sink) for frame, sink in zip(frames, sinks, strict=True)]
            write.write_parquet(self.concat(frames), files, compression)

    def synchronize(self) -> None:
        synchronize()

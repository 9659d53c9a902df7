"""The backend interface: making columns, and work that spans several of them."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, ClassVar, Literal

import pyarrow as pa

from spillflow.backend.column import Column
from spillflow.backend.frame import Frame
from spillflow.backend.numbers import NumericKernels
from spillflow.backend.summary import ColumnSummary
from spillflow.backend.text import StringKernels
from spillflow.config.export import Compression

BackendName = Literal["cpu", "gpu"]
Aggregation = Literal["count", "max", "min", "size", "sum"]

ROW_GROUP_ROWS = 1_000_000
HASH_MULTIPLIER = 0x9E3779B97F4A7C15


class Lookup(ABC):
    """An index over distinct keys, built once and probed by many partitions."""

    @abstractmethod
    def find(self, keys: Sequence[Column]) -> Column:
        """Each row's position among the indexed keys as int32, or -1. Null matches null."""


class Backend(ABC):
    """Where columns live and are computed. Keys must be flat, and floats in `as_key` form."""

    name: ClassVar[BackendName]
    numbers: ClassVar[NumericKernels]
    text: ClassVar[StringKernels]

    def __reduce__(self) -> tuple[Any, ...]:
        from spillflow.backend import get_backend

        return get_backend, (self.name,)

    # Making columns

    @abstractmethod
    def column(self, values: pa.Array | pa.ChunkedArray) -> Column:
        """Host values as a column of this backend."""

    def frame(self, table: pa.Table) -> Frame:
        """A host table as a frame of this backend."""
        columns = {name: self.column(table[name]) for name in table.column_names}
        return Frame(self, columns, table.num_rows)

    @abstractmethod
    def full(self, value: Any, rows: int, kind: pa.DataType) -> Column:
        """One value, or null, repeated."""

    @abstractmethod
    def arange(self, start: int, rows: int) -> Column:
        """Consecutive int64 values."""

    @abstractmethod
    def lists(self, lengths: Column, elements: Column) -> Column:
        """Cuts `elements` into lists of those int32 lengths. A null length gives a null list."""

    @abstractmethod
    def concat_columns(self, columns: Sequence[Column]) -> Column:
        """One or more columns of one type, end to end."""

    def concat(self, frames: Sequence[Frame]) -> Frame:
        """One or more frames of one schema, end to end."""
        if len(frames) == 1:
            return frames[0]
        columns = {name: self.concat_columns([f[name] for f in frames]) for name in frames[0].names}
        return Frame(self, columns, sum(frame.rows for frame in frames))

    def concat_slices(self, slices: Sequence[tuple[Frame, int, int]]) -> Frame:
        """`concat` of each frame's rows from a start up to a stop, which lie within it."""
        return self.concat([frame.slice(start, stop) for frame, start, stop in slices])

    def pieces(self, frame: Frame, order: Column, bounds: Sequence[int]) -> Iterator[Frame]:
        """The rows in `order`, a permutation, cut at `bounds` into frames that share no memory."""
        return (frame.take(order.slice(*span)) for span in itertools.pairwise(bounds))

    # Several columns at once

    @abstractmethod
    def take(
        self, columns: Sequence[Column], positions: Column, in_bounds: bool = False
    ) -> list[Column]:
        """`Column.take` of each. `in_bounds` promises that each position is that of a row."""

    def filter(self, columns: Sequence[Column], mask: Column) -> list[Column]:
        """`Column.filter` of each."""
        return [column.filter(mask) for column in columns]

    @abstractmethod
    def sort_order(
        self, keys: Sequence[Column], descending: Sequence[bool] | None = None
    ) -> Column:
        """The int32 positions that sort the rows. Stable; NaN is highest; nulls always go last."""

    @abstractmethod
    def upper_bound(
        self, bounds: Sequence[Column], keys: Sequence[Column], descending: Sequence[bool]
    ) -> Column:
        """For each row of `keys`, how many rows of `bounds` do not sort after it, as int32.

        The bounds are few, and in `sort_order`. No column holds NaN.
        """

    @abstractmethod
    def aggregate(self, keys: Frame, values: Mapping[str, tuple[Column, Aggregation]]) -> Frame:
        """The distinct keys, null included, in no set order, and the named aggregates of each.

        `size` counts rows and `count` values, as int64. `sum` widens like `Column.sum`. The
        others keep the type. `sum`, `min` and `max` of no values are null.
        """

    def count_each(self, columns: Sequence[Column]) -> Iterator[tuple[Column, Column]]:
        """Each column's distinct values but null, in no set order, and their int64 counts."""
        for column in columns:
            counts = self.aggregate(Frame(self, {"key": column}), {"count": (column, "size")})
            if column.null_count:
                counts = counts.filter(counts["key"].is_valid())
            yield counts["key"], counts["count"]

    @abstractmethod
    def lookup(self, keys: Sequence[Column]) -> Lookup:
        """An index over these distinct keys."""

    @abstractmethod
    def join(self, left: Sequence[Column], right: Sequence[Column]) -> tuple[Column, Column]:
        """The int32 positions of all pairs of rows with equal keys, in no set order.

        Null matches nothing.
        """

    @abstractmethod
    def summarize(self, columns: Sequence[Column]) -> list[ColumnSummary]:
        """A summary of each column. On a GPU, many cost about as much as one."""

    def hash_rows(self, columns: Sequence[Column]) -> Column:
        """A uint64 hash of each row, never null, that depends on the order of the columns."""
        combined = columns[0].hash().fill_null(0)
        for column in columns[1:]:
            scaled = combined.arithmetic("*", HASH_MULTIPLIER)
            combined = scaled.arithmetic("+", column.hash().fill_null(0)).hash()
        return combined

    # Crossing the boundary

    @abstractmethod
    def to_native(self, frame: Frame) -> Any:
        """A cuDF frame on the GPU, and an Arrow-backed pandas frame on the CPU."""

    @abstractmethod
    def from_native(self, native: Any, schema: pa.Schema) -> Frame:
        """The columns that `schema` names, with its types, from the backend's own frame."""

    @abstractmethod
    def write_parquet(self, frame: Frame, sink: BinaryIO, compression: Compression) -> None:
        """Writes a file that reads back with the same types, whichever backend wrote it."""

    def write_parquet_files(
        self, frames: Sequence[Frame], sinks: Sequence[BinaryIO], compression: Compression
    ) -> None:
        """`write_parquet` of frames of one schema. On a GPU, many small ones cost about as one."""
        for frame, sink in zip(frames, sinks, strict=True):
            self.write_parquet(frame, sink, compression)

    def synchronize(self) -> None:  # noqa: B027
        """Waits for this thread's work, after which other threads may use its results."""

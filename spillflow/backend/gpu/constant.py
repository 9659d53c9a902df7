"""One value in every row, which most kernels can take without its column being made."""

from typing import Any, NamedTuple

import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.gpu.interop import device_scalar


class Constant(NamedTuple):
    """`rows` times a `value` of type `kind`, never null. `since` is its `interop.stream_epoch`."""

    value: Any
    kind: pa.DataType
    rows: int
    since: object

    def size(self) -> int:
        """The column's length."""
        return self.rows

    def null_count(self) -> int:
        """The column's nulls."""
        return 0

    def scalar(self, to: pa.DataType) -> plc.Scalar:
        """The value's bits in the type of the column that holds this."""
        return device_scalar(self.value, self.kind, to)

    def run(self, to: pa.DataType) -> plc.Column:
        """Queues the kernel that makes the column."""
        return plc.Column.from_scalar(self.scalar(to), self.rows)

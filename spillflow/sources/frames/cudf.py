"""A cuDF frame as a source."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.engine import Executor, Partition, Table
from spillflow.sources.frames.arrow import ArrowSource
from spillflow.sources.frames.base import FrameSource
from spillflow.sources.frames.convert import adopt_cudf, estimate, to_table


class CudfSource(FrameSource):
    """A cuDF frame in this process, which stays on its GPU unless the work runs elsewhere."""

    def __init__(self, frame: Any, parts: int | None = None) -> None:
        self._frame, self._parts = frame, parts
        self.rows = len(frame)
        self.schema, self.decoded_bytes = estimate(frame)

    def table(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        if executor.backend != "gpu" or executor.client is not None or self._parts:
            return ArrowSource(to_table(self._frame), self._parts).table(executor, columns)
        return Table(self.schema, [Partition(self._read, 0, len(self._frame), 0)])

    def _read(self, backend: Backend, columns: Sequence[str]) -> Frame:
        return adopt_cudf(backend, self._frame, pa.schema([self.schema.field(n) for n in columns]))

    def describe(self) -> str:
        return "a cuDF frame"

    def fingerprint(self) -> str:
        return ArrowSource(to_table(self._frame)).fingerprint()

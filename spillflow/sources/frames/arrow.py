"""An Arrow table as a source."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from spillflow.backend import Backend, Frame
from spillflow.engine import Executor, Partition, Table
from spillflow.sources.cardinality import SAMPLE_ROWS, estimate_distinct
from spillflow.sources.frames.base import FrameSource


class ArrowSource(FrameSource):
    """An Arrow table in this process."""

    def __init__(self, rows: pa.Table, parts: int | None = None) -> None:
        self._rows, self._parts = rows, parts
        self.schema, self.rows, self.decoded_bytes = rows.schema, len(rows), rows.nbytes

    def table(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        rows = self._rows.select(columns) if columns else self._rows
        asked = self._parts and -(-rows.nbytes // self._parts)
        size = executor.partition_size(asked, rows.nbytes)
        count = self._parts if self._parts and size >= (asked or 0) else -(-rows.nbytes // size)
        edges = np.linspace(0, len(rows), max(1, min(count, len(rows))) + 1).astype(int).tolist()
        parts = []
        for start, stop in itertools.pairwise(edges):
            piece = rows[start:stop]
            if executor.client is not None:
                # A slice is pickled with all of its table's buffers, and `take` leaves them behind.
                piece = rows.take(np.arange(start, stop))
            read = partial(_read, piece, stop - start)
            parts.append(Partition(read, start, stop - start, piece.nbytes))
        return Table(rows.schema, parts)

    def distinct_values(self, column: str) -> int:
        return estimate_distinct(self._rows[column][:SAMPLE_ROWS], len(self._rows))

    def describe(self) -> str:
        return "an Arrow table"

    def fingerprint(self) -> str:
        state = xxhash.xxh3_128(self.schema.serialize())
        for batch in self._rows.take(np.arange(len(self._rows))).combine_chunks().to_batches():
            state.update(batch.serialize())
        return state.hexdigest()


def _read(rows: pa.Table, count: int, backend: Backend, columns: Sequence[str]) -> Frame:
    """A table without columns forgets its `count` of rows when it is pickled."""
    return Frame(backend, backend.frame(rows.select(columns)).columns, count)

"""Telling apart the rows that have the same cursor value, by a hash of each."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spillflow.backend import get_backend
from spillflow.sources.feed import Position

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Ties:
    """The rows that had a cursor `value` when it was last read: hashes of their `columns`."""

    value: Any
    columns: Sequence[str]
    hashes: Hashes

    @classmethod
    def at(cls, position: Position) -> "Ties":
        """Those that a run has published."""
        hashes = np.frombuffer(base64.b64decode(position["ties"]), "<u8")
        return cls(position["cursor"], position["columns"], hashes)

    def position(self) -> Position:
        """The inverse of `at`."""
        ties = base64.b64encode(np.sort(self.hashes).astype("<u8").tobytes()).decode()
        return {"cursor": self.value, "columns": list(self.columns), "ties": ties}


class Sieve:
    """Passes the rows that are not among some ties. Equal rows are told apart by their count."""

    def __init__(self, ties: Ties) -> None:
        self._columns = list(ties.columns)
        self._known, self._left = np.unique(ties.hashes, return_counts=True)

    def __call__(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if not len(self._known) or not len(rows):
            return rows
        hashes = hash_rows(rows.select(self._columns))
        order = np.argsort(hashes, kind="stable")
        hashes = hashes[order]
        places = np.searchsorted(self._known, hashes).clip(max=len(self._known) - 1)
        copies = np.arange(len(hashes)) - np.searchsorted(hashes, hashes)
        seen = (self._known[places] == hashes) & (copies < self._left[places])
        np.subtract.at(self._left, places[seen], 1)
        return rows.take(np.sort(order[~seen]))


def hash_rows(rows: pa.RecordBatch) -> Hashes:
    """Of each value's text, so that it stays the same if a column's type widens."""
    host = get_backend("cpu")
    hashes = host.hash_rows([host.column(_as_text(column)) for column in rows.columns])
    return np.asarray(hashes.to_arrow().to_numpy(), np.uint64)


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        spelled = [None if value is None else repr(value) for value in values.to_pylist()]
        return pa.array(spelled, pa.string())
    return values.cast(pa.string())

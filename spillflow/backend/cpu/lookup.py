"""Finding keys on the CPU."""

import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.base import Lookup
from spillflow.backend.column import Column
from spillflow.backend.cpu.column import CpuColumn, values_of
from spillflow.backend.cpu.packing import Packing

_SLOTS_A_KEY = 6  # about what a hash table would take
_FEW_SLOTS = 2**19


class _Positions:
    """Where values stand in one array of distinct values; -1 if nowhere."""

    def __init__(self, distinct: pa.Array) -> None:
        self._distinct = distinct
        self._indexable = pa.types.is_integer(distinct.type) and not distinct.null_count
        self._index: pd.Index[Any] | None = None
        self._probes = itertools.count()
        self._lock = threading.Lock()

    def _indexed(self) -> "pd.Index[Any]":
        """pandas keeps its hash table between probes, where Arrow builds one for each."""
        with self._lock:
            if self._index is None:
                self._index = pd.Index(self._distinct.to_numpy())
                # The table is built at the first probe, which is not safe from several threads.
                self._index.get_indexer(np.zeros(1, self._index.dtype))
            return self._index

    def of(self, values: pa.Array) -> pa.Array:
        # A large table pays only from the second probe on, and a worker short of room makes one.
        first = not next(self._probes)
        if len(values) < len(self._distinct) and (first or not self._indexable):
            return self._by_scanning(values)
        if not self._indexable:
            return pc.index_in(values, self._distinct).fill_null(-1)
        found = self._indexed().get_indexer(values.fill_null(0).to_numpy()).astype(np.int32)
        if values.null_count:
            found[values.is_null().to_numpy(zero_copy_only=False)] = -1
        return pa.array(found)

    def _by_scanning(self, values: pa.Array) -> pa.Array:
        """Builds the hash table over the smaller side."""
        encoded = values.dictionary_encode(null_encoding="encode")
        codes = pc.index_in(self._distinct, encoded.dictionary)
        places = np.full(len(encoded.dictionary), -1, np.int32)
        places[codes.drop_null().to_numpy()] = pc.indices_nonzero(codes.is_valid()).to_numpy()
        return pa.array(places).take(encoded.indices)


def _pairs(first: pa.Array, second: pa.Array) -> pa.Array:
    """Two int32 positions as one int64."""
    high, low = first.to_numpy().astype(np.int64), second.to_numpy().view(np.uint32)
    return pa.array((high << 32) | low)


def build_lookup(keys: Sequence[Column]) -> Lookup:
    """The fastest index for these keys."""
    arrays = list(map(values_of, keys))
    packing = Packing.of(arrays)
    if packing is not None and packing.size <= max(_SLOTS_A_KEY * len(keys[0]), _FEW_SLOTS):
        return DirectLookup(arrays, packing)
    return PackedLookup(arrays, packing) if packing and len(keys) > 1 else FoldingLookup(keys)


class DirectLookup(Lookup):
    """For integer keys that lie close together: an array with a place for each."""

    def __init__(self, keys: Sequence[pa.Array], packing: Packing) -> None:
        self._packing, self._positions = packing, np.full(packing.size + 1, -1, np.int32)
        self._positions[packing.pack(keys)] = np.arange(len(keys[0]), dtype=np.int32)

    def find(self, keys: Sequence[Column]) -> Column:
        codes = self._packing.pack(list(map(values_of, keys)), probing=True)
        return CpuColumn(pa.array(self._positions.take(codes, mode="clip")))


class PackedLookup(Lookup):
    """For several integer keys that fit in one word together."""

    def __init__(self, keys: Sequence[pa.Array], packing: Packing) -> None:
        self._packing, self._codes = packing, _Positions(pa.array(packing.pack(keys)))

    def find(self, keys: Sequence[Column]) -> Column:
        codes = self._packing.pack(list(map(values_of, keys)), probing=True)
        return CpuColumn(self._codes.of(pa.array(codes)))


class FoldingLookup(Lookup):
    """Folds a compound key into one position, a column at a time."""

    def __init__(self, keys: Sequence[Column]) -> None:
        first, *rest = (values_of(key) for key in keys)
        self._first = _Positions(first.unique() if rest else first)
        self._folds: list[tuple[_Positions, _Positions]] = []
        so_far = self._first.of(first) if rest else None
        for values in rest:
            own = _Positions(values.unique())
            pairs = _pairs(so_far, own.of(values))
            # `unique` keeps first-seen order, so the last fold's positions are the rows' own.
            folded = _Positions(pairs.unique())
            so_far = folded.of(pairs)
            self._folds.append((own, folded))

    def find(self, keys: Sequence[Column]) -> Column:
        found = self._first.of(values_of(keys[0]))
        for (own, folded), key in zip(self._folds, keys[1:], strict=True):
            found = folded.of(_pairs(found, own.of(values_of(key))))
        return CpuColumn(found)

"""Finding keys on the GPU. cuDF's joins would build their hash table again for each partition."""

from collections.abc import Sequence

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.base import Lookup
from spillflow.backend.column import Column
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.interop import CUPY_STREAM, device_scalar, device_type
from spillflow.backend.gpu.kernels import allocate, by_value, empty_column, launch, values_at
from spillflow.backend.gpu.keys import is_hashable, keys_struct, slots_for

_POSITION = pa.int32()
_SLOT_BYTES = 4
_LOAD = 0.5


def build_lookup(keys: Sequence[Column]) -> Lookup:
    """The fastest index that is exact for these keys."""
    if len(keys) == 1 and is_hashable(keys[0]):
        return TableLookup(keys[0])
    hashes = _hash(keys)
    include, valid = plc.types.NullPolicy.INCLUDE, plc.types.NanPolicy.NAN_IS_VALID
    if len(hashes) and plc.reduce.distinct_count(hashes.device, include, valid) == len(hashes):
        return HashedLookup(keys, hashes)
    return JoinLookup(keys)


def _table(keys: Sequence[Column]) -> plc.Table:
    return plc.Table([device_of(key) for key in keys])


def _hash(keys: Sequence[Column]) -> GpuColumn:
    return GpuColumn(plc.hashing.xxhash_64(_table(keys), 0), pa.uint64())


def _absent(rows: int) -> plc.Column:
    return plc.Column.from_scalar(device_scalar(-1, _POSITION), rows)


class TableLookup(Lookup):
    """A hash table over one hashable column; see `keys.cu`."""

    def __init__(self, key: Column) -> None:
        self._indexed, size = device_of(key), slots_for(len(key), _LOAD)
        self._slots = allocate(_SLOT_BYTES * (size + 1))
        cupy.cuda.runtime.memsetAsync(self._slots.ptr, 0xFF, self._slots.size, CUPY_STREAM.ptr)
        self._keys = by_value(keys_struct(self._indexed))
        self._table = np.uint64(self._slots.ptr), np.uint64(size)
        launch("keys.cu", "build", len(key), self._keys, *self._table)

    def find(self, keys: Sequence[Column]) -> Column:
        probes, rows = by_value(keys_struct(device_of(keys[0]))), len(keys[0])
        found = empty_column(_POSITION, rows)
        launch("keys.cu", "find", rows, probes, self._keys, *self._table, values_at(found))
        return GpuColumn(found, _POSITION)


class HashedLookup(Lookup):
    """For wide and compound keys whose hashes all differ: finds the hash, then checks the key."""

    def __init__(self, keys: Sequence[Column], hashes: Column) -> None:
        self._keys = list(keys)
        self._hashes = TableLookup(hashes)

    def find(self, keys: Sequence[Column]) -> Column:
        found = self._hashes.find([_hash(keys)])
        for candidate, key in zip(found.backend.take(self._keys, found), keys, strict=True):
            equal = plc.binaryop.binary_operation(
                device_of(candidate),
                device_of(key),
                plc.binaryop.BinaryOperator.NULL_EQUALS,
                device_type(pa.bool_()),
            )
            found = found.where(GpuColumn(equal, pa.bool_()), -1)
        return found


class JoinLookup(Lookup):
    """A plain join for each probe, which is right for any keys."""

    def __init__(self, keys: Sequence[Column]) -> None:
        self._keys = _table(keys)

    def find(self, keys: Sequence[Column]) -> Column:
        rows, positions = plc.join.inner_join(
            _table(keys), self._keys, plc.types.NullEquality.EQUAL
        )
        found = plc.copying.scatter(
            plc.Table([positions]), rows, plc.Table([_absent(len(keys[0]))])
        )
        return GpuColumn(found.columns()[0], _POSITION)

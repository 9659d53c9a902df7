"""Finding keys on the GPU. cuDF's joins would build their hash table again for each partition."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.base import Lookup
from spillflow.backend.column import Column
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.interop import device_scalar, device_type
from spillflow.backend.gpu.kernels import blank, launch, mask_at, values_at

_POSITION = pa.int32()


def build_lookup(keys: Sequence[Column]) -> Lookup:
    """The fastest index that is exact for these keys."""
    if len(keys) == 1 and pa.types.is_primitive(keys[0].type):
        return BitsLookup(keys[0])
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


class BitsLookup(Lookup):
    """A hash table over one column of values up to 64 bits wide; see `lookup.cu`."""

    def __init__(self, key: Column) -> None:
        self._indexed = device_of(key)
        self._last_slot = (1 << (2 * len(key)).bit_length()) - 1
        self._slots = _absent(self._last_slot + 2)
        self._launch("build", self._indexed)

    def _launch(self, name: str, keys: plc.Column, *more: np.uint64) -> None:
        rows, width = keys.size(), np.int32(plc.types.size_of(keys.type()))
        given = values_at(keys), mask_at(keys), width, np.int64(rows)
        table = values_at(self._slots), np.uint64(self._last_slot)
        launch("lookup.cu", name, rows, *given, *table, *more)

    def find(self, keys: Sequence[Column]) -> Column:
        found = blank(_POSITION, len(keys[0]))
        self._launch("find", device_of(keys[0]), values_at(self._indexed), values_at(found))
        return GpuColumn(found, _POSITION)


class HashedLookup(Lookup):
    """For text and compound keys whose hashes all differ: finds the hash, then checks the key."""

    def __init__(self, keys: Sequence[Column], hashes: Column) -> None:
        self._keys = list(keys)
        self._hashes = BitsLookup(hashes)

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

"""Columns as the hash tables in `keys.cu` take them."""

import struct

import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.column import Column
from spillflow.backend.gpu.kernels import mask_at, values_at
from spillflow.backend.storage import storage_type

KEYS = struct.Struct("<QQQii")
_MOST_SLOTS = 2**32 - 1


def is_hashable(column: Column) -> bool:
    """Whether it holds text, or values of up to 64 bits."""
    return bool(pa.types.is_primitive(column.type) or storage_type(column.type) == pa.string())


def is_text(keys: plc.Column) -> bool:
    """Whether its values have offsets."""
    return bool(keys.type().id() == plc.TypeId.STRING)


def keys_struct(keys: plc.Column) -> bytes:
    """The struct `Keys`."""
    # Text without values may lack its offsets, and then no kernel reads it.
    offsets = keys.child(0) if is_text(keys) and keys.num_children() else None
    sized = keys if offsets is None else offsets
    width = 0 if is_text(sized) else plc.types.size_of(sized.type())
    return KEYS.pack(values_at(keys), values_at(offsets), mask_at(keys), width, keys.size())


def slots_for(keys: int, load: float) -> int:
    """The size of a table that so many distinct keys fill to that share."""
    return min(_MOST_SLOTS, int(keys / load) + 1)

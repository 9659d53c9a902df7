"""Arrow types and Python values in pylibcudf's terms, and this thread's CUDA stream."""

import functools
import math
import threading
from typing import Any

import cupy
import pyarrow as pa
import pylibcudf as plc
from rmm.pylibrmm.stream import PER_THREAD_DEFAULT_STREAM

from spillflow.backend.storage import storage_type
from spillflow.core.types import scalar

# Each thread's own stream under CUDF_PER_THREAD_STREAM=1, and otherwise the default one.
STREAM = plc.utils.CUDF_DEFAULT_STREAM
CUPY_STREAM = (
    cupy.cuda.Stream.ptds if STREAM is PER_THREAD_DEFAULT_STREAM else cupy.cuda.Stream.null
)
_local = threading.local()


def synchronize() -> None:
    """Waits for this thread's stream.

    CUDA's runtime also gives a new thread its context here, which RMM's calls to the driver need.
    """
    CUPY_STREAM.synchronize()
    _local.stretch = object()


def stream_epoch() -> object:
    """Stands for this thread's work since it last waited. No other thread has its results yet."""
    return _local.__dict__.setdefault("stretch", object())


@functools.cache
def device_type(kind: pa.DataType) -> plc.DataType:
    """The libcudf type that stores `kind`."""
    stored = storage_type(kind)
    if pa.types.is_list(stored):
        return plc.DataType(plc.TypeId.LIST)
    if pa.types.is_struct(stored):
        return plc.DataType(plc.TypeId.STRUCT)
    return plc.DataType.from_arrow(stored)


def device_scalar(value: Any, kind: pa.DataType, to: pa.DataType = None) -> plc.Scalar:
    """`value` on the device, or its bits as a `to`. Kept, since each partition uses the same."""
    negative = isinstance(value, float) and math.copysign(1, value) < 0
    return _device_scalar(value, kind, kind if to is None else to, negative)


@functools.lru_cache(maxsize=4096, typed=True)
def _device_scalar(value: Any, kind: pa.DataType, to: pa.DataType, _negative: bool) -> plc.Scalar:
    """The sign tells the two zeros apart, which are equal as keys."""
    host = scalar(value, kind)
    stored = storage_type(kind)
    if stored != kind:
        host = pa.scalar(None, stored) if value is None else pa.array([host]).view(stored)[0]
    made = plc.Scalar.from_arrow(host)
    if to != kind:
        made = viewed_as(plc.Column.from_scalar(made, 1), to).to_scalar()
    synchronize()
    return made


def viewed_as(column: plc.Column, to: pa.DataType) -> plc.Column:
    """The same bits in another type of the same width."""
    mask, nulls = column.null_mask(), column.null_count()
    return plc.Column(device_type(to), column.size(), column.data(), mask, nulls, 0, [])


def conform(column: plc.Column, kind: pa.DataType) -> plc.Column:
    """Casts `column`, at any depth, to the storage of `kind`. Values are not range-checked."""
    return _conform(column, storage_type(kind) if pa.types.is_nested(kind) else kind)


def _conform(column: plc.Column, kind: pa.DataType) -> plc.Column:
    if pa.types.is_list(kind):
        children = [column.child(0), _conform(column.child(1), kind.value_type)]
    elif pa.types.is_struct(kind):
        children = [_conform(column.child(i), field.type) for i, field in enumerate(kind)]
    elif column.type() == device_type(kind):
        return column
    elif column.null_count() == column.size():
        return plc.Column.from_scalar(device_scalar(None, kind), column.size())
    else:
        return plc.unary.cast(column, device_type(kind))
    mask, nulls = column.null_mask(), column.null_count()
    return plc.Column(column.type(), column.size(), None, mask, nulls, column.offset(), children)


def arrow_metadata(stored: pa.DataType, name: str = "") -> plc.interop.ColumnMetadata:
    """The names and precisions that libcudf needs to hand a column to Arrow."""
    metadata = plc.interop.ColumnMetadata(name)
    if pa.types.is_list(stored):
        metadata.children_meta = [
            plc.interop.ColumnMetadata("offsets"),
            arrow_metadata(stored.value_type, "item"),
        ]
    elif pa.types.is_struct(stored):
        metadata.children_meta = [arrow_metadata(field.type, field.name) for field in stored]
    elif pa.types.is_decimal(stored):
        metadata.precision = stored.precision
    return metadata

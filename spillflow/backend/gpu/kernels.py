"""Compiling and launching the kernels in this folder's `.cu` files."""

import functools
from importlib import resources
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.gpu.interop import CUPY_STREAM, device_type

THREADS_PER_BLOCK = 256
NUMBERS = (
    *(pa.int8(), pa.int16(), pa.int32(), pa.int64()),
    *(pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()),
    *(pa.float32(), pa.float64()),
)
"""Kernels know a column's type by its position here."""


@functools.cache
def _module(file: str) -> Any:
    return cupy.RawModule(code=resources.files(__package__).joinpath(file).read_text())


@functools.cache
def kernel(file: str, name: str) -> Any:
    """Compiled at first use, unless CuPy's cache on disk has it."""
    return _module(file).get_function(name)


def launch(file: str, name: str, threads: int, *arguments: Any) -> None:
    """Queues at least that many threads on the calling thread's stream."""
    if threads:
        blocks = -(-threads // THREADS_PER_BLOCK)
        kernel(file, name)((blocks,), (THREADS_PER_BLOCK,), arguments, stream=CUPY_STREAM)


def values_at(column: plc.Column | None) -> np.uint64:
    """The address of a column's values, or 0."""
    data = None if column is None else column.data()
    return np.uint64(0 if data is None else data.ptr)


def mask_at(column: plc.Column) -> np.uint64:
    """The address of a column's validity bits, or 0 if it has no nulls."""
    return np.uint64(column.null_mask().ptr if column.null_count() else 0)


def blank(kind: pa.DataType, rows: int) -> plc.Column:
    """A column of numbers for a kernel to fill."""
    unmasked = plc.types.MaskState.UNALLOCATED
    return plc.column_factories.make_numeric_column(device_type(kind), rows, unmasked)

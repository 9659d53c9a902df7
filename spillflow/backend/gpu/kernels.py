"""Compiling and launching the kernels in this folder's `.cu` files."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc
import rmm

from spillflow.backend.gpu.interop import CUPY_STREAM, STREAM, device_type
from spillflow.backend.kernel_files import kernel_text

THREADS_PER_BLOCK = 256
_ALIGNMENT = 256
NUMBERS = (
    *(pa.int8(), pa.int16(), pa.int32(), pa.int64()),
    *(pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()),
    *(pa.float32(), pa.float64()),
)
"""Kernels know a column's type by its position here."""


@functools.cache
def _module(file: str) -> Any:
    return cupy.RawModule(code=kernel_text(file))


@functools.cache
def kernel(file: str, name: str) -> Any:
    """Compiled at first use, unless CuPy's cache on disk has it."""
    return _module(file).get_function(name)


def launch(file: str, name: str, threads: int, *arguments: Any, copies: int = 1) -> None:
    """Queues at least that many threads on the calling thread's stream, for each `blockIdx.y`."""
    if threads:
        grid = -(-threads // THREADS_PER_BLOCK), copies
        kernel(file, name)(grid, (THREADS_PER_BLOCK,), arguments, stream=CUPY_STREAM)


def by_value(fields: bytes, size: int = 0) -> Any:
    """A struct as a kernel's argument, filled up with zeros to `size`."""
    padded = bytearray(fields).ljust(size, b"\0")
    return np.frombuffer(padded, _struct_of(len(padded)))


@functools.cache
def _struct_of(size: int) -> np.dtype[Any]:
    return np.dtype([("bytes", np.uint8, size)])


def values_at(column: plc.Column | None) -> np.uint64:
    """The address of a column's values, or 0."""
    data = None if column is None else column.data()
    return np.uint64(0 if data is None else data.ptr)


def mask_at(column: plc.Column) -> np.uint64:
    """The address of a column's validity bits, or 0 if it has no nulls."""
    return np.uint64(column.null_mask().ptr if column.null_count() else 0)


def allocate(size: int) -> Any:
    """An RMM buffer for this thread's stream."""
    # Left to find the device itself, RMM would give up the interpreter lock once more.
    resource = rmm.mr.get_per_device_resource(cupy.cuda.runtime.getDevice())
    return rmm.DeviceBuffer(size=size, stream=STREAM, mr=resource)


def aligned_starts(sizes: Iterable[int]) -> list[int]:
    """Where buffers of those sizes start within one, and last the size of that one."""
    rooms = (-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)
    return list(itertools.accumulate(rooms, initial=0))


def allocate_each(sizes: Sequence[int]) -> list[plc.gpumemoryview]:
    """Buffers that share one allocation, and so are freed together."""
    *starts, total = aligned_starts(sizes)
    buffer = allocate(total)
    return [view_of(buffer, start, size) for start, size in zip(starts, sizes, strict=True)]


def new_counters(count: int) -> Any:
    """A buffer of int32 zeros."""
    buffer = allocate(4 * count)
    cupy.cuda.runtime.memsetAsync(buffer.ptr, 0, buffer.size, CUPY_STREAM.ptr)
    return buffer


def fetch_counters(address: int, count: int) -> list[int]:
    """Waits for this thread's kernels, and gives the int32 values at a device address."""
    found, kind = np.empty(count, np.int32), cupy.cuda.runtime.memcpyDeviceToHost
    cupy.cuda.runtime.memcpyAsync(found.ctypes.data, address, found.nbytes, kind, CUPY_STREAM.ptr)
    CUPY_STREAM.synchronize()
    return list(found.tolist())


def empty_column(kind: pa.DataType, rows: int) -> plc.Column:
    """A column of numbers for a kernel to fill."""
    stored = device_type(kind)
    values = plc.gpumemoryview(allocate(rows * max(1, kind.bit_width // 8))) if rows else None
    return plc.Column(stored, rows, values, None, 0, 0, [])


class _Slice:
    def __init__(self, buffer: Any, start: int, size: int) -> None:
        self.buffer = buffer
        self.__cuda_array_interface__ = {
            "data": (buffer.ptr + start if size else 0, False),
            "shape": (size,),
            "strides": None,
            "typestr": "|u1",
            "version": 3,
        }


def view_of(buffer: Any, start: int, size: int) -> plc.gpumemoryview:
    """Part of a device buffer. pylibcudf's own slices lack `strides`, on which cuDF insists."""
    return plc.gpumemoryview(_Slice(buffer, start, size))

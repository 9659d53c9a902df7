"""Handing columns to other GPU libraries, which take CuPy's arrays by DLPack without a copy."""

from collections.abc import Callable
from typing import Any

import cupy

from spillflow.backend.column import Column
from spillflow.backend.gpu.column import device_of
from spillflow.backend.gpu.interop import synchronize
from spillflow.backend.gpu.kernels import values_at


def exported(column: Column) -> Any:
    """An array over the memory of a column of numbers or booleans that has no nulls.

    It keeps that memory alive. Other streams may read it once this thread has synchronized.
    """
    device, dtype = device_of(column), cupy.dtype(column.type.to_pandas_dtype())
    if not len(column):
        return cupy.empty(0, dtype)
    size, gpu = len(column) * dtype.itemsize, cupy.cuda.runtime.getDevice()
    memory = cupy.cuda.UnownedMemory(int(values_at(device)), size, device, gpu)
    return cupy.ndarray((len(column),), dtype, cupy.cuda.MemoryPointer(memory, 0))


def device_chooser(gpu: int | None) -> Callable[[], None]:
    """A function that puts its thread on that GPU, or else on the one that this thread is on."""
    chosen = cupy.cuda.runtime.getDevice() if gpu is None else gpu

    def choose() -> None:
        cupy.cuda.runtime.setDevice(chosen)
        synchronize()

    return choose

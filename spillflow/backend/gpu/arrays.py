"""CuPy arrays in RMM's pool, which cross to and from the host through pinned buffers."""

import functools
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import cupy
import numpy as np

from spillflow.backend.arrays import Array, ArrayBackend, Formula, Transfer, bytes_of
from spillflow.backend.formula_source import ELEMENTS_PER_THREAD, kernel_source
from spillflow.backend.frame import Frame
from spillflow.backend.gpu.interop import CUPY_STREAM
from spillflow.backend.gpu.kernels import THREADS_PER_BLOCK

_STAGE_BYTES = 8 * 2**20
_runtime = cupy.cuda.runtime
_local = threading.local()
_repeating = threading.Lock()


class _StagingBuffer:
    """A pinned buffer, and the event that ends the last copy to or from it."""

    def __init__(self) -> None:
        self._memory = cupy.cuda.alloc_pinned_memory(_STAGE_BYTES)
        self._bytes = np.frombuffer(self._memory, np.uint8, _STAGE_BYTES).data
        self._copied = cupy.cuda.Event(block=True, disable_timing=True)

    def ready(self, size: int) -> memoryview:
        self._copied.synchronize()
        return self._bytes[:size]

    def send(self, address: int, size: int) -> None:
        self._copy(address, self._memory.ptr, size, _runtime.memcpyHostToDevice)

    def receive(self, address: int, size: int) -> None:
        self._copy(self._memory.ptr, address, size, _runtime.memcpyDeviceToHost)

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        _runtime.memcpyAsync(target, source, size, kind, CUPY_STREAM.ptr)
        self._copied.record(CUPY_STREAM)


def _pieces(array: Array) -> list[tuple[_StagingBuffer, int, int]]:
    """Offsets and sizes, on this thread's two stages in turn: one copies while the other waits."""
    if not hasattr(_local, "stages"):
        _local.stages = _StagingBuffer(), _StagingBuffer()
    return [
        (_local.stages[i % 2], offset, min(_STAGE_BYTES, array.nbytes - offset))
        for i, offset in enumerate(range(0, array.nbytes, _STAGE_BYTES))
    ]


@functools.lru_cache(maxsize=256)
def _kernel(formula: Formula, _spelled: str, operands: str, result: str, huge: bool) -> Any:
    """Formulas that differ only as operand 1 does from the number 1.0 are equal, but for `repr`."""
    return cupy.RawKernel(kernel_source(formula, operands, result, huge), "formula")


def _steps(operand: Array) -> list[np.int64]:
    """The elements from one row to the next, and from one column; 0 where it is broadcast."""
    pairs = zip(operand.shape, operand.strides, strict=True)
    steps = [0, 0, *(stride // operand.itemsize * (length > 1) for length, stride in pairs)]
    return [np.int64(step) for step in steps[-2:]]


class GpuArrayBackend(ArrayBackend):
    """Each thread has its own stream, so one block's transfers overlap another's kernels."""

    xp = cupy
    thin = 4

    def working(self) -> AbstractContextManager[Any]:
        stream: AbstractContextManager[Any] = CUPY_STREAM
        return stream

    def repeating(self) -> AbstractContextManager[Any]:
        # One thread queues kernels faster than several that pass the interpreter lock around.
        return _repeating

    def load(self, shape: tuple[int, ...], dtype: np.dtype[Any], fill: Transfer) -> Array:
        made = cupy.empty(shape, dtype)
        for stage, offset, size in _pieces(made):
            fill(offset, stage.ready(size))
            stage.send(made.data.ptr + offset, size)
        return made

    def unload(self, array: Array, save: Transfer) -> None:
        pieces = _pieces(array)
        for arriving, arrived in zip([*pieces, None], [None, *pieces], strict=True):
            if arriving:
                stage, offset, size = arriving
                stage.receive(array.data.ptr + offset, size)
            if arrived:
                stage, offset, size = arrived
                save(offset, stage.ready(size))

    def put(self, host: np.ndarray[Any, Any]) -> Array:
        def fill(offset: int, piece: memoryview) -> None:
            np.copyto(np.asarray(piece), bytes_of(host)[offset : offset + len(piece)])

        return self.load(host.shape, host.dtype, fill)

    def fetch(self, array: Array) -> np.ndarray[Any, Any]:
        host = np.empty(array.shape, array.dtype)

        def save(offset: int, piece: memoryview) -> None:
            np.copyto(np.asarray(bytes_of(host)[offset : offset + len(piece)]), piece)

        self.unload(array, save)
        return host

    def from_frame(self, frame: Frame) -> Array:
        return cupy.array(frame.backend.to_native(frame).to_cupy(), order="C")

    def total(self, array: Array, axis: int | None, keep: bool) -> Array:
        # CuPy ships the sum of float64s, and is slow to compile one that also converts.
        return array.astype(np.float64, copy=False).sum(axis, keepdims=keep)

    def elementwise(
        self, formula: Formula, operands: Sequence[Array], dtype: np.dtype[Any]
    ) -> Array:
        out = cupy.empty(np.broadcast_shapes(*(each.shape for each in operands)), dtype)
        if out.size:
            kinds = "".join(each.dtype.char for each in operands)
            kernel = _kernel(formula, repr(formula), kinds, dtype.char, out.size >= 2**31)
            given = [value for each in operands for value in (each, *_steps(each))]
            sizes = np.int64(out.size), np.int64(out.shape[-1] if out.shape else 1)
            blocks = -(-out.size // (THREADS_PER_BLOCK * ELEMENTS_PER_THREAD))
            kernel((blocks,), (THREADS_PER_BLOCK,), (out, *sizes, *given))
        return out

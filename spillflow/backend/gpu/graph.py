"""Graph kernels on the GPU; see `graph.cu`."""

import functools
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.column import Column
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.interop import CUPY_STREAM
from spillflow.backend.gpu.kernels import empty_column, kernel, launch, values_at
from spillflow.backend.graph import Fold, GraphKernels

_INT32 = pa.int32()
_MOST_LEVELS = 100
_LEAST_GAIN = 1e-7
_MOST_THREADS = 1024  # in a block, as in graph.cu
# The rest stays L1 cache, which loads need while they are under way.
_SHARE_OF_SHARED_MEMORY = 0.7


def _address(column: Column | None) -> np.uint64:
    return values_at(None if column is None else device_of(column))


def as_cupy(column: Column) -> Any:
    """A view of a column of numbers that has values and no nulls."""
    dtype = np.dtype(column.type.to_pandas_dtype())
    size = len(column) * dtype.itemsize
    memory = cupy.cuda.UnownedMemory(int(_address(column)), size, column, 0)
    return cupy.ndarray((len(column),), dtype, cupy.cuda.MemoryPointer(memory, 0))


def _copied(numbers: Any) -> Column:
    return GpuColumn(plc.Column.from_cuda_array_interface(numbers).copy(), _INT32)


@functools.cache
def _allow_shared_memory(name: str) -> tuple[int, int]:
    """Lets that fold keep values in shared memory. Gives its bytes, and the GPU's processors."""
    device = cupy.cuda.Device().attributes
    room = int(_SHARE_OF_SHARED_MEMORY * device["MaxSharedMemoryPerBlockOptin"])
    kernel("graph.cu", name).max_dynamic_shared_size_bytes = room
    return room, device["MultiProcessorCount"]


class GpuGraphKernels(GraphKernels):
    """Kernels of our own, and cuGraph's Louvain."""

    def fold(self, how: Fold, offsets: Column, values: Column, positions: Column | None) -> Column:
        runs, kind = len(offsets) - 1, pa.float64() if how == "sum" else _INT32
        results = GpuColumn(empty_column(kind, runs), kind)
        name = "fold_sum_float32" if values.type == pa.float32() else f"fold_{how}"
        inputs = _address(offsets), np.int64(runs), _address(values), _address(positions)
        if positions is None:
            launch("graph.cu", name, runs, *inputs, np.int32(0), _address(results))
        elif runs:
            (room, processors), width = _allow_shared_memory(name), values.type.byte_width
            kept = min(len(values), room // width)
            kernel("graph.cu", name)(
                (min(processors, -(-runs // _MOST_THREADS)),),
                (_MOST_THREADS,),
                (*inputs, np.int32(kept), _address(results)),
                shared_mem=kept * width,
                stream=CUPY_STREAM,
            )
        return results

    def tally(self, positions: Column, size: int) -> Column:
        counts, count = positions.backend.full(0, size, _INT32), len(positions)
        launch("graph.cu", "tally", count, _address(positions), np.int64(count), _address(counts))
        return counts

    def louvain(self, sources: Column, targets: Column, size: int, resolution: float) -> Column:
        import pylibcugraph

        backend = sources.backend
        vertices = backend.arange(0, size).cast_unchecked(_INT32)
        weights = backend.full(1.0, len(sources), pa.float64())
        # cuGraph works on a stream of its own, so the whole device is waited for on both sides.
        cupy.cuda.runtime.deviceSynchronize()
        handle = pylibcugraph.ResourceHandle()
        try:
            graph = pylibcugraph.SGGraph(
                handle,
                pylibcugraph.GraphProperties(is_symmetric=True, is_multigraph=False),
                as_cupy(sources),
                as_cupy(targets),
                weight_array=as_cupy(weights),
                renumber=True,
                vertices_array=as_cupy(vertices),
            )
            order, labels, _ = pylibcugraph.louvain(
                handle, graph, _MOST_LEVELS, _LEAST_GAIN, resolution, False
            )
        except RuntimeError as error:
            # Its C layer reports a failed allocation as an unknown error.
            if "bad_alloc" in str(error) or "out_of_memory" in str(error):
                raise MemoryError(str(error)) from error
            raise
        cupy.cuda.runtime.deviceSynchronize()
        found = _copied(labels).take(backend.sort_order([_copied(order)]))
        backend.synchronize()
        return found

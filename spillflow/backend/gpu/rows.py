"""The GPU as the device of `row_parser` and `segments`."""

from collections.abc import Sequence

import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.column import Column
from spillflow.backend.device import Buffer, Buffers, Device
from spillflow.backend.gpu import kernels
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.interop import CUPY_STREAM, device_type


def _int32s(values: Buffer, count: int) -> plc.Column:
    return plc.Column(device_type(pa.int32()), count, values, None, 0, 0, [])


class GpuDevice(Device):
    """RMM's memory, and the calling thread's stream."""

    def allocate(self, sizes: Sequence[int]) -> list[Buffer]:
        return kernels.allocate_each(sizes)

    def zeros(self, count: int) -> Buffer:
        return plc.gpumemoryview(kernels.new_counters(count))

    def running_sums(self, counts: Buffer, count: int) -> Buffer:
        exclusive = plc.reduce.ScanType.EXCLUSIVE
        return plc.reduce.scan(_int32s(counts, count), plc.aggregation.sum(), exclusive).data()

    def send(self, target: Buffer, data: bytes) -> None:
        # CUDA has read pageable memory by the time that this returns.
        source, runtime = np.frombuffer(data, np.uint8).ctypes.data, cupy.cuda.runtime
        kind = runtime.memcpyHostToDevice
        runtime.memcpyAsync(target.ptr, source, len(data), kind, CUPY_STREAM.ptr)

    def fetch(self, address: int, count: int) -> list[int]:
        return kernels.fetch_counters(address, count)

    def launch(self, file: str, name: str, threads: int, *arguments: int) -> None:
        kernels.launch(file, name, threads, *map(np.int64, arguments))

    def address(self, data: Column) -> int:
        return int(kernels.values_at(device_of(data)))

    def column(
        self, kind: pa.DataType, rows: int, nulls: int, buffers: Buffers, inner: Sequence[Column]
    ) -> Column:
        data, children = buffers.values, [device_of(each) for each in inner]
        if device_type(kind).id() == plc.TypeId.STRING:
            data, children = buffers.chars, [_int32s(buffers.values, rows + 1)]
        elif pa.types.is_list(kind):
            data, children = None, [_int32s(buffers.values, rows + 1), *children]
        elif pa.types.is_struct(kind):
            data = None
        mask = buffers.mask if nulls else None
        return GpuColumn(plc.Column(device_type(kind), rows, data, mask, nulls, 0, children), kind)

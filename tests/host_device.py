"""The kernels of `row_parser` and `segments`, compiled for the host, for tests without a GPU."""

import ctypes
import subprocess

import numpy as np
import pyarrow as pa

from spillflow.backend import get_backend
from spillflow.backend.device import Device
from spillflow.backend.kernel_files import kernel_text

CUDA_ON_THE_HOST = """
#define __device__
#define __global__
#define __clzll __builtin_clzll
#define __popcll __builtin_popcountll
#define __ffsll __builtin_ffsll
#define __umul64hi(a, b) (unsigned long long)((unsigned __int128)(a) * (b) >> 64)
#define atomicAdd(at, value) (*(at) += (value))
#define atomicOr(at, value) (*(at) |= (value))
#define atomicAnd(at, value) (*(at) &= (value))
static thread_local struct { int x; } blockIdx, blockDim, threadIdx;

// Last thread first, and with some to spare, as a GPU may run them.
extern "C" void launch(void (*kernel)(long, long, long, long, long, long), int threads, long* a) {
  for (threadIdx.x = threads + 2; threadIdx.x--;) kernel(a[0], a[1], a[2], a[3], a[4], a[5]);
}
"""
GUARD = b"\xa5" * 16


class HostBuffer:
    """Memory with arbitrary content, followed by bytes that must not change."""

    def __init__(self, size):
        self.whole = np.full(size + len(GUARD), GUARD[0], np.uint8)
        self.bytes, self.ptr = self.whole[:size], self.whole.ctypes.data if size else 0

    def arrow(self):
        assert self.whole[len(self.bytes) :].tobytes() == GUARD
        return pa.py_buffer(self.bytes)


class HostDevice(Device):
    def __init__(self, folder):
        self._libraries = {}
        for file in ("csv.cu", "json.cu", "segments.cu"):
            (folder / file).write_text(CUDA_ON_THE_HOST + kernel_text(file))
            command = ["c++", "-shared", "-fPIC", "-x", "c++", file, "-o", f"{file}.so"]
            subprocess.run(command, cwd=folder, check=True)
            self._libraries[file] = ctypes.CDLL(folder / f"{file}.so")

    def allocate(self, sizes):
        return [HostBuffer(size) for size in sizes]

    def zeros(self, count):
        made = HostBuffer(4 * count)
        made.bytes[:] = 0
        return made

    def running_sums(self, counts, count):
        made = self.zeros(count)
        made.bytes.view(np.int32)[1:] = np.frombuffer(counts.arrow(), np.int32, count - 1).cumsum()
        return made

    def send(self, target, data):
        target.bytes[:] = np.frombuffer(data, np.uint8)

    def fetch(self, address, count):
        return list((ctypes.c_int * count).from_address(address))

    def launch(self, file, name, threads, *arguments):
        library = self._libraries[file]
        library.launch(library[name], threads, (ctypes.c_long * 6)(*arguments))

    def address(self, data):
        return data.to_arrow().chunk(0).buffers()[1].address

    def column(self, kind, rows, nulls, buffers, inner):
        values, mask, chars = (each and each.arrow() for each in buffers)
        own = [mask if nulls else None, values, chars][: kind.num_buffers]
        if pa.types.is_boolean(kind):
            own[1] = pa.py_buffer(np.packbits(np.asarray(values), bitorder="little"))
        children = [each.to_arrow().combine_chunks() for each in inner]
        if pa.types.is_null(kind):
            array = pa.nulls(rows)
        else:
            array = pa.Array.from_buffers(kind, rows, own, children=children or None)
        array.validate(full=True)
        assert array.null_count == nulls
        if pa.types.is_struct(kind):  # libcudf needs the fields of a null struct to be null.
            assert [each.null_count for each in array.flatten()] == [c.null_count for c in inner]
        return get_backend("cpu").column(array)

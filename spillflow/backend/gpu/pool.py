"""Reusing device memory during work in the caller's process, and giving it back afterwards.

RMM's default asks the driver for each buffer, and waits for the whole GPU to free one.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import cupy
import rmm
from cuda.bindings.runtime import cudaMemPool_t

from spillflow.backend.gpu.interop import synchronize

_runtime = cupy.cuda.runtime
_THRESHOLD, _KEEP_ALL = _runtime.cudaMemPoolAttrReleaseThreshold, 2**63
_users = Counter[int]()
_thresholds: dict[int, int] = {}
_lock = threading.RLock()  # the garbage collector may end a block at any time


@contextmanager
def pooled() -> Iterator[None]:
    """In this block, CUDA's own pool on this thread's GPU keeps what is freed.

    A memory resource that the caller has set for RMM stays.
    """
    gpu = _runtime.getDevice()
    if not _runtime.deviceGetAttribute(_runtime.cudaDevAttrMemoryPoolsSupported, gpu):
        yield
        return
    pool = _runtime.deviceGetDefaultMemPool(gpu)
    with _lock:
        if isinstance(rmm.mr.get_per_device_resource(gpu), rmm.mr.CudaMemoryResource):
            resource = rmm.mr.CudaAsyncViewMemoryResource(cudaMemPool_t(pool))
            rmm.mr.set_per_device_resource(gpu, resource)
        if not _users[gpu]:
            _thresholds[gpu] = _runtime.memPoolGetAttribute(pool, _THRESHOLD)
            _runtime.memPoolSetAttribute(pool, _THRESHOLD, _KEEP_ALL)
        _users[gpu] += 1
    try:
        yield
    finally:
        with _lock:
            _users[gpu] -= 1
            if not _users[gpu]:
                _runtime.memPoolSetAttribute(pool, _THRESHOLD, _thresholds[gpu])
                synchronize()
                _runtime.memPoolTrimTo(pool, _thresholds[gpu])

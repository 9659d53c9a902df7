"""The spill store's driver for CUDA."""

import contextlib
import mmap
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import cudf
import cupy
import numpy as np
import pynvml
import rmm
from dask.sizeof import sizeof
from dask_cuda.is_spillable_object import is_spillable_object

from spillflow.backend import FrameContainer, get_backend
from spillflow.backend.gpu import serialize
from spillflow.backend.gpu.interop import STREAM, synchronize
from spillflow.backend.gpu.kernels import THREADS_PER_BLOCK, kernel
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.memory.arena import Slab
from spillflow.memory.driver import MemoryDriver, SerializedObject
from spillflow.memory.settings import StoreSettings
from spillflow.memory.spans import Copy
from spillflow.memory.spillable import SpillableHandle, current_store
from spillflow.memory.store import TieredStore

_runtime = cupy.cuda.runtime
_PORTABLE = 1  # cudaHostRegisterPortable: pinned for every device
_BLOCKS_PER_COPY = 8
_MOST_GATHERED = 4096

# dask-cuda's mapping leaves alone what claims to do its own spilling.
is_spillable_object.register(SpillableHandle, lambda _: True)


class _Memory:
    """Keeps a slab alive, and has `release` called once nothing uses it."""

    def __init__(self, release: Any, *arguments: Any) -> None:
        weakref.finalize(self, release, *arguments).atexit = False


def _unpin(address: int, _: Any) -> None:
    _runtime.hostUnregister(address)


def _give_back(device: int, address: int) -> None:
    with cupy.cuda.Device(device):
        _runtime.free(address)


class CudaDriver(MemoryDriver):
    """The worker's own GPU is device 0. Lenders are named by UUID."""

    def __init__(self, lenders: Sequence[str] = ()) -> None:
        pynvml.nvmlInit()
        self._own = self._handle_of(0)
        handles = {i: self._handle_of(i) for i in range(_runtime.getDeviceCount())}
        visible = {pynvml.nvmlDeviceGetUUID(handle): i for i, handle in handles.items()}
        for lender in set(lenders) - visible.keys():
            raise ConfigError(f"A worker cannot see {lender}.", ("cluster", "harvest_devices"))
        self._devices = {lender: visible[lender] for lender in lenders}
        self._handles = {lender: handles[device] for lender, device in self._devices.items()}
        for device in self._devices.values():
            if device and _runtime.deviceCanAccessPeer(0, device):
                with contextlib.suppress(_runtime.CUDARuntimeError):  # UCX may have done it
                    _runtime.deviceEnablePeerAccess(device)
        self._local = threading.local()
        self._gather = kernel("gather.cu", "gather")
        self._table = self.allocate(_MOST_GATHERED * 3 * 8)
        self._table_lock = threading.Lock()

    @staticmethod
    def _handle_of(device: int) -> Any:
        return pynvml.nvmlDeviceGetHandleByPciBusId(_runtime.deviceGetPCIBusId(device))

    def device_bytes(self, value: Any) -> int:
        if isinstance(value, FrameContainer):
            return sum(
                frame.__sizeof__() for frame in value.frames() if frame.backend.name == "gpu"
            )
        if isinstance(value, tuple | list):
            return sum(map(self.device_bytes, value))
        return int(sizeof(value)) if isinstance(value, cudf.DataFrame | cupy.ndarray) else 0

    def serialize(self, value: Any) -> SerializedObject:
        return serialize.serialize(value)

    def allocate(self, size: int) -> Slab:
        buffer = rmm.DeviceBuffer(size=size, stream=STREAM)
        # Another stream is about to write here, and this one may not be done with the memory.
        synchronize()
        return buffer.ptr, buffer

    def host_memory(self, size: int, pinned: bool) -> Slab:
        # Pinning huge pages takes less than half the time of cudaHostAlloc.
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        array = np.frombuffer(memory, np.uint8)
        address = array.ctypes.data
        if not pinned:
            return address, array
        array[:: mmap.PAGESIZE] = 0
        _runtime.hostRegister(address, size, _PORTABLE)
        return address, _Memory(_unpin, address, array)

    def lender_memory(self, lender: str, size: int) -> Slab | None:
        device = self._devices[lender]
        try:
            with cupy.cuda.Device(device):
                address = _runtime.malloc(size)
        except _runtime.CUDARuntimeError:
            return None
        return address, _Memory(_give_back, device, address)

    def lender_free(self, lender: str) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(self._handles[lender]).free)

    def link_rank(self, lender: str) -> int:
        if not self._devices[lender]:
            return 0
        other = self._handles[lender]
        with contextlib.suppress(pynvml.NVMLError):
            nvlink = pynvml.NVML_P2P_CAPS_INDEX_NVLINK
            if pynvml.nvmlDeviceGetP2PStatus(self._own, other, nvlink) == pynvml.NVML_P2P_STATUS_OK:
                return 1
        return 2 + int(pynvml.nvmlDeviceGetTopologyCommonAncestor(self._own, other))

    def _stream(self, path: str | None) -> Any:
        """This thread's stream for a path, apart from the one that its kernels run on."""
        streams = self._local.__dict__.setdefault("streams", {})
        if path not in streams:
            with cupy.cuda.Device(0 if path is None else self._devices[path]):
                streams[path] = cupy.cuda.Stream(non_blocking=True)
        return streams[path]

    def copy(self, by_path: Mapping[str | None, Iterable[Copy]]) -> None:
        for path, transfers in by_path.items():
            stream = self._stream(path).ptr
            for target, source, size in transfers:
                _runtime.memcpyAsync(target, source, size, _runtime.memcpyDefault, stream)
        for path in by_path:
            self._stream(path).synchronize()

    def gather(self, transfers: Sequence[Copy]) -> None:
        stream, table = self._stream(None), self._table[0]
        for start in range(0, len(transfers), _MOST_GATHERED):
            rows = np.array(transfers[start : start + _MOST_GATHERED], np.uint64)
            with self._table_lock:
                kind = _runtime.memcpyHostToDevice
                _runtime.memcpyAsync(table, rows.ctypes.data, rows.nbytes, kind, stream.ptr)
                grid = (len(rows), _BLOCKS_PER_COPY)
                self._gather(grid, (THREADS_PER_BLOCK,), (np.uint64(table),), stream=stream)
                stream.synchronize()

    def synchronize(self) -> None:
        synchronize()


def _spill_and_retry(size: int) -> bool:
    """RMM's callback. An exception cannot cross it, so the task asks for the reason later."""
    store = current_store()
    try:
        return store is not None and store.make_room(size)
    except (SpillflowError, MemoryError):
        return False


def gpu_store(settings: StoreSettings, folder: str) -> TieredStore:
    """A store for this process's GPU. Once it is installed, a failed allocation spills."""
    get_backend("gpu").synchronize()
    resource = rmm.mr.get_current_device_resource()
    if not isinstance(resource, rmm.mr.FailureCallbackResourceAdaptor):
        guarded = rmm.mr.FailureCallbackResourceAdaptor(resource, _spill_and_retry)
        rmm.mr.set_current_device_resource(guarded)
    # RMM logs every failed allocation as an error, also those that spilling then cures.
    rmm.set_logging_level(rmm.level_enum.critical)
    return TieredStore(CudaDriver(settings.lenders), settings, folder)

"""Timed copies between GPUs and the host. It is for a process of its own, and frees nothing."""

import time
from collections.abc import Sequence

import cupy
import numpy as np

_runtime = cupy.cuda.runtime


class CudaProbe:
    """Each GPU has a stream, a buffer that copies read, and another that they write."""

    def __init__(self, count: int, size: int) -> None:
        self._streams: list[int] = []
        self._sources: dict[int | str, int] = {}
        self._targets: dict[int | str, int] = {}
        for device in range(count):
            _runtime.setDevice(device)
            self._streams.append(_runtime.streamCreateWithFlags(_runtime.streamNonBlocking))
            for buffers in (self._sources, self._targets):
                buffers[device] = _runtime.malloc(size)
                _runtime.memset(buffers[device], 1, size)
            _runtime.deviceSynchronize()
        self._pageable = np.ones(size, np.uint8)
        host = {
            "pinned": _runtime.hostAlloc(size, _runtime.hostAllocPortable),
            "pageable": self._pageable.ctypes.data,
        }
        for kind, address in host.items():
            self._sources[kind] = self._targets[kind] = address

    def can_access(self, device: int, peer: int) -> bool:
        """Whether one GPU can reach the other's memory directly."""
        return bool(_runtime.deviceCanAccessPeer(device, peer))

    def set_access(self, device: int, peer: int, on: bool) -> None:
        """Turns that on or off. While it is off, CUDA stages a peer copy in host memory."""
        _runtime.setDevice(device)
        (_runtime.deviceEnablePeerAccess if on else _runtime.deviceDisablePeerAccess)(peer)

    def time(self, routes: Sequence[tuple[int | str, int | str]], size: int, copies: int) -> float:
        """The seconds for so many copies in turn, each along all routes at once."""
        started = time.perf_counter()
        for _ in range(copies):
            for stream in [self._start(source, target, size) for source, target in routes]:
                _runtime.streamSynchronize(stream)
        return time.perf_counter() - started

    def _start(self, source: int | str, target: int | str, size: int) -> int:
        """Queues a copy on the stream of the GPU that sends, or else of the one that receives."""
        device = source if isinstance(source, int) else int(target)
        read, written, stream = self._sources[source], self._targets[target], self._streams[device]
        _runtime.setDevice(device)
        if isinstance(source, int) and isinstance(target, int) and source != target:
            _runtime.memcpyPeerAsync(written, target, read, source, size, stream)
        else:
            _runtime.memcpyAsync(written, read, size, _runtime.memcpyDefault, stream)
        return stream

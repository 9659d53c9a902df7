"""Sampling the workers' memory while a run lasts."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

import psutil
import pynvml

from spillflow.backend import BackendName
from spillflow.cluster.devices import visible_gpus, workers_on_own_gpu
from spillflow.core import private_api
from spillflow.core.errors import ConfigError
from spillflow.engine import Executor
from spillflow.engine.watchdog import SECONDS_TO_ANSWER
from spillflow.memory.spillable import current_store

GPU_RESERVED = "GPU memory, pool included"
GPU_DATA = "Data on the GPU"
PEER_SPILL = "Spilled to other GPUs"
HOST = "Host memory"
HOST_DATA = "Data on the host"
HOST_SPILL = "Spilled to the host"
DISK_SPILL = "Spilled to disk"

Samples = list[tuple[float, dict[str, int]]]
"""Seconds since the start, and the bytes of each series."""

_FIRST_INTERVAL = 0.1
_MOST_SAMPLES = 600


class Sampler:
    """Samples this process. When it has many, it keeps each pair's peak and samples more slowly."""

    def __init__(self, read: Callable[[], dict[str, int]]) -> None:
        self._read, self._started = read, time.monotonic()
        self._interval, self._stop = _FIRST_INTERVAL, threading.Event()
        self._thread = threading.Thread(target=self._loop, name="spillflow-memory", daemon=True)
        self.samples: Samples = []

    def start(self) -> None:
        """Samples now, and from now on."""
        self.take()
        self._thread.start()

    def stop(self) -> Samples:
        """All samples, the last of which is from now."""
        self._stop.set()
        self._thread.join()
        self.take()
        return self.samples

    def take(self) -> None:
        """Adds a sample."""
        self.samples.append((time.monotonic() - self._started, self._read()))
        if len(self.samples) == _MOST_SAMPLES:
            pairs = zip(self.samples[::2], self.samples[1::2], strict=True)
            self.samples = [(at, {k: max(a[k], b[k]) for k in a}) for (at, a), (_, b) in pairs]
            self._interval *= 2

    def _loop(self) -> None:
        while not self._stop.wait(self._interval):
            self.take()


def store_usage(store: Any) -> dict[str, int]:
    """What a worker's store holds in each tier, be it dask-cuda's or Dask's own."""
    host = HOST_SPILL if private_api.is_device_store(store) else HOST_DATA
    names = {"device": GPU_DATA, "host": host, "disk": DISK_SPILL}
    return {names[tier]: size for tier, size in private_api.store_bytes(store).items()}


def tier_usage() -> dict[str, int]:
    """The same for the tiered store, if this process has one."""
    store = current_store()
    if store is None:
        return {}
    used = store.placement.used()
    if store.settings.on_host:
        return {HOST_DATA: store.device_used, DISK_SPILL: used["disk"]}
    lent = {PEER_SPILL: used["peer"]} if store.settings.lenders else {}
    return {GPU_DATA: store.device_used, HOST_SPILL: used["host"], DISK_SPILL: used["disk"], **lent}


_samplers: dict[str, Sampler] = {}


def _start(token: str, backend: BackendName, dask_worker: Any = None) -> None:
    process = psutil.Process()
    gpus = visible_gpus() if backend == "gpu" else []
    handle = gpus[0].handle() if gpus else None

    def read() -> dict[str, int]:
        usage = {HOST: process.memory_info().rss}
        if handle is not None:
            # NVML tells of the whole GPU, and the report adds the workers up.
            used = pynvml.nvmlDeviceGetMemoryInfo(handle).used
            usage[GPU_RESERVED] = used // workers_on_own_gpu()
        usage |= store_usage(dask_worker.data) if dask_worker else {}
        return usage | tier_usage()

    sampler = Sampler(read)
    sampler.start()
    _samplers[token] = sampler


def _stop(token: str) -> Samples:
    return _samplers.pop(token).stop() if token in _samplers else []


class MemoryMonitor:
    """Samples on every worker, from when it is made until `stop`."""

    def __init__(self, executor: Executor) -> None:
        self._client, self._token = executor.client, uuid.uuid4().hex
        self._samples: list[Samples] | None = None
        self._everywhere(_start, executor.backend)

    def stop(self) -> list[Samples]:
        """The samples of each worker that lived from the start until now."""
        if self._samples is None:
            self._samples = [samples for samples in self._everywhere(_stop) if samples]
        return self._samples

    def _everywhere(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        if self._client is None:
            with contextlib.suppress(ConfigError, pynvml.NVMLError):
                return [function(self._token, *arguments)]
            return []
        # A lost cluster is for the stages to report. The report then says that it has no samples.
        with contextlib.suppress(OSError, RuntimeError):
            options: dict[str, Any] = {"on_error": "ignore", "callback_timeout": SECONDS_TO_ANSWER}
            return list(self._client.run(function, self._token, *arguments, **options).values())
        return []

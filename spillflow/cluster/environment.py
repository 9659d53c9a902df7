"""The environment variables of the workers that Spillflow starts. One that is set already wins."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import dask.config

if TYPE_CHECKING:
    from spillflow.backend import BackendName

PRE_SPAWN = "distributed.nanny.pre-spawn-environ"
# Dask's defaults, which only the slow import of `distributed` would add to its config.
DASK_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": 65536,
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], 1),
}

_GPU_FILES = {
    "KVIKIO_NTHREADS": "16",
    # Each reading thread pins one such buffer at its first read, which stalls the whole GPU.
    "KVIKIO_TASK_SIZE": str(2**21),
    "KVIKIO_BOUNCE_BUFFER_SIZE": str(2**21),
    # So does this pool whenever it grows. Every thread that writes Parquet takes a column chunk.
    "LIBCUDF_PINNED_POOL_SIZE": str(2**28),
    "LIBCUDF_PINNED_POOL_MAX_SIZE": str(2**30),
}
GPU_ENVIRONMENT = {
    # A stream for each thread lets one partition's kernels overlap another's reading and writing.
    "CUDF_PER_THREAD_STREAM": "1",
    # With CUDA's eight queues, streams that share one wait for each other.
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    # libcudf's many small copies would queue behind other threads' large ones.
    "LIBCUDF_KERNEL_PINNED_COPY_THRESHOLD": str(2**20),
    "LIBCUDF_ALLOCATE_HOST_AS_PINNED_THRESHOLD": str(2**20),
    **_GPU_FILES,
}
CPU_ENVIRONMENT = {
    # Buffers from another worker arrive at any offset, and Arrow would warn of each in a join.
    "ACERO_ALIGNMENT_HANDLING": "reallocate",
    # Arrow's allocator asks for huge pages. A virtual machine that hands free ones back to its host
    # takes several times as long to touch them first as it does small pages.
    "MIMALLOC_ALLOW_THP": "0",
}
# Under Dask's threshold of 64 kB, every temporary column or footer is mapped anew, page by page.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 128 * 2**20, "MALLOC_MMAP_THRESHOLD_": 32 * 2**20}


def for_libraries(backend: BackendName) -> dict[str, str]:
    """What must be set before a worker imports its libraries."""
    return _unless_set(GPU_ENVIRONMENT if backend == "gpu" else CPU_ENVIRONMENT)


def tune_gpu_files() -> None:
    """Has libcudf read and write in this process as on a worker, unless it has begun to."""
    os.environ.update(_unless_set(_GPU_FILES))


def for_process() -> dict[str, str]:
    """What must be set before a worker's process starts."""
    return _unless_set({**DASK_ENVIRONMENT, **dask.config.get(PRE_SPAWN, {}), **_ALLOCATOR})


def _unless_set(defaults: Mapping[str, object]) -> dict[str, str]:
    return {k: os.environ.get(k, str(v)) for k, v in defaults.items() if v is not None}

"""What a worker tells of itself, and what it imports before its first task."""

import importlib
from typing import Any

from spillflow.backend import BackendName
from spillflow.core import private_api
from spillflow.core.startup import gc_paused
from spillflow.core.version import __version__

_TASK_MODULES = (
    "spillflow.sources",
    "spillflow.sinks.write",
    "spillflow.quality.gate",
    "spillflow.report.memory",
    "spillflow.runtime",
    "sqlglot.dialects.duckdb",
)


def describe_worker(dask_worker: Any) -> dict[str, Any]:
    """What a run needs to know of a worker that it did not start."""
    plugins = {type(plugin).__name__: plugin for plugin in dask_worker.plugins.values()}
    status = private_api.worker_status(dask_worker)
    description: dict[str, Any] = {
        "version": __version__,
        "threads": status.threads,
        "host_limit": status.memory_limit,
        "gpu": None,
    }
    if "RMMSetup" in plugins:  # only dask-cuda's workers have it
        from spillflow.cluster.devices import visible_gpus

        gpu = visible_gpus()[0]
        limit = private_api.device_limit(dask_worker.data)
        cap = plugins["RMMSetup"].maximum_pool_size  # in bytes once a pool has been made with it
        description["gpu"] = {
            "uuid": gpu.uuid,
            "name": gpu.name,
            "total": gpu.total,
            "limit": limit,
            "cap": cap if isinstance(cap, int) else None,
        }
    return description


def import_libraries(name: BackendName) -> None:
    """Those that tasks need. None of them starts CUDA."""
    with gc_paused():
        for module in (*_TASK_MODULES, f"spillflow.backend.{name}.backend"):
            importlib.import_module(module)

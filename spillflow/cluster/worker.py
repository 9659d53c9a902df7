"""What runs on each worker before the first task."""

import gc
import importlib
from typing import Any

from spillflow.backend import BackendName
from spillflow.core import private_api
from spillflow.core.startup import loading_libraries
from spillflow.core.version import __version__

_TASK_MODULES = (
    "spillflow.sources",
    "spillflow.sinks.write",
    "spillflow.quality.gate",
    "spillflow.report.memory",
    "spillflow.workflow",
    "sqlglot.dialects.duckdb",
)
_prepared: set[str] = set()


def describe_worker(dask_worker: Any) -> dict[str, Any]:
    """What a run needs to know of a worker that it did not start."""
    plugins = {type(plugin).__name__ for plugin in dask_worker.plugins.values()}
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
        description["gpu"] = {
            "uuid": gpu.uuid,
            "name": gpu.name,
            "total": gpu.total,
            "limit": limit,
        }
    return description


def import_libraries(name: BackendName) -> None:
    """Those that tasks need. None of them starts CUDA."""
    with loading_libraries():
        for module in (*_TASK_MODULES, f"spillflow.backend.{name}.backend"):
            importlib.import_module(module)


def prepare_worker(name: BackendName) -> None:
    """Pays the costs of first use, which a task would pay while the other threads wait."""
    if name in _prepared:
        return
    import_libraries(name)
    if name == "gpu":
        from spillflow.cluster.rehearsal import rehearse

        rehearse(name)
        gc.freeze()
    _prepared.add(name)

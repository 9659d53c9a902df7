"""What runs on each worker before the first task."""

import gc
import importlib
import os
import tempfile
from typing import Any

import pyarrow as pa

from spillflow.backend import BackendName, get_backend
from spillflow.startup import loading_libraries
from spillflow.version import __version__

_TASK_MODULES = (
    "spillflow.io",
    "spillflow.publish.write",
    "spillflow.quality.gate",
    "spillflow.report.memory",
    "spillflow.workflow",
)
_prepared: set[str] = set()


def describe_worker(dask_worker: Any) -> dict[str, Any]:
    """What a run needs to know of a worker that it did not start."""
    plugins = {type(plugin).__name__ for plugin in dask_worker.plugins.values()}
    description = {
        "version": __version__,
        "threads": dask_worker.state.nthreads,
        "host_limit": dask_worker.memory_manager.memory_limit,
        "gpu": None,
    }
    if "RMMSetup" in plugins:  # only dask-cuda's workers have it
        from spillflow.cluster.devices import visible_gpus

        gpu = visible_gpus()[0]
        limit = getattr(getattr(dask_worker.data, "device_buffer", None), "n", None)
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
        _load_kernels()
        gc.freeze()
    _prepared.add(name)


def _load_kernels() -> None:
    """CUDA loads each kernel when it is first called, and ours are compiled then."""
    from spillflow.config.source import SourceConfig
    from spillflow.engine import Executor, statistics
    from spillflow.io import scan

    backend = get_backend("gpu")
    numbers = [None, *range(999)]
    kinds = (pa.int32(), pa.int64(), pa.float32(), pa.float64(), pa.string())
    frame = backend.frame(pa.table({str(kind): pa.array(numbers).cast(kind) for kind in kinds}))
    backend.summarize(list(frame.columns.values()))
    list(backend.count_each(list(frame.columns.values())))
    for name, column in frame.columns.items():
        counts = statistics.merge_counts([statistics.count_values(frame.select([name]))] * 2)
        counts = counts.take(backend.sort_order([counts[statistics.COUNT], counts[name]]))
        backend.lookup([counts[name]]).find([column])
        if name != "string":
            statistics.Moments.of(column.fill_null(0).clip(0, None))
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "first.parquet"), "wb") as sink:
            backend.write_parquet(frame, sink, "snappy")
        executor = Executor("gpu")
        scan(SourceConfig(path=folder)).open(executor).table.to_arrow(executor)

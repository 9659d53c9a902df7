"""The workers that plans run on, with their spill stores."""

import atexit
import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from dask.utils import format_bytes
from distributed import Client
from pydantic import ValidationError

from spillflow.backend import BackendName
from spillflow.cluster.attach import advertise, inspect_cluster
from spillflow.cluster.devices import has_rapids, incompatibility, install_hint, visible_gpus
from spillflow.cluster.environment import tune_gpu_files
from spillflow.cluster.provision import provision_cluster
from spillflow.cluster.spec import ClusterSpec, size_cluster
from spillflow.cluster.stores import install_worker_stores, make_store
from spillflow.config.cluster import ClusterConfig
from spillflow.config.operations import RunConfig
from spillflow.config.problems import explain
from spillflow.core import private_api
from spillflow.core.errors import ConfigError
from spillflow.core.startup import gc_frozen
from spillflow.engine import Executor, Progress
from spillflow.memory import spillable
from spillflow.memory.pressure import OutOfMemoryError
from spillflow.memory.settings import StoreSettings
from spillflow.memory.store import TieredStore
from spillflow.runtime.workers import prepare_worker

_T = TypeVar("_T")
_MOST_SPLITS = 4
_attached: "WeakKeyDictionary[Client, tuple[object, ClusterSpec]]" = WeakKeyDictionary()
"""For each client of the Python API, the workers that were last readied, and what they offer."""


@dataclass
class Runtime:
    """Where plans run: on a cluster's workers, or in this process.

    Interrupting a call cancels the tasks that it waits for.
    """

    executor: Executor
    cluster: ClusterSpec

    @classmethod
    def on(
        cls, client: Client, cluster: ClusterSpec, progress: Progress | None = None
    ) -> "Runtime":
        """Readies the workers behind `client`, which `cluster` describes."""
        private_api.ignore_result_types(client)
        private_api.send_at_once(client)
        client.run(prepare_worker, cluster.backend)
        install_worker_stores(client, cluster.store, cluster.device_limits)
        return cls(_executor(cluster.backend, cluster, client, progress), cluster)

    @classmethod
    @contextmanager
    def start(cls, **settings: Any) -> Iterator["Runtime"]:
        """Starts the cluster that a pipeline's `cluster` section with these keys would.

        In the block it is Dask's default client, so datasets and workflows run on it.
        """
        try:
            config = ClusterConfig.model_validate(settings)
        except ValidationError as error:
            problems = explain(error, ClusterConfig, settings)
            raise ConfigError("\n".join(map(str, problems))) from None
        with (
            provision_cluster(config, RunConfig().lock_timeout, print) as provided,
            Client(provided.target) as client,
        ):
            if provided.claim is not None:
                advertise(client, config, provided.spec)
            runtime = cls.on(client, provided.spec)
            with gc_frozen():
                yield runtime

    @classmethod
    def attached_to(cls, client: Client, cpu: bool) -> "Runtime":
        """On a cluster that the caller has. With `cpu`, any GPUs that it has are left alone."""
        workers = client.nthreads()
        readied, cluster = _attached.get(client, (None, None))
        if cluster is None or readied != workers:
            cluster = inspect_cluster(client, client.scheduler_info()["address"], ClusterConfig())
        if cpu and cluster.backend == "gpu":
            return cls(_executor("cpu", cluster, client), cluster)
        if readied == workers:
            install_worker_stores(client, cluster.store, cluster.device_limits)
            return cls(_executor(cluster.backend, cluster, client), cluster)
        runtime = cls.on(client, cluster)
        _attached[client] = workers or None, cluster
        return runtime

    @classmethod
    def in_process(cls, cpu: bool) -> "Runtime":
        """On this process's first GPU, unless there is none or `cpu` is asked for."""
        cluster = _this_process(cpu)
        return cls(_executor(cluster.backend, cluster), cluster)

    def spilling(self) -> AbstractContextManager[None]:
        """Spans work in this process, which has a store meanwhile. Workers have theirs for good."""
        if (
            self.executor.client is not None
            or self.cluster.store is None
            or spillable.current_store()
        ):
            return nullcontext()
        return spillable.lent(_own_store(self.cluster.store))

    def recovering(self, attempt: Callable[[], _T], start_over: Callable[[str], None]) -> _T:
        """Calls `attempt`, and whenever memory runs out, again on partitions of half the size.

        No result depends on partitioning. `start_over` is told why, and must let go of all
        partitions that were made so far.
        """
        executor = self.executor
        for _ in range(_MOST_SPLITS):
            try:
                with self.spilling():
                    return attempt()
            except OutOfMemoryError:
                pass  # leaving the handler frees the frames of the failed attempt
            size = executor.halve_partitions()
            start_over(f"Memory ran out, so partitions were split to {format_bytes(size)}.")
        with self.spilling():
            return attempt()


def _executor(
    backend: BackendName,
    cluster: ClusterSpec,
    client: Client | None = None,
    progress: Progress | None = None,
) -> Executor:
    budget = cluster.budget
    return Executor(
        backend,
        client,
        part_size=budget.part_size,
        cache_size=cluster.cache_size,
        smallest_share=budget.cache_size / cluster.cache_size if cluster.cache_size else None,
        workers=cluster.workers,
        threads=budget.threads,
        progress=progress,
    )


@functools.cache
def _this_process(cpu: bool) -> ClusterSpec:
    gpus = [] if cpu else visible_gpus()[:1]
    if gpus and (problem := incompatibility(gpus[0])):
        raise ConfigError(f"{problem} Give the Dataset `cpu=True` to run on the CPU.")
    if gpus and not has_rapids():
        raise ConfigError(
            f"There is a GPU, but cuDF and dask-cuda are not installed. {install_hint()}, or "
            "give the Dataset `cpu=True`."
        )
    if gpus:
        tune_gpu_files()
    return size_cluster(ClusterConfig(cpu_workers=None if gpus else 1), gpus, "no GPU was found")


@functools.cache
def _own_store(settings: StoreSettings) -> TieredStore:
    """It lasts as long as the process, since a lazy dataset may hold what is in it."""
    store = make_store(settings, tempfile.gettempdir())
    store.start()
    atexit.register(store.close)
    return store

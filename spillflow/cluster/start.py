"""Starting a local cluster."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dask.config
from distributed import LocalCluster

from spillflow.cluster.dashboard import add_dashboard
from spillflow.cluster.devices import SHARING_VARIABLE, Gpu, named_gpus
from spillflow.cluster.environment import PRE_SPAWN, for_libraries, for_process
from spillflow.cluster.forkserver import can_fork
from spillflow.cluster.spec import ClusterSpec
from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError, SpillflowError, exception_chain


@contextmanager
def start_cluster(config: ClusterConfig, spec: ClusterSpec, gpus: Sequence[Gpu]) -> Iterator[Any]:
    """A `LocalCUDACluster` on `gpus`, or a `LocalCluster`, with all its workers up."""
    if config.spill_directory is not None:
        try:
            os.makedirs(config.spill_directory, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot be made: {error}", ("cluster", "spill_directory")) from None
    options = {
        "n_workers": spec.workers,
        "threads_per_worker": spec.budget.threads,
        "memory_limit": spec.budget.host_limit,
        "local_directory": config.spill_directory,
        "host": config.host,
        "scheduler_port": config.scheduler_port,
        "dashboard_address": f"{config.host}:{config.dashboard_port}",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    settings = {
        # The sampling profiler takes the interpreter lock from the worker's threads.
        "distributed.worker.profile.enabled": False,
        PRE_SPAWN: for_process(spec.backend),
    }
    if can_fork(spec.backend):
        settings["distributed.worker.multiprocessing-method"] = "forkserver"
    with dask.config.set(settings), ExitStack() as stack:
        try:
            if spec.backend == "gpu":
                cluster = _cuda_cluster(config, spec, gpus, options)
            else:
                cluster = LocalCluster(processes=True, env=for_libraries("cpu"), **options)
            stack.enter_context(cluster)
            add_dashboard(cluster.scheduler)
            cluster.sync(_require_started, list(cluster.workers.values()))
        except (RuntimeError, OSError) as error:
            *_, cause = exception_chain(error)
            raise SpillflowError(f"The cluster did not start: {cause}") from error
        if spec.store is not None:
            # With this on, the scheduler refuses a task whose inputs exceed a worker's memory,
            # though tasks fetch them from the store a few at a time. The nannies have read it.
            stack.enter_context(dask.config.set({"distributed.worker.memory.terminate": False}))
        yield cluster


async def _require_started(workers: Sequence[Any]) -> None:
    """dask-cuda starts workers in the background, and may only log that one has failed."""
    for worker in workers:
        try:
            await worker
        except Exception as error:
            raise RuntimeError("A worker failed.") from error


def _cuda_cluster(
    config: ClusterConfig, spec: ClusterSpec, gpus: Sequence[Gpu], options: dict[str, Any]
) -> Any:
    from dask_cuda import LocalCUDACluster

    environment = for_libraries("gpu")
    # Devices are given by NVML's numbers, which are CUDA's only in this order.
    environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    if config.spill == "cudf":
        # `enable_cudf_spill` would import cuDF into this process.
        environment.update(CUDF_SPILL="on", CUDF_SPILL_DEVICE_LIMIT=str(spec.budget.device_limit))
    lenders = [gpu.index for gpu in named_gpus(config.harvest_devices, "harvest_devices")]
    kind = _seeing_also(LocalCUDACluster, lenders) if lenders else LocalCUDACluster
    if spec.workers_per_gpu > 1:
        kind = _sharing(kind, spec.workers_per_gpu)
        environment[SHARING_VARIABLE] = str(spec.workers_per_gpu)
    with dask.config.set({"distributed.nanny.environ": environment}):
        return kind(
            CUDA_VISIBLE_DEVICES=[gpu.index for gpu in gpus],
            rmm_pool_size=spec.budget.pool_size,
            rmm_maximum_pool_size=spec.budget.maximum_pool_size,
            rmm_async=config.rmm_async,
            rmm_managed_memory=config.rmm_managed_memory,
            device_memory_limit=spec.budget.device_limit,
            protocol=config.protocol,
            enable_nvlink=config.enable_nvlink or None,
            enable_infiniband=config.enable_infiniband or None,
            **options,
        )


def _sharing(cluster_class: Any, workers: int) -> Any:
    """A cluster that starts so many workers on each GPU.

    dask-cuda names a worker after its GPU, and gives the first GPU that no worker is named after.
    So the first of each GPU's workers keeps that name, and the others take numbers beyond them.
    """

    def new_worker_spec(cluster: Any) -> dict[Any, Any]:
        stride = max(cluster.cuda_visible_devices) + 1
        return {
            device + turn * stride: spec
            for turn in range(workers)
            for device, spec in cluster_class.new_worker_spec(cluster).items()
        }

    return type(cluster_class.__name__, (cluster_class,), {"new_worker_spec": new_worker_spec})


def _seeing_also(cluster_class: Any, lenders: Sequence[int]) -> Any:
    """A cluster whose workers also see these GPUs, without any worker being started on them."""

    def new_worker_spec(cluster: Any) -> dict[Any, Any]:
        specs: dict[Any, Any] = cluster_class.new_worker_spec(cluster)
        for spec in specs.values():
            environment = spec["options"]["env"]
            seen = [*environment["CUDA_VISIBLE_DEVICES"].split(","), *map(str, lenders)]
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(dict.fromkeys(seen))
        return specs

    return type(cluster_class.__name__, (cluster_class,), {"new_worker_spec": new_worker_spec})

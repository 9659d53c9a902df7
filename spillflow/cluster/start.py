"""Starting a local cluster."""

import asyncio
import importlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dask.config
from distributed import LocalCluster, Nanny

from spillflow.cluster.cuda_cluster import start_cuda_cluster
from spillflow.cluster.dashboard import add_dashboard
from spillflow.cluster.devices import Gpu
from spillflow.cluster.environment import PRE_SPAWN, for_libraries, for_process
from spillflow.cluster.forkserver import can_fork
from spillflow.cluster.replacement import expect_replacements
from spillflow.cluster.spec import ClusterSpec
from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError, SpillflowError, exception_chain
from spillflow.core.threads import SWITCH_SECONDS

_SECONDS_TO_VANISH = 60


class _PatientNanny(Nanny):
    """Dask gives a killed process a second to vanish, and freeing a GPU's memory can take more."""

    async def kill(self, timeout: float = 5, reason: str = "nanny-kill") -> None:
        try:
            await super().kill(timeout, reason)
        except TimeoutError:
            await asyncio.wait_for(super().kill(timeout, reason), _SECONDS_TO_VANISH)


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
        "worker_class": _PatientNanny,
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
        # Dask would close a nanny for good if it has no worker 15 s after it lost one.
        "distributed.deploy.lost-worker-timeout": "365d",
        PRE_SPAWN: for_process(),
    }
    if spec.backend == "gpu":
        importlib.import_module("dask_cuda")  # while the fork server is still importing
        # A worker has one request open to each other one, and Dask would fill it with 50 MB.
        settings["distributed.worker.transfer.message-bytes-limit"] = spec.budget.part_size // 2
    if can_fork(spec.backend):
        settings["distributed.worker.multiprocessing-method"] = "forkserver"
    with dask.config.set(settings), ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_SECONDS)  # the scheduler runs on a thread of this process
        try:
            if spec.backend == "gpu":
                cluster = start_cuda_cluster(config, spec, gpus, options)
            else:
                cluster = LocalCluster(processes=True, env=for_libraries("cpu"), **options)
            stack.enter_context(cluster)
            add_dashboard(cluster.scheduler)
            cluster.sync(_require_started, list(cluster.workers.values()))
        except (RuntimeError, OSError) as error:
            *_, cause = exception_chain(error)
            raise SpillflowError(f"The cluster did not start: {cause}") from error
        expect_replacements(cluster)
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

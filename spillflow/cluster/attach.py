"""Joining a cluster that is running already."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import distributed
from distributed import Client
from distributed.system import MEMORY_LIMIT
from pydantic import TypeAdapter

from spillflow.cluster.spec import ClusterSpec
from spillflow.cluster.worker import describe_worker
from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.core.locks import wait_for
from spillflow.core.version import __version__
from spillflow.memory.budget import (
    MemoryBudget,
    cpu_budget,
    cpu_store_settings,
    gpu_budget,
    store_settings,
)
from spillflow.memory.settings import STORE_SWITCHES

_METADATA_KEY = "spillflow-cluster"
_CONNECT_SECONDS = 10
_ADDRESS = ("cluster", "address")


def advertise(client: Client, config: ClusterConfig, spec: ClusterSpec) -> None:
    """Leaves a warm cluster's settings on its scheduler, for the runs that join it."""
    settings = {"config": config.model_dump(mode="json"), "spec": dataclasses.asdict(spec)}
    client.set_metadata([_METADATA_KEY], settings)


@contextmanager
def join_cluster(
    address: str, config: ClusterConfig, timeout: float, say: Callable[[str], None]
) -> Iterator[ClusterSpec]:
    """Checks that the cluster suits `config`, and has it to itself until the block ends."""
    try:
        client = Client(address, set_as_default=False, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        problem = f"No scheduler answers at {address} ({error}). Start it, or correct the address."
        raise ConfigError(problem, _ADDRESS) from None
    with client, client.as_current():
        spec = inspect_cluster(client, address, config)
        # A lease that the scheduler drops once its holder has been silent for 30 s.
        turn = distributed.Lock("spillflow-run")
        wait_for(
            lambda: turn.acquire(timeout=1) or None,
            lambda: f"the cluster at {address}, which another run is using",
            timeout,
            say,
        )
        try:
            yield spec
        finally:
            if client.status == "running":
                turn.release()


def inspect_cluster(client: Client, address: str, config: ClusterConfig) -> ClusterSpec:
    """What the workers behind `client` offer. Raises if they cannot run with `config`."""
    try:
        if not client.nthreads():  # which counts paused workers, as the wait does not
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
    except TimeoutError:
        raise SpillflowError(f"The scheduler at {address} has no workers. Start some.") from None
    try:
        workers = list(client.run(describe_worker).values())
    except ImportError as error:
        raise ConfigError(f"Its workers lack Spillflow ({error}). Install it.", _ADDRESS) from None
    if others := {worker["version"] for worker in workers} - {__version__}:
        problem = f"Its workers have Spillflow {others.pop()}, and this is {__version__}."
        raise ConfigError(f"{problem} Restart them on the same release.", _ADDRESS)
    if len({worker["gpu"] is None for worker in workers}) > 1:
        raise ConfigError("It mixes CPU and GPU workers. Use workers of one kind.", _ADDRESS)

    warm = client.get_metadata([_METADATA_KEY], None)
    if warm is None:
        spec = _foreign_spec(workers, address)
        if spec.backend == "gpu":
            store = store_settings(config, spec.budget, {})
        else:
            store = cpu_store_settings(config, spec.budget)
        spec = dataclasses.replace(spec, store=store)
    else:
        spec = TypeAdapter(ClusterSpec).validate_python(warm["spec"])
        spec = dataclasses.replace(spec, remark=f"{spec.remark}; the warm cluster at {address}")
    # The store is the run's to install on workers that someone else started.
    own = {
        *STORE_SWITCHES,
        "host_spill_limit",
        "disk_spill_limit",
        *["spill"] * (config.spill != "cudf"),
    }
    _refuse_conflicts(
        config, spec, warm["config"] if warm else config.model_dump(include=own), address
    )
    return spec


def _foreign_spec(workers: list[dict[str, Any]], address: str) -> ClusterSpec:
    threads = max(worker["threads"] for worker in workers)
    host_limit = min(worker["host_limit"] or MEMORY_LIMIT for worker in workers)
    if workers[0]["gpu"] is None:
        budget = cpu_budget(ClusterConfig(threads_per_worker=threads), 1, threads, host_limit)
        return ClusterSpec("cpu", len(workers), budget, f"the cluster at {address} has no GPU")
    on_each = Counter(worker["gpu"]["uuid"] for worker in workers)
    found = [
        (gpu, _foreign_budget(gpu, on_each[gpu["uuid"]], threads, host_limit))
        for gpu in (worker["gpu"] for worker in workers)
    ]
    # Of one GPU's workers, the smallest counts.
    found.sort(key=lambda pair: -pair[1].cache_size)
    budgets = {gpu["uuid"]: budget for gpu, budget in found}
    gpu, budget = found[-1]
    budget = dataclasses.replace(budget, part_size=min(each.part_size for _, each in found))
    remark = f"{len(on_each)} x {gpu['name']} at {address}"
    return ClusterSpec("gpu", len(workers), budget, remark, None, max(on_each.values()), budgets)


def _foreign_budget(
    gpu: dict[str, Any], sharing: int, threads: int, host_limit: int
) -> MemoryBudget:
    share = min(gpu["total"] // sharing, gpu["cap"] or gpu["total"])
    # dask-cuda's own limit is by default a share of the GPU, even where the pool is smaller.
    held = gpu["limit"] if gpu["limit"] and (not gpu["cap"] or gpu["limit"] < share) else None
    limit = min(held, int(share * 0.8)) if held else None
    as_started = ClusterConfig(threads_per_worker=threads, device_memory_limit=limit)
    budget = gpu_budget(as_started, 1, threads, host_limit, share)
    return dataclasses.replace(budget, pool_size=None, device_limit=held or budget.cache_size)


def _refuse_conflicts(
    config: ClusterConfig, spec: ClusterSpec, started_with: dict[str, Any], address: str
) -> None:
    """A running cluster cannot change, so each setting that a run makes must hold already."""
    on_gpus = spec.backend == "gpu"
    actual = {
        "gpus": spec.workers // spec.workers_per_gpu if on_gpus else 0,
        "workers_per_gpu": spec.workers_per_gpu if on_gpus else config.workers_per_gpu,
        "cpu_workers": None if on_gpus else spec.workers,
        "threads_per_worker": spec.budget.threads,
    }
    defaults = ClusterConfig().model_dump(mode="json")
    for key, value in config.model_dump(mode="json").items():
        if key == "address" or value in (defaults[key], started_with.get(key), actual.get(key)):
            continue
        held = actual.get(key, started_with.get(key))
        has = "was not started with that" if held is None else f"has {held}"
        raise ConfigError(
            f"Is {value}, but the cluster at {address} {has}. Remove the setting, "
            "or restart the cluster with it.",
            ("cluster", key),
        )

"""What a cluster is made of: worked out before it starts, or asked of one that runs."""

import dataclasses
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

from dask.system import CPU_COUNT
from dask.utils import format_bytes
from distributed.system import MEMORY_LIMIT

from spillflow.backend import BackendName
from spillflow.cluster.devices import Gpu, GpuRequest, named_gpus, resolve_gpu_request
from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError
from spillflow.memory.budget import (
    MemoryBudget,
    capacity_of,
    cpu_budget,
    cpu_store_settings,
    gpu_budget,
    store_settings,
)
from spillflow.memory.settings import StoreSettings

_CORES_FOR_A_CPU_WORKER = 8
_LEAST_SHARE = 2**30  # each worker has a CUDA context and kernels of its own


@dataclass(frozen=True)
class ClusterSpec:
    """The workers and their budget. `remark` names the GPUs, or says why there are none."""

    backend: BackendName
    workers: int
    budget: MemoryBudget
    remark: str
    store: StoreSettings | None = None
    workers_per_gpu: int = 1

    def describe(self) -> str:
        """One line for the log."""
        budget = self.budget
        parts = [f"{self.workers} x {budget.threads} threads"]
        if budget.pool_size:
            parts.append(f"pool {format_bytes(budget.pool_size)}")
        if budget.device_limit:
            parts.append(f"spill to host past {format_bytes(budget.device_limit)}")
        parts.append(f"host memory {format_bytes(budget.host_limit)}")
        return f"{self.backend.upper()} ({self.remark}): {', '.join(parts)}"


def size_cluster(config: ClusterConfig, gpus: Sequence[Gpu], reason: str = "") -> ClusterSpec:
    """A cluster on these GPUs, or without any on the CPU."""
    if not gpus:
        workers = config.cpu_workers or max(1, CPU_COUNT // _CORES_FOR_A_CPU_WORKER)
        budget = cpu_budget(config, workers, CPU_COUNT, MEMORY_LIMIT)
        return ClusterSpec("cpu", workers, budget, reason, cpu_store_settings(config, budget))
    sharing = config.workers_per_gpu
    workers = len(gpus) * sharing
    budget = _share_of_gpu(config, workers, min(gpu.free for gpu in gpus))
    names = ", ".join(dict.fromkeys(gpu.name for gpu in gpus))
    lenders = {gpu.uuid: gpu.total for gpu in named_gpus(config.harvest_devices, "harvest_devices")}
    store = store_settings(config, budget, lenders)
    remark = f"{len(gpus)} x {names}" + f", {sharing} workers on each" * (sharing > 1)
    return ClusterSpec("gpu", workers, budget, remark, store, sharing)


def _share_of_gpu(config: ClusterConfig, workers: int, free: int) -> MemoryBudget:
    sharing = config.workers_per_gpu
    if sharing == 1:
        return gpu_budget(config, workers, CPU_COUNT, MEMORY_LIMIT, free)
    share = free // sharing
    if share < _LEAST_SHARE:
        raise ConfigError(
            f"Leaves each worker {format_bytes(share)} of its GPU, and a worker needs "
            f"{format_bytes(_LEAST_SHARE)}. Lower it.",
            ("cluster", "workers_per_gpu"),
        )
    try:
        budget = gpu_budget(config, workers, CPU_COUNT, MEMORY_LIMIT, share)
    except ConfigError as error:
        shared = f"Sizes are for each of the {sharing} workers on a GPU, out of its own share."
        raise ConfigError(f"{error.problem} {shared}", error.key) from None
    if budget.maximum_pool_size is not None or config.rmm_managed_memory:
        return budget
    # Without a cap, one worker's allocator would grow into the others' shares.
    return dataclasses.replace(budget, maximum_pool_size=capacity_of(share, budget.pool_size))


def estimate_cluster(config: ClusterConfig) -> ClusterSpec | None:
    """The cluster that a run would start once its GPUs are idle; `None` if it joins one.

    Raises `ConfigError` for what this machine could never give.
    """
    if config.address is not None:
        return None
    wanted: GpuRequest = resolve_gpu_request(config)
    if wanted.count and config.protocol == "ucx":
        if not importlib.util.find_spec("distributed_ucxx"):
            problem = "UCX needs the package distributed-ucxx-cu13 (or -cu12). Install it"
            raise ConfigError(f"{problem}, or use `tcp`.", ("cluster", "protocol"))
    elif config.protocol == "ucx":
        problem = f"UCX is for GPUs, and this run is on the CPU because {wanted.reason}."
        raise ConfigError(f"{problem} Use `tcp`.", ("cluster", "protocol"))
    idle = [Gpu(g.index, g.uuid, g.name, g.total, g.total) for g in wanted.candidates]
    return size_cluster(config, idle[: wanted.count], wanted.reason)

"""What a cluster is made of: worked out before it starts, or asked of one that runs."""

import dataclasses
import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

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
    """The workers and their budgets. `remark` names the GPUs, or says why there are none.

    `budgets` has that of each GPU's workers, by its UUID. `budget` and `store` are the smallest
    worker's, since any task may run there.
    """

    backend: BackendName
    workers: int
    budget: MemoryBudget
    remark: str
    store: StoreSettings | None = None
    workers_per_gpu: int = 1
    budgets: Mapping[str, MemoryBudget] = field(default_factory=dict)

    @property
    def cache_size(self) -> int:
        """How much decoded data all workers together may keep between passes."""
        sizes = [budget.cache_size for budget in self.budgets.values() or [self.budget]]
        return sum(sizes) * self.workers // len(sizes)

    @property
    def device_limits(self) -> dict[str, int]:
        """The `device_limit` of the stores on each GPU that has room for more than `store`'s."""
        least = self.budget.device_limit or 0
        limits = {uuid: budget.device_limit or 0 for uuid, budget in self.budgets.items()}
        return {uuid: limit for uuid, limit in limits.items() if limit > least}

    def describe(self) -> str:
        """One line for the log."""
        budget = self.budget
        parts = [f"{self.workers} x {budget.threads} threads"]
        if budget.pool_size:
            parts.append(f"pool {format_bytes(budget.pool_size)}")
        if budget.device_limit:
            parts.append(f"spill to host past {format_bytes(budget.device_limit)}")
        parts.append(f"host memory {format_bytes(budget.host_limit)}")
        if larger := self.device_limits.values():
            parts.append(f"freer GPUs hold up to {format_bytes(max(larger))}")
        return f"{self.backend.upper()} ({self.remark}): {', '.join(parts)}"


def size_cluster(config: ClusterConfig, gpus: Sequence[Gpu], reason: str = "") -> ClusterSpec:
    """A cluster on these GPUs, or without any on the CPU."""
    if not gpus:
        workers = config.cpu_workers or max(1, CPU_COUNT // _CORES_FOR_A_CPU_WORKER)
        budget = cpu_budget(config, workers, CPU_COUNT, MEMORY_LIMIT)
        return ClusterSpec("cpu", workers, budget, reason, cpu_store_settings(config, budget))
    sharing = config.workers_per_gpu
    workers = len(gpus) * sharing
    smallest_first = sorted(gpus, key=lambda gpu: gpu.free)
    budgets = {gpu.uuid: _share_of_gpu(config, workers, gpu.free) for gpu in smallest_first}
    budget = budgets[smallest_first[0].uuid]
    names = ", ".join(dict.fromkeys(gpu.name for gpu in gpus))
    lenders = named_gpus(config.harvest_devices, "harvest_devices")
    if lenders and any(gpu.is_instance for gpu in (*gpus, *lenders)):
        problem = "A process on a MIG instance can use no other device's memory. Remove it."
        raise ConfigError(problem, ("cluster", "harvest_devices"))
    store = store_settings(config, budget, {gpu.uuid: gpu.total for gpu in lenders})
    remark = f"{len(gpus)} x {names}" + f", {sharing} workers on each" * (sharing > 1)
    return ClusterSpec("gpu", workers, budget, remark, store, sharing, budgets)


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
            problem = "UCX needs distributed-ucxx. Install the extra `ucx-cu13` (or `ucx-cu12`)"
            raise ConfigError(f"{problem}, or use `tcp`.", ("cluster", "protocol"))
    elif config.protocol == "ucx":
        problem = f"UCX is for GPUs, and this run is on the CPU because {wanted.reason}."
        raise ConfigError(f"{problem} Use `tcp`.", ("cluster", "protocol"))
    idle = [dataclasses.replace(gpu, free=gpu.total) for gpu in wanted.candidates]
    return size_cluster(config, wanted.by_preference(idle)[: wanted.count], wanted.reason)

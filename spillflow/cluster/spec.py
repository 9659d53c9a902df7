"""What a cluster is made of: worked out before it starts, or asked of one that runs."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

from dask.system import CPU_COUNT
from dask.utils import format_bytes
from distributed.system import MEMORY_LIMIT

from spillflow.backend import BackendName
from spillflow.cluster.devices import Gpu, Wanted, named_gpus, wanted_gpus
from spillflow.config.cluster import ClusterConfig
from spillflow.errors import ConfigError
from spillflow.memory.budget import Budget, cpu_budget, gpu_budget, store_settings
from spillflow.memory.settings import StoreSettings

_CORES_FOR_A_CPU_WORKER = 8


@dataclass(frozen=True)
class ClusterSpec:
    """The workers and their budget. `remark` names the GPUs, or says why there are none."""

    backend: BackendName
    workers: int
    budget: Budget
    remark: str
    store: StoreSettings | None = None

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
        return ClusterSpec("cpu", workers, budget, reason)
    free = min(gpu.free for gpu in gpus)
    budget = gpu_budget(config, len(gpus), CPU_COUNT, MEMORY_LIMIT, free)
    names = ", ".join(dict.fromkeys(gpu.name for gpu in gpus))
    lenders = {gpu.uuid: gpu.total for gpu in named_gpus(config.harvest_devices, "harvest_devices")}
    store = store_settings(config, budget, lenders)
    return ClusterSpec("gpu", len(gpus), budget, f"{len(gpus)} x {names}", store)


def foresee_cluster(config: ClusterConfig) -> ClusterSpec | None:
    """The cluster that a run would start once its GPUs are idle; `None` if it joins one.

    Raises `ConfigError` for what this machine could never give.
    """
    if config.address is not None:
        return None
    wanted: Wanted = wanted_gpus(config)
    if wanted.count and config.protocol == "ucx":
        if not importlib.util.find_spec("distributed_ucxx"):
            problem = "UCX needs the package distributed-ucxx-cu13 (or -cu12). Install it"
            raise ConfigError(f"{problem}, or use `tcp`.", ("cluster", "protocol"))
    elif config.protocol == "ucx":
        problem = f"UCX is for GPUs, and this run is on the CPU because {wanted.reason}."
        raise ConfigError(f"{problem} Use `tcp`.", ("cluster", "protocol"))
    idle = [Gpu(g.index, g.uuid, g.name, g.total, g.total) for g in wanted.candidates]
    return size_cluster(config, idle[: wanted.count], wanted.reason)

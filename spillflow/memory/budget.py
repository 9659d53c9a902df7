"""Memory settings in bytes, from the config and from what the machine has free."""

from collections.abc import Mapping
from dataclasses import dataclass

from dask.utils import format_bytes

from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError
from spillflow.memory.settings import STORE_SWITCHES, StoreSettings

_MIB = 2**20
_POOL_SHARE = 0.8
_USABLE_SHARE = 0.9  # the rest is for the CUDA context and the kernels' code
_HELD_SHARE = 0.6
_YIELDED_SHARE = 1 / 3  # of what is held; the tiered store spills it if tasks need the room
_CACHED_SHARE = 0.75  # of what is held; the rest is for statistics and vocabularies
_WORKER_ITSELF = 192 * _MIB  # the interpreter and its libraries
_HOST_CACHED_SHARE = 0.3  # this and the next three are of what a CPU worker has beyond that
_HOST_TASKS_SHARE = 0.3
_HOST_HELD_SHARE = 0.6
_HOST_USED_SHARE = 0.7  # tasks and held data; Dask pauses a worker at 80%
_FOR_A_CPU_THREAD = 256 * _MIB  # readers and writers buffer each column, whatever the partition
_COPIES_IN_A_TASK = 4  # a task's input, its output, and the temporaries between them
_MOST_GPU_THREADS = 8
_FAIR_GPU_PART = 256 * _MIB
_GOOD_GPU_PART = 320 * _MIB
_LARGEST_GPU_PART = 1024 * _MIB
_LARGEST_CPU_PART = 128 * _MIB


@dataclass(frozen=True)
class MemoryBudget:
    """One worker's threads and memory. The last three fields are for GPUs only."""

    threads: int
    host_limit: int
    part_size: int
    cache_size: int
    pool_size: int | None = None
    maximum_pool_size: int | None = None
    device_limit: int | None = None


def _bytes(setting: int | float | None, whole: int) -> int | None:
    if setting is None:
        return None
    size = int(setting * whole) if isinstance(setting, float) else setting
    return max(256, size // 256 * 256)  # RMM's alignment


def _at_most(key: str, size: int | None, limit: int | None, what: str) -> None:
    if size is not None and limit is not None and size > limit:
        raise ConfigError(
            f"Asks for {format_bytes(size)}, but {what} is {format_bytes(limit)}. Lower it.",
            ("cluster", key),
        )


def _host_limit(config: ClusterConfig, workers: int, host_memory: int) -> int:
    limit = _bytes(config.memory_limit, host_memory)
    _at_most("memory_limit", limit, host_memory, "the machine's memory")
    return limit or host_memory // workers


def cpu_budget(config: ClusterConfig, workers: int, cores: int, host_memory: int) -> MemoryBudget:
    """The budget of each of `workers` CPU workers."""
    limit = _host_limit(config, workers, host_memory)
    usable = _usable(limit)
    fitting = min(cores // workers, usable // _FOR_A_CPU_THREAD)
    threads = config.threads_per_worker or max(1, fitting)
    part = min(_LARGEST_CPU_PART, _largest_input(limit, threads))
    return MemoryBudget(threads, limit, part, int(usable * _HOST_CACHED_SHARE))


def cpu_store_settings(config: ClusterConfig, budget: MemoryBudget) -> StoreSettings | None:
    """The settings of a CPU worker's store, if it is used. Its only tier is the disk."""
    if config.spill != "tiered":
        return None
    usable = _usable(budget.host_limit)
    for_tasks = budget.threads * _COPIES_IN_A_TASK * budget.part_size
    held = min(usable * _HOST_HELD_SHARE, usable * _HOST_USED_SHARE - for_tasks)
    return StoreSettings(
        max(int(held), budget.cache_size),
        0,
        config.disk_spill_limit,
        pre_eviction=False,
        large_transfers=False,
        on_host=True,
        shard_size=_largest_input(budget.host_limit, budget.threads),
    )


def _usable(limit: int) -> int:
    return max(limit - _WORKER_ITSELF, limit // 4)


def _largest_input(limit: int, threads: int) -> int:
    """The most that each of a CPU worker's threads can work on at the same time."""
    return max(_MIB, int(_usable(limit) * _HOST_TASKS_SHARE) // (threads * _COPIES_IN_A_TASK))


def capacity_of(free: int, pool: int | None) -> int:
    """What a worker with no maximum is expected to allocate at most, aligned for RMM."""
    return _bytes(max(int(free * _USABLE_SHARE), pool or 0), free) or 0


def gpu_budget(
    config: ClusterConfig, workers: int, cores: int, host_memory: int, free: int
) -> MemoryBudget:
    """The budget of each of `workers` GPU workers, on GPUs that have at least `free` bytes."""
    usable = int(free * _USABLE_SHARE)
    maximum = _bytes(config.rmm_maximum_pool_size, free)
    pool = _bytes(config.rmm_pool_size, free)
    _at_most("rmm_pool_size", pool, maximum, "`rmm_maximum_pool_size`")
    if not config.rmm_managed_memory:
        _at_most("rmm_pool_size", pool, free, "the GPU's free memory")
        _at_most("rmm_maximum_pool_size", maximum, free, "the GPU's free memory")
    if pool is None and not config.rmm_async:
        pool = _bytes(min(maximum, usable) if maximum else _POOL_SHARE, free)
    capacity = maximum or max(usable, pool or 0)
    limit = _bytes(config.device_memory_limit, free) or int(capacity * _HELD_SHARE)
    _at_most("device_memory_limit", limit, capacity, "the most that a worker may allocate")

    yielded = int(limit * _YIELDED_SHARE) if config.spill == "tiered" else 0
    room = (capacity - limit + yielded) // _COPIES_IN_A_TASK
    # A second thread is worth smaller partitions: without it, no transfer overlaps a kernel.
    fitting = max(room // _GOOD_GPU_PART, min(2, room // _FAIR_GPU_PART))
    most = min(_MOST_GPU_THREADS // config.workers_per_gpu, cores // workers)
    threads = config.threads_per_worker or max(1, min(most, fitting))
    part = max(16 * _MIB, min(_LARGEST_GPU_PART, room // threads))
    host_limit = _host_limit(config, workers, host_memory)
    return MemoryBudget(threads, host_limit, part, int(limit * _CACHED_SHARE), pool, maximum, limit)


def store_settings(
    config: ClusterConfig, budget: MemoryBudget, lenders: Mapping[str, int]
) -> StoreSettings | None:
    """The tiered store's settings, if it is used. `lenders` has each one's memory, by UUID."""
    if config.spill != "tiered" or budget.device_limit is None:
        return None
    host_limit = _bytes(config.host_spill_limit, budget.host_limit) or 0
    _at_most("host_spill_limit", host_limit, budget.host_limit, "`memory_limit`")
    smallest = min(lenders.values(), default=0)
    return StoreSettings(
        budget.device_limit,
        host_limit,
        config.disk_spill_limit,
        tuple(lenders),
        _bytes(config.harvest_limit, smallest),
        _bytes(config.harvest_reserve, smallest) or 0,
        process_limit=budget.host_limit,
        **config.model_dump(include=set(STORE_SWITCHES)),
    )

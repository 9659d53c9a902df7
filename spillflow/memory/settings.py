"""The store's thresholds and switches, in bytes."""

from dataclasses import dataclass

STORE_SWITCHES = (
    "write_back",
    "pre_eviction",
    "large_transfers",
    "parallel_fetch",
    "prefetch_depth",
    "multi_path_prefetch",
)
"""The settings that go from the config to the store as they are."""


@dataclass(frozen=True)
class StoreSettings:
    """For one worker. The `cluster` section of the config describes each.

    With `on_host` the worker has no GPU, and `device_limit` is of its own memory. `shard_size` is
    then the most that one task merges at a time. `process_limit` is the worker's `memory_limit`.
    """

    device_limit: int
    host_limit: int
    disk_limit: int | None = None
    lenders: tuple[str, ...] = ()
    harvest_limit: int | None = None
    harvest_reserve: int = 0
    write_back: bool = True
    pre_eviction: bool = True
    large_transfers: bool = True
    parallel_fetch: bool = True
    prefetch_depth: int = 0
    multi_path_prefetch: bool = True
    on_host: bool = False
    shard_size: int | None = None
    process_limit: int | None = None

"""The `cluster` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, PositiveInt, model_validator

from spillflow.config.base import Location, Size, SizeOrFraction, StrictModel

Port = Annotated[int, Field(ge=0, le=65535)]


def _parse_gpus(value: Any) -> Any:
    if value == "auto" or (type(value) is int and value >= 0):
        return value
    listed = isinstance(value, list) and value and all(type(item) in (int, str) for item in value)
    if listed and len(set(value)) == len(value):
        return value
    raise ValueError("should be `auto`, a count, or a list of distinct devices such as [0, 2]")


Gpus = Annotated[
    Literal["auto"] | int | list[int | str],
    PlainValidator(_parse_gpus, json_schema_input_type=Literal["auto"] | int | list[int | str]),
]


class ClusterConfig(StrictModel):
    """Where the work runs. Sizes are for each worker.

    A GPU size may be a fraction of the memory that is free on the GPU when the cluster starts.
    """

    gpus: Gpus = "auto"
    """`auto` takes every GPU, or the CPU if there is none. A count takes the freest, and must be
    met; 0 is the CPU. A list gives UUIDs, or positions among the devices that
    `CUDA_VISIBLE_DEVICES` shows."""
    workers_per_gpu: PositiveInt = 1
    """Worker processes on each GPU. Each gets an equal share of its free memory, and fractions
    are of that share."""
    cpu_workers: PositiveInt | None = None
    """Worker processes on the CPU; by default one for every 8 cores."""
    threads_per_worker: PositiveInt | None = None
    """By default the worker's share of the cores; on a GPU at most 8; fewer if memory is small."""
    rmm_pool_size: SizeOrFraction | None = None
    """The RMM pool's initial size; by default its maximum if that is set, and otherwise 0.8."""
    rmm_maximum_pool_size: SizeOrFraction | None = None
    """The most GPU memory that a worker may allocate; by default, whatever is free."""
    rmm_async: bool | None = None
    """Use CUDA's asynchronous allocator instead of RMM's pool. `true` also reserves no memory at
    the start. By default it is used [where it can be](clusters.md#allocators)."""
    rmm_managed_memory: bool = False
    """Use managed memory."""
    device_memory_limit: SizeOrFraction | None = None
    """Data held on a GPU beyond this spills to the host. By default 60% of what the worker may
    allocate, which leaves the rest for running tasks."""
    memory_limit: SizeOrFraction | None = None
    """Host memory, past which data spills to disk; by default an equal share of the machine's.
    A fraction is of the machine's memory."""
    spill_directory: Location | None = None
    """Where workers spill to disk; by default under the system's temporary folder."""
    spill: Literal["tiered", "dask", "cudf"] = "tiered"
    """What spills: Spillflow's [tiered store](memory.md), Dask's own, or cuDF's.
    The keys from here to `multi_path_prefetch` are for the first; a CPU worker heeds only
    `disk_spill_limit` of them."""
    host_spill_limit: SizeOrFraction = 0.5
    """Pinned host memory, past which data goes to disk. A fraction is of `memory_limit`. Data also
    goes to disk while the worker is over 70% of `memory_limit`."""
    disk_spill_limit: Size | None = None
    """The most that is spilled to disk; by default, until the disk is full."""
    harvest_devices: list[int | str] = Field(default_factory=list)
    """GPUs whose idle memory is used before the host's, named as in `gpus`. They need no worker."""
    harvest_limit: SizeOrFraction | None = None
    """The most that is borrowed from each of them. A fraction is of its memory."""
    harvest_reserve: SizeOrFraction = 0.1
    """What each of them keeps free. Under that, it gets back all that it has lent."""
    write_back: bool = True
    """Copy borrowed blocks on to the host in the background, so that dropping them is quick."""
    pre_eviction: bool = True
    """Keep a fifth of `device_memory_limit` free in the background, so that tasks rarely wait."""
    large_transfers: bool = True
    """Pack small buffers, and move them through pinned memory."""
    parallel_fetch: bool = True
    """Fetch a block that both a lender and the host have from the two at once."""
    prefetch_depth: Size | Literal[0] = 256 * 2**20
    """How much of the next tasks' input is brought back ahead of them; 0 is none."""
    multi_path_prefetch: bool = True
    """Meanwhile, move as much again from the host to a lender."""
    protocol: Literal["tcp", "ucx"] = "tcp"
    """How workers talk to each other. `ucx` needs the extra `ucx-cu13` or `ucx-cu12`."""
    enable_nvlink: bool = False
    """Let UCX use NVLink."""
    enable_infiniband: bool = False
    """Let UCX use InfiniBand."""
    host: str = "127.0.0.1"
    """The address that the scheduler, workers and dashboard listen on. Dask has no login, so
    whoever can reach it can run code."""
    scheduler_port: Port = 0
    """0 picks a free port."""
    dashboard_port: Port = 0
    """0 picks a free port. The run logs the URL."""
    address: str | None = None
    """A running scheduler, such as `tcp://10.0.0.5:8786`, to use instead of starting a cluster."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.rmm_async and self.rmm_managed_memory:
            raise ValueError("takes `rmm_async` or `rmm_managed_memory`, not both")
        if self.rmm_async and self.rmm_pool_size is not None:
            raise ValueError("`rmm_async` has no pool to size; cap it with `rmm_maximum_pool_size`")
        if self.rmm_managed_memory and self.enable_nvlink:
            raise ValueError("NVLink cannot carry managed memory; turn one of the two off")
        if self.harvest_devices and self.spill != "tiered":
            raise ValueError("`harvest_devices` needs `spill: tiered`")
        if (self.enable_nvlink or self.enable_infiniband) and self.protocol != "ucx":
            raise ValueError("NVLink and InfiniBand need `protocol: ucx`")
        return self

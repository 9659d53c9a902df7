"""The `cluster` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, PositiveInt, model_validator

from spillflow.config.base import Location, Model, SizeOrFraction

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


class ClusterConfig(Model):
    """Where the work runs. Sizes are for each worker.

    A GPU size may be a fraction of the memory that is free on the GPU when the cluster starts.
    """

    gpus: Gpus = "auto"
    """`auto` takes every GPU, or the CPU if there is none. A count must be met; 0 is the CPU.
    A list gives UUIDs, or positions among the devices that `CUDA_VISIBLE_DEVICES` shows."""
    cpu_workers: PositiveInt | None = None
    """Worker processes on the CPU; by default one for every 8 cores."""
    threads_per_worker: PositiveInt | None = None
    """By default the worker's share of the cores; on a GPU at most 8, and fewer if it is small."""
    rmm_pool_size: SizeOrFraction | None = None
    """The RMM pool's initial size; by default its maximum if that is set, and otherwise 0.8."""
    rmm_maximum_pool_size: SizeOrFraction | None = None
    """The most GPU memory that a worker may allocate; by default, whatever is free."""
    rmm_async: bool = False
    """Use CUDA's asynchronous allocator instead of a pool."""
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
    protocol: Literal["tcp", "ucx"] = "tcp"
    """How workers talk to each other. `ucx` needs the `distributed-ucxx` package."""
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
        if (self.enable_nvlink or self.enable_infiniband) and self.protocol != "ucx":
            raise ValueError("NVLink and InfiniBand need `protocol: ucx`")
        return self

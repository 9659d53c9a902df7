"""A `LocalCUDACluster` whose workers are each sized for their own GPU."""

import itertools
from collections.abc import Sequence
from typing import Any

import dask.config

from spillflow.cluster.devices import SHARING_VARIABLE, Gpu, named_gpus
from spillflow.cluster.environment import for_libraries
from spillflow.cluster.replacement import ReplacementPlugin
from spillflow.cluster.spec import ClusterSpec
from spillflow.cluster.stores import CudfSpillingPlugin
from spillflow.config.cluster import ClusterConfig
from spillflow.memory.budget import MemoryBudget


def start_cuda_cluster(
    config: ClusterConfig, spec: ClusterSpec, gpus: Sequence[Gpu], options: dict[str, Any]
) -> Any:
    """`options` are those that any local cluster takes."""
    from dask_cuda import LocalCUDACluster

    environment = for_libraries("gpu")
    # Devices are given by NVML's numbers, which are CUDA's only in this order.
    environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    if spec.workers_per_gpu > 1:
        environment[SHARING_VARIABLE] = str(spec.workers_per_gpu)
    # A MIG instance has no number, and dask-cuda cannot mix numbers with UUIDs.
    by_uuid = any(gpu.is_instance for gpu in gpus)
    devices = {gpu.uuid if by_uuid else gpu.index: gpu for gpu in gpus}
    lenders = [str(gpu.index) for gpu in named_gpus(config.harvest_devices, "harvest_devices")]
    # dask-cuda names a worker after its GPU, and gives the first GPU that no worker is named after.
    spare_names = itertools.count(max(gpu.index for gpu in gpus) + 1)

    def new_worker_spec(cluster: Any) -> dict[Any, Any]:
        workers = {}
        for turn in range(spec.workers_per_gpu):
            ((device, worker),) = LocalCUDACluster.new_worker_spec(cluster).items()
            own, budget = worker["options"], spec.budgets[devices[device].uuid]
            _resize(own, budget)
            if config.spill == "cudf":  # `enable_cudf_spill` would import cuDF into this process
                own["plugins"] = [*own["plugins"], CudfSpillingPlugin(budget.device_limit)]
            _show(own["env"], lenders)
            workers[next(spare_names) if turn else device] = worker
        return workers

    is_async = _allocates_asynchronously(config)
    kind = type("LocalCUDACluster", (LocalCUDACluster,), {"new_worker_spec": new_worker_spec})
    with dask.config.set({"distributed.nanny.environ": environment}):
        return kind(
            CUDA_VISIBLE_DEVICES=list(devices),
            # dask-cuda warns of a size with `rmm_async`. `_resize` still has workers reserve it.
            rmm_pool_size=None if is_async else spec.budget.pool_size,
            rmm_maximum_pool_size=spec.budget.maximum_pool_size,
            rmm_async=is_async,
            rmm_managed_memory=config.rmm_managed_memory,
            device_memory_limit=spec.budget.device_limit,
            protocol=config.protocol,
            enable_nvlink=config.enable_nvlink or None,
            enable_infiniband=config.enable_infiniband or None,
            **options,
        )


def _allocates_asynchronously(config: ClusterConfig) -> bool:
    """RMM's pool searches a list of free blocks for each thread, and these grow as a cluster works.

    But only it keeps to an exact size, and gives memory that other processes and GPUs can map.
    """
    if config.rmm_async is not None:
        return config.rmm_async
    is_sized = config.rmm_pool_size or config.rmm_maximum_pool_size or config.workers_per_gpu > 1
    is_mapped = config.protocol == "ucx" or config.harvest_devices
    return not (is_sized or is_mapped or config.rmm_managed_memory)


def _resize(options: dict[str, Any], budget: MemoryBudget) -> None:
    """dask-cuda takes one size for all workers."""
    options["nthreads"] = budget.threads
    if options.get("data"):
        store, settings = options["data"]
        options["data"] = store, settings | {"device_memory_limit": budget.device_limit}
    pools = [each for each in options["plugins"] if type(each).__name__ == "RMMSetup"]
    for pool in pools:
        pool.initial_pool_size, pool.maximum_pool_size = budget.pool_size, budget.maximum_pool_size
    options["plugins"] = [*map(ReplacementPlugin, pools), *options["plugins"]]


def _show(environment: dict[str, str], lenders: Sequence[str]) -> None:
    """Has a worker also see these GPUs, without any worker being started on them."""
    seen = [*environment["CUDA_VISIBLE_DEVICES"].split(","), *lenders]
    environment["CUDA_VISIBLE_DEVICES"] = ",".join(dict.fromkeys(seen))

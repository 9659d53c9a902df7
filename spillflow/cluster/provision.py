"""The cluster for one run, whether it is started or joined."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from spillflow.cluster.attach import join_cluster
from spillflow.cluster.devices import resolve_gpu_request
from spillflow.cluster.reservation import GpuReservation, reserve_gpus
from spillflow.cluster.spec import ClusterSpec, size_cluster
from spillflow.cluster.start import start_cluster
from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError


@dataclass(frozen=True)
class ClusterHandle:
    """A cluster that is up. `target` is what a `Client` takes: a cluster object or an address."""

    target: Any
    spec: ClusterSpec
    claim: GpuReservation | None = None


@contextmanager
def provision_cluster(
    config: ClusterConfig, timeout: float, say: Callable[[str], None], may_join: bool = True
) -> Iterator[ClusterHandle]:
    """Starts a cluster on GPUs that it locks, or joins the one that is named or that holds them."""
    address = config.address
    if address is None:
        wanted = resolve_gpu_request(config)
        with reserve_gpus(wanted, timeout, say) as claim:
            if claim.address is None:
                spec = size_cluster(config, claim.gpus, wanted.reason)
                with start_cluster(config, spec, claim.gpus) as cluster:
                    yield ClusterHandle(cluster, spec, claim)
                return
        address = claim.address
    if not may_join:
        raise ConfigError(f"The warm cluster at {address} has these GPUs already.")
    with join_cluster(address, config, timeout, say) as spec:
        yield ClusterHandle(address, spec)

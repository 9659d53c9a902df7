"""Where the Python API's work runs."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client, default_client

from spillflow.cluster.attach import inspect_cluster
from spillflow.cluster.devices import has_rapids, install_hint, visible_gpus
from spillflow.cluster.spec import ClusterSpec, size_cluster
from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError
from spillflow.engine import Executor


def current_client() -> Any:
    """The default Dask client, or `None`."""
    try:
        return default_client()
    except ValueError:
        return None


@contextmanager
def running(client: Client | None, cpu: bool | None, part_size: int | None) -> Iterator[Executor]:
    """An executor on the client, or else on the current one, or else in this process.

    What its tasks remark, such as a detour through the host, becomes a warning.
    """
    client = client or current_client()
    if client is None:
        spec = _this_process(cpu)
    else:
        spec = inspect_cluster(client, client.scheduler_info()["address"], ClusterConfig())
    if cpu is False and spec.backend != "gpu":
        raise ConfigError(f"`cpu=False` asks for a GPU, but {spec.remark}.")
    executor = Executor(
        "cpu" if cpu else spec.backend,
        client,
        part_size=part_size or spec.budget.part_size,
        cache_size=spec.budget.cache_size * spec.workers,
    )
    with remarks_as_warnings(executor):
        yield executor


@contextmanager
def remarks_as_warnings(executor: Executor) -> Iterator[None]:
    """Warns, when the block ends, of what the executor's tasks have remarked."""
    yield
    for message in executor.notes():
        warnings.warn(message, RuntimeWarning, stacklevel=1)


@functools.cache
def _this_process(cpu: bool | None) -> ClusterSpec:
    gpus = [] if cpu else visible_gpus()[:1]
    if gpus and not has_rapids():
        raise ConfigError(
            f"There is a GPU, but cuDF and dask-cuda are not installed. {install_hint()}, or "
            "give the Dataset `cpu=True`."
        )
    return size_cluster(ClusterConfig(cpu_workers=None if gpus else 1), gpus, "no GPU was found")

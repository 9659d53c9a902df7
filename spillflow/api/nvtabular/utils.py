"""What NVTabular's scripts ask about the machine."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import psutil
from distributed import default_client

from spillflow.api.runtime import local_backend
from spillflow.cluster.devices import visible_gpus
from spillflow.core.errors import ConfigError
from spillflow.runtime import Runtime


def device_mem_size(kind: str = "total", cpu: bool = False) -> int:
    """The `total` or `free` bytes of the first GPU, or without one those of the host."""
    if kind not in ("total", "free"):
        raise ConfigError(f"Should be `total` or `free`, and is `{kind}`.", ("kind",))
    if gpus := [] if cpu else visible_gpus():
        return gpus[0].total if kind == "total" else gpus[0].free
    host = psutil.virtual_memory()
    return int(host.total if kind == "total" else host.available)


def get_lib() -> ModuleType:
    """The library of the frames that datasets give here: cuDF with a GPU, and otherwise pandas."""
    return importlib.import_module("cudf" if local_backend(None) == "gpu" else "pandas")


@contextmanager
def Distributed(
    client: Any = None, cluster_type: str | None = None, n_workers: int | None = None, **keys: Any
) -> Iterator[Any]:
    """In the block, work runs on `client`, or else on a cluster that is started for it.

    `cluster_type` is `cuda` or `cpu`, and `keys` are those of a pipeline's `cluster` section.
    """
    if client is not None:
        with client.as_current():
            yield SimpleNamespace(client=client)
        return
    if cluster_type not in (None, "cuda", "cpu"):
        raise ConfigError("Should be `cuda` or `cpu`.", ("cluster_type",))
    if local_backend(None if cluster_type is None else cluster_type == "cpu") == "cpu":
        keys = {"gpus": 0, "cpu_workers": n_workers, **keys}
    elif n_workers is not None:
        keys = {"gpus": n_workers, **keys}
    with Runtime.start(**keys):
        yield SimpleNamespace(client=default_client())

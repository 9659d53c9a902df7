"""Choosing the runtime for a call of the Python API."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import TypeVar

from distributed import Client, default_client

from spillflow.backend import BackendName, pooled
from spillflow.core.errors import ConfigError
from spillflow.engine import Executor
from spillflow.runtime import Runtime

_T = TypeVar("_T")


def run(
    work: Callable[[Executor], _T], client: Client | None, cpu: bool | None, part_size: int | None
) -> _T:
    """Does `work` on the client, or else on the current one, or else in this process."""
    with suppress(ValueError):
        client = client or default_client()
    runtime = Runtime.attached_to(client, bool(cpu)) if client else Runtime.in_process(bool(cpu))
    _require_gpu_if_asked(runtime, cpu)
    executor = runtime.executor
    executor.part_size = part_size or executor.part_size
    with nullcontext() if client else pooled(executor.backend):
        return with_warnings(executor, runtime.recovering(lambda: work(executor), _warn))


def local_backend(cpu: bool | None) -> BackendName:
    """The backend for work in this process."""
    runtime = Runtime.in_process(bool(cpu))
    _require_gpu_if_asked(runtime, cpu)
    return runtime.cluster.backend


def _require_gpu_if_asked(runtime: Runtime, cpu: bool | None) -> None:
    if cpu is False and runtime.cluster.backend != "gpu":
        raise ConfigError(f"`cpu=False` asks for a GPU, but {runtime.cluster.remark}.")


def with_warnings(executor: Executor, result: _T) -> _T:
    """`result`, after warning of what the tasks remarked, such as a detour through the host."""
    for message in executor.notes():
        _warn(message)
    return result


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)

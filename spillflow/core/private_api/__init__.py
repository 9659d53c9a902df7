"""Every use of a library's private API. Each has a test in tests/core/test_private_api.py.

pyproject.toml bounds these libraries from above: run those tests before raising a bound.
`data_docs` is apart only because it imports Great Expectations, which takes seconds.
"""

import contextlib
import importlib
import os
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

re_parser: Any = importlib.import_module("re._parser")
re_compiler: Any = importlib.import_module("re._compiler")
combine_flags = re_compiler._combine_flags


class WorkerStatus(NamedTuple):
    """What a Dask worker's state machine and memory manager know."""

    threads: int
    busy: bool
    tasks_done: int
    memory: int
    memory_limit: int | None


def worker_status(worker: Any) -> WorkerStatus:
    """A worker is busy while it runs or fetches anything."""
    state, memory = worker.state, worker.monitor.get_process_memory()
    busy = bool(state.executing or state.long_running or state.in_flight_tasks)
    limit = worker.memory_manager.memory_limit
    return WorkerStatus(state.nthreads, busy, state.executed_count, memory, limit)


def next_inputs(worker: Any, tasks: int) -> Iterator[Any]:
    """The keys that a Dask worker's next tasks need."""
    return (each.key for task in worker.state.ready.peekn(tasks) for each in task.dependencies)


def replace_data(worker: Any, data: MutableMapping[Any, Any]) -> None:
    """Has a running Dask worker keep its results in another mapping."""
    worker.memory_manager.data = worker.state.data = data


def is_device_store(store: Any) -> bool:
    """Whether a worker's `data` is dask-cuda's."""
    return hasattr(store, "device_buffer")


def device_limit(store: Any) -> int | None:
    """The bytes that dask-cuda's store keeps on the GPU, if it has a limit."""
    return getattr(store.device_buffer, "n", None) if is_device_store(store) else None


def store_bytes(store: Any) -> dict[str, int]:
    """The bytes in each tier that dask-cuda's store, or Dask's own, has."""
    host = getattr(getattr(store, "fast", None), "total_weight", None)
    usage = {} if host is None else {"host": int(host)}
    if is_device_store(store) and hasattr(store.device_buffer, "fast"):
        usage["device"] = int(store.device_buffer.fast.total_weight)
    if hasattr(store, "spilled_total"):
        usage["disk"] = int(store.spilled_total.disk)
    elif hasattr(store, "disk_func_path"):
        usage["disk"] = _folder_size(store.disk_func_path)
    return usage


def _folder_size(folder: str) -> int:
    size = 0
    for root, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # read back meanwhile
                size += os.path.getsize(os.path.join(root, name))
    return size


def ignore_result_types(client: Any) -> None:
    """Dask unpickles each held result's class, only for `Future.type`, and has no setting for it.

    For a frame on the GPU, that would import cuDF here while the client's event loop waits.
    """
    finished = client._handle_key_in_memory
    client._stream_handlers["key-in-memory"] = lambda **told: finished(**told | {"type": None})


def send_at_once(client: Any) -> None:
    """Has a client, its scheduler and the present workers send each message without delay.

    Each waits up to 10 ms for more messages, and has no setting for it. Those that arise in one
    turn of an event loop still go together.
    """
    client.scheduler_comm.interval = 0
    client.run_on_scheduler(_send_at_once_from_scheduler)
    client.run(_send_at_once_from_worker)


def _send_at_once_from_scheduler(dask_scheduler: Any) -> None:
    for stream in (*dask_scheduler.stream_comms.values(), *dask_scheduler.client_comms.values()):
        stream.interval = 0


def _send_at_once_from_worker(dask_worker: Any) -> None:
    dask_worker.batched_stream.interval = 0


def declare_plain_text(block: Any) -> None:
    """Has Apprise escape the message for its service. Prefect's blocks have no setting for it.

    The message quotes data, which Slack would take for mentions and an email for HTML.
    """
    client = getattr(block, "_apprise_client", None)
    if client is not None:
        client.asset.body_format = "text"


def judge(expectation: Any, metrics: Mapping[str, Any]) -> Any:
    """An expectation's result, from metrics that were computed outside Great Expectations."""
    return expectation._validate(metrics)


def judges_alike(expectation: Any, base: type) -> bool:
    """Whether a class of expectations turns metrics into a result as `base` does."""
    return expectation._validate is getattr(base, "_validate", None)

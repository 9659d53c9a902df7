"""Telling a cluster that is slow from one that will never finish. Dask waits on both for ever."""

import time
from typing import Any, NamedTuple

from dask.utils import format_bytes
from distributed import Client, KilledWorker

from spillflow.core import private_api
from spillflow.core.errors import SpillflowError
from spillflow.memory.host import release_free_memory
from spillflow.memory.pressure import OutOfMemoryError
from spillflow.memory.spillable import current_store

SECONDS_WITHOUT_WORKERS = 300.0
"""Time for lost workers to be replaced."""

SECONDS_PAUSED = 20.0
"""Time for a paused worker to free memory, while no worker has anything else to do."""

SECONDS_TO_ANSWER = 10
"""How long a question waits for workers that may be lost."""

_MOST_RESTARTS = 3
_RESTART_TOPIC = "worker-restart-memory"


class _Activity(NamedTuple):
    paused: bool
    busy: bool
    tasks_done: int
    memory: int
    limit: int
    pinned: int


def _activity(dask_worker: Any) -> _Activity:
    paused, store = dask_worker.status.name == "paused", current_store()
    if paused:
        release_free_memory()
    status = private_api.worker_status(dask_worker)
    return _Activity(
        paused,
        status.busy,
        status.tasks_done,
        status.memory,
        status.memory_limit or 0,
        store.placement.host.arena.size if store else 0,
    )


class Watchdog:
    """Watches a cluster for as long as no result arrives."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._memory: dict[str, int] = {}
        self.reset()

    def reset(self) -> None:
        """A result has arrived."""
        self._had_workers = self._moved = time.monotonic()
        self._progress: object = None
        self._earlier_restarts: set[str] | None = None

    def check(self) -> None:
        """Raises if the workers are gone, are killed again and again, or are paused for good."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        self._require_survival()
        if workers:
            self._had_workers = time.monotonic()
        elif time.monotonic() - self._had_workers > SECONDS_WITHOUT_WORKERS:
            raise SpillflowError(
                f"The cluster has had no workers for {SECONDS_WITHOUT_WORKERS:g} s. They "
                "ended and did not start again, as when another program has filled their GPU "
                "or their machine is lost. Check that, and run again."
            )
        if any(worker["status"] == "paused" for worker in workers.values()):
            self._require_progress(len(workers))
        else:
            self._progress = None

    def _require_survival(self) -> None:
        restarts = _restarts(self._client)
        if self._earlier_restarts is None:
            self._earlier_restarts = set(restarts)
        new = [size for worker, size in restarts.items() if worker not in self._earlier_restarts]
        if len(new) >= _MOST_RESTARTS:
            raise _killed_for_memory(max(new))

    def _require_progress(self, count: int) -> None:
        try:
            answers: dict[str, _Activity] = self._client.run(
                _activity, on_error="ignore", callback_timeout=SECONDS_TO_ANSWER
            )
        except TimeoutError:
            answers = {}  # a worker that is spilling answers late
        paused = {address: each for address, each in answers.items() if each.paused}
        if not paused or len(answers) < count or any(each.busy for each in answers.values()):
            self._progress = None
            return
        # Memory that falls by a twentieth of the limit is being spilled or freed.
        falling = any(
            each.memory < self._memory.get(address, 0) - each.limit / 20
            for address, each in paused.items()
        )
        progress = {address: each.tasks_done for address, each in answers.items()}
        if falling or progress != self._progress:
            self._progress, self._moved = progress, time.monotonic()
            self._memory = {address: each.memory for address, each in paused.items()}
        elif time.monotonic() - self._moved > SECONDS_PAUSED:
            raise _paused_for_good(*next(iter(paused.items())))


def killed_worker_error(client: Client, error: KilledWorker) -> SpillflowError:
    """The error for a task that Dask gave up, since each worker that ran it died."""
    if (size := _restarts(client).get(error.last_worker.address)) is not None:
        return _killed_for_memory(size)
    explained = SpillflowError(
        f"{error.allowed_failures + 1} workers in turn died while they ran the task "
        f"`{str(error.task).rpartition('-')[0]}`. If the system ended them for want of memory, "
        "lower `source.part_size`, or set `cluster.memory_limit` to what is free. Otherwise a "
        "library or a step's own code has crashed."
    )
    explained.__cause__ = error  # which makes the stage worth a retry
    return explained


def _restarts(client: Client) -> dict[str, int]:
    """The memory of each worker that was ended for passing its limit, by its address."""
    return {event["worker"]: event["rss"] for _, event in client.get_events(_RESTART_TOPIC)}


def _killed_for_memory(size: int) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"Workers were restarted again and again for using too much memory ({format_bytes(size)}). "
        "Raise `cluster.memory_limit`, or lower `cluster.threads_per_worker` or "
        "`source.part_size`. What a step's own code keeps counts too."
    )


def _paused_for_good(address: str, worker: _Activity) -> SpillflowError:
    cause = "What a step's own code keeps, such as a model, cannot be spilled."
    if worker.pinned:
        cause += " Nor can pinned memory, which `cluster.host_spill_limit` caps."
    return SpillflowError(
        f"The worker at {address} is paused, because it uses {format_bytes(worker.memory)} of its "
        f"{format_bytes(worker.limit)} and could not free any in {SECONDS_PAUSED:g} s. {cause} "
        "Raise `cluster.memory_limit`, or the memory limit of workers that you start yourself."
    )

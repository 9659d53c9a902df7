"""Measuring how much of a run could be spread over more workers."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client, SchedulerPlugin

_RUNNABLE = ("queued", "processing")


class ParallelClock(SchedulerPlugin):
    """Counts the tasks that are running or ready to, however few threads there are.

    `busy` is the seconds in which there was any, and `parallel` those with two or more.
    """

    name = "spillflow-parallel-clock"

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self.busy = self.parallel = 0.0
        self._now, self._last = now, 0.0
        self._runnable: set[Any] = set()

    def transition(self, key: Any, start: Any, finish: Any, *args: Any, **kwargs: Any) -> None:
        now = self._now()
        if self._runnable:
            self.busy += now - self._last
        if len(self._runnable) > 1:
            self.parallel += now - self._last
        self._last = now
        if finish in _RUNNABLE:
            self._runnable.add(key)
        else:
            self._runnable.discard(key)


def _read(dask_scheduler: Any) -> tuple[float, float]:
    clock = dask_scheduler.plugins[ParallelClock.name]
    return clock.busy, clock.parallel


@contextmanager
def parallel_clock(client: Client) -> Iterator[Callable[[], tuple[float, float]]]:
    """Has the scheduler keep such a clock for the block, and yields what reads its two times."""
    client.register_plugin(ParallelClock())
    try:
        yield lambda: client.run_on_scheduler(_read)
    finally:
        if client.status == "running":
            client.unregister_scheduler_plugin(ParallelClock.name)

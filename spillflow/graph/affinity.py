"""Keeping each block's tasks on one worker, so that vectors travel and edges do not."""

from collections.abc import Iterator
from contextlib import contextmanager

from spillflow.engine import Executor
from spillflow.engine.tasks import Placement


class WorkerSlots:
    """The places where blocks are worked on side by side: each GPU, or each thread of a CPU."""

    def __init__(self, executor: Executor) -> None:
        threads = {} if executor.client is None else executor.client.nthreads()
        turns = 1 if executor.backend == "gpu" else max(threads.values(), default=0)
        self._executor = executor
        self._homes = [w for turn in range(turns) for w in sorted(threads) if turn < threads[w]]

    def __len__(self) -> int:
        return max(1, len(self._homes))

    @contextmanager
    def of(self, block: int, priority: int = 0) -> Iterator[None]:
        """Tasks made here go to that block's worker, or to another if it is gone."""
        if not self._homes:
            yield
            return
        home = self._homes[block % len(self._homes)]
        with self._executor.placing(Placement(home, priority)):
            yield

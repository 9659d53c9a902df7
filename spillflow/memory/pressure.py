"""What a task or a transfer does when the device has no memory left, even after spilling."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from spillflow.core.errors import SpillflowError

_T = TypeVar("_T")
_GPU_ADVICE = (
    "Raise `cluster.rmm_maximum_pool_size`, or lower `source.part_size` or "
    "`cluster.device_memory_limit`."
)
_CPU_ADVICE = "Lower `source.part_size`, or set `cluster.memory_limit` to what is free."


class OutOfMemoryError(SpillflowError):
    """A task did not fit, though it had its worker to itself."""


class _SharedExclusiveLock:
    """Tasks run together, or one runs alone. One that waits to be alone goes next.

    After one has run out of memory, fewer run together than did then, until none is left.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._together = self._waiting = self._wanting = self._peak = 0
        self._most = math.inf
        self._alone = threading.Lock()

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._changed:
            if not (self._together or self._waiting or self._wanting):
                self._most, self._peak = math.inf, 0
            self._waiting += 1
            try:
                self._changed.wait_for(lambda: not self._wanting and self._together < self._most)
            finally:
                self._waiting -= 1
            self._together += 1
            self._peak, most_then = max(self._peak, self._together), self._most
        try:
            yield
        except MemoryError:
            with self._changed:
                # Those that fail at the same time count as one.
                self._most = max(1, min(self._most, most_then - 1, self._peak - 1))
            raise
        finally:
            with self._changed:
                self._together -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._changed:
            self._wanting += 1
            self._changed.wait_for(lambda: not self._together)
        try:
            with self._alone:
                yield
        finally:
            with self._changed:
                self._wanting -= 1
                self._changed.notify_all()


_turns = _SharedExclusiveLock()


def retry_between_tasks(attempt: Callable[[], _T]) -> _T:
    """For what is no task, such as sending a result: running tasks may have taken all memory."""
    try:
        return attempt()
    except MemoryError:
        pass  # leaving the handler frees the buffers of the failed attempt
    with _turns.alone():
        return attempt()


def retry_on_oom(attempt: Callable[[], _T], explain: Callable[[], None], on_gpu: bool = True) -> _T:
    """Calls `attempt`, and if memory runs out, again once the worker's other tasks are done.

    `explain` may raise the reason why nothing more could be spilled.
    """
    try:
        with _turns.together():
            return attempt()
    except MemoryError:
        pass  # leaving the handler frees the frames of the failed attempt
    try:
        with _turns.alone():
            return attempt()
    except MemoryError as error:
        cause = str(error).rpartition(": ")[2]
    explain()
    raise OutOfMemoryError(
        f"A task ran out of memory, even alone and after spilling ({cause}). "
        + (_GPU_ADVICE if on_gpu else _CPU_ADVICE)
    )

"""Overlapping the waits of steps that do not depend on each other, such as a plan's branches.

Only one step runs at a time. Another takes its turn, on another thread, only while it waits for
the workers, so steps need no locks of their own.
"""

import contextvars
import heapq
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass

_MOST_THREADS = 8


@dataclass(frozen=True, eq=False)
class Step:
    """Some work, and the steps that must be done before it."""

    run: Callable[[], None]
    after: Collection["Step"] = ()


def run_overlapping(steps: Sequence[Step]) -> None:
    """Runs the steps; of those that are ready, the first in the list first.

    After a failure or an interrupt no step goes on, and all have ended when it is raised.
    """
    _Overlap(steps).run()


@contextmanager
def waiting(wake: Callable[[], object]) -> Iterator[None]:
    """Spans a wait, during which other steps may run. `wake` ends it if one of those fails."""
    if (overlap := _current.get()) is None:
        yield
    else:
        with overlap.yielding(wake):
            yield


class _Overlap:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._ranks = {step: rank for rank, step in enumerate(steps)}
        self._lacking = {step: set(step.after) for step in steps}
        self._followers: dict[Step, list[Step]] = defaultdict(list)
        for step, earlier in self._lacking.items():
            for each in earlier:
                self._followers[each].append(step)
        self._ready = sorted((self._ranks[step], step) for step in steps if not step.after)
        self._turn = threading.Condition(threading.Lock())
        self._helpers = 0
        self._wakers: list[Callable[[], object]] = []
        self._failure: BaseException | None = None

    def run(self) -> None:
        token = _current.set(self)
        with self._turn:
            self._work()
            while self._helpers:
                try:
                    self._turn.wait()
                except BaseException as interrupt:
                    self._fail(interrupt)
        _current.reset(token)
        if self._failure is not None:
            try:
                raise self._failure
            finally:
                self._failure = None  # a cycle would keep the failed steps' results alive

    def _work(self) -> None:
        try:
            while self._ready and self._failure is None:
                _, step = heapq.heappop(self._ready)
                step.run()
                for each in self._followers[step]:
                    self._lacking[each].remove(step)
                    if not self._lacking[each]:
                        heapq.heappush(self._ready, (self._ranks[each], each))
        except BaseException as error:
            self._fail(error)

    def _help(self) -> None:
        with self._turn:
            self._work()
            self._helpers -= 1
            self._turn.notify()

    def _fail(self, error: BaseException) -> None:
        if self._failure is None or isinstance(error, KeyboardInterrupt):
            self._failure = error
        for wake in self._wakers:
            wake()

    @contextmanager
    def yielding(self, wake: Callable[[], object]) -> Iterator[None]:
        if self._ready and self._helpers < _MOST_THREADS - 1:
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(self._help,), daemon=True).start()
            self._helpers += 1
        self._wakers.append(wake)
        self._turn.release()
        try:
            yield
        except Exception:  # such as a timeout, after which the caller would wait again
            self._resume(wake)
            raise
        except BaseException:
            self._take_turn()
            raise
        self._resume(wake)

    def _resume(self, wake: Callable[[], object]) -> None:
        self._take_turn()
        self._wakers.remove(wake)
        if self._failure is not None:
            raise CancelledError

    def _take_turn(self) -> None:
        try:
            self._turn.acquire()
        except BaseException:  # an interrupt, which is also handled in turn
            self._take_turn()
            raise


_current: contextvars.ContextVar[_Overlap | None] = contextvars.ContextVar(
    "spillflow_overlap", default=None
)

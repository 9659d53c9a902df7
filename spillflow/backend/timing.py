"""Where the time of tasks goes: loading data, computing, or unloading results."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, get_args

Phase = Literal["load", "compute", "unload"]
PHASES: tuple[Phase, ...] = get_args(Phase)


@dataclass
class _Clock:
    phase: Phase
    since: float
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))

    def switch(self, phase: Phase) -> Phase:
        now, before = time.perf_counter(), self.phase
        self.seconds[before] += now - self.since
        self.phase, self.since = phase, now
        return before


_running: ContextVar[_Clock | None] = ContextVar("spillflow_clock", default=None)
_finished: dict[str, list[dict[str, float]]] = {}


@contextmanager
def timed_task(owner: str | None, usual: Phase) -> Iterator[None]:
    """Spans one task, whose time counts as `usual` outside any `phase`. It is kept for `owner`."""
    clock = _Clock(usual, time.perf_counter())
    token = _running.set(clock)
    try:
        yield
    finally:
        _running.reset(token)
        clock.switch(usual)
        if owner is not None:
            _finished.setdefault(owner, []).append(clock.seconds)


@contextmanager
def phase(name: Phase) -> Iterator[None]:
    """Counts this block of the running task as `name`."""
    clock = _running.get() or _Clock(name, 0)
    before = clock.switch(name)
    try:
        yield
    finally:
        clock.switch(before)


def take_seconds(owner: str) -> dict[str, float]:
    """Removes and adds up the times of `owner`'s tasks in this process."""
    total: Counter[str] = Counter(dict.fromkeys(PHASES, 0))
    for seconds in _finished.pop(owner, ()):
        total.update(seconds)
    return {name: round(seconds, 6) for name, seconds in total.items()}

"""Messages and progress: bars on a terminal, and plain lines elsewhere."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rich.console
import rich.progress

from spillflow.core.errors import SpillflowError
from spillflow.engine import Progress

_SECONDS_BETWEEN_LINES = 5.0


@functools.cache
def console() -> rich.console.Console:
    """Standard error. Whatever prints through this stays clear of a running bar."""
    return rich.console.Console(stderr=True, markup=False, highlight=False, emoji=False)


class Reporter(Progress):
    """Tells of a run through a logger."""

    def __init__(self, logger: logging.Logger | logging.LoggerAdapter[Any] | None = None) -> None:
        self._logger = logger or logging.getLogger("spillflow")

    def say(self, message: str) -> None:
        """Logs what is happening."""
        self._logger.info(message)

    def warn(self, message: str) -> None:
        """Logs what the user may have to act on."""
        self._logger.warning(message)

    def fail(self, message: str, error: Exception) -> None:
        """Logs a failure after which the run goes on, with a traceback unless it is ours."""
        self._logger.error(message, exc_info=None if isinstance(error, SpillflowError) else error)

    def advanced(self, share: float) -> None:
        """Hears how much of the running batch is done."""

    @contextmanager
    def batch(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        if not label:
            yield lambda: None
            return
        done = 0
        with (self._bar if console().is_terminal else self._lines)(label, total) as show:

            def advance() -> None:
                nonlocal done
                done += 1
                show(done)
                self.advanced(done / total)

            yield advance

    @contextmanager
    def _bar(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        with rich.progress.Progress(console=console(), transient=True) as bars:
            bar = bars.add_task(label, total=total)
            yield lambda done: bars.update(bar, completed=done)

    @contextmanager
    def _lines(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        due = time.monotonic() + _SECONDS_BETWEEN_LINES

        def show(done: int) -> None:
            nonlocal due
            if time.monotonic() >= due:
                self.say(f"{label}: {done} of {total} tasks done")
                due = time.monotonic() + _SECONDS_BETWEEN_LINES

        yield show

"""A flow run's log and progress bar in the Prefect UI."""

import contextvars
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from spillflow.config.secrets import redact, without_secrets
from spillflow.core.errors import SpillflowError
from spillflow.report.progress import Reporter

_SECONDS_BETWEEN_UPDATES = 2.0
_STAGES = 4
_CALLS_AT_ONCE = 4


def _plain(record: logging.LogRecord) -> bool:
    """Keeps credentials out of the log, and tracebacks away from errors that explain themselves."""
    if record.exc_info and isinstance(record.exc_info[1], SpillflowError):
        record.exc_info = None
    record.msg, record.args = redact(record.getMessage()), None
    return True


for _name in ("prefect.flow_runs", "prefect.task_runs", "prefect.task_runner.dask"):
    logging.getLogger(_name).addFilter(_plain)


class FlowReporter(Reporter):
    """Keeps `done`, the share of the flow run that is over."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        super().__init__(get_run_logger())
        self._pool = pool
        self.calls: list[Future[None]] = []
        self.done = 0.0
        self._span, self._stage = (0.0, 1.0), 0

    def meanwhile(self, call: Callable[..., None], *arguments: Any) -> None:
        """Calls Prefect on another thread. Only the flow's end waits for it."""
        self.calls.append(self._pool.submit(contextvars.copy_context().run, call, *arguments))

    def span(self, start: float, stop: float) -> None:
        """The share of the flow run that the next four stages make up."""
        self._span = start, stop

    def stage(self, index: int) -> None:
        """Hears that a stage begins."""
        self._stage = index
        self.advanced(0.0)

    def advanced(self, share: float) -> None:
        start, stop = self._span
        self.done = max(self.done, start + (stop - start) * (self._stage + share) / _STAGES)


@contextmanager
def flow_reporter() -> Iterator[FlowReporter]:
    """Spans a flow's body. A thread updates the progress artifact, so that no stage waits."""
    over = threading.Event()

    def show_progress() -> None:
        artifact = create_progress_artifact(0.0, description="Progress")
        shown, last = 0.0, False
        while not last:
            last = over.wait(_SECONDS_BETWEEN_UPDATES)
            if (done := reporter.done) != shown:
                update_progress_artifact(artifact, round(100 * done, 1))  # type: ignore[arg-type]
                shown = done

    with ThreadPoolExecutor(_CALLS_AT_ONCE, "spillflow-prefect") as pool:
        reporter = FlowReporter(pool)
        reporter.meanwhile(show_progress)
        try:
            with without_secrets():
                yield reporter
            reporter.done = 1.0
        finally:
            over.set()
    for call in reporter.calls:
        if error := call.exception():
            reporter.warn(f"The Prefect UI lacks one of this run's artifacts: {error!r}")

"""A flow run's log and progress bar in the Prefect UI."""

import contextvars
import logging
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.context import FlowRunContext

from spillflow.config.secrets import redact, without_secrets
from spillflow.core.errors import SpillflowError
from spillflow.report.progress import Reporter
from spillflow.tasks.runs import label_run, may_rename, retire_earlier_attempts

_SECONDS_BETWEEN_UPDATES = 2.0
_STAGES = 4
_CALLS_AT_ONCE = 4
_FAILED_WITH_OUR_ERROR = re.compile(
    r"Finished in state Failed\(.(?:Flow|Task) run encountered an exception:? "
    r"(?:Spillflow|Config|Input|MissingInput|Quality|Folder|Commit|Conflict|Database)Error"
)


def _plain(record: logging.LogRecord) -> bool:
    """Keeps credentials out of the log, and has an error that explains itself appear once.

    Prefect logs it four times, as a `repr`: for the task and the flow, and with each one's state.
    """
    error = record.exc_info[1] if record.exc_info else None
    message = record.getMessage()
    if isinstance(error, SpillflowError):
        if record.module == "task_engine":
            return False
        record.exc_info = None
        message = str(error) if message.startswith("Encountered exception") else message
    elif message.startswith("Task run failed with state: Failed(message='failed, rows: "):
        return False  # A folder's pipeline, which has logged why.
    elif _FAILED_WITH_OUR_ERROR.match(message):
        message = "Finished in state Failed"
    record.msg, record.args = redact(message), None
    return True


for _name in ("prefect.flow_runs", "prefect.task_runs", "prefect.task_runner.dask"):
    logging.getLogger(_name).addFilter(_plain)


class FlowReporter(Reporter):
    """Keeps `done`, the share of the flow run that is over. `outcome` goes in the run's name."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        super().__init__(get_run_logger())
        self._pool = pool
        self.calls: list[Future[None]] = []
        self.done = 0.0
        self.outcome: str | None = None
        self.current_span, self._stage = (0.0, 1.0), 0
        context = FlowRunContext.get()
        assert context is not None
        assert context.flow_run is not None
        self.run = context.flow_run
        self._title: str | None = None

    def label(self, name: str, dates: str, profile: str | None) -> None:
        """Names and tags the run for its pipeline or folder."""
        self._title = f"{name} {dates}" if may_rename(self.run) else None
        tags = [name, *([f"profile:{Path(profile).stem}"] if profile else [])]
        self.meanwhile(label_run, self.run, self._title or self.run.name, tags)

    @contextmanager
    def loading(self, path: Path, dates: str, profile: str | None) -> Iterator[None]:
        """If the pipeline cannot be loaded in this block, the run is named for its file."""
        try:
            yield
        except Exception:
            self.label(path.resolve().stem, dates, profile)
            raise

    def label_outcome(self) -> None:
        """Once every other call is over."""
        if self._title is not None and self.outcome is not None:
            label_run(self.run, f"{self._title}: {self.outcome}", ())

    def meanwhile(self, call: Callable[..., None], *arguments: Any) -> None:
        """Calls Prefect on another thread. Only the flow's end waits for it."""
        self.calls.append(self._pool.submit(contextvars.copy_context().run, call, *arguments))

    def span(self, start: float, stop: float) -> None:
        """The share of the flow run that the next four stages make up."""
        self.current_span = start, stop

    def stage(self, index: int) -> None:
        """Hears that a stage begins."""
        self._stage = index
        self.advanced(0.0)

    def advanced(self, share: float) -> None:
        start, stop = self.current_span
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
        if shown < 1:
            stopped = "Progress: stopped here by a failure"
            update_progress_artifact(artifact, round(100 * shown, 1), stopped)  # type: ignore[arg-type]

    pool = ThreadPoolExecutor(_CALLS_AT_ONCE, "spillflow-prefect")
    reporter = FlowReporter(pool)
    if reporter.run.run_count > 1:
        reporter.meanwhile(retire_earlier_attempts, reporter.run)
        wait(reporter.calls)
    reporter.meanwhile(show_progress)
    try:
        with without_secrets():
            yield reporter
        reporter.done = 1.0
    except Exception:
        reporter.outcome = reporter.outcome or "failed"
        raise
    finally:
        over.set()
        wait(reporter.calls)
        reporter.meanwhile(reporter.label_outcome)
        pool.shutdown()
        for call in reporter.calls:
            if error := call.exception():
                reporter.warn(f"The Prefect UI lacks one of this run's artifacts: {error!r}")

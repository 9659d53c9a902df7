"""Following a run from its planning to any outcome, for its history and its lineage events."""

import datetime as dt
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from spillflow.config.load import Pipeline
from spillflow.config.secrets import redact
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.pipeline.history import RUNNING, HistoryEntry, save_entry
from spillflow.pipeline.lifecycle import BaseRun, Stages
from spillflow.pipeline.outputs_run import OutputsRun
from spillflow.pipeline.plan import AnyPlan, Idle, OutputsPlan
from spillflow.quality.gate import GateReport
from spillflow.report.progress import Reporter
from spillflow.report.summary import RunSummary
from spillflow.sinks.base import Sink
from spillflow.sinks.choose import sink_for
from spillflow.sinks.manifest import RowCounts

_NO_HISTORY = "This run could not be added to the history"
_NO_EVENT = "An OpenLineage event could not be sent"


def reason_of(error: BaseException) -> str:
    """An error as a summary gives it."""
    return redact(str(error) if isinstance(error, SpillflowError) else repr(error))


class RunTracker:
    """A context in which a pipeline is planned and run. `summary` is then its outcome, if any.

    A block that neither fails nor calls `finish` leaves no record, since a flow takes over from it.
    Nothing that goes wrong here fails the run.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        reporter: Reporter,
        flow_run: str | None = None,
        command: str = "run",
    ) -> None:
        self.pipeline, self._reporter = pipeline, reporter
        self.summary: RunSummary | None = None
        self._started, self._flow_run, self._command = dt.datetime.now(dt.UTC), flow_run, command
        self._idle: dict[str | None, Idle] = {}
        self._runs: dict[str | None, BaseRun] = {}
        self._send_end: dict[str | None, Callable[[RunSummary, GateReport], None]] = {}
        self._has_begun = False

    def __enter__(self) -> "RunTracker":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None and self.summary is None:
            status = "failed" if isinstance(error, Exception) else "interrupted"
            whole = RunSummary(
                name=self.pipeline.config.name, status=status, output="", reason=reason_of(error)
            )
            each = {
                part.output_name: self._unfinished(part, whole) for part in self.pipeline.outputs
            }
            first = next((own for own in each.values() if own.status == status), whole)
            named = {name: own for name, own in each.items() if name is not None}
            # A command that is refused makes no folder, nor does a mistake in the output's path.
            unattended = self._flow_run is not None and not isinstance(error, ConfigError)
            self._end(
                first.model_copy(update={"name": whole.name, "outputs": named}),
                creates=self._has_begun or unattended,
            )
        self._runs.clear()

    def begin(self, plan: AnyPlan) -> None:
        """Hears that there is work, before a cluster is asked for."""
        self._has_begun = True
        for member in plan.members if isinstance(plan, OutputsPlan) else [plan]:
            part = member.pipeline
            if isinstance(member, Idle):
                self._idle[part.output_name] = member
                continue
            with self._warning_instead_of_error(_NO_HISTORY):
                save_entry(member.destination.home, self._entry(part, member.destination, RUNNING))
            self._send_start(part, member)

    def watch(self, run: Stages) -> None:
        """Hears of the run, whose counts a failure keeps."""
        for each in run.runs if isinstance(run, OutputsRun) else [run]:
            assert isinstance(each, BaseRun)
            self._runs[each.plan.pipeline.output_name] = each

    def finish(self, summary: RunSummary) -> RunSummary:
        """Records the outcome. Gives it with what each output that was left alone holds."""
        for part in self.pipeline.outputs:
            own = summary.outputs.get(part.output_name or "", summary)
            if own.status != "published":
                with suppress(Exception):
                    if (current := sink_for(part.config.export).committed()) is not None:
                        own.held_version = current.number
                        own.held_rows = sum(file.rows for file in current.files)
        self._end(summary, creates=self._has_begun or self._flow_run is not None)
        return summary

    def _unfinished(self, part: Pipeline, failure: RunSummary) -> RunSummary:
        if (idle := self._idle.get(part.output_name)) is not None:
            return idle.summary()
        own = failure.model_copy(update={"name": part.config.name})
        with suppress(Exception):
            own.output = sink_for(part.config.export).path
        if (run := self._runs.get(part.output_name)) is not None:
            record, gate = run.record, run.record.gate
            with suppress(Exception):
                if run.is_published and (manifest := run.plan.destination.committed()):
                    return RunSummary.of_run(record, manifest, own.output)
            own.rows = RowCounts(
                read=record.rows_in or 0, quarantined=gate.set_aside, malformed=gate.malformed
            )
            own.statuses, own.report = gate.counts, record.report
        return own

    def _end(self, summary: RunSummary, creates: bool) -> None:
        self.summary = summary
        for part in self.pipeline.outputs:
            name = part.output_name
            own, run = summary.outputs.get(name or "", summary), self._runs.get(name)
            with self._warning_instead_of_error(_NO_HISTORY), suppress(ConfigError):
                destination = sink_for(part.config.export)
                if creates or destination.home.is_dir():
                    entry = self._entry(part, destination, own.status)
                    entry.seconds = (dt.datetime.now(dt.UTC) - self._started).total_seconds()
                    entry.rows, entry.version = own.rows, own.version or own.held_version
                    entry.reason, entry.report = own.reason, own.report
                    save_entry(destination.home, entry)
            if own.status == "failed" and not self._has_begun:
                self._send_start(part, None)
            if (send := self._send_end.pop(name, None)) is not None:
                with self._warning_instead_of_error(_NO_EVENT):
                    send(own, run.record.gate if run else GateReport())

    def _entry(self, part: Pipeline, destination: Sink, status: str) -> HistoryEntry:
        return HistoryEntry(
            name=part.config.name,
            output=destination.path,
            started=self._started,
            status=status,
            command=self._command,
            date=part.date,
            flow_run=self._flow_run,
        )

    def _send_start(self, part: Pipeline, plan: AnyPlan | None) -> None:
        if os.environ.get("OPENLINEAGE_URL"):
            with self._warning_instead_of_error(_NO_EVENT):
                try:
                    from spillflow.pipeline.openlineage import LineageRun
                except ModuleNotFoundError:
                    raise ConfigError("Install Spillflow's `openlineage` extra.") from None
                events = LineageRun(part, plan)
                self._send_end[part.output_name] = events.end
                events.start()

    @contextmanager
    def _warning_instead_of_error(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._reporter.warn(f"{what}: {reason_of(error)}")

"""Recording a run as it goes, and leaving its report and Data Docs when it ends."""

from __future__ import annotations

import datetime as dt
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from spillflow.config.secrets import redact
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.engine import Executor
from spillflow.memory.metrics import Usage
from spillflow.quality.data_docs import DATA_DOCS_FOLDER, build_data_docs, result_page
from spillflow.quality.gate import QUARANTINE_FOLDER, GateReport
from spillflow.quality.gx_process import has_helper
from spillflow.quality.profile import PROFILE_FILE, Profile, profile_of
from spillflow.quality.results import OUTPUT_RESULTS_FILE, RESULTS_FILE
from spillflow.report.memory import MemoryMonitor
from spillflow.report.page import Node, RunFacts, Span, render_report, template
from spillflow.report.progress import Reporter
from spillflow.report.traffic import Traffic, TrafficMeter
from spillflow.runtime import Runtime
from spillflow.sinks.base import Sink
from spillflow.sinks.filesystem import files_under, link_or_copy
from spillflow.sinks.manifest import MALFORMED_FOLDER, Manifest

REPORT_FILE = "report.html"
FAILED_FOLDER = "failed"
FAILURES_FOLDER = "failures"
MOST_FAILURES_KEPT = 20


class RunRecorder:
    """What a run has done so far. Its report is rendered once it has published or failed.

    `diagram` gives the boxes of the pipeline's graph. `first_rows`, if set, gives what to profile
    where the gate has not profiled every row.
    """

    def __init__(
        self,
        name: str,
        runtime: Runtime,
        reporter: Reporter,
        diagram: Callable[[], Iterable[Node]],
    ) -> None:
        self.name, self.cluster, self._reporter = name, runtime.cluster, reporter
        self._diagram = diagram
        self._spans: list[Span] = []
        self._started, self._origin = dt.datetime.now(dt.UTC), time.perf_counter()
        self._meter = TrafficMeter(runtime.executor)
        self._memory = MemoryMonitor(runtime.executor)
        self._timed: Executor | None = runtime.executor
        runtime.executor.start_timing()
        self.timings: dict[str, float] = {}
        self.resumed: list[str] = []
        self.gate = GateReport()
        self.warnings: list[str] = []
        self.spill: Usage = {}
        self.workers: dict[str, dict[str, float]] = {}
        self.traffic: Traffic | None = None
        self.rows_in: int | None = None
        self.report: str | None = None
        self.first_rows: Callable[[], pa.Table] | None = None
        self._profile: Future[Profile | None] | None = None
        self._site: Future[None] | None = None

    def warn(self, messages: Iterable[str]) -> None:
        """Logs and records each message that is new."""
        for message in messages:
            if message not in self.warnings:
                self.warnings.append(message)
                self._reporter.warn(message)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Spans one attempt at a stage."""
        start, failed = time.perf_counter() - self._origin, True
        try:
            yield
            failed = False
        finally:
            self._spans.append(Span(name, start, time.perf_counter() - self._origin, failed))

    def stop(self) -> None:
        """Stops watching the workers, and takes their figures."""
        executor, self._timed = self._timed, None
        if executor is not None:
            self.traffic = self._meter.stop()
            self._memory.stop()
            with suppress(OSError, RuntimeError):  # a lost cluster is for the stages to report
                self.workers = executor.stop_timing()

    def prepare(self, sink: Sink, results: Mapping[str, Path]) -> None:
        """Once the gates have passed: begins the reports, while the workers write the output."""
        if self._profile is not None:
            return
        folder, background = _reports_of(sink), ThreadPoolExecutor(2, "spillflow-report")
        self._profile = background.submit(self._column_profile, results)
        background.submit(template)
        # In this process, Great Expectations would keep the scheduler from the interpreter.
        if has_helper():
            self._site = background.submit(self._build_site, folder, results)
        background.shutdown(wait=False)

    def published(self, sink: Sink, manifest: Manifest, results: Mapping[str, Path]) -> None:
        """Adds the reports to the published version. `results` are the run's side files."""
        folder = _reports_of(sink)
        shutil.rmtree(sink.home / FAILED_FOLDER, ignore_errors=True)
        with self._warning_instead_of_error():
            self._write(folder, results, manifest, None)
            self.report = f"{sink.attach(manifest, files_under(folder))}/{REPORT_FILE}"

    def failed(self, home: Path, error: Exception, results: Mapping[str, Path]) -> None:
        """Leaves the results and reports beside the output, and has `error` say where.

        They go in a folder of this run's own. `FAILED_FOLDER` mirrors that until the next run
        ends, and alone has the rows that were set aside, which may be many.
        """
        if self._site is not None:
            wait([self._site])
            self._site = None
        latest = home / FAILED_FOLDER
        folder = home / FAILURES_FOLDER / f"{self._started:%Y%m%dT%H%M%S.%f}Z"
        with self._warning_instead_of_error():
            shutil.rmtree(latest, ignore_errors=True)
            for old in sorted(folder.parent.glob("*Z"), reverse=True)[MOST_FAILURES_KEPT - 1 :]:
                shutil.rmtree(old, ignore_errors=True)
            for name, path in results.items():
                if name in (RESULTS_FILE, OUTPUT_RESULTS_FILE, PROFILE_FILE):
                    link_or_copy(path, folder / name)
                elif name.startswith((f"{QUARANTINE_FOLDER}/", f"{MALFORMED_FOLDER}/")):
                    link_or_copy(path, latest / name)
            ours = isinstance(error, SpillflowError)
            self._write(folder, results, None, str(error) if ours else repr(error))
            self.report = str(folder / REPORT_FILE)
            where = f"The report is {self.report}"
            if (folder / DATA_DOCS_FOLDER).exists():
                where += ", with the results and Data Docs beside it"
            _append(error, where + ".")
            for name, path in files_under(folder).items():
                link_or_copy(path, latest / name)

    def _write(
        self,
        folder: Path,
        results: Mapping[str, Path],
        manifest: Manifest | None,
        error: str | None,
    ) -> None:
        self.stop()
        name, site = self.name, folder / DATA_DOCS_FOLDER
        folder.mkdir(parents=True, exist_ok=True)
        with self._warning_instead_of_error():
            self._site.result() if self._site else self._build_site(folder, results)
        profile = None
        with self._warning_instead_of_error():
            if self._profile is not None or PROFILE_FILE in results:
                profile = self._profile.result() if self._profile else self._column_profile(results)
        failures = set(self.gate.warnings()) - set(self.gate.remarks)
        checked = bool(self.gate.outcomes) or "validate" in self.timings
        facts = RunFacts(
            name=name,
            started=self._started,
            cluster=self.cluster.describe(),
            version=manifest.number if manifest else None,
            error=error,
            nodes=list(self._diagram()),
            spans=self._spans,
            resumed=self.resumed,
            memory=self._memory.stop(),
            workers=self.workers,
            traffic=self.traffic,
            spill=self.spill,
            rows_in=self.rows_in,
            rows_set_aside=self.gate.set_aside if checked else None,
            rows_out=manifest.rows.written if manifest else None,
            gate=self.gate,
            warnings=[note for note in self.warnings if note not in failures],
            profile=profile,
            profile_is_partial=PROFILE_FILE not in results,
            data_docs=result_page(site),
        )
        (folder / REPORT_FILE).write_text(render_report(facts), "utf-8", "backslashreplace")

    def _build_site(self, folder: Path, results: Mapping[str, Path]) -> None:
        if self.gate.outcomes and results.keys() & {RESULTS_FILE, OUTPUT_RESULTS_FILE}:
            shutil.rmtree(folder / DATA_DOCS_FOLDER, ignore_errors=True)  # an earlier attempt's
            folder.mkdir(parents=True, exist_ok=True)
            build_data_docs(self.name, results, self.gate, folder / DATA_DOCS_FOLDER)

    def _column_profile(self, results: Mapping[str, Path]) -> Profile | None:
        if PROFILE_FILE in results:
            return Profile.load(results[PROFILE_FILE].parent)
        return profile_of(self.first_rows()) if self.first_rows else None

    @contextmanager
    def _warning_instead_of_error(self) -> Iterator[None]:
        """A report must neither fail a run that has published, nor hide why one has not."""
        try:
            yield
        except Exception as error:
            self._reporter.warn(redact(f"The report could not be completed: {error!r}"))


def _reports_of(sink: Sink) -> Path:
    return sink.checkpoints / "reports"


def _append(error: Exception, line: str) -> None:
    if isinstance(error, ConfigError):
        error.problem += f"\n{line}"
        error.args = error.problem, error.key
    elif isinstance(error, SpillflowError):
        error.args = (f"{error}\n{line}",)
    else:
        error.add_note(line)

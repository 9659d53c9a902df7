"""Recording a run as it goes, and leaving its report and Data Docs when it ends."""

from __future__ import annotations

import datetime as dt
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from spillflow.config.secrets import redact
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.engine import Executor
from spillflow.quality.data_docs import DATA_DOCS_FOLDER, build_data_docs
from spillflow.quality.gate import QUARANTINE_FOLDER
from spillflow.quality.profile import PROFILE_FILE, Profile
from spillflow.quality.results import OUTPUT_RESULTS_FILE, RESULTS_FILE
from spillflow.report.memory import MemoryWatch
from spillflow.report.page import RunFacts, Span, render_report
from spillflow.report.traffic import Traffic, TrafficMeter
from spillflow.sinks.filesystem import files_under, link_or_copy
from spillflow.sinks.manifest import MALFORMED_FOLDER, Manifest

if TYPE_CHECKING:
    from spillflow.pipeline.lifecycle import BaseRun

REPORT_FILE = "report.html"
FAILED_FOLDER = "failed"
FAILURES_FOLDER = "failures"
MOST_FAILURES_KEPT = 20


class Record:
    """Nothing is rendered until the run has published or failed, so publishing never waits."""

    def __init__(self, executor: Executor) -> None:
        self._spans: list[Span] = []
        self._started, self._origin = dt.datetime.now(dt.UTC), time.perf_counter()
        self._meter = TrafficMeter(executor)
        self._memory = MemoryWatch(executor)
        self._timed: Executor | None = executor
        executor.start_timing()
        self.workers: dict[str, dict[str, float]] = {}
        self.traffic: Traffic | None = None
        self.rows_in: int | None = None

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

    def published(
        self, run: BaseRun, manifest: Manifest, results: Mapping[str, Path]
    ) -> str | None:
        """Adds the reports to the published version, and gives the place of the main one.

        `results` are the run's side files.
        """
        destination = run.plan.destination
        folder = destination.checkpoints / "reports"
        shutil.rmtree(destination.home / FAILED_FOLDER, ignore_errors=True)
        with _warning_instead_of_error(run):
            self._write(run, folder, results, manifest, None)
            return f"{destination.attach(manifest, files_under(folder))}/{REPORT_FILE}"
        return None

    def failed(self, run: BaseRun, error: Exception, results: Mapping[str, Path]) -> None:
        """Leaves the results and reports beside the output, and has `error` say where.

        They go in a folder of this run's own. `FAILED_FOLDER` mirrors that until the next run
        ends, and alone has the rows that were set aside, which may be many.
        """
        home = run.plan.destination.home
        latest = home / FAILED_FOLDER
        folder = home / FAILURES_FOLDER / f"{self._started:%Y%m%dT%H%M%S.%f}Z"
        with _warning_instead_of_error(run):
            shutil.rmtree(latest, ignore_errors=True)
            for old in sorted(folder.parent.glob("*Z"), reverse=True)[MOST_FAILURES_KEPT - 1 :]:
                shutil.rmtree(old, ignore_errors=True)
            for name, path in results.items():
                if name in (RESULTS_FILE, OUTPUT_RESULTS_FILE, PROFILE_FILE):
                    link_or_copy(path, folder / name)
                elif name.startswith((f"{QUARANTINE_FOLDER}/", f"{MALFORMED_FOLDER}/")):
                    link_or_copy(path, latest / name)
            ours = isinstance(error, SpillflowError)
            self._write(run, folder, results, None, str(error) if ours else repr(error))
            where = f"The report is {folder / REPORT_FILE}"
            if (folder / DATA_DOCS_FOLDER).exists():
                where += ", with the results and Data Docs beside it"
            _append(error, where + ".")
            for name, path in files_under(folder).items():
                link_or_copy(path, latest / name)

    def _write(
        self,
        run: BaseRun,
        folder: Path,
        results: Mapping[str, Path],
        manifest: Manifest | None,
        error: str | None,
    ) -> None:
        self.stop()
        name, site = run.plan.pipeline.config.name, folder / DATA_DOCS_FOLDER
        folder.mkdir(parents=True, exist_ok=True)
        if run.gate.outcomes and results.keys() & {RESULTS_FILE, OUTPUT_RESULTS_FILE}:
            with _warning_instead_of_error(run):
                build_data_docs(name, results, run.gate, site)
        failures = set(run.gate.warnings()) - set(run.gate.remarks)
        checked = bool(run.gate.outcomes) or "validate" in run.timings
        facts = RunFacts(
            name=name,
            started=self._started,
            cluster=run.cluster.describe(),
            version=manifest.number if manifest else None,
            error=error,
            nodes=list(run.nodes()),
            spans=self._spans,
            resumed=run.resumed,
            memory=self._memory.stop(),
            workers=self.workers,
            traffic=self.traffic,
            spill=run.spill,
            rows_in=self.rows_in,
            rows_set_aside=run.gate.set_aside if checked else None,
            rows_out=manifest.rows.written if manifest else None,
            gate=run.gate,
            warnings=[note for note in run.notes if note not in failures],
            profile=Profile.load(results[PROFILE_FILE].parent) if PROFILE_FILE in results else None,
            data_docs=f"{site.name}/index.html" if (site / "index.html").exists() else None,
        )
        (folder / REPORT_FILE).write_text(render_report(facts), "utf-8", "backslashreplace")


@contextmanager
def _warning_instead_of_error(run: BaseRun) -> Iterator[None]:
    """A report must neither fail a run that has published, nor hide why one has not."""
    try:
        yield
    except Exception as error:
        run.reporter.warn(redact(f"The report could not be completed: {error!r}"))


def _append(error: Exception, line: str) -> None:
    if isinstance(error, ConfigError):
        error.problem += f"\n{line}"
        error.args = error.problem, error.key
    elif isinstance(error, SpillflowError):
        error.args = (f"{error}\n{line}",)
    else:
        error.add_note(line)

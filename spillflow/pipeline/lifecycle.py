"""What every run does around its stages: recording, resuming, publishing and reporting."""

import dataclasses
import datetime as dt
import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from spillflow.config.load import Pipeline
from spillflow.config.secrets import redact
from spillflow.core.errors import InputError
from spillflow.core.threads import map_meanwhile
from spillflow.core.urls import display_path
from spillflow.core.version import __version__
from spillflow.pipeline.base import RunPlan
from spillflow.pipeline.checkpoints import Checkpoints
from spillflow.pipeline.identity import describe_input, source_roots
from spillflow.pipeline.shared_storage import handover_for, require_shared_storage
from spillflow.quality.gate import SIDE, GateReport
from spillflow.report.page import Node
from spillflow.report.progress import Reporter
from spillflow.report.record import RunRecorder
from spillflow.report.summary import RunSummary
from spillflow.runtime import Runtime
from spillflow.sinks.filesystem import files_under
from spillflow.sinks.manifest import InputRecord, Manifest, new_version
from spillflow.sinks.write import WriteResult
from spillflow.sources import SourceFile

_T = TypeVar("_T")
_P = ParamSpec("_P")
_R = TypeVar("_R", bound="BaseRun")
STAGES = ("ingest", "validate", "transform", "export")


def recovering(stage: Callable[Concatenate[_R, _P], _T]) -> Callable[Concatenate[_R, _P], _T]:
    """Has a stage that ran out of memory start over, after the earlier ones have resumed."""

    @functools.wraps(stage)
    def attempt(run: _R, /, *args: _P.args, **options: _P.kwargs) -> _T:
        def start_over(reason: str) -> None:
            run.drop_data()
            run.record.warn([reason])
            for earlier in STAGES[: STAGES.index(stage.__name__)]:
                getattr(run, earlier)()

        return run.runtime.recovering(lambda: stage(run, *args, **options), start_over)

    return attempt


class HasPipeline(Protocol):
    """Any plan."""

    @property
    def pipeline(self) -> Pipeline:
        """What it is the plan of."""


class Stages(Protocol):
    """A run, as a flow's tasks see it."""

    @property
    def plan(self) -> HasPipeline:
        """What it carries out."""

    @property
    def record(self) -> RunRecorder:
        """What has happened so far."""

    def ingest(self) -> None:
        """The first stage."""

    def validate(self) -> None:
        """The second."""

    def transform(self) -> None:
        """The third."""

    def export(self) -> Manifest:
        """The last."""


class BaseRun(ABC):
    """A plan being carried out, under its destination's lock. Data stays on the workers.

    Each stage may be called again after it has failed.
    """

    def __init__(self, plan: RunPlan, runtime: Runtime, reporter: Reporter) -> None:
        self.plan, self.runtime, self.reporter = plan, runtime, reporter
        self.executor = runtime.executor
        self._checkpoints = Checkpoints(plan.destination.checkpoints, plan.fingerprint)
        self._handover = handover_for(plan)
        self._offers: list[Manifest] = []
        self._written: Manifest | None = None
        self._published: Manifest | None = None
        self._described: dict[tuple[str, ...], Callable[[], list[InputRecord]]] = {}
        self.record = RunRecorder(plan.pipeline.config.name, runtime, reporter, self.diagram)
        self.executor.spill_usage()

    @contextmanager
    def recorded(self) -> Iterator[None]:
        """Spans the run. If it fails, its report goes beside the output, and the error says so."""
        try:
            yield
        except Exception as error:
            if self._published is None:
                self.record.failed(self.plan.destination.home, error, self._results())
                with suppress(Exception):  # The next run that publishes deletes them.
                    self._handover.discard(published=False)
            raise
        finally:
            self.record.stop()

    @abstractmethod
    def ingest(self) -> None:
        """Has the workers read as much of the source as is worth keeping."""

    @abstractmethod
    def validate(self) -> None:
        """Checks all of the source. Raises `QualityError` if the gate is closed."""

    @abstractmethod
    def transform(self) -> None:
        """Does whatever of the steps cannot wait until the output is written."""

    @property
    def is_published(self) -> bool:
        """Whether readers see its version."""
        return self._published is not None

    @recovering
    def export(self, publish: bool = True) -> Manifest:
        """Has the workers write the output, and publishes it, unless a later call is to."""
        plan, destination = self.plan, self.plan.destination
        if self._written is None:
            if self._offers:
                destination.recover()
            history = destination.history()
            for offer in self._offers:
                # An earlier attempt may have failed only after its commit, and rows go in once.
                if offer.version in history.published:
                    self._published = offer
                    return offer
            self.record.prepare(destination, self._results())
            with self._discarding_on_error():
                self._written = self._write_version(new_version(history.next_number))
        if not publish:
            return self._written
        manifest, self._written = self._written, None
        self._offers.append(manifest)
        with self._discarding_on_error(), self.record.stage("publish"):
            destination.publish(manifest, self._side_files(manifest), plan.current)
        self._published = manifest
        self.record.warn(destination.remarks)
        return manifest

    def _write_version(self, version: str) -> Manifest:
        self.plan.destination.begin(version)
        with self._stage("export"):
            written = self._write(version)
        self.record.spill = self.executor.spill_usage()
        return self._manifest(version, written)

    @contextmanager
    def _discarding_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._recover()
            raise

    def _recover(self) -> None:
        with suppress(Exception):  # The next run does the same, and the first error says more.
            self.plan.destination.recover()

    def discard_written(self) -> None:
        """Deletes what `export` has written and not yet published."""
        if self._written is not None:
            self._written = None
            self._recover()

    def finish(self) -> RunSummary:
        """After publishing: frees the workers, reports, and deletes what is no longer needed."""
        assert self._published is not None
        self.record.stop()
        self.drop_data()
        self.record.published(self.plan.destination, self._published, self._results())
        self.plan.destination.drop_checkpoints()
        try:
            self.plan.destination.prune()
            self._handover.discard(published=True)
        except Exception as error:
            self.record.warn(
                [redact(f"Old versions could not be deleted, and stay for now: {error}")]
            )
        sink = self.plan.destination
        summary = RunSummary.of_run(self.record, self._published, sink.path)
        return summary.model_copy(update={"quarantine": sink.quarantine_place()})

    @abstractmethod
    def diagram(self) -> Iterator[Node]:
        """The boxes of the pipeline's graph in the report."""

    @abstractmethod
    def _write(self, version: str) -> WriteResult:
        """Has the workers write that version's files, where no reader sees them yet."""

    @abstractmethod
    def _manifest(self, version: str, written: WriteResult) -> Manifest: ...

    @abstractmethod
    def drop_data(self) -> None:
        """Lets go of all that the workers hold for this run."""

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        with self.record.stage(name), self._handover.in_use():
            yield
        self.record.warn(self.executor.notes())
        self.record.timings[name] = round(time.perf_counter() - started, 3)

    def _begin_ingest(self) -> Path:
        folder = self._checkpoints.begin("ingest")
        if self.plan.cluster is None:
            with self.plan.pipeline.located():
                require_shared_storage(folder, self.executor, self._needing_shared_folder())
        return folder

    def _needing_shared_folder(self) -> list[str]:
        """What in this run has the workers use its work folder itself, and not the handover."""
        return [] if self.plan.destination.handover_url else ["an output that is not on a store"]

    def _resume(self, stage: str) -> dict[str, object] | None:
        saved = self._checkpoints.result(stage)
        if saved is not None:
            self.record.resumed.append(stage)
            self.reporter.say(f"Resuming: an earlier attempt finished `{stage}` on the same data.")
        return saved

    def _pass_gate(
        self,
        stage: str,
        check: Callable[[Path], GateReport],
        merge: Callable[[GateReport, GateReport], GateReport] | None = None,
    ) -> None:
        """Enforces what `check` finds in the stage's folder, or what it found in an earlier try."""
        if (saved := self._resume(stage)) is None:
            saved = check(self._checkpoints.begin(stage)).model_dump()
            self._checkpoints.finish(stage, saved)
        report = GateReport.model_validate(saved)
        merge = merge or GateReport.extended
        self.record.gate = report if stage == "validate" else merge(self.record.gate, report)
        self.record.gate.enforce()
        self.record.warn(self.record.gate.warnings())

    def describe_inputs(self, paths: Sequence[str]) -> None:
        """Begins to sample the files that these paths gave, for the manifest, beside the stages."""
        self._described[tuple(paths)] = self._describing(paths)

    def _describing(self, paths: Sequence[str]) -> Callable[[], list[InputRecord]]:
        roots, destination = source_roots(paths), self.plan.destination
        describe = functools.partial(describe_input, roots=roots, destination=destination)
        return map_meanwhile(describe, self.plan.increment.files)

    def _input_records(
        self, version: str, file_rows: Iterable[int], paths: Sequence[str] = ()
    ) -> list[InputRecord]:
        plan = self.plan
        records = (self._described.pop(tuple(paths), None) or self._describing(paths))()
        return [
            record.model_copy(update={"rows": rows, "version": version, "recipe": plan.recipe})
            for record, rows in zip(records, file_rows, strict=True)
        ]

    def _about(self, version: str) -> dict[str, Any]:
        """The fields of the manifest that tell of the run, and not of its data."""
        plan = self.plan
        return {
            "spillflow_version": __version__,
            "name": plan.pipeline.config.name,
            "overridden": list(plan.pipeline.layers.overrides),
            "version": version,
            "parent": plan.current.version if plan.current else None,
            "created": dt.datetime.now(dt.UTC),
            "backend": self.executor.backend,
            "cluster": dataclasses.asdict(self.runtime.cluster),
            "timings": self.record.timings,
            "spill": self.record.spill,
            "quality": [outcome.model_dump() for outcome in self.record.gate.outcomes],
            "notes": self.record.warnings,
        }

    def _results(self) -> dict[str, Path]:
        """The side files that the stages have left so far."""
        folder = self._checkpoints.folder
        checked = (
            folder(each) / SIDE for each in ("validate", "validate-sources", "validate-output")
        )
        folders = folder("ingest"), *checked, folder("transform")
        return {name: path for each in folders for name, path in files_under(each).items()}

    def _side_files(self, manifest: Manifest) -> dict[str, Path]:
        return self._results()


def require_unchanged(files: Iterable[SourceFile], listed_now: Iterable[SourceFile]) -> None:
    """Raises if any of these files is now listed with another size or stamp."""
    now = {file.path: file for file in listed_now}
    for file in files:
        if now.get(file.path, file) != file:
            raise InputError(f"{display_path(file.path)} changed during the run. Run it again.")

"""What every run does around its stages: recording, resuming, publishing and reporting."""

import dataclasses
import datetime as dt
import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from dask.utils import format_bytes

from spillflow.cluster.spec import ClusterSpec
from spillflow.config.secrets import redact
from spillflow.core.errors import InputError
from spillflow.core.threads import in_parallel
from spillflow.core.urls import shown
from spillflow.core.version import __version__
from spillflow.engine import Executor
from spillflow.memory.ledger import Usage
from spillflow.memory.pressure import OutOfMemoryError
from spillflow.pipeline.base import BasePlan
from spillflow.pipeline.checkpoints import Checkpoints
from spillflow.pipeline.identity import describe_input, source_roots
from spillflow.pipeline.shared import require_shared
from spillflow.quality.gate import SIDE, GateReport
from spillflow.report.page import Node
from spillflow.report.progress import Reporter
from spillflow.report.record import Record
from spillflow.sinks.filesystem import files_under
from spillflow.sinks.manifest import InputRecord, Manifest, new_version
from spillflow.sinks.write import Written
from spillflow.sources import SourceFile

_T = TypeVar("_T")
_R = TypeVar("_R", bound="BaseRun")
_STAGES = ("ingest", "validate", "transform", "export")
_MOST_SPLITS = 4


def splitting(stage: Callable[[_R], _T]) -> Callable[[_R], _T]:
    """Has a stage that ran out of memory start over on partitions of half the size.

    No result depends on partitioning, and the stages before it resume from their checkpoints.
    """

    @functools.wraps(stage)
    def attempt(run: _R) -> _T:
        while True:
            try:
                return stage(run)
            except OutOfMemoryError:
                if not run.split_partitions():
                    raise
            for earlier in _STAGES[: _STAGES.index(stage.__name__)]:
                getattr(run, earlier)()

    return attempt


class BaseRun(ABC):
    """A plan being carried out, under its destination's lock. Data stays on the workers.

    Each stage may be called again after it has failed.
    """

    def __init__(
        self, plan: BasePlan, executor: Executor, cluster: ClusterSpec, reporter: Reporter
    ) -> None:
        self.plan, self.executor, self.cluster, self.reporter = plan, executor, cluster, reporter
        self.timings: dict[str, float] = {}
        self.resumed: list[str] = []
        self.gate = GateReport()
        self.notes: list[str] = []
        self.spill: Usage = {}
        self.report: str | None = None
        self._checkpoints = Checkpoints(plan.destination.checkpoints, plan.fingerprint)
        self._offers: list[Manifest] = []
        self._published: Manifest | None = None
        self.record = Record(executor)
        self._splits = 0
        executor.spill_usage()

    @contextmanager
    def recorded(self) -> Iterator[None]:
        """Spans the run. If it fails, its report goes beside the output, and the error says so."""
        try:
            yield
        except Exception as error:
            if self._published is None:
                self.record.failed(self, error, self._results())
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

    @splitting
    def export(self) -> Manifest:
        """Has the workers write the output, and publishes it."""
        plan, destination = self.plan, self.plan.destination
        if self._offers:
            destination.recover()
        history = destination.history()
        for offer in self._offers:
            # An earlier attempt may have failed only after its commit, and rows go in once.
            if offer.version in history.published:
                self._published = offer
                return offer
        version = new_version(history.next_number)
        try:
            destination.begin(version)
            with self._stage("export"):
                written = self._write(version)
            self.spill = self.executor.spill_usage()
            manifest = self._manifest(version, written)
            self._offers.append(manifest)
            with self.record.stage("publish"):
                destination.publish(manifest, self._side_files(manifest), plan.current)
        except Exception:
            with suppress(Exception):  # The next run does the same, and the first error says more.
                destination.recover()
            raise
        self._published = manifest
        self._warn(destination.remarks)
        return manifest

    def finish(self) -> None:
        """After publishing: frees the workers, reports, and deletes what is no longer needed."""
        assert self._published is not None
        self.record.stop()
        self._drop_data()
        self.report = self.record.published(self, self._published, self._results())
        self.plan.destination.drop_checkpoints()
        try:
            self.plan.destination.prune()
        except Exception as error:
            self._warn([redact(f"Old versions could not be deleted, and stay for now: {error}")])

    def split_partitions(self) -> bool:
        """Halves the partitions and drops what the workers hold, unless that has not helped."""
        if self._splits == _MOST_SPLITS:
            return False
        self._splits += 1
        size = self.executor.part_size = max(1, self._take_part_size() // 2)
        self.executor.cache_size //= 2
        self._drop_data()
        self._warn([f"Memory ran out, so partitions were split to {format_bytes(size)}."])
        return True

    @abstractmethod
    def nodes(self) -> Iterator[Node]:
        """The boxes of the pipeline's graph in the report."""

    @abstractmethod
    def _write(self, version: str) -> Written:
        """Has the workers write that version's files, where no reader sees them yet."""

    @abstractmethod
    def _manifest(self, version: str, written: Written) -> Manifest: ...

    @abstractmethod
    def _drop_data(self) -> None:
        """Lets go of all that the workers hold for this run."""

    @abstractmethod
    def _take_part_size(self) -> int:
        """The size of the partitions so far. From now on, the executor's is what counts."""

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        with self.record.stage(name):
            yield
        self._warn(self.executor.notes())
        self.timings[name] = round(time.perf_counter() - started, 3)

    def _begin_ingest(self) -> Path:
        folder = self._checkpoints.begin("ingest")
        if self.plan.cluster is None:
            with self.plan.pipeline.located():
                require_shared(folder, self.executor)
        return folder

    def _warn(self, messages: Sequence[str]) -> None:
        for message in messages:
            if message not in self.notes:
                self.notes.append(message)
                self.reporter.warn(message)

    def _resume(self, stage: str) -> dict[str, object] | None:
        saved = self._checkpoints.result(stage)
        if saved is not None:
            self.resumed.append(stage)
            self.reporter.say(f"Resuming: an earlier attempt finished `{stage}` on the same data.")
        return saved

    def _pass_gate(self, stage: str, check: Callable[[Path], GateReport]) -> None:
        """Enforces what `check` finds in the stage's folder, or what it found in an earlier try."""
        if (saved := self._resume(stage)) is None:
            saved = check(self._checkpoints.begin(stage)).model_dump()
            self._checkpoints.finish(stage, saved)
        report = GateReport.model_validate(saved)
        self.gate = report if stage == "validate" else self.gate.extended(report)
        self.gate.enforce()
        self._warn(self.gate.warnings())

    def _input_records(
        self, version: str, file_rows: Iterable[int], paths: Sequence[str] = ()
    ) -> list[InputRecord]:
        plan = self.plan
        describe = functools.partial(
            describe_input, roots=source_roots(paths), destination=plan.destination
        )
        records = in_parallel(describe, plan.increment.files)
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
            "cluster": dataclasses.asdict(self.cluster),
            "timings": self.timings,
            "spill": self.spill,
            "quality": [outcome.model_dump() for outcome in self.gate.outcomes],
            "notes": self.notes,
        }

    def _results(self) -> dict[str, Path]:
        """The side files that the stages have left so far."""
        folder = self._checkpoints.folder
        checked = folder("validate") / SIDE, folder("validate-output") / SIDE
        folders = folder("ingest"), *checked, folder("transform")
        return {name: path for each in folders for name, path in files_under(each).items()}

    def _side_files(self, manifest: Manifest) -> dict[str, Path]:
        return self._results()


def require_unchanged(files: Iterable[SourceFile], listed_now: Iterable[SourceFile]) -> None:
    """Raises if any of these files is now listed with another size or stamp."""
    now = {file.path: file for file in listed_now}
    for file in files:
        if now.get(file.path, file) != file:
            raise InputError(f"{shown(file.path)} changed during the run. Run it again.")

"""The four stages of one run. Each may be called again after it has failed."""

import dataclasses
import datetime as dt
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from dask.utils import format_bytes

from spillflow.cluster.spec import ClusterSpec
from spillflow.engine import Executor, Table
from spillflow.engine.shuffle import shuffled
from spillflow.errors import InputError
from spillflow.formats import schema_to_json
from spillflow.io import Opened, list_files
from spillflow.io.base import project
from spillflow.io.files import shown
from spillflow.memory.ledger import Usage
from spillflow.memory.pressure import OutOfMemoryError
from spillflow.pipeline.checkpoints import Checkpoints
from spillflow.pipeline.increment import relative_to_output
from spillflow.pipeline.plan import Plan, Work
from spillflow.pipeline.pushdown import columns_to_read, predicates_to_push
from spillflow.pipeline.shared import require_shared
from spillflow.publish.destination import Destination, files_under, link_or_copy
from spillflow.publish.manifest import (
    MALFORMED_FOLDER,
    STATE_FOLDER,
    InputRecord,
    Manifest,
    RowCounts,
    new_version,
)
from spillflow.publish.write import Written, write_table
from spillflow.quality.gate import NUMBERS, QUARANTINE_FOLDER, SIDE, Gate, GateReport
from spillflow.quality.quarantine import Origins, without
from spillflow.report.progress import Reporter
from spillflow.report.record import Record
from spillflow.version import __version__
from spillflow.workflow import fit, load_fitted, save_fitted

_T = TypeVar("_T")
_STAGES = ("ingest", "validate", "transform", "export")
_MOST_SPLITS = 4


def _splitting(stage: Callable[["Run"], _T]) -> Callable[["Run"], _T]:
    """Has a stage that ran out of memory start over on partitions of half the size.

    No result depends on partitioning, and the stages before it resume from their checkpoints.
    """

    @functools.wraps(stage)
    def attempt(run: "Run") -> _T:
        while True:
            try:
                return stage(run)
            except OutOfMemoryError:
                if not run.split_partitions():
                    raise
            for earlier in _STAGES[: _STAGES.index(stage.__name__)]:
                getattr(run, earlier)()

    return attempt


class Run:
    """A plan being carried out, under its destination's lock. Data stays on the workers."""

    def __init__(
        self, plan: Plan, work: Work, executor: Executor, cluster: ClusterSpec, reporter: Reporter
    ) -> None:
        self.plan, self.work, self.executor = plan, work, executor
        self.cluster, self.reporter = cluster, reporter
        self.timings: dict[str, float] = {}
        self.resumed: list[str] = []
        self.gate = GateReport()
        self.notes: list[str] = []
        self._checkpoints = Checkpoints(plan.destination.checkpoints, plan.fingerprint)
        self._opened: Opened
        self._further: dict[str, Opened] = {}
        self._table: Table
        self._output: Table
        self._offered: Manifest | None = None
        self._published: Manifest | None = None
        self.report: str | None = None
        self._warn(plan.warnings(work))
        self._record = Record(executor)
        self._splits = 0
        self.spill: Usage = {}
        executor.spill_usage()

    @contextmanager
    def recorded(self) -> Iterator[None]:
        """Spans the run. If it fails, its report goes beside the output, and the error says so."""
        try:
            yield
        except Exception as error:
            if self._published is None:
                self._record.failed(self, error, self._results())
            raise
        finally:
            self._record.memory.stop()

    @_splitting
    def ingest(self) -> None:
        """Confirms the schema, and decodes as much of the source as the workers can keep."""
        with self._stage("ingest"):
            plan, folder = self.plan, self._checkpoints.begin("ingest")
            if plan.cluster is None:
                with plan.pipeline.located():
                    require_shared(folder, self.executor)
            scan, config = plan.scan, plan.config
            # A guessed schema may yet gain columns, so it is narrowed only once it is confirmed.
            self._opened = opened = scan.open(
                self.executor,
                None if scan.provisional else columns_to_read(config, self.work, scan.schema),
                str(folder / MALFORMED_FOLDER),
                predicates_to_push(config, self.work, scan.schema),
            )
            self._further = {name: each.open(self.executor) for name, each in plan.further.items()}
            self._record.rows_in = sum(opened.file_rows) + opened.malformed_rows
            self._record.malformed = opened.malformed_rows
            for guess in opened.guesses:
                self.reporter.say(guess)
            schema = opened.source_schema
            further = {name: each.table.schema for name, each in self._further.items()}
            if schema != scan.schema or further:
                self.work = plan.bind(schema, further)
            columns = columns_to_read(config, self.work, schema)
            table = Table(project(schema, columns), opened.table.parts)
            self._table = table.cached(self.executor, "Reading")

    @_splitting
    def validate(self) -> None:
        """Checks every row. Raises `QualityError` if the gate is closed."""
        with self._stage("validate"):
            folder = self._checkpoints.folder("validate")
            if (saved := self._resume("validate")) is not None:
                self.gate = GateReport.model_validate(saved)
            else:
                self._checkpoints.begin("validate")
                plan, opened = self.plan, self._opened
                paths = [shown(file.path) for file in plan.increment.files]
                origins, last = Origins.of(paths, opened.file_rows), None
                if self.work.drifts and plan.current is not None:
                    last = plan.destination.side_folder(plan.current)
                self.gate = self._checker.check_source(
                    self._table, origins, opened.malformed_rows, last, folder
                )
                self._checkpoints.finish("validate", self.gate.model_dump())
            self.gate.enforce()
            self._warn(self.gate.warnings())
            self._table = without(self._table, folder / NUMBERS)

    @_splitting
    def transform(self) -> None:
        """Fits the steps, or loads their state. Rows are transformed as they are written."""
        with self._stage("transform"):
            program, given = self.work.program, self.plan.state
            folder = self._checkpoints.folder("transform") / STATE_FOLDER
            further = {name: each.table for name, each in self._further.items()}
            if given is not None:
                self._checkpoints.begin("transform")
                for name, path in files_under(given).items():
                    link_or_copy(path, folder / name)
                fitted = load_fitted(program, self.executor, folder, further, reused=True)
            elif self._resume("transform") is not None:
                fitted = load_fitted(program, self.executor, folder, further)
            else:
                self._checkpoints.begin("transform")
                fitted = fit(program, self._table, self.executor, further)
                save_fitted(fitted, self.executor, folder)
                self._checkpoints.finish("transform", {})
            self._output = fitted.transform(self._table, self.executor)
            if self._checker.checks_output:
                self._validate_output()

    @property
    def _checker(self) -> Gate:
        config, work = self.plan.config, self.work
        return Gate(config.name, config.validation, work.rules, work.drifts, self.executor)

    def _validate_output(self) -> None:
        if (saved := self._resume("validate-output")) is None:
            folder = self._checkpoints.begin("validate-output")
            saved = self._checker.check_output(self._output, folder).model_dump()
            self._checkpoints.finish("validate-output", saved)
        self.gate = self.gate.extended(GateReport.model_validate(saved))
        self.gate.enforce()
        self._warn(self.gate.warnings())

    @_splitting
    def export(self) -> Manifest:
        """Has the workers write the rows, and publishes them."""
        plan, destination = self.plan, self.plan.destination
        if self._offered is not None and _is_current(self._offered, destination):
            # The last attempt failed only after its commit, and rows must not go in twice.
            destination.tidy()
            self._published = self._offered
            return self._offered
        known = [*destination.earlier(), *filter(None, [plan.current])]
        version = new_version(max((manifest.number for manifest in known), default=0) + 1)
        try:
            with self._stage("export"):
                output, seed = self._output, plan.config.export.shuffle_seed
                if seed is not None:
                    output = shuffled(output, self.executor, seed)
                folder, prefix = destination.data_folder(version), f"part-{version}"
                layout = destination.layout(output.schema)
                written = write_table(output, self.executor, folder, prefix, layout)
                self._require_unchanged_inputs()
            self.spill = self.executor.spill_usage()
            manifest = self._offered = self._manifest(version, written)
            with self._record.stage("publish"):
                destination.publish(manifest, self._side_files(manifest))
            self._published = manifest
        except Exception:
            destination.tidy()
            raise
        return manifest

    def finish(self) -> None:
        """After publishing: frees the workers, reports, and deletes what is no longer needed."""
        assert self._published is not None
        self._record.memory.stop()
        del self._table, self._output
        self.report = self._record.published(self, self._published, self._results())
        self.plan.destination.drop_checkpoints()
        self.plan.destination.prune()

    def split_partitions(self) -> bool:
        """Halves the partitions and drops what the workers hold, unless that has not helped."""
        if self._splits == _MOST_SPLITS:
            return False
        self._splits += 1
        scan, executor = self.plan.scan, self.executor
        size = min(scan.source.part_size or executor.part_size, scan.decoded_bytes)
        executor.part_size = max(1, size // 2)
        executor.cache_size //= 2
        scan.source = scan.source.model_copy(update={"part_size": None})
        for held in ("_table", "_output"):
            vars(self).pop(held, None)
        self._warn([f"Memory ran out, so partitions were split to {format_bytes(size // 2)}."])
        return True

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        with self._record.stage(name):
            yield
        self._warn(self.executor.notes())
        self.timings[name] = round(time.perf_counter() - started, 3)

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

    def _require_unchanged_inputs(self) -> None:
        """Partitions that were not kept are read in each pass, and must have been the same."""
        sources = [self.plan.config.source, *self.plan.config.sources.values()]
        now = {file.path: file for source in sources for file in list_files(source)}
        further = (file for each in self.plan.further.values() for file in each.files)
        for file in (*self.plan.increment.files, *further):
            if now.get(file.path, file) != file:
                raise InputError(f"{shown(file.path)} changed during the run. Run it again.")

    def _manifest(self, version: str, written: Written) -> Manifest:
        plan, opened = self.plan, self._opened
        inputs = [
            InputRecord(
                path=shown(file.path),
                relative=relative_to_output(file.path, plan.destination),
                size=file.size,
                stamp=file.stamp,
                rows=rows,
                version=version,
                recipe=plan.recipe,
            )
            for file, rows in zip(plan.increment.files, opened.file_rows, strict=True)
        ]
        files = [file.model_copy(update={"version": version}) for file in written.files]
        replace = plan.config.export.mode == "replace_partitions"
        all_inputs, all_files = plan.increment.merged(inputs, files, replace)
        numbered = sum(opened.file_rows)
        config = plan.config.model_dump(mode="json", by_alias=True)
        config["source"]["path"] = [shown(path) for path in plan.config.source.paths]
        further = {}
        for name, each in plan.further.items():
            config["sources"][name]["path"] = [shown(path) for path in each.source.paths]
            further[name] = [
                {"path": shown(file.path), "size": file.size, "stamp": file.stamp, "rows": rows}
                for file, rows in zip(each.files, self._further[name].file_rows, strict=True)
            ]
        return Manifest(
            spillflow_version=__version__,
            name=plan.config.name,
            version=version,
            parent=plan.current.version if plan.current else None,
            created=dt.datetime.now(dt.UTC),
            backend=self.executor.backend,
            cluster=dataclasses.asdict(self.cluster),
            config=config,
            inputs=all_inputs,
            further_inputs=further,
            files=all_files,
            rows=RowCounts(
                read=numbered + opened.malformed_rows,
                quarantined=self.gate.quarantined + opened.malformed_rows,
                malformed=opened.malformed_rows,
                passed=numbered - self.gate.quarantined,
                written=sum(file.rows for file in files),
            ),
            source_schema=schema_to_json(opened.source_schema),
            output_schema=schema_to_json(self._output.schema),
            timings=self.timings,
            spill=self.spill,
            quality=[outcome.model_dump() for outcome in self.gate.outcomes],
            # Steps before a sort, join or shuffle have run in other tasks than those that write.
            unseen=_unseen_shares(self.executor.counts()) | _unseen_shares(written.counts),
            notes=self.notes,
        )

    def _results(self) -> dict[str, Path]:
        """The side files that the stages have left so far."""
        folder = self._checkpoints.folder
        checked = folder("validate") / SIDE, folder("validate-output") / SIDE
        folders = folder("ingest"), *checked, folder("transform")
        return {name: path for each in folders for name, path in files_under(each).items()}

    def _side_files(self, manifest: Manifest) -> dict[str, Path]:
        """This run's results and state, and the rows set aside from every published input."""
        side: dict[str, Path] = {}
        for name, path in self._results().items():
            kind, _, file = name.partition("/")
            set_aside = kind in (QUARANTINE_FOLDER, MALFORMED_FOLDER)
            side[f"{kind}/{manifest.version}.{file}" if set_aside else name] = path
        if self.plan.current is not None and self.plan.increment.kept_inputs:
            live = {record.version for record in manifest.inputs}
            published = self.plan.destination.side_folder(self.plan.current)
            for kind in (QUARANTINE_FOLDER, MALFORMED_FOLDER):
                for name, path in files_under(published / kind).items():
                    if name.partition(".")[0] in live:
                        side[f"{kind}/{name}"] = path
        return side


def _is_current(manifest: Manifest, destination: Destination) -> bool:
    current = destination.current()
    return current is not None and current.version == manifest.version


def _unseen_shares(counts: Counter[tuple[str, ...]]) -> dict[str, float]:
    names = (key[1] for key, count in counts.items() if key[0] == "values" and count)
    return {name: counts["unseen", name] / counts["values", name] for name in sorted(names)}

"""The four stages of a run over tables."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from spillflow.config.source import SourceConfig
from spillflow.core.formats import schema_to_json
from spillflow.core.urls import display_path, is_url
from spillflow.pipeline.diagram import table_nodes
from spillflow.pipeline.export import Export, Exporter
from spillflow.pipeline.feeds import positions_after
from spillflow.pipeline.lifecycle import BaseRun, recovering, require_unchanged
from spillflow.pipeline.lineage import origin_key
from spillflow.pipeline.overlap import require_separate_partitions
from spillflow.pipeline.shrinkage import shrinkage_warnings
from spillflow.pipeline.side_gates import (
    check_side_sources,
    drop_side_quarantine,
    with_side_outcomes,
)
from spillflow.pipeline.table_plan import TableRunPlan
from spillflow.plan.nodes import MAIN, side
from spillflow.quality.gate import NUMBERS, QUARANTINE_FOLDER, GateReport
from spillflow.quality.quarantine import RowProvenance, drop_quarantined
from spillflow.report.page import Node
from spillflow.report.progress import Reporter
from spillflow.runtime import Execution, FittedState, Runtime
from spillflow.runtime.growth import grow_saved
from spillflow.runtime.saved import SavedState, save_state
from spillflow.sinks.filesystem import files_under, link_or_copy
from spillflow.sinks.keys import KEYED_MODES
from spillflow.sinks.manifest import (
    FORMAT_VERSION,
    MALFORMED_FOLDER,
    STATE_FOLDER,
    Manifest,
    RowCounts,
    version_of,
)
from spillflow.sinks.write import WriteResult
from spillflow.sources import OpenedSource, SourceFile, list_files
from spillflow.sources.files import local_files

_LATER_CHECKPOINTS = ("validate", "validate-sources", "validate-output", "transform")


class TableRun(BaseRun):
    """The stages over tables.

    A `leader` is the run of another output, which reads the same rows and is a stage ahead. What
    that has read, checked and computed is not done again.
    """

    plan: TableRunPlan
    leader: "TableRun | None" = None

    def __init__(self, plan: TableRunPlan, runtime: Runtime, reporter: Reporter) -> None:
        self._query = plan.query
        super().__init__(plan, runtime, reporter)
        self._execution: Execution
        self._export: Export
        self.record.warn(plan.warnings())

    @property
    def _opened(self) -> OpenedSource:
        return self._execution.opened[MAIN]

    @recovering
    def ingest(self) -> None:
        """Confirms the schema, and decodes as much of the source as the workers can keep."""
        with self._stage("ingest"), self.executor.loading():
            plan, folder = self.plan, self._begin_ingest()
            if not all(source.repeatable for source in plan.sources.values()):
                for stage in _LATER_CHECKPOINTS:  # What they found is of other rows.
                    self._checkpoints.begin(stage)
            self._execution = execution = Execution(plan.query, self.executor, plan.sources)
            beside = self._leading_execution()
            if self.leader and beside:
                _link_files(self.leader._checkpoints.folder("ingest"), folder)
            execution.scan(plan.bind, malformed=str(folder / MALFORMED_FOLDER), beside=beside)
            self._query, opened = execution.plan, self._opened
            self.record.rows_in = sum(opened.file_rows) + opened.malformed_rows
            for guess in opened.guesses:
                self.reporter.say(guess)

    def _needing_shared_folder(self) -> list[str]:
        sets_aside = self.plan.config.source.on_malformed == "quarantine"
        return [*super()._needing_shared_folder(), *["`on_malformed: quarantine`"] * sets_aside]

    def _leading_execution(self) -> Execution | None:
        """The leader's, unless this run needs a column that it has not read."""
        theirs: Execution | None = vars(self.leader).get("_execution") if self.leader else None
        if theirs and self.plan.query.branch and theirs.plan.branch:
            confirmed = self.plan.bind({MAIN: theirs.opened[MAIN].source_schema})
            if set(confirmed.source_columns) <= set(theirs.plan.source_columns):
                return theirs
        self.leader = None
        return None

    @recovering
    def validate(self) -> None:
        """Checks every row. Raises `QualityError` if the gate is closed."""
        with self._stage("validate"):
            self._pass_gate("validate", self._check_source)
            if self.record.gate.quarantined:
                numbers = self._checkpoints.folder("validate") / NUMBERS
                self._execution.restrict(
                    functools.partial(drop_quarantined, numbers_folder=numbers)
                )
            if self._execution.plan.side_gates:
                check = functools.partial(check_side_sources, self.plan, self._execution)
                self._pass_gate("validate-sources", check, with_side_outcomes)
                drop_side_quarantine(self._execution, self._checkpoints.folder("validate-sources"))

    def _check_source(self, folder: Path) -> GateReport:
        plan, execution, opened = self.plan, self._execution, self._opened
        gate = execution.plan.gate(of_output=False)
        assert gate is not None
        if (
            self.leader
            and not gate.drifts
            and (found := self.leader._checkpoints.result("validate"))
        ):
            _link_files(self.leader._checkpoints.folder("validate"), folder)
            return GateReport.model_validate(found)
        paths = [display_path(file.path) for file in plan.increment.files]
        last = plan.destination.side_folder(plan.current) if gate.drifts and plan.current else None
        return execution.runner(gate, plan.config.name).check_source(
            execution.table(gate),
            RowProvenance.of(paths, opened.file_rows),
            opened.malformed_rows,
            last,
            folder,
            execution.fitting_in(gate),
        )

    @recovering
    def transform(self) -> None:
        """Fits the steps, or loads their state. Rows are transformed as they are written."""
        with self._stage("transform"):
            execution = self._execution
            self._fit_or_load(self._checkpoints.folder("transform") / STATE_FOLDER)
            for boundary in self.plan.increment.boundaries:
                row = sum(self._opened.file_rows[:boundary])
                require_separate_partitions(execution, row, self.plan.config.export.partition_by)
            if theirs := self._sharing_execution():
                execution.borrow(theirs)
            output = execution.output
            if (gate := execution.plan.gate(of_output=True)) is not None:
                runner = execution.runner(gate, self.plan.config.name)
                self._pass_gate("validate-output", functools.partial(runner.check_output, output))

    def _sharing_execution(self) -> Execution | None:
        """The leader's, if the shared steps give the same rows there. Saved state may differ."""
        theirs: Execution | None = vars(self.leader).get("_execution") if self.leader else None
        if self.leader is None or theirs is None or self.plan.increment.boundaries:
            return None
        steps = self.plan.pipeline.shared_steps
        fitted = any(call.key.step < steps for call in self._execution.plan.fitted_calls)
        return None if fitted and (self.plan.saved or self.leader.plan.saved) else theirs

    def _fit_or_load(self, folder: Path) -> None:
        execution, given = self._execution, self.plan.saved
        if given is not None:
            self._checkpoints.begin("transform")
            _link_files(given.folder, folder)
            execution.use_state(*SavedState.read(folder).load(execution.plan, self.executor))
            for growth in grow_saved(execution, folder):
                self.reporter.say(str(growth))
            execution.use_state(execution.plan, execution.state.for_other_rows())
        elif self._resume("transform") is not None:
            execution.use_state(*SavedState.read(folder).load(execution.plan, self.executor))
        else:
            self._checkpoints.begin("transform")
            if theirs := self._sharing_execution():
                state = theirs.state_before_branch()
                execution.use_state(execution.plan.refined(state.params), state)
                execution.borrow(theirs)
            else:
                execution.use_state(execution.plan, FittedState())  # without an earlier attempt's
            execution.fit()
            save_state(execution.plan, execution.state, self.executor, folder)
            self._checkpoints.finish("transform", {})

    def _write(self, version: str) -> WriteResult:
        scratch = self._checkpoints.begin("export")
        self._export = Exporter(self.plan, self._execution, version, scratch).write()
        self._require_unchanged_inputs()
        return self._export.new

    def diagram(self) -> Iterator[Node]:
        return table_nodes(self.plan, self._query, self.record.gate)

    def drop_data(self) -> None:
        vars(self).pop("_execution", None)
        self.leader = None

    def _require_unchanged_inputs(self) -> None:
        """Partitions that were not kept are read in each pass, and must have been the same.

        A table's files never change, and a database is read only once.
        """
        config, sides = self.plan.config, self.plan.side_sources
        scans = [(config.source, self.plan.source), *((config.sources[n], sides[n]) for n in sides)]
        for source, scan in scans:
            files = [file for file in scan.files if scan.repeatable and not file.log_entry]
            require_unchanged(files, _as_they_are_now(source, files))

    def _manifest(self, version: str, written: WriteResult) -> Manifest:
        plan, opened = self.plan, self._opened
        inputs = self._input_records(version, opened.file_rows, plan.source.source.paths)
        export, feed, mode = self._export, plan.increment.feed, plan.config.export.mode
        if feed is not None and not feed.has_plain_inputs:
            inputs = [each.model_copy(update={"feed": feed.key}) for each in inputs]
        increment = dataclasses.replace(plan.increment, kept_files=export.kept)
        all_inputs, all_files = increment.merged(
            inputs, written.files, mode == "replace_partitions"
        )
        if export.changes:
            self.reporter.say(_describe_changes(export.changes))
        # A merge that deletes rows, or moves them between partitions, does as it was asked.
        if plan.current is not None and not (mode in KEYED_MODES and plan.increment.kept_files):
            self.record.warn(shrinkage_warnings(plan.current, all_files, mode))
        known, keys = plan.increment.origins, (origin_key(each.path) for each in all_inputs)
        numbered = sum(opened.file_rows)
        config = plan.config.model_dump(mode="json", by_alias=True)
        config["source"]["path"] = [display_path(path) for path in plan.config.source.paths]
        sides = {}
        for name, each in plan.side_sources.items():
            read = self._execution.opened.get(side(name))
            config["sources"][name]["path"] = [display_path(path) for path in each.source.paths]
            sides[name] = [
                {
                    "path": display_path(file.path),
                    "size": file.size,
                    "stamp": file.stamp,
                    "rows": rows,
                }
                for file, rows in zip_longest(each.files, read.file_rows if read else ())
            ]
        moved = any(file.compacted_from and version_of(file.path) for file in all_files)
        return Manifest(
            **self._about(version),
            format_version=FORMAT_VERSION if moved or mode in KEYED_MODES else 1,
            config=config,
            positions=positions_after(increment, opened.position),
            changes=dict(export.changes),
            inputs=all_inputs,
            origins={key: list(known[key]) for key in keys if key in known},
            further_inputs=sides,
            files=all_files,
            rows=RowCounts(
                read=numbered + opened.malformed_rows,
                quarantined=self.record.gate.quarantined + opened.malformed_rows,
                malformed=opened.malformed_rows,
                passed=numbered - self.record.gate.quarantined,
                written=export.rows,
            ),
            source_schema=schema_to_json(opened.source_schema),
            output_schema=schema_to_json(plan.stored_schema(self._execution.output.schema)),
            # Steps before a sort, join or shuffle have run in other tasks than those that write.
            unseen=_unseen_shares(self.executor.counts()) | _unseen_shares(written.counts),
        )

    def _side_files(self, manifest: Manifest) -> dict[str, Path]:
        """This run's results and state, and the rows set aside from every published input."""
        side = dict(self._export.side_files)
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


def _link_files(source: Path, target: Path) -> None:
    for name, path in files_under(source).items():
        link_or_copy(path, target / name)


def _as_they_are_now(source: SourceConfig, files: Sequence[SourceFile]) -> list[SourceFile]:
    """A store is listed again, since a request for each file would take longer."""
    if any(is_url(file.path) for file in files):
        return list_files(source)
    return local_files([file.path for file in files])


def _describe_changes(changes: Mapping[str, int]) -> str:
    rows = ", ".join(
        f"{changes.get(each, 0):,} {each}" for each in ("inserted", "updated", "deleted")
    )
    return f"Rows: {rows}. Files rewritten: {changes.get('rewritten_files', 0):,}."


def _unseen_shares(counts: Counter[tuple[str, ...]]) -> dict[str, float]:
    names = (key[1] for key, count in counts.items() if key[0] == "values" and count)
    return {name: counts["unseen", name] / counts["values", name] for name in sorted(names)}

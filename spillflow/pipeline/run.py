"""The four stages of a run over tables."""

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from spillflow.cluster.spec import ClusterSpec
from spillflow.config.source import SourceConfig
from spillflow.core.formats import schema_to_json
from spillflow.core.urls import is_url, shown
from spillflow.engine import Executor, Table
from spillflow.engine.derived import Holding
from spillflow.engine.shuffle import shuffled
from spillflow.pipeline.lifecycle import BaseRun, require_unchanged, splitting
from spillflow.pipeline.lineage import origin_key
from spillflow.pipeline.overlap import require_separate_partitions
from spillflow.pipeline.plan import Plan
from spillflow.pipeline.pushdown import columns_to_read, predicates_to_push
from spillflow.pipeline.shrinkage import shrinkage_warnings
from spillflow.quality.gate import NUMBERS, QUARANTINE_FOLDER, Gate, GateReport
from spillflow.quality.quarantine import Origins, without
from spillflow.report.nodes import table_nodes
from spillflow.report.page import Node
from spillflow.report.progress import Reporter
from spillflow.sinks.filesystem import files_under, link_or_copy
from spillflow.sinks.manifest import (
    MALFORMED_FOLDER,
    STATE_FOLDER,
    Manifest,
    RowCounts,
)
from spillflow.sinks.write import Written, write_table
from spillflow.sources import Opened, SourceFile, list_files
from spillflow.sources.base import project
from spillflow.sources.files import local_file
from spillflow.workflow import fit, load_fitted, save_fitted
from spillflow.workflow.ahead import read_ahead


class Run(BaseRun):
    """The stages over tables."""

    plan: Plan

    def __init__(
        self, plan: Plan, executor: Executor, cluster: ClusterSpec, reporter: Reporter
    ) -> None:
        self.work = plan.work
        super().__init__(plan, executor, cluster, reporter)
        self._opened: Opened
        self._further: dict[str, Opened] = {}
        self._ahead: dict[int, Holding] = {}
        self._table: Table
        self._output: Table
        self._warn(plan.warnings(self.work))

    @splitting
    def ingest(self) -> None:
        """Confirms the schema, and decodes as much of the source as the workers can keep."""
        with self._stage("ingest"), self.executor.loading():
            plan, folder = self.plan, self._begin_ingest()
            scan, config = plan.scan, plan.config
            # A guessed schema may yet gain columns, so it is narrowed only once it is confirmed.
            self._opened = opened = scan.open(
                self.executor,
                None if scan.provisional else columns_to_read(config, self.work, scan.schema),
                str(folder / MALFORMED_FOLDER),
                predicates_to_push(config, self.work, scan.schema),
            )
            self._further = {name: each.open(self.executor) for name, each in plan.further.items()}
            self.record.rows_in = sum(opened.file_rows) + opened.malformed_rows
            for guess in opened.guesses:
                self.reporter.say(guess)
            schema = opened.source_schema
            further = {name: each.table.schema for name, each in self._further.items()}
            if schema != scan.schema or further:
                self.work = plan.bind(schema, further)
            columns = columns_to_read(config, self.work, schema)
            table = Table(project(schema, columns), opened.table.parts)
            room = self.executor.cache_size - table.nbytes
            self._ahead = read_ahead(self.work.program, self.executor, self._further_tables, room)
            self._table = table.cached(self.executor, "Reading")

    @splitting
    def validate(self) -> None:
        """Checks every row. Raises `QualityError` if the gate is closed."""
        with self._stage("validate"):
            self._pass_gate("validate", self._check_source)
            self._table = without(self._table, self._checkpoints.folder("validate") / NUMBERS)

    def _check_source(self, folder: Path) -> GateReport:
        plan, opened = self.plan, self._opened
        paths = [shown(file.path) for file in plan.increment.files]
        origins, last = Origins.of(paths, opened.file_rows), None
        if self.work.drifts and plan.current is not None:
            last = plan.destination.side_folder(plan.current)
        return self._checker.check_source(self._table, origins, opened.malformed_rows, last, folder)

    @splitting
    def transform(self) -> None:
        """Fits the steps, or loads their state. Rows are transformed as they are written."""
        with self._stage("transform"):
            program, given = self.work.program, self.plan.state
            folder = self._checkpoints.folder("transform") / STATE_FOLDER
            further, ahead = self._further_tables, self._ahead
            if given is not None:
                self._checkpoints.begin("transform")
                for name, path in files_under(given).items():
                    link_or_copy(path, folder / name)
                fitted = load_fitted(program, self.executor, folder, further, reused=True)
            elif self._resume("transform") is not None:
                fitted = load_fitted(program, self.executor, folder, further)
            else:
                self._checkpoints.begin("transform")
                fitted = fit(program, self._table, self.executor, further, ahead)
                save_fitted(fitted, self.executor, folder)
                self._checkpoints.finish("transform", {})
            for boundary in self.plan.increment.boundaries:
                require_separate_partitions(
                    self._table,
                    sum(self._opened.file_rows[:boundary]),
                    functools.partial(fitted.transform, executor=self.executor),
                    self.plan.config.export.partition_by,
                    self.executor,
                )
            fitted.ahead = ahead
            self._output = fitted.transform(self._table, self.executor)
            if self._checker.checks_output:
                check = functools.partial(self._checker.check_output, self._output)
                self._pass_gate("validate-output", check)

    @property
    def _further_tables(self) -> dict[str, Table]:
        return {name: each.table for name, each in self._further.items()}

    @property
    def _checker(self) -> Gate:
        config, work = self.plan.config, self.work
        return Gate(config.name, config.validation, work.rules, work.drifts, self.executor)

    @property
    def _written_schema(self) -> pa.Schema:
        """The output's columns, which fitting may have narrowed, in the order that was planned."""
        place = {name: index for index, name in enumerate(self.work.schema.names)}
        return pa.schema(sorted(self._output.schema, key=lambda field: place[field.name]))

    def _write(self, version: str) -> Written:
        destination, output = self.plan.destination, self._output
        if (seed := self.plan.config.export.shuffle_seed) is not None:
            output = shuffled(output, self.executor, seed)
        output = dataclasses.replace(output, schema=self._written_schema)
        folder, layout = destination.data_folder(version), destination.layout(output.schema)
        written = write_table(output, self.executor, folder, f"part-{version}", layout)
        self._require_unchanged_inputs()
        return written

    def nodes(self) -> Iterator[Node]:
        return table_nodes(self.plan, self.work, self.gate)

    def _drop_data(self) -> None:
        self._ahead.clear()
        for held in ("_table", "_output"):
            vars(self).pop(held, None)

    def _take_part_size(self) -> int:
        scan = self.plan.scan
        size = min(scan.source.part_size or self.executor.part_size, scan.decoded_bytes)
        scan.source = scan.source.model_copy(update={"part_size": None})
        return size

    def _require_unchanged_inputs(self) -> None:
        """Partitions that were not kept are read in each pass, and must have been the same."""
        config, further = self.plan.config, self.plan.further
        scans = [
            (config.source, self.plan.scan),
            *((config.sources[n], further[n]) for n in further),
        ]
        for source, scan in scans:
            require_unchanged(scan.files, _as_they_are_now(source, scan.files))

    def _manifest(self, version: str, written: Written) -> Manifest:
        plan, opened = self.plan, self._opened
        inputs = self._input_records(version, opened.file_rows, plan.scan.source.paths)
        files = [file.model_copy(update={"version": version}) for file in written.files]
        replace = plan.config.export.mode == "replace_partitions"
        all_inputs, all_files = plan.increment.merged(inputs, files, replace)
        if plan.current is not None:
            self._warn(shrinkage_warnings(plan.current, all_files, plan.config.export.mode))
        known, keys = plan.increment.origins, (origin_key(each.path) for each in all_inputs)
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
            **self._about(version),
            config=config,
            inputs=all_inputs,
            origins={key: list(known[key]) for key in keys if key in known},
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
            output_schema=schema_to_json(self._written_schema),
            # Steps before a sort, join or shuffle have run in other tasks than those that write.
            unseen=_unseen_shares(self.executor.counts()) | _unseen_shares(written.counts),
        )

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


def _as_they_are_now(source: SourceConfig, files: Sequence[SourceFile]) -> list[SourceFile]:
    """A store is listed again, since a request for each file would take longer."""
    if any(is_url(file.path) for file in files):
        return list_files(source)
    return [local_file(file.path) for file in files if os.path.isfile(file.path)]


def _unseen_shares(counts: Counter[tuple[str, ...]]) -> dict[str, float]:
    names = (key[1] for key, count in counts.items() if key[0] == "values" and count)
    return {name: counts["unseen", name] / counts["values", name] for name in sorted(names)}

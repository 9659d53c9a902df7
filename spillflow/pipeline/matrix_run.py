"""The four stages of a run over arrays."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from spillflow.config.matrix import ArrayCheck
from spillflow.core.errors import under_config_key
from spillflow.core.formats import schema_to_json
from spillflow.core.urls import display_path
from spillflow.matrix.blocks import BlockedArray, persist_arrays
from spillflow.matrix.checks import run_checks
from spillflow.matrix.schedule import assign_all
from spillflow.matrix.write import write_arrays
from spillflow.pipeline.diagram import matrix_nodes
from spillflow.pipeline.lifecycle import BaseRun, recovering, require_unchanged
from spillflow.pipeline.matrix_plan import MatrixPlan, inputs_of
from spillflow.report.page import Node
from spillflow.report.progress import Reporter
from spillflow.runtime import Runtime
from spillflow.sinks.manifest import Manifest, RowCounts
from spillflow.sinks.write import WriteResult


class MatrixRun(BaseRun):
    """The stages over arrays. Only the gate's verdicts outlive a failed run."""

    plan: MatrixPlan

    def __init__(self, plan: MatrixPlan, runtime: Runtime, reporter: Reporter) -> None:
        self.program = plan.program
        super().__init__(plan, runtime, reporter)
        self._file_rows: list[int] = []
        self._heights: dict[int, int] = {}
        self._sources: dict[str, BlockedArray] = {}
        self._exported: dict[str, BlockedArray] = {}
        self.record.warn(list(filter(None, [plan.destination.caveat()])))

    @recovering
    def ingest(self) -> None:
        """Cuts the arrays into blocks, and keeps those that are read more than once and fit."""
        with self._stage("ingest"), self.executor.loading():
            self._begin_ingest()
            self._file_rows = []
            for name, source in self.plan.sources.items():
                with self.plan.pipeline.located(), under_config_key("source", "arrays", name):
                    self._file_rows += source.open(self.executor)
            self.program = program = self.plan.bind()
            self.record.rows_in = max(spec.rows for spec in program.sources.values())
            asked = self.plan.config.source.part_size
            self._heights = program.heights(self.executor.partition_size(asked, sys.maxsize))
            sources = {
                name: source.blocks(self.executor, self._heights[source.spec.rows])
                for name, source in self.plan.sources.items()
            }
            room, kept = self.executor.cache_size, {}
            for name in sorted(filter(program.is_reread, sources), key=self._size_of):
                if self._size_of(name) <= room:
                    room, kept[name] = room - self._size_of(name), sources[name]
            self._sources = sources | persist_arrays(self.executor, kept, "Reading")

    def _size_of(self, name: str) -> int:
        return self.program.sources[name].nbytes

    @recovering
    def validate(self) -> None:
        """Checks every element. Raises `QualityError` if the gate is closed."""
        gate = self.plan.config.validation
        with self._stage("validate"):
            self._check("validate", gate.checks, self._sources, gate.on_failure)

    @recovering
    def transform(self) -> None:
        """Makes the assignments. What only the export reads is computed as it is written."""
        gate = self.plan.config.validation
        with self._stage("transform"):
            arrays = assign_all(self.program, self._sources, self._heights, self.executor)
            mode = gate.output.on_failure or gate.on_failure
            self._check("validate-output", gate.output.checks, arrays, mode)
            self._exported = {name: arrays[name] for name in self.program.exported}

    def _check(
        self,
        stage: str,
        checks: Sequence[ArrayCheck],
        arrays: Mapping[str, BlockedArray],
        mode: str,
    ) -> None:
        options = {"blocking": mode == "fail", "of_output": stage != "validate"}
        if checks:
            self._pass_gate(stage, lambda _: run_checks(checks, arrays, self.executor, **options))

    def _write(self, version: str) -> WriteResult:
        plan = self.plan
        folder = Path(plan.destination.data_folder(version))
        files = write_arrays(self._exported, self.executor, folder, plan.config.export.format)
        now = inputs_of(plan.config).values()
        require_unchanged(plan.increment.files, (file for files in now for file in files))
        return WriteResult(files, Counter())

    def diagram(self) -> Iterator[Node]:
        return matrix_nodes(self.plan, self.program, self.record.gate)

    def drop_data(self) -> None:
        self._sources, self._exported = {}, {}

    def _manifest(self, version: str, written: WriteResult) -> Manifest:
        config = self.plan.config.model_dump(mode="json", by_alias=True)
        for name, each in self.plan.config.source.arrays.items():
            stored = config["source"]["arrays"][name]
            if each.table is not None:
                stored["table"]["path"] = [display_path(path) for path in each.paths]
            elif each.path is not None:
                stored["path"] = display_path(each.path)
        specs = {name: self.program.results[name] for name in self.program.exported}
        read, no_columns = self.record.rows_in or 0, schema_to_json(pa.schema([]))
        return Manifest(
            **self._about(version),
            config=config,
            inputs=self._input_records(version, self._file_rows),
            files=[file.model_copy(update={"version": version}) for file in written.files],
            rows=RowCounts(read=read, passed=read, written=max(s.rows for s in specs.values())),
            source_schema=no_columns,
            output_schema=no_columns,
            arrays={name: {"shape": s.shape, "dtype": s.dtype} for name, s in specs.items()},
        )

"""Writing a version's rows in the way that its mode and its sink call for."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.core.formats import SIDE_SUFFIX, schema_from_json
from spillflow.engine import Table
from spillflow.engine.handover import from_workers, to_workers
from spillflow.pipeline.merge.apply import merge, one_row_a_key
from spillflow.pipeline.published import PublishedRows
from spillflow.pipeline.table_plan import TableRunPlan
from spillflow.runtime import Execution
from spillflow.sinks.filesystem import files_under
from spillflow.sinks.keys import MergeKeys
from spillflow.sinks.loading import LoadingSink
from spillflow.sinks.manifest import DELETED_FOLDER, FileRecord
from spillflow.sinks.write import WriteOptions, WriteResult, write_table


@dataclass(frozen=True)
class Export:
    """The `new` rows' files, and those of the rows that are `kept`, rewritten or not.

    `rows` counts what the run added or changed, and `changes` says what a merge did.
    """

    new: WriteResult
    kept: Sequence[FileRecord]
    rows: int
    changes: Mapping[str, int] = field(default_factory=dict)
    side_files: Mapping[str, Path] = field(default_factory=dict)


class Exporter:
    """Has the workers write one version. `scratch` is an empty folder of this machine."""

    def __init__(
        self, plan: TableRunPlan, execution: Execution, version: str, scratch: Path
    ) -> None:
        self._plan, self._execution, self._version, self._scratch = (
            plan,
            execution,
            version,
            scratch,
        )
        self._executor, self._sink = execution.executor, plan.destination
        self._keys, self._kept = MergeKeys.of(plan.config.export), plan.increment.kept_files
        self._schema = plan.stored_schema(execution.output.schema)
        self._layout = self._sink.layout(self._schema)

    def write(self) -> Export:
        """No reader sees the result yet."""
        if isinstance(self._sink, LoadingSink):
            return self._load(self._sink)
        if self._keys is not None:
            return self._merge(self._keys)
        folder, widens = self._sink.data_folder(self._version), self._must_widen()
        new = self._own(self._execution.write(folder, self._name("new" * widens), self._layout))
        kept = self._widened(new.files) if widens else self._kept
        return Export(new, kept, sum(file.rows for file in new.files))

    def _name(self, kind: str) -> str:
        """The start of a file's name. `kept` sorts before `new`, as those rows came first."""
        return "-".join(filter(None, ["part", self._version, kind]))

    def _own(self, written: WriteResult) -> WriteResult:
        self._sink.note_written(written)
        files = [file.model_copy(update={"version": self._version}) for file in written.files]
        return dataclasses.replace(written, files=files)

    def _write(self, rows: Table, kind: str) -> WriteResult:
        folder = self._sink.data_folder(self._version)
        return self._own(write_table(rows, self._executor, folder, self._name(kind), self._layout))

    def published_rows(self) -> PublishedRows:
        """The rows of the files that stay."""
        return PublishedRows.at(
            self._sink.path,
            "arrow" if self._layout.format == "arrow" else "parquet",
            self._schema,
            self._kept,
            storage_options=self._plan.config.export.storage_options,
            part_size=self._plan.config.source.part_size,
        )

    def _must_widen(self) -> bool:
        """Readers of plain files take the columns from any one of them, so each must have all."""
        current = self._plan.current
        if current is None or self._sink.has_own_schema or not any(f.rows for f in self._kept):
            return False
        return len(self._schema) > len(schema_from_json(current.output_schema))

    def _widened(self, new: Sequence[FileRecord]) -> list[FileRecord]:
        """The kept files with the new columns. Each run's rows stay apart, for a later --force."""
        replaces = self._plan.config.export.mode == "replace_partitions"
        displaced = {file.partition_key for file in new if file.rows and replaces}
        published, by_runs = self.published_rows(), defaultdict(list)
        kept = [file for file in published.files if file.partition_key in displaced]
        for file in published.files:
            if file.partition_key not in displaced:
                by_runs[tuple(file.versions)].append(file)
        for number, (versions, files) in enumerate(by_runs.items()):
            written = self._write(published.read(files, self._executor), f"kept-{number:06}")
            kept += [f.model_copy(update={"compacted_from": list(versions)}) for f in written.files]
        return kept

    def _merge(self, keys: MergeKeys) -> Export:
        rows, published = self._execution.output, self.published_rows()
        merged = merge(
            keys, rows, self._executor, published, self.deleted_keys(keys), self._must_widen()
        )
        touched = {file.path for file in merged.touched}
        kept = [file for file in published.files if file.path not in touched]
        if merged.rewritten is not None:
            kept += [file for file in self._write(merged.rewritten, "kept").files if file.rows]
        new = WriteResult([], Counter())
        if merged.inserts.rows or not kept:
            new = self._write(merged.inserts, "new")
        side = {}
        if merged.deletions is not None and merged.deletions.rows:
            with from_workers(self._scratch) as there:
                folder, layout = there.location, WriteOptions(storage_options=there.storage_options)
                written = write_table(merged.deletions, self._executor, folder, "keys", layout)
            for file in written.files:
                name = f"{DELETED_FOLDER}/{Path(file.path).stem}{SIDE_SUFFIX}"
                side[name] = self._scratch / file.path
        changed = merged.counts["inserted"] + merged.counts["updated"] * (not keys.keeps_history)
        return Export(
            new, kept, changed, merged.counts | Counter(rewritten_files=len(touched)), side
        )

    def deleted_keys(self, keys: MergeKeys) -> Table | None:
        """The keys that earlier merges deleted, each with the `order_by` of its deletion."""
        current = self._plan.current
        if current is None or not self._kept:
            return None
        folder = self._sink.side_folder(current) / DELETED_FOLDER
        files = [
            FileRecord(path=name, rows=pq.read_metadata(path).num_rows, size=path.stat().st_size)
            for name, path in files_under(folder).items()
        ]
        schema = pa.schema(map(self._schema.field, keys.ranking))
        there = to_workers(folder)
        stored = PublishedRows.at(
            there.location, "parquet", schema, files, storage_options=there.storage_options
        )
        return stored.read(files, self._executor) if files else None

    def _load(self, sink: LoadingSink) -> Export:
        rows = self._execution.output
        if self._keys is not None:
            rows = one_row_a_key(self._keys, rows, self._executor)
        count = sink.load(rows, self._executor, self._version, replaces=not self._kept)
        table = FileRecord(
            path=str(self._plan.config.export.table),
            rows=count + sum(file.rows for file in self._kept),
            size=0,
            version=self._version,
            compacted_from=[
                *(each for file in self._kept for each in file.versions),
                self._version,
            ],
        )
        return Export(WriteResult([table], Counter()), [], count)

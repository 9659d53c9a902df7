"""Publishing to a Delta table, local or on an object store."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.backend import get_backend
from spillflow.config.export import ExportConfig
from spillflow.core.delta import LOG_FOLDER, delta_storage_options
from spillflow.core.errors import ConfigError
from spillflow.core.formats import schema_from_json
from spillflow.core.urls import is_url
from spillflow.sinks.delta.compaction import after_compaction
from spillflow.sinks.delta.constraints import constraints_of
from spillflow.sinks.delta.log import (
    DeltaLog,
    StaleLogError,
    additions,
    create_table,
    unmovable_properties,
)
from spillflow.sinks.delta.schema import stored_schema
from spillflow.sinks.delta.statistics import columns_without_nan, nan_counts, statistics_of
from spillflow.sinks.filesystem import PATH_KEY
from spillflow.sinks.manifest import MANIFEST_FILE, SIDE_FOLDER, FileRecord, Manifest, version_of
from spillflow.sinks.pooled import PooledSink
from spillflow.sinks.write import Constraint, WriteOptions, WriteResult

_COMMIT_ATTEMPTS = 5


class DeltaSink(PooledSink):
    """Workers write into the table's folder, and one commit to its log makes their files count.

    Others may maintain the table and set its properties, but not change its rows.
    """

    commits_atomically = True
    has_own_schema = True
    _file_format = "parquet"

    def __init__(self, config: ExportConfig) -> None:
        super().__init__(config)
        self._log: DeltaLog | None = None
        self._enforced: Sequence[Constraint] = ()
        self._without_nan: dict[str, set[str]] = {}

    @property
    def _pool(self) -> str:
        return self.path

    @property
    def _versions(self) -> str:
        return f"{self.path}/{SIDE_FOLDER}"

    @property
    def _reports(self) -> str:
        return f"{self._versions}/reports"

    @property
    def handover_url(self) -> str | None:
        return f"{self._versions}/work" if is_url(self.path) else None

    @property
    def _options(self) -> dict[str, str]:
        return delta_storage_options(self.path, self.config.storage_options)

    def _property(self, name: str) -> str:
        return self._log.properties.get(f"delta.{name}", "").lower() if self._log else ""

    def layout(self, schema: pa.Schema) -> WriteOptions:
        stored = stored_schema(schema)
        self._require_writable(self.config.partition_by)
        self._enforced = constraints_of(self._log, stored) if self._log else ()
        return dataclasses.replace(
            super().layout(schema),
            casts=dict(zip(stored.names, stored.types, strict=True)),
            constraints=[*self._enforced, *nan_counts(stored, self.config.partition_by)],
        )

    def note_written(self, written: WriteResult) -> None:
        names = columns_without_nan(written)
        self._without_nan.update((file.path, names) for file in written.files)

    def _statistics(self, file: FileRecord) -> str:
        with self.files.open(f"{self.path}/{file.path}") as opened:
            return statistics_of(opened, self._without_nan.get(file.path, ()))

    def require_replaceable(self) -> None:
        if self._property("appendOnly") == "true":
            raise ConfigError(
                f"The Delta table {self.path} has the property `delta.appendOnly`, and this would "
                "replace rows. Only `mode: append` can publish to it.",
                ("export", "mode"),
            )

    def _require_writable(self, partition_by: list[str]) -> None:
        if self._property("columnMapping.mode") not in ("", "none"):
            problem = (
                f"The Delta table {self.path} uses column mapping, which Spillflow cannot write."
            )
            raise ConfigError(problem, PATH_KEY)
        if self._log is not None and self._log.partition_by != partition_by:
            for name in unmovable_properties(self._log.properties):
                raise ConfigError(
                    f"The Delta table {self.path} is partitioned by {self._log.partition_by}, and "
                    f"changing that would lose its property `{name}`. Choose another path.",
                    ("export", "partition_by"),
                )

    def current(self) -> Manifest | None:
        self._log = log = DeltaLog.read(self.path, self._options)
        if log is None:
            self._require_unused()
            return None
        version, changes = log.last_publish
        manifest = self._read_manifest(f"{self._versions}/{version}") if version else None
        if manifest is not None and not log.has_deletion_vectors:
            compacted = after_compaction(manifest, log.files)
            if compacted is not None and (compacted is manifest or not changes):
                return compacted
            if changes == []:
                return manifest  # `missing_files` tells what the table lacks
        operations = f" ({', '.join(dict.fromkeys(reversed(changes)))})" if changes else ""
        raise ConfigError(
            f"Something other than Spillflow has written to the Delta table {self.path}"
            f"{operations}, and publishing would undo that. Choose another path.",
            PATH_KEY,
        )

    def _require_unused(self) -> None:
        """Without a log, the folder may hold only what a first run wrote, or is writing."""
        names = self.files.sizes(self.path)
        if f"{SIDE_FOLDER}/{MANIFEST_FILE}" in names:
            raise self._other_format("an output of plain files")
        own = (f"{SIDE_FOLDER}/", f"{LOG_FOLDER}/")
        self._refuse_foreign(n for n in names if not (n.startswith(own) or version_of(n)))

    def missing_files(self, manifest: Manifest) -> list[str]:
        active = self._log.files if self._log else {}
        inactive = [file.path for file in _counted(manifest) if file.path not in active]
        return inactive or self._lost_files(manifest)

    def _lost_files(self, manifest: Manifest) -> list[str]:
        sizes = self.files.sizes(self.path)
        return [file.path for file in _counted(manifest) if sizes.get(file.path) != file.size]

    def _commit(self, manifest: Manifest, replaced: Manifest | None) -> None:
        """Tries again after a commit that changed no row, such as an OPTIMIZE."""
        for _ in range(_COMMIT_ATTEMPTS):
            current = self.current()
            self._require_current(current, replaced)
            try:
                self._commit_on(manifest, replaced, current)
            except StaleLogError:
                continue
            return
        raise self._conflict()

    def _commit_on(
        self, manifest: Manifest, planned: Manifest | None, current: Manifest | None
    ) -> None:
        log, version = self._log, manifest.version
        schema = stored_schema(schema_from_json(manifest.output_schema))
        partition_by = manifest.config["export"]["partition_by"]
        if log is None or planned is None or current is None:
            self._offer(manifest, None)
            added = additions(_counted(manifest), self._statistics)
            create_table(self.path, self._options, version, added, schema, partition_by)
            return
        files = self._rebased(manifest, planned, current)
        self._require_writable(partition_by)
        if log.files.keys() - {file.path for file in files}:
            self.require_replaceable()
        unchecked = [each for each in constraints_of(log, schema) if each not in self._enforced]
        for file in files if unchecked else ():
            if file.path not in log.files:
                self._check(file, schema, unchecked)
        if any(file.compacted_from for file in current.files):
            # VACUUM takes the files that it was published with, and a rollback needs these.
            stored = f"{self._versions}/{current.version}/{MANIFEST_FILE}"
            self.files.write(stored, current.to_bytes())
        self._offer(manifest, current)
        before = stored_schema(schema_from_json(current.output_schema))
        shared = log.files.keys() & {file.path for file in files}
        if shared or (before == schema and log.partition_by == partition_by):
            log.add_columns([field for field in schema if field.name not in before.names])
            new = [file for file in files if file.path not in log.files]
            log.commit(version, additions(new, self._statistics), shared)
        else:
            log.replace(version, additions(files, self._statistics), schema, partition_by)

    def _rebased(
        self, manifest: Manifest, planned: Manifest, current: Manifest
    ) -> list[FileRecord]:
        """The files to commit, given that `planned` may have been compacted into `current`."""
        files = _counted(manifest)
        old = {file.path for file in _counted(planned)}
        added = [file for file in files if file.path not in old]
        if current.files == planned.files or len(added) == len(files):
            return files
        if len(files) - len(added) < len(old):
            raise self._conflict()
        return [*_counted(current), *added]

    def _check(
        self, file: FileRecord, schema: pa.Schema, constraints: Sequence[Constraint]
    ) -> None:
        """For a file that the workers wrote before the table had these constraints."""
        names = {name for each in constraints for name in each.columns(schema)}
        with self.files.open(f"{self.path}/{file.path}") as opened:
            stored = sorted(names - file.partition.keys()) or None
            for batch in pq.ParquetFile(opened).iter_batches(columns=stored):
                rows = pa.table(batch)
                for name, text in file.partition.items():
                    value = pa.scalar(text, pa.string()).cast(schema.field(name).type)
                    rows = rows.append_column(name, pa.repeat(value, len(rows)))
                for constraint in constraints:
                    constraint.enforce(get_backend("cpu").frame(rows))

    def _repair(self) -> None:
        if (current := self.current()) is not None:
            self._mark_published(current)

    def _delete_version(self, manifest: Manifest, unshared: Sequence[str]) -> None:
        # A table that says how long removed files must stay leaves them to VACUUM.
        retained = self._property("deletedFileRetentionDuration")
        super()._delete_version(manifest, () if retained else unshared)


def _counted(manifest: Manifest) -> list[FileRecord]:
    """The log holds the schema, so the table has no use for an empty file."""
    return [file for file in manifest.files if file.rows]

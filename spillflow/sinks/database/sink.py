"""Publishing to a table in a database.

The workers load a staging table side by side. One transaction then moves its rows into the output,
stores the manifest, and drops it.
"""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from spillflow.backend import Frame
from spillflow.backend.timing import phase
from spillflow.config.export import ExportConfig
from spillflow.core.database import Database, Session, quoted
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.core.formats import schema_from_json
from spillflow.engine import Executor, Table
from spillflow.sinks.database import statements
from spillflow.sinks.database.columns import as_sent, is_text_in_sqlite, require_storable
from spillflow.sinks.database.state import StoredState
from spillflow.sinks.database.statements import LOAD, Tables, names_in_sql
from spillflow.sinks.filesystem import LocalFileSystem, link_or_copy
from spillflow.sinks.keys import MergeKeys
from spillflow.sinks.loading import LoadingSink
from spillflow.sinks.manifest import MANIFEST_FILE, VERSION_NAME, Manifest
from spillflow.sinks.retention import Attempt
from spillflow.sinks.write import WriteOptions

_KEY = ("export", "table")
_COMMIT_LOCK = 0x5350494C4C  # PostgreSQL's advisory lock for Spillflow's commits


@dataclass(frozen=True)
class _Load:
    """A staging table, and the executions of tasks whose rows in it count."""

    ids: Sequence[int]
    rows: int
    replaces: bool


class DatabaseSink(LoadingSink):
    """Readers see one whole version at every moment. No earlier version is kept."""

    commits_atomically = True

    def __init__(self, config: ExportConfig) -> None:
        super().__init__(config)
        self.files = LocalFileSystem()
        self._database = Database(str(config.database))
        self._tables = Tables(self._database, str(config.table))
        self._keys = MergeKeys.of(config)
        self._load: _Load
        self._side_files: Mapping[str, Path] = {}

    def quarantine_place(self) -> str:
        return f"in the table {self._tables.state}"

    def describe(self) -> str:
        return f"a table in {self._database.kind}"

    def layout(self, schema: pa.Schema) -> WriteOptions:
        require_storable(self._database, schema, self._tables.output)
        rank = self.config.order_by
        if rank and self._database.file and is_text_in_sqlite(schema.field(rank).type):
            problem = f"SQLite keeps `{rank}` as text, and cannot rank it. Cast it to fewer digits."
            raise ConfigError(problem, ("export", "order_by"))
        return WriteOptions()

    @property
    def _is_absent(self) -> bool:
        return self._database.file is not None and not os.path.exists(self._database.file)

    def committed(self) -> Manifest | None:
        if self._is_absent:
            return None
        with self._database.connect(writing=True) as session:
            return StoredState(session, self._tables).manifest()

    def current(self) -> Manifest | None:
        if self._is_absent:
            return None
        with self._reading() as session:
            return self._current(session)

    @contextmanager
    def _reading(self) -> Iterator[Session]:
        """As a writer, since only one can undo what a killed writer left in SQLite's journal."""
        with self._database.connect(writing=True) as session:
            isolation = "" if self._database.file else " ISOLATION LEVEL REPEATABLE READ"
            session.execute(f"BEGIN{isolation}")
            yield session

    def _current(self, session: Session) -> Manifest | None:
        manifest = StoredState(session, self._tables).manifest()
        if manifest is None and self._tables.exists(session, self._tables.output):
            output = self._database.qualified(self._tables.output)
            if session.value(f"SELECT 1 FROM {output} LIMIT 1"):
                raise ConfigError(
                    f"{self.path} has rows that Spillflow did not write there, and a run may "
                    "replace all rows. Choose another table, or empty this one.",
                    _KEY,
                )
        return manifest

    def missing_files(self, manifest: Manifest) -> list[str]:
        with self._reading() as session:
            output = self._database.qualified(self._tables.output)
            if not self._tables.exists(session, self._tables.output):
                return ["its table"]
            emptied = not session.value(f"SELECT 1 FROM {output} LIMIT 1")
        return ["its rows"] if emptied and any(file.rows for file in manifest.files) else []

    def side_folder(self, manifest: Manifest) -> Path:
        folder = self.work / "fetched" / manifest.version
        with self._reading() as session:
            state = StoredState(session, self._tables)
            self._require_current(state.manifest(), manifest)
            state.download(folder)
        return folder

    @property
    def _journal(self) -> Path:
        return self.home / "attempts"

    def begin(self, version: str) -> None:
        self._journal.mkdir(exist_ok=True)
        (self._journal / version).touch()

    def data_folder(self, version: str) -> str:
        return self._tables.staging(version)

    def load(self, rows: Table, executor: Executor, version: str, replaces: bool) -> int:
        staging = self._tables.staging(version)
        if self._database.file is not None:
            os.makedirs(os.path.dirname(self._database.file), exist_ok=True)
        with self._database.connect(writing=True) as session:
            fields = [*rows.schema, pa.field(LOAD, pa.int64())]
            self._tables.create(session, staging, fields, "" if self._database.file else "UNLOGGED")
        insert = partial(_insert, self._database, staging)
        loads = executor.compute(rows.map(executor, "load", insert, rows.schema.names), "Loading")
        self._load = _Load([id for id, _ in loads], sum(count for _, count in loads), replaces)
        return self._load.rows

    def _stage(
        self, manifest: Manifest, side_files: Mapping[str, Path], parent: Manifest | None
    ) -> None:
        folder = self.work / "fetched" / manifest.version
        for name, path in side_files.items():
            link_or_copy(path, folder / name)
        self._side_files = {name: folder / name for name in side_files if name != MANIFEST_FILE}
        if manifest.rows.quarantined:
            self.remarks.append(f"The rows that were set aside are in {folder}.")

    def _commit(self, manifest: Manifest, replaced: Manifest | None) -> None:
        tables, load = self._tables, self._load
        staging, schema = tables.staging(manifest.version), schema_from_json(manifest.output_schema)
        output, staged = map(self._database.qualified, (tables.output, staging))
        with self._database.connect(writing=True) as session:
            if self._database.file:
                session.execute("BEGIN IMMEDIATE")
            else:
                session.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                session.rows(f"SELECT 1 FROM pg_advisory_xact_lock({_COMMIT_LOCK})")
            self._require_current(self._current(session), replaced)
            ids = ", ".join(map(str, load.ids))
            session.execute(f"DELETE FROM {staged} WHERE {quoted(LOAD)} NOT IN ({ids})")
            if (count := session.value(f"SELECT count(*) FROM {staged}")) != load.rows:
                raise SpillflowError(
                    f"The workers loaded {load.rows:,} rows for {self.path}, but the database has "
                    f"{count:,} of them, as after a restart. The table is unchanged. Run again."
                )
            self._prepare(session, schema, replaced)
            if self._keys is None:
                columns = names_in_sql(schema.names)
                session.execute(f"INSERT INTO {output} ({columns}) SELECT {columns} FROM {staged}")
            else:
                tables.index(session, tables.output, self._keys.keys)
                growth = statements.merge(session, tables, staging, schema, self._keys)
                manifest.files[0].rows += growth - load.rows  # It was taken to insert them all.
            tables.drop(session, staging)
            StoredState(session, tables).replace(manifest, self._side_files)
            session.execute("COMMIT")

    def _prepare(self, session: Session, schema: pa.Schema, replaced: Manifest | None) -> None:
        """Gives the table these columns. It is made anew only for other types or fewer columns."""
        tables, output = self._tables, self._database.qualified(self._tables.output)
        before = schema_from_json(replaced.output_schema) if replaced else schema
        if self._load.replaces:
            tables.drop(session, tables.deleted)
            if not {(f.name, f.type) for f in before} <= {(f.name, f.type) for f in schema}:
                tables.drop(session, tables.output)
        if not tables.exists(session, tables.output):
            tables.create(session, tables.output, schema)
            return
        if self._load.replaces:
            session.execute(f"DELETE FROM {output}")
        with session.stream(f"SELECT * FROM {output} LIMIT 0") as nothing:
            known = {*before.names, *nothing.schema.names}
        for field in (field for field in schema if field.name not in known):
            session.execute(f"ALTER TABLE {output} ADD COLUMN {tables.definition(field)}")

    def _attempts(self) -> Sequence[Attempt]:
        versions = filter(VERSION_NAME.fullmatch, self.files.children(str(self._journal)))
        return list(map(Attempt, versions))

    def _delete_attempt(self, version: str) -> None:
        """If its commit is still under way, the database has this wait for the outcome."""
        if not self._is_absent:
            with self._database.connect(writing=True) as session:
                self._tables.drop(session, self._tables.staging(version))
        self._close_attempt(version)

    def _close_attempt(self, version: str) -> None:
        (self._journal / version).unlink()

    def prune(self) -> None:
        super().prune()
        current = self.committed()
        for fetched in (self.work / "fetched").glob("*"):
            if current is None or fetched.name != current.version:
                shutil.rmtree(fetched, ignore_errors=True)

    @property
    def _reports(self) -> str:
        return str(self.home / "reports")


def _insert(database: Database, staging: str, frame: Frame) -> tuple[int, int]:
    """Dask may run a task twice, so each execution marks its rows with an id of its own."""
    id = uuid.uuid4().int >> 65
    with phase("unload"):
        rows = as_sent(database, frame.to_arrow())
        with database.connect(writing=True) as session:
            session.execute("BEGIN IMMEDIATE" if database.file else "BEGIN")
            session.insert(staging, rows.append_column(LOAD, pa.repeat(id, frame.rows)))
            session.execute("COMMIT")
    return id, frame.rows

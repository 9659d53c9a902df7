"""Reading and committing a Delta table's log, through `deltalake`."""

import functools
import json
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.core.threads import thread_map
from spillflow.sinks.delta.schema import has_naive_timestamps
from spillflow.sinks.filesystem import PATH_KEY
from spillflow.sinks.hive import partition_text
from spillflow.sinks.manifest import FileRecord, version_number

_COMMIT_KEY = "spillflow_version"
_APP_ID = "spillflow"
_NAME_BITS = 40
_KEEP_THE_ROWS = re.compile(
    r"OPTIMIZE|REORG|VACUUM.*|.*TBLPROPERTIES|(ADD|DROP) (CONSTRAINT|FEATURE)|ADD COLUMNS?"
    r"|CHANGE COLUMN|CLUSTER BY|COMPUTE STATS|UPGRADE PROTOCOL|UPDATE (TABLE|FIELD) METADATA"
)
_MAY_PASS = re.compile(
    r"status code\W+(429|50[0234])|timed out|error sending request|connection (closed|reset)",
    re.IGNORECASE,
)
_COLOURS = re.compile(r"\x1b\[\d*m")


class StaleLogError(Exception):
    """The table has had a commit since this log was read."""


class DeltaLog:
    """One snapshot of a table. A commit on it succeeds only while it is the latest."""

    def __init__(self, path: str, options: dict[str, str], table: DeltaTable) -> None:
        self.path, self._options, self._table = path, options, table
        self.properties = table.metadata().configuration
        self.partition_by = table.metadata().partition_columns
        self.fields: list[dict[str, Any]] = json.loads(table.schema().to_json())["fields"]

    @classmethod
    def read(cls, path: str, options: dict[str, str]) -> "DeltaLog | None":
        """The latest snapshot; `None` if there is no table."""
        with _explained(path):
            try:
                return cls(path, options, DeltaTable(path, storage_options=options))
            except TableNotFoundError:
                return None

    @functools.cached_property
    def files(self) -> dict[str, FileRecord]:
        """The active data files, by path. Their `version` is not known here."""
        actions = pa.table(self._table.get_add_actions())
        wanted = {"path", "size_bytes", "num_records", "partition"} & set(actions.column_names)
        files = (
            FileRecord(
                path=unquote(action["path"]),
                rows=action["num_records"] or 0,
                size=action["size_bytes"],
                partition={
                    name: partition_text(name, action["partition"][name])
                    for name in self.partition_by
                },
            )
            for action in actions.select(sorted(wanted)).to_pylist()
        )
        return {file.path: file for file in files}

    @property
    def has_deletion_vectors(self) -> bool:
        """Whether rows have been deleted from files that are still active."""
        if "deletionVectors" not in (self._table.protocol().reader_features or ()):
            return False
        return any(batch.num_rows for batch in self._table.deletion_vectors())

    @functools.cached_property
    def last_publish(self) -> tuple[str | None, list[str] | None]:
        """Spillflow's latest version, and the operations since then that may have changed rows.

        Those are `None` if the log no longer reaches back that far.
        """
        operations: list[str] = []
        with _explained(self.path):
            for commit in self._table.history():
                if _COMMIT_KEY in commit:
                    return commit[_COMMIT_KEY], operations
                if not _KEEP_THE_ROWS.fullmatch(operation := commit.get("operation", "a commit")):
                    operations.append(operation)
            packed = self._table.transaction_version(_APP_ID)
        if packed is None:
            return None, operations
        return f"{packed >> _NAME_BITS:06}-{packed % 2**_NAME_BITS:010x}", operations or None

    def add_columns(self, columns: Sequence[pa.Field]) -> None:
        """`deltalake` takes a commit of its own for that, so an earlier run may have added some."""
        known = {field["name"]: field["type"] for field in self.fields}
        wanted = Schema.from_arrow(pa.schema(columns))
        for field in json.loads(wanted.to_json())["fields"]:
            if known.get(field["name"], field["type"]) != field["type"]:
                raise ConfigError(
                    f"The Delta table {self.path} has a column `{field['name']}` of another type "
                    "already. Cast or rename the new one, or rebuild the output with --refit.",
                    ("export", "new_columns"),
                )
        if new := [field for field in wanted.fields if field.name not in known]:
            with _explained(self.path):
                self._allow_types(pa.schema(columns))
                self._table.alter.add_columns(new)
            raise StaleLogError

    def _allow_types(self, schema: pa.Schema) -> None:
        features = self._table.protocol().reader_features or ()
        if has_naive_timestamps(schema) and "timestampNtz" not in features:
            # Without it, a commit of this schema is accepted and leaves a table that none can open.
            self._table.alter.add_feature(
                TableFeatures.TimestampWithoutTimezone, allow_protocol_versions_increase=True
            )
            raise StaleLogError

    def commit(self, version: str, added: Sequence[AddAction], kept: Collection[str]) -> None:
        """Makes the added files, and the active ones that are `kept`, the only active files."""
        removed = (_removal(file) for path, file in self.files.items() if path not in kept)
        actions: list[AddAction | RemoveAction] = [*added, *removed]
        with _explained(self.path):
            self._table.create_write_transaction(
                actions,
                "append",
                self._table.schema(),
                self.partition_by,
                commit_properties=_commit_properties(version),
            )

    def replace(
        self, version: str, added: Sequence[AddAction], schema: pa.Schema, partition_by: list[str]
    ) -> None:
        """Replaces all rows, and the columns. Properties stay, and so do the columns' notes."""
        columns = self._with_notes(schema)
        properties = _commit_properties(version)
        with _explained(self.path):
            if partition_by != self.partition_by:
                # A write transaction would keep the old partition columns, and say nothing.
                about = self._table.metadata()
                create_table_with_add_actions(
                    self.path,
                    columns,
                    list(added),
                    "overwrite",
                    partition_by,
                    about.name,
                    about.description,
                    self.properties,
                    self._options,
                    commit_properties=properties,
                )
                return
            self._allow_types(schema)
            self._table.create_write_transaction(
                [*added], "overwrite", columns, partition_by, commit_properties=properties
            )

    def _with_notes(self, schema: pa.Schema) -> Schema:
        before = {field["name"]: field for field in self.fields}
        document = json.loads(Schema.from_arrow(schema).to_json())
        for field in document["fields"]:
            old = before.get(field["name"], field)
            field.update(nullable=old["nullable"], metadata=old["metadata"])
        return Schema.from_json(json.dumps(document))


def create_table(
    path: str,
    options: dict[str, str],
    version: str,
    added: Sequence[AddAction],
    schema: pa.Schema,
    partition_by: list[str],
) -> None:
    """Makes the table's first commit."""
    with _explained(path):
        create_table_with_add_actions(
            path,
            Schema.from_arrow(schema),
            list(added),
            "error",
            partition_by,
            storage_options=options,
            commit_properties=_commit_properties(version),
        )


def unmovable_properties(properties: Mapping[str, str]) -> list[str]:
    """The properties that `deltalake` cannot carry over to other partition columns."""
    standard = re.compile(r"delta\.(?!constraints\.|feature\.)")
    return sorted(name for name in properties if not standard.match(name))


@contextmanager
def _explained(path: str) -> Iterator[None]:
    """Tells a lost race and a busy store from other failures: `deltalake` gives only text."""
    try:
        yield
    except (DeltaError, OSError) as error:
        text = " ".join(_COLOURS.sub("", str(error)).replace("↳", "").split())
        if _MAY_PASS.search(text):
            raise ConnectionError(f"The store of {path} did not answer in time: {text}") from None
        if isinstance(error, CommitFailedError) or "already exists" in text:
            raise StaleLogError(text) from None
        if "403 Forbidden" in text:
            problem = f"Access to {path} is denied ({text}). Check the credentials."
            raise ConfigError(problem, PATH_KEY) from None
        if isinstance(error, OSError):
            raise
        raise SpillflowError(f"The Delta table {path} cannot be used: {text}") from None


def _commit_properties(version: str) -> CommitProperties:
    """A commit's own notes expire with the log. A transaction's number lasts, so it has both."""
    packed = version_number(version) << _NAME_BITS | int(version.partition("-")[2], 16)
    return CommitProperties({_COMMIT_KEY: version}, 0, [Transaction(_APP_ID, packed)])


def _now() -> int:
    return time.time_ns() // 1_000_000


def additions(
    files: Sequence[FileRecord], statistics: Callable[[FileRecord], str]
) -> list[AddAction]:
    """The actions that add these files."""
    pairs = zip(files, thread_map(statistics, files), strict=True)
    return [AddAction(f.path, f.size, f.partition, _now(), True, stats) for f, stats in pairs]


def _removal(file: FileRecord) -> RemoveAction:
    return RemoveAction(
        path=file.path,
        data_change=True,
        deletion_timestamp=_now(),
        size=file.size,
        partition_values=file.partition,
    )

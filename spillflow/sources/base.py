"""The interface of every source: what its metadata tells, and then a table."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spillflow.backend.column import Comparison
from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError, suggest
from spillflow.core.hashing import digest
from spillflow.sources.files import SourceFile

if TYPE_CHECKING:
    from spillflow.engine import Executor, Table

_LATER_KEYS = ("escape", "version", "table", "query", "cursor")


@dataclass(frozen=True)
class Predicate:
    """`column op value`, which every wanted row meets. Rows that do not may still be read."""

    column: str
    op: Comparison
    value: Any


@dataclass(frozen=True)
class OpenedSource:
    """A source whose types and row counts are final.

    `file_rows` counts each file's rows in the table's numbering, pruned rows included.
    `source_schema` has all columns, read or not, and the `PriorInference` for an append as
    metadata. `malformed_rows` are in quarantine, and have no number. `guesses` replace the source's
    own. `position` is how far a feed was read, where only reading it has told.
    """

    table: Table
    file_rows: Sequence[int]
    source_schema: pa.Schema
    malformed_rows: int = 0
    guesses: Sequence[str] = ()
    position: dict[str, Any] | None = None


class Source(ABC):
    """Rows that can be opened on any executor, and what is known of them before that.

    If `provisional`, the schema is guessed from a sample and `open` may widen it. `decoded_bytes`
    is an estimate, and `rows` is `None` where counting them means reading the data.
    """

    schema: pa.Schema
    decoded_bytes: int
    rows: int | None = None
    provisional: bool = False
    can_push_filters: bool = False
    """Whether `open` may use its `predicates` to read less."""
    can_read_increments: bool = False
    """Whether a run can read only what was added since an earlier one."""
    repeatable: bool = True
    """Whether each `open` gives the same rows in the same order."""

    @abstractmethod
    def describe(self) -> str:
        """What it is, in a few words, such as "3 parquet files"."""

    @abstractmethod
    def fingerprint(self) -> str:
        """The same for the same rows in the same order, however they are partitioned."""

    def distinct_values(self, column: str) -> int | None:
        """About how many a column has, if a few of its rows are quick to read."""
        return None

    @abstractmethod
    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        """Cuts the source into partitions, after the workers have confirmed what was guessed.

        Under `on_malformed: quarantine`, they write unreadable rows into the folder `quarantine`.
        Rows that cannot meet `predicates` may be left out; the others keep their numbers.
        """


class FileSource(Source):
    """Files of one format, or a database's table, which counts as one file.

    `guesses` tell the user what was inferred about them.
    """

    source: SourceConfig
    files: Sequence[SourceFile]
    format: str
    guesses: Sequence[str]

    can_push_filters = True
    can_read_increments = True

    @abstractmethod
    def head(self, rows: int) -> pa.Table:
        """Up to that many of the first rows, read in this process."""

    def describe(self) -> str:
        return f"{len(self.files):,} {self.format} file{'s' * (len(self.files) != 1)}"

    def fingerprint(self) -> str:
        files = [(os.path.basename(f.path), f.size, f.stamp) for f in self.files]
        unrelated = {"path", "part_size", "on_missing"}
        # Fingerprints that were stored without these keys still hold.
        unrelated.update(key for key in _LATER_KEYS if getattr(self.source, key) is None)
        unrelated.update(() if self.source.changes else ["changes"])
        return digest(files, self.source.model_dump(mode="json", exclude=unrelated))


def project(schema: pa.Schema, columns: Sequence[str] | None) -> pa.Schema:
    """The named columns of `schema`, in its own order."""
    if columns is None:
        return schema.remove_metadata()
    wanted = set(columns)
    for name in sorted(wanted.difference(schema.names)):
        raise ConfigError(f"The source has no column `{name}`. {suggest(name, schema.names)}")
    return pa.schema([field for field in schema if field.name in wanted])

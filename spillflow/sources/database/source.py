"""Rows of a database as a source. Opening it reads them all, from one snapshot."""

import dataclasses
import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spillflow.config.source import SourceConfig
from spillflow.core.database import Session
from spillflow.core.hashing import digest
from spillflow.engine import Executor, Task
from spillflow.engine.derived import persist
from spillflow.sources import schema as schemas
from spillflow.sources.base import FileSource, OpenedSource, Predicate, project
from spillflow.sources.database.dialect import Condition, Dialect
from spillflow.sources.database.reader import RangeReader, Receipt, Selection, piece_of, receipt_of
from spillflow.sources.database.ties import Ties
from spillflow.sources.files import SourceFile
from spillflow.sources.types import fixed_width

_USUAL_TEXT_BYTES = 24
_USUAL_QUERY_BYTES = 2**26
_LEAST_RANGE_BYTES = 2**24
_MOST_CONNECTIONS = 32


@dataclasses.dataclass(frozen=True)
class Window:
    """The rows to read, which are `all`. Those in `bulk` can be cut into ranges.

    With a cursor, `before` and `after` have the rows that tie with its old and its `newest` value.
    """

    all: Condition = dataclasses.field(default_factory=Condition)
    bulk: Condition = dataclasses.field(default_factory=Condition)
    before: Sequence[Selection] = ()
    after: Sequence[Selection] = ()
    newest: Any = None
    is_increment: bool = False


class DatabaseSource(FileSource):
    """The workers hold the rows until the run ends, since a second read might give others."""

    can_push_filters = False
    repeatable = False

    def __init__(
        self,
        source: SourceConfig,
        dialect: Dialect,
        file: SourceFile,
        window: Window,
        previous: pa.Schema | None,
        appending: bool,
    ) -> None:
        self.source, self.files, self.format = source, [file], dialect.database.kind
        self._dialect, self._window = dialect, window
        with dialect.database.connect() as session:
            names = dialect.names(session)
            schemas.require_declared_columns(source, names, previous)
            published = {f.name: f.type for f in previous} if previous and appending else {}
            declared = schemas.declared_types(source, names)
            self._columns = dialect.columns(session, window.all, declared, published)
            found = pa.schema([(column.name, column.type) for column in self._columns])
            types = schemas.file_types(found, file.path)
            self.schema, self.guesses = schemas.evolve_schema(source, types, previous)
            self.decoded_bytes = max(1, self._estimate(session))

    def _estimate(self, session: Session) -> int:
        stored = None if self._window.is_increment else self._dialect.stored_bytes(session)
        if stored is not None:
            return stored
        if not self._dialect.ranges(session, 1):
            return _USUAL_QUERY_BYTES  # Counting its rows would take as long as reading them.
        width = sum(fixed_width(kind) or _USUAL_TEXT_BYTES for kind in self.schema.types)
        return width * self._dialect.count(session, self._window.all)

    def describe(self) -> str:
        return f"a {self.format} {'query' if self.source.query else 'table'}"

    def fingerprint(self) -> str:
        return digest(self.files[0].path, self.files[0].stamp)

    def head(self, rows: int) -> pa.Table:
        reader = RangeReader(self._dialect, self._columns, self.schema)
        first = Selection(self._window.all, tail=f"LIMIT {int(rows)}")
        with self._dialect.database.connect() as session:
            return pa.concat_tables([self.schema.empty_table(), *reader.tables(session, first, [])])

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        dialect, schema = self._dialect, project(self.schema, columns or None)
        most = executor.partition_size(self.source.part_size, self.decoded_bytes)
        reader = RangeReader(dialect, self._columns, schema)

        def read(joining: Sequence[str], groups: Sequence[Sequence[Selection]]) -> list[Task]:
            tasks = [executor.task("read", partial(reader, joining, g, most)) for g in groups]
            return executor.persist(tasks, "Reading")

        with dialect.database.connect() as session, dialect.snapshot(session) as snapshot:
            ranges = dialect.ranges(session, self._range_count(executor, most))
            held = read(snapshot.joining, self._groups(ranges))
            if len(held) > 1 and not dialect.held(session, snapshot):
                del held  # The rows have changed meanwhile, so one transaction must read them all.
                held = read(snapshot.joining, self._groups(dialect.ranges(session, 1)))
        receipts: list[Receipt] = executor.compute(
            [executor.task("receipt", receipt_of, each) for each in held], ""
        )
        pieces = [
            executor.task("piece", partial(piece_of, receipt.id, index), each)
            for each, receipt in zip(held, receipts, strict=True)
            for index in range(receipt.pieces)
        ]
        table, position = persist(executor, schema, pieces, ""), None
        if self.source.cursor is not None:
            hashes = np.concatenate([receipt.hashes for receipt in receipts])
            names = [column.name for column in self._columns]
            position = Ties(self._window.newest, names, hashes).position()
        return OpenedSource(table, [table.rows], self.schema, 0, self.guesses, position)

    def _range_count(self, executor: Executor, most: int) -> int:
        """Enough that each fits a partition, and that every thread has one if they are large."""
        threads = sum(executor.client.nthreads().values()) if executor.client else os.cpu_count()
        busy = min(threads or 1, _MOST_CONNECTIONS, self.decoded_bytes // _LEAST_RANGE_BYTES)
        return max(1, busy, math.ceil(self.decoded_bytes / most))

    def _groups(self, ranges: Sequence[str]) -> list[list[Selection]]:
        """What each task reads."""
        window = self._window
        # With a cursor, the database may go by an index, in that index's order.
        tail = self._dialect.stored_order if ranges and self.source.cursor else ""
        groups = [[Selection(window.bulk.within(each), tail=tail)] for each in ranges or ["1 = 1"]]
        groups[0][:0] = [dataclasses.replace(each, tail=tail) for each in window.before]
        groups[-1] += [dataclasses.replace(each, tail=tail) for each in window.after]
        return groups

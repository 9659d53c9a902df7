"""A database's table or query, and the rows that its cursor shows to be new."""

import functools
import uuid
from typing import Any

import pyarrow as pa

from spillflow.config.source import SourceConfig
from spillflow.core.database import Database, Session, quoted
from spillflow.core.errors import ConfigError, InputError, suggest
from spillflow.sources.database.dialect import Condition, Dialect
from spillflow.sources.database.postgresql import PostgreSql
from spillflow.sources.database.reader import RangeReader, Selection
from spillflow.sources.database.source import DatabaseSource, Window
from spillflow.sources.database.sqlite import Sqlite
from spillflow.sources.database.ties import Ties
from spillflow.sources.feed import Batch, Feed, HistoryGoneError, Position
from spillflow.sources.files import SourceFile
from spillflow.sources.schema import declared_types

_DIALECTS: dict[str, type[Dialect]] = {"sqlite": Sqlite, "postgresql": PostgreSql}
_MOST_TIES_PLANNED = 10_000


class DatabaseFeed(Feed):
    """A run reads up to the cursor value that was the greatest when it was planned.

    The position outlasts a change of the query, and of the database's address.
    """

    position = None

    def __init__(self, source: SourceConfig) -> None:
        database = Database(str(source.database))
        self._source, self._cursor = source, source.cursor
        self._dialect = _DIALECTS[database.kind](database, source.table, source.query)
        self.key = f"{source.table or 'query'} by {source.cursor}"
        self.location, self.only_new = source.paths[0], source.cursor is not None
        self.repeats_rows = source.cursor is None
        if source.cursor is not None:
            with database.connect() as session:
                self._require_values(session, source.cursor)
                self._newest, self._bound = self._dialect.newest(session, source.cursor)

    def _require_values(self, session: Session, cursor: str) -> None:
        self._names = self._dialect.names(session)
        if cursor not in self._names:
            problem = f"There is no column `{cursor}`. {suggest(cursor, self._names)}"
            raise ConfigError(problem, ("source", "cursor"))
        null = f"SELECT 1 FROM {self._dialect.relation} WHERE {quoted(cursor)} IS NULL LIMIT 1"
        if session.value(null):
            raise InputError(
                f"source.cursor: `{cursor}` is null in some rows of {self.location}, which no run "
                "would read. Give them a value, or use a `query` with `coalesce`."
            )

    def _where(self, *comparisons: tuple[str, Any]) -> Condition:
        """That the cursor compares so with each value."""
        bound = (self._dialect.database.parameter(i + 1) for i in range(len(comparisons)))
        tests = (
            f"{quoted(str(self._cursor))} {op} {self._bound.replace('{}', parameter, 1)}"
            for (op, _), parameter in zip(comparisons, bound, strict=True)
        )
        return Condition(" AND ".join(tests), tuple(value for _, value in comparisons))

    def _batch(self, window: Window) -> Batch:
        # Nothing tells whether the rows are those of another time, so the stamp never repeats.
        file = SourceFile(self.location, 0, uuid.uuid4().hex)
        opening = functools.partial(DatabaseSource, self._source, self._dialect, file, window)
        return Batch([file], opening)

    def whole(self) -> Batch:
        if self._cursor is None:
            return self._batch(Window())
        if (newest := self._newest) is None:
            return self._batch(Window(Condition("1 = 0"), Condition("1 = 0")))
        last = Selection(self._where(("=", newest)), newest=True)
        everything, older = self._where(("<=", newest)), self._where(("<", newest))
        return self._batch(Window(everything, older, (), [last], newest))

    def since(self, position: Position, only_added: bool) -> Batch | None:
        if self._cursor is None:
            return self.whole()
        ties, newest = Ties.at(position), self._newest
        if newest is None or ties.value is None:
            return None if newest is None else self.whole()
        for name in (name for name in ties.columns if name not in self._names):
            raise HistoryGoneError(
                f"{self.location} has lost the column `{name}`, so its rows cannot be compared "
                "with the last that were published."
            )
        old = Selection(self._where(("=", ties.value)), ties)
        everything = self._where((">=", ties.value), ("<=", newest))
        with self._dialect.database.connect() as session:
            later = self._where((">", ties.value), ("<=", newest))
            any_later = f"SELECT 1 FROM {self._dialect.relation} WHERE {later.sql} LIMIT 1"
            if session.value(any_later, *later.values):
                between = self._where((">", ties.value), ("<", newest))
                last = Selection(self._where(("=", newest)), newest=True)
                return self._batch(Window(everything, between, [old], [last], newest, True))
            if not self._has_new_ties(session, old):
                return None
        again = Selection(old.rows, ties, newest=True)
        return self._batch(Window(old.rows, Condition("1 = 0"), (), [again], ties.value, True))

    def _has_new_ties(self, session: Session, old: Selection) -> bool:
        """Only a few rows are compared here. Of more, the workers must tell."""
        if self._dialect.count(session, old.rows) > _MOST_TIES_PLANNED:
            return True
        declared = declared_types(self._source, self._names)
        columns = self._dialect.columns(session, old.rows, declared, {})
        first = pa.schema([(columns[0].name, columns[0].sent)])
        return any(
            list(map(len, RangeReader(self._dialect, columns, first).tables(session, old, [])))
        )

    def still_has(self, position: Position, rows: int) -> bool:
        if self._cursor is None or self._newest is None or position["cursor"] is None:
            return not rows
        with self._dialect.database.connect() as session:
            return self._dialect.count(session, self._where(("<=", position["cursor"]))) >= rows

"""What reading asks of each kind of database."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from spillflow.core.database import Database, Session, quoted
from spillflow.sources.schema import Types


class DatabaseColumn(NamedTuple):
    """A column of type `type`, which the expression `sql` sends as type `sent`."""

    name: str
    type: pa.DataType
    sql: str
    sent: pa.DataType


class Condition(NamedTuple):
    """SQL, and the values that are bound to it."""

    sql: str = "1 = 1"
    values: tuple[Any, ...] = ()

    def within(self, other: str) -> "Condition":
        """With another condition, which has no values."""
        return Condition(f"{self.sql} AND {other}", self.values)


class SharedSnapshot(NamedTuple):
    """A transaction's view of the database. Other connections see it too after `joining`."""

    joining: Sequence[str]
    token: Any = None


@dataclass(frozen=True)
class Dialect(ABC):
    """One table or query. It can be sent to a worker."""

    database: Database
    table: str | None
    query: str | None

    @property
    def relation(self) -> str:
        """What follows `FROM`."""
        if self.table is not None:
            return self.database.qualified(self.table)
        return f"(\n{str(self.query).strip().rstrip(';')}\n) AS {quoted('query')}"

    @abstractmethod
    def names(self, session: Session) -> list[str]:
        """The columns."""

    @abstractmethod
    def columns(
        self, session: Session, rows: Condition, declared: Types, published: Types
    ) -> list[DatabaseColumn]:
        """How to read those rows. A type that is not certain keeps to the `published` one."""

    @abstractmethod
    def newest(self, session: Session, cursor: str) -> tuple[Any, str]:
        """The cursor's greatest value in JSON, and SQL that reads such a value back from `{}`."""

    @abstractmethod
    def stored_bytes(self, session: Session) -> int | None:
        """About how large all rows are, if that can be told without reading them."""

    @abstractmethod
    def snapshot(self, session: Session) -> AbstractContextManager[SharedSnapshot]:
        """Spans a read by several connections."""

    @abstractmethod
    def held(self, session: Session, snapshot: SharedSnapshot) -> bool:
        """Whether all connections have seen the same rows since the snapshot was taken."""

    @abstractmethod
    def ranges(self, session: Session, count: int) -> list[str]:
        """Up to `count` conditions, in order, of which each row meets one; or none at all."""

    @abstractmethod
    def batches(
        self, session: Session, columns: Sequence[DatabaseColumn], rows: Condition, tail: str
    ) -> Iterator[pa.RecordBatch]:
        """The rows in the types that they are sent in. `tail` ends the query."""

    @property
    @abstractmethod
    def stored_order(self) -> str:
        """What puts the rows of a table that has `ranges` in the order of those."""

    def count(self, session: Session, rows: Condition) -> int:
        """How many rows meet the condition."""
        sql = f"SELECT count(*) FROM {self.relation} WHERE {rows.sql}"
        return int(session.value(sql, *rows.values))


def between(position: str, edges: Sequence[str]) -> list[str]:
    """Conditions that cut all values of `position` at these edges."""
    lower = ["1 = 1", *(f"{position} >= {edge}" for edge in edges)]
    upper = [*(f"{position} < {edge}" for edge in edges), "1 = 1"]
    return [f"{low} AND {high}" for low, high in zip(lower, upper, strict=True)]

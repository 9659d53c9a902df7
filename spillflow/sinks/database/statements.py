"""The SQL that moves a version's rows from their staging table into the output."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spillflow.core.database import Database, Session, quoted
from spillflow.sinks.database.columns import stored_as
from spillflow.sinks.keys import DELETES, MergeKeys

LOAD = "__spillflow_load__"
"""In a staging table, which execution of which task wrote a row."""


@dataclass(frozen=True)
class Tables:
    """An output's table, and Spillflow's own tables in the same schema."""

    database: Database
    output: str

    def _own(self, kind: str, shared: bool = False) -> str:
        schema, name = self.database.split(self.output)
        suffix = "" if shared else "_" + hashlib.sha256(name.encode()).hexdigest()[:12]
        return f"{'' if schema is None else schema + '.'}_spillflow_{kind}{suffix}"

    @property
    def state(self) -> str:
        """Has the manifest and the side files of every output in the schema."""
        return self._own("state", shared=True)

    @property
    def deleted(self) -> str:
        """Has the key and `order_by` of each deletion that a late row must lose to."""
        return self._own("deleted")

    def staging(self, version: str) -> str:
        """Has that version's rows until it is committed."""
        return self._own(f"load_{version.replace('-', '_')}")

    def exists(self, session: Session, table: str) -> bool:
        """Whether one of these is there."""
        if self.database.file:
            return bool(session.value("SELECT count(*) FROM pragma_table_list(?1)", table))
        return bool(
            session.value("SELECT to_regclass($1) IS NOT NULL", self.database.qualified(table))
        )

    def create(
        self, session: Session, table: str, fields: Iterable[pa.Field], how: str = ""
    ) -> None:
        """Makes a table with these columns."""
        columns = ", ".join(self.definition(field) for field in fields)
        session.execute(f"CREATE {how} TABLE {self.database.qualified(table)} ({columns})")

    def definition(self, field: pa.Field) -> str:
        """A column's name and type."""
        return f"{quoted(field.name)} {stored_as(self.database, field)[0]}"

    def index(self, session: Session, table: str, keys: Sequence[str]) -> None:
        """Lets the database find a table's rows by key."""
        digest = hashlib.sha256(repr([table, keys]).encode()).hexdigest()[:16]
        name, on = quoted(f"_spillflow_keys_{digest}"), self.database.qualified(table)
        session.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {on} ({names_in_sql(keys)})")

    def drop(self, session: Session, table: str) -> None:
        """Deletes a table, if it is there."""
        session.execute(f"DROP TABLE IF EXISTS {self.database.qualified(table)}")


def names_in_sql(names: Iterable[str]) -> str:
    """A list of columns."""
    return ", ".join(map(quoted, names))


def merge(session: Session, tables: Tables, staged: str, schema: pa.Schema, keys: MergeKeys) -> int:
    """Applies staged rows, of which each key has one. Gives the change in the number of rows.

    Rows are updated in place, so what refers to them, and columns that others added, stay.
    """
    database = tables.database
    output, new, deleted = map(database.qualified, (tables.output, staged, tables.deleted))
    same = " AND ".join(f"t.{key} = s.{key}" for key in map(quoted, keys.keys))
    deletes, columns = f"s.{quoted(DELETES)}", names_in_sql(schema.names)
    tables.index(session, staged, keys.keys)
    if not database.file:
        session.execute(f"ANALYZE {new}")
    remembers = keys.order_by is not None and tables.exists(session, tables.deleted)
    if keys.order_by is not None and keys.delete_when is not None and not remembers:
        tables.create(session, tables.deleted, map(schema.field, keys.ranking))
        tables.index(session, tables.deleted, keys.keys)
        remembers = True
    if keys.order_by is not None:
        rank = quoted(keys.order_by)
        is_text = schema.field(keys.order_by).type == pa.string() and not database.file
        bytewise = ' COLLATE "C"' * is_text
        newer = f"t.{rank} IS NOT NULL AND (s.{rank} IS NULL OR t.{rank} > s.{rank}{bytewise})"
        for known in [output, *[deleted] * remembers]:
            outranked = f"SELECT 1 FROM {known} AS t WHERE {same} AND {newer}"
            session.execute(f"DELETE FROM {new} AS s WHERE EXISTS ({outranked})")
    wanted = names_in_sql(keys.keys)
    if remembers:
        session.execute(f"DELETE FROM {deleted} WHERE ({wanted}) IN (SELECT {wanted} FROM {new})")
        ranking = names_in_sql(keys.ranking)
        session.execute(
            f"INSERT INTO {deleted} ({ranking}) SELECT {ranking} FROM {new} AS s WHERE {deletes}"
        )
    doomed = f"SELECT {wanted} FROM {new} AS s WHERE {deletes}"
    removed = session.execute(f"DELETE FROM {output} WHERE ({wanted}) IN ({doomed})")
    if others := [quoted(name) for name in schema.names if name not in keys.keys]:
        values = ", ".join(f"{name} = s.{name}" for name in others)
        session.execute(f"UPDATE {output} AS t SET {values} FROM {new} AS s WHERE {same}")
    absent = f"NOT {deletes} AND NOT EXISTS (SELECT 1 FROM {output} AS t WHERE {same})"
    insert = f"INSERT INTO {output} ({columns}) SELECT {columns} FROM {new} AS s WHERE {absent}"
    return session.execute(insert) - removed

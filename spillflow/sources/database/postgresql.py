"""Reading PostgreSQL: ranges of a table's pages, from an exported snapshot."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spillflow.core.database import Session, quoted
from spillflow.core.errors import InputError
from spillflow.sources.database.dialect import (
    Condition,
    DatabaseColumn,
    Dialect,
    SharedSnapshot,
    between,
)
from spillflow.sources.schema import Types

_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"
# With either of these, the order of a table's rows would differ from one read to the next.
_IN_STORED_ORDER = (
    "SET LOCAL synchronize_seqscans = off",
    "SET LOCAL max_parallel_workers_per_gather = 0",
)
_ANY_NUMERIC = pa.decimal128(38, 18)
_TYPMOD_HEADER = 4
# The bytes of a table, or of each of its partitions. Views and foreign tables have no pages.
_SIZES = """
SELECT pg_relation_size(oid), relkind IN ('r', 'm') FROM pg_class
WHERE relkind <> 'p'
AND (oid = to_regclass($1) OR oid IN (SELECT relid FROM pg_partition_tree(to_regclass($1))))
"""


class PostgreSql(Dialect):
    """Types that Arrow lacks, such as `uuid`, `jsonb` and enums, are read as their text."""

    stored_order = "ORDER BY ctid"

    def _described(self, session: Session) -> pa.Schema:
        with session.stream(f"SELECT * FROM {self.relation} LIMIT 0") as batches:
            return batches.schema

    def names(self, session: Session) -> list[str]:
        return list(self._described(session).names)

    def columns(
        self, session: Session, rows: Condition, declared: Types, published: Types
    ) -> list[DatabaseColumn]:
        return [_column(field, declared.get(field.name)) for field in self._described(session)]

    def newest(self, session: Session, cursor: str) -> tuple[Any, str]:
        name = quoted(cursor)
        latest = f"SELECT {name} AS value FROM {self.relation} WHERE {name} IS NOT NULL"
        sql = f"SELECT value::text, format_type(pg_typeof(value), -1) FROM ({latest}"
        found = session.rows(f"{sql} ORDER BY 1 DESC LIMIT 1) AS latest")
        value, kind = found[0] if found else (None, "text")
        return value, f"CAST({{}}::text AS {kind})"

    def _sizes(self, session: Session) -> list[int]:
        found = session.rows(_SIZES, self.relation) if self.table else []
        return [size for size, _ in found] if all(has_pages for _, has_pages in found) else []

    def stored_bytes(self, session: Session) -> int | None:
        return sum(sizes) if (sizes := self._sizes(session)) else None

    @contextmanager
    def snapshot(self, session: Session) -> Iterator[SharedSnapshot]:
        session.execute(_BEGIN)
        session.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        # The lock that this takes keeps TRUNCATE and ALTER away, which no snapshot hides.
        self._described(session)
        name = session.value("SELECT pg_export_snapshot()")
        assert re.fullmatch(r"[0-9A-F-]+", name)
        settings = _IN_STORED_ORDER if self.table else ()
        # While one of those waits for the lock, so would the workers, and for ever.
        patience = "SET LOCAL lock_timeout = '2min'"
        yield SharedSnapshot([_BEGIN, f"SET TRANSACTION SNAPSHOT '{name}'", patience, *settings])

    def held(self, session: Session, snapshot: SharedSnapshot) -> bool:
        return True

    def ranges(self, session: Session, count: int) -> list[str]:
        if not (sizes := self._sizes(session)):
            return []
        pages = max(sizes) // int(session.value("SELECT current_setting('block_size')"))
        edges = sorted({pages * i // count for i in range(count)} - {0})
        return between("ctid", [f"'({page},0)'::tid" for page in edges])

    def batches(
        self, session: Session, columns: Sequence[DatabaseColumn], rows: Condition, tail: str
    ) -> Iterator[pa.RecordBatch]:
        wanted = ", ".join(column.sql for column in columns)
        sql = f"SELECT {wanted} FROM {self.relation} WHERE {rows.sql} {tail}"
        with session.stream(sql, *rows.values) as batches:
            for batch in batches:
                for column, values in zip(columns, batch.columns, strict=True):
                    _require_finite(column.name, values)
                yield batch


def _require_finite(name: str, values: pa.Array) -> None:
    """The driver turns an infinite date or time into one that is close to the lowest integer."""
    values = values.flatten() if pa.types.is_list(values.type) else values
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        bits = values.type.bit_width
        lowest = pc.min(values.view(f"int{bits}")).as_py()
        if lowest is not None and lowest < -(2 ** (bits - 2)):
            raise InputError(
                f"Column `{name}` holds infinity, which is no date or time. Declare it as `string` "
                "under `dtypes`, or replace that value in a `query`."
            )


def _column(field: pa.Field, declared: pa.DataType | None) -> DatabaseColumn:
    is_array = pa.types.is_list(field.type)
    element = field.type.value_field if is_array else field
    notes, sql = element.metadata or {}, quoted(field.name)
    kind = sent = element.type
    if notes.get(b"POSTGRESQL:type") == b"numeric":
        kind, sent = _decimal(int(notes.get(b"POSTGRESQL:typmod", -1))), pa.string()
    elif notes.get(b"POSTGRESQL:type") == b"money":
        kind, sent, sql = _ANY_NUMERIC, pa.string(), f"{sql}::numeric{'[]' * is_array}"
    elif (
        isinstance(kind, pa.BaseExtensionType)
        or pa.types.is_nested(kind)
        or pa.types.is_interval(kind)
    ):
        kind = sent = pa.string()
    if declared == pa.string():
        is_array, sent = False, pa.string()
    if sent == pa.string():
        sql += "::text" + "[]" * is_array
    if is_array:
        kind, sent = pa.list_(kind), pa.list_(sent)
    return DatabaseColumn(field.name, declared or kind, sql, sent)


def _decimal(modifier: int) -> pa.DataType:
    """The type of a `numeric`. One that has more digits than a decimal holds stays text."""
    if modifier < _TYPMOD_HEADER:
        return _ANY_NUMERIC
    precision, scale = divmod(modifier - _TYPMOD_HEADER, 1 << 16)
    return pa.decimal128(precision, scale) if scale <= precision <= 38 else pa.string()

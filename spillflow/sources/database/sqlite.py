"""Reading SQLite, whose columns may hold values of any type."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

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
from spillflow.sources.types import widen

# SQLite's own rules for a declared type, in their order, and then the usual names that it lacks.
_DECLARED = {
    "INT": pa.int64(),
    "CHAR|CLOB|TEXT": pa.string(),
    "BLOB": pa.binary(),
    "REAL|FLOA|DOUB": pa.float64(),
    "^BOOL": pa.bool_(),
}
_DECIMAL = re.compile(r"(?:DECIMAL|NUMERIC)(?:_TEXT)? *\( *(\d+) *(?:, *(\d+) *)?\)")
_STORED = {"blob": pa.binary(), "text": pa.string(), "real": pa.float64(), "integer": pa.int64()}
_DAY = r"\d{4}-\d\d-\d\d"
_ZONED = rf"{_DAY}[ T][\d:.]+(Z|[-+]\d\d:?\d\d)"
# The driver takes each column's type from its first values, so a first row of these tells it.
_EXAMPLES = {pa.int64(): "0", pa.float64(): "0.5", pa.string(): "''", pa.binary(): "x'00'"}


class Sqlite(Dialect):
    """Connections cannot share a snapshot, but one can tell whether any other has committed."""

    stored_order = "ORDER BY _rowid_"

    def _declared(self, session: Session) -> list[tuple[str, str]]:
        session.execute(f"CREATE TEMP VIEW _spillflow_columns AS SELECT * FROM {self.relation}")
        found = session.rows(
            "SELECT name, upper(type) FROM pragma_table_info('_spillflow_columns')"
        )
        session.execute("DROP VIEW _spillflow_columns")
        if self.table is None:
            return found
        # A view calls a column without a type BLOB.
        own = dict(session.rows("SELECT name, upper(type) FROM pragma_table_xinfo(?1)", self.table))
        return [(name, own.get(name, kind)) for name, kind in found]

    def names(self, session: Session) -> list[str]:
        return [name for name, _ in self._declared(session)]

    def columns(
        self, session: Session, rows: Condition, declared: Types, published: Types
    ) -> list[DatabaseColumn]:
        spelled = dict(self._declared(session))
        kinds = {name: declared.get(name) or _certain_type(text) for name, text in spelled.items()}
        unsure = [name for name, kind in kinds.items() if kind in (None, pa.binary())]
        unsure = [name for name in unsure if name not in declared]
        for name, (classes, example) in self._census(session, rows, unsure).items():
            found, before = _found_type(spelled[name], classes, example), published.get(name)
            as_text = before == pa.string() and "blob" not in classes
            keeps = before is not None and (
                not classes or as_text or widen(before, found) == before
            )
            kinds[name] = before if keeps else found
        return [_column(name, kind) for name, kind in kinds.items()]

    def _census(
        self, session: Session, rows: Condition, names: Sequence[str]
    ) -> dict[str, tuple[set[str], str]]:
        """The storage classes of each column's values, and its greatest value as text."""
        if not names:
            return {}
        facts = ", ".join(
            f"coalesce(group_concat(DISTINCT typeof({name})), ''), "
            f"iif(typeof(max({name})) = 'text', max({name}), '')"
            for name in map(quoted, names)
        )
        (found,) = session.rows(
            f"SELECT {facts} FROM {self.relation} WHERE {rows.sql}", *rows.values
        )
        return {
            name: (set(classes.split(",")) - {"", "null"}, example)
            for name, classes, example in zip(names, found[::2], found[1::2], strict=True)
        }

    def newest(self, session: Session, cursor: str) -> tuple[Any, str]:
        value = session.value(f"SELECT max({quoted(cursor)}) FROM {self.relation}")
        if isinstance(value, bytes):
            raise InputError(f"source.cursor: `{cursor}` holds bytes. Name a number or a time.")
        return value, "{}"

    def stored_bytes(self, session: Session) -> int | None:
        return None

    @contextmanager
    def snapshot(self, session: Session) -> Iterator[SharedSnapshot]:
        yield SharedSnapshot(["BEGIN"], session.value("PRAGMA data_version"))

    def held(self, session: Session, snapshot: SharedSnapshot) -> bool:
        return bool(session.value("PRAGMA data_version") == snapshot.token)

    def ranges(self, session: Session, count: int) -> list[str]:
        numbered = "SELECT 1 FROM pragma_table_list(?1) WHERE type = 'table' AND NOT wr"
        if self.table is None or not session.value(numbered, self.table):
            return []
        first, last = (
            session.value(f"SELECT coalesce({end}(_rowid_), 0) FROM {self.relation}")
            for end in ("min", "max")
        )
        edges = {first + (last + 1 - first) * i // count for i in range(count)} - {first}
        return between("_rowid_", list(map(str, sorted(edges))))

    def batches(
        self, session: Session, columns: Sequence[DatabaseColumn], rows: Condition, tail: str
    ) -> Iterator[pa.RecordBatch]:
        examples = ", ".join(_EXAMPLES[column.sent] for column in columns)
        wanted = ", ".join(column.sql for column in columns)
        # SQLite keeps the order of a subquery only if that has a limit.
        limit = "" if "LIMIT" in tail else "LIMIT -1"
        query = f"SELECT {wanted} FROM {self.relation} WHERE {rows.sql} {tail} {limit}"
        sql = f"SELECT {examples} UNION ALL SELECT * FROM ({query})"
        try:
            with session.stream(sql, *rows.values) as batches:
                for column, kind in zip(columns, batches.schema.types, strict=True):
                    if kind != column.sent:
                        raise _mixed(column)
                for number, batch in enumerate(batches):
                    yield batch.slice(0 if number else 1)
        except OSError as error:
            if found := re.search(r"Type mismatch in column (\d+)", str(error)):
                raise _mixed(columns[int(found[1])]) from None
            raise


def _mixed(column: DatabaseColumn) -> InputError:
    expected = "whole numbers" if column.sent == pa.int64() else "numbers"
    return InputError(
        f"Column `{column.name}` holds values other than {expected}. Declare another type for it "
        "under `dtypes`, such as `string`."
    )


def _certain_type(declared: str) -> pa.DataType | None:
    if (digits := _DECIMAL.fullmatch(declared)) and int(digits[2] or 0) <= int(digits[1]) <= 38:
        return pa.decimal128(int(digits[1]), int(digits[2] or 0))
    return next((kind for words, kind in _DECLARED.items() if re.search(words, declared)), None)


def _found_type(declared: str, classes: set[str], example: str) -> pa.DataType:
    """Dates and times are those that are declared so, and stored as ISO text."""
    is_iso = not classes or (classes == {"text"} and re.match(_DAY, example))
    if declared.startswith(("DATE", "TIMESTAMP")) and is_iso:
        if declared == "DATE" and (not classes or re.fullmatch(_DAY, example)):
            return pa.date32()
        zoned = re.fullmatch(_ZONED, example) if classes else re.search("TZ|WITH ", declared)
        return pa.timestamp("us", "UTC" if zoned else None)
    nothing = pa.binary() if "BLOB" in declared else pa.float64() if declared else pa.string()
    return next((kind for name, kind in _STORED.items() if name in classes), nothing)


def _column(name: str, kind: pa.DataType) -> DatabaseColumn:
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return DatabaseColumn(name, kind, quoted(name), pa.int64())
    if pa.types.is_floating(kind):
        return DatabaseColumn(name, kind, quoted(name), pa.float64())
    if kind == pa.binary():
        return DatabaseColumn(name, kind, f"CAST({quoted(name)} AS BLOB)", kind)
    value = quoted(name)
    if pa.types.is_decimal(kind):  # SQLite makes a float of it, and keeps 15 of its digits.
        value = f"iif(typeof({value}) = 'real', printf('%.15g', {value}), {value})"
    return DatabaseColumn(name, kind, f"CAST({value} AS TEXT)", pa.string())

"""The columns that a database's table can hold, and their values as the database takes them."""

import pyarrow as pa
import pyarrow.compute as pc

from spillflow.core.database import Database
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import type_name

_is = pa.types
_KEY = ("export", "database")
_LONGEST_NAME = 63
_EXACT_DIGITS = 15
_POSTGRESQL = {
    **dict.fromkeys([pa.int8(), pa.uint8(), pa.int16()], ("smallint", pa.int16())),
    **dict.fromkeys([pa.uint16(), pa.int32()], ("integer", pa.int32())),
    **dict.fromkeys([pa.uint32(), pa.int64()], ("bigint", pa.int64())),
    pa.uint64(): ("numeric(20,0)", pa.decimal128(20, 0)),
    pa.bool_(): ("boolean", pa.bool_()),
    pa.float32(): ("real", pa.float32()),
    pa.float64(): ("double precision", pa.float64()),
    pa.string(): ("text", pa.string()),
    pa.binary(): ("bytea", pa.binary()),
    pa.date32(): ("date", pa.date32()),
}
_SQLITE = {
    pa.bool_(): ("BOOLEAN", pa.int64()),
    **dict.fromkeys([pa.float32(), pa.float64()], ("REAL", pa.float64())),
    pa.string(): ("TEXT", pa.string()),
    pa.binary(): ("BLOB", pa.binary()),
    pa.date32(): ("DATE", pa.string()),
}


def _in_postgresql(kind: pa.DataType) -> tuple[str, pa.DataType] | None:
    if _is.is_decimal128(kind):
        return f"numeric({kind.precision},{kind.scale})", kind
    if _is.is_timestamp(kind):
        return "timestamp" + "tz" * bool(kind.tz), pa.timestamp("us", kind.tz and "UTC")
    if _is.is_time(kind):
        return "time", pa.time64("us")
    if _is.is_list(kind) and not _is.is_nested(kind.value_type):
        element = _in_postgresql(kind.value_type)
        return element and (f"{element[0]}[]", pa.list_(element[1]))
    return _POSTGRESQL.get(kind)


def _in_sqlite(kind: pa.DataType) -> tuple[str, pa.DataType] | None:
    if _is.is_decimal128(kind):
        # SQLite makes a float of a number's text, unless the column's type has TEXT in its name.
        name = "DECIMAL_TEXT" if is_text_in_sqlite(kind) else "DECIMAL"
        return f"{name}({kind.precision},{kind.scale})", pa.string()
    if _is.is_timestamp(kind):
        return "TIMESTAMP" + "TZ" * bool(kind.tz), pa.string()
    if _is.is_time(kind):
        return "TIME", pa.string()
    return ("INTEGER", pa.int64()) if _is.is_integer(kind) else _SQLITE.get(kind)


def is_text_in_sqlite(kind: pa.DataType) -> bool:
    """Whether these are numbers that SQLite can keep exact only as text."""
    return bool(_is.is_decimal(kind) and kind.precision > _EXACT_DIGITS)


def stored_as(database: Database, field: pa.Field) -> tuple[str, pa.DataType]:
    """A column's type in SQL, and the type in which its values are sent."""
    found = (_in_sqlite if database.file else _in_postgresql)(field.type)
    if found is None:
        raise ConfigError(
            f"The database has no type for column `{field.name}`, which is "
            f"{type_name(field.type)}. Cast or drop it in `transform`.",
            _KEY,
        )
    return found


def require_storable(database: Database, schema: pa.Schema, table: str) -> None:
    """Raises `ConfigError` if the database would refuse these columns, or cut a name short."""
    for field in schema:
        stored_as(database, field)
    for name in (*schema.names, database.split(table)[1]):
        if "\0" in name or (not database.file and len(name.encode()) > _LONGEST_NAME):
            raise ConfigError(f"The database cannot have the name {name!r}. Choose another.", _KEY)


def as_sent(database: Database, rows: pa.Table) -> pa.Table:
    """The rows in the types that the driver takes. Raises `InputError` if a value would change."""
    columns = {}
    for field, values in zip(rows.schema, rows.columns, strict=True):
        try:
            if database.file and _is.is_floating(field.type) and pc.any(pc.is_nan(values)).as_py():
                raise pa.ArrowInvalid("SQLite has no NaN")
            if _is.is_timestamp(field.type):
                values = values.cast(pa.timestamp("us", field.type.tz and "UTC"))
            columns[field.name] = values.cast(stored_as(database, field)[1])
        except pa.ArrowInvalid as error:
            raise InputError(
                f"Column `{field.name}` has a value that the database cannot hold ({error}). "
                "Change it in `transform`. The table is unchanged."
            ) from None
    return pa.table(columns)

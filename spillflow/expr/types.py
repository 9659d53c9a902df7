"""SQL's type names, and the type in which two others meet."""

from typing import Any

import pyarrow as pa

from spillflow.core.errors import ConfigError
from spillflow.core.types import integer_range, is_number

MOST_DIGITS = 38
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_is = pa.types
_NAMED = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "INT128": pa.decimal128(MOST_DIGITS, 0),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINT": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "REAL": pa.float32(),
    "DOUBLE": pa.float64(),
    "TEXT": pa.string(),
    "VARCHAR": pa.string(),
    "JSON": pa.string(),
    "BLOB": pa.binary(),
    "VARBINARY": pa.binary(),
    "INTERVAL": pa.duration("us"),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMPNTZ": pa.timestamp("us"),
    "DATETIME": pa.timestamp("us"),
    "TIMESTAMP_S": pa.timestamp("s"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
}


def named_type(node: Any) -> pa.DataType:
    """The Arrow type for the target of a CAST."""
    name = node.this.name
    if name == "ARRAY" and node.expressions and not node.args.get("values"):
        return pa.list_(named_type(node.expressions[0]))
    if name == "STRUCT" and node.expressions and all(f.args.get("kind") for f in node.expressions):
        return pa.struct([(each.name, named_type(each.args["kind"])) for each in node.expressions])
    if name == "DECIMAL" and all(each.name.isdigit() for each in node.expressions):
        precision, scale, *_ = (*(int(each.name) for each in node.expressions), 0)
        if 1 <= precision <= MOST_DIGITS and scale <= precision:
            return pa.decimal128(precision, scale)
    if name not in _NAMED:
        raise ConfigError(f"There is no cast to `{node.sql(dialect='duckdb')}`.")
    kind = _NAMED[name]
    return pa.timestamp("ns", kind.tz) if _places(node) > 6 else kind


def sql_name(kind: pa.DataType) -> str:
    """A type as DuckDB spells it."""
    if _is.is_list(kind):
        return f"{sql_name(kind.value_type)}[]"
    if _is.is_struct(kind):
        return f"STRUCT({', '.join(f'{each.name} {sql_name(each.type)}' for each in kind)})"
    if _is.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if _is.is_timestamp(kind) and kind.tz:
        return "TIMESTAMP WITH TIME ZONE"
    name = next((name for name, each in _NAMED.items() if each == kind), str(kind).upper())
    return {"INT": "INTEGER", "UINT": "UINTEGER", "TEXT": "VARCHAR"}.get(name, name)


def coarser_unit(node: Any) -> str | None:
    """The unit to which a cast to TIMESTAMP(0) or TIMESTAMP(3) rounds."""
    return {0: "s", 1: "ms", 2: "ms", 3: "ms"}.get(_places(node))


def _places(node: Any) -> int:
    """The digits of a second that a timestamp type asks for."""
    given = node.expressions and _is.is_timestamp(_NAMED.get(node.this.name, pa.null()))
    places = node.expressions[0].name if given else "6"
    if places not in list("0123456789"):
        raise ConfigError(f"`{node.sql(dialect='duckdb')}` should have 0 to 9 places.")
    return int(places)


def is_exact(kind: pa.DataType) -> bool:
    """Whether this is an integer or a decimal type."""
    return bool(_is.is_integer(kind) or _is.is_decimal128(kind))


def is_instant(kind: pa.DataType) -> bool:
    """Whether this is a date or a timestamp type."""
    return bool(_is.is_date32(kind) or _is.is_timestamp(kind))


def digits(kind: pa.DataType) -> tuple[int, int]:
    """How many digits an exact type has before the point, and after it."""
    if _is.is_integer(kind):
        return len(str(integer_range(kind)[1])), 0
    return kind.precision - kind.scale, kind.scale


def decimal_type(whole: int, scale: int) -> pa.DataType:
    """A decimal with that many digits before and after the point, as far as 38 digits go."""
    if scale > MOST_DIGITS:
        raise ConfigError("A result would have over 38 decimal places. Cast a value to DOUBLE.")
    return pa.decimal128(max(1, min(whole + scale, MOST_DIGITS)), scale)


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """The type to which SQL converts both without being asked, if there is one."""
    if one == other or _is.is_null(other):
        return one
    if _is.is_null(one):
        return other
    if _is.is_boolean(one) or _is.is_boolean(other):
        number = other if _is.is_boolean(one) else one
        return number if is_number(number) else None
    if is_number(one) and is_number(other):
        return _common_number(one, other)
    if is_instant(one) and is_instant(other):
        stamps = [kind for kind in (one, other) if _is.is_timestamp(kind)]
        return pa.timestamp(_finest(stamps), stamps[0].tz or stamps[-1].tz)
    if _is.is_duration(one) and _is.is_duration(other):
        return pa.duration(_finest([one, other]))
    if _is.is_time(one) and _is.is_time(other):
        return one if one.unit == _finest([one, other]) else other
    if _is.is_list(one) and _is.is_list(other):
        inner = common_type(one.value_type, other.value_type)
        return None if inner is None else pa.list_(inner)
    if _is.is_struct(one) and _is.is_struct(other):
        return _common_struct(one, other)
    return None


def _common_struct(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """Fields meet by name, and one that a side lacks is null there."""
    fields = {field.name: field.type for field in one}
    for field in other:
        index = field_index(one, field.name)
        name = field.name if index is None else one.field(index).name
        fields[name] = common_type(fields.get(name, pa.null()), field.type)
    return None if any(kind is None for kind in fields.values()) else pa.struct(fields)


def field_index(kind: pa.DataType, name: str) -> int | None:
    """The place of a struct's field of that name, or else of the one that differs in case alone."""
    if name in kind.names:
        return int(kind.names.index(name))
    similar = [i for i, each in enumerate(kind.names) if each.casefold() == name.casefold()]
    return similar[0] if len(similar) == 1 else None


def _finest(kinds: list[pa.DataType]) -> str:
    return max((str(kind.unit) for kind in kinds), key=TICKS_PER_SECOND.__getitem__)


def _common_number(*kinds: pa.DataType) -> pa.DataType:
    if not all(map(is_exact, kinds)):
        return pa.float64() if pa.float64() in kinds else pa.float32()
    if all(map(_is.is_integer, kinds)):
        lows, highs = zip(*map(integer_range, kinds), strict=True)
        for kind in (*kinds, pa.int16(), pa.int32(), pa.int64()):
            lowest, highest = integer_range(kind)
            if lowest <= min(lows) and max(highs) <= highest:
                return kind
    wholes, scales = zip(*map(digits, kinds), strict=True)
    return decimal_type(max(wholes), max(scales))

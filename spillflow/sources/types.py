"""The one spelling of each type, and the narrowest type that holds two others."""

import pyarrow as pa

from spillflow.core.types import children, integer_range

_UNITS = ["s", "ms", "us", "ns"]
_is = pa.types


def is_any_list(kind: pa.DataType) -> bool:
    """Whether this is one of Arrow's five list types."""
    return bool(
        _is.is_list(kind)
        or _is.is_large_list(kind)
        or _is.is_fixed_size_list(kind)
        or _is.is_list_view(kind)
        or _is.is_large_list_view(kind)
    )


def canonical(kind: pa.DataType) -> pa.DataType:
    """`kind` without what only concerns its layout. Raises `ValueError` if it is unsupported."""
    if isinstance(kind, pa.BaseExtensionType):
        return canonical(kind.storage_type)
    if _is.is_dictionary(kind) or _is.is_run_end_encoded(kind):
        return canonical(kind.value_type)
    if _is.is_map(kind):
        return pa.map_(canonical(kind.key_type), canonical(kind.item_type))
    if is_any_list(kind):
        return pa.list_(canonical(kind.value_type))
    if _is.is_struct(kind):
        return pa.struct([(field.name, canonical(field.type)) for field in kind])
    if _is.is_large_string(kind) or _is.is_string_view(kind):
        return pa.string()
    if _is.is_decimal(kind):
        return _decimal(kind.precision, kind.scale)
    if _is.is_large_binary(kind) or _is.is_binary_view(kind) or _is.is_fixed_size_binary(kind):
        return pa.binary()
    if _is.is_timestamp(kind) and kind.unit == "s":
        return pa.timestamp("ms", kind.tz)
    if _is.is_union(kind) or _is.is_interval(kind):
        raise ValueError(f"has the type {kind}, which Parquet cannot hold")
    plain = {pa.float16(): pa.float32(), pa.date64(): pa.date32(), pa.time32("s"): pa.time32("ms")}
    return plain.get(kind, kind)


def depth(kind: pa.DataType) -> int:
    """How many lists, structs and maps lie within each other."""
    return 1 + max(map(depth, children(kind))) if kind.num_fields else 0


def in_unit(kind: pa.DataType, unit: str) -> pa.DataType:
    """A canonical type with that unit for each timestamp inside it."""
    if _is.is_timestamp(kind):
        return pa.timestamp(unit, kind.tz)
    inner = [in_unit(child, unit) for child in children(kind)]
    if _is.is_struct(kind):
        return pa.struct(zip(kind.names, inner, strict=True))
    return pa.map_(*inner) if _is.is_map(kind) else pa.list_(*inner) if inner else kind


def fixed_width(kind: pa.DataType) -> int | None:
    """The bytes that each value takes, if all take the same."""
    if _is.is_null(kind):
        return 1
    return max(1, kind.bit_width // 8) if _is.is_primitive(kind) or _is.is_decimal(kind) else None


def widen(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """The narrowest type for the values of two canonical types, or `None` if they conflict.

    Some values may still not fit, such as an integer above 2^53 in a float: readers check those.
    """
    if one == other:
        return one
    wide = _widen_in_order(one, other)
    return _widen_in_order(other, one) if wide is None and one.id != other.id else wide


def _decimal(precision: int, scale: int) -> pa.DataType:
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def _finer(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    return max(one, other, key=lambda kind: _UNITS.index(kind.unit))


def _widen_in_order(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    if _is.is_null(one) or (_is.is_string(one) and _is.is_binary(other)):
        return other
    if _is.is_integer(one) and _is.is_integer(other):
        return _widen_integers(one, other)
    if (_is.is_integer(one) or _is.is_floating(one)) and _is.is_floating(other):
        return other if one.bit_width < other.bit_width else pa.float64()
    if _is.is_integer(one) and _is.is_decimal(other):
        return widen(_decimal(len(str(integer_range(one)[1])), 0), other)
    if _is.is_decimal(one) and _is.is_decimal(other):
        scale = max(one.scale, other.scale)
        digits = scale + max(one.precision - one.scale, other.precision - other.scale)
        return _decimal(digits, scale) if digits <= 76 else None
    if _is.is_date(one) and _is.is_timestamp(other) and other.tz is None:
        return other
    if _is.is_timestamp(one) and _is.is_timestamp(other) and bool(one.tz) == bool(other.tz):
        return pa.timestamp(_finer(one, other).unit, one.tz if one.tz == other.tz else "UTC")
    if any(test(one) and test(other) for test in (_is.is_time, _is.is_duration)):
        return _finer(one, other)
    return _widen_nested(one, other)


def _widen_integers(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if _is.is_signed_integer(one) == _is.is_signed_integer(other):
        return max(one, other, key=lambda kind: kind.bit_width)
    bits = max(kind.bit_width * (1 + _is.is_unsigned_integer(kind)) for kind in (one, other))
    return pa.type_for_alias(f"int{bits}") if bits <= 64 else pa.decimal128(20, 0)


def _widen_nested(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    if one.id != other.id or not _is.is_nested(one):
        return None
    if _is.is_struct(one):
        fields = {field.name: field.type for field in one}
        for field in other:
            fields[field.name] = widen(fields.get(field.name, field.type), field.type)
        return None if None in fields.values() else pa.struct(fields)
    inner = [widen(*pair) for pair in zip(children(one), children(other), strict=True)]
    if any(kind is None for kind in inner):
        return None
    return pa.map_(*inner) if _is.is_map(one) else pa.list_(*inner)

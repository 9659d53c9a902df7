"""SQL's CAST: it rounds where it must, and a value that does not fit is an error."""

import decimal
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.parsing import parsing_kernels
from spillflow.backend.text import FLOAT_PATTERN
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import integer_range, is_number, type_name
from spillflow.expr import calendar, clock, decimals, host, layouts, units
from spillflow.expr.substrings import broadcast_constant
from spillflow.expr.types import field_index, is_exact, is_instant

_is = pa.types
_SPACES = " \t\n\v\f\r"
_FLOAT_WORDS = {
    **dict.fromkeys(["inf", "+inf", "infinity", "+infinity"], math.inf),
    **dict.fromkeys(["-inf", "-infinity"], -math.inf),
    **dict.fromkeys(["nan", "+nan", "-nan"], math.nan),
}
_TRUE, _FALSE = ["true", "t", "yes", "y", "1"], ["false", "f", "no", "n", "0"]


def convert(column: Column, to: pa.DataType) -> Column:
    """CAST."""
    if _is.is_list(to) and _is.is_list(column.type):
        return column.with_elements(convert(column.elements(), to.value_type))
    if _is.is_struct(to) and _is.is_struct(column.type):
        return _by_field(convert, column, to)
    result = try_convert(column, to)
    if result.null_count > column.null_count:
        raise InputError(
            f"The value {first_failed_value(column, result)!r} cannot be converted to "
            f"{type_name(to)}. TRY_CAST gives null for such values."
        )
    return result


def first_failed_value(column: Column, result: Column) -> Any:
    """The first value of `column` for which `result` is null."""
    return first_where(column, result.is_null() & column.is_valid())


def first_where(column: Column, mask: Column) -> Any:
    """The first value for which `mask` is true, as a number or as text, for a message."""
    first = column.filter(mask).slice(0, 1)
    try:
        value = first.to_list()[0]
    except OverflowError:
        far = layouts.to_iso(first) if is_instant(first.type) else calendar.to_ticks(first)
        return far.to_list()[0]
    return value if isinstance(value, int | float) else str(value)


def try_convert(column: Column, to: pa.DataType) -> Column:
    """TRY_CAST: null for a value that does not fit."""
    own = column.type
    if own == to or _is.is_null(own):
        return column.cast(to)
    if _is.is_list(own) and _is.is_list(to):
        return column.with_elements(try_convert(column.elements(), to.value_type))
    if _is.is_struct(own) and _is.is_struct(to):
        return _by_field(try_convert, column, to)
    if _is.is_string(own) and _is.is_binary(to):
        return parsing_kernels(column.backend).reinterpret(column, to)
    if _is.is_string(own) and _is.is_duration(to):
        micros = host.for_each_value(_fixed_length, pa.int64(), column, why="reads no intervals")
        return calendar.rescale(calendar.from_ticks(micros, pa.duration("us")), to)
    if _is_numeric(own) and _is_numeric(to):
        return _number_to_number(column, to)
    if (is_instant(own) and is_instant(to)) or (_is.is_duration(own) and _is.is_duration(to)):
        return calendar.rescale(column, to)
    if _is.is_time(to) and (_is.is_timestamp(own) or _is.is_time(own)):
        return clock.from_timestamps(clock.as_timestamps(column), to)
    if _is.is_time(to) and _is.is_string(own):
        return clock.from_text(column.backend.text.strip(column, _SPACES, "both"), to)
    if _is.is_string(to) and _is.is_time(own):
        return clock.to_text(column)
    if _is.is_string(to) and (_is_numeric(own) or is_instant(own)):
        return _to_text(column)
    if _is.is_string(own) and (_is_numeric(to) or is_instant(to)):
        return _from_text(column.backend.text.strip(column, _SPACES, "both"), to)
    raise ConfigError(f"There is no cast from {type_name(own)} to {type_name(to)}.")


def _by_field(
    function: Callable[[Column, pa.DataType], Column], structs: Column, to: pa.DataType
) -> Column:
    """Fields are matched by name."""
    if structs.type == to:
        return structs
    places = {field.name: field_index(structs.type, field.name) for field in to}
    if set(places.values()) == {None}:
        raise ConfigError(f"{type_name(structs.type)} and {type_name(to)} share no field.")
    absent = structs.backend.full(None, len(structs), pa.null())
    fields = {
        name: function(absent if place is None else structs.field(place), to.field(name).type)
        for name, place in places.items()
    }
    return structs.struct(fields).with_nulls_of(structs)


def _fixed_length(text: str) -> int | None:
    """The microseconds of an interval without months."""
    months, micros = units.parse_interval(text) or (1, 0)
    return None if months else micros


def round_half_away(values: Column) -> Column:
    """Float64 values rounded to whole numbers as SQL's ROUND does."""
    size = values.function("abs")
    whole = size.function("floor")
    rounded = whole.arithmetic("+", size.arithmetic("-", whole).compare(">=", 0.5).cast(size.type))
    signed = rounded.where(values.compare(">", 0), rounded.function("negate"))
    return signed.where(values.compare("!=", 0), values)


def _is_numeric(kind: pa.DataType) -> bool:
    return bool((is_number(kind) and not _is.is_decimal256(kind)) or _is.is_boolean(kind))


def _number_to_number(column: Column, to: pa.DataType) -> Column:
    if _is.is_boolean(column.type):
        column = column.cast(pa.int8())
    if _is.is_boolean(to):
        return column.compare("!=", 0)
    if _is.is_floating(to):
        column = decimals.to_floats(column) if _is.is_decimal(column.type) else column
        result = column.cast_unchecked(to)
        if column.type == pa.float64() and to == pa.float32():
            return result.where(~_is_infinite(result) | _is_infinite(column))
        return result
    if _is.is_decimal(to):
        if is_exact(column.type):
            return decimals.rescale(column, to)
        scaled = column.cast(pa.float64()).arithmetic("*", 10**to.scale)
        return decimals.from_whole_floats(round_half_away(scaled), to)
    return _to_integers(column, to)


def _is_infinite(values: Column) -> Column:
    return values.function("abs").compare("==", math.inf)


def _to_integers(column: Column, to: pa.DataType) -> Column:
    lowest, highest = integer_range(to)
    if _is.is_decimal(column.type):
        return decimals.to_integers(column, lowest, highest, to)
    if _is.is_floating(column.type):
        whole = column.backend.numbers.unary("rint", column.cast(pa.float64()))
        fits = whole.compare(">=", lowest) & whole.compare("<", highest + 1)
        return whole.where(fits, 0).cast_unchecked(to).where(fits)
    own_lowest, own_highest = integer_range(column.type)
    if own_lowest < lowest or own_highest > highest:
        column = calendar.between(column, max(lowest, own_lowest), min(highest, own_highest))
    return column.cast_unchecked(to)


def _to_text(column: Column) -> Column:
    kind = column.type
    if _is.is_integer(kind):
        return column.integers_to_text()
    if _is.is_boolean(kind):
        return broadcast_constant(column, "true").where(column, "false").with_nulls_of(column)
    if is_instant(kind):
        return layouts.to_iso(column)
    if _is.is_decimal(kind):
        return _on_host(column, pa.string(), "{:f}".format)
    if kind == pa.float32():
        return _on_host(column, pa.string(), lambda value: repr(float(str(np.float32(value)))))
    return _on_host(column, pa.string(), repr)


def _from_text(text: Column, to: pa.DataType) -> Column:
    kernels = text.backend.text
    if is_instant(to):
        return layouts.from_iso(text, to)
    if _is.is_boolean(to):
        words = kernels.change_case(text, upper=False)
        return words.is_in(pa.array(_TRUE)).where(words.is_in(pa.array(_TRUE + _FALSE)))
    if _is.is_decimal(to):
        return _on_host(text, to, lambda value: _parse_decimal(value, to))
    if to == pa.uint64():
        return _to_integers(_from_text(text, pa.decimal128(20, 0)), to)
    if _is.is_integer(to):
        whole = kernels.to_integers(text)
        if whole.null_count > text.null_count:
            whole = whole.fill_null(_rounded_numerals(text.where(whole.is_null())))
        return _to_integers(whole, to)
    numbers = kernels.to_floats(text)
    if numbers.null_count > text.null_count:
        words = kernels.change_case(text, upper=False)
        for word, value in _FLOAT_WORDS.items():
            numbers = numbers.where(words.compare("!=", word).fill_null(True), value)
    return _number_to_number(numbers, to)


def _rounded_numerals(text: Column) -> Column:
    """Numbers with a point or an exponent, rounded to int64."""
    floats = text.backend.text.to_floats(text)
    size = floats.function("abs")
    whole = _to_integers(round_half_away(floats).where(size.compare("<", 10**12)), pa.int64())
    # A float holds too few digits of the larger ones.
    large = size.compare(">=", 10**12) & size.compare("<=", 2**63)
    if not large.sum():
        return whole
    exact = _from_text(text.where(large), pa.decimal128(20, 0))
    return whole.fill_null(_to_integers(exact, pa.int64()))


def _parse_decimal(text: str, to: pa.DataType) -> decimal.Decimal | None:
    if not re.fullmatch(FLOAT_PATTERN, text):
        return None
    context = decimal.Context(to.precision, decimal.ROUND_HALF_UP, traps=[])
    value = decimal.Decimal(text, context).quantize(
        decimal.Decimal(f"1e-{to.scale}"), None, context
    )
    return value if value.is_finite() else None


def _on_host(column: Column, to: pa.DataType, function: Callable[[Any], Any]) -> Column:
    why = f"converts {type_name(column.type)} to {type_name(to)} with other digits than SQL does"
    return host.for_each_value(function, to, column, why=why)

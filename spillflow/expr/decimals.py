"""Exact decimal arithmetic, done on the unscaled 128-bit integers.

Arrow and libcudf choose result types and round in different ways, and neither sees an overflow.
A result that does not fit is null here, and the caller decides whether that is an error.
"""

from decimal import Decimal
from typing import Literal

import pyarrow as pa

from spillflow.backend import Column
from spillflow.expr.types import MOST_DIGITS, decimal_type, digits

_WHOLE = pa.decimal128(MOST_DIGITS, 0)
# Arrow refuses a product whose type would have over 38 digits, but never looks at the values.
_OPERAND = pa.decimal128(18, 0)


def _as(column: Column, kind: pa.DataType) -> Column:
    return column.backend.numbers.reinterpret(column, kind)


def _unscaled(column: Column) -> Column:
    is_decimal = pa.types.is_decimal(column.type)
    return _as(column, _WHOLE) if is_decimal else column.cast_unchecked(_WHOLE)


def _apply(left: Column, op: Literal["+", "-", "*"], right: Column | int) -> Column:
    if isinstance(right, int):
        right = left.backend.full(Decimal(right), len(left), _WHOLE)
    return _as(_as(left, _OPERAND).arithmetic(op, _as(right, _OPERAND)), _WHOLE)


def wrapping(left: Column, op: Literal["+", "-"], right: Column) -> Column:
    """The sum or difference of two columns of one decimal type, in that type, modulo 2^128."""
    return _as(_apply(_unscaled(left), op, _unscaled(right)), left.type)


def _largest(whole: Column) -> int:
    return max(abs(int(end or 0)) for end in whole.min_max())


def _within(whole: Column, lowest: int, highest: int) -> Column:
    if all(lowest <= (end or 0) <= highest for end in whole.min_max()):
        return whole
    return whole.where(whole.compare(">=", Decimal(lowest)) & whole.compare("<=", Decimal(highest)))


def _within_digits(whole: Column, count: int) -> Column:
    return _within(whole, 1 - 10**count, 10**count - 1)


def fits(column: Column) -> Column:
    """Whether each value has no more digits than its type, as a backend's sum may have."""
    return _within_digits(_unscaled(column), column.type.precision).is_valid() | column.is_null()


def _drop_digits(whole: Column, count: int, how: str) -> Column:
    unit = 10**count
    up, down = {
        "round": (unit // 2, unit // 2),
        "ceil": (unit - 1, 0),
        "floor": (0, unit - 1),
        "trunc": (0, 0),
    }[how]
    positive = whole.compare(">=", Decimal(0))
    nudged = _apply(whole, "+", up).where(positive, _apply(whole, "-", down))
    return _as(nudged, pa.decimal128(MOST_DIGITS, count)).cast_unchecked(_WHOLE)


def rescale(column: Column, to: pa.DataType) -> Column:
    """Integers or decimals as the decimal type `to`, with halves rounded away from zero."""
    whole_digits, scale = digits(column.type)
    whole, room = _unscaled(column), to.precision - to.scale
    if to.scale < scale:
        return _as(_within_digits(_drop_digits(whole, scale - to.scale, "round"), to.precision), to)
    if whole_digits > room:
        whole = _within_digits(whole, room + scale)
    return _as(_apply(whole, "*", 10 ** (to.scale - scale)) if to.scale > scale else whole, to)


def rounded(column: Column, places: int, how: str) -> Column:
    """`round`, `ceil`, `floor` or `trunc` to a number of places, which may be negative."""
    whole_digits, scale = digits(column.type)
    if places >= scale:
        return column
    whole = _drop_digits(_unscaled(column), min(scale - places, MOST_DIGITS), how)
    if scale - places > MOST_DIGITS and how == "round":
        whole = _apply(whole, "*", 0)
    if places < 0:
        whole = _within_digits(whole, max(0, MOST_DIGITS + places))
        whole = _apply(whole, "*", 10 ** min(-places, MOST_DIGITS - 1))
    return _as(whole, decimal_type(whole_digits + 1, max(places, 0)))


def to_integers(column: Column, lowest: int, highest: int, to: pa.DataType) -> Column:
    """Decimals rounded to whole numbers; null outside the range."""
    return _within(_unscaled(rounded(column, 0, "round")), lowest, highest).cast_unchecked(to)


def to_floats(column: Column) -> Column:
    """The nearest float64 for up to 15 digits, which Arrow's own cast can miss."""
    return _unscaled(column).cast_unchecked(pa.float64()).arithmetic("/", 10**column.type.scale)


def from_whole_floats(unscaled: Column, to: pa.DataType) -> Column:
    """Decimals whose unscaled values are these whole float64 numbers."""
    fits = unscaled.function("abs").compare("<", 10**to.precision)
    return _as(unscaled.where(fits, 0).cast_unchecked(_WHOLE).where(fits), to)


def add(left: Column, op: Literal["+", "-"], right: Column) -> Column:
    """The sum or difference of two columns of one decimal type."""
    whole_digits, scale = digits(left.type)
    total = _apply(_unscaled(left), op, _unscaled(right))
    if left.type.precision == MOST_DIGITS:
        total = _within_digits(total, MOST_DIGITS)
    return _as(total, decimal_type(whole_digits + 1, scale))


def multiply(left: Column, right: Column) -> Column:
    """The product of two decimal columns."""
    kind = decimal_type(*map(sum, zip(digits(left.type), digits(right.type), strict=True)))
    left_whole, right_whole = _unscaled(left), _unscaled(right)
    product = _apply(left_whole, "*", right_whole)
    wider, narrower = sorted([left, right], key=lambda each: -each.type.precision)
    room = MOST_DIGITS - narrower.type.precision
    if wider.type.precision > room and _largest(_unscaled(wider)) > 10**room:
        rough = to_floats(left_whole).arithmetic("*", to_floats(right_whole))
        unwrapped = product.where(rough.function("abs").compare("<", 2**127 * 0.9))
        product = _within_digits(unwrapped, MOST_DIGITS)
    return _as(product, kind)


def quotient(left: Column, right: Column) -> Column:
    """`left // right` for two columns of one decimal type without a fraction."""
    return _as(_unscaled(left).arithmetic("//", _unscaled(right)), left.type)


def remainder(left: Column, right: Column) -> Column:
    """`left % right` for two columns of one decimal type."""
    one, other = _unscaled(left), _unscaled(right)
    return _as(_apply(one, "-", _apply(quotient(one, other), "*", other)), left.type)

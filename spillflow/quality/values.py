"""Comparing columns with the Python values in a suite, and with each other, exactly."""

import contextlib
import datetime as dt
import math
import operator
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.column import Comparison
from spillflow.backend.summary import ColumnSummary
from spillflow.core.errors import ConfigError
from spillflow.core.types import integer_range, is_number, type_name

OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_WITHIN_FLOAT32 = (pa.int8(), pa.int16(), pa.uint8(), pa.uint16())
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_numeric(kind: pa.DataType) -> bool:
    """Whether values of this type can be added up. A column of only nulls can."""
    return is_comparable(kind) and (is_number(kind) or kind in (pa.bool_(), pa.null()))


def is_comparable(kind: pa.DataType) -> bool:
    """Whether values of this type can be compared. A GPU only carries decimals past 38 digits."""
    return not (pa.types.is_nested(kind) or pa.types.is_decimal256(kind))


def is_date_or_timestamp(kind: pa.DataType) -> bool:
    """Whether this is a date or a timestamp."""
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def physical_type(kind: pa.DataType) -> pa.DataType:
    """The type of `to_physical`."""
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    return pa.int8() if kind in (pa.bool_(), pa.null()) else kind


def to_physical(column: Column) -> Column:
    """Booleans, dates and times as the integers that store them, and floats as float64."""
    if pa.types.is_temporal(column.type):
        return column.backend.numbers.reinterpret(column, physical_type(column.type))
    return column.cast(physical_type(column.type))


def from_physical(value: Any, kind: pa.DataType) -> Any:
    """A physical value, or a mean of some, as a value to show."""
    if value is None or not pa.types.is_temporal(kind):
        return value
    return to_python(pa.array([int(value)], physical_type(kind)).view(kind))[0]


def to_python(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Values to show. A date that Python cannot hold comes as text."""
    try:
        return list(values.to_pylist())
    except (OverflowError, ValueError):
        if len(values) > 1:
            return [to_python(values[i : i + 1])[0] for i in range(len(values))]
        return [values.to_string(skip_new_lines=True).strip("[] ")]


def literal(value: Any, kind: pa.DataType) -> Any:
    """Where `value` lies among the physical values of a type, even if between two of them.

    Raises `ConfigError` if they cannot be compared.
    """
    if pa.types.is_null(kind):
        return 0
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if is_numeric(kind) and isinstance(value, int | float | Decimal) and value == value:
            if pa.types.is_floating(kind) or math.isinf(value):
                return float(value) + 0.0
            return Fraction(str(value)) if isinstance(value, float) else Fraction(value)
        if pa.types.is_temporal(kind) and not isinstance(value, int | float | None):
            return _seconds(value, kind) * _ticks_a_second(kind)
        if isinstance(value, str) and pa.types.is_string(kind):
            return value
    zoned = is_date_or_timestamp(kind) and getattr(value, "tzinfo", None)
    hint = " It has a time zone, and the column has none." if zoned else ""
    shown = repr(value) if isinstance(value, str) else value
    raise ConfigError(f"{shown} cannot be compared with {type_name(kind)} values.{hint}")


def in_precision_of(number: Any, kind: pa.DataType) -> Any:
    """A Python number as NumPy takes it beside values of that type: 0.1 is a float32's 0.1."""
    if kind != pa.float32() or not isinstance(number, int | float):
        return number
    with np.errstate(over="ignore"):
        return float(np.float32(number)) if abs(number) <= sys.float_info.max else number


def float_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """The type in which NumPy combines floats with the others."""
    own = set(kinds)
    narrow = all(kind == pa.float32() or kind in _WITHIN_FLOAT32 for kind in own)
    return pa.float32() if narrow and pa.float32() in own else pa.float64()


def _ticks_a_second(kind: pa.DataType) -> Fraction:
    if pa.types.is_date32(kind):
        return Fraction(1, 86400)
    return Fraction(_TICKS_A_SECOND[getattr(kind, "unit", "ms")])


def _seconds(value: Any, kind: pa.DataType) -> Fraction:
    """A date is its midnight, and a time without a zone is in the column's zone."""
    if is_date_or_timestamp(kind):
        moment, zone = pd.Timestamp(value), getattr(kind, "tz", None)
        if moment.tz is None and zone:
            moment = moment.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
        elif moment.tz is not None and not zone:
            raise ValueError(value)
    else:
        moment = pd.Timedelta(str(value) if isinstance(value, dt.time) else value)
    if moment is pd.NaT:
        raise ValueError(value)
    return Fraction(int(moment.asm8.view("i8")), _TICKS_A_SECOND[moment.unit])


def _on_grid(op: Comparison, position: Any, kind: pa.DataType) -> tuple[Comparison, Any]:
    """The same test of integers or decimals, against a value that their type holds."""
    decimal = pa.types.is_decimal(kind)
    if decimal:
        lowest, highest = 1 - 10**kind.precision, 10**kind.precision - 1
        position *= Fraction(10) ** kind.scale
    else:
        lowest, highest = integer_range(kind)
    if not lowest <= position <= highest or (op in ("==", "!=") and position % 1):
        op, whole = ">=" if OPERATORS[op](lowest, position) else "<", lowest
    else:
        whole = math.ceil(position) if op in ("<", ">=") else math.floor(position)
    return op, Decimal(f"{whole}e{-kind.scale}") if decimal else whole


@dataclass(frozen=True)
class Threshold:
    """A comparison with one value."""

    op: Comparison
    bound: Any

    @classmethod
    def of(cls, op: Comparison, value: Any, kind: pa.DataType) -> "Threshold":
        """`column op value`, for a column of that type."""
        position, stored = literal(value, kind), physical_type(kind)
        if pa.types.is_integer(stored) or pa.types.is_decimal(stored):
            return cls(*_on_grid(op, position, stored))
        return cls(op, position)

    def mask(self, column: Column) -> Column:
        """Where it holds; null where the value is."""
        return to_physical(column).compare(self.op, self.bound)

    def excluded_by(self, summary: ColumnSummary) -> bool:
        """Whether a column's extremes show that it holds nowhere."""
        if self.op == "==" or not isinstance(self.bound, int | float):
            return False
        holds = OPERATORS[self.op]
        return not (holds(summary.lowest, self.bound) or holds(summary.highest, self.bound))


def member(value: Any, kind: pa.DataType) -> Any:
    """`value` as a physical value of the type, or `None` if no value of the type equals it."""
    try:
        equals = Threshold.of("==", value, kind)
    except ConfigError:
        return None
    return equals.bound if equals.op == "==" else None


def members(values: Iterable[Any], kind: pa.DataType) -> pa.Array:
    """The distinct `member`s among `values`, in rising order."""
    return pa.array(sorted({member(value, kind) for value in values} - {None}), physical_type(kind))


def key_of(column: Column) -> Column:
    """A column in the form in which it is matched with `members`, and counted."""
    return to_physical(column).as_key()


def common_type(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """A type in which values of both can be compared, if there is one."""
    kinds = {pa.int8() if kind == pa.bool_() else kind for kind in (left, right)} - {pa.null()}
    if not all(map(is_comparable, kinds)):
        return None
    if len(kinds) <= 1:
        return next(iter(kinds), pa.int8())
    if all(map(is_number, kinds)):
        if any(map(pa.types.is_floating, kinds)):
            return pa.float64()
        if pa.uint64() in kinds or any(map(pa.types.is_decimal, kinds)):
            return pa.decimal128(38, max(getattr(kind, "scale", 0) for kind in kinds))
        return pa.int64()
    unit = max((getattr(kind, "unit", "ms") for kind in kinds), key=_TICKS_A_SECOND.__getitem__)
    if all(map(pa.types.is_duration, kinds)):
        return pa.duration(unit)
    zoned = {bool(getattr(kind, "tz", None)) for kind in kinds}
    if all(map(is_date_or_timestamp, kinds)) and len(zoned) == 1:
        return pa.timestamp(unit, "UTC" if zoned.pop() else None)
    return None


def compare(left: Column, op: Comparison, right: Column) -> Column:
    """`left op right`; null where either is. Values without a `common_type` are unequal."""
    kind = common_type(left.type, right.type)
    if kind is None:
        unequal = left.backend.full(op == "!=", len(left), pa.bool_())
        return unequal.with_nulls_of(left).with_nulls_of(right)
    left, right = (to_physical(c) if c.type == pa.bool_() else c for c in (left, right))
    return left.cast(kind).compare(op, right.cast(kind))


def require_comparable(schema: pa.Schema, left: str, right: str) -> None:
    """Raises `ConfigError` unless the two columns have a `common_type`."""
    kinds = schema.field(left).type, schema.field(right).type
    if common_type(*kinds) is None:
        raise ConfigError(
            f"`{left}` is {type_name(kinds[0])} and `{right}` is {type_name(kinds[1])}, which "
            "cannot be compared. Declare their types in `source.dtypes`."
        )

"""Intervals, and arithmetic on dates and timestamps.

An interval without months is a value, an Arrow duration. One with months exists only as a term of a
sum, since a month has no fixed length.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import is_number, type_name
from spillflow.expr import calendar, integers
from spillflow.expr.calendar import INT, from_ticks, to_ticks
from spillflow.expr.casts import convert, first_failed_value, round_half_away, try_convert
from spillflow.expr.evaluator import (
    Evaluator,
    Node,
    arguments,
    evaluates,
    function_name,
    to_sql,
    wrong_type,
)
from spillflow.expr.types import common_type, is_instant
from spillflow.expr.units import MICROS, MONTHS, parse_interval, unit_named

_is = pa.types
_STAMP, _SPAN = pa.timestamp("us"), pa.duration("us")
_UNITS = [*MONTHS, *MICROS]
_CONSTRUCTORS = {f"to_{unit}s": unit for unit in _UNITS[3:] if unit != "day"} | {"todays": "day"}


class Interval(NamedTuple):
    """A count of months as int64, and a duration. Either is `None` if the SQL has no such part."""

    months: Column | None
    rest: Column | None


def instants(scope: Evaluator, node: Node) -> Column:
    """An argument that must be a date or a timestamp, or text that spells one."""
    value = scope.value(node)
    if node.is_string or _is.is_null(value.type):
        return convert(value, _STAMP)
    if not is_instant(value.type):
        raise wrong_type(node, value, "a date or timestamp")
    return value


def as_stamps(column: Column) -> Column:
    """Timestamps of at least microseconds, in which every unit is whole."""
    if _is.is_date32(column.type):
        return convert(column, _STAMP)
    return convert(column, common_type(column.type, _STAMP))


def is_interval(node: Node) -> bool:
    """Whether the SQL spells an interval, or a multiple of one."""
    node = node.unnest()
    if isinstance(node, exp.Neg | exp.Mul):
        return any(
            is_interval(each) for each in node.iter_expressions() if not isinstance(each, exp.Mul)
        )
    if isinstance(node, exp.Cast):
        return bool(node.this.is_string and node.to.is_type("interval"))
    return isinstance(node, exp.Interval) or function_name(node) in _CONSTRUCTORS


def interval_of(scope: Evaluator, node: Node) -> Interval:
    """The parts of an interval, which may also be text or any duration."""
    node = node.unnest()
    if node.is_string:
        return _spelled(scope, node, node.name)
    if not is_interval(node):
        value = scope.value(node)
        if not _is.is_duration(value.type):
            raise wrong_type(node, value, "an interval")
        return Interval(None, value)
    if isinstance(node, exp.Neg):
        return _multiple(node, interval_of(scope, node.this), scope.full(-1, INT))
    if isinstance(node, exp.Mul):
        span, factor = sorted([node.this, node.expression], key=is_interval, reverse=True)
        return _multiple(node, interval_of(scope, span), scope.value(factor))
    if isinstance(node, exp.Cast) or (isinstance(node, exp.Interval) and not node.text("unit")):
        return _spelled(scope, node, node.this.name)
    if not isinstance(node, exp.Interval):
        count, unit = arguments(node, 1)[0], _CONSTRUCTORS[function_name(node)]
    elif node.this.is_string and not node.this.name.strip().lstrip("+-").isdigit():
        return _spelled(scope, node, f"{node.this.name} {node.text('unit')}")
    else:
        count, unit = node.this, unit_named(node.text("unit"), _UNITS)
    counts, size = scope.typed(count, INT), MONTHS.get(unit) or MICROS[unit]
    limit = (12 * calendar.MOST_YEARS if unit in MONTHS else 2**63 - 1) // size
    bounded = calendar.between(counts, -limit, limit)
    if bounded.null_count > counts.null_count:
        raise InputError(f"{to_sql(node)} is too long for {first_failed_value(counts, bounded)}.")
    total = counts.arithmetic("*", size)
    return Interval(total, None) if unit in MONTHS else Interval(None, from_ticks(total, _SPAN))


def _spelled(scope: Evaluator, node: Node, text: str) -> Interval:
    if (parts := parse_interval(text)) is None:
        raise ConfigError(
            f"{to_sql(node)} should be an interval, such as `INTERVAL '1 day 2 hours'`."
        )
    months, micros = (scope.full(each, INT) for each in parts)
    rest = from_ticks(micros, _SPAN) if parts[1] or not parts[0] else None
    return Interval(months if parts[0] else None, rest)


def _multiple(node: Node, interval: Interval, factor: Column) -> Interval:
    months, rest = interval
    if months is not None:
        if not _is.is_integer(factor.type):
            raise ConfigError(f"In {to_sql(node)}, months can be multiplied only by an integer.")
        factor = convert(factor, INT)
        product = integers.combine(months, "*", factor)
        limit = 12 * calendar.MOST_YEARS
        months = integers.checked(node, calendar.between(product, -limit, limit), months, factor)
    return Interval(months, None if rest is None else scaled(node, rest, "*", factor))


def scaled(node: Node, left: Column, op: Literal["*", "/"], right: Column) -> Column:
    """A duration times a number, or divided by one."""
    span, factor = (left, right) if _is.is_duration(left.type) else (right, left)
    if not is_number(factor.type):
        raise ConfigError(f"{to_sql(node)} needs a number, and has {type_name(factor.type)}.")
    if op == "*" and _is.is_integer(factor.type):
        ticks = integers.combine(to_ticks(span), "*", convert(factor, INT))
    else:
        rough = to_ticks(span).cast(pa.float64()).arithmetic(op, convert(factor, pa.float64()))
        ticks = try_convert(round_half_away(rough), INT)
    return integers.checked(node, from_ticks(ticks, span.type), span, factor)


@evaluates(exp.Interval, exp.ToDays, *(name for name in _CONSTRUCTORS if name != "todays"))
def _interval(scope: Evaluator, node: Node) -> Column:
    """`INTERVAL 3 DAY`, `INTERVAL (n) MONTH`, `INTERVAL '1 day 2 hours'`, `to_days(n)`,
    `to_hours(n)`, `to_months(n)`: A span of time, which a number can multiply. One with months or
    years can only be added to a time, or taken from one; a day past the new month's end becomes its
    last."""
    months, rest = interval_of(scope, node)
    if months is not None or rest is None:
        raise ConfigError(
            f"{to_sql(node)} has months, which differ in length. Add it to a date or a timestamp."
        )
    return rest


def add_interval(scope: Evaluator, node: Node, sign: int) -> Column:
    """`+` or `-` where a side spells an interval."""
    moment, span = node.this, node.expression
    if not is_interval(span) and sign > 0:
        moment, span = span, moment
    start = scope.value(moment)
    if not is_interval(span):
        return add(node, start, scope.value(span), sign)
    interval = interval_of(scope, span)
    if not _is.is_duration(start.type) or interval.months is not None:
        start = instants(scope, moment)
    return shifted(node, start, interval, sign)


def shifted(node: Node, start: Column, interval: Interval, sign: int) -> Column:
    """Times moved by an interval's months, and then by its rest."""
    if interval.months is not None:
        start = add_months(node, as_stamps(start), interval.months.arithmetic("*", sign))
    return start if interval.rest is None else add(node, start, interval.rest, sign)


def add_months(node: Node, stamps: Column, count: Column) -> Column:
    """A day that the new month lacks becomes its last."""
    days = calendar.days_of(stamps)
    year, month, day = calendar.year_month_day(days)
    months = calendar.month_number(year, month).arithmetic("+", count)
    last = calendar.month_length(months)
    moved = calendar.month_start(months).arithmetic("+", day.where(day.compare("<", last), last))
    shift = moved.arithmetic("-", days).arithmetic("-", 1)
    ticks = integers.combine(shift, "*", calendar.ticks_per_day(stamps.type))
    result = from_ticks(integers.combine(to_ticks(stamps), "+", ticks), stamps.type)
    return integers.checked(node, result, stamps, count)


def add(node: Node, left: Column, right: Column, sign: int) -> Column:
    """`+` or `-` where a side is a date, a timestamp or a duration."""
    if sign > 0 and is_instant(right.type):
        left, right = right, left
    one, other = left.type, right.type
    if _is.is_date32(one) and _is.is_integer(other):
        first, second, kind = to_ticks(left), right.cast(INT), one
    elif _is.is_date32(one) and one == other and sign < 0:
        return to_ticks(left).arithmetic("-", to_ticks(right))
    elif _is.is_date32(one) and _is.is_time(other) and sign > 0:
        left, right = as_stamps(left), convert(right, pa.time64("us"))
        first, second, kind = to_ticks(left), to_ticks(right), left.type
    elif is_instant(one) and _is.is_duration(other):
        left = as_stamps(left)
        right = convert(right, pa.duration(left.type.unit))
        first, second, kind = to_ticks(left), to_ticks(right), left.type
    elif (both := common_type(one, other)) and (_is.is_duration(both) or sign < 0):
        if _is.is_date32(both) or _is.is_time(both):
            raise ConfigError(f"{to_sql(node)} cannot be computed for {type_name(both)}.")
        first, second = (to_ticks(convert(side, both)) for side in (left, right))
        kind = pa.duration(both.unit)
    else:
        raise ConfigError(f"{to_sql(node)} cannot combine {type_name(one)} and {type_name(other)}.")
    ticks = integers.combine(first, "+" if sign > 0 else "-", second)
    return integers.checked(node, from_ticks(ticks, kind), left, right)


def as_steps(
    scope: Evaluator, first: Node, last: Node, step: Node
) -> tuple[Column, Column, Column, Callable[[Column, Column], Column]]:
    """A series of times as one of integers, and what turns those back, given each one's row."""
    ends = [as_stamps(instants(scope, each)) for each in (first, last)]
    kind: pa.DataType = common_type(ends[0].type, ends[1].type)
    node = step.parent
    (start, stop), (months, rest) = (convert(each, kind) for each in ends), interval_of(scope, step)
    if months is None:
        assert rest is not None
        size = to_ticks(convert(rest, pa.duration(kind.unit)))
        return to_ticks(start), to_ticks(stop), size, lambda ticks, _: from_ticks(ticks, kind)
    if rest is not None:
        raise ConfigError(f"The step of {to_sql(node)} should be months, or a fixed length.")
    if calendar.year_month_day(calendar.days_of(start))[2].compare(">", 28).sum():
        raise InputError(f"{to_sql(node)} starts on a day that some months do not have.")
    # Half-months, of which an odd count lies between two whole ones, tell an end that is reached.
    gap = calendar.months_of(stop).arithmetic("-", calendar.months_of(start))
    reached = add_months(node, start, gap)
    nudge = (
        stop.compare(">", reached).cast(INT).arithmetic("-", stop.compare("<", reached).cast(INT))
    )

    def restore(halves: Column, rows: Column) -> Column:
        return add_months(node, start.take(rows), halves.arithmetic("//", 2))

    halves = gap.arithmetic("*", 2).arithmetic("+", nudge)
    return scope.full(0, INT), halves, months.arithmetic("*", 2), restore

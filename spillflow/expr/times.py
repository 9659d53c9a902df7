"""Functions of dates, timestamps and intervals."""

from collections.abc import Callable, Collection
from typing import Literal

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column
from spillflow.core.errors import ConfigError, InputError, suggest
from spillflow.core.types import type_name
from spillflow.expr import calendar, formatting, integers
from spillflow.expr.calendar import DAY, INT, TimeOfDay, floor_div, floor_mod, from_ticks, to_ticks
from spillflow.expr.casts import convert, first_failed_value
from spillflow.expr.evaluator import Evaluator, Node, arguments, evaluates, to_sql, wrong_type
from spillflow.expr.types import TICKS_PER_SECOND, common_type, is_instant

_is = pa.types
_STAMP, _SPAN = pa.timestamp("us"), pa.duration("us")
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_SECONDS = {"week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60, "second": 1}
_MICROS = {unit: size * 10**6 for unit, size in _SECONDS.items()} | {
    "millisecond": 1000,
    "microsecond": 1,
}
_SYNONYMS = {"dow": "dayofweek", "doy": "dayofyear", "dayofmonth": "day", "weekofyear": "week"}
_SYNONYMS |= {"dayofweekiso": "isodow", "timetounix": "epoch"}


def _unit(name: str, known: Collection[str]) -> str:
    unit = name.lower().removesuffix("s")
    unit = _SYNONYMS.get(unit, unit)
    if unit not in known:
        raise ConfigError(f"`{name.lower()}` is not a unit here. {suggest(unit, known)}")
    return unit


def _instants(scope: Evaluator, node: Node) -> Column:
    value = scope.value(node)
    if node.is_string or _is.is_null(value.type):
        return convert(value, _STAMP)
    if not is_instant(value.type):
        raise wrong_type(node, value, "a date or timestamp")
    return value


def _as_stamps(column: Column) -> Column:
    """Timestamps of at least microseconds, in which every unit is whole."""
    if _is.is_date32(column.type):
        return convert(column, _STAMP)
    return convert(column, common_type(column.type, _STAMP))


def _months(column: Column) -> Column:
    year, month, _ = calendar.year_month_day(calendar.days_of(column))
    return calendar.month_number(year, month)


def _weekday(days: Column) -> Column:
    """Monday is 0."""
    return floor_mod(days.arithmetic("+", 3), 7)


def _day_of_year(days: Column) -> Column:
    january = calendar.month_start(calendar.month_number(calendar.year_month_day(days)[0], 1))
    return days.arithmetic("-", january).arithmetic("+", 1)


def _week(days: Column) -> Column:
    """An ISO week belongs to the year of its Thursday."""
    thursday = days.arithmetic("-", _weekday(days)).arithmetic("+", 3)
    return _day_of_year(thursday).arithmetic("+", 6).arithmetic("//", 7)


_OF_DAYS: dict[str, Callable[[Column], Column]] = {
    "year": lambda days: calendar.year_month_day(days)[0],
    "quarter": lambda days: calendar.year_month_day(days)[1].arithmetic("+", 2).arithmetic("//", 3),
    "month": lambda days: calendar.year_month_day(days)[1],
    "week": _week,
    "day": lambda days: calendar.year_month_day(days)[2],
    "dayofweek": lambda days: _weekday(days.arithmetic("+", 1)),
    "isodow": lambda days: _weekday(days).arithmetic("+", 1),
    "dayofyear": _day_of_year,
}
_OF_CLOCK = {"hour": 24, "minute": 60, "second": 60}


def _part(scope: Evaluator, name: str, node: Node) -> Column:
    unit = _unit(name, [*_OF_DAYS, *_OF_CLOCK, "epoch"])
    if unit == "epoch":
        value = scope.value(node)
        value = value if _is.is_duration(value.type) else _instants(scope, node)
        ticks = to_ticks(value).cast(pa.float64())
        if _is.is_date32(value.type):
            return ticks.arithmetic("*", DAY)
        return ticks.arithmetic("/", TICKS_PER_SECOND[value.type.unit])
    if unit in _OF_CLOCK:
        return TimeOfDay(_instants(scope, node)).part(_SECONDS[unit], _OF_CLOCK[unit])
    return _OF_DAYS[unit](calendar.days_of(_instants(scope, node)))


@evaluates(exp.Year, exp.Quarter, exp.Month, exp.Week, exp.WeekOfYear, exp.Day, exp.DayOfMonth)
@evaluates(exp.DayOfWeek, exp.DayOfWeekIso, exp.DayOfYear, exp.Hour, exp.Minute, exp.Second)
@evaluates(exp.TimeToUnix)
def _named_part(scope: Evaluator, node: Node) -> Column:
    return _part(scope, node.key, node.this)


@evaluates(exp.Extract)
def _extract(scope: Evaluator, node: Node) -> Column:
    return _part(scope, node.this.name, node.expression)


@evaluates("date_part", "datepart")
def _date_part(scope: Evaluator, node: Node) -> Column:
    name, value = arguments(node, 2)
    return _part(scope, scope.constant(name, pa.string()), value)


def _ticks_in(unit: str, kind: pa.DataType) -> int:
    return _MICROS[unit] * TICKS_PER_SECOND[kind.unit] // 10**6


@evaluates(exp.TimestampTrunc, exp.DateTrunc)
def _truncate(scope: Evaluator, node: Node) -> Column:
    unit = _unit(node.text("unit"), [*_MONTHS, *_MICROS])
    stamps = _as_stamps(_instants(scope, node.this))
    if unit in _MONTHS:
        months = _months(stamps)
        days = calendar.month_start(months.arithmetic("-", floor_mod(months, _MONTHS[unit])))
    elif unit == "week":
        days = calendar.days_of(stamps)
        days = days.arithmetic("-", _weekday(days))
    else:
        ticks = to_ticks(stamps)
        excess = floor_mod(ticks, _ticks_in(unit, stamps.type))
        return from_ticks(ticks.arithmetic("-", excess), stamps.type)
    return from_ticks(days.arithmetic("*", calendar.ticks_per_day(stamps.type)), stamps.type)


@evaluates(exp.DateDiff)
def _boundaries_crossed(scope: Evaluator, node: Node) -> Column:
    unit = _unit(node.text("unit") or "day", [*_MONTHS, *_MICROS])

    def count(side: Node) -> Column:
        stamps = _as_stamps(_instants(scope, side))
        if unit in _MONTHS:
            return floor_div(_months(stamps), _MONTHS[unit])
        return floor_div(
            to_ticks(stamps), _ticks_in("day" if unit == "week" else unit, stamps.type)
        )

    crossed = count(node.this).arithmetic("-", count(node.expression))
    return crossed.arithmetic("//", 7) if unit == "week" else crossed


def _interval_count(scope: Evaluator, node: Node) -> Column:
    if node.this.is_string and not node.this.name.strip().lstrip("+-").isdigit():
        raise ConfigError(
            f"{to_sql(node)} should be a whole number of one unit, as in `INTERVAL 3 DAY`."
        )
    return scope.typed(node.this, INT)


@evaluates(exp.Interval)
def _interval(scope: Evaluator, node: Node) -> Column:
    count = _interval_count(scope, node)
    size = _MICROS[_unit(node.text("unit"), _MICROS)]
    limit = (2**63 - 1) // size
    bounded = calendar.between(count, -limit, limit)
    if bounded.null_count > count.null_count:
        raise InputError(f"{to_sql(node)} is too long for {first_failed_value(count, bounded)}.")
    return from_ticks(count.arithmetic("*", size), _SPAN)


def add_interval(scope: Evaluator, node: Node, sign: int) -> Column:
    """`+` or `-` with an INTERVAL, whose months end early where the new month is shorter."""
    moment, span = node.this, node.expression
    if not isinstance(span, exp.Interval) and sign > 0:
        moment, span = span, moment
    unit = span.text("unit").lower().removesuffix("s")
    if unit not in _MONTHS:
        start = scope.value(moment)
        start = start if _is.is_temporal(start.type) else _instants(scope, moment)
        return add(node, start, scope.value(span), sign)
    stamps = _as_stamps(_instants(scope, moment))
    days = calendar.days_of(stamps)
    year, month, day = calendar.year_month_day(days)
    count, limit = _interval_count(scope, span), 12 * calendar.MOST_YEARS
    step = calendar.between(count, -limit, limit).arithmetic("*", sign * _MONTHS[unit])
    months = calendar.month_number(year, month).arithmetic("+", step)
    last = calendar.month_length(months)
    moved = calendar.month_start(months).arithmetic("+", day.where(day.compare("<", last), last))
    shift = moved.arithmetic("-", days).arithmetic("-", 1)
    ticks = integers.combine(shift, "*", calendar.ticks_per_day(stamps.type))
    result = from_ticks(_add_ticks(to_ticks(stamps), 1, ticks), stamps.type)
    return integers.checked(node, result, stamps, count)


def _add_ticks(first: Column, sign: int, second: Column) -> Column:
    """Null on overflow, which the extremes usually rule out."""
    op: Literal["+", "-"] = "+" if sign > 0 else "-"
    if sum(max(abs(end or 0) for end in side.min_max()) for side in (first, second)) < 2**63:
        return first.arithmetic(op, second)
    return integers.combine(first, op, second)


def add(node: Node, left: Column, right: Column, sign: int) -> Column:
    """`+` or `-` where a side is a date, a timestamp or a duration."""
    if sign > 0 and is_instant(right.type):
        left, right = right, left
    one, other = left.type, right.type
    if _is.is_date32(one) and _is.is_integer(other):
        first, second, kind = to_ticks(left), right.cast(INT), one
    elif _is.is_date32(one) and one == other and sign < 0:
        return to_ticks(left).arithmetic("-", to_ticks(right))
    elif is_instant(one) and _is.is_duration(other):
        left = _as_stamps(left)
        right = convert(right, pa.duration(left.type.unit))
        first, second, kind = to_ticks(left), to_ticks(right), left.type
    elif (both := common_type(one, other)) and (_is.is_duration(both) or sign < 0):
        if _is.is_date32(both) or _is.is_time(both):
            raise ConfigError(f"{to_sql(node)} cannot be computed for {type_name(both)}.")
        first, second = (to_ticks(convert(side, both)) for side in (left, right))
        kind = pa.duration(both.unit)
    else:
        raise ConfigError(f"{to_sql(node)} cannot combine {type_name(one)} and {type_name(other)}.")
    return integers.checked(node, from_ticks(_add_ticks(first, sign, second), kind), left, right)


@evaluates(exp.LastDay)
def _last_day(scope: Evaluator, node: Node) -> Column:
    if node.text("unit").lower() not in ("", "month"):
        raise ConfigError(f"{to_sql(node)} gives the last day of a month only.")
    following = _months(_instants(scope, node.this)).arithmetic("+", 1)
    return from_ticks(calendar.month_start(following).arithmetic("-", 1), pa.date32())


@evaluates(exp.DateFromParts)
def _make_date(scope: Evaluator, node: Node) -> Column:
    if not node.args.get("day"):
        raise ConfigError(f"{to_sql(node)} needs a year, a month and a day.")
    year, month, day = scope.values([node.args[name] for name in ("year", "month", "day")], INT)
    days = calendar.days_from(year, month, day)
    lost = days.is_null() & year.is_valid() & month.is_valid() & day.is_valid()
    if lost.sum():
        parts = (str(part.filter(lost).slice(0, 1).to_list()[0]) for part in (year, month, day))
        raise InputError(f"{to_sql(node)} is given {'-'.join(parts)}, which is not a date.")
    return from_ticks(days, pa.date32())


@evaluates(exp.UnixToTime)
def _from_epoch(scope: Evaluator, node: Node) -> Column:
    value = scope.value(node.this)
    if not node.args.get("scale"):
        micros = scope.typed(node.this, pa.float64()).arithmetic("*", 10**6)
        return from_ticks(convert(micros, INT), pa.timestamp("us", "UTC"))
    unit = "ms" if node.args["scale"].name == "3" else "us"
    if is_instant(value.type):
        return to_ticks(convert(value, pa.timestamp(unit)))
    return convert(from_ticks(scope.typed(node.this, INT), pa.timestamp(unit)), _STAMP)


@evaluates(exp.TimeToStr)
def _format(scope: Evaluator, node: Node) -> Column:
    return formatting.format_times(_instants(scope, node.this), _layout(scope, node.args["format"]))


def _layout(scope: Evaluator, node: Node) -> str:
    """sqlglot marks some directives with a suffix of its own."""
    return str(scope.constant(node, pa.string())).replace("%f_six", "%f")


@evaluates(exp.StrToTime)
def _parse(scope: Evaluator, node: Node) -> Column:
    text = scope.typed(node.this, pa.string())
    stamps = formatting.parse_times(text, _layout(scope, node.args["format"]))
    if stamps.null_count > text.null_count:
        raise InputError(
            f"{to_sql(node)} cannot read {first_failed_value(text, stamps)!r}. TRY_STRPTIME gives "
            "null for such values."
        )
    return stamps


@evaluates("try_strptime")
def _try_parse(scope: Evaluator, node: Node) -> Column:
    text, layout = arguments(node, 2)
    return formatting.parse_times(scope.typed(text, pa.string()), _layout(scope, layout))

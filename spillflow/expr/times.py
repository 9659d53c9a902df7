"""Functions of dates and timestamps."""

from collections.abc import Callable

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column
from spillflow.core.errors import ConfigError, InputError
from spillflow.expr import calendar, integers, layouts
from spillflow.expr.calendar import DAY, INT, TimeOfDay, floor_div, floor_mod, from_ticks, to_ticks
from spillflow.expr.casts import convert, first_failed_value, round_half_away, try_convert
from spillflow.expr.evaluator import (
    Evaluator,
    Node,
    arguments,
    evaluates,
    function_name,
    refuse_arguments,
    to_sql,
)
from spillflow.expr.intervals import (
    Interval,
    add_months,
    as_stamps,
    instants,
    interval_of,
    is_interval,
    shifted,
)
from spillflow.expr.types import TICKS_PER_SECOND, common_type, is_instant
from spillflow.expr.units import MICROS, MONTHS, SECONDS, unit_named
from spillflow.expr.zones import in_zone, zone_argument

_is = pa.types
_STAMP, _TEXT = pa.timestamp("us"), pa.string()
_FIRST_MONDAY_OF_2000, _JANUARY_2000 = 10_959, 2000 * 12


def _year(days: Column) -> Column:
    return calendar.year_month_day(days)[0]


def _ordinal(years: int, days: Column) -> Column:
    """Centuries and millennia count from 1, and backward from -1."""
    year = _year(days)
    earlier = year.arithmetic("//", years).arithmetic("-", 1)
    later = year.arithmetic("-", 1).arithmetic("//", years).arithmetic("+", 1)
    return later.where(year.compare(">", 0), earlier)


def _year_and_week(days: Column) -> Column:
    year, week = calendar.iso_year(days), calendar.iso_week(days)
    return year.arithmetic("*", 100).arithmetic(
        "+", week.where(year.compare(">", 0), week.function("negate"))
    )


_OF_DAYS: dict[str, Callable[[Column], Column]] = {
    "millennium": lambda days: _ordinal(1000, days),
    "century": lambda days: _ordinal(100, days),
    "decade": lambda days: _year(days).arithmetic("//", 10),
    "year": _year,
    "isoyear": calendar.iso_year,
    "quarter": lambda days: calendar.year_month_day(days)[1].arithmetic("+", 2).arithmetic("//", 3),
    "month": lambda days: calendar.year_month_day(days)[1],
    "week": calendar.iso_week,
    "yearweek": _year_and_week,
    "day": lambda days: calendar.year_month_day(days)[2],
    "dayofweek": lambda days: calendar.weekday(days.arithmetic("+", 1)),
    "isodow": lambda days: calendar.weekday(days).arithmetic("+", 1),
    "dayofyear": calendar.day_of_year,
}
_OF_CLOCK = {"hour": 24, "minute": 60, "second": 60}
_OF_SECONDS = {"millisecond": 3, "microsecond": 6}


def _part(scope: Evaluator, name: str, node: Node) -> Column:
    unit = unit_named(name, [*_OF_DAYS, *_OF_CLOCK, *_OF_SECONDS, "epoch", "date"])
    (kind,) = scope.types([node])
    is_span = _is.is_duration(kind) and unit in ("epoch", "day", *_OF_CLOCK)
    is_time = _is.is_time(kind) and unit in ("epoch", *_OF_CLOCK, *_OF_SECONDS)
    value = scope.value(node) if is_span or is_time else instants(scope, node)
    if unit == "epoch":
        ticks = to_ticks(value).cast(pa.float64())
        if _is.is_date32(value.type):
            return ticks.arithmetic("*", DAY)
        return ticks.arithmetic("/", TICKS_PER_SECOND[value.type.unit])
    if is_span:
        whole = to_ticks(value).arithmetic("//", SECONDS[unit] * TICKS_PER_SECOND[value.type.unit])
        return whole if unit == "day" else whole.arithmetic("%", _OF_CLOCK[unit])
    if unit in _OF_CLOCK:
        return TimeOfDay(value).part(SECONDS[unit], _OF_CLOCK[unit])
    if unit in _OF_SECONDS:
        clock, places = TimeOfDay(value), _OF_SECONDS[unit]
        return clock.part(1, 60).arithmetic("*", 10**places).arithmetic("+", clock.fraction(places))
    return (
        convert(value, pa.date32()) if unit == "date" else _OF_DAYS[unit](calendar.days_of(value))
    )


@evaluates(exp.Year, exp.Quarter, exp.Month, exp.Week, exp.WeekOfYear, exp.Day, exp.DayOfMonth)
@evaluates(exp.DayOfWeek, exp.DayOfWeekIso, exp.DayOfYear, exp.Hour, exp.Minute, exp.Second)
@evaluates(exp.TimeToUnix, "millennium", "century", "decade", "isoyear", "yearweek", *_OF_SECONDS)
def _named_part(scope: Evaluator, node: Node) -> Column:
    """`year(t)`, `quarter(t)`, `month(t)`, `week(t)`, `day(t)`, `dayofweek(t)`, `isodow(t)`,
    `dayofyear(t)`, `hour(t)`, `minute(t)`, `second(t)`, `millisecond(t)`, `microsecond(t)`,
    `isoyear(t)`, `yearweek(t)`, `decade(t)`, `century(t)`, `millennium(t)`, `epoch(t)`: Weeks are
    ISO's. Sunday is 0 in `dayofweek`, and 7 in `isodow`. `epoch` is in seconds."""
    return _part(scope, function_name(node), arguments(node, 1)[0])


@evaluates(exp.Extract, "date_part", "datepart")
def _extract(scope: Evaluator, node: Node) -> Column:
    """`extract(part FROM t)`, `date_part('part', t)`: Any of those parts. An interval has `epoch`,
    `day`, `hour`, `minute` and `second`, and a `TIME` has `epoch` and those from `hour` down."""
    name, value = arguments(node, 2)
    return _part(
        scope, name.name if isinstance(name, exp.Var) else scope.constant(name, _TEXT), value
    )


@evaluates(exp.Dayname, exp.Monthname)
def _name(scope: Evaluator, node: Node) -> Column:
    """`dayname(t)`, `monthname(t)`: In English."""
    refuse_arguments(node, "abbreviated")
    return layouts.format_times(instants(scope, node.this), "%A" if node.key == "dayname" else "%B")


def _ticks_in(unit: str, kind: pa.DataType) -> int:
    return MICROS[unit] * TICKS_PER_SECOND[kind.unit] // 10**6


def _at_midnight(days: Column, kind: pa.DataType) -> Column:
    return from_ticks(integers.combine(days, "*", calendar.ticks_per_day(kind)), kind)


@evaluates(exp.TimestampTrunc, exp.DateTrunc)
def _truncate(scope: Evaluator, node: Node) -> Column:
    """`date_trunc('unit', t)`: The timestamp at which that unit began, from `millennium` to
    `microsecond`. Weeks begin on Monday."""
    refuse_arguments(node, "zone")
    unit = unit_named(node.text("unit"), [*MONTHS, *MICROS])
    stamps = as_stamps(instants(scope, node.this))
    if unit in MONTHS:
        months = calendar.months_of(stamps)
        days = calendar.month_start(months.arithmetic("-", floor_mod(months, MONTHS[unit])))
    elif unit == "week":
        days = calendar.days_of(stamps)
        days = days.arithmetic("-", calendar.weekday(days))
    else:
        ticks = to_ticks(stamps)
        excess = floor_mod(ticks, _ticks_in(unit, stamps.type))
        return from_ticks(ticks.arithmetic("-", excess), stamps.type)
    return integers.checked(node, _at_midnight(days, stamps.type), stamps)


@evaluates(exp.DateBin, "time_bucket")
def _bucket(scope: Evaluator, node: Node) -> Column:
    """`time_bucket(width, t[, origin])`: The start of the bucket. Buckets count from 3 January
    2000, a Monday, or from 1 January if the width is months. In place of an origin, an interval
    shifts them, and a zone's name lays them on its clock."""
    first, subject, third = arguments(node, 2, 1)
    width, times = interval_of(scope, first), instants(scope, subject)
    if (width.months is None) == (width.rest is None):
        raise ConfigError(f"The width of {to_sql(node)} should be months, or a fixed length.")
    stamps = as_stamps(times)
    if third is None:
        result = _bucket_start(node, width, stamps, None)
    elif is_interval(third):
        offset = interval_of(scope, third)
        start = _bucket_start(node, width, shifted(node, stamps, offset, -1), None)
        result = shifted(node, start, offset, 1)
    elif _names_zone(scope, third):
        result = _bucket_in_zone(scope, node, width, stamps, third)
    else:
        result = _bucket_start(node, width, stamps, instants(scope, third))
    return convert(result, times.type) if _is.is_date32(times.type) else result


def _names_zone(scope: Evaluator, node: Node) -> bool:
    if node.is_string and node.name[:1].isdigit():
        return False
    return isinstance(node, exp.Var) or bool(_is.is_string(scope.types([node])[0]))


def _bucket_in_zone(
    scope: Evaluator, node: Node, width: Interval, stamps: Column, name: Node
) -> Column:
    zone, unit = zone_argument(scope, name), stamps.type.unit
    stamps = convert(stamps, pa.timestamp(unit, "UTC"))
    by_calendar = in_zone(node, _bucket_start(node, width, in_zone(node, stamps, zone), None), zone)
    if width.rest is None:
        return by_calendar
    midnight = _at_midnight(scope.full(_FIRST_MONDAY_OF_2000, INT), pa.timestamp(unit))
    by_clock = _bucket_start(node, width, stamps, in_zone(node, midnight, zone))
    excess = to_ticks(width.rest).arithmetic("%", calendar.ticks_per_day(width.rest.type))
    return by_calendar.where(excess.compare("==", 0), by_clock)


def _bucket_start(node: Node, width: Interval, stamps: Column, origin: Column | None) -> Column:
    kind = stamps.type
    origin = None if origin is None else convert(origin, kind)
    if width.rest is None:
        size, place = width.months, calendar.months_of(stamps)
        zero = _JANUARY_2000 if origin is None else calendar.months_of(origin)
    else:
        size, place = to_ticks(convert(width.rest, pa.duration(kind.unit))), to_ticks(stamps)
        zero = (
            _FIRST_MONDAY_OF_2000 * calendar.ticks_per_day(kind)
            if origin is None
            else to_ticks(origin)
        )
    assert size is not None
    if size.compare("<=", 0).sum():
        raise InputError(f"The width of {to_sql(node)} should be more than zero.")
    size = size.fill_null(1)
    excess = integers.combine(place, "-", zero).arithmetic("%", size)
    excess = excess.where(excess.compare(">=", 0), excess.arithmetic("+", size))
    start = integers.combine(place, "-", excess)
    result = (
        _at_midnight(calendar.month_start(start), kind)
        if width.rest is None
        else from_ticks(start, kind)
    )
    given = [each for each in (origin, *width) if each is not None]
    result = integers.checked(node, result, stamps, *given)
    return result.with_nulls_of(given[-1])


@evaluates(exp.DateDiff)
def _boundaries_crossed(scope: Evaluator, node: Node) -> Column:
    """`date_diff('unit', start, end)`: How many of the unit's boundaries lie between them."""
    unit = unit_named(node.text("unit") or "day", [*MONTHS, *MICROS])

    def count(side: Node) -> Column:
        stamps = as_stamps(instants(scope, side))
        if unit in MONTHS:
            return floor_div(calendar.months_of(stamps), MONTHS[unit])
        return floor_div(
            to_ticks(stamps), _ticks_in("day" if unit == "week" else unit, stamps.type)
        )

    crossed = count(node.this).arithmetic("-", count(node.expression))
    return crossed.arithmetic("//", 7) if unit == "week" else crossed


@evaluates("date_sub", "datesub")
def _whole_units(scope: Evaluator, node: Node) -> Column:
    """`date_sub('unit', start, end)`: How many whole units lie between them."""
    name, *sides = arguments(node, 3)
    unit = unit_named(scope.constant(name, _TEXT), [*MONTHS, *MICROS])
    ends = [as_stamps(instants(scope, side)) for side in sides]
    start, end = (convert(each, common_type(ends[0].type, ends[1].type)) for each in ends)
    if unit in MICROS:
        span = integers.checked(
            node, integers.combine(to_ticks(end), "-", to_ticks(start)), end, start
        )
        return span.arithmetic("//", _ticks_in(unit, start.type))
    forward = start.compare("<=", end)
    early, late = start.where(forward, end), end.where(forward, start)
    months = calendar.months_of(late).arithmetic("-", calendar.months_of(early))
    months = months.arithmetic("-", add_months(node, early, months).compare(">", late).cast(INT))
    return months.where(forward, months.function("negate")).arithmetic("//", MONTHS[unit])


@evaluates(exp.LastDay)
def _last_day(scope: Evaluator, node: Node) -> Column:
    """`last_day(t)`: The last date of the month."""
    if node.text("unit").lower() not in ("", "month"):
        raise ConfigError(f"{to_sql(node)} gives the last day of a month only.")
    following = calendar.months_of(instants(scope, node.this)).arithmetic("+", 1)
    return from_ticks(calendar.month_start(following).arithmetic("-", 1), pa.date32())


@evaluates(exp.Date)
def _date(scope: Evaluator, node: Node) -> Column:
    """`date(t)`: A cast to `DATE`."""
    return scope.converted(arguments(node, 1)[0], pa.date32())


def _made(node: Node, result: Column, parts: list[Column]) -> Column:
    lost = result.is_null()
    for part in parts:
        lost = lost & part.is_valid()
    if lost.sum():
        shown = (str(part.filter(lost).slice(0, 1).to_list()[0]) for part in parts)
        what = "date" if len(parts) == 3 else "time"
        raise InputError(f"{to_sql(node)} is given {'-'.join(shown)}, which is not a {what}.")
    return result


@evaluates(exp.DateFromParts)
def _make_date(scope: Evaluator, node: Node) -> Column:
    """`make_date(year, month, day)`"""
    if not node.args.get("day"):
        raise ConfigError(f"{to_sql(node)} needs a year, a month and a day.")
    parts = scope.values([node.args[name] for name in ("year", "month", "day")], INT)
    return from_ticks(_made(node, calendar.days_from(*parts), parts), pa.date32())


@evaluates(exp.TimestampFromParts)
def _make_timestamp(scope: Evaluator, node: Node) -> Column:
    """`make_timestamp(year, month, day, hour, minute, seconds)`"""
    *whole, last = arguments(node, 6)
    parts, seconds = scope.values(whole, INT), scope.typed(last, pa.float64())
    micros = try_convert(round_half_away(seconds.arithmetic("*", 10**6)), INT)
    minute = calendar.seconds_from(calendar.days_from(*parts[:3]), [*parts[3:], scope.full(0, INT)])
    ticks = integers.combine(minute, "*", 10**6)
    ticks = integers.combine(ticks, "+", calendar.between(micros, 0, 60 * 10**6))
    return from_ticks(_made(node, ticks, [*parts, seconds]), _STAMP)


@evaluates(exp.UnixToTime)
def _from_epoch(scope: Evaluator, node: Node) -> Column:
    """`to_timestamp(seconds)`, `epoch_ms(milliseconds)`, `make_timestamp(microseconds)`: From a
    count since 1970. `epoch_ms` of a time gives the count."""
    value = scope.value(node.this)
    if not node.args.get("scale"):
        micros = scope.typed(node.this, pa.float64()).arithmetic("*", 10**6)
        return from_ticks(convert(micros, INT), pa.timestamp("us", "UTC"))
    unit = "ms" if node.args["scale"].name == "3" else "us"
    if _is.is_duration(value.type):
        return to_ticks(convert(value, pa.duration(unit)))
    if is_instant(value.type):
        return to_ticks(convert(value, pa.timestamp(unit)))
    return convert(from_ticks(scope.typed(node.this, INT), pa.timestamp(unit)), _STAMP)


@evaluates("epoch_us", "epoch_ns")
def _to_epoch(scope: Evaluator, node: Node) -> Column:
    """`epoch_us(t)`, `epoch_ns(t)`: Microseconds or nanoseconds since 1970, or in an interval."""
    (subject,), unit = arguments(node, 1), function_name(node)[-2:]
    if _is.is_duration(scope.types([subject])[0]):
        return to_ticks(scope.converted(subject, pa.duration(unit)))
    return to_ticks(convert(instants(scope, subject), pa.timestamp(unit)))


@evaluates(exp.TimeToStr)
def _format(scope: Evaluator, node: Node) -> Column:
    """`strftime(t, format)`: The format takes `%Y %y %m %d %j %H %I %p %M %S %g %f %n %a %A %b %B
    %w %u %U %W %V %G %z %Z %c %x %X %T %%`. A dash, as in `%-d`, drops the leading zeros."""
    subject, layout = node.this, node.args["format"]
    if subject.is_string and not scope.is_constant(layout):
        subject, layout = layout, subject
    return layouts.format_times(instants(scope, subject), _layout(scope, layout))


def _layout(scope: Evaluator, node: Node) -> str:
    """sqlglot marks some directives with a suffix of its own."""
    return str(scope.constant(node, _TEXT)).replace("%f_six", "%f")


@evaluates(exp.StrToTime, "try_strptime")
def _parse(scope: Evaluator, node: Node) -> Column:
    """`strptime(s, format)`, `try_strptime(s, format)`: A timestamp, by the format or by the first
    of a list that fits. Numbers may lack their leading zeros, and names be in any case. It takes
    the directives of `strftime` but `%U %W %V %G %Z`, and with `%z` the result has a time zone.
    `try_strptime` gives null for other text."""
    subject, given = arguments(node, 2)
    text = scope.typed(subject, _TEXT)
    choices = (given.expressions or [given]) if isinstance(given, exp.Array) else [given]
    stamps = layouts.parse_times(text, [_layout(scope, each) for each in choices])
    is_strict = isinstance(node, exp.StrToTime) and not node.args.get("safe")
    if is_strict and stamps.null_count > text.null_count:
        raise InputError(
            f"{to_sql(node)} cannot read {first_failed_value(text, stamps)!r}. TRY_STRPTIME gives "
            "null for such values."
        )
    return stamps

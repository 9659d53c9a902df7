"""Dates and timestamps as integers. A timestamp with a time zone is read in UTC."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend import Column
from spillflow.expr.types import TICKS_PER_SECOND

INT = pa.int64()
DAY = 86_400
MOST_YEARS = 5_877_000
"""About as far as a date reaches, before and after the year 0."""
_ERA = 146_097
"""The days of 400 years, after which the calendar repeats."""


def floor_mod(values: Column, divisor: int) -> Column:
    """Python's `%`, for a positive divisor."""
    return values.arithmetic("%", divisor).arithmetic("+", divisor).arithmetic("%", divisor)


def floor_div(values: Column, divisor: int) -> Column:
    """Python's `//`, for a positive divisor."""
    if divisor == 1:
        return values
    borrow = values.arithmetic("%", divisor).compare("<", 0).cast(values.type)
    return values.arithmetic("//", divisor).arithmetic("-", borrow)


def round_div(values: Column, divisor: int) -> Column:
    """The nearest whole quotient, with halves away from zero, for a positive divisor."""
    if divisor == 1:
        return values
    carry = values.arithmetic("%", divisor).arithmetic("*", 2).arithmetic("//", divisor)
    return values.arithmetic("//", divisor).arithmetic("+", carry)


def ticks_per_day(kind: pa.DataType) -> int:
    """How many of a type's steps make a day."""
    return 1 if pa.types.is_date32(kind) else DAY * TICKS_PER_SECOND[kind.unit]


def to_ticks(column: Column) -> Column:
    """The int64 count of steps since 1970, or in a duration."""
    stored = pa.int32() if column.type.bit_width == 32 else INT
    return column.backend.numbers.reinterpret(column, stored).cast(INT)


def from_ticks(ticks: Column, kind: pa.DataType) -> Column:
    """The inverse of `to_ticks`."""
    stored = ticks.cast(pa.int32()) if kind.bit_width == 32 else ticks
    return ticks.backend.numbers.reinterpret(stored, kind)


def rescale(column: Column, to: pa.DataType) -> Column:
    """Changes the unit; null where the new one cannot hold the value.

    A timestamp becomes the nearest of a coarser unit. Dates and durations are rounded down.
    """
    own, wanted = ticks_per_day(column.type), ticks_per_day(to)
    ticks = to_ticks(column)
    if wanted > own:
        limit = (2**63 - 1) // (wanted // own)
        return from_ticks(between(ticks, -limit, limit).arithmetic("*", wanted // own), to)
    return from_ticks(
        (round_div if pa.types.is_timestamp(to) else floor_div)(ticks, own // wanted), to
    )


def days_of(column: Column) -> Column:
    """Whole days since 1970."""
    return floor_div(to_ticks(column), ticks_per_day(column.type))


def year_month_day(days: Column) -> tuple[Column, Column, Column]:
    """The year, month and day of days since 1970."""
    kernel = days.backend.numbers.year_month_day
    if all(abs(end or 0) < 50 * _ERA for end in days.min_max()):
        return kernel(from_ticks(days, pa.date32()))
    # The kernels count years in 16 bits.
    year, month, day = kernel(from_ticks(days.arithmetic("%", _ERA), pa.date32()))
    return year.arithmetic("+", days.arithmetic("//", _ERA).arithmetic("*", 400)), month, day


def month_number(year: Column, month: Column | int) -> Column:
    """Months since January of the year 0."""
    return year.arithmetic("*", 12).arithmetic("+", month).arithmetic("-", 1)


def month_start(months: Column) -> Column:
    """The first day of each `month_number`, as days since 1970."""
    # With years that start in March the leap day comes last, and months repeat every 153 days.
    since_march = months.arithmetic("-", 2)
    year = floor_div(since_march, 12)
    days = floor_mod(since_march, 12).arithmetic("*", 153).arithmetic("+", 2).arithmetic("//", 5)
    days = days.arithmetic("+", year.arithmetic("*", 365)).arithmetic("+", floor_div(year, 4))
    days = days.arithmetic("-", floor_div(year, 100)).arithmetic("+", floor_div(year, 400))
    return days.arithmetic("-", 719_468)


def month_length(months: Column) -> Column:
    """The days in each `month_number`."""
    return month_start(months.arithmetic("+", 1)).arithmetic("-", month_start(months))


def months_of(column: Column) -> Column:
    """The `month_number` of dates or timestamps."""
    year, month, _ = year_month_day(days_of(column))
    return month_number(year, month)


def weekday(days: Column) -> Column:
    """Monday is 0."""
    return floor_mod(days.arithmetic("+", 3), 7)


def day_of_year(days: Column) -> Column:
    """From 1."""
    january = month_start(month_number(year_month_day(days)[0], 1))
    return days.arithmetic("-", january).arithmetic("+", 1)


def _thursday(days: Column) -> Column:
    return days.arithmetic("-", weekday(days)).arithmetic("+", 3)


def iso_year(days: Column) -> Column:
    """An ISO week belongs to the year of its Thursday."""
    return year_month_day(_thursday(days))[0]


def iso_week(days: Column) -> Column:
    """From 1."""
    return day_of_year(_thursday(days)).arithmetic("+", 6).arithmetic("//", 7)


def between(values: Column, lowest: int, highest: int | Column) -> Column:
    """The values inside the range, and null for the others."""
    return values.where(values.compare(">=", lowest) & values.compare("<=", highest))


def days_from(year: Column, month: Column, day: Column) -> Column:
    """Days since 1970; null where there is no such date."""
    months = month_number(between(year, -MOST_YEARS, MOST_YEARS), between(month, 1, 12))
    day = between(day, 1, month_length(months))
    return month_start(months).arithmetic("+", day).arithmetic("-", 1)


def seconds_from(days: Column, clock: Sequence[Column]) -> Column:
    """Seconds since 1970, given hours, minutes and seconds; null where there is no such time."""
    total = days
    for part, size in zip(clock, (24, 60, 60), strict=True):
        total = total.arithmetic("*", size).arithmetic("+", between(part, 0, size - 1))
    return total


@dataclass(frozen=True)
class TimeOfDay:
    """The time of day of dates or timestamps."""

    column: Column

    def part(self, seconds: int, size: int) -> Column:
        """Hours, minutes or seconds: how many spans of `seconds` have passed, modulo `size`."""
        per_day = ticks_per_day(self.column.type)
        ticks = floor_mod(to_ticks(self.column), per_day)
        return ticks.arithmetic("//", max(1, per_day * seconds // DAY)).arithmetic("%", size)

    def fraction(self, places: int) -> Column:
        """The first digits of the fraction of a second."""
        per_second = max(1, ticks_per_day(self.column.type) // DAY)
        ticks = floor_mod(to_ticks(self.column), per_second)
        return ticks.arithmetic("*", 10**places).arithmetic("//", per_second)

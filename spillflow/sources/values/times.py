"""Parsers of dates and times. The calendar is plain arithmetic, so both backends agree."""

import functools
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.parsing import parsing_kernels
from spillflow.core.errors import InputError
from spillflow.sources.values.parser import ValueParser, all_true

_INT64 = pa.int64()
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_DAYS_IN_MONTH = (0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_UNIT_DIGITS = {"ms": 3, "us": 6, "ns": 9}
_NANOSECOND_YEARS = range(1678, 2262)
_DAYS_FROM_MARCH_OF_YEAR_0 = 719_468
_LAST_YEAR_OF_THIS_CENTURY = 68

_ONE_OR_TWO, _FOUR, _TWO_OR_FOUR = "([0-9]{1,2})", "([0-9]{4})", "([0-9]{4}|[0-9]{2})"
_NAME, _ANY_MARK = "([A-Za-z]{3,9})", r"(?:\-|/|\.)"
_CLOCK = r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:\.([0-9]{1,9}))?)?(?: ?(AM|PM|am|pm))?"
_ZONE = r" ?(?:Z|UTC|GMT|(\+|\-)([0-9]{2})(?::?([0-9]{2}))?)"


@dataclass(frozen=True)
class DateFormat:
    """How a date is written: a pattern with three groups, and which of them is which."""

    pattern: str
    order: str
    remark: str = ""
    named_months: bool = False


ISO = DateFormat(rf"{_FOUR}(?:\-|/){_ONE_OR_TWO}(?:\-|/){_ONE_OR_TWO}", "ymd")
DECLARED_ISO = DateFormat(rf"{_FOUR}{_ANY_MARK}?([0-9]{{2}}){_ANY_MARK}?([0-9]{{2}})", "ymd")
_NAMED = "dates with English month names (`dtypes`)"
NAMED = (
    DateFormat(rf"{_ONE_OR_TWO}(?: |\-){_NAME}(?: |\-){_FOUR}", "dmy", _NAMED, True),
    DateFormat(rf"{_NAME} {_ONE_OR_TWO},? {_FOUR}", "mdy", _NAMED, True),
)


def numeric_date_format(order: str, short_years: bool) -> DateFormat:
    """Dates of three numbers in that order."""
    year = _TWO_OR_FOUR if short_years else _FOUR
    pattern = _ANY_MARK.join(year if part == "y" else _ONE_OR_TWO for part in order)
    first = {"d": "day", "m": "month", "y": "year"}[order[0]]
    return DateFormat(pattern, order, f"dates with the {first} first (`date_order`)")


@functools.cache
def _month_numbers() -> dict[str, int]:
    names = [(name[:n], i) for i, name in enumerate(_MONTHS, 1) for n in (3, 9)] + [("Sept", 9)]
    return {form: i for name, i in names for form in (name, name.lower(), name.upper())}


def _integers(digits: Column) -> Column:
    return parsing_kernels(digits.backend).parse(digits, _INT64)


def _look_up(table: list[int], positions: Column) -> Column:
    return positions.backend.column(pa.array(table, _INT64)).take(positions.cast(pa.int32()))


def _scaled_sum(high: Column, factor: int, low: Column) -> Column:
    return high.arithmetic("*", factor).arithmetic("+", low)


def _within(values: Column, lowest: int, highest: int) -> Column:
    return values.compare(">=", lowest) & values.compare("<=", highest)


def _days(spelling: DateFormat, groups: list[Column]) -> tuple[Column, Column, Column]:
    """The days since 1970, whether the date exists, and its year."""
    parts = dict(zip(spelling.order, groups, strict=True))
    backend = groups[0].backend
    year, day = _integers(parts["y"]), _integers(parts["d"])
    short = parsing_kernels(backend).byte_lengths(parts["y"]).compare("==", 2)
    if short.sum():
        recent = year.compare("<=", _LAST_YEAR_OF_THIS_CENTURY)
        full = year.arithmetic("+", 2000).where(recent, year.arithmetic("+", 1900))
        year = full.where(short, year)
    if spelling.named_months:
        names = backend.lookup([backend.column(pa.array(list(_month_numbers())))])
        month = _look_up(list(_month_numbers().values()), names.find([parts["m"]]))
    else:
        month = _integers(parts["m"])

    def divides(divisor: int) -> Column:
        return year.arithmetic("%", divisor).compare("==", 0)

    leap_day = month.compare("==", 2) & divides(4) & (~divides(100) | divides(400))
    length = _look_up([*_DAYS_IN_MONTH, 0], month.clip(0, 13))
    last_day = length.arithmetic("+", leap_day.cast(_INT64))
    exists = year.compare(">=", 1) & day.compare(">=", 1) & day.compare("<=", last_day)

    # Counted from March, a year ends with its leap day.
    years = year.arithmetic("-", month.compare("<=", 2).cast(_INT64))
    months = month.arithmetic("+", 9).arithmetic("%", 12)
    days = months.arithmetic("*", 153).arithmetic("+", 2).arithmetic("//", 5).arithmetic("+", day)
    days = _scaled_sum(years, 365, days).arithmetic("+", years.arithmetic("//", 4))
    days = days.arithmetic("-", years.arithmetic("//", 100))
    days = days.arithmetic("+", years.arithmetic("//", 400))
    return days.arithmetic("-", _DAYS_FROM_MARCH_OF_YEAR_0 + 1), exists, year


def _ticks(groups: list[Column], unit: str) -> tuple[Column, Column]:
    """The time since midnight in that unit, and whether it exists. No clock means midnight."""
    hour, minute, second, fraction = (_integers(group).fill_null(0) for group in groups[:4])
    half = groups[4]
    exists = hour.compare("<", 24) & minute.compare("<", 60) & second.compare("<", 60)
    if half.null_count < len(half):
        exists &= half.is_null() | _within(hour, 1, 12)
        afternoon = half.is_in(pa.array(["PM", "pm"])).cast(_INT64)
        hour = _scaled_sum(afternoon, 12, hour.arithmetic("%", 12)).fill_null(hour)
    digits = parsing_kernels(half.backend).byte_lengths(groups[3]).fill_null(0)
    nanoseconds = fraction.arithmetic("*", _look_up([10 ** (9 - n) for n in range(10)], digits))
    tick = 10 ** (9 - _UNIT_DIGITS[unit])
    exists &= nanoseconds.arithmetic("%", tick).compare("==", 0)
    seconds = _scaled_sum(_scaled_sum(hour, 60, minute), 60, second)
    return _scaled_sum(seconds, 10**9 // tick, nanoseconds.arithmetic("//", tick)), exists


@dataclass(frozen=True)
class TemporalParser(ValueParser):
    """Dates, timestamps or times of day. Times with an offset are converted to UTC."""

    spelling: DateFormat = ISO
    declared: bool = False

    @property
    def pattern(self) -> str:
        if pa.types.is_time(self.type):
            return _CLOCK
        if pa.types.is_date(self.type):
            return self.spelling.pattern
        if self.type.tz and not self.declared:
            return f"{self.spelling.pattern}(?:T| ){_CLOCK}{_ZONE}"
        zone = f"(?:{_ZONE})?" if self.type.tz else ""
        return f"{self.spelling.pattern}(?:(?:T| ){_CLOCK}{zone})?"

    def _evaluate(self, text: Column) -> tuple[Column, Column, Column | None]:
        """The integers that store the values, whether each exists, and its year."""
        groups = parsing_kernels(text.backend).extract(text, self.pattern)
        if pa.types.is_time(self.type):
            ticks, exists = _ticks(groups, self.type.unit)
            return ticks, exists & groups[0].is_valid(), None
        days, exists, year = _days(self.spelling, groups[:3])
        if pa.types.is_date(self.type):
            return days.cast_unchecked(pa.int32()), exists, year
        ticks, on_the_clock = _ticks(groups[3:8], self.type.unit)
        per_minute = 60 * 10 ** _UNIT_DIGITS[self.type.unit]
        if self.type.tz:
            hours, minutes = (_integers(group).fill_null(0) for group in groups[9:])
            exists &= hours.compare("<", 24) & minutes.compare("<", 60)
            ahead = _scaled_sum(hours, 60, minutes)
            behind = ahead.where(groups[8].compare("==", "-"), ahead.arithmetic("*", -1))
            ticks = _scaled_sum(behind, per_minute, ticks)
        return _scaled_sum(days, 24 * 60 * per_minute, ticks), exists & on_the_clock, year

    def fits(self, text: Column) -> Column:
        if self.parse_if_plain(text) is not None:
            return text.is_valid().with_nulls_of(text)
        return self._evaluate(text)[1].fill_null(False).with_nulls_of(text)

    @property
    def reads_plain(self) -> bool:
        return self.spelling in (ISO, DECLARED_ISO)

    def parse_if_plain(self, text: Column) -> Column | None:
        if not self.reads_plain:
            return None
        return parsing_kernels(text.backend).plain_times(text, self.type)

    def parse_if_all_fit(self, text: Column) -> Column | None:
        if (values := self.parse_if_plain(text)) is not None:
            return values
        stored, exists, years = self._evaluate(text)
        if not all_true(exists.fill_null(False).with_nulls_of(text)):
            return None
        try:
            return self._values(text, stored, years)
        except InputError:
            return None

    def parse(self, text: Column) -> Column:
        if (values := self.parse_if_plain(text)) is not None:
            return values
        stored, _, years = self._evaluate(text)
        return self._values(text, stored, years)

    def _values(self, text: Column, stored: Column, years: Column | None) -> Column:
        if years is not None and pa.types.is_timestamp(self.type) and self.type.unit == "ns":
            for year in years.min_max():
                if year is not None and year not in _NANOSECOND_YEARS:
                    raise InputError(f"A timestamp in nanoseconds cannot hold the year {year}.")
        return parsing_kernels(text.backend).reinterpret(stored.with_nulls_of(text), self.type)

    def implies(self, other: ValueParser) -> bool:
        if not (isinstance(other, TemporalParser) and other.spelling == self.spelling):
            return False
        if pa.types.is_date(self.type):
            return pa.types.is_timestamp(other.type) and not other.type.tz
        return bool(other.type == pa.timestamp("ns", self.type.tz))

    @property
    def remark(self) -> str:
        return self.spelling.remark

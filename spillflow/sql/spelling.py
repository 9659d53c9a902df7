"""Dates and times as text, and the substrings and padding that this takes."""

import re
from collections.abc import Sequence

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.parsing import parsing_kernels
from spillflow.backend.rows import POSITION
from spillflow.errors import ConfigError
from spillflow.sql import calendar
from spillflow.sql.calendar import INT, Clock
from spillflow.sql.types import TICKS_PER_SECOND

_WIDTHS = {"%Y": 4, "%m": 2, "%d": 2, "%H": 2, "%M": 2, "%S": 2, "%f": 6}
_SPACE = "[ \t\n\v\f\r]"
_IN_PATTERNS = {"\\": r"[\\]", "\0": "[^\x01-\U0010ffff]"}
_ISO = (
    r"([0-9]{4,6})[\-/]([0-9]{1,2})[\-/]([0-9]{1,2})"
    r"(?:(?: +|T)([0-9]{1,2}):([0-9]{1,2})(?::([0-9]{1,2})(?:\.([0-9]*))?)?"
    r"(?:Z| UTC|([\-+][0-9]{2}(?::?[0-9]{2})?))?)?"
)


def beside(column: Column, value: str | int) -> Column:
    """A constant, once for each row of `column`."""
    return column.backend.full(value, len(column), pa.string() if isinstance(value, str) else INT)


def lengths(text: Column) -> Column:
    """Each string's length as int64."""
    return text.backend.text.length(text).cast(INT)


def cut(text: Column, start: Column | int, stop: Column | int) -> Column:
    """Substrings between int64 positions from 0, which are held within the string."""
    size = lengths(text).fill_null(0)
    start, stop = (beside(text, n) if isinstance(n, int) else n for n in (start, stop))
    high = stop.fill_null(0).clip(0, None)
    high = high.where(high.compare("<", size), size)
    low = start.fill_null(0).clip(0, None)
    low = low.where(low.compare("<", high), high)
    bounds = low.cast_unchecked(POSITION), high.cast_unchecked(POSITION)
    return text.backend.text.slice(text, *bounds).with_nulls_of(start).with_nulls_of(stop)


def pad(text: Column, width: int, fill: str, left: bool) -> Column:
    """Strings of exactly `width` characters: filled on one side, or cut on the right."""
    filler = cut(beside(text, fill * width), 0, beside(text, width).arithmetic("-", lengths(text)))
    pieces = [filler, cut(text, 0, width)]
    return text.backend.text.concat(pieces if left else pieces[::-1])


def like_literal(text: str) -> str:
    """A LIKE pattern that matches only `text`."""
    return re.sub(r"([%_\\])", r"\\\1", text)


def _pieces(layout: str) -> list[str]:
    pieces = re.findall(r"%.?|[^%]+", layout, re.DOTALL)
    for piece in pieces:
        if piece.startswith("%") and piece not in _WIDTHS:
            raise ConfigError(f"A date format takes {', '.join(_WIDTHS)}, and not `{piece}`.")
    return pieces


def format_times(column: Column, layout: str) -> Column:
    """`strftime`."""
    year, month, day = calendar.civil(calendar.days_of(column))
    clock = Clock(column)
    fields = {
        "%Y": lambda: year,
        "%m": lambda: month,
        "%d": lambda: day,
        "%H": lambda: clock.part(3600, 24),
        "%M": lambda: clock.part(60, 60),
        "%S": lambda: clock.part(1, 60),
        "%f": lambda: clock.fraction(6),
    }
    texts = [
        _digits(fields[piece](), _WIDTHS[piece]) if piece in fields else beside(column, piece)
        for piece in _pieces(layout)
    ]
    empty = beside(column, "").with_nulls_of(column)
    return column.backend.text.concat([empty, *texts]) if texts else empty


def _digits(numbers: Column, width: int) -> Column:
    text = numbers.integers_to_text()
    as_is = lengths(text).compare(">", width) | numbers.compare("<", 0)
    return text.where(as_is, pad(text, width, "0", left=True))


def to_iso(column: Column) -> Column:
    """Dates and timestamps as a cast to text spells them."""
    if pa.types.is_date32(column.type):
        return format_times(column, "%Y-%m-%d")
    text = column.backend.text
    fraction = text.concat([beside(column, "."), _digits(Clock(column).fraction(9), 9)])
    zone = beside(column, "+00" if column.type.tz else "")
    whole = format_times(column, "%Y-%m-%d %H:%M:%S")
    return text.concat([whole, text.strip(fraction, ".0", "right"), zone])


def _number(digits: Column) -> Column:
    return parsing_kernels(digits.backend).parse(digits, INT)


def _fraction(digits: Column, places: int) -> Column:
    """The first `places` digits after a point, as a whole number; 0 where there are none."""
    if digits.null_count == len(digits):
        return beside(digits, 0)
    return _number(pad(digits, places, "0", left=False)).fill_null(0)


def _layout_pattern(pieces: Sequence[str]) -> str:
    """A field takes all the digits that it can, so it is short only if no digit follows."""
    pattern = ""
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=True):
        if piece in _WIDTHS:
            fewest = _WIDTHS[piece] if re.match(r"[%0-9]", following) else 1
            pattern += f"([0-9]{{{fewest},{_WIDTHS[piece]}}})"
        else:
            words = re.split(f"{_SPACE}+", piece)
            pattern += f"{_SPACE}+".join("".join(map(_literal_pattern, word)) for word in words)
    return f"{_SPACE}*{pattern}{_SPACE}*"


def _literal_pattern(character: str) -> str:
    return _IN_PATTERNS.get(character) or "\\" * (character in ".^$*+?{}[]|()") + character


def parse_times(text: Column, layout: str) -> Column:
    """`strptime`, as microsecond timestamps; null where it fails."""
    kernels, pieces = parsing_kernels(text.backend), _pieces(layout)
    pattern, names = _layout_pattern(pieces), [piece for piece in pieces if piece in _WIDTHS]
    unless_given = {"%Y": 1900, "%m": 1, "%d": 1, "%H": 0, "%M": 0, "%S": 0, "%f": 0}
    fields = {name: beside(text, value) for name, value in unless_given.items()}
    groups = kernels.extract(text, pattern) if names else []
    for name, digits in zip(names, groups, strict=True):
        fields[name] = _fraction(digits, 6) if name == "%f" else _number(digits)
    year, month, day, *clock, micros = fields.values()
    seconds = calendar.seconds_from(calendar.days_from(year, month, day), clock)
    ticks = seconds.arithmetic("*", 10**6).arithmetic("+", micros)
    matched = groups[0].is_valid() if groups else kernels.matches(text, pattern)
    return calendar.from_ticks(ticks.where(matched), pa.timestamp("us"))


def from_iso(text: Column, to: pa.DataType) -> Column:
    """Dates, year first, and times; null for other text. An offset counts if `to` has a zone."""
    *fields, fraction, zone = parsing_kernels(text.backend).extract(text, _ISO)
    days = calendar.days_from(*map(_number, fields[:3]))
    hour, minute, second = (_number(field).fill_null(0) for field in fields[3:])
    kind = pa.timestamp("ns" if getattr(to, "unit", None) == "ns" else "us")
    per_second = TICKS_PER_SECOND[kind.unit]
    rest = _fraction(fraction, len(str(per_second)) - 1)
    # 24:00:00 is the end of the day.
    ends_day = hour.compare("==", 24) & minute.arithmetic("+", second).arithmetic(
        "+", rest
    ).compare("==", 0)
    clock = [hour.where(~ends_day, 0), minute, second]
    seconds = calendar.seconds_from(days.arithmetic("+", ends_day.cast(INT)), clock)
    if pa.types.is_date32(to):
        return calendar.from_ticks(days.with_nulls_of(seconds), to)
    if to.tz and zone.null_count < len(zone):
        seconds = seconds.arithmetic("-", _offset(zone))
    limit = (2**63 - 1) // per_second - 1
    ticks = calendar.between(seconds, -limit, limit).arithmetic("*", per_second)
    return calendar.rescale(calendar.from_ticks(ticks.arithmetic("+", rest), kind), to)


def _offset(zone: Column) -> Column:
    """The seconds of `+02`, `+0230` or `-02:30`; 0 for null."""
    kernels = zone.backend.text
    number = kernels.to_integers(pad(kernels.replace(zone, ":", ""), 5, "0", left=False))
    minutes = number.arithmetic("//", 100).arithmetic("*", 60)
    return minutes.arithmetic("+", number.arithmetic("%", 100)).arithmetic("*", 60).fill_null(0)

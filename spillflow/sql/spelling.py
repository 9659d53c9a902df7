"""Dates and times as text, and the substrings and padding that this takes."""

import re

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.rows import POSITION
from spillflow.errors import ConfigError
from spillflow.sql import calendar
from spillflow.sql.calendar import INT, Clock
from spillflow.sql.types import TICKS_PER_SECOND

_WIDTHS = {"%Y": 4, "%m": 2, "%d": 2, "%H": 2, "%M": 2, "%S": 2, "%f": 6}
_ISO = (
    r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(?:[ T][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?:Z|[-+][0-9]{2}(?::[0-9]{2})?)?)?\Z"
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
    return text.where(lengths(text).compare(">", width), pad(text, width, "0", left=True))


def to_iso(column: Column) -> Column:
    """Dates and timestamps as a cast to text spells them."""
    if pa.types.is_date32(column.type):
        return format_times(column, "%Y-%m-%d")
    text = column.backend.text
    fraction = text.concat([beside(column, "."), _digits(Clock(column).fraction(9), 9)])
    zone = beside(column, "+00" if column.type.tz else "")
    whole = format_times(column, "%Y-%m-%d %H:%M:%S")
    return text.concat([whole, text.strip(fraction, ".0", "right"), zone])


def _number_at(text: Column, start: int, width: int) -> Column:
    return text.backend.text.to_integers(cut(text, start, start + width))


def parse_times(text: Column, layout: str) -> Column:
    """`strptime` for fields of full width, as microsecond timestamps; null where it fails."""
    found = {"%Y": 1900, "%m": 1, "%d": 1, "%H": 0, "%M": 0, "%S": 0, "%f": 0}
    fields = {name: beside(text, value) for name, value in found.items()}
    pattern, start = "", 0
    for piece in _pieces(layout):
        width = _WIDTHS.get(piece, len(piece))
        if piece in fields:
            fields[piece] = _number_at(text, start, width)
        pattern += "_" * width if piece in fields else like_literal(piece)
        start += width
    year, month, day, *clock, micros = fields.values()
    seconds = calendar.seconds_from(calendar.days_from(year, month, day), clock)
    ticks = seconds.arithmetic("*", 10**6).arithmetic("+", micros)
    ticks = ticks.where(text.backend.text.like(text, pattern))
    return calendar.from_ticks(ticks, pa.timestamp("us"))


def from_iso(text: Column, to: pa.DataType) -> Column:
    """ISO 8601 dates and times; null for other text. An offset counts if `to` has a time zone."""
    kernels = text.backend.text
    text = kernels.strip(text.where(text.search(_ISO)), "Z", "right")
    days = calendar.days_from(*(_number_at(text, *span) for span in ((0, 4), (5, 2), (8, 2))))
    if pa.types.is_date32(to):
        return calendar.from_ticks(days, to)

    rest = cut(text, 11, lengths(text))
    plus, minus = (kernels.find(rest, sign).cast(INT) for sign in "+-")
    zone_at = plus.where(plus.compare(">=", 0), minus.where(minus.compare(">=", 0), lengths(rest)))
    time = cut(rest, 0, zone_at)
    clock = [_number_at(time, start, 2).fill_null(0) for start in (0, 3, 6)]
    seconds = calendar.seconds_from(days, clock)
    if to.tz:
        zone = cut(rest, zone_at, lengths(rest))
        hours, minutes = (_number_at(zone, start, 2).fill_null(0) for start in (1, 4))
        offset = hours.arithmetic("*", 60).arithmetic("+", minutes).arithmetic("*", 60)
        offset = offset.where(plus.compare(">=", 0), offset.arithmetic("*", -1))
        seconds = seconds.arithmetic("-", offset)
    per_second = TICKS_PER_SECOND[to.unit]
    nanos = kernels.to_integers(pad(cut(time, 9, 18), 9, "0", left=False))
    limit = (2**63 - 1) // per_second - 1
    ticks = calendar.between(seconds, -limit, limit).arithmetic("*", per_second)
    return calendar.from_ticks(
        ticks.arithmetic("+", nanos.arithmetic("//", 10**9 // per_second)), to
    )

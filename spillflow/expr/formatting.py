"""Dates and times as text, and the substrings and padding that this takes."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.parsing import parsing_kernels
from spillflow.backend.rows import POSITION
from spillflow.core.errors import ConfigError
from spillflow.expr import calendar
from spillflow.expr.calendar import INT, TimeOfDay
from spillflow.expr.types import TICKS_PER_SECOND

_WIDTHS = {"%Y": 4, "%m": 2, "%d": 2, "%H": 2, "%M": 2, "%S": 2, "%f": 6}
_SPACE = "[ \t\n\v\f\r]"
_IN_PATTERNS = {"\\": r"[\\]", "\0": "[^\x01-\U0010ffff]"}
_ISO_TAIL = r"(?:\.([0-9]*))?(?:Z| UTC|([\-+][0-9]{2}(?::?[0-9]{2})?))?"
_ISO = (
    r"([0-9]{4,6})[\-/]([0-9]{1,2})[\-/]([0-9]{1,2})"
    r"(?:(?: +|T)([0-9]{1,2}):([0-9]{1,2})(?::([0-9]{1,2})(?:\.([0-9]*))?)?"
    r"(?:Z| UTC|([\-+][0-9]{2}(?::?[0-9]{2})?))?)?"
)
_FULL_ISO = r"[0-9]{4}\-[0-9]{2}\-[0-9]{2}(?:[ T][0-9]{2}:[0-9]{2}:[0-9]{2}" + _ISO_TAIL + ")?"
_FULL_ISO_SPANS = [(0, 4), (5, 7), (8, 10), (11, 13), (14, 16), (17, 19), (19, 2**31 - 1)]


def broadcast_constant(column: Column, value: str | int) -> Column:
    """A constant, once for each row of `column`."""
    return column.backend.full(value, len(column), pa.string() if isinstance(value, str) else INT)


def lengths(text: Column) -> Column:
    """Each string's length as int64."""
    return text.backend.text.length(text).cast(INT)


def substring(text: Column, start: Column | int, stop: Column | int) -> Column:
    """Substrings between int64 positions from 0, which are held within the string."""
    size = lengths(text).fill_null(0)
    start, stop = (broadcast_constant(text, n) if isinstance(n, int) else n for n in (start, stop))
    high = stop.fill_null(0).clip(0, None)
    high = high.where(high.compare("<", size), size)
    low = start.fill_null(0).clip(0, None)
    low = low.where(low.compare("<", high), high)
    bounds = low.cast_unchecked(POSITION), high.cast_unchecked(POSITION)
    return text.backend.text.slice(text, *bounds).with_nulls_of(start).with_nulls_of(stop)


def pad(text: Column, width: int, fill: str, left: bool) -> Column:
    """Strings of exactly `width` characters: filled on one side, or cut on the right."""
    filler = substring(
        broadcast_constant(text, fill * width),
        0,
        broadcast_constant(text, width).arithmetic("-", lengths(text)),
    )
    pieces = [filler, substring(text, 0, width)]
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
    year, month, day = calendar.year_month_day(calendar.days_of(column))
    clock = TimeOfDay(column)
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
        _digits(fields[piece](), _WIDTHS[piece])
        if piece in fields
        else broadcast_constant(column, piece)
        for piece in _pieces(layout)
    ]
    empty = broadcast_constant(column, "").with_nulls_of(column)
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
    fraction = text.concat(
        [broadcast_constant(column, "."), _digits(TimeOfDay(column).fraction(9), 9)]
    )
    zone = broadcast_constant(column, "+00" if column.type.tz else "")
    whole = format_times(column, "%Y-%m-%d %H:%M:%S")
    return text.concat([whole, text.strip(fraction, ".0", "right"), zone])


def _number(digits: Column) -> Column:
    return parsing_kernels(digits.backend).parse(digits, INT)


def _fraction(digits: Column, places: int) -> Column:
    """The first `places` digits after a point, as a whole number; 0 where there are none."""
    if digits.null_count == len(digits):
        return broadcast_constant(digits, 0)
    return _number(pad(digits, places, "0", left=False)).fill_null(0)


def _groups(
    text: Column, pattern: str, full_width: str, cut_up: Callable[[Column], list[Column]]
) -> list[Column]:
    """The groups of `pattern`. Text that matches `full_width` is cut up, which costs far less."""
    kernels = parsing_kernels(text.backend)
    regular = kernels.matches(text, full_width)
    if regular.sum() == len(text) - text.null_count:
        return cut_up(text)
    others = kernels.extract(text.where(~regular), pattern)
    return [a.fill_null(b) for a, b in zip(cut_up(text.where(regular)), others, strict=True)]


def _at_spans(spans: Sequence[tuple[int, int]], text: Column) -> list[Column]:
    """The text between each start and stop; null where it ends before."""
    kernels = text.backend.text
    size = kernels.length(text).fill_null(0)
    longest, pieces = size.min_max()[1] or 0, []
    for start, stop in spans:
        if start >= longest:
            pieces.append(text.backend.full(None, len(text), text.type))
        else:
            piece = kernels.slice(text, size.clip(None, start), size.clip(None, stop))
            pieces.append(piece.where(size.compare(">", start)))
    return pieces


def _layout_groups(text: Column, pieces: Sequence[str]) -> list[Column]:
    """The digits of each field of a format."""
    edges = itertools.accumulate((_WIDTHS.get(piece, len(piece)) for piece in pieces), initial=0)
    spans = [
        s for s, piece in zip(itertools.pairwise(edges), pieces, strict=True) if piece in _WIDTHS
    ]
    full_width = "".join(
        f"[0-9]{{{_WIDTHS[piece]}}}" if piece in _WIDTHS else _literal_pattern(piece)
        for piece in pieces
    )
    return _groups(text, _layout_pattern(pieces), full_width, functools.partial(_at_spans, spans))


def _full_iso_groups(text: Column) -> list[Column]:
    *fields, tail = _at_spans(_FULL_ISO_SPANS, text)
    return [*fields, *parsing_kernels(text.backend).extract(tail, _ISO_TAIL)]


def _layout_pattern(pieces: Sequence[str]) -> str:
    """A field takes all the digits that it can, so it is short only if no digit follows."""
    pattern = ""
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=True):
        if piece in _WIDTHS:
            fewest = _WIDTHS[piece] if re.match(r"[%0-9]", following) else 1
            pattern += f"([0-9]{{{fewest},{_WIDTHS[piece]}}})"
        else:
            words = re.split(f"{_SPACE}+", piece)
            pattern += f"{_SPACE}+".join(map(_literal_pattern, words))
    return f"{_SPACE}*{pattern}{_SPACE}*"


def _literal_pattern(text: str) -> str:
    return "".join(_IN_PATTERNS.get(c) or "\\" * (c in ".^$*+?{}[]|()") + c for c in text)


def parse_times(text: Column, layout: str) -> Column:
    """`strptime`, as microsecond timestamps; null where it fails."""
    kernels, pieces = parsing_kernels(text.backend), _pieces(layout)
    names = [piece for piece in pieces if piece in _WIDTHS]
    unless_given = {"%Y": 1900, "%m": 1, "%d": 1, "%H": 0, "%M": 0, "%S": 0, "%f": 0}
    fields = {name: broadcast_constant(text, value) for name, value in unless_given.items()}
    groups = _layout_groups(text, pieces) if names else []
    for name, digits in zip(names, groups, strict=True):
        fields[name] = _fraction(digits, 6) if name == "%f" else _number(digits)
    year, month, day, *clock, micros = fields.values()
    seconds = calendar.seconds_from(calendar.days_from(year, month, day), clock)
    ticks = seconds.arithmetic("*", 10**6).arithmetic("+", micros)
    matched = groups[0].is_valid() if groups else kernels.matches(text, _layout_pattern(pieces))
    return calendar.from_ticks(ticks.where(matched), pa.timestamp("us"))


def from_iso(text: Column, to: pa.DataType) -> Column:
    """Dates, year first, and times; null for other text. An offset counts if `to` has a zone."""
    *fields, fraction, zone = _groups(text, _ISO, _FULL_ISO, _full_iso_groups)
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

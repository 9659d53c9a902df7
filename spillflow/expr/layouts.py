"""Dates and times as text: by the formats of `strftime` and `strptime`, and as casts spell them."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.parsing import parsing_kernels
from spillflow.core.errors import ConfigError
from spillflow.expr import calendar
from spillflow.expr.calendar import INT, TimeOfDay
from spillflow.expr.substrings import broadcast_constant, lengths, pad
from spillflow.expr.types import TICKS_PER_SECOND

_WIDTHS = {"%Y": 4, "%j": 3, "%g": 3, "%f": 6, "%n": 9, "%w": 1, "%u": 1}
_WIDTHS |= dict.fromkeys(["%y", "%m", "%d", "%H", "%I", "%M", "%S"], 2)
_ONLY_WRITTEN = {"%U": 2, "%W": 2, "%V": 2, "%G": 4, "%Z": 0}
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday"
_NAMES = {"%B": _MONTHS.split(), "%A": _DAYS.split(), "%p": ["AM", "PM"]}
_NAMES |= {long.lower(): [name[:3] for name in _NAMES[long]] for long in ("%B", "%A")}
_SHORT_FOR = {"%T": "%H:%M:%S", "%X": "%H:%M:%S", "%x": "%Y-%m-%d", "%h": "%b"}
_SHORT_FOR["%c"] = "%Y-%m-%d %H:%M:%S"
_OFFSET = r"[\-+][0-9]{2}(?::?[0-9]{2})?"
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


def _pieces(layout: str, known: Sequence[str]) -> list[str]:
    """Directives, and the text between them. A percent sign stays `%%`."""
    pieces = []
    for piece in re.findall(r"%-?.?|[^%]+", layout, re.DOTALL):
        if piece in _SHORT_FOR:
            pieces += _pieces(_SHORT_FOR[piece], known)
        elif not piece.startswith("%") or piece in known or _padded(piece) in _WIDTHS:
            pieces.append(piece)
        else:
            listed = " ".join([*_WIDTHS, *known, *_SHORT_FOR])
            raise ConfigError(f"A date format takes {listed}, and not `{piece}`.")
    return pieces


def _padded(piece: str) -> str:
    return piece.replace("%-", "%")


def format_times(column: Column, layout: str) -> Column:
    """`strftime`."""
    days, clock = calendar.days_of(column), TimeOfDay(column)
    date = functools.cache(lambda: calendar.year_month_day(days))

    def week(weekday: Column) -> Column:
        before = calendar.day_of_year(days).arithmetic("-", weekday)
        return before.arithmetic("+", 6).arithmetic("//", 7)

    numbers: dict[str, Callable[[], Column]] = {
        "%Y": lambda: date()[0],
        "%y": lambda: date()[0].function("abs").arithmetic("%", 100),
        "%m": lambda: date()[1],
        "%B": lambda: date()[1].arithmetic("-", 1),
        "%d": lambda: date()[2],
        "%j": lambda: calendar.day_of_year(days),
        "%w": lambda: calendar.weekday(days.arithmetic("+", 1)),
        "%u": lambda: calendar.weekday(days).arithmetic("+", 1),
        "%U": lambda: week(numbers["%w"]()),
        "%W": lambda: week(calendar.weekday(days)),
        "%V": lambda: calendar.iso_week(days),
        "%G": lambda: calendar.iso_year(days),
        "%H": lambda: clock.part(3600, 24),
        "%I": lambda: (
            clock.part(3600, 24).arithmetic("+", 11).arithmetic("%", 12).arithmetic("+", 1)
        ),
        "%p": lambda: clock.part(12 * 3600, 2),
        "%M": lambda: clock.part(60, 60),
        "%S": lambda: clock.part(1, 60),
        "%g": lambda: clock.fraction(3),
        "%f": lambda: clock.fraction(6),
        "%n": lambda: clock.fraction(9),
    }
    numbers |= {"%b": numbers["%B"], "%a": numbers["%w"], "%A": numbers["%w"]}
    fixed = {"%%": "%", "%z": "+00", "%Z": "UTC" if getattr(column.type, "tz", None) else ""}

    def written(piece: str) -> Column:
        if piece in _NAMES:
            names = column.backend.column(pa.array(_NAMES[piece]))
            return names.take(numbers[piece]().cast_unchecked(pa.int32()))
        if piece in numbers:
            return _digits(numbers[piece](), (_WIDTHS | _ONLY_WRITTEN)[piece])
        if piece.startswith("%-"):
            return numbers[_padded(piece)]().integers_to_text()
        return broadcast_constant(column, fixed.get(piece, piece))

    texts = list(map(written, _pieces(layout, [*_NAMES, *_ONLY_WRITTEN, "%z", "%%"])))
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
    """The text of each field of a format."""
    if any(piece in _NAMES or piece in ("%z", "%%") for piece in pieces):
        return parsing_kernels(text.backend).extract(text, _layout_pattern(pieces))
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
            fewest = _WIDTHS[piece] if following in _WIDTHS or following[:1].isdigit() else 1
            pattern += f"([0-9]{{{fewest},{_WIDTHS[piece]}}})"
        elif piece in _NAMES:
            any_case = ("".join(f"[{c.upper()}{c.lower()}]" for c in n) for n in _NAMES[piece])
            pattern += f"({'|'.join(any_case)})"
        elif piece == "%z":
            pattern += f"({_OFFSET})"
        else:
            words = re.split(f"{_SPACE}+", piece.replace("%%", "%"))
            pattern += f"{_SPACE}+".join(map(_literal_pattern, words))
    return f"{_SPACE}*{pattern}{_SPACE}*"


def _literal_pattern(text: str) -> str:
    return "".join(_IN_PATTERNS.get(c) or "\\" * (c in ".^$*+?{}[]|()") + c for c in text)


def parse_times(text: Column, layouts: Sequence[str]) -> Column:
    """`strptime` by the first format that fits; null where none does."""
    formats = [list(map(_padded, _pieces(each, [*_NAMES, "%z", "%%"]))) for each in layouts]
    used = {piece for pieces in formats for piece in pieces}
    kind = pa.timestamp("ns" if "%n" in used else "us", "UTC" if "%z" in used else None)
    ticks = _parsed(text, formats[0], kind.unit)
    for pieces in formats[1:]:
        ticks = ticks.fill_null(_parsed(text.where(ticks.is_null()), pieces, kind.unit))
    return calendar.from_ticks(ticks, kind)


def _parsed(text: Column, pieces: Sequence[str], unit: str) -> Column:
    names = [piece for piece in pieces if piece.startswith("%") and piece != "%%"]
    groups = _layout_groups(text, pieces) if names else []
    unless_given = {"%Y": 1900, "%m": 1, "%d": 1, "%H": 0, "%M": 0, "%S": 0, "%f": 0, "%z": 0}
    fields = {name: broadcast_constant(text, value) for name, value in unless_given.items()}
    per_second = TICKS_PER_SECOND[unit]
    for name, group in zip(names, groups, strict=True):
        fields |= _field(name, group, len(str(per_second)) - 1)
    if "%p" in fields:
        hour = calendar.between(fields["%H"], 0, 12).arithmetic("%", 12)
        fields["%H"] = hour.arithmetic("+", fields["%p"].arithmetic("*", 12))
    days = calendar.days_from(fields["%Y"], fields["%m"], fields["%d"])
    if "%j" in fields:
        one = broadcast_constant(text, 1)
        days = (
            calendar.days_from(fields["%Y"], one, one)
            .arithmetic("+", fields["%j"])
            .arithmetic("-", 1)
        )
        days = days.where(calendar.year_month_day(days)[0].compare("==", fields["%Y"]))
    seconds = calendar.seconds_from(days, [fields[name] for name in ("%H", "%M", "%S")])
    limit = (2**63 - 1) // per_second - 1
    seconds = calendar.between(seconds.arithmetic("-", fields["%z"]), -limit, limit)
    ticks = seconds.arithmetic("*", per_second).arithmetic("+", fields["%f"])
    if groups:
        return ticks.with_nulls_of(groups[0])
    return ticks.where(parsing_kernels(text.backend).matches(text, _layout_pattern(pieces)))


def _field(name: str, text: Column, places: int) -> dict[str, Column]:
    """What the text of one directive says, under the directive that is usual for that."""
    if name in ("%g", "%f", "%n"):
        return {"%f": _fraction(text, places)}
    if name == "%z":
        return {name: _offset(text)}
    if name in _NAMES:
        backend, lower = text.backend, [each.lower() for each in _NAMES[name]]
        index = backend.lookup([backend.column(pa.array(lower))])
        place = index.find([backend.text.change_case(text, upper=False)]).cast(INT)
        return {"%m": place.arithmetic("+", 1)} if name in ("%b", "%B") else {name: place}
    number = _number(text)
    if name == "%y":
        return {"%Y": number.arithmetic("+", 31).arithmetic("%", 100).arithmetic("+", 1969)}
    return {"%H": calendar.between(number, 1, 12)} if name == "%I" else {name: number}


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

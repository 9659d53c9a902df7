"""The names of units of time, and intervals as text."""

import re
from collections.abc import Collection
from fractions import Fraction

from spillflow.core.errors import ConfigError, suggest

MONTHS = {
    "millennium": 12_000,
    "century": 1200,
    "decade": 120,
    "year": 12,
    "quarter": 3,
    "month": 1,
}
SECONDS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
MICROS = {unit: size * 10**6 for unit, size in SECONDS.items()}
MICROS |= {"millisecond": 1000, "microsecond": 1}

_SYNONYMS = {
    synonym: unit
    for unit, synonyms in {
        "millennium": "millennia mil",
        "century": "centuries cent",
        "decade": "dec",
        "year": "y yr yy yyyy",
        "month": "mon mm",
        "week": "w weekofyear",
        "day": "d dd dayofmonth",
        "hour": "h hr",
        "minute": "m min",
        "second": "s sec",
        "millisecond": "ms msec",
        "microsecond": "us usec",
        "dayofweek": "dow weekday",
        "dayofyear": "doy",
        "isodow": "dayofweekiso",
        "epoch": "timetounix",
    }.items()
    for synonym in synonyms.split()
}
_TERM = re.compile(
    r"\s*([-+]?)(?:(\d{1,9}):([0-5]?\d)(?::([0-5]?\d(?:\.\d{1,9})?))?"
    r"|(\d{1,19}(?:\.\d{0,9})?)\s*([a-z]*))\s*",
    re.ASCII,
)


def _standard(name: str) -> str:
    singular = name.lower().removesuffix("s")
    return _SYNONYMS.get(name.lower()) or _SYNONYMS.get(singular, singular)


def unit_named(name: str, known: Collection[str]) -> str:
    """The standard name of a unit, which must be among `known`."""
    if (unit := _standard(name)) not in known:
        raise ConfigError(f"`{name.lower()}` is not a unit here. {suggest(unit, known)}")
    return unit


def parse_interval(text: str) -> tuple[int, int] | None:
    """The months and microseconds of text such as `1 day 2.5 hours` or `01:30:00`, if it is
    such."""
    body = text.lower().strip().removesuffix(" ago")
    months, micros, position = Fraction(), Fraction(), 0
    while position < len(body) or not position:
        if (term := _TERM.match(body, position)) is None:
            return None
        sign, position = -1 if term[1] == "-" else 1, term.end()
        if term[2]:
            seconds = int(term[2]) * 3600 + int(term[3]) * 60 + Fraction(term[4] or 0)
            micros += sign * seconds * 10**6
        elif (unit := _standard(term[6] or "second")) in MONTHS:
            months += sign * Fraction(term[5]) * MONTHS[unit]
        elif unit in MICROS and (term[6] or term[0] == body):
            micros += sign * Fraction(term[5]) * MICROS[unit]
        else:
            return None
    micros += (months - int(months)) * 30 * MICROS["day"]
    sign = 1 if body == text.lower().strip() else -1
    fits = abs(months) < 2**31 and abs(micros) < 2**63
    return (sign * int(months), sign * int(micros)) if fits else None

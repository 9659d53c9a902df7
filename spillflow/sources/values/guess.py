"""Guessing a text column's type: start from every reading, and drop those that a value refutes.

What is left does not depend on how the rows were cut into blocks, or on their order.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.parsing import PLAIN_INTEGER, parsing_kernels
from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError
from spillflow.core.types import type_name
from spillflow.sources.precedent import Precedent
from spillflow.sources.values import times
from spillflow.sources.values.numbers import WIDE_SPACES, Decimal, Float, Integer, Number
from spillflow.sources.values.reading import Address, Boolean, Reading
from spillflow.sources.values.times import Moment

NULL_MARKERS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaT", "\\N")
DRESSED_NUMBER = re.compile(
    r"-?(?:[A-Z]{0,2}[($€£¥₹\u2212]+ ?|[A-Z]{3} )-?[0-9][0-9., ]*\)?"
    r"|[-\u2212]?[0-9][0-9.,]*(?:[-%$€£¥]| [^\d\s]{1,4})"
    r"|[-\uff0d]?[\uff10-\uff19][\uff10-\uff19.,\uff0c\uff0e]*"
)
"""A number with a currency, a unit, an accountant's sign or full-width digits."""
_MARKS = [(".", ""), (",", ""), (".", ","), (",", "."), (".", "'"), (".", " "), (",", " ")]
_MOMENT_TYPES = [pa.date32(), *(pa.timestamp(u, tz) for tz in (None, "UTC") for u in ("us", "ns"))]
_BLANKS = " \t"
_LONGEST_EXAMPLE = 40
_LONGEST_REFUTER = 1000
_RIVALS = {".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy"}


@dataclass(frozen=True)
class Evidence:
    """What some rows tell of a column.

    Bit `i` of `alive` is set if reading `i` fits them all. `refuter` is a value that made the
    column text, on that `line` of its block, or in words at that `place`. `untidy` values are
    padded or blank, and `marker` is a word that stands for null.
    """

    alive: int = -1
    has_values: bool = False
    untidy: bool = False
    marker: str | None = None
    refuter: str | None = None
    line: int | None = None
    place: str | None = None

    def merge(self, other: "Evidence") -> "Evidence":
        """The evidence of both sets of rows."""
        refuted = other if self.refuter is None else self
        return Evidence(
            self.alive & other.alive,
            self.has_values or other.has_values,
            self.untidy or other.untidy,
            self.marker or other.marker,
            refuted.refuter,
            refuted.line,
            refuted.place,
        )


@dataclass(frozen=True)
class Choice:
    """How a column is read: by `reading`, or as text if there is none. `remark` is for the user.

    If `ambiguous`, the values have two meanings, and nothing shows which is right.
    """

    reading: Reading | None
    remark: str = ""
    ambiguous: bool = False

    @property
    def type(self) -> pa.DataType:
        """The type of the column."""
        return pa.string() if self.reading is None else self.reading.type

    @property
    def styles(self) -> set[str]:
        """The decimal mark or date order that it rests on, and a space if that groups digits."""
        if self.reading is None or self.ambiguous:
            return set()
        spaced = isinstance(self.reading, Number) and self.reading.thousands == " "
        return {style for style in (_style(self.reading), " " * spaced) if style}


def example(text: str) -> str:
    """A value as a message shows it."""
    shortened = text if len(text) <= _LONGEST_EXAMPLE else text[:_LONGEST_EXAMPLE] + "..."
    return "`" + "".join(c if c.isprintable() else repr(c)[1:-1] for c in shortened) + "`"


def first_of(text: Column) -> str:
    """The first string of a column without nulls."""
    return str(text.slice(0, 1).to_list()[0])


class Guesser:
    """The readings that a source's options allow, narrowest first."""

    def __init__(self, source: SourceConfig) -> None:
        implied = {".": ",", ",": "."}.get(source.thousands or "")
        self._decimal, self._thousands = source.decimal or implied, source.thousands
        self._date_order = source.date_order
        self._markers = ["", *(NULL_MARKERS if source.null_values is None else ())]
        self.readings: list[Reading] = [
            Boolean(pa.bool_()),
            *([] if source.thousands == "." else [Address(pa.string())]),
            *self._numbers(),
            *(Moment(kind, spelling) for spelling in self._spellings() for kind in _MOMENT_TYPES),
        ]
        self._number_bits = sum(
            1 << i for i, r in enumerate(self.readings) if isinstance(r, Number)
        )
        self._unsigned_bit = 1 << [r.type for r in self.readings].index(pa.uint64())

    def _numbers(self) -> Iterator[Number]:
        marks = [
            (decimal, thousands)
            for decimal, thousands in dict.fromkeys([*_MARKS, (",", "'")])
            if self._decimal in (None, decimal)
            and (not thousands or self._thousands in (None, thousands))
        ]
        yield from (Integer(kind, marks[0][0]) for kind in (pa.int64(), pa.uint64()))
        yield from (Integer(pa.int64(), *pair) for pair in marks if pair[1])
        yield from (Float(pa.float64(), *pair) for pair in marks)

    def _spellings(self) -> list[times.Spelling]:
        orders = [self._date_order] if self._date_order else ["dmy", "mdy"]
        numeric = [times.numeric_spelling(order, bool(self._date_order)) for order in orders]
        return [times.ISO, *numeric, *times.NAMED]

    def tidy(self, text: Column) -> Column:
        """The strings without padding, and null for those that stand for no value."""
        stripped = parsing_kernels(text.backend).strip(text, _BLANKS)
        return stripped.where(~stripped.is_in(pa.array(self._markers)))

    def examine(self, text: Column, alive: int = -1) -> Evidence:
        """Tests the readings in `alive` on every value."""
        alive &= (1 << len(self.readings)) - 1
        kernels, has_values = parsing_kernels(text.backend), False
        if alive & self._number_bits:
            plain = kernels.matches(text, PLAIN_INTEGER)
            rest = text.filter(~plain)
            if has_values := len(rest) < len(text) - text.null_count:
                alive &= self._number_bits
            if alive & self._unsigned_bit and (plain & text.compare("<", "0")).sum():
                alive &= ~self._unsigned_bit
        else:
            rest = text.filter(text.is_valid())
        if not len(rest):
            return Evidence(alive, has_values)

        tidy = self.tidy(rest)
        untidy = bool(tidy.null_count or tidy.compare("!=", rest).sum())
        markers = kernels.strip(rest.filter(tidy.is_null()), _BLANKS)
        markers = markers.filter(markers.compare("!=", ""))
        marker = first_of(markers) if len(markers) else None
        values, refuter = tidy.filter(tidy.is_valid()), None
        if len(values):
            alive, refuter = self._test(values, alive)
        return Evidence(alive, has_values or bool(len(values)), untidy, marker, refuter)

    def _test(self, values: Column, alive: int) -> tuple[int, str | None]:
        suspects, proven = [first_of(values)], list[Reading]()
        refuter = suspects[0]
        for i, reading in enumerate(self.readings):
            if not alive >> i & 1 or any(other.implies(reading) for other in proven):
                continue
            # Most readings fail on a value that is already here, which saves a pass.
            if all(_looks_like(reading, suspect) for suspect in suspects):
                misfits = values.filter(~reading.fits(values))
                if not len(misfits):
                    proven.append(reading)
                    continue
                refuter = first_of(misfits)
                suspects.append(refuter)
            alive &= ~(1 << i)
        return alive, None if alive else refuter[:_LONGEST_REFUTER]

    def alive(self, evidence: Evidence) -> list[Reading]:
        """The readings that nothing has refuted."""
        return [r for i, r in enumerate(self.readings) if evidence.alive >> i & 1]

    def looks_typed(self, text: str) -> bool:
        """Whether one string has the form of a number, a date or a boolean."""
        return any(_looks_like(reading, text.strip(_BLANKS)) for reading in self.readings)

    def choose(
        self,
        evidence: Mapping[str, Evidence],
        comma_separated: bool,
        precedent: Precedent,
    ) -> dict[str, Choice]:
        """Each column's reading. Where one column is ambiguous, the others may settle it.

        What the column itself showed in earlier runs counts first, and it keeps the type that it
        had then if its values allow that.
        """
        options = {n: self.alive(seen) if seen.has_values else [] for n, seen in evidence.items()}
        styles = [_styles(readings) for readings in options.values()]
        certain = {style for found in styles if len(found) == 1 for style in found}
        agreed = _undisputed(certain.union(*precedent.styles.values()))
        firsts = [readings[0] for readings in options.values() if readings]
        if self._thousands == " " or any(
            isinstance(r, Float) and r.thousands == " " for r in firsts
        ):
            agreed.add(" ")
        choices = {}
        for name, readings in options.items():
            own = set(precedent.styles.get(name, ()))
            # Styles that the column has shown both of leave it undecided, whatever the others show.
            settled = _undisputed(own) | (agreed - {_RIVALS.get(style) for style in own})
            choice = self._choose(readings, settled, comma_separated and "," not in own)
            if precedent.types.get(name, choice.type) != choice.type:
                choice = self._keep(precedent.types[name], evidence[name], choice)
            choices[name] = choice
        return choices

    def _choose(self, readings: Sequence[Reading], agreed: set[str], commas: bool) -> Choice:
        if not readings or isinstance(readings[0], Address):
            return Choice(None)
        best, styles = readings[0], _styles(readings)
        # 555 123 456 is more often a phone number, so only a fraction shows that spaces group.
        if isinstance(best, Integer) and best.thousands == " " and " " not in agreed:
            return Choice(None, 'it may hold no numbers. If it does, set `thousands: " "`', True)
        if len(styles) > 1:
            settled = styles & agreed
            if not settled and commas and (plain := Float(pa.float64())) in readings:
                remark = "1.234 has a decimal point, as is usual between commas (`thousands`)"
                return Choice(plain, remark)
            if not settled:
                return Choice(None, _ambiguity(readings), ambiguous=True)
            best = next(reading for reading in readings if _style(reading) in settled)
        return Choice(best, best.remark)

    def _keep(self, kind: pa.DataType, evidence: Evidence, choice: Choice) -> Choice:
        if kind == pa.string():
            return Choice(None)
        style = _style(choice.reading) if choice.reading else None
        if evidence.has_values and choice.reading is None and not choice.ambiguous:
            return choice
        same = (r for r in self.alive(evidence) if r.type == kind and style in (None, _style(r)))
        return next((dataclasses.replace(choice, reading=reading) for reading in same), choice)

    def declared(self, name: str, kind: pa.DataType, guessed: Reading | None) -> Reading:
        """The reading of a declared type, with the marks that the column was seen to have."""
        if pa.types.is_boolean(kind):
            return Boolean(kind, declared=True)
        if pa.types.is_temporal(kind):
            if isinstance(guessed, Moment):
                return Moment(kind, guessed.spelling, declared=True)
            spelling = self._spellings()[1] if self._date_order else times.DECLARED_ISO
            return Moment(kind, spelling, declared=True)
        marks: tuple[str, str] = (self._decimal or ".", self._thousands or "")
        if isinstance(guessed, Number):
            marks = (guessed.decimal, guessed.thousands or marks[1])
        if pa.types.is_integer(kind):
            return Integer(kind, *marks, declared=True)
        if pa.types.is_floating(kind):
            return Float(kind, *marks, declared=True)
        if pa.types.is_decimal(kind):
            return Decimal(kind, *marks, declared=True)
        raise ConfigError(f"source.dtypes: text cannot be read as {type_name(kind)}, for `{name}`.")


def _looks_like(reading: Reading, text: str) -> bool:
    for space in WIDE_SPACES:
        text = text.replace(space, " ")
    return re.fullmatch(reading.pattern, text) is not None


def _style(reading: Reading) -> str | None:
    """The decimal mark or date order that the reading takes for granted, if any."""
    if isinstance(reading, Moment):
        return None if reading.spelling.named_months else reading.spelling.order
    if isinstance(reading, Integer) and reading.thousands not in (".", ","):
        return None
    return reading.decimal if isinstance(reading, Number) else None


def _styles(readings: Sequence[Reading]) -> set[str]:
    """The styles under which a column's values would differ."""
    if not readings or _style(readings[0]) in (None, "ymd"):
        return set()
    return {style for reading in readings if (style := _style(reading))}


def _undisputed(styles: set[str]) -> set[str]:
    return {style for style in styles if _RIVALS.get(style) not in styles}


def _ambiguity(readings: Sequence[Reading]) -> str:
    if isinstance(readings[0], Moment):
        return "day or month could come first. Set `date_order` to dmy or mdy"
    mark = next(
        r.thousands for r in readings if isinstance(r, Number) and r.thousands in (".", ",")
    )
    return (
        f"the `{mark}` in a number like 1{mark}234 has two meanings. "
        f'Set `thousands: "{mark}"` or `decimal: "{mark}"`'
    )

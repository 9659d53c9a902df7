"""Inferring a text column's type: start from every parser, and drop those that a value refutes.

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
from spillflow.core.types import integer_range, type_name
from spillflow.sources.prior_inference import PriorInference
from spillflow.sources.values import times
from spillflow.sources.values.numbers import (
    HIGHEST_WHOLE_PART,
    WIDE_SPACES,
    DecimalParser,
    FloatParser,
    IntegerParser,
    NumberParser,
)
from spillflow.sources.values.parser import BooleanParser, IpAddressParser, ValueParser
from spillflow.sources.values.times import TemporalParser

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
_LONGEST_COUNTEREXAMPLE = 1000
_RIVALS = {".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy"}


@dataclass(frozen=True)
class TypeEvidence:
    """What some rows tell of a column.

    Bit `i` of `candidates` is set if parser `i` fits them all. `counterexample` is a value that
    made the column text, on that `line` of its block, or in words at that `place`. `untidy` values
    are padded or blank, and `marker` is a word that stands for null.
    """

    candidates: int = -1
    has_values: bool = False
    untidy: bool = False
    marker: str | None = None
    counterexample: str | None = None
    line: int | None = None
    place: str | None = None

    def merge(self, other: "TypeEvidence") -> "TypeEvidence":
        """The evidence of both sets of rows."""
        refuted = other if self.counterexample is None else self
        return TypeEvidence(
            self.candidates & other.candidates,
            self.has_values or other.has_values,
            self.untidy or other.untidy,
            self.marker or other.marker,
            refuted.counterexample,
            refuted.line,
            refuted.place,
        )


@dataclass(frozen=True)
class InferredType:
    """How a column is read: by `parser`, or as text if there is none. `remark` is for the user.

    If `ambiguous`, the values have two meanings, and nothing shows which is right.
    """

    parser: ValueParser | None
    remark: str = ""
    ambiguous: bool = False

    @property
    def type(self) -> pa.DataType:
        """The type of the column."""
        return pa.string() if self.parser is None else self.parser.type

    @property
    def styles(self) -> set[str]:
        """The decimal mark or date order that it rests on, and a space if that groups digits."""
        if self.parser is None or self.ambiguous:
            return set()
        spaced = isinstance(self.parser, NumberParser) and self.parser.thousands == " "
        return {style for style in (_style(self.parser), " " * spaced) if style}


def example(text: str) -> str:
    """A value as a message shows it."""
    shortened = text if len(text) <= _LONGEST_EXAMPLE else text[:_LONGEST_EXAMPLE] + "..."
    return "`" + "".join(c if c.isprintable() else repr(c)[1:-1] for c in shortened) + "`"


def first_of(text: Column) -> str:
    """The first string of a column without nulls."""
    return str(text.slice(0, 1).to_list()[0])


class TypeInferrer:
    """The parsers that a source's options allow, narrowest first."""

    def __init__(self, source: SourceConfig) -> None:
        implied = {".": ",", ",": "."}.get(source.thousands or "")
        self._decimal, self._thousands = source.decimal or implied, source.thousands
        self._date_order = source.date_order
        self._markers = ["", *(NULL_MARKERS if source.null_values is None else ())]
        self.parsers: list[ValueParser] = [
            BooleanParser(pa.bool_()),
            *([] if source.thousands == "." else [IpAddressParser(pa.string())]),
            *self._numbers(),
            *(
                TemporalParser(kind, spelling)
                for spelling in self._spellings()
                for kind in _MOMENT_TYPES
            ),
        ]
        self._number_bits = sum(
            1 << i for i, r in enumerate(self.parsers) if isinstance(r, NumberParser)
        )
        self._any_form = "|".join(dict.fromkeys(parser.pattern for parser in self.parsers))
        self._unsigned_bit = 1 << [r.type for r in self.parsers].index(pa.uint64())

    def _numbers(self) -> Iterator[NumberParser]:
        marks = [
            (decimal, thousands)
            for decimal, thousands in dict.fromkeys([*_MARKS, (",", "'")])
            if self._decimal in (None, decimal)
            and (not thousands or self._thousands in (None, thousands))
        ]
        yield from (IntegerParser(kind, marks[0][0]) for kind in (pa.int64(), pa.uint64()))
        yield from (IntegerParser(pa.int64(), *pair) for pair in marks if pair[1])
        yield from (FloatParser(pa.float64(), *pair) for pair in marks)

    def _spellings(self) -> list[times.DateFormat]:
        orders = [self._date_order] if self._date_order else ["dmy", "mdy"]
        numeric = [times.numeric_date_format(order, bool(self._date_order)) for order in orders]
        return [times.ISO, *numeric, *times.NAMED]

    def tidy(self, text: Column) -> Column:
        """The strings without padding, and null for those that stand for no value."""
        stripped = parsing_kernels(text.backend).strip(text, _BLANKS)
        return stripped.where(~stripped.is_in(pa.array(self._markers)))

    def confirm(
        self, text: Column, expected: ValueParser, candidates: int
    ) -> tuple[TypeEvidence, Column] | None:
        """`gather_evidence` and the values in one go, if all plainly fit the `expected` parser."""
        if text.null_count == len(text) or not self.can_confirm(expected, candidates):
            return None
        is_integer = isinstance(expected, IntegerParser)
        values = expected.parse_if_plain(text) if is_integer else expected.parse_if_all_fit(text)
        if values is None:
            return None
        negative = is_integer and candidates & self._unsigned_bit and values.min_max()[0] < 0
        return self.plain_evidence(expected, candidates, True, bool(negative)), values

    def can_confirm(self, expected: ValueParser, candidates: int) -> bool:
        """Whether plain values of `expected` tell which `candidates` fit, with no test of each."""
        others = self.candidates(TypeEvidence(candidates))
        return expected in others and (
            isinstance(expected, IntegerParser)
            or all(other == expected or expected.implies(other) for other in others)
        )

    def plain_limit(self, candidates: int) -> int:
        """Up to where the digits of an integer fit all parsers of numbers among `candidates`."""
        others = self.candidates(TypeEvidence(candidates & self._number_bits))
        highest = (
            integer_range(each.type)[1] if isinstance(each, IntegerParser) else HIGHEST_WHOLE_PART
            for each in others
        )
        return min(highest, default=0)

    def plain_evidence(
        self, expected: ValueParser, candidates: int, has_values: bool, negative: bool
    ) -> TypeEvidence:
        """That of a column of which `can_confirm` holds, and whose values are all plain."""
        candidates &= (1 << len(self.parsers)) - 1
        if has_values and isinstance(expected, IntegerParser):
            candidates &= self._number_bits & ~(self._unsigned_bit * negative)
        return TypeEvidence(candidates, has_values)

    def gather_evidence(self, text: Column, candidates: int = -1) -> TypeEvidence:
        """Tests the parsers in `candidates` on every value."""
        candidates &= (1 << len(self.parsers)) - 1
        kernels, has_values = parsing_kernels(text.backend), False
        if candidates & self._number_bits:
            plain = kernels.matches(text, PLAIN_INTEGER)
            rest = text.filter(~plain)
            if has_values := len(rest) < len(text) - text.null_count:
                candidates &= self._number_bits
            if candidates & self._unsigned_bit and (plain & text.compare("<", "0")).sum():
                candidates &= ~self._unsigned_bit
        else:
            rest = text.filter(text.is_valid())
        if not len(rest):
            return TypeEvidence(candidates, has_values)

        tidy = self.tidy(rest)
        untidy = bool(tidy.null_count or tidy.compare("!=", rest).sum())
        markers = kernels.strip(rest.filter(tidy.is_null()), _BLANKS)
        markers = markers.filter(markers.compare("!=", ""))
        marker = first_of(markers) if len(markers) else None
        values, counterexample = tidy.filter(tidy.is_valid()), None
        if len(values):
            candidates, counterexample = self._test(values, candidates)
        return TypeEvidence(
            candidates, has_values or bool(len(values)), untidy, marker, counterexample
        )

    def _test(self, values: Column, candidates: int) -> tuple[int, str | None]:
        suspects, proven = [first_of(values)], list[ValueParser]()
        counterexample = suspects[0]
        for i, parser in enumerate(self.parsers):
            if not candidates >> i & 1 or any(other.implies(parser) for other in proven):
                continue
            # Most parsers fail on a value that is already here, which saves a pass.
            if all(_matches(parser.pattern, suspect) for suspect in suspects):
                misfits = values.filter(~parser.fits(values))
                if not len(misfits):
                    proven.append(parser)
                    continue
                counterexample = first_of(misfits)
                suspects.append(counterexample)
            candidates &= ~(1 << i)
        return candidates, None if candidates else counterexample[:_LONGEST_COUNTEREXAMPLE]

    def candidates(self, evidence: TypeEvidence) -> list[ValueParser]:
        """The parsers that nothing has refuted."""
        return [r for i, r in enumerate(self.parsers) if evidence.candidates >> i & 1]

    def looks_typed(self, text: str) -> bool:
        """Whether one string has the form of a number, a date or a boolean."""
        return _matches(self._any_form, text.strip(_BLANKS))

    def choose(
        self,
        evidence: Mapping[str, TypeEvidence],
        comma_separated: bool,
        prior: PriorInference,
    ) -> dict[str, InferredType]:
        """Each column's parser. Where one column is ambiguous, the others may settle it.

        What the column itself showed in earlier runs counts first, and it keeps the type that it
        had then if its values allow that.
        """
        options = {
            n: self.candidates(seen) if seen.has_values else [] for n, seen in evidence.items()
        }
        styles = [_styles(parsers) for parsers in options.values()]
        certain = {style for found in styles if len(found) == 1 for style in found}
        agreed = _undisputed(certain.union(*prior.styles.values()))
        firsts = [parsers[0] for parsers in options.values() if parsers]
        if self._thousands == " " or any(
            isinstance(r, FloatParser) and r.thousands == " " for r in firsts
        ):
            agreed.add(" ")
        choices = {}
        for name, parsers in options.items():
            own = set(prior.styles.get(name, ()))
            # Styles that the column has shown both of leave it undecided, whatever the others show.
            settled = _undisputed(own) | (agreed - {_RIVALS.get(style) for style in own})
            choice = self._choose(parsers, settled, comma_separated and "," not in own)
            if prior.types.get(name, choice.type) != choice.type:
                choice = self._keep(prior.types[name], evidence[name], choice)
            choices[name] = choice
        return choices

    def _choose(
        self, parsers: Sequence[ValueParser], agreed: set[str], commas: bool
    ) -> InferredType:
        if not parsers or isinstance(parsers[0], IpAddressParser):
            return InferredType(None)
        best, styles = parsers[0], _styles(parsers)
        # 555 123 456 is more often a phone number, so only a fraction shows that spaces group.
        if isinstance(best, IntegerParser) and best.thousands == " " and " " not in agreed:
            return InferredType(
                None, 'it may hold no numbers. If it does, set `thousands: " "`', True
            )
        if len(styles) > 1:
            settled = styles & agreed
            if not settled and commas and (plain := FloatParser(pa.float64())) in parsers:
                remark = "1.234 has a decimal point, as is usual between commas (`thousands`)"
                return InferredType(plain, remark)
            if not settled:
                return InferredType(None, _ambiguity(parsers), ambiguous=True)
            best = next(parser for parser in parsers if _style(parser) in settled)
        return InferredType(best, best.remark)

    def _keep(
        self, kind: pa.DataType, evidence: TypeEvidence, choice: InferredType
    ) -> InferredType:
        if kind == pa.string():
            return InferredType(None)
        style = _style(choice.parser) if choice.parser else None
        if evidence.has_values and choice.parser is None and not choice.ambiguous:
            return choice
        same = (
            r for r in self.candidates(evidence) if r.type == kind and style in (None, _style(r))
        )
        return next((dataclasses.replace(choice, parser=parser) for parser in same), choice)

    def declared(self, name: str, kind: pa.DataType, guessed: ValueParser | None) -> ValueParser:
        """The parser of a declared type, with the marks that the column was seen to have."""
        if pa.types.is_boolean(kind):
            return BooleanParser(kind, declared=True)
        if pa.types.is_temporal(kind):
            if isinstance(guessed, TemporalParser):
                return TemporalParser(kind, guessed.spelling, declared=True)
            spelling = self._spellings()[1] if self._date_order else times.DECLARED_ISO
            return TemporalParser(kind, spelling, declared=True)
        marks: tuple[str, str] = (self._decimal or ".", self._thousands or "")
        if isinstance(guessed, NumberParser):
            marks = (guessed.decimal, guessed.thousands or marks[1])
        if pa.types.is_integer(kind):
            return IntegerParser(kind, *marks, declared=True)
        if pa.types.is_floating(kind):
            return FloatParser(kind, *marks, declared=True)
        if pa.types.is_decimal(kind):
            return DecimalParser(kind, *marks, declared=True)
        raise ConfigError(f"source.dtypes: text cannot be read as {type_name(kind)}, for `{name}`.")


def _matches(pattern: str, text: str) -> bool:
    for space in WIDE_SPACES:
        text = text.replace(space, " ")
    return re.fullmatch(pattern, text) is not None


def _style(parser: ValueParser) -> str | None:
    """The decimal mark or date order that the parser takes for granted, if any."""
    if isinstance(parser, TemporalParser):
        return None if parser.spelling.named_months else parser.spelling.order
    if isinstance(parser, IntegerParser) and parser.thousands not in (".", ","):
        return None
    return parser.decimal if isinstance(parser, NumberParser) else None


def _styles(parsers: Sequence[ValueParser]) -> set[str]:
    """The styles under which a column's values would differ."""
    if not parsers or _style(parsers[0]) in (None, "ymd"):
        return set()
    return {style for parser in parsers if (style := _style(parser))}


def _undisputed(styles: set[str]) -> set[str]:
    return {style for style in styles if _RIVALS.get(style) not in styles}


def _ambiguity(parsers: Sequence[ValueParser]) -> str:
    if isinstance(parsers[0], TemporalParser):
        return "day or month could come first. Set `date_order` to dmy or mdy"
    mark = next(
        r.thousands for r in parsers if isinstance(r, NumberParser) and r.thousands in (".", ",")
    )
    return (
        f"the `{mark}` in a number like 1{mark}234 has two meanings. "
        f'Set `thousands: "{mark}"` or `decimal: "{mark}"`'
    )

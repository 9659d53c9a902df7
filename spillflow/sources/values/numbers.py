"""Parsers of numbers, with either decimal mark and any grouping of digits."""

import re
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.notes import note
from spillflow.backend.parsing import parsing_kernels
from spillflow.core.types import integer_range
from spillflow.sources.convert import convert
from spillflow.sources.values.parser import ValueParser

WIDE_SPACES = ("\u00a0", "\u202f")
HIGHEST_WHOLE_PART = 9 * 10**15 - 1
"""The largest integer that a guessed float takes."""
_NOT_FINITE = r"nan|NaN|NAN|(?:\+|\-)?(?:inf|Inf|INF|infinity|Infinity)"
_SIGN = r"(?:\+|\-)?"
_EXPONENT = f"[eE]{_SIGN}[0-9]{{1,3}}"
_MARK_NAMES = {".": "points", ",": "commas", "'": "apostrophes", " ": "spaces"}


@dataclass(frozen=True)
class NumberParser(ValueParser):
    """What the parsers of numbers share: their marks."""

    decimal: str = "."
    thousands: str = ""
    declared: bool = False

    def _grouped(self, most_groups: int) -> str:
        """An alternative for the whole part of a number, to append to another."""
        if not self.thousands:
            return ""
        mark = r"\." if self.thousands == "." else self.thousands
        return f"|[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}}){{1,{most_groups}}}"

    def _spaced(self, text: Column) -> Column:
        for space in WIDE_SPACES if self.thousands == " " else ():
            text = parsing_kernels(text.backend).replace(text, space, " ")
        return text

    def _plain(self, text: Column) -> Column:
        """The numbers without grouping, and with a decimal point."""
        kernels = parsing_kernels(text.backend)
        if self.thousands:
            text = kernels.replace(self._spaced(text), self.thousands, "")
        return kernels.replace(text, ",", ".") if self.decimal == "," else text

    def fits(self, text: Column) -> Column:
        return super().fits(self._spaced(text))

    @property
    def reads_plain(self) -> bool:
        return pa.types.is_integer(self.type) or (self.decimal == "." and self.thousands != ".")

    @property
    def remark(self) -> str:
        comma = self.decimal == "," and not pa.types.is_integer(self.type)
        marks = ["a decimal comma (`decimal`)"] if comma else []
        if self.thousands:
            marks.append(f"{_MARK_NAMES[self.thousands]} between thousands (`thousands`)")
        return f"numbers with {' and '.join(marks)}" if marks else ""


@dataclass(frozen=True)
class IntegerParser(NumberParser):
    """Whole numbers. Only a declared type takes 007, +7 or 7.0."""

    @property
    def pattern(self) -> str:
        minus = pa.types.is_signed_integer(self.type)
        if self.declared:
            sign = _SIGN if minus else r"\+?"
            return f"{sign}(?:[0-9]+{self._grouped(6)})(?:{re.escape(self.decimal)}0+)?"
        sign = r"\-?" if minus else ""
        return f"{sign}(?:0|[1-9][0-9]*{self._grouped(6)})"

    def _plain(self, text: Column) -> Column:
        text = super()._plain(text)
        if not self.declared:
            return text
        kernels = parsing_kernels(text.backend)
        if not kernels.matches(text, r"\+[0-9]+|(?:\+|\-)?[0-9]+\.0+").sum():
            return text
        return kernels.extract(text, r"\+?(\-?[0-9]+)(?:\.0+)?")[0]

    def fits(self, text: Column) -> Column:
        kernels, spelled = parsing_kernels(text.backend), super().fits(text)
        lowest, highest = (str(abs(end)) for end in integer_range(self.type))
        if (kernels.byte_lengths(text).min_max()[1] or 0) < len(highest):
            return spelled
        plain = self._plain(text.where(spelled))
        digits = kernels.strip(plain, "-0", left_only=True)
        length, negative = kernels.byte_lengths(digits), kernels.matches(plain, r"\-[0-9]+")
        up_to_limit = digits.compare("<=", lowest).where(negative, digits.compare("<=", highest))
        longest = length.compare("==", len(highest))
        return spelled & (length.compare("<", len(highest)) | (longest & up_to_limit))

    def parse(self, text: Column) -> Column:
        return parsing_kernels(text.backend).parse(self._plain(text), self.type)

    def parse_if_plain(self, text: Column) -> Column | None:
        return parsing_kernels(text.backend).plain_integers(text, self.type)


@dataclass(frozen=True)
class FloatParser(NumberParser):
    """Numbers with a fraction or an exponent.

    A guess takes no whole part that a float64 might round, no leading zeros, and no exponent
    that could as well be part of a hex id such as 12e45678.
    """

    @property
    def pattern(self) -> str:
        mark = re.escape(self.decimal)
        two_digits = f"[eE]{_SIGN}0?[0-9]{{1,2}}"
        three_digits = rf"[eE](?:{_SIGN}(?:[12][0-9][0-9]|30[0-8])|\-3[0-2][0-9])"
        extreme = rf"{_SIGN}[1-9](?:{mark}[0-9]+)?{three_digits}"
        if self.declared:
            body = f"(?:(?:[0-9]+{self._grouped(12)})(?:{mark}[0-9]*)?|{mark}[0-9]+)"
            return f"{_SIGN}{body}(?:{two_digits})?|{extreme}|{_NOT_FINITE}"
        whole = f"(?:0|[1-9][0-9]{{0,14}}|[1-8][0-9]{{15}}{self._grouped(4)})"
        forms = [
            rf"\-?{whole}(?:[eE](?:\+|\-)[0-9]{{1,2}})?",
            rf"{_SIGN}{whole}?{mark}[0-9]+(?:{two_digits})?",
            rf"\-?[1-9]{two_digits}",
        ]
        return "|".join([*forms, extreme, _NOT_FINITE])

    def parse(self, text: Column) -> Column:
        values = parsing_kernels(text.backend).parse(self._plain(text), pa.float64())
        return convert(values, self.type)

    def implies(self, other: ValueParser) -> bool:
        return (
            isinstance(other, FloatParser) and other.decimal == self.decimal and not self.thousands
        )


@dataclass(frozen=True)
class DecimalParser(NumberParser):
    """Numbers that a declared decimal type holds without rounding."""

    @property
    def pattern(self) -> str:
        mark = re.escape(self.decimal)
        body = f"(?:(?:[0-9]+{self._grouped(12)})(?:{mark}[0-9]*)?|{mark}[0-9]+)"
        return f"{_SIGN}{body}(?:{_EXPONENT})?"

    def _plain(self, text: Column) -> Column:
        """Also without exponents, which Java and Python write for zero and for tiny values."""
        text, backend = super()._plain(text), text.backend
        scientific = rf"{_SIGN}(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
        chosen = parsing_kernels(backend).matches(text, scientific).fill_null(False)
        if not chosen.sum():
            return text
        if backend.name == "gpu":
            note("Decimals with exponents were written out on the host.")
        coded = text.filter(chosen).to_arrow().combine_chunks().dictionary_encode()
        written = pa.array([format(Decimal(each), "f") for each in coded.dictionary.to_pylist()])
        places = chosen.cast(pa.int32()).cumulative_sum().arithmetic("-", 1)
        return backend.column(written.take(coded.indices)).take(places).where(chosen, text)

    def fits(self, text: Column) -> Column:
        whole, scale = self.type.precision - self.type.scale, self.type.scale
        digits = [f"[0-9]{{0,{count}}}" if count else "" for count in (whole, scale)]
        within = rf"{_SIGN}0{{0,8}}{digits[0]}(?:\.{digits[1]}0*)?"
        return super().fits(text) & parsing_kernels(text.backend).matches(self._plain(text), within)

    def parse(self, text: Column) -> Column:
        kernels = parsing_kernels(text.backend)
        scale = f"[0-9]{{0,{self.type.scale}}}" if self.type.scale else ""
        significant = rf"({_SIGN}[0-9]*(?:\.{scale})?)0*"
        (digits,) = kernels.extract(self._plain(text), significant)
        # With no scale, .0 has no digit left.
        digits = digits.where(~kernels.matches(digits, rf"{_SIGN}\."), "0").with_nulls_of(text)
        return kernels.parse(digits, self.type)

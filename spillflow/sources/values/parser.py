"""Parsers, each of which reads a column of text as values of one type."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.parsing import parsing_kernels

_TRUE, _FALSE = ["true"], ["false"]
_LOOSELY_TRUE, _LOOSELY_FALSE = ["t", "yes", "y", "1"], ["f", "no", "n", "0"]
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})"


@dataclass(frozen=True)
class ValueParser(ABC):
    """Reads text as `type`. An inferred parser is strict, so that ids stay text."""

    type: pa.DataType

    @property
    @abstractmethod
    def pattern(self) -> str:
        """What every value that fits looks like."""

    def fits(self, text: Column) -> Column:
        """Whether each string is a value of the type; null where it is null."""
        return parsing_kernels(text.backend).matches(text, self.pattern)

    @abstractmethod
    def parse(self, text: Column) -> Column:
        """The values of strings that all fit."""

    @property
    def reads_plain(self) -> bool:
        """Whether it takes what `row_parser` takes for its type, and for the same values."""
        return False

    def parse_if_plain(self, text: Column) -> Column | None:
        """The values, if a quick look shows that all strings fit as they are."""
        return None

    def parse_if_all_fit(self, text: Column) -> Column | None:
        """`fits` and `parse`, which some parsers do in one go."""
        return self.parse(text) if all_true(self.fits(text)) else None

    def implies(self, other: "ValueParser") -> bool:
        """Whether whatever fits this parser is known to fit `other`."""
        return False

    @property
    def remark(self) -> str:
        """What is worth telling of this parser, and the option that overrides it."""
        return ""


def all_true(mask: Column) -> bool:
    """Whether every value that is not null is true."""
    return bool(mask.sum() == len(mask) - mask.null_count)


def _spellings(words: list[str]) -> list[str]:
    return sorted({form for word in words for form in (word, word.upper(), word.title())})


@dataclass(frozen=True)
class BooleanParser(ValueParser):
    """`true` and `false`; if declared, also `yes`, `1` and the like."""

    declared: bool = False

    @property
    def pattern(self) -> str:
        loose = _LOOSELY_TRUE + _LOOSELY_FALSE if self.declared else []
        return "|".join(_spellings(_TRUE + _FALSE + loose))

    @property
    def reads_plain(self) -> bool:
        return True

    def parse(self, text: Column) -> Column:
        return text.is_in(pa.array(_spellings(_TRUE + _LOOSELY_TRUE)))


@dataclass(frozen=True)
class IpAddressParser(ValueParser):
    """IPv4 addresses, which stay text although 192.168.100.200 could be a grouped number."""

    @property
    def pattern(self) -> str:
        return r"\.".join([_OCTET] * 4)

    def parse(self, text: Column) -> Column:
        return text

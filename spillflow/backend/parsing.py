"""The few string kernels on which reading text is built, once for both backends."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend.arrays import Transfer
from spillflow.backend.base import Backend
from spillflow.backend.column import Column
from spillflow.backend.device import Device
from spillflow.core.types import integer_range

PLAIN_INTEGER = r"0|\-?[1-9][0-9]{0,14}"
"""Fits every reading of signed numbers, and means the same in each."""


@dataclass(frozen=True)
class Fields:
    """Ranges of uint8 `data`, as `substrings` takes them, each followed by at least one byte.

    One that starts with `quote` also ends with it, and its text lies between the two. Empty text
    is null unless it is kept: `keep_bare` where there are no quotes, `keep_quoted` where there are.
    """

    data: Column
    starts: Column
    stops: Column
    quote: str
    keep_bare: bool
    keep_quoted: bool

    def quoted(self, starts: Column) -> Column:
        """Whether the fields that start at those offsets are in quotes."""
        return self.data.take(starts).compare("==", ord(self.quote))


class ParsingKernels(ABC):
    """Null gives null throughout.

    Patterns keep to what Python, RE2 and cuDF read alike: ASCII literals, escaped punctuation,
    ranges in brackets, groups, `|`, and greedy repeats.
    """

    row_device: Device | None = None
    """Where `row_parser` runs, if it does on this backend."""

    @abstractmethod
    def load(self, size: int, fill: Transfer) -> Column:
        """The bytes that `fill` gives, as uint8. There is at least one."""

    def is_any_of(self, data: Column, wanted: bytes) -> Column:
        """Whether each uint8 is one of a few."""
        return functools.reduce(operator.or_, (data.compare("==", each) for each in wanted))

    @abstractmethod
    def positions(self, mask: Column) -> Column:
        """Where a mask without nulls is true, as int32."""

    @abstractmethod
    def substrings(self, data: Column, starts: Column, stops: Column) -> Column:
        """Strings cut from uint8 `data`. The int32 ranges rise, and do not overlap."""

    def texts(self, fields: Fields, firsts: Column, indices: Sequence[int]) -> Iterator[Column]:
        """For each index, the text of the fields that come so many after those at `firsts`."""
        for index in indices:
            places = firsts.arithmetic("+", index)
            starts, stops = firsts.backend.take([fields.starts, fields.stops], places)
            quoted = fields.quoted(starts) if fields.quote else None
            if quoted is not None:
                margin = quoted.cast(starts.type)
                starts, stops = starts.arithmetic("+", margin), stops.arithmetic("-", margin)
            text = self.substrings(fields.data, starts, stops)
            present = starts.compare("<=" if fields.keep_bare else "<", stops)
            if quoted is not None and fields.keep_quoted != fields.keep_bare:
                present = starts.compare("<=" if fields.keep_quoted else "<", stops).where(
                    quoted, present
                )
            yield text if present.sum() == len(text) else text.where(present)

    def plain_integers(self, text: Column, kind: pa.DataType) -> Column | None:
        """The values, if every string is a `PLAIN_INTEGER` that the integer type `kind` holds."""
        if self.matches(text, PLAIN_INTEGER).sum() < len(text) - text.null_count:
            return None
        values, (lowest, highest) = self.parse(text, pa.int64()), integer_range(kind)
        fits = all(end is None or lowest <= end <= highest for end in values.min_max())
        return values.cast_unchecked(kind) if fits else None

    @abstractmethod
    def plain_times(self, text: Column, kind: pa.DataType) -> Column | None:
        """The values, if all strings are in ISO 8601's full form and the backend is quick at it."""

    @abstractmethod
    def matches(self, text: Column, pattern: str) -> Column:
        """Whether `pattern` matches the whole of each string."""

    @abstractmethod
    def extract(self, text: Column, pattern: str) -> list[Column]:
        """Each group of a whole match; null where there is no match or the group is empty."""

    @abstractmethod
    def strip(self, text: Column, characters: str, left_only: bool = False) -> Column:
        """The strings without those characters at their ends."""

    @abstractmethod
    def replace(self, text: Column, old: str, new: str) -> Column:
        """The strings with each `old` replaced, from left to right."""

    @abstractmethod
    def byte_lengths(self, text: Column) -> Column:
        """Each string's bytes, as int32."""

    @abstractmethod
    def parse(self, text: Column, kind: pa.DataType) -> Column:
        """Integers, decimals or correctly rounded float64 from text that is known to spell them."""

    @abstractmethod
    def reinterpret(self, column: Column, kind: pa.DataType) -> Column:
        """Integers as the dates or times that they count, or strings as binary."""


@functools.cache
def parsing_kernels(backend: Backend) -> ParsingKernels:
    """The kernels for that backend's columns."""
    if backend.name == "gpu":
        from spillflow.backend.gpu.parsing import GpuParsing

        return GpuParsing()
    from spillflow.backend.cpu.parsing import CpuParsing

    return CpuParsing()

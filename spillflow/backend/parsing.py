"""The few string kernels on which reading text is built, once for both backends."""

import functools
from abc import ABC, abstractmethod

import pyarrow as pa

from spillflow.backend.base import Backend
from spillflow.backend.column import Column


class ParsingKernels(ABC):
    """Null gives null throughout.

    Patterns keep to what Python, RE2 and cuDF read alike: ASCII literals, escaped punctuation,
    ranges in brackets, groups, `|`, and greedy repeats.
    """

    @abstractmethod
    def positions(self, mask: Column) -> Column:
        """Where a mask without nulls is true, as int32."""

    @abstractmethod
    def substrings(self, data: Column, starts: Column, stops: Column) -> Column:
        """Strings cut from uint8 `data`. The int32 ranges rise, and do not overlap."""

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

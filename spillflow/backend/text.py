"""The text kernels that each backend supplies."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

from spillflow.backend.column import Column

Side = Literal["left", "right", "both"]
Digest = Literal["md5", "sha1", "sha256"]

INTEGER_PATTERN = r"[-+]?[0-9]+"
FLOAT_PATTERN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


def like_to_regex(pattern: str) -> str:
    """A regex in Python's syntax that finds the strings which `StringKernels.like` accepts."""
    pieces = re.findall(r"\\.|.", pattern, re.DOTALL)
    regex = "".join({"%": ".*", "_": "."}.get(piece) or re.escape(piece[-1]) for piece in pieces)
    return rf"(?s)\A{regex}\Z"


class StringKernels(ABC):
    """Functions of string columns. Null gives null, and positions count code points from 0."""

    @abstractmethod
    def length(self, column: Column) -> Column:
        """Each string's length as int32."""

    @abstractmethod
    def change_case(self, column: Column, upper: bool) -> Column:
        """Upper or lower case, one code point for another."""

    @abstractmethod
    def strip(self, column: Column, characters: str, side: Side) -> Column:
        """Each string without any of `characters`, of which there is at least one, at its ends."""

    @abstractmethod
    def slice(self, column: Column, starts: Column, stops: Column) -> Column:
        """Substrings, for int32 bounds without nulls where `0 <= start <= stop <= length`."""

    def cut(self, column: Column, start: int, stop: int) -> Column:
        """The same substring of each, for `0 <= start <= stop < 2**31`, as far as it reaches."""
        size = self.length(column).fill_null(0)
        return self.slice(column, size.clip(None, start), size.clip(None, stop))

    @abstractmethod
    def concat(self, columns: Sequence[Column]) -> Column:
        """Two or more strings of each row, joined; null if any is."""

    @abstractmethod
    def find(self, column: Column, needle: str) -> Column:
        """The first position of `needle`, which is not empty, as int32; -1 if it is absent."""

    @abstractmethod
    def replace(self, column: Column, old: str, new: str) -> Column:
        """Every `old`, which is not empty, replaced."""

    @abstractmethod
    def like(self, column: Column, pattern: str) -> Column:
        """SQL's LIKE, where a backslash escapes `%`, `_` or itself."""

    @abstractmethod
    def search_re2(self, column: Column, pattern: str) -> Column:
        """Whether RE2 finds the pattern in each string. `Column.search` has Python's syntax."""

    @abstractmethod
    def extract_re2(self, column: Column, pattern: str, group: int) -> Column:
        """That group of RE2's first match, where 0 is the whole. Empty if there is none."""

    @abstractmethod
    def replace_re2(
        self, column: Column, pattern: str, new: Sequence[str | int], every: bool
    ) -> Column:
        """RE2's first match, or every one, replaced by text and up to eight of its groups."""

    def json_scalars(
        self, column: Column, path: Sequence[object], unquoted: bool
    ) -> tuple[Column, Column] | None:
        """The JSON at a path, and a mask of the rows that this left undecided, unless that is all.

        With `unquoted`, a string loses its quotes, and JSON's null is null.
        """
        return None

    @abstractmethod
    def split(self, column: Column, separator: str) -> Column:
        """Lists of the pieces between separators, as Python's `str.split(separator)` gives."""

    @abstractmethod
    def join(self, lists: Column, separator: str) -> Column:
        """The strings of each list, none of which is null, with the separator between them."""

    @abstractmethod
    def digest(self, column: Column, algorithm: Digest) -> Column:
        """The hash of each string or binary value, in lower-case hexadecimal digits."""

    @abstractmethod
    def to_integers(self, column: Column) -> Column:
        """Int64 values; null unless the string matches `INTEGER_PATTERN` and fits."""

    @abstractmethod
    def to_floats(self, column: Column) -> Column:
        """Float64 values; null unless the string matches `FLOAT_PATTERN`."""

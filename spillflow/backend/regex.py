"""Rewrites Python's regular expressions so that another engine finds the same strings.

Engines read `\\d`, `\\w`, `$` and case folding differently. So each single-character item is
expanded to the code points that Python itself accepts, and only constructs on which the engines
agree are kept. Whether a match exists is preserved, and by `for_cudf_in_place` also where it lies.

With `ascii_only` a result is shorter and faster, and right for ASCII text alone.
"""

import functools
import re
import sys
from collections.abc import Iterable
from typing import Any

from spillflow.core.private_api import combine_flags, re_compiler, re_parser

_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_WORD = re_parser.parse(r"\w")[0]


class _UnsupportedError(Exception):
    pass


@functools.lru_cache(maxsize=256)
def for_cudf(pattern: str, ascii_only: bool = False) -> str | None:
    """The pattern for cuDF, or `None` if there is none."""
    return _Cudf(ascii_only).write(pattern)


@functools.lru_cache(maxsize=256)
def for_cudf_in_place(pattern: str, ascii_only: bool = False) -> str | None:
    """A pattern whose matches and groups in cuDF are Python's, or `None` if there is none."""
    if re_parser.parse(pattern).getwidth()[0] == 0:  # Engines go on differently after an empty one.
        return None
    return _CudfInPlace(ascii_only).write(pattern)


@functools.lru_cache(maxsize=256)
def for_re2(pattern: str, ascii_only: bool = False) -> str | None:
    """The pattern for RE2, or `None` if it needs an engine that backtracks."""
    return _Re2(ascii_only).write(pattern)


@functools.lru_cache(maxsize=256)
def for_regex_package(pattern: str) -> str | None:
    """The pattern for the `regex` package, or `None` if its repeats make it too large."""
    return _RegexPackage(ascii_only=False).write(pattern)


@functools.cache
def _alphabet(ascii_only: bool) -> str:
    return "".join(map(chr, range(128 if ascii_only else sys.maxunicode + 1)))


@functools.lru_cache(maxsize=1024)
def _spans(item: Any, flags: int, ascii_only: bool) -> list[tuple[int, int]]:
    """The runs of code points that Python accepts for a single-character item."""
    state = re_parser.State()
    state.flags = flags
    run = (re_parser.MAX_REPEAT, (1, re_parser.MAXREPEAT, re_parser.SubPattern(state, [item])))
    runs = re_compiler.compile(re_parser.SubPattern(state, [run]), flags)
    return [match.span() for match in runs.finditer(_alphabet(ascii_only))]


def python_class(spans: Iterable[tuple[int, int]]) -> str:
    """A class in Python's syntax of the code points from each start up to its stop."""
    ranges = "".join(rf"\U{start:08x}-\U{stop - 1:08x}" for start, stop in spans)
    return f"[{ranges}]" if ranges else rf"[^\x00-\U{sys.maxunicode:08x}]"


class _Re2:
    """Writes what all engines have. The others differ from it."""

    end = r"\z"
    most_items = 1_000_000
    """An engine writes out what is repeated, so `(a{1000}){1000}` takes it a million items."""

    def __init__(self, ascii_only: bool) -> None:
        self._ascii_only = ascii_only
        self._copies, self._items = 1, 0

    def write(self, pattern: str) -> str | None:
        parsed = re_parser.parse(pattern)
        try:
            return self._sequence(parsed, parsed.state.flags, ends=True) or r"\A"
        except _UnsupportedError:
            return None

    def _sequence(self, items: Any, flags: int, ends: bool = False) -> str:
        """`ends` says that nothing in the whole pattern comes after these items."""
        self._items += self._copies * len(items)
        if self._items > self.most_items:
            raise _UnsupportedError
        last = len(items) - 1
        return "".join(self._item(item, flags, ends and i == last) for i, item in enumerate(items))

    def _item(self, item: Any, flags: int, ends: bool) -> str:
        kind, argument = str(item[0]), item[1]
        if kind in _ONE_CHARACTER:
            return self._character(item, flags)
        if kind == "SUBPATTERN":
            number, added, removed, items = argument
            inner = combine_flags(flags, added, removed)
            return self._group(self._sequence(items, inner, ends), captures=number is not None)
        if kind == "BRANCH":
            return self._either([self._sequence(items, flags, ends) for items in argument[1]])
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            return self._repeat(argument, flags, lazy=kind == "MIN_REPEAT")
        if kind == "AT":
            return self._anchor(str(argument), flags, ends)
        raise _UnsupportedError

    def _group(self, inner: str, captures: bool) -> str:
        return f"(?:{inner})" if inner else ""

    def _either(self, branches: list[str]) -> str:
        return f"(?:{'|'.join(branches)})"

    def _repeat(self, repeat: Any, flags: int, lazy: bool) -> str:
        least, most, items = repeat
        outer = self._copies
        self._copies *= self._copies_for(least, most)
        inner = self._sequence(items, flags)
        self._copies = outer
        return f"(?:{inner}){{{least},{'' if most == re_parser.MAXREPEAT else most}}}{'?' * lazy}"

    def _copies_for(self, least: int, most: int) -> int:
        return max(1, least) if most == re_parser.MAXREPEAT else most

    def _anchor(self, name: str, flags: int, ends: bool) -> str:
        by_line = flags & re.MULTILINE
        if name == "AT_BEGINNING_STRING" or (name == "AT_BEGINNING" and not by_line):
            return r"\A"
        if name == "AT_END_STRING":
            return self.end
        if name == "AT_END" and ends and not by_line:
            return rf"\x0a?{self.end}"
        return self._look_around(name, flags)

    def _look_around(self, name: str, flags: int) -> str:
        """An anchor that depends on the characters beside it."""
        if name in ("AT_BEGINNING", "AT_END") and flags & re.MULTILINE:
            return "(?m:^)" if name == "AT_BEGINNING" else "(?m:$)"
        if name == "AT_BOUNDARY" and (self._ascii_only or flags & re.ASCII):
            return r"\b"
        raise _UnsupportedError

    def _character(self, item: Any, flags: int) -> str:
        if str(item[0]) == "LITERAL" and not flags & re.IGNORECASE:
            return self._class([(item[1], item[1] + 1)])
        kind, argument = item
        hashable = kind, tuple(argument) if isinstance(argument, list) else argument
        return self._class(_spans(hashable, flags, self._ascii_only))

    def _class(self, spans: list[tuple[int, int]]) -> str:
        ranges = "".join(rf"\x{{{start:x}}}-\x{{{stop - 1:x}}}" for start, stop in spans)
        return f"[{ranges}]" if ranges else rf"[^\x00-\x{{{sys.maxunicode:x}}}]"


class _Cudf(_Re2):
    """cuDF's engine takes linear time too, but has no empty groups or branches."""

    end = r"\Z"
    most_items = 10_000
    _MOST_REPEATS = 999

    def _either(self, branches: list[str]) -> str:
        written = "|".join(filter(None, branches))
        return f"(?:{written}){'' if all(branches) else '?'}" if written else ""

    def _repeat(self, repeat: Any, flags: int, lazy: bool) -> str:
        least, most, items = repeat
        copies = self._copies_for(least, most)
        if items.getwidth()[0] == 0 or copies > self._MOST_REPEATS:
            raise _UnsupportedError
        return super()._repeat(repeat, flags, lazy=False) if copies else ""

    def _look_around(self, name: str, flags: int) -> str:
        raise _UnsupportedError

    def _class(self, spans: list[tuple[int, int]]) -> str:
        edges = [edge for span in spans for edge in span]
        # cuDF cannot spell NUL, so a set that holds it is written as what it leaves out.
        negated = edges[:1] == [0]
        if negated:
            size = len(_alphabet(self._ascii_only))
            edges = edges[1:-1] if edges[-1] == size else [*edges[1:], size]
        if not edges:
            # Over ASCII text, any one character beyond ASCII stands for the empty set.
            if self._ascii_only:
                return "[^\u00e9]" if negated else "\u00e9"
            if negated:
                return r"(?:[^a]|a)"
            raise _UnsupportedError
        ranges = "".join(
            self._end(start) if stop == start + 1 else f"{self._end(start)}-{self._end(stop - 1)}"
            for start, stop in zip(edges[::2], edges[1::2], strict=True)
        )
        return f"[{'^' if negated else ''}{ranges}]"

    @staticmethod
    def _end(point: int) -> str:
        """One end of a range in a class. cuDF does not decode `\\x41` at the upper end."""
        if 0xD800 <= point <= 0xDFFF:
            raise _UnsupportedError
        return "\\" * (chr(point) in "\\[]^-&~|") + chr(point)


class _CudfInPlace(_Cudf):
    """Keeps which alternative is preferred, and groups that take part in a match exactly once."""

    _is_optional = False

    def _item(self, item: Any, flags: int, ends: bool) -> str:
        outer = self._is_optional
        self._is_optional = outer or str(item[0]) in ("BRANCH", "MAX_REPEAT", "MIN_REPEAT")
        written = super()._item(item, flags, ends=False)
        self._is_optional = outer
        return written

    def _group(self, inner: str, captures: bool) -> str:
        if captures and (self._is_optional or not inner):
            raise _UnsupportedError
        return f"({inner})" if captures else super()._group(inner, captures)

    def _either(self, branches: list[str]) -> str:
        if not all(branches):
            raise _UnsupportedError
        return super()._either(branches)

    def _repeat(self, repeat: Any, flags: int, lazy: bool) -> str:
        least, most, _ = repeat
        if not most:
            raise _UnsupportedError
        return super()._repeat(repeat, flags, lazy) + "?" * (lazy and least != most)


class _RegexPackage(_Re2):
    end = r"\Z"

    def _item(self, item: Any, flags: int, ends: bool) -> str:
        kind, argument = str(item[0]), item[1]
        if kind in ("ASSERT", "ASSERT_NOT"):
            direction, items = argument
            sign = "<" * (direction < 0) + ("=" if kind == "ASSERT" else "!")
            return f"(?{sign}{self._sequence(items, flags)})"
        if kind == "ATOMIC_GROUP":
            return f"(?>{self._sequence(argument, flags)})"
        if kind == "POSSESSIVE_REPEAT":
            return f"(?>{self._repeat(argument, flags, lazy=False)})"
        if kind == "GROUPREF":
            return rf"(?{'i' * bool(flags & re.IGNORECASE)}:\g<{argument}>)"
        if kind == "GROUPREF_EXISTS":
            number, *branches = argument
            return f"(?({number}){'|'.join(self._sequence(b or (), flags) for b in branches)})"
        return "(?!)" if kind == "FAILURE" else super()._item(item, flags, ends)

    def _group(self, inner: str, captures: bool) -> str:
        return f"({inner})" if captures else f"(?:{inner})"

    def _copies_for(self, least: int, most: int) -> int:
        return max(1, least)

    def _look_around(self, name: str, flags: int) -> str:
        if name == "AT_BEGINNING":
            return r"(?<![^\n])"
        if name == "AT_END":
            return r"(?![^\n])" if flags & re.MULTILINE else r"(?=\n?\Z)"
        word = self._character(_WORD, flags & ~re.IGNORECASE)
        boundary = f"(?<!{word})(?={word})|(?<={word})(?!{word})"
        return f"(?:{boundary})" if name == "AT_BOUNDARY" else rf"(?!{boundary}|\A\Z)"

    def _class(self, spans: list[tuple[int, int]]) -> str:
        return python_class(spans)

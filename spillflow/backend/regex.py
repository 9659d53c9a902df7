"""Rewrites Python's regular expressions so that cuDF's engine finds the same strings.

The two engines read `\\d`, `\\w`, `$` and case folding differently. So each single-character item
is expanded to the code points that Python itself accepts, and only constructs on which the
engines agree are kept. Only whether a match exists is preserved, not where it lies.
"""

import functools
import importlib
import re
import sys
from typing import Any

_parser: Any = importlib.import_module("re._parser")
_compiler: Any = importlib.import_module("re._compiler")

_MOST_REPEATS = 999  # cuDF's limit for {n,m}
_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "ANY", "IN")


class _UnsupportedError(Exception):
    pass


@functools.lru_cache(maxsize=256)
def for_cudf(pattern: str, ascii_only: bool = False) -> str | None:
    """The pattern for cuDF, or `None` if there is none.

    With `ascii_only` the result is shorter and faster, and right for ASCII text alone.
    """
    parsed = _parser.parse(pattern)
    try:
        return _Writer(ascii_only).sequence(parsed, parsed.state.flags, ends=True) or r"\A"
    except _UnsupportedError:
        return None


@functools.cache
def _alphabet(ascii_only: bool) -> str:
    return "".join(map(chr, range(128 if ascii_only else sys.maxunicode + 1)))


def _escape(point: int) -> str:
    """One end of a range in a class. cuDF does not decode `\\x41` at the upper end."""
    if 0xD800 <= point <= 0xDFFF or point == 0:
        raise _UnsupportedError
    return "\\" * (chr(point) in "\\[]^-&~|") + chr(point)


class _Writer:
    def __init__(self, ascii_only: bool) -> None:
        self._alphabet = _alphabet(ascii_only)

    def sequence(self, items: Any, flags: int, ends: bool) -> str:
        """`ends` says that nothing in the whole pattern comes after these items."""
        last = len(items) - 1
        return "".join(self._item(item, flags, ends and i == last) for i, item in enumerate(items))

    def _item(self, item: Any, flags: int, ends: bool) -> str:
        kind, argument = str(item[0]), item[1]
        if kind in _ONE_CHARACTER:
            return self._character(item, flags)
        if kind == "SUBPATTERN":
            _, added, removed, items = argument
            inner = self.sequence(items, (flags | added) & ~removed, ends)
            return f"(?:{inner})" if inner else ""
        if kind == "BRANCH":
            branches = [self.sequence(items, flags, ends) for items in argument[1]]
            written = "|".join(filter(None, branches))
            return f"(?:{written}){'' if all(branches) else '?'}" if written else ""
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, items = argument
            return self._repeat(least, most, items, flags)
        if kind == "AT":
            return self._anchor(str(argument), flags, ends)
        raise _UnsupportedError

    def _repeat(self, least: int, most: int, items: Any, flags: int) -> str:
        endless = most == _parser.MAXREPEAT
        if items.getwidth()[0] == 0 or (least if endless else most) > _MOST_REPEATS:
            raise _UnsupportedError
        if most == 0:
            return ""
        inner = self.sequence(items, flags, ends=False)
        return f"(?:{inner}){{{least},{'' if endless else most}}}"

    def _anchor(self, name: str, flags: int, ends: bool) -> str:
        by_line = flags & re.MULTILINE
        if name == "AT_BEGINNING_STRING" or (name == "AT_BEGINNING" and not by_line):
            return r"\A"
        if name == "AT_END_STRING":
            return r"\Z"
        if name == "AT_END" and ends and not by_line:
            return r"\x0a?\Z"
        raise _UnsupportedError

    def _character(self, item: Any, flags: int) -> str:
        state = _parser.State()
        state.flags = flags
        run = (_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, _parser.SubPattern(state, [item])))
        runs = _compiler.compile(_parser.SubPattern(state, [run]), flags).finditer(self._alphabet)
        edges = [edge for match in runs for edge in match.span()]
        # cuDF cannot spell NUL, so a set that holds it is written as what it leaves out.
        negated = edges[:1] == [0]
        if negated:
            size = len(self._alphabet)
            edges = edges[1:-1] if edges[-1] == size else [*edges[1:], size]
        if not edges:
            # Over ASCII text, any one character beyond ASCII stands for the empty set.
            if len(self._alphabet) == 128:
                return "[^\u00e9]" if negated else "\u00e9"
            if negated:
                return r"(?:[^a]|a)"
            raise _UnsupportedError
        ranges = "".join(
            _escape(start) if stop == start + 1 else f"{_escape(start)}-{_escape(stop - 1)}"
            for start, stop in zip(edges[::2], edges[1::2], strict=True)
        )
        return f"[{'^' if negated else ''}{ranges}]"

"""Patterns in the syntax of RE2, which is DuckDB's engine and Arrow's.

Unlike Python's, its `\\d`, `\\w`, `\\s` and `\\b` are ASCII, and its `$` is the very end.
"""

import functools
import itertools
import re
import sys
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.regex import python_class

_TOKEN = re.compile(
    r"""
    (?P<group> \( (?: \?: | \?P?<\w+> | (?!\?) ) )
    | (?P<same> [)|*+?] | \{ (?:0|[1-9][0-9]*) (?: , (?:0|[1-9][0-9]*)? )? \} )
    | (?P<start> \^ | \\A )
    | (?P<end> \$ | \\z )
    | (?P<character>
        \[ \^?+ \]?+ (?: \[:\^?[a-z]+:\] | \\. | [^]\\] )*+ \]
        | \\[pPx] \{ [^}]* \} | \\[pP]. | \\x.. | \\[0-7]{1,3} | \\[^bBCQE] | [^\\(\[] )
    """,
    re.VERBOSE | re.DOTALL,
)
_PART = re.compile(
    r"""
    (?P<group> \( (?: \?P?<\w+> | (?!\?) ) )
    | \\Q .*? (?: \\E | \Z ) | \[ \^?+ \]?+ (?: \[:\^?[a-z]+:\] | \\. | [^]\\] )*+ \] | \\.
    """,
    re.VERBOSE | re.DOTALL,
)
_FLAGS = re.compile(r"(?:\(\?[is]+\))*")


def is_valid(pattern: str) -> bool:
    """Whether RE2 takes the pattern."""
    try:
        pc.match_substring_regex(pa.array([""]), pattern)
    except pa.ArrowInvalid:
        return False
    return True


def required_text(pattern: str) -> str:
    """Text that every match of a valid pattern holds: its longest literal, if it is a plain one."""
    if not re.fullmatch(r"[^^|()\[\]{}\\]*", pattern):
        return ""
    return str(max(re.split(r".[*?]+|[.+$][*?]*", pattern, flags=re.DOTALL), key=len))


def count_groups(pattern: str) -> int:
    """How many groups a valid pattern captures."""
    return sum(bool(part["group"]) for part in _PART.finditer(pattern))


def groups_in(replacement: Sequence[str | int]) -> list[int]:
    """The numbers of the groups that a replacement names, in ascending order."""
    return sorted({part for part in replacement if isinstance(part, int)})


def capturing(pattern: str, groups: Collection[int]) -> str:
    """A valid pattern as one item that captures only those groups, by name. 0 is the whole."""
    numbers = itertools.count()

    def opening() -> str:
        return f"(?P<g{number}>" if (number := next(numbers)) in groups else "(?:"

    def rewritten(part: re.Match[str]) -> str:
        is_open_quote = part[0].startswith(r"\Q") and not part[0].endswith(r"\E")
        return opening() if part["group"] else part[0] + r"\E" * is_open_quote

    return f"{opening()}{_PART.sub(rewritten, pattern)})"


@functools.lru_cache(maxsize=256)
def to_python(pattern: str, ascii_only: bool = False, groups: tuple[int, ...] = ()) -> str | None:
    """A valid pattern in Python's syntax, or `None` if it has more than the common constructs.

    With `ascii_only` the result is right for ASCII text alone. It captures only those `groups`,
    where 0 is the whole.
    """
    flags = match[0] if (match := _FLAGS.match(pattern)) else ""
    written, position, numbers = "", len(flags), itertools.count(1)
    while position < len(pattern):
        if (token := _TOKEN.match(pattern, position)) is None:
            return None
        if token.lastgroup == "character":
            written += _class(flags, token[0], ascii_only)
        elif token.lastgroup == "group":
            written += "(" if token[0] != "(?:" and next(numbers) in groups else "(?:"
        else:
            spellings = {"start": r"(?:\A)", "end": r"(?:\Z)"}
            written += spellings.get(str(token.lastgroup), token[0])
        position = token.end()
    return f"({written})" if 0 in groups else written


@functools.cache
def _alphabet(ascii_only: bool) -> pa.Array:
    points = range(128 if ascii_only else sys.maxunicode + 1)
    return pa.array([chr(point).encode(errors="surrogatepass") for point in points]).view(
        pa.string()
    )


@functools.lru_cache(maxsize=1024)
def _class(flags: str, item: str, ascii_only: bool) -> str:
    """The code points for which RE2 itself finds a single-character item."""
    if len(item) == 1 and item != "." and "i" not in flags:
        return re.escape(item)
    found = pc.match_substring_regex(_alphabet(ascii_only), flags + item)
    edges = np.flatnonzero(np.diff(found.to_numpy(zero_copy_only=False), prepend=0, append=0))
    return python_class(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))

"""Substrings and padding, on which text functions and the formats of times are built."""

import re

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.rows import POSITION
from spillflow.expr.calendar import INT

TO_THE_END = 2**31 - 1
"""A position past the end of any string."""


def broadcast_constant(column: Column, value: str | int) -> Column:
    """A constant, once for each row of `column`."""
    return column.backend.full(value, len(column), pa.string() if isinstance(value, str) else INT)


def lengths(text: Column) -> Column:
    """Each string's length as int64."""
    return text.backend.text.length(text).cast(INT)


def substring(text: Column, start: Column | int, stop: Column | int) -> Column:
    """Substrings between int64 positions from 0, which are held within the string."""
    if isinstance(start, int) and isinstance(stop, int):
        stop = min(max(stop, 0), TO_THE_END)
        return text.backend.text.cut(text, min(max(start, 0), stop), stop)
    size = lengths(text).fill_null(0)
    start, stop = (broadcast_constant(text, n) if isinstance(n, int) else n for n in (start, stop))
    high = stop.fill_null(0).clip(0, None)
    high = high.where(high.compare("<", size), size)
    low = start.fill_null(0).clip(0, None)
    low = low.where(low.compare("<", high), high)
    bounds = low.cast_unchecked(POSITION), high.cast_unchecked(POSITION)
    return text.backend.text.slice(text, *bounds).with_nulls_of(start).with_nulls_of(stop)


def pad(text: Column, width: int, fill: str, left: bool) -> Column:
    """Strings of exactly `width` characters: filled on one side, or cut on the right."""
    filler = substring(
        broadcast_constant(text, fill * width),
        0,
        broadcast_constant(text, width).arithmetic("-", lengths(text)),
    )
    pieces = [filler, substring(text, 0, width)]
    return text.backend.text.concat(pieces if left else pieces[::-1])


def like_literal(text: str) -> str:
    """A LIKE pattern that matches only `text`."""
    return re.sub(r"([%_\\])", r"\\\1", text)

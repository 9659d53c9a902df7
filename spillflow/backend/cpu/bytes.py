"""Work on all the bytes of a string array at once, where Arrow would go string by string."""

from typing import Any

import numpy as np
import pyarrow as pa

_Array = np.ndarray[Any, Any]
_BLOCK = 1 << 18
"""The bytes that are searched in one go, so that they stay in the processor's cache."""


class Bytes:
    """The bytes of strings, end to end, and `edges`, between which each lies.

    A null may have bytes too.
    """

    def __init__(self, values: pa.Array) -> None:
        self.values = values
        _, offsets, data = values.buffers()
        self.edges, self.data = np.zeros(1, np.int32), np.empty(0, np.uint8)
        if len(values):
            edges = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
            self.edges = edges - edges[0] if edges[0] else edges
            self.data = np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]

    @property
    def is_ascii(self) -> bool:
        """Whether each character is one byte."""
        return bool(self.data.max(initial=0) < 0x80)

    def may_start_or_end_with(self, characters: str) -> bool:
        """False if no string does."""
        listed = np.zeros(256, bool)
        listed[list(characters.encode())] = True
        ends = (self.edges[:-1], self.edges[1:] - 1) if len(self.data) else ()
        return any(listed.take(self.data.take(places, mode="clip")).any() for places in ends)

    def have(self, needle: bytes) -> _Array:
        """Whether each string has the needle."""
        last, found = len(needle) - 1, [np.empty(0, np.intp)]
        for start in range(0, len(self.data) - last, _BLOCK):
            block = self.data[start : start + _BLOCK + last]
            hits = block[: len(block) - last] == needle[0]
            hits &= block[last:] == needle[last]
            places = np.flatnonzero(hits)
            for i in range(1, last):
                places = places[block[i:].take(places) == needle[i]]
            found.append(places + start)
        starts = np.concatenate(found).astype(np.int32)
        rows = np.searchsorted(self.edges, starts, side="right") - 1
        has_it = np.zeros(len(self.values), bool)
        has_it[rows[starts + last < self.edges.take(rows + 1)]] = True
        return has_it

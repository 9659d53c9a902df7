"""Finding one key at a time, which the backends' lookups take too long to set out for."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

LARGEST_DICT = 2**18
"""A dict takes over 100 bytes for each key, so more keys than this are sorted and searched."""

Finder = Callable[[Any], int | None]
"""Gives a key's row, or `None`. A compound key is a tuple, and `None` is a key like any other."""


def finder(keys: Sequence[pa.Array]) -> Finder:
    """For distinct keys of integers, floats without NaN, booleans or text."""
    if len(keys) > 1:
        tuples = zip(*(each.to_pylist() for each in keys), strict=True)
        return {key: row for row, key in enumerate(tuples)}.get
    (values,) = keys
    if len(values) <= LARGEST_DICT or pa.types.is_boolean(values.type):
        return {key: row for row, key in enumerate(values.to_pylist())}.get
    order, present = pc.sort_indices(values), len(values) - values.null_count
    rows, ascending = memoryview(order.to_numpy()), values.take(order[:present])
    is_text = pa.types.is_string(values.type)
    searched: Any = _Texts(ascending) if is_text else memoryview(ascending.to_numpy())

    def find(key: Any) -> int | None:
        if key is None:
            return rows[present] if present < len(rows) else None
        key = key.encode() if is_text else key
        place = bisect.bisect_left(searched, key, 0, present)
        return rows[place] if place < present and searched[place] == key else None

    return find


class _Texts:
    """The bytes of each string of an array that is not a slice."""

    def __init__(self, values: pa.Array) -> None:
        _, offsets, data = values.buffers()
        self._offsets = memoryview(offsets)[: 4 * (len(values) + 1)].cast("i")
        self._data: bytes = data.to_pybytes()

    def __getitem__(self, place: int) -> bytes:
        return self._data[self._offsets[place] : self._offsets[place + 1]]

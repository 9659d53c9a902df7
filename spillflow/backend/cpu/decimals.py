"""Decimals as the 128-bit integers that store them, where Arrow has no kernel or a slow one."""

from typing import Any

import numpy as np
import pyarrow as pa

_Array = np.ndarray[Any, Any]


def _words(values: pa.Array, kind: type) -> _Array:
    """A row of little-endian words for each value."""
    count = 16 // np.dtype(kind).itemsize
    found: _Array = np.frombuffer(
        values.buffers()[1], kind, count * len(values), 16 * values.offset
    )
    return found.reshape(-1, count)


def cumulative_sum(values: pa.Array) -> pa.Array:
    """The running total of decimals without nulls, modulo 2^128."""
    if not len(values):
        return values
    words, total = _words(values, np.uint64), np.empty((len(values), 2), np.uint64)
    np.cumsum(words[:, 0], out=total[:, 0])
    carries = total[:, 0] < words[:, 0]
    np.cumsum(words[:, 1] + carries, out=total[:, 1])
    return pa.Array.from_buffers(values.type, len(values), [None, pa.py_buffer(total)])

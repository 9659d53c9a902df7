"""Ordering and counting integer keys with NumPy, whose vectorized sort beats Arrow's hash table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

_Array = np.ndarray[Any, Any]


def _distances(values: _Array, descending: bool) -> tuple[_Array, int]:
    """How far each value is from the first in order, as uint64, and the bits that this takes."""
    lowest, highest = int(values.min()), int(values.max())
    words, first = values.astype(np.uint64), np.uint64((highest if descending else lowest) % 2**64)
    return first - words if descending else words - first, (highest - lowest).bit_length()


def packed_order(keys: Sequence[pa.Array], descending: Sequence[bool]) -> _Array | None:
    """The stable order of integer keys without nulls, if each fits one word with a position."""
    rows = len(keys[0])
    if not rows or any(key.null_count or not pa.types.is_integer(key.type) for key in keys):
        return None
    position_bits, order = (rows - 1).bit_length(), None
    for key, down in zip(keys[::-1], descending[::-1], strict=True):
        words, bits = _distances(key.to_numpy(), down)
        if position_bits + bits > 64:
            return None
        words = words if order is None else words.take(order)
        words <<= np.uint64(position_bits)
        words |= np.arange(rows, dtype=np.uint64)
        words.sort()
        words &= np.uint64(2**position_bits - 1)
        order = words.astype(np.int32) if order is None else order.take(words.view(np.int64))
    return order


def tally(key: pa.Array, weights: pa.Array | None) -> tuple[pa.Array, pa.Array]:
    """The distinct integers, null included, and the rows or the summed int64 weights of each."""
    present = key.drop_null()
    if weights is None:
        values, missing = np.sort(present.to_numpy()), key.null_count
        starts = _starts(values)
        totals = np.diff(starts, append=len(values))
    else:
        order = packed_order([present], [False])
        order = np.argsort(present.to_numpy()) if order is None else order
        own, missing = weights.to_numpy(), 0
        if key.null_count:
            valid = key.is_valid().to_numpy(zero_copy_only=False)
            own, missing = own[valid], own[~valid].sum()
        values = present.to_numpy().take(order)
        starts = _starts(values)
        totals = np.add.reduceat(own.take(order), starts)
    distinct = pa.array(values.take(starts))
    if key.null_count:
        distinct = pa.concat_arrays([distinct, pa.nulls(1, key.type)])
        totals = np.append(totals, missing)
    return distinct, pa.array(totals, pa.int64())


def _starts(ordered: _Array) -> _Array:
    is_first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)

"""Sorting on the CPU."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.cpu.packing import Packing, Words, sort_words

_SAMPLED = 2**12
_DISTINCT_SHARE = 0.97  # as from about 70,000 equally common values


def sort_order(keys: Sequence[pa.Array], descending: Sequence[bool]) -> pa.Array:
    """`Backend.sort_order`."""
    rows, keys = len(keys[0]), [_ranked(key) for key in keys]
    if rows and (order := _packed_order(keys, descending)) is not None:
        return pa.array(order.astype(np.int32))
    arrays, orders = {}, []
    for i, (key, down) in enumerate(zip(keys, descending, strict=True)):
        direction = "descending" if down else "ascending"
        if pa.types.is_floating(key.type):
            # Arrow puts NaN beside the nulls in either direction.
            arrays[f"nan{i}"] = pc.is_nan(key)
            orders.append((f"nan{i}", direction))
        arrays[f"key{i}"] = key
        orders.append((f"key{i}", direction))
    return pc.sort_indices(pa.table(arrays), orders).cast(pa.int32())


def is_mostly_distinct(values: pa.Array | pa.ChunkedArray) -> bool:
    """Whether an even sample shows that a long array has too many values for a dictionary."""
    if len(values) < 8 * _SAMPLED:
        return False
    sample = values.take(np.linspace(0, len(values) - 1, _SAMPLED).astype(np.int64))
    return bool(len(sample.unique()) > _DISTINCT_SHARE * _SAMPLED)


def _ranked(key: pa.Array) -> pa.Array:
    """Text that repeats, as integers that sort alike."""
    if not pa.types.is_string(key.type) or len(key) < _SAMPLED or is_mostly_distinct(key):
        return key
    encoded = key.dictionary_encode()
    return pc.rank(encoded.dictionary).take(encoded.indices)


def _packed_order(keys: Sequence[pa.Array], descending: Sequence[bool]) -> Words | None:
    """As many of the last keys at a time as fit in one word with a position."""
    room = 2 ** (63 - (len(keys[0]) - 1).bit_length())
    own = [Packing.of([key], [down]) for key, down in zip(keys, descending, strict=True)]
    packings = [each for each in own if each is not None and each.size <= room]
    if len(packings) < len(keys):
        return None
    order, stop = None, len(keys)
    while stop:
        start, size = stop, 1
        while start and size * packings[start - 1].size <= room:
            size *= packings[start := start - 1].size
        words = Packing([each.ranges[0] for each in packings[start:stop]], size).pack(
            keys[start:stop]
        )
        step, _ = sort_words(words if order is None else words.take(order), size)
        if step is not None:
            order = step if order is None else order.take(step)
        stop = start
    return np.arange(len(keys[0])) if order is None else order

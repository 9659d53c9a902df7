"""Sorting on the GPU. libcudf sorts a lone column of numbers by radix, and all else by merging."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.column import Column
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.interop import device_type
from spillflow.backend.gpu.kernels import allocate, launch, mask_at, values_at, view_of
from spillflow.backend.gpu.keys import is_text

FEW_ROWS = 2**14
"""Up to here, one call for all keys is faster than radix sorts."""

_POSITION, _WORD = pa.int32(), pa.uint64()
_WORD_BYTES, _MOST_WORDS = 8, 6

_Key = tuple[Column, bool]


def sort_order(keys: Sequence[Column], descending: Sequence[bool]) -> Column:
    """`Backend.sort_order`: a stable pass for each key, the last one first."""
    pairs = list(zip(keys, descending, strict=True))
    if len(keys[0]) <= FEW_ROWS:
        return _sorted_order(pairs)
    *earlier, last = (each for pair in pairs for each in _for_radix(*pair))
    order = _sorted_order([last])
    for key, down in reversed(earlier):
        order = _permuted(order, _sorted_order([(_permuted(key, order), down)]))
    return order


def upper_bound(
    bounds: Sequence[Column], keys: Sequence[Column], descending: Sequence[bool]
) -> Column:
    """`Backend.upper_bound`."""
    tables = (plc.Table(list(map(device_of, each))) for each in (bounds, keys))
    return GpuColumn(plc.search.upper_bound(*tables, *_directions(descending)), _POSITION)


def _directions(descending: Sequence[bool]) -> tuple[list[Any], list[Any]]:
    return (
        [plc.types.Order.DESCENDING if down else plc.types.Order.ASCENDING for down in descending],
        [plc.types.NullOrder.BEFORE if down else plc.types.NullOrder.AFTER for down in descending],
    )


def _sorted_order(keys: Sequence[_Key]) -> Column:
    table = plc.Table([device_of(key) for key, _ in keys])
    order = plc.sorting.stable_sorted_order(table, *_directions([down for _, down in keys]))
    return GpuColumn(order, _POSITION)


def _permuted(column: Column, order: Column) -> Column:
    unchecked = plc.copying.OutOfBoundsPolicy.DONT_CHECK
    taken = plc.copying.gather(plc.Table([device_of(column)]), device_of(order), unchecked)
    return GpuColumn(taken.columns()[0], column.type)


def _for_radix(key: Column, down: bool) -> list[_Key]:
    """Short text becomes a few numbers that sort alike; see `sorting.cu`."""
    text, rows = device_of(key), len(key)
    if not is_text(text) or key.null_count == rows:
        return [(key, down)]
    _, longest = GpuColumn(plc.strings.attributes.count_bytes(text), _POSITION).min_max()
    if (count := longest // _WORD_BYTES + 1) > _MOST_WORDS:
        return [(key, down)]
    size, offsets = rows * _WORD_BYTES, text.child(0)
    words, width = allocate(count * size), np.int32(plc.types.size_of(offsets.type()))
    given = values_at(text), values_at(offsets), width, mask_at(text), np.int64(rows)
    launch("sorting.cu", "to_words", rows, *given, np.int32(count), np.uint64(words.ptr))
    views = (view_of(words, i * size, size) for i in range(count))
    columns = (plc.Column(device_type(_WORD), rows, view, None, 0, 0, []) for view in views)
    nulls_last = [(key.is_null(), False)] if key.null_count else []
    return [*nulls_last, *((GpuColumn(column, _WORD), down) for column in columns)]

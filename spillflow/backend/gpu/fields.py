"""Cutting delimited text into columns in a few launches; see `fields.cu`.

With libcudf's kernels, each column of each block would take a dozen calls.
"""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.column import Column
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.interop import conform, device_type
from spillflow.backend.gpu.kernels import (
    allocate_each,
    by_value,
    empty_column,
    fetch_counters,
    launch,
    mask_at,
    new_counters,
    values_at,
)
from spillflow.backend.parsing import Fields
from spillflow.core.types import integer_range

_MOST_COLUMNS = 64
_CUT, _TARGET = struct.Struct("<QQQQiiii"), struct.Struct("<QQQ")
_BOOL, _INT32, _INT64, _STRING = pa.bool_(), pa.int32(), pa.int64(), pa.string()


def is_any_of(data: Column, wanted: bytes) -> Column:
    """`ParsingKernels.is_any_of`."""
    members = by_value(sum(1 << each for each in set(wanted)).to_bytes(32, "little"))
    size, found = len(data), empty_column(_BOOL, len(data))
    source = values_at(device_of(data)), np.int64(size)
    launch("fields.cu", "is_any_of", -(-size // 4), *source, members, values_at(found))
    return GpuColumn(found, _BOOL).with_nulls_of(data)


def texts(fields: Fields, firsts: Column, indices: Sequence[int]) -> Iterator[Column]:
    """`ParsingKernels.texts` of at least one row."""
    for start in range(0, len(indices), _MOST_COLUMNS):
        yield from _cut(fields, firsts, indices[start : start + _MOST_COLUMNS])


def _cut(fields: Fields, firsts: Column, indices: Sequence[int]) -> list[Column]:
    rows, count = len(firsts), len(indices)
    inputs = (values_at(device_of(c)) for c in (fields.data, fields.starts, fields.stops, firsts))
    quote = ord(fields.quote) if fields.quote else -1
    head = _CUT.pack(*inputs, rows, quote, fields.keep_bare, fields.keep_quoted)
    cut = by_value(head + np.array(indices, np.int32).tobytes(), _CUT.size + 4 * _MOST_COLUMNS)

    sizes, counters = empty_column(_INT32, count * (rows + 1)), new_counters(2 * count)
    outputs = values_at(sizes), np.uint64(counters.ptr)
    launch("fields.cu", "measure", rows + 1, cut, *outputs, copies=count)
    before = plc.reduce.scan(sizes, plc.aggregation.sum(), plc.reduce.ScanType.EXCLUSIVE)
    totals = fetch_counters(counters.ptr, 2 * count)

    columns, targets = list[Column](), b""
    mask_bytes = plc.null_mask.bitmask_allocation_size_bytes(rows)
    for size, nulls in zip(totals[::2], totals[1::2], strict=True):
        offsets, mask, chars = allocate_each([4 * (rows + 1), mask_bytes, size])
        targets += _TARGET.pack(offsets.ptr, mask.ptr, chars.ptr)
        child = plc.Column(device_type(_INT32), rows + 1, offsets, None, 0, 0, [])
        made = plc.Column(
            device_type(_STRING), rows, chars, mask if nulls else None, nulls, 0, [child]
        )
        columns.append(GpuColumn(made, _STRING))
    outputs_each = by_value(targets, _TARGET.size * _MOST_COLUMNS)
    launch("fields.cu", "copy", rows + 1, cut, values_at(before), outputs_each, copies=count)
    return columns


def plain_integers(text: Column, kind: pa.DataType) -> Column | None:
    """`ParsingKernels.plain_integers` of text that has values."""
    device, rows = device_of(text), len(text)
    offsets, values, misfit = (
        conform(device.child(0), _INT32),
        empty_column(_INT64, rows),
        new_counters(1),
    )
    bounds = (np.int64(min(end, integer_range(_INT64)[1])) for end in integer_range(kind))
    inputs = values_at(device), values_at(offsets), mask_at(device), np.int64(rows), *bounds
    launch("fields.cu", "integers", rows, *inputs, values_at(values), np.uint64(misfit.ptr))
    if fetch_counters(misfit.ptr, 1) != [0]:
        return None
    return GpuColumn(values, _INT64).with_nulls_of(text).cast_unchecked(kind)


def plain_times(text: Column, kind: pa.DataType) -> Column | None:
    """`ParsingKernels.plain_times` of text that has values."""
    is_date = pa.types.is_date32(kind)
    if not (is_date or (pa.types.is_timestamp(kind) and kind.unit == "us")):
        return None
    device, rows = device_of(text), len(text)
    offsets, values = conform(device.child(0), _INT32), empty_column(kind, rows)
    form, misfit = map(np.int32, (kind.byte_width, not is_date and bool(kind.tz))), new_counters(1)
    inputs = values_at(device), values_at(offsets), mask_at(device), np.int64(rows), *form
    launch("times.cu", "times", rows, *inputs, values_at(values), np.uint64(misfit.ptr))
    if fetch_counters(misfit.ptr, 1) != [0]:
        return None
    return GpuColumn(values, kind).with_nulls_of(text)

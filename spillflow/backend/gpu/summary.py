"""Summaries of many columns from one kernel launch; see `summary.cu`.

libcudf would take about eight calls for each column, and each call waits for its result.
"""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import rmm

from spillflow.backend.column import Column
from spillflow.backend.gpu.column import device_of
from spillflow.backend.gpu.interop import CUPY_STREAM, STREAM
from spillflow.backend.gpu.kernels import NUMBERS, THREADS_PER_BLOCK, kernel, mask_at, values_at
from spillflow.backend.summary import ColumnSummary, is_measurable

_BLOCKS_PER_COLUMN = 64
_COLUMNS_PER_LAUNCH = 1024
_TOP_BIT = 1 << 63
_SOURCE = struct.Struct("<QQqq")
_TALLY = np.dtype(
    {
        "names": ["size", "mean", "spread", "total", "upper", "lower", "lowest", "highest"],
        "formats": ["i8", "f8", "f8", "f8", "i8", "i8", "u8", "u8"],
    }
)


def summarize(columns: Sequence[Column]) -> list[ColumnSummary]:
    """`Backend.summarize`."""
    summaries = [ColumnSummary(len(column) - column.null_count) for column in columns]
    places = [i for i, each in enumerate(columns) if summaries[i].size and is_measurable(each.type)]
    for start in range(0, len(places), _COLUMNS_PER_LAUNCH):
        batch = places[start : start + _COLUMNS_PER_LAUNCH]
        plain = [_plain(columns[i]) for i in batch]
        kinds = [_kind(column.type) for column in plain]
        for i, summary in zip(batch, _merge(_launch(plain, kinds), kinds), strict=True):
            summaries[i] = summary
    return summaries


def _plain(column: Column) -> Column:
    return column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column


@functools.cache
def _kind(kind: pa.DataType) -> pa.DataType:
    """The type of number that stores it."""
    if pa.types.is_boolean(kind):
        return pa.uint8()
    return kind if kind in NUMBERS else pa.type_for_alias(f"int{kind.bit_width}")


def _launch(columns: Sequence[Column], kinds: Sequence[pa.DataType]) -> np.ndarray[Any, Any]:
    """A row of tallies for each column."""
    sources = b""
    for column, kind in zip(columns, kinds, strict=True):
        device = device_of(column)
        sources += _SOURCE.pack(
            values_at(device), mask_at(device), len(column), NUMBERS.index(kind)
        )
    # The copy may be asynchronous, so these bytes must live until the stream has been waited for.
    staged = sources + bytes(len(columns) * _BLOCKS_PER_COLUMN * _TALLY.itemsize)
    buffer = rmm.DeviceBuffer.to_device(staged, STREAM)
    kernel("summary.cu", "summarize")(
        (_BLOCKS_PER_COLUMN, len(columns)),
        (THREADS_PER_BLOCK,),
        (np.uint64(buffer.ptr), np.uint64(buffer.ptr + len(sources))),
        stream=CUPY_STREAM,
    )
    copied = buffer.tobytes(STREAM)
    STREAM.synchronize()
    return np.frombuffer(copied, _TALLY, offset=len(sources)).reshape(len(columns), -1)


def _merge(tallies: np.ndarray[Any, Any], kinds: Sequence[pa.DataType]) -> list[ColumnSummary]:
    sizes, means = tallies["size"], tallies["mean"]
    with np.errstate(all="ignore"):
        origins = np.take_along_axis(means, sizes.argmax(1)[:, None], 1)
        gaps = np.where(sizes > 0, means - origins, 0.0)
        drifts = (gaps * sizes).sum(1, keepdims=True) / sizes.sum(1, keepdims=True)
        spreads = (tallies["spread"] + sizes * (gaps - drifts) ** 2).sum(1)
        fields = (
            sizes.sum(1),
            (origins + drifts)[:, 0],
            spreads,
            *(tallies[name].sum(1) for name in ("total", "upper", "lower")),
            tallies["lowest"].min(1),
            tallies["highest"].max(1),
        )
    summaries = []
    for kind, row in zip(kinds, zip(*(f.tolist() for f in fields), strict=True), strict=True):
        size, mean, spread, total, upper, lower, lowest, highest = row
        if not size:
            summaries.append(ColumnSummary())
            continue
        total = total if pa.types.is_floating(kind) else (upper << 32) + lower
        if not (math.isfinite(total) and math.isfinite(mean)):
            mean, spread = total / size, math.nan
        ends = _value(lowest, kind), _value(highest, kind)
        summaries.append(ColumnSummary(size, mean, max(spread, 0.0), total, *ends))
    return summaries


def _value(key: int, kind: pa.DataType) -> int | float:
    if not pa.types.is_floating(kind):
        return key if pa.types.is_unsigned_integer(kind) else key - _TOP_BIT
    bits = key - _TOP_BIT if key & _TOP_BIT else ~key % 2**64
    return float(struct.unpack("<d", struct.pack("<Q", bits))[0]) + 0.0

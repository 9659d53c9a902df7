"""Counting the values of many columns in a few launches; see `keys.cu`.

libcudf's group-by waits for the device several times for each column.
"""

import struct
from collections.abc import Iterator, Sequence

import cupy
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.column import Column
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.interop import CUPY_STREAM, device_type
from spillflow.backend.gpu.kernels import allocate, allocate_each, by_value, fetch_counters, launch
from spillflow.backend.gpu.keys import KEYS, is_text, keys_struct, slots_for

_MOST_COLUMNS = 16
_LOAD = 0.75
_TALLY_BYTES = _COUNT_BYTES = 8
_TOTALS_BYTES = 256
_HEAD, _OUTPUTS = struct.Struct("<QQQ"), struct.Struct("<QQ")
_BATCH_BYTES = _HEAD.size + _MOST_COLUMNS * (KEYS.size + _OUTPUTS.size)
_INT32, _INT64 = pa.int32(), pa.int64()
_runtime = cupy.cuda.runtime


def count_each(columns: Sequence[Column]) -> Iterator[tuple[Column, Column]]:
    """`Backend.count_each` of hashable columns that have values.

    The scratch memory is that of one column's table, or as much as the columns themselves take.
    """
    size = slots_for(max(len(each) - each.null_count for each in columns), _LOAD)
    room = sum(each.nbytes for each in columns) // (size * _TALLY_BYTES)
    step = max(1, min(_MOST_COLUMNS, room))
    scratch = allocate(_TOTALS_BYTES + step * size * _TALLY_BYTES)
    for start in range(0, len(columns), step):
        yield from _count_batch(columns[start : start + step], scratch.ptr, size)


def _count_batch(columns: Sequence[Column], scratch: int, size: int) -> list[tuple[Column, Column]]:
    sources, stream = [device_of(each) for each in columns], CUPY_STREAM.ptr
    head = _HEAD.pack(scratch + _TOTALS_BYTES, scratch, size)

    def run(name: str, threads: int, outputs: Sequence[bytes]) -> None:
        jobs = (keys_struct(keys) + each for keys, each in zip(sources, outputs, strict=True))
        batch = by_value(head + b"".join(jobs), _BATCH_BYTES)
        launch("keys.cu", name, threads, batch, copies=len(sources))

    _runtime.memsetAsync(scratch, 0xFF, _TOTALS_BYTES + len(sources) * size * _TALLY_BYTES, stream)
    run("count", max(map(len, columns)), [bytes(_OUTPUTS.size)] * len(sources))
    totals = fetch_counters(scratch, len(sources))
    made = [_outputs(keys, rows + 1) for keys, rows in zip(sources, totals, strict=True)]
    run("collect", size, [_OUTPUTS.pack(n.data().ptr, keys.data().ptr) for keys, n in made])
    return [
        (GpuColumn(_keys_among(source, distinct), column.type), GpuColumn(counts, _INT64))
        for column, source, (distinct, counts) in zip(columns, sources, made, strict=True)
    ]


def _outputs(keys: plc.Column, rows: int) -> tuple[plc.Column, plc.Column]:
    """Columns for the distinct keys and their counts. One allocation holds both."""
    kind = device_type(_INT32) if is_text(keys) else keys.type()
    distinct, counts = allocate_each([rows * plc.types.size_of(kind), rows * _COUNT_BYTES])
    return (
        plc.Column(kind, rows, distinct, None, 0, 0, []),
        plc.Column(device_type(_INT64), rows, counts, None, 0, 0, []),
    )


def _keys_among(source: plc.Column, distinct: plc.Column) -> plc.Column:
    if not is_text(source):
        return distinct
    unchecked = plc.copying.OutOfBoundsPolicy.DONT_CHECK
    return plc.copying.gather(plc.Table([source]), distinct, unchecked).columns()[0]

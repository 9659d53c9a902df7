"""Frames in one buffer each, for rows that are on their way to another partition.

A shuffle makes thousands of pieces. With buffers for each column, allocating, spilling and
freeing them would take far longer than moving their bytes.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pylibcudf as plc
import rmm
from rmm.pylibrmm.device_buffer import copy_ptr_to_host

from spillflow.backend import get_backend
from spillflow.backend.column import Column
from spillflow.backend.frame import Frame
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.interop import STREAM, synchronize

_Types = Mapping[str, pa.DataType]


class PackedFrame(Frame):
    """`layout` is libcudf's description of `buffer`. Its columns are views, made when asked for."""

    def __init__(self, types: _Types, rows: int, layout: bytes, buffer: Any) -> None:
        self.backend = get_backend("gpu")
        self.types, self.rows, self.layout, self.buffer = types, rows, layout, buffer

    @functools.cached_property
    def columns(self) -> dict[str, Column]:  # type: ignore[override]
        """Views of the buffer."""
        table = plc.contiguous_split.unpack_from_memoryviews(memoryview(self.layout), self.buffer)
        pairs = zip(self.types.items(), table.columns(), strict=True)
        return {name: GpuColumn(device, kind) for (name, kind), device in pairs}

    def __sizeof__(self) -> int:
        return int(self.buffer.size)

    def __reduce__(self) -> tuple[Any, ...]:
        copied = np.empty(self.buffer.size, np.uint8)
        synchronize()
        copy_ptr_to_host(self.buffer.ptr, copied, STREAM)
        synchronize()
        return _restore, (self.types, self.rows, self.layout, copied)


def _restore(types: _Types, rows: int, layout: bytes, copied: Any) -> PackedFrame:
    synchronize()
    buffer = rmm.DeviceBuffer.to_device(copied, STREAM)
    synchronize()
    return PackedFrame(types, rows, layout, plc.gpumemoryview(buffer))


def packed_pieces(frame: Frame, bounds: Sequence[int]) -> Iterator[Frame]:
    """The rows between each two neighbouring bounds."""
    types = {name: column.type for name, column in frame.columns.items()}
    table = plc.Table([device_of(column) for column in frame.columns.values()])
    spans = list(itertools.pairwise(bounds))
    views = plc.copying.slice(table, list(itertools.chain.from_iterable(spans)))
    empty = functools.cache(lambda: frame.take(frame.backend.full(0, 0, pa.int32())))
    for (start, stop), view in zip(spans, views, strict=True):
        if start == stop:
            yield empty()
        else:
            layout, buffer = plc.contiguous_split.pack(view).release()
            yield PackedFrame(types, stop - start, bytes(layout), buffer)

"""Cutting frames of flat columns into pieces of one buffer each, and putting frames together.

A shuffle makes thousands of pieces. With buffers for each column, allocating, spilling and
freeing them would take far longer than moving their bytes.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pylibcudf as plc
import rmm
from rmm.pylibrmm.device_buffer import copy_ptr_to_host

from spillflow.backend import get_backend
from spillflow.backend.column import Column
from spillflow.backend.device import Buffers
from spillflow.backend.frame import Frame
from spillflow.backend.gpu.column import device_of
from spillflow.backend.gpu.interop import STREAM, device_type, synchronize
from spillflow.backend.gpu.kernels import aligned_starts, allocate, mask_at, values_at, view_of
from spillflow.backend.gpu.rows import GpuDevice
from spillflow.backend.segments import TEXT, Extents, Run, SegmentCopy

_DEVICE = GpuDevice()


class PackedColumn(NamedTuple):
    """Where a column's buffers start within its frame's, and their sizes."""

    type: pa.DataType
    starts: Extents
    sizes: Extents
    nulls: int


class PackedFrame(Frame):
    """Its columns are views of `buffer`, which are made when asked for."""

    def __init__(self, layout: Mapping[str, PackedColumn], rows: int, buffer: Any) -> None:
        self.backend = get_backend("gpu")
        self.layout, self.rows, self.buffer = layout, rows, buffer

    @functools.cached_property
    def columns(self) -> dict[str, Column]:  # type: ignore[override]
        """Views of the buffer."""
        return {name: self._view(each) for name, each in self.layout.items()}

    def _view(self, column: PackedColumn) -> Column:
        views = map(functools.partial(view_of, self.buffer), column.starts, column.sizes)
        return _DEVICE.column(column.type, self.rows, column.nulls, Buffers(*views), [])

    @property
    def names(self) -> list[str]:
        return list(self.layout)

    def select(self, names: Iterable[str]) -> Frame:
        return PackedFrame({name: self.layout[name] for name in names}, self.rows, self.buffer)

    def __sizeof__(self) -> int:
        return int(self.buffer.size)

    def __reduce__(self) -> tuple[Any, ...]:
        copied = np.empty(self.buffer.size, np.uint8)
        synchronize()
        copy_ptr_to_host(self.buffer.ptr, copied, STREAM)
        synchronize()
        return _restore, (self.layout, self.rows, copied)


def _restore(layout: Mapping[str, PackedColumn], rows: int, copied: Any) -> PackedFrame:
    synchronize()
    buffer = rmm.DeviceBuffer.to_device(copied, STREAM)
    synchronize()
    return PackedFrame(layout, rows, buffer)


def packed_pieces(frame: Frame, bounds: Sequence[int]) -> Iterator[Frame] | None:
    """The rows between each two neighbouring bounds, of a frame that `is_flat` and has some."""
    if (columns := _addresses(frame, frame.names)) is None:
        return None
    spans, types = list(itertools.pairwise(bounds)), _types(frame)
    runs = [Run(columns, start, stop) for start, stop in spans if start < stop]
    copy = SegmentCopy(_DEVICE, list(map(_width, types)), [[run] for run in runs])
    buffers, starts = zip(*map(_one_buffer, copy.sizes), strict=True)
    nulls = copy.run([_within(*each) for each in zip(buffers, starts, strict=True)])
    layouts = (
        dict(zip(frame.names, map(PackedColumn, types, *described), strict=True))
        for described in zip(starts, copy.sizes, nulls, strict=True)
    )
    filled = map(PackedFrame, layouts, (run.stop - run.start for run in runs), buffers)
    empty = functools.cache(lambda: frame.take(frame.backend.full(0, 0, pa.int32())))
    return (next(filled) if start < stop else empty() for start, stop in spans)


def joined_slices(slices: Sequence[tuple[Frame, int, int]]) -> Frame | None:
    """`Backend.concat_slices` of slices that have rows, unless their text is too large for this."""
    first, runs = slices[0][0], []
    for frame, start, stop in slices:
        if (columns := _addresses(frame, first.names)) is None:
            return None
        runs.append(Run(columns, start, stop))
    types, rows = _types(first), sum(run.stop - run.start for run in runs)
    copy = SegmentCopy(_DEVICE, list(map(_width, types)), [runs])
    if not copy.fits:
        return None
    buffers = [Buffers(*_DEVICE.allocate(sizes)) for sizes in copy.sizes[0]]
    (nulls,) = copy.run([[Extents(*(each.ptr for each in own)) for own in buffers]])
    made = zip(first.names, types, nulls, buffers, strict=True)
    joined = {name: _DEVICE.column(kind, rows, count, own, []) for name, kind, count, own in made}
    return Frame(first.backend, joined, rows)


def is_flat(frame: Frame) -> bool:
    """Whether it has columns, and none of them is nested."""
    return bool(frame.names) and not any(map(pa.types.is_nested, _types(frame)))


def _types(frame: Frame) -> list[pa.DataType]:
    columns = frame.layout if isinstance(frame, PackedFrame) else frame.columns
    return [each.type for each in columns.values()]


@functools.cache
def _width(kind: pa.DataType) -> int:
    stored = device_type(kind)
    return TEXT if stored.id() == plc.TypeId.STRING else int(plc.types.size_of(stored))


def _one_buffer(sizes: Sequence[Extents]) -> tuple[Any, list[Extents]]:
    *starts, total = aligned_starts(itertools.chain.from_iterable(sizes))
    return allocate(total), list(map(Extents, starts[::3], starts[1::3], starts[2::3]))


def _within(buffer: Any, starts: Iterable[Extents]) -> list[Extents]:
    base = buffer.ptr
    return [Extents(base + values, base + mask, base + chars) for values, mask, chars in starts]


def _addresses(frame: Frame, names: Sequence[str]) -> list[Extents] | None:
    """`None` unless all text has int32 offsets."""
    if isinstance(frame, PackedFrame):
        packed = [frame.layout[name] for name in names]
        pairs = zip(packed, _within(frame.buffer, (each.starts for each in packed)), strict=True)
        return [at if column.nulls else Extents(at.values, 0, at.chars) for column, at in pairs]
    found = []
    for device in (device_of(frame[name]) for name in names):
        values, mask = int(values_at(device)), int(mask_at(device))
        if device.type().id() != plc.TypeId.STRING:
            found.append(Extents(values, mask, 0))
        elif device.num_children() and device.child(0).type().id() == plc.TypeId.INT32:
            found.append(Extents(int(values_at(device.child(0))), mask, values))
        else:
            return None
    return found

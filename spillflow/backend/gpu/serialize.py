"""Serializing an object as its device buffers and a pickle of the rest, and rebuilding it."""

import functools
import io
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cudf
import cupy
import pylibcudf as plc
import rmm

from spillflow.backend.gpu.column import GpuColumn
from spillflow.backend.gpu.kernels import view_of
from spillflow.backend.gpu.packed import PackedFrame
from spillflow.memory.driver import SerializedObject
from spillflow.memory.spans import layout_buffers
from spillflow.memory.spillable import SpillableHandle

_Views = Sequence[plc.gpumemoryview]
_Recipe = Callable[[_Views], Any]


class _Pickler(pickle.Pickler):
    """Pickles all but device memory, for which it notes the buffers and a recipe."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.buffers: list[tuple[int, int]] = []
        self.recipes: list[_Recipe] = []
        self.owners: list[Any] = []
        self._seen: dict[int, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(
            value, GpuColumn | PackedFrame | cudf.DataFrame | cupy.ndarray | SpillableHandle
        ):
            return None
        if id(value) not in self._seen:
            self._seen[id(value)] = len(self.recipes)
            self.recipes.append(self._recipe(value))
        return self._seen[id(value)]

    def _add(self, address: int, size: int) -> int:
        self.buffers.append((address, size))
        return len(self.buffers) - 1

    def _recipe(self, value: Any) -> _Recipe:
        if isinstance(value, SpillableHandle):
            return partial(_same, value)
        if isinstance(value, GpuColumn):
            return partial(_typed_column, self._column(value.device), value.type)
        if isinstance(value, PackedFrame):
            index = self._add(value.buffer.ptr, value.buffer.size)
            return partial(_packed, value.layout, value.rows, index)
        if isinstance(value, cupy.ndarray):
            # A strided view is spilled with the whole of its buffer.
            memory = value.data.mem
            start = value.data.ptr - memory.ptr
            index = self._add(memory.ptr, memory.size)
            return partial(_array, index, start, value.shape, value.dtype, value.strides)
        header, frames = value.device_serialize()
        self.owners.append(frames)  # for a sliced frame, these are new copies
        parts = [
            self._add(frame.ptr, frame.size) if on_device else bytes(frame)
            for frame, on_device in zip(frames, header["is-cuda"], strict=True)
        ]
        return partial(_native_frame, header, parts)

    def _column(self, column: plc.Column) -> _Recipe:
        spans = column.data(), column.null_mask()
        data, mask = (None if span is None else self._add(span.ptr, span.size) for span in spans)
        children = [self._column(child) for child in column.children()]
        shape = column.type(), column.size(), column.null_count(), column.offset()
        return partial(_column, *shape, data, mask, children)


def _same(value: Any, _: _Views) -> Any:
    return value


def _column(
    kind: plc.DataType,
    size: int,
    nulls: int,
    offset: int,
    data: int | None,
    mask: int | None,
    children: Sequence[_Recipe],
    views: _Views,
) -> plc.Column:
    spans = (None if i is None or not views[i].size else views[i] for i in (data, mask))
    return plc.Column(kind, size, *spans, nulls, offset, [child(views) for child in children])


def _typed_column(device: _Recipe, kind: Any, views: _Views) -> GpuColumn:
    return GpuColumn(device(views), kind)


def _packed(layout: Any, rows: int, index: int, views: _Views) -> PackedFrame:
    return PackedFrame(layout, rows, views[index])


def _array(index: int, start: int, shape: Any, dtype: Any, strides: Any, views: _Views) -> Any:
    memory = cupy.cuda.UnownedMemory(views[index].ptr, views[index].size, views[index], 0)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, start), strides)


def _native_frame(header: dict[str, Any], parts: Sequence[int | bytes], views: _Views) -> Any:
    frames = [part if isinstance(part, bytes) else views[part] for part in parts]
    return cudf.DataFrame.device_deserialize(header, frames)


class _Unpickler(pickle.Unpickler):
    def __init__(self, skeleton: bytes, recipes: Sequence[_Recipe], views: _Views) -> None:
        super().__init__(io.BytesIO(skeleton))
        self._make = functools.cache(lambda index: recipes[index](views))

    def persistent_load(self, index: int) -> Any:
        return self._make(index)


def _rebuild(
    skeleton: bytes, recipes: Sequence[_Recipe], places: Sequence[tuple[int, int]], buffer: Any
) -> Any:
    views = [view_of(buffer, start, size) for start, size in places]
    return _Unpickler(skeleton, recipes, views).load()


def serialize(value: Any) -> SerializedObject:
    """Copies nothing: the spans point into `value`, which must outlive them."""
    skeleton = io.BytesIO()
    pickler = _Pickler(skeleton)
    pickler.dump(value)
    spans = layout_buffers(pickler.buffers)
    places = [(span.offset, span.size) for span in spans]
    rebuild = partial(_rebuild, skeleton.getvalue(), pickler.recipes, places)
    is_whole = isinstance(value, PackedFrame) and isinstance(value.buffer, rmm.DeviceBuffer)
    return SerializedObject(spans, rebuild, pickler.owners, value.buffer if is_whole else None)

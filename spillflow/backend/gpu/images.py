"""Taking an object apart into its device buffers and the rest, and putting it together again."""

import functools
import io
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cudf
import cupy
import pylibcudf as plc

from spillflow.backend.gpu.column import GpuColumn
from spillflow.memory.driver import Image
from spillflow.memory.kept import Kept
from spillflow.memory.spans import laid_out

_Views = Sequence[plc.gpumemoryview]
_Recipe = Callable[[_Views], Any]


class _Pickler(pickle.Pickler):
    """Pickles all but device memory, for which it notes the buffers and a recipe."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.buffers: list[tuple[int, int]] = []
        self.recipes: list[_Recipe] = []
        self._seen: dict[int, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, GpuColumn | cudf.DataFrame | cupy.ndarray | Kept):
            return None
        if id(value) not in self._seen:
            self._seen[id(value)] = len(self.recipes)
            self.recipes.append(self._recipe(value))
        return self._seen[id(value)]

    def _add(self, address: int, size: int) -> int:
        self.buffers.append((address, size))
        return len(self.buffers) - 1

    def _recipe(self, value: Any) -> _Recipe:
        if isinstance(value, Kept):
            return partial(_same, value)
        if isinstance(value, GpuColumn):
            return partial(_typed_column, self._column(value.device), value.type)
        if isinstance(value, cupy.ndarray):
            # A strided view is spilled with the whole of its buffer.
            memory = value.data.mem
            start = value.data.ptr - memory.ptr
            index = self._add(memory.ptr, memory.size)
            return partial(_array, index, start, value.shape, value.dtype, value.strides)
        header, frames = value.device_serialize()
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
    # An empty buffer has the null address, which a view of no bytes would not.
    spans = (
        None if index is None or not views[index].size else views[index] for index in (data, mask)
    )
    return plc.Column(kind, size, *spans, nulls, offset, [child(views) for child in children])


def _typed_column(device: _Recipe, kind: Any, views: _Views) -> GpuColumn:
    return GpuColumn(device(views), kind)


def _array(index: int, start: int, shape: Any, dtype: Any, strides: Any, views: _Views) -> Any:
    memory = cupy.cuda.UnownedMemory(views[index].ptr, views[index].size, views[index], 0)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, start), strides)


def _native_frame(header: dict[str, Any], parts: Sequence[int | bytes], views: _Views) -> Any:
    import rmm

    def frame(part: int | bytes) -> Any:
        if isinstance(part, bytes):
            return part
        return views[part] if views[part].size else rmm.DeviceBuffer(size=0)

    return cudf.DataFrame.device_deserialize(header, [frame(part) for part in parts])


class _Unpickler(pickle.Unpickler):
    def __init__(self, skeleton: bytes, recipes: Sequence[_Recipe], views: _Views) -> None:
        super().__init__(io.BytesIO(skeleton))
        self._make = functools.cache(lambda index: recipes[index](views))

    def persistent_load(self, index: int) -> Any:
        return self._make(index)


def _rebuild(
    skeleton: bytes, recipes: Sequence[_Recipe], places: Sequence[tuple[int, int]], buffer: Any
) -> Any:
    whole = plc.gpumemoryview(buffer)
    views = [whole.byte_slice(slice(start, start + size)) for start, size in places]
    return _Unpickler(skeleton, recipes, views).load()


def take_apart(value: Any) -> Image:
    """Copies nothing: the spans point into `value`, which must outlive them."""
    skeleton = io.BytesIO()
    pickler = _Pickler(skeleton)
    pickler.dump(value)
    spans = laid_out(pickler.buffers)
    places = [(span.offset, span.size) for span in spans]
    return Image(spans, partial(_rebuild, skeleton.getvalue(), pickler.recipes, places))

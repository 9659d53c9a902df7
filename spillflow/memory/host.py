"""The store on a CPU worker, whose own memory takes the device's place and spills to disk."""

import contextlib
import ctypes
import io
import pickle
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa
from dask.sizeof import sizeof

from spillflow.memory.arena import Slab
from spillflow.memory.driver import MemoryDriver, SerializedObject
from spillflow.memory.spans import Copy, Span, layout_buffers
from spillflow.memory.spillable import SpillableHandle
from spillflow.memory.store import SMALLEST


def release_free_memory() -> None:
    """Has the allocators give back what they keep for reuse, which Dask counts as in use."""
    pa.default_memory_pool().release_unused()
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves buffers and `SpillableHandle`s out of the stream."""

    def __init__(self, file: io.BytesIO, buffers: list[pickle.PickleBuffer]) -> None:
        super().__init__(file, 5, buffer_callback=buffers.append)
        self.handles: list[SpillableHandle] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, SpillableHandle):
            return None
        self.handles.append(value)
        return len(self.handles) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, views: Sequence[Any], handles: Sequence[SpillableHandle]) -> None:
        super().__init__(io.BytesIO(views[0]), buffers=views[1:])
        self._handles = handles

    def persistent_load(self, index: Any) -> SpillableHandle:
        return self._handles[int(index)]


def _rebuild(
    stays: Sequence[bytes], spans: Sequence[Span], handles: Sequence[SpillableHandle], buffer: Any
) -> Any:
    whole = memoryview(buffer).cast("B")
    parts = [whole[span.offset : span.offset + span.size] for span in spans]
    return _Unpickler([*stays, *parts], handles).load()


class HostDriver(MemoryDriver):
    """An object's image is its Arrow and NumPy buffers, behind its pickle if that is large too."""

    def device_bytes(self, value: Any) -> int:
        if callable(getattr(type(value), "frames", None)):
            return sum(frame.__sizeof__() for frame in value.frames())
        return int(sizeof(value)) if hasattr(value, "shape") else 0

    def serialize(self, value: Any) -> SerializedObject:
        stream = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        pickler = _Pickler(stream, buffers)
        pickler.dump(value)
        views, pickled = [buffer.raw() for buffer in buffers], stream.getvalue()
        stays = [pickled] if len(pickled) < SMALLEST and any(views) else []
        views = views if stays else [memoryview(pickled), *views]
        arrays = [np.frombuffer(view, np.uint8) for view in views]
        spans = layout_buffers((array.ctypes.data, array.size) for array in arrays)
        return SerializedObject(spans, partial(_rebuild, stays, spans, pickler.handles), arrays)

    def allocate(self, size: int) -> Slab:
        buffer = pa.allocate_buffer(size)
        return buffer.address, buffer

    def host_memory(self, size: int, pinned: bool) -> Slab:
        return self.allocate(size)

    def lender_memory(self, lender: str, size: int) -> Slab | None:
        return None

    def lender_free(self, lender: str) -> int:
        return 0

    def link_rank(self, lender: str) -> int:
        return 0

    def copy(self, by_path: Mapping[str | None, Iterable[Copy]]) -> None:
        for transfers in by_path.values():
            self.gather(list(transfers))

    def gather(self, transfers: Sequence[Copy]) -> None:
        for target, source, size in transfers:
            ctypes.memmove(target, source, size)

    def synchronize(self) -> None:
        return

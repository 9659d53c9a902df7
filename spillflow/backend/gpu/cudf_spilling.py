"""`spill: cudf`: cuDF's own manager moves tasks' results to the host.

It sees only cuDF's buffers, and cannot move one whose address has been handed out. So a result
is packed into such a buffer, and each task that needs it is given a copy.
"""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import cudf
import rmm
from cudf.core.buffer import as_buffer
from cudf.core.buffer.spill_manager import (
    SpillManager,
    set_global_manager,
    set_spill_on_demand_globally,
)
from dask_cuda.is_spillable_object import is_spillable_object

from spillflow.backend import Frame, FrameContainer, get_backend
from spillflow.backend.gpu.spilling import CudaDriver
from spillflow.memory.metrics import Usage
from spillflow.memory.spans import Copy, image_size

_SHARE_TO_KEEP = 0.75
_NEGLIGIBLE_SHARE = 0.1


class _Entry(NamedTuple):
    buffer: Any
    rebuild: Callable[[Any], Any]


def _lies_in_the_store(value: FrameContainer) -> bool:
    """Whether nearly all of its weight is that of handles, as in a shuffle's bundle of pieces.

    dask-cuda's store must leave it alone: it would fetch each piece, only to spill a second copy.
    """
    outside = sum(frame.__sizeof__() for frame in value.frames())
    return outside < _NEGLIGIBLE_SHARE * value.__sizeof__()


class CudfStore:
    """A `memory.spillable.ForeignStore`. Making it turns cuDF's spilling on in this process."""

    def __init__(self, device_limit: int | None) -> None:
        get_backend("gpu").synchronize()
        self._driver, self._peak = CudaDriver(), 0
        # At most so many bytes are on the device: those that have left since are not taken off.
        self._held, self._counting = 0, threading.Lock()
        # Given the limit, the manager would spill one buffer for each new one, even far below it.
        self._manager, self._limit = SpillManager(statistic_level=1), device_limit
        cudf.set_option("spill", True)
        set_global_manager(self._manager)
        set_spill_on_demand_globally()
        is_spillable_object.register(FrameContainer, _lies_in_the_store)
        # RMM logs every failed allocation as an error, also those that spilling then cures.
        rmm.set_logging_level(rmm.level_enum.critical)

    def takes(self, value: Any) -> bool:
        """Whether it is a frame on the device."""
        is_frame = isinstance(value, Frame | cudf.DataFrame)
        return is_frame and self._driver.device_bytes(value) > 0

    def put(self, value: Any) -> _Entry:
        """Packs the frame into one buffer of cuDF's."""
        image = self._driver.serialize(value)
        address, memory = self._driver.allocate(image_size(image.spans))
        copies = [Copy(address + each.offset, each.address, each.size) for each in image.spans]
        self._driver.copy({None: [each for each in copies if each.size]})
        entry = _Entry(as_buffer(memory), image.rebuild)
        with self._counting:
            self._held += entry.buffer.size
            if self._limit is not None and self._held > self._limit:
                self._make_room(int(_SHARE_TO_KEEP * self._limit))
        return entry

    def _make_room(self, kept: int) -> None:
        """Walks over all buffers, which is too slow to do for each of a shuffle's pieces."""
        buffers = self._manager.buffers()
        self._held = sum(each.size for each in buffers if not each.is_spilled)
        if self._held > kept:
            self._held -= self._manager.spill_device_memory(self._held - kept)
        self._peak = max(self._peak, sum(each.size for each in buffers) - self._held)

    def pin(self, entry: _Entry) -> Any:
        """A copy of the frame, from wherever it lies.

        cuDF drops a buffer's host copy before it allocates the room to fetch it. So it would lose
        the data if memory ran out then.
        """
        address, memory = self._driver.allocate(entry.buffer.size)
        started = time.perf_counter()
        with entry.buffer.owner.lock:
            source, size, place = entry.buffer.memory_info()
            self._driver.copy({None: [Copy(address, source, size)]})
        if place == "cpu":
            self._manager.statistics.log_spill(place, "gpu", size, time.perf_counter() - started)
        return entry.rebuild(memory)

    def unpin(self, entry: _Entry) -> None:
        """The task has a copy, so there is nothing to release."""

    def discard(self, entry: _Entry) -> None:
        """The manager forgets a buffer with the last reference to it."""

    def take_usage(self) -> Usage:
        """cuDF's own statistics, which then start again."""
        totals = self._manager.statistics.spill_totals
        (spilled, going), (fetched, coming) = (
            totals.pop(way, (0, 0)) for way in (("gpu", "cpu"), ("cpu", "gpu"))
        )
        counts = {"bytes_in": spilled, "bytes_out": fetched, "seconds": going + coming}
        counts["peak_bytes"], self._peak = self._peak, 0
        return {"host": counts} if spilled or fetched else {}

"""`spill: cudf`: cuDF's own manager moves tasks' results to the host and back.

It sees only cuDF's buffers, and cannot move one whose address has been handed out. So a result
is packed into such a buffer, and each task that needs it is given a copy.
"""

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
from cudf.core.buffer.spillable_buffer import SpillLock

from spillflow.backend import Frame, get_backend
from spillflow.backend.gpu.spilling import CudaDriver
from spillflow.memory.metrics import Usage
from spillflow.memory.spans import Copy, image_size


class _Entry(NamedTuple):
    buffer: Any
    rebuild: Callable[[Any], Any]


class CudfStore:
    """A `memory.spillable.ForeignStore`. Making it turns cuDF's spilling on in this process."""

    def __init__(self, device_limit: int | None) -> None:
        get_backend("gpu").synchronize()
        self._driver, self._peak = CudaDriver(), 0
        self._manager = SpillManager(device_memory_limit=device_limit, statistic_level=1)
        cudf.set_option("spill", True)
        set_global_manager(self._manager)
        set_spill_on_demand_globally()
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
        spilled = sum(each.size for each in self._manager.buffers() if each.is_spilled)
        self._peak = max(self._peak, spilled)
        return entry

    def pin(self, entry: _Entry) -> Any:
        """A copy of the frame."""
        address, memory = self._driver.allocate(entry.buffer.size)
        lock = SpillLock()  # holds until this returns
        entry.buffer.owner.spill_lock(lock)
        self._driver.copy({None: [Copy(address, entry.buffer.owner.ptr, entry.buffer.size)]})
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

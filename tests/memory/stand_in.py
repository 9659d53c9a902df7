"""A driver whose every memory is the host's, so that the store can be tested without a GPU."""

import ctypes
import io
import pickle

import numpy as np
from dask.sizeof import sizeof

from spillflow.backend import Resident
from spillflow.memory import kept
from spillflow.memory.driver import Driver, Image
from spillflow.memory.plugin import StorePlugin
from spillflow.memory.spans import laid_out
from spillflow.memory.store import TieredStore


class StandIn(Driver):
    """Arrow's and NumPy's buffers play device memory. `free` and `ranks` describe the lenders."""

    def __init__(self):
        self.free, self.ranks, self.paths = {}, {}, []

    def weigh(self, value):
        if isinstance(value, Resident):
            return sum(frame.__sizeof__() for frame in value.frames())
        return sizeof(value) if hasattr(value, "shape") else 0

    def take_apart(self, value):
        handles, buffers, skeleton = [], [], io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, each):
                if isinstance(each, kept.Kept):
                    handles.append(each)
                    return len(handles) - 1
                return None

        Pickler(skeleton, 5, buffer_callback=buffers.append).dump(value)
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        spans = laid_out((array.ctypes.data, array.size) for array in arrays)
        buffers.clear()

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, index):
                return handles[index]

        def rebuild(buffer):
            views = [buffer[span.offset : span.offset + span.size] for span in spans]
            return Unpickler(io.BytesIO(skeleton.getvalue()), buffers=views).load()

        return Image(spans, rebuild, arrays)

    def allocate(self, size):
        array = np.full(size, 0xAB, np.uint8)
        return array.ctypes.data, array

    def host_memory(self, size, pinned):
        return self.allocate(size)

    def lender_memory(self, lender, size):
        return self.allocate(size)

    def lender_free(self, lender):
        return self.free.get(lender, 2**40)

    def link_rank(self, lender):
        return self.ranks.get(lender, 0)

    def copy(self, by_path):
        self.paths.append(set(by_path))
        for transfers in by_path.values():
            self.gather(transfers)

    def gather(self, transfers):
        for target, source, size in transfers:
            ctypes.memmove(target, source, size)

    def synchronize(self):
        return


class StandInPlugin(StorePlugin):
    def make_store(self, folder):
        return TieredStore(StandIn(), self.settings, folder)

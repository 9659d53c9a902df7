"""A driver whose every memory is the host's, so that the store can be tested without a GPU."""

import numpy as np

from spillflow.cluster.stores import StorePlugin
from spillflow.memory.host import HostDriver
from spillflow.memory.store import TieredStore


class StandIn(HostDriver):
    """The CPU workers' driver, with lenders that `free` and `ranks` describe."""

    def __init__(self):
        self.free, self.ranks, self.paths = {}, {}, []

    def allocate(self, size):
        array = np.full(size, 0xAB, np.uint8)
        return array.ctypes.data, array

    def lender_memory(self, lender, size):
        return self.allocate(size)

    def lender_free(self, lender):
        return self.free.get(lender, 2**40)

    def link_rank(self, lender):
        return self.ranks.get(lender, 0)

    def copy(self, by_path):
        self.paths.append(set(by_path))
        super().copy(by_path)


class StandInPlugin(StorePlugin):
    def make_store(self, folder):
        return TieredStore(StandIn(), self.settings, folder)

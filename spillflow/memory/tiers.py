"""The places to which device memory spills: a neighbour GPU, the host, and the disk."""

import contextlib
import ctypes
import errno
import itertools
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import psutil

from spillflow.core.errors import SpillflowError
from spillflow.memory.arena import PAGE, Arena, Slab
from spillflow.memory.driver import MemoryDriver
from spillflow.memory.spans import Span, aligned, copies, image_size, window

_MIB = 2**20
_SLAB = 128 * _MIB
_DISK_CHUNK = 32 * _MIB
_GROWS_UP_TO = 0.7
_SHRINKS_FROM = 0.75


class SpillDiskFullError(SpillflowError):
    """There is nowhere left to spill to."""


@dataclass(frozen=True)
class Block:
    """One image in one tier."""

    tier: "Tier"
    spans: Sequence[Span]


class Tier:
    """Memory that the driver can address. A failed `put` changes nothing.

    `put` and `read` block while bytes move, and may be called from several threads.
    """

    def __init__(
        self, name: str, driver: MemoryDriver, arena: Arena, lender: str | None = None
    ) -> None:
        self.name, self.driver, self.arena, self.lender = name, driver, arena, lender

    def reserve(self, size: int) -> Block | None:
        """An empty block, or `None` if the tier is full."""
        spans = self.arena.allocate(size)
        return None if spans is None else Block(self, spans)

    def write(self, block: Block, sources: Sequence[Span]) -> None:
        """Copies those parts of the image in."""
        self.driver.copy({self.lender: copies(block.spans, sources)})

    def read(self, block: Block, targets: Sequence[Span]) -> None:
        """Copies those parts of the image out."""
        self.driver.copy({None: copies(targets, block.spans)})

    def free(self, block: Block) -> None:
        """Gives the block's space back."""
        self.arena.free(block.spans)


class HostTier(Tier):
    """Host memory, which grows up to `limit` and is then reused.

    Dask counts it as the worker's own, and pauses a worker at 80% of `process_limit`. So it stops
    growing before that, and says when the rest of the process needs it back.
    """

    def __init__(
        self, driver: MemoryDriver, limit: int, pinned: bool, process_limit: int | None
    ) -> None:
        self._pinned, self._process_limit = pinned, process_limit or math.inf
        super().__init__("host", driver, Arena(_SLAB, limit, self._grow))

    def _grow(self, size: int) -> Slab | None:
        if process_memory() + self.arena.growing > self._process_limit * _GROWS_UP_TO:
            return None
        return self.driver.host_memory(size, self._pinned)

    def crowds_process(self) -> bool:
        """Whether it should shrink."""
        return bool(self.arena.size) and process_memory() > self._process_limit * _SHRINKS_FROM


def process_memory() -> int:
    """What Dask measures a worker by."""
    return int(psutil.Process().memory_info().rss)


def pageable_block(driver: MemoryDriver, size: int) -> Block:
    """Host memory outside any limit, which lasts as long as the block."""
    size = aligned(size, PAGE)
    arena = Arena(size, size, lambda whole: driver.host_memory(whole, pinned=False))
    block = Tier("host", driver, arena).reserve(size)
    assert block is not None
    return block


def peer_tier(driver: MemoryDriver, lender: str, limit: int, reserve: int) -> Tier:
    """Another GPU's idle memory, of which `reserve` bytes are always left free."""

    def grow(size: int) -> Slab | None:
        spare = driver.lender_free(lender) - reserve
        return driver.lender_memory(lender, size) if spare >= size else None

    return Tier("peer", driver, Arena(_SLAB, limit, grow), lender)


class DiskTier(Tier):
    """One file without a name, so that nothing is left of it however the process ends.

    Its space goes back to the disk whenever its last block is freed.
    """

    def __init__(self, driver: MemoryDriver, folder: str, limit: int) -> None:
        self.folder = folder
        with tempfile.TemporaryFile(dir=folder) as file:
            self._file = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._file)
        self._slabs = itertools.count()
        self._sizing = threading.Lock()
        super().__init__("disk", driver, Arena(_SLAB, limit, self._grow))

    def _grow(self, size: int) -> Slab:
        return next(self._slabs) * size, None

    def full(self, why: str) -> SpillDiskFullError:
        """The error for when nothing more fits."""
        return SpillDiskFullError(
            f"The spill disk at {self.folder} is full ({why}). Free some space, or change "
            "`cluster.spill_directory`, `disk_spill_limit` or `host_spill_limit`."
        )

    def _chunks(self, spans: Sequence[Span]) -> Iterator[list[Span]]:
        """A host buffer, standing for one stretch of the image after another."""
        start, stop = spans[0].offset, image_size(spans)
        size = max(PAGE, min(_DISK_CHUNK, stop - start))
        address, owner = self.driver.host_memory(size, pinned=False)
        for offset in range(start, stop, size):
            yield [Span(offset, address, min(size, stop - offset))]
        del owner

    def write(self, block: Block, sources: Sequence[Span]) -> None:
        for chunk in self._chunks(sources):
            self.driver.copy({None: copies(chunk, sources)})
            for position, address, size in copies(block.spans, chunk):
                data = _view(address, size)
                try:
                    while data:
                        written = os.pwrite(self._file, data, position)
                        data, position = data[written:], position + written
                except OSError as error:
                    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                        raise self.full(os.strerror(error.errno)) from None
                    raise

    def read(self, block: Block, targets: Sequence[Span]) -> None:
        for chunk in self._chunks(targets):
            for address, position, size in copies(chunk, block.spans):
                os.preadv(self._file, [_view(address, size)], position)
            offset, _, size = chunk[0]
            self.driver.copy({None: copies(window(targets, offset, offset + size), chunk)})

    def reserve(self, size: int) -> Block | None:
        with self._sizing:
            return super().reserve(size)

    def free(self, block: Block) -> None:
        with self._sizing:
            super().free(block)
            if self.arena.release():
                self._slabs = itertools.count()
                with contextlib.suppress(OSError):  # it must not hide why a write failed
                    os.ftruncate(self._file, 0)


def _view(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")

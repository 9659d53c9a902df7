"""Filling one region of a file, while other threads and workers fill theirs."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from spillflow.backend.arrays import Transfer


def is_in_memory(path: Path) -> bool:
    """Whether the path is on a tmpfs, as /dev/shm is."""
    real = path.resolve()
    mounts = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    return next((mounts[each] for each in (real, *real.parents) if each in mounts), "") == "tmpfs"


@contextmanager
def region_writer(path: str, start: int, size: int, mapped: bool) -> Iterator[Transfer]:
    """Gives what saves bytes at an offset from `start`. They are on the disk when the block ends.

    Writes to one file take turns, which limits a file in memory. Through a map they do not, but a
    map is only for such files: over a network, neighbours would overwrite the page they share.
    """
    with open(path, "r+b") as file:

        def write(offset: int, piece: memoryview) -> None:
            file.seek(start + offset)
            file.write(piece)

        yield _through_a_map(file.fileno(), start, size) if mapped and size else write
        # The rename that publishes must not reach the disk before the data does.
        file.flush()
        os.fsync(file.fileno())


def _through_a_map(descriptor: int, start: int, size: int) -> Transfer:
    lead = start % mmap.ALLOCATIONGRANULARITY
    region = mmap.mmap(descriptor, lead + size, offset=start - lead)
    target = np.frombuffer(region, np.uint8, size, lead)

    def copy(offset: int, piece: memoryview) -> None:
        # A full file system is an error here, where in the map it would kill the process.
        os.posix_fallocate(descriptor, start + offset, len(piece))
        np.copyto(target[offset : offset + len(piece)], np.asarray(piece))

    return copy

"""A block's text as UTF-8, in host memory or still in its file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spillflow.backend import Backend, Column
from spillflow.backend.parsing import parsing_kernels
from spillflow.core.errors import InputError
from spillflow.sources.files import wrap_read_errors

BREAKS = b"\n", b"\r"


@dataclass(frozen=True)
class FileRange:
    """Whole lines of a local file. A GPU gets them through pinned memory, with no other copy."""

    path: str
    start: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __bytes__(self) -> bytes:
        with wrap_read_errors(self.path), pa.OSFile(self.path) as file:
            data: bytes = file.read_at(self.size, self.start)
        self._require(len(data) == self.size)
        return data

    def fill(self, offset: int, piece: memoryview) -> None:
        """A `Transfer` of these bytes."""
        with wrap_read_errors(self.path), pa.OSFile(self.path) as file:
            file.seek(self.start + offset)
            self._require(file.readinto(piece) == len(piece))

    def on_device(self) -> Column:
        """These bytes on the GPU."""
        from spillflow.backend.gpu.read import read_bytes

        with wrap_read_errors(self.path):
            try:
                return read_bytes(self.path, self.start, self.size)
            finally:
                self._require(os.path.getsize(self.path) >= self.start + self.size)

    def _require(self, whole: bool) -> None:
        if not whole:
            raise InputError(f"{self.path} changed while it was being read. Run again.")


@dataclass(frozen=True)
class Chunks:
    """Whole lines in the pieces that a stream gave. They are copied once, and without the GIL."""

    pieces: Sequence[memoryview]

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    def __bytes__(self) -> bytes:
        return b"".join(self.pieces)

    def fill(self, offset: int, piece: memoryview) -> None:
        """A `Transfer` of these bytes."""
        target, filled = np.asarray(piece), 0
        for own in within(self.pieces, offset, offset + len(piece)):
            target[filled : (filled := filled + len(own))] = np.asarray(own)


def within(pieces: Sequence[memoryview], start: int, stop: int) -> list[memoryview]:
    """That range of the bytes of pieces that lie end to end."""
    found = []
    for piece in pieces:
        if start < len(piece) and stop > max(start, 0):
            found.append(piece[max(start, 0) : stop])
        start, stop = start - len(piece), stop - len(piece)
    return found


Content = bytes | FileRange | Chunks


def as_column(backend: Backend, data: Content) -> Column:
    """The text as uint8, ending with a line break."""
    if isinstance(data, FileRange) and backend.name == "gpu":
        return data.on_device()
    if not isinstance(data, bytes):
        return parsing_kernels(backend).load(len(data), data.fill)
    if not data.endswith(BREAKS):
        data += b"\n"
    return backend.column(pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)]))

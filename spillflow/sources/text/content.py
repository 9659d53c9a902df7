"""A block's text as UTF-8, in host memory or still in its file."""

from dataclasses import dataclass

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

    def _require(self, whole: bool) -> None:
        if not whole:
            raise InputError(f"{self.path} changed while it was being read. Run again.")


Content = bytes | FileRange


def as_column(backend: Backend, data: Content) -> Column:
    """The text as uint8, ending with a line break."""
    if isinstance(data, FileRange):
        return parsing_kernels(backend).load(len(data), data.fill)
    if not data.endswith(BREAKS):
        data += b"\n"
    return backend.column(pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)]))

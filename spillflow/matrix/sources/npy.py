"""NumPy's npy files."""

import math
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from spillflow.backend.arrays import Array, ArrayBackend, bytes_of
from spillflow.core.errors import InputError
from spillflow.core.urls import display_path
from spillflow.matrix.sources.base import RowSource, as_floats, spec_of
from spillflow.sources import SourceFile
from spillflow.sources.files import Storage, wrap_read_errors

MAGIC = npy_format.MAGIC_PREFIX


class Npy(RowSource):
    """C-ordered floats go from the file straight into the backend's buffers."""

    kind = "npy"

    def __init__(self, file: SourceFile, dtype: str | None, storage: Storage) -> None:
        self._file, self._storage, self._may_round = file, storage, dtype is not None
        with wrap_read_errors(file.path, "an npy file"), storage.open(file.path) as opened:
            old = npy_format.read_magic(opened) == (1, 0)
            header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
            shape, fortran, stored = header(opened)
            self._start: int = opened.tell()
        self.spec = spec_of(shape, stored, dtype, display_path(file.path))
        self._stored: np.dtype[Any] = stored
        self._by_column = fortran and len(shape) == 2
        expected = self._start + math.prod(shape) * stored.itemsize
        if file.size != expected or min(shape, default=0) < 0:
            cause = "truncated" if file.size < expected else "damaged, or holds several arrays"
            raise InputError(
                f"{display_path(file.path)} is {cause}: it has {file.size:,} bytes, and its header "
                f"calls for {expected:,}."
            )

    def read(self, rows: slice, arrays: ArrayBackend) -> Array:
        self._storage.require_unchanged(self._file)
        shape, size = self.shape_of(rows), self._stored.itemsize
        with wrap_read_errors(self._file.path), self._storage.open(self._file.path) as opened:
            if self._by_column:
                host = np.empty(shape[::-1], self._stored)
                for i, column in enumerate(host):
                    start = (i * self.spec.rows + rows.start) * size
                    self._fill(opened, start, 0, bytes_of(column))
                host = host.T
            else:
                fill = partial(self._fill, opened, rows.start * math.prod(shape[1:]) * size)
                if self._stored == self.spec.dtype:
                    return arrays.load(shape, self._stored, fill)
                host = ArrayBackend().load(shape, self._stored, fill)
        return arrays.put(
            as_floats(host, self.spec, self._may_round, display_path(self._file.path))
        )

    def _fill(self, opened: pa.NativeFile, start: int, offset: int, piece: memoryview) -> None:
        opened.seek(self._start + start + offset)
        while len(piece):
            if not (count := opened.readinto(piece)):
                raise InputError(
                    f"{display_path(self._file.path)} changed while it was being read."
                )
            piece = piece[count:]

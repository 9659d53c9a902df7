"""What every source of an array gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from spillflow.backend.arrays import Array, ArrayBackend
from spillflow.core.errors import InputError
from spillflow.engine import Executor
from spillflow.matrix.blocks import BlockedArray, spans
from spillflow.matrix.expression import ArraySpec

LARGEST_EXACT = 2**53


class ArraySource(ABC):
    """An array whose `spec` is known, but for the length of a text table until `open`."""

    spec: ArraySpec
    kind: str

    @property
    def decoded_bytes(self) -> int:
        """About how much memory it would take."""
        return self.spec.nbytes

    def open(self, executor: Executor) -> Sequence[int]:
        """Makes `spec` final, and gives the rows of each input file."""
        return [self.spec.rows]

    @abstractmethod
    def blocks(self, executor: Executor, height: int) -> BlockedArray:
        """Lazy blocks of that height."""


class RowSource(ArraySource):
    """One of which a worker can read any rows by itself."""

    def blocks(self, executor: Executor, height: int) -> BlockedArray:
        readers = [partial(self.read, rows) for rows in spans(self.spec.rows, height)]
        return BlockedArray(self.spec, height, readers)

    @abstractmethod
    def read(self, rows: slice, arrays: ArrayBackend) -> Array:
        """Those rows, in C order."""

    def shape_of(self, rows: slice) -> tuple[int, ...]:
        """The shape of a block."""
        return (rows.stop - rows.start, *self.spec.shape[1:]) if self.spec.shape else ()


def spec_of(
    shape: Sequence[int], stored: np.dtype[Any], wanted: str | None, origin: str
) -> ArraySpec:
    """How an array that is stored so is computed on. Raises `InputError` if it cannot be."""
    if stored.kind not in "fiub" or stored.itemsize > 8:
        raise InputError(
            f"{origin} holds {stored}, but an array has real numbers of up to 64 bits."
        )
    if len(shape) > 2:
        raise InputError(f"{origin} has {len(shape)} dimensions, but an array has at most two.")
    narrow = stored.kind == "f" and stored.itemsize <= 4
    return ArraySpec(tuple(shape), wanted or ("float32" if narrow else "float64"))


def inexact(origin: str, value: int) -> InputError:
    """For an integer that a float would round without having been asked to."""
    return InputError(
        f"{origin} holds {value}, and a float64 cannot hold every integer beyond 2^53. "
        "Set the array's `dtype` to allow rounding."
    )


def as_floats(
    host: np.ndarray[Any, Any], spec: ArraySpec, may_round: bool, origin: str
) -> np.ndarray[Any, Any]:
    """Stored values in C order and in the array's type."""
    if host.dtype.kind in "iu" and host.size and not may_round:
        farthest = max(int(host.min()), int(host.max()), key=abs)
        if abs(farthest) > LARGEST_EXACT:
            raise inexact(origin, farthest)
    try:
        with np.errstate(over="raise"):
            return np.asarray(host, spec.dtype, order="C")
    except FloatingPointError:
        raise InputError(f"{origin} holds a value too large for {spec.dtype}.") from None

"""Dense arrays of floats: NumPy's here, and CuPy's behind the same interface on a GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple

import numpy as np

from spillflow.backend.base import BackendName
from spillflow.backend.frame import Frame

Array = Any
"""A NumPy or CuPy array."""

Transfer = Callable[[int, memoryview], None]
"""Fills, or saves, the bytes of a C-ordered array that start at that offset."""


class Formula(NamedTuple):
    """A ufunc by its NumPy name. An `int` stands for that operand, and a `float` for itself."""

    ufunc: str
    arguments: tuple[Formula | int | float, ...]


class ArrayBackend:
    """All work on arrays belongs inside `working`."""

    xp: ClassVar[Any] = np
    thin: ClassVar[int] = 0
    """A matrix product whose inner dimension is at most this is faster as part of a formula."""

    def working(self) -> AbstractContextManager[Any]:
        """Overflow and 0 / 0 give infinity and NaN without a word, as on a GPU."""
        return np.errstate(all="ignore")

    def repeating(self) -> AbstractContextManager[Any]:
        """Spans many short operations in a row."""
        return nullcontext()

    def load(self, shape: tuple[int, ...], dtype: np.dtype[Any], fill: Transfer) -> Array:
        """A new array, with the bytes that `fill` gives."""
        made = np.empty(shape, dtype)
        fill(0, bytes_of(made))
        return made

    def unload(self, array: Array, save: Transfer) -> None:
        """Hands all of a C-ordered array's bytes to `save`."""
        save(0, bytes_of(array))

    def put(self, host: np.ndarray[Any, Any]) -> Array:
        """A C-ordered NumPy array as one of this backend."""
        return host

    def fetch(self, array: Array) -> np.ndarray[Any, Any]:
        """A C-ordered array of this backend as a NumPy one."""
        return np.asarray(array)

    def from_frame(self, frame: Frame) -> Array:
        """Float columns of one type, without nulls, side by side."""
        return np.column_stack([column.to_arrow().to_numpy() for column in frame.columns.values()])

    def total(self, array: Array, axis: int | None, keep: bool) -> Array:
        """The sum in float64: in float32, it would depend on the height of the blocks."""
        return array.sum(axis, np.float64, keepdims=keep)

    def elementwise(
        self, formula: Formula, operands: Sequence[Array], dtype: np.dtype[Any]
    ) -> Array:
        """The formula over operands that broadcast together, computed in `dtype` throughout."""
        values: list[Any] = [
            self.elementwise(each, operands, dtype)
            if isinstance(each, Formula)
            else (operands[each] if isinstance(each, int) else each)
            for each in formula.arguments
        ]
        shape = np.broadcast_shapes(*map(np.shape, values))
        pairs = zip(formula.arguments, values, strict=True)
        spare = (v for each, v in pairs if isinstance(each, Formula) and v.shape == shape)
        out = next(spare, None)
        out = np.empty(shape, dtype) if out is None else out
        return getattr(np, formula.ufunc)(*values, out=out, dtype=dtype)


def bytes_of(host: np.ndarray[Any, Any]) -> memoryview:
    """The memory of a C-ordered array."""
    return host.reshape(-1).view(np.uint8).data


@functools.cache
def get_array_backend(name: BackendName) -> ArrayBackend:
    """The arrays of that backend. Asking for the GPU's imports CuPy, so only workers do it."""
    if name == "gpu":
        from spillflow.backend.gpu.arrays import GpuArrayBackend

        return GpuArrayBackend()
    return ArrayBackend()

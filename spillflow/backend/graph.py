"""The few kernels on which the graph steps are built, once for both backends."""

import functools
from abc import ABC, abstractmethod
from typing import ClassVar, Literal

from spillflow.backend.base import Backend
from spillflow.backend.column import Column

Fold = Literal["sum", "min"]
"""`sum` is of float64 values, and `min` of int32 ones."""

NO_MINIMUM = 2**31 - 1
"""The `min` of no values."""


class GraphKernels(ABC):
    """No column has nulls. Offsets, positions and vertex numbers are int32."""

    louvain_bytes: ClassVar[int]
    """An allowance for what `louvain` allocates for each vertex, and each direction of an edge."""

    @abstractmethod
    def fold(self, how: Fold, offsets: Column, values: Column, positions: Column | None) -> Column:
        """One result for each run between two offsets of `values`, or of those at `positions`.

        The offsets span all of these. A run's result does not depend on where the run lies.
        """

    @abstractmethod
    def tally(self, positions: Column, size: int) -> Column:
        """How often each number below `size` occurs, as int32."""

    @abstractmethod
    def require_louvain(self) -> None:
        """Raises `ConfigError` unless the library behind `louvain` is installed."""

    @abstractmethod
    def louvain(self, sources: Column, targets: Column, size: int, resolution: float) -> Column:
        """An int32 label for each of `size` vertices, the same within a community.

        There is at least one edge, each is given once in both directions, and none is a loop.
        """


@functools.cache
def graph_kernels(backend: Backend) -> GraphKernels:
    """The kernels for that backend's columns."""
    if backend.name == "gpu":
        from spillflow.backend.gpu.graph import GpuGraphKernels

        return GpuGraphKernels()
    from spillflow.backend.cpu.graph import CpuGraphKernels

    return CpuGraphKernels()

"""The few kernels on which the graph steps are built, once for both backends."""

import functools
import importlib.util
from abc import ABC, abstractmethod
from typing import Literal

from spillflow.backend.base import Backend, BackendName
from spillflow.backend.column import Column
from spillflow.core.errors import ConfigError

Fold = Literal["sum", "min"]
"""`sum` is of float32 or float64 values and gives float64. `min` is of int32 ones."""

NO_MINIMUM = 2**31 - 1
"""The `min` of no values."""

LOUVAIN_BYTES: dict[BackendName, int] = {"cpu": 128, "gpu": 64}
"""An allowance for what `louvain` allocates for each vertex, and each direction of an edge."""


class GraphKernels(ABC):
    """No column has nulls. Offsets, positions and vertex numbers are int32."""

    @abstractmethod
    def fold(self, how: Fold, offsets: Column, values: Column, positions: Column | None) -> Column:
        """One result for each run between two offsets of `values`, or of those at `positions`.

        The offsets span all of these. A run's result does not depend on where the run lies.
        It is fastest if the values that most positions name come first.
        """

    @abstractmethod
    def tally(self, positions: Column, size: int) -> Column:
        """How often each number below `size` occurs, as int32."""

    @abstractmethod
    def louvain(self, sources: Column, targets: Column, size: int, resolution: float) -> Column:
        """An int32 label for each of `size` vertices, the same within a community.

        There is at least one edge, each is given once in both directions, and none is a loop.
        """


def require_louvain(name: BackendName) -> None:
    """Raises unless the library behind that backend's `louvain` is installed. Imports nothing."""
    if name == "cpu" and importlib.util.find_spec("sknetwork") is None:
        raise ConfigError("`louvain` needs scikit-network: pip install scikit-network")
    if name == "gpu" and importlib.util.find_spec("pylibcugraph") is None:
        raise ConfigError(
            "On a GPU, `louvain` needs cuGraph: pip install 'spillflow[cugraph-cu13]' (or -cu12). "
            "Or run on the CPU, with `--gpus 0`."
        )


@functools.cache
def graph_kernels(backend: Backend) -> GraphKernels:
    """The kernels for that backend's columns."""
    if backend.name == "gpu":
        from spillflow.backend.gpu.graph import GpuGraphKernels

        return GpuGraphKernels()
    from spillflow.backend.cpu.graph import CpuGraphKernels

    return CpuGraphKernels()

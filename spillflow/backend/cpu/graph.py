"""Graph kernels on the CPU."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spillflow.backend.column import Column
from spillflow.backend.cpu.column import CpuColumn, values_of
from spillflow.backend.graph import NO_MINIMUM, Fold, GraphKernels

_FOLDS: dict[Fold, tuple[np.ufunc, np.generic]] = {
    "sum": (np.add, np.float64(0)),
    "min": (np.minimum, np.int32(NO_MINIMUM)),
}
# Louvain's result depends on the order in which it visits vertices, so the best of a few is kept.
_LOUVAIN_ORDERS = 3
# The library adds up gains in float32, whose rounding must not pass for progress.
_LEAST_GAIN = 1e-5


def _array(column: Column) -> NDArray[Any]:
    return np.asarray(values_of(column).to_numpy())


class CpuGraphKernels(GraphKernels):
    """NumPy's kernels, and scikit-network's Louvain."""

    def fold(self, how: Fold, offsets: Column, values: Column, positions: Column | None) -> Column:
        function, identity = _FOLDS[how]
        edges, items = _array(offsets), _array(values)
        if positions is not None:
            items = items.take(_array(positions))
        # For an empty run, `reduceat` would give the item that follows it.
        filled = edges[1:] > edges[:-1]
        results = np.full(len(filled), identity)
        results[filled] = function.reduceat(items, edges[:-1][filled])
        return CpuColumn(pa.array(results))

    def tally(self, positions: Column, size: int) -> Column:
        return CpuColumn(pa.array(np.bincount(_array(positions), minlength=size), pa.int32()))

    def louvain(self, sources: Column, targets: Column, size: int, resolution: float) -> Column:
        from scipy.sparse import csr_matrix
        from sknetwork.clustering import Louvain, get_modularity

        ends = _array(targets), _array(sources)
        adjacency = csr_matrix((np.ones(len(sources)), ends), shape=(size, size))
        found = (
            Louvain(
                resolution,
                "newman",
                tol_optimization=_LEAST_GAIN,
                tol_aggregation=_LEAST_GAIN,
                shuffle_nodes=True,
                return_probs=False,
                return_aggregate=False,
                random_state=seed,
            ).fit_predict(adjacency)
            for seed in range(_LOUVAIN_ORDERS)
        )
        best = max(found, key=lambda each: get_modularity(adjacency, each, resolution=resolution))
        return CpuColumn(pa.array(best, pa.int32()))

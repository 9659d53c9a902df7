"""Seeded graphs, and SciPy's answers for them."""

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse import csgraph, linalg


def random_edges(seed, vertices=300, edges=900):
    """Sparse ids of both signs, with hubs, loops, repeats, dangling vertices and small islands."""
    chance = np.random.default_rng(seed)
    ids = chance.choice(10**12, vertices, replace=False) - 10**11
    ends = (chance.random((2, edges)) ** [[2], [5]] * vertices * 0.8).astype(int)
    islands = chance.integers(vertices * 0.8, vertices, (2, vertices // 10))
    hub = np.stack([np.arange(vertices // 2), np.zeros(vertices // 2, int)])
    src, dst = ids[chance.permutation(np.hstack([ends, islands, hub]), axis=1)]
    return pa.table({"src": src, "dst": dst})


class Oracle:
    def __init__(self, edges, directed=True, weights=None):
        ends = np.array([edges["src"].to_pylist(), edges["dst"].to_pylist()])
        self.ids, numbers = np.unique(ends, return_inverse=True)
        shape = (len(self.ids),) * 2
        values = np.ones(ends.shape[1]) if weights is None else weights
        matrix = sparse.csr_array((values, tuple(numbers.reshape(2, -1))), shape)
        if not directed:
            matrix = matrix + matrix.T - sparse.diags_array(matrix.diagonal())
        self.matrix = (matrix > 0).astype(float) if weights is None else matrix

    def pagerank(self, damping=0.85):
        """Solved as a linear system, not by iterating."""
        leaving = self.matrix.sum(axis=1)
        shares = sparse.diags_array(1 / np.where(leaving, leaving, 1)) @ self.matrix
        system = sparse.eye_array(len(self.ids)) - damping * shares.T
        ranks = linalg.spsolve(system.tocsc(), np.ones(len(self.ids)))
        return ranks / ranks.sum()

    def distances(self, start):
        found = csgraph.dijkstra(self.matrix, indices=np.searchsorted(self.ids, start))
        return [int(each) if np.isfinite(each) else None for each in found]

    def components(self):
        _, labels = csgraph.connected_components(self.matrix, directed=False)
        return self.ids[np.unique(labels, return_index=True)[1][labels]].tolist()

    def modularity(self, result):
        """Of the undirected graph without loops."""
        by_id = dict(zip(*result.select(["vertex", "community"]).to_pydict().values(), strict=True))
        labels = np.unique([by_id[each] for each in self.ids.tolist()], return_inverse=True)[1]
        rows, columns = (self.matrix + self.matrix.T).nonzero()
        rows, columns = labels[rows[rows != columns]], labels[columns[rows != columns]]
        return (rows == columns).mean() - ((np.bincount(rows) / len(rows)) ** 2).sum()

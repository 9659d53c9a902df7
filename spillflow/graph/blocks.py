"""A block: the edges that lead to a range of vertices, sorted by target and source."""

import copy
from collections.abc import Iterable

import pyarrow as pa

from spillflow.backend import Column, Frame, FrameContainer
from spillflow.backend.graph import Fold, graph_kernels
from spillflow.backend.rows import POSITION, positions, repeat_rows

_HIGH = 1 << 32
# A hub's edges are folded in pieces, or a few threads of a GPU would get most of the work.
_PIECE = 128


def packed(sources: Column, targets: Column) -> Column:
    """Each edge as one int64, which sorts by target and then by source."""
    high = targets.cast_unchecked(pa.int64()).arithmetic("*", _HIGH)
    return high.arithmetic("+", sources.cast_unchecked(pa.int64()))


def targets_of(edges: Column) -> Column:
    """The targets of `packed` edges."""
    return edges.arithmetic("//", _HIGH).cast_unchecked(POSITION)


def lengths_of(offsets: Column) -> Column:
    """The length of the run between each two offsets."""
    return offsets.slice(1, len(offsets)).arithmetic("-", offsets.slice(0, len(offsets) - 1))


def _offsets(lengths: Column) -> Column:
    backend = lengths.backend
    return backend.concat_columns([backend.full(0, 1, POSITION), lengths]).cumulative_sum()


class EdgeBlock(FrameContainer):
    """The edges into the vertices from `first` on, at four bytes each.

    `sources` are places in the order of the messages. `pieces` cuts them into short runs with one
    target, and `rows` says which pieces are each vertex's. Both are offsets. Neither depends on
    where the block's range starts or stops. Repeated edges stay only if they have `weights`.
    """

    def __init__(self, first: int, stop: int, edges: Column, weights: Column | None) -> None:
        backend = edges.backend
        order = backend.sort_order([edges] if weights is None else [edges, weights])
        edges = edges.take(order)
        self.weights = None if weights is None else weights.take(order)
        del order
        if weights is None and len(edges) > 1:
            later = edges.slice(1, len(edges)).compare("!=", edges.slice(0, len(edges) - 1))
            edges = edges.filter(backend.concat_columns([backend.full(True, 1, later.type), later]))
        self.first = first
        self.sources = edges.arithmetic("%", _HIGH).cast_unchecked(POSITION)
        targets = targets_of(edges).arithmetic("-", first)
        degrees = graph_kernels(backend).tally(targets, stop - first)
        counts = degrees.arithmetic("+", _PIECE - 1).arithmetic("//", _PIECE)
        self.rows = _offsets(counts)
        if len(edges):
            owners, places = repeat_rows(counts)
            left = degrees.take(owners).arithmetic("-", places.arithmetic("*", _PIECE))
            self.pieces = _offsets(left.clip(None, _PIECE))
        else:
            self.pieces = backend.full(0, 1, POSITION)

    def followed_by(self, *later: "EdgeBlock") -> "EdgeBlock":
        """One block of this one and the next ones."""
        whole, blocks, concat = copy.copy(self), (self, *later), self.rows.backend.concat_columns
        whole.sources = concat([each.sources for each in blocks])
        whole.pieces = _offsets(concat([lengths_of(each.pieces) for each in blocks]))
        whole.rows = _offsets(concat([lengths_of(each.rows) for each in blocks]))
        if weights := [each.weights for each in blocks if each.weights is not None]:
            whole.weights = concat(weights)
        return whole

    def frames(self) -> Iterable[Frame]:
        columns = self.sources, self.pieces, self.rows, self.weights
        return [Frame(each.backend, {"": each}) for each in columns if each is not None]

    def pull(self, how: Fold, values: Column) -> Column:
        """For each of the block's vertices, the fold of the values of those that lead to it."""
        kernels = graph_kernels(values.backend)
        if self.weights is None:
            by_piece = kernels.fold(how, self.pieces, values, self.sources)
        else:
            carried = values.take(self.sources).arithmetic("*", self.weights)
            by_piece = kernels.fold(how, self.pieces, carried, None)
        return kernels.fold(how, self.rows, by_piece, None)

    def out_degrees(self, size: int) -> Column:
        """For each of `size` places, the count of its edges here, or the sum of their weights."""
        backend = self.sources.backend
        if self.weights is None or not len(self.sources):
            return graph_kernels(backend).tally(self.sources, size).cast_unchecked(pa.float64())
        weights = self.weights.cast_unchecked(pa.float64())
        sums = backend.aggregate(Frame(backend, {"place": self.sources}), {"sum": (weights, "sum")})
        found = backend.lookup([sums["place"]]).find([positions(backend, size)])
        return sums["sum"].take(found).fill_null(0.0)

    def targets(self) -> Column:
        """Each edge's target."""
        backend = self.rows.backend
        if not len(self.sources):
            return positions(backend, 0)
        owners = backend.numbers.repeat(lengths_of(self.pieces.take(self.rows)))
        return owners.arithmetic("+", self.first)

"""A block: the edges that lead to a range of vertices, sorted and without repeats."""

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
    where the block's range starts or stops.
    """

    def __init__(self, first: int, stop: int, edges: Column) -> None:
        backend = edges.backend
        edges = edges.take(backend.sort_order([edges]))
        if len(edges) > 1:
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

    def frames(self) -> Iterable[Frame]:
        columns = self.sources, self.pieces, self.rows
        return [Frame(column.backend, {"": column}) for column in columns]

    def pull(self, how: Fold, values: Column) -> Column:
        """For each of the block's vertices, the fold of the values of those that lead to it."""
        kernels = graph_kernels(values.backend)
        by_piece = kernels.fold(how, self.pieces, values, self.sources)
        return kernels.fold(how, self.rows, by_piece, None)

    def targets(self) -> Column:
        """Each edge's target."""
        backend = self.rows.backend
        if not len(self.sources):
            return positions(backend, 0)
        owners = backend.numbers.repeat(lengths_of(self.pieces.take(self.rows)))
        return owners.arithmetic("+", self.first)

"""Connected components, by merging whole trees: the rounds grow with the logarithm of the size."""

from functools import partial

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import positions
from spillflow.engine import Task
from spillflow.engine.state import Tables
from spillflow.graph.build import Graph
from spillflow.graph.pregel import VALUE, VertexProgram, VertexState, iterate
from spillflow.graph.vertices import VERTEX

_LABEL = "label"


class _ComponentsProgram(VertexProgram):
    """A vertex's value is its tree's root. A tree joins the lowest root that it has an edge to."""

    how = "min"

    def update(self, vectors: Frame, received: Column) -> tuple[Column, float]:
        roots = vectors[VALUE]
        lower = received.compare("<", roots)
        if not (change := lower.sum()):
            return roots, 0
        roots = lowest_by_label(roots, received.where(lower, roots))
        while (further := roots.take(roots)).compare("!=", roots).sum():
            roots = further
        return roots, change


def lowest_by_label(labels: Column, values: Column) -> Column:
    """For each row, the lowest value among the rows with its label."""
    backend = labels.backend
    lowest = backend.aggregate(Frame(backend, {_LABEL: labels}), {VALUE: (values, "min")})
    return lowest[VALUE].take(backend.lookup([lowest[_LABEL]]).find([labels]))


def connected_components(graph: Graph) -> Task:
    """A task for the lowest id in each vertex's component, as `VALUE`. Edges lead both ways."""
    first = graph.executor.task("start", partial(_start, graph.size))
    state, _ = iterate(graph, _ComponentsProgram(), first, "Merging components")
    return graph.executor.task("components", _named, state, graph.vertices)


def _start(size: int, backend: Backend) -> VertexState:
    return VertexState(Frame(backend, {VALUE: positions(backend, size)}))


def _named(backend: Backend, state: VertexState, vertices: Tables) -> Frame:
    return Frame(backend, {VALUE: vertices[VERTEX][VERTEX].take(state.vectors[VALUE])})

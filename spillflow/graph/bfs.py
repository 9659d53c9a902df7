"""Breadth-first search, one level in each round."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.graph import NO_MINIMUM
from spillflow.core.errors import InputError
from spillflow.engine import Task
from spillflow.engine.state import Tables
from spillflow.graph.build import Graph
from spillflow.graph.pregel import VALUE, VertexProgram, VertexState, iterate
from spillflow.graph.vertices import VERTEX

# So that one more than it is still an int32.
_UNREACHED = NO_MINIMUM - 1


@dataclass(frozen=True)
class _BfsProgram(VertexProgram):
    how = "min"

    max_depth: int | None

    def update(self, vectors: Frame, received: Column) -> tuple[Column, float]:
        offered = received.clip(None, _UNREACHED).arithmetic("+", 1)
        nearer = offered.compare("<", vectors[VALUE])
        return offered.where(nearer, vectors[VALUE]), nearer.sum()

    def is_done(self, rounds: int, change: float) -> bool:
        return not change or rounds == self.max_depth


def bfs(graph: Graph, starts: pa.Array, max_depth: int | None) -> Task:
    """A task for each vertex's distance from the nearest of `starts`, as `VALUE`."""
    first = graph.executor.task("start", partial(_start, starts), graph.vertices)
    state, _ = iterate(graph, _BfsProgram(max_depth), first, "Searching")
    return graph.executor.task("distances", _distances, state)


def _start(starts: pa.Array, backend: Backend, vertices: Tables) -> VertexState:
    ids = vertices[VERTEX][VERTEX]
    chosen = ids.is_in(starts)
    found = set(ids.filter(chosen).to_list())
    for start in starts.to_pylist():
        if start not in found:
            raise InputError(f"`start` is {start!r}, which is no vertex of the graph.")
    distances = backend.full(0, len(ids), pa.int32()).where(chosen, _UNREACHED)
    return VertexState(Frame(backend, {VALUE: distances}))


def _distances(backend: Backend, state: VertexState) -> Frame:
    found = state.vectors[VALUE]
    return Frame(backend, {VALUE: found.cast(pa.int64()).where(found.compare("<", _UNREACHED))})

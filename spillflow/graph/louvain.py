"""Louvain communities, from a library that needs the whole graph on one worker."""

from functools import partial

from dask.utils import format_bytes

from spillflow.backend import Backend, Frame
from spillflow.backend.graph import LOUVAIN_BYTES, graph_kernels, require_louvain
from spillflow.backend.rows import positions
from spillflow.core.errors import InputError
from spillflow.engine import Executor, Task
from spillflow.engine.state import Tables
from spillflow.graph.blocks import EdgeBlock
from spillflow.graph.build import Graph
from spillflow.graph.components import lowest_by_label
from spillflow.graph.pregel import VALUE
from spillflow.graph.senders import SENDER
from spillflow.graph.vertices import VERTEX
from spillflow.memory.pressure import OutOfMemoryError

_MOST_EDGES = 2**31 - 1
# A worker's cache may take under half of its memory, and spills to make way for a task.
_ROOM_PER_CACHE = 2


def require_library(executor: Executor) -> None:
    """Raises if the workers lack the library."""
    executor.compute([executor.task("library", _require_library)], "")


def louvain(graph: Graph, resolution: float) -> Task:
    """A task for the lowest id in each vertex's community, as `VALUE`. Edges lead both ways."""
    executor = graph.executor
    need = (graph.size + graph.edges) * LOUVAIN_BYTES[executor.backend]
    room = _ROOM_PER_CACHE * executor.smallest_cache
    if graph.edges > _MOST_EDGES:
        raise _too_large(graph, f"and takes at most {_MOST_EDGES // 2:,} edges")
    if room and need > room:
        reason = f"where it would take about {format_bytes(need)} of {format_bytes(room)}"
        raise _too_large(graph, reason)
    find = partial(_communities, resolution)
    task = executor.task("louvain", find, graph.vertices, graph.senders, *graph.blocks)
    try:
        return executor.persist([task], "Finding communities")[0]
    except OutOfMemoryError as error:
        raise _too_large(graph, "whose memory ran out") from error


def _too_large(graph: Graph, reason: str) -> InputError:
    return InputError(
        f"The graph, with {graph.size:,} vertices and about {graph.edges // 2:,} edges, is too "
        f"large for `louvain`, which needs all of it on one worker, {reason}. Filter the edges, "
        "or use a worker with more memory. `connected_components` has no such limit."
    )


def _require_library(backend: Backend) -> None:
    require_louvain(backend.name)


def _communities(
    resolution: float, backend: Backend, vertices: Tables, order: Frame, *blocks: EdgeBlock
) -> Frame:
    ids = vertices[VERTEX][VERTEX]
    sources = backend.concat_columns([order[SENDER].take(block.sources) for block in blocks])
    targets = backend.concat_columns([block.targets() for block in blocks])
    sources, targets = backend.filter([sources, targets], sources.compare("!=", targets))
    if len(sources):
        labels = graph_kernels(backend).louvain(sources, targets, len(ids), resolution)
        ids = ids.take(lowest_by_label(labels, positions(backend, len(ids))))
    return Frame(backend, {VALUE: ids})

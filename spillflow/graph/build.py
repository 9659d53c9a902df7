"""From a table of edges to blocks that the workers hold."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.backend.rows import POSITION
from spillflow.engine import Executor, Task
from spillflow.engine.derived import unchanged
from spillflow.engine.exchange import TARGET, exchange
from spillflow.engine.state import Tables
from spillflow.engine.statistics import COUNT, count_values
from spillflow.graph.affinity import WorkerSlots
from spillflow.graph.blocks import EdgeBlock, packed, targets_of
from spillflow.graph.senders import PLACE, places, senders
from spillflow.graph.vertices import (
    EdgeColumns,
    EdgeList,
    count_vertices,
    vertex_index,
    vertex_numbers,
)

_EDGE = "edge"
_WEIGHT = "weight"
# Sorting a block takes several times the eight bytes of a packed edge.
_BYTES_PER_EDGE = 16
_MOST_BLOCK_EDGES = 2**28
_LEAST_EDGES_TO_SHARE = 2**18
_MOST_OFFSET = 2**31 - 1


@dataclass(frozen=True)
class Graph:
    """A graph on the workers.

    `vertices` gives its `vertex_index`, and each of `blocks` an `EdgeBlock`. `senders` gives the
    order of the messages, by whose places blocks know their edges' sources. `size` counts vertices,
    and `edges` those in the blocks, an undirected one in both directions.
    """

    executor: Executor
    slots: WorkerSlots
    vertices: Task
    senders: Task
    blocks: Sequence[Task]
    size: int
    edges: int
    nbytes: int


def build(executor: Executor, edges: EdgeList) -> Graph:
    """Reads the edges twice: for the vertices, and to send each edge to its block."""
    slots, counted = WorkerSlots(executor), count_vertices(executor, edges)
    ends = edges.ends
    choose = partial(_choose_bounds, ends, len(edges.table.parts), len(slots), executor.part_size)
    functions: dict[str, Callable[..., Any]] = {
        "directory": vertex_index,
        "senders": senders,
        "bounds": choose,
    }
    vertices, order, chosen = executor.persist(
        [executor.task(name, each, counted) for name, each in functions.items()], "Finding vertices"
    )
    (bounds,) = executor.compute([chosen], "")
    if not bounds[-1]:
        return Graph(executor, slots, vertices, order, [], 0, 0, 0)
    read = list(dict.fromkeys([*ends.columns, *([ends.weights.name] if ends.weights else [])]))
    placed = executor.task("places", places, order)
    routed = edges.table.map(
        executor, "route", partial(_route, ends, bounds), read, vertices, placed
    )
    blocks = []
    arrivals = exchange(executor, routed, len(bounds) - 1, unchanged)
    for index, (span, arrived) in enumerate(zip(itertools.pairwise(bounds), arrivals, strict=True)):
        with slots.of(index):
            blocks.append(executor.task("block", partial(_block, *span), arrived))
    weights = [executor.task("weigh", _weigh, block) for block in blocks]
    held = executor.persist([*blocks, *weights], "Grouping edges")
    count, nbytes = map(sum, zip(*executor.compute(held[len(blocks) :], ""), strict=True))
    blocks = held[: len(blocks)]
    # Part of a GPU idles while each block's fold ends, so one block is faster than several.
    most = min(executor.cache_size // (2 * _bytes_per_edge(ends)), _MOST_OFFSET)
    if len(slots) == 1 and len(blocks) > 1 and count <= most:
        blocks = executor.persist([executor.task("block", _join, *blocks)], "")
    return Graph(executor, slots, vertices, order, blocks, bounds[-1], count, nbytes)


def _bytes_per_edge(ends: EdgeColumns) -> int:
    return _BYTES_PER_EDGE * (2 if ends.weights else 1)


def _choose_bounds(
    ends: EdgeColumns, parts: int, slots: int, part_size: int, backend: Backend, counted: Frame
) -> list[int]:
    """The vertex numbers at which blocks of about equal size start, and the last one stops."""
    if not counted.rows:
        return [0]
    # Without weights, a partition sends a vertex at most one edge from each other.
    arriving = counted[COUNT] if ends.weights else counted[COUNT].clip(None, counted.rows * parts)
    weights = arriving.arithmetic("+", 1)
    total = weights.sum()
    most = max(1, min(part_size // _bytes_per_edge(ends), _MOST_BLOCK_EDGES))
    count = max(parts, -(-total // most))
    if count > 1 or total >= _LEAST_EDGES_TO_SHARE:
        count = -(-count // slots) * slots
    marks = pa.array([total * i // count for i in range(count)], pa.int64())
    starts = backend.numbers.count_up_to(weights.cumulative_sum(), backend.column(marks))
    return sorted({*starts.to_list(), counted.rows})


def _route(
    ends: EdgeColumns, bounds: Sequence[int], frame: Frame, vertices: Tables, placed: Frame
) -> Frame:
    backend = frame.backend
    sources, targets = (vertex_numbers(vertices, ids) for ids in ends.of(frame))
    edges = Frame(backend, {_EDGE: packed(placed[PLACE].take(sources), targets)})
    if (weights := ends.weights_of(frame)) is not None:
        edges = edges.assign({_WEIGHT: weights})
    if not ends.directed:
        back = edges.assign({_EDGE: packed(placed[PLACE].take(targets), sources)})
        edges = backend.concat([edges, back.filter(sources.compare("!=", targets))])
        del back
    del sources, targets
    if weights is None:
        edges = count_values(edges).select([_EDGE])
    stops = backend.column(pa.array(bounds[1:], POSITION))
    return edges.assign({TARGET: backend.numbers.count_up_to(stops, targets_of(edges[_EDGE]))})


def _block(first: int, stop: int, _: Backend, arrived: Frame) -> EdgeBlock:
    return EdgeBlock(first, stop, arrived[_EDGE], arrived.columns.get(_WEIGHT))


def _join(_: Backend, first: EdgeBlock, *later: EdgeBlock) -> EdgeBlock:
    return first.followed_by(*later)


def _weigh(_: Backend, block: EdgeBlock) -> tuple[int, int]:
    return len(block.sources), block.__sizeof__()

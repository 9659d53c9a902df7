"""PageRank by power iteration."""

from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.core.errors import SpillflowError
from spillflow.engine import Task
from spillflow.graph.blocks import EdgeBlock
from spillflow.graph.build import Graph
from spillflow.graph.pregel import VALUE, VertexProgram, VertexState, iterate
from spillflow.graph.senders import PLACE, places

_DEGREE = "degree"


@dataclass(frozen=True)
class PageRankProgram(VertexProgram):
    """Stops after `max_rounds`, or once all ranks together change by less than a `tolerance`.

    Messages and results are of type `kind`. Between rounds the ranks are float64.
    """

    how = "sum"

    damping: float
    max_rounds: int
    tolerance: float | None
    kind: pa.DataType = field(default_factory=pa.float64)

    def message(self, vectors: Frame) -> Column:
        return vectors[VALUE].arithmetic("/", vectors[_DEGREE]).cast_unchecked(self.kind)

    def update(self, vectors: Frame, received: Column) -> tuple[Column, float]:
        # Ranks add up to 1, so what no edge carried is the jumps' and the dangling vertices' part.
        even_share = (1 - self.damping * received.sum()) / vectors.rows
        ranks = received.arithmetic("*", self.damping).arithmetic("+", even_share)
        if self.tolerance is None:
            return ranks, 0.0
        return ranks, ranks.arithmetic("-", vectors[VALUE]).function("abs").sum()

    def is_done(self, rounds: int, change: float) -> bool:
        return rounds >= self.max_rounds or change < (self.tolerance or 0)


def pagerank(graph: Graph, rule: PageRankProgram) -> Task:
    """A task for each vertex's rank, as `VALUE`."""
    state, status = iterate(graph, rule, uniform_ranks(graph), "PageRank")
    if rule.tolerance is not None and status.change >= rule.tolerance:
        raise SpillflowError(
            f"PageRank did not converge: in iteration {status.rounds:,} the ranks still changed by "
            f"{status.change:.3g}, and `tolerance` is {rule.tolerance:g}. Raise that or "
            "`max_iterations`, or set `iterations`."
        )
    return graph.executor.task("ranks", partial(_ranks, rule.kind), state)


def uniform_ranks(graph: Graph) -> Task:
    """A task for the first state. Each slot adds up its own blocks' edges out of each vertex."""
    executor, sums = graph.executor, dict[int, list[Task]]()
    for index, block in enumerate(graph.blocks):
        slot, count = index % len(graph.slots), partial(_count, graph.size)
        with graph.slots.of(index):
            sums[slot] = [executor.task("degrees", count, block, *sums.get(slot, ()))]
    with graph.slots.of(0):
        return executor.task("start", _start, graph.senders, *(task for (task,) in sums.values()))


def _count(size: int, backend: Backend, block: EdgeBlock, *before: Frame) -> Frame:
    own = Frame(backend, {_DEGREE: block.out_degrees(size)})
    return Frame(backend, {_DEGREE: _total(own, *before)})


def _total(first: Frame, *rest: Frame) -> Column:
    degrees = first[_DEGREE]
    for each in rest:
        degrees = degrees.arithmetic("+", each[_DEGREE])
    return degrees


def _start(backend: Backend, order: Frame, *counts: Frame) -> VertexState:
    degrees = _total(*counts).take(places(backend, order)[PLACE])
    # No edge carries the message of a vertex without any, so any divisor but zero will do.
    degrees = degrees.arithmetic("+", degrees.compare("==", 0.0).cast_unchecked(pa.float64()))
    ranks = backend.full(1 / len(degrees), len(degrees), pa.float64())
    return VertexState(Frame(backend, {VALUE: ranks, _DEGREE: degrees}))


def _ranks(kind: pa.DataType, backend: Backend, state: VertexState) -> Frame:
    return Frame(backend, {VALUE: state.vectors[VALUE].cast_unchecked(kind)})

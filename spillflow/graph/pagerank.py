"""PageRank by power iteration."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.core.errors import InputError, SpillflowError
from spillflow.core.types import type_name
from spillflow.engine import Task
from spillflow.graph.blocks import EdgeBlock
from spillflow.graph.build import Graph
from spillflow.graph.pregel import VALUE, VertexProgram, VertexState, iterate
from spillflow.graph.senders import PLACE, places

_DEGREE = "degree"
_LEAST_RANK = 1e-12  # below any vertex's share of the jumps, at usual dampings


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
        return vectors[VALUE].cast_unchecked(self.kind).arithmetic("/", vectors[_DEGREE])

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
    state, status = iterate(graph, rule, uniform_ranks(graph, rule.kind), "PageRank")
    if rule.tolerance is not None and status.change >= rule.tolerance:
        raise SpillflowError(
            f"PageRank did not converge: in iteration {status.rounds:,} the ranks still changed by "
            f"{status.change:.3g}, and `tolerance` is {rule.tolerance:g}. Raise that or "
            "`max_iterations`, or set `iterations`."
        )
    return graph.executor.task("ranks", partial(_ranks, rule.kind), state)


def uniform_ranks(graph: Graph, kind: pa.DataType) -> Task:
    """A task for the first state. Each slot adds up its own blocks' edges out of each vertex."""
    executor, sums = graph.executor, dict[int, list[Task]]()
    for index, block in enumerate(graph.blocks):
        slot, count = index % len(graph.slots), partial(_count, graph.size)
        with graph.slots.of(index):
            sums[slot] = [executor.task("degrees", count, block, *sums.get(slot, ()))]
    with graph.slots.of(0):
        counts = (task for (task,) in sums.values())
        return executor.task("start", partial(_start, kind), graph.senders, *counts)


def _count(size: int, backend: Backend, block: EdgeBlock, *before: Frame) -> Frame:
    own = Frame(backend, {_DEGREE: block.out_degrees(size)})
    return Frame(backend, {_DEGREE: _total(own, *before)})


def _total(first: Frame, *rest: Frame) -> Column:
    degrees = first[_DEGREE]
    for each in rest:
        degrees = degrees.arithmetic("+", each[_DEGREE])
    return degrees


def _start(kind: pa.DataType, backend: Backend, order: Frame, *counts: Frame) -> VertexState:
    degrees = _total(*counts).take(places(backend, order)[PLACE])
    # No edge carries the message of a vertex without any, so any divisor but zero will do.
    degrees = degrees.arithmetic("+", degrees.compare("==", 0.0).cast_unchecked(pa.float64()))
    _require_divisors(degrees, kind)
    ranks = backend.full(1 / len(degrees), len(degrees), pa.float64())
    return VertexState(Frame(backend, {VALUE: ranks, _DEGREE: degrees.cast_unchecked(kind)}))


def _require_divisors(degrees: Column, kind: pa.DataType) -> None:
    """Raises if a rank that is divided by one of these could leave the range of `kind`."""
    least = float(np.finfo(kind.to_pandas_dtype()).smallest_normal) / _LEAST_RANK
    for degree in degrees.min_max():
        if not least <= degree <= 1 / least:
            raise InputError(
                f"The weights of one vertex's edges add up to {degree:.3g}, and in "
                f"{type_name(kind)} PageRank needs a sum from {least:.0e} to {1 / least:.0e}. "
                "Multiply all weights by one number, which changes no rank."
            )


def _ranks(kind: pa.DataType, backend: Backend, state: VertexState) -> Frame:
    return Frame(backend, {VALUE: state.vectors[VALUE].cast_unchecked(kind)})

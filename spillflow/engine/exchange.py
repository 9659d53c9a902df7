"""Moving rows between partitions. Rows that end up together keep their order."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import POSITION
from spillflow.engine.derived import concat
from spillflow.engine.executor import Executor
from spillflow.engine.reduce import PartialResults, piece
from spillflow.engine.tasks import Task

TARGET = "__spillflow_target__"
"""The int32 column that says which partition a row goes to."""

_FAN_OUT = 32


def exchange(
    executor: Executor, frames: Sequence[Task], count: int, finish: Callable[[Frame], Any]
) -> list[Task]:
    """A task for each of `count` partitions: `finish` of the rows whose `TARGET` it is.

    Many partitions are reached in several rounds, so that the number of tasks does not grow with
    the square of theirs.
    """
    arrivals = _deliver(executor, frames, 0, count)
    return [executor.task("arrive", partial(_arrive, finish), *pieces) for pieces in arrivals]


def hash_targets(keys: Sequence[Column], count: int) -> Column:
    """A `TARGET` that is the same for equal keys."""
    return keys[0].backend.hash_rows(keys).arithmetic("%", count).cast_unchecked(POSITION)


def _deliver(
    executor: Executor, frames: Sequence[Task], start: int, stop: int
) -> list[Sequence[Task]]:
    if stop - start == 1:
        return [frames]
    width = -(-(stop - start) // _fan_out(stop - start))
    edges = [*range(start, stop, width), stop]
    cuts = [executor.task("cut", partial(split_by_target, edges), frame) for frame in frames]
    arrivals = []
    for index, (low, high) in enumerate(itertools.pairwise(edges)):
        # A task of its own for each piece, so that a piece moves and spills without the others.
        pieces = [executor.task("piece", partial(piece, index), each) for each in cuts]
        if high - low > 1:
            batch = -(-len(pieces) // (high - low))
            starts = range(0, len(pieces), batch)
            pieces = [executor.task("relay", concat, *pieces[i : i + batch]) for i in starts]
        arrivals += _deliver(executor, pieces, low, high)
    return arrivals


def _fan_out(count: int) -> int:
    """The fewest pieces in each round that reach `count` partitions in the fewest rounds."""
    rounds = next(n for n in itertools.count(1) if count <= _FAN_OUT**n)
    return next(pieces for pieces in itertools.count(2) if count <= pieces**rounds)


def split_by_target(edges: Sequence[int], backend: Backend, frame: Frame) -> PartialResults:
    """The rows whose `TARGET` lies between each two neighbouring edges."""
    order = backend.sort_order([frame[TARGET]])
    below = backend.column(pa.array([edge - 1 for edge in edges], POSITION))
    bounds = backend.numbers.count_up_to(frame[TARGET].take(order), below).to_list()
    return PartialResults(backend.pieces(frame, order, bounds))


def _arrive(finish: Callable[[Frame], Any], backend: Backend, *pieces: Frame) -> Any:
    names = [name for name in pieces[0].names if name != TARGET]
    return finish(backend.concat([each.select(names) for each in pieces]))

"""Moving rows between partitions. Rows that end up together keep their order."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import POSITION
from spillflow.engine.executor import Executor
from spillflow.engine.reduce import PartialResults, piece, subset
from spillflow.engine.tasks import Placement, Task

TARGET = "__spillflow_target__"
"""The int32 column that says which partition a row goes to."""

_FAN_OUT = 32
_MOST_PIECES_AT_ONCE = 4096
_FIRST = Placement(priority=1)


def exchange(
    executor: Executor, frames: Sequence[Task], count: int, finish: Callable[[Frame], Any]
) -> list[Task]:
    """A task for each of `count` partitions: `finish` of the rows whose `TARGET` it is.

    Many partitions are reached in several rounds, so that the number of tasks does not grow with
    the square of theirs.
    """
    homes = sorted(executor.client.nthreads()) if executor.client and executor.workers > 1 else []
    arrivals = _deliver(executor, homes, frames, 0, count)
    return [executor.task("arrive", partial(_arrive, finish), *pieces) for pieces in arrivals]


def hash_targets(keys: Sequence[Column], count: int) -> Column:
    """A `TARGET` that is the same for equal keys."""
    return keys[0].backend.hash_rows(keys).arithmetic("%", count).cast_unchecked(POSITION)


def _deliver(
    executor: Executor, homes: Sequence[str], frames: Sequence[Task], start: int, stop: int
) -> list[Sequence[Task]]:
    if stop - start == 1:
        return [frames]
    count, workers = stop - start, executor.workers
    fits = len(frames) * executor.part_size <= executor.cache_size
    in_parcels = workers > 1 and count > workers and fits
    at_once = (workers == 1 or in_parcels) and len(frames) * count <= _MOST_PIECES_AT_ONCE
    width = 1 if at_once else -(-count // _fan_out(count))
    edges = [*range(start, stop, width), stop]
    cuts = [executor.task("cut", partial(split_by_target, edges), frame) for frame in frames]
    if in_parcels and width == 1:
        return _by_worker(executor, homes, cuts, range(start, stop))
    arrivals: list[Sequence[Task]] = []
    for index, (low, high) in enumerate(itertools.pairwise(edges)):
        places = [(cut, index) for cut in cuts]
        if high - low == 1:
            arrivals.append(pick_pieces(executor, places))
            continue
        batch = -(-len(places) // (high - low))
        relays = [
            executor.task("relay", _relay, *pick_pieces(executor, places[i : i + batch]))
            for i in range(0, len(places), batch)
        ]
        arrivals += _deliver(executor, homes, relays, low, high)
    return arrivals


def _by_worker(
    executor: Executor, homes: Sequence[str], cuts: Sequence[Task], targets: range
) -> list[Sequence[Task]]:
    """Deals the targets to the workers. All that a cut has for one worker moves as one parcel."""
    arrivals: dict[int, Sequence[Task]] = {}
    for turn in range(executor.workers):
        own = [index for index, target in enumerate(targets) if target % executor.workers == turn]
        parcels = [executor.task("parcel", partial(subset, own), cut) for cut in cuts]
        with executor.placing(Placement(homes[turn % len(homes)] if homes else None)):
            for place, index in enumerate(own):
                pick = partial(_pick, [place] * len(parcels))
                arrivals[index] = [executor.task("piece", pick, *parcels)]
    return [arrivals[index] for index in range(len(targets))]


def pick_pieces(executor: Executor, places: Sequence[tuple[Task, int]]) -> list[Task]:
    """The inputs of a task that needs that piece of each `PartialResults`. See `picked`.

    Between workers, each piece has a task, so that it moves without the others. On one worker, a
    single task picks them all. If they may spill, it runs at once, so that each piece is freed as
    soon as it has been used, and not with the last one that was cut beside it.
    """
    if executor.workers > 1:
        return [executor.task("piece", partial(piece, index), cut) for cut, index in places]
    cuts, indices = zip(*places, strict=True)
    pick = executor.task("piece", partial(_pick, indices), *cuts)
    if 2 * len(cuts) * executor.part_size > executor.cache_size and pick.placement is None:
        pick.placement = _FIRST
    return [pick]


def _pick(indices: Sequence[int], _: Backend, *cuts: PartialResults) -> PartialResults:
    return PartialResults(cut.held[index] for cut, index in zip(cuts, indices, strict=True))


def picked(inputs: Sequence[Frame | PartialResults]) -> Iterator[Frame]:
    """The pieces in the results of `pick_pieces`."""
    for each in inputs:
        if isinstance(each, PartialResults):
            yield from (each[index] for index in range(len(each)))
        else:
            yield each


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


def _relay(backend: Backend, *inputs: Frame | PartialResults) -> Frame:
    return backend.concat(list(picked(inputs)))


def _arrive(
    finish: Callable[[Frame], Any], backend: Backend, *inputs: Frame | PartialResults
) -> Any:
    pieces = list(picked(inputs))
    names = [name for name in pieces[0].names if name != TARGET]
    return finish(backend.concat([each.select(names) for each in pieces]))

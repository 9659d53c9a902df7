"""Statistics over a whole table, all computed in one pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from spillflow.backend import Backend, Frame, Resident
from spillflow.engine.executor import Executor, Task
from spillflow.memory.kept import Kept, briefly, keep, use

_FAN_IN = 8
_MOST_GROWTH = 3  # distinct 32-bit keys, each with a 64-bit count
_BUNDLES_IN_A_CACHE = 4
_MOST_IN_ONE_GRAPH = 128


class Reduction(ABC):
    """Turns one partial result for each partition into an answer. It is pickled to workers."""

    @abstractmethod
    def merge(self, partials: Sequence[Any]) -> Any:
        """One partial result from those of neighbouring partitions, given in row order."""

    def finish(self, backend: Backend, merged: Any) -> Any:
        """The answer, from the partial result of all rows."""
        return merged


class Partials(Resident):
    """Several results of one task, such as one for each reduction. Each spills on its own."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.held = [keep(value) for value in values]

    def __getitem__(self, index: int) -> Any:
        return use(self.held[index])

    def __len__(self) -> int:
        return len(self.held)

    def __sizeof__(self) -> int:
        return sum(each.__sizeof__() for each in self.held if isinstance(each, Resident | Kept))

    def frames(self) -> Iterable[Frame]:
        return [f for each in self.held if isinstance(each, Resident) for f in each.frames()]


def reduce(
    executor: Executor, partials: Sequence[Task], reductions: Sequence[Reduction]
) -> list[Task]:
    """A task for each reduction's answer, given a task for each partition's `Partials`.

    The tree's lower levels merge all reductions in one task, since Dask spends more on a task
    than most merges take. The top level has a task for each, so that large ones run side by side.
    """
    return _finishing(executor, _top_level(executor, partials, reductions), reductions)


def persist_reduced(
    executor: Executor,
    partials: Sequence[Task],
    reductions: Sequence[Reduction],
    nbytes: int,
    label: str,
) -> list[Task]:
    """`reduce` and `Executor.persist`, for answers that may be large or many.

    `nbytes` is the size of the table that `partials` read.
    """
    bundles, groups = _in_groups(executor, partials, len(reductions), nbytes)
    members = [[reductions[i] for i in group] for group in groups]
    tops = []
    for group, own in zip(groups, members, strict=True):
        pick = partial(_pick, group)
        level = [executor.task("pick", pick, b) for b in bundles] if len(groups) > 1 else bundles
        tops.append(_top_level(executor, level, own))
    if len(reductions) > _MOST_IN_ONE_GRAPH:
        # Dask copies and walks the whole graph below each answer, unless that has run already.
        held = iter(executor.persist([task for top in tops for task in top], label, bundles))
        tops, bundles = [[next(held) for _ in top] for top in tops], []
    answers: dict[int, Task] = {}
    for group, top, own in zip(groups, tops, members, strict=True):
        answers.update(zip(group, _finishing(executor, top, own), strict=True))
    return executor.persist([answers[i] for i in range(len(reductions))], label, bundles)


def _top_level(
    executor: Executor, partials: Sequence[Task], reductions: Sequence[Reduction]
) -> list[Task]:
    level = list(partials)
    while len(level) > _FAN_IN:
        merge: Callable[..., Partials] = partial(_merge_all, reductions)
        starts = range(0, len(level), _FAN_IN)
        level = [executor.task("merge", merge, *level[i : i + _FAN_IN]) for i in starts]
    return level


def _finishing(
    executor: Executor, level: Sequence[Task], reductions: Sequence[Reduction]
) -> list[Task]:
    return [
        executor.task("finish", partial(_finish_one, reduction, i), *level)
        for i, reduction in enumerate(reductions)
    ]


def _in_groups(
    executor: Executor, partials: Sequence[Task], count: int, nbytes: int
) -> tuple[list[Task], list[list[int]]]:
    """The tasks that now stand for `partials`, and the reductions that share each tree.

    A bundle moves between workers in one piece. Where the first partition's shows that merged ones
    could crowd a CPU worker, there are several trees.
    """
    bundles = list(partials)
    if executor.client and executor.backend == "cpu" and min(len(bundles), count) > 1:
        threads = executor.client.nthreads()
        room = executor.cache_size // (_BUNDLES_IN_A_CACHE * max(1, len(threads)))
        if 0 < room < _MOST_GROWTH * nbytes:
            begun = executor.start(bundles[: max(1, sum(threads.values()))])
            bundles[: len(begun)] = begun
            (sizes,) = executor.compute([executor.task("weigh", _weigh, begun[0])], "")
            return bundles, _grouped([size * len(bundles) for size in sizes], room)
    return bundles, [list(range(count))]


def _weigh(_: Backend, bundle: Partials) -> list[int]:
    return [each.__sizeof__() if isinstance(each, Resident | Kept) else 0 for each in bundle.held]


def _grouped(sizes: Sequence[int], room: int) -> list[list[int]]:
    """Positions in groups whose sizes come to at most `room`, unless one size alone is more."""
    groups: list[list[int]] = [[]]
    filled = 0
    for index in sorted(range(len(sizes)), key=sizes.__getitem__):
        if groups[-1] and filled + sizes[index] > room:
            groups.append([])
            filled = 0
        groups[-1].append(index)
        filled += sizes[index]
    return list(map(sorted, groups))


def _pick(indices: Sequence[int], _: Backend, bundle: Partials) -> Partials:
    return Partials(bundle.held[i] for i in indices)


def _merge(reduction: Reduction, index: int, bundles: Sequence[Partials]) -> Any:
    values = [bundle[index] for bundle in bundles]
    return values[0] if len(values) == 1 else reduction.merge(values)


def _merge_all(reductions: Sequence[Reduction], _: Backend, *bundles: Partials) -> Partials:
    merged = []
    for i, reduction in enumerate(reductions):
        with briefly():
            merged.append(keep(_merge(reduction, i, bundles)))
    return Partials(merged)


def _finish_one(reduction: Reduction, index: int, backend: Backend, *bundles: Partials) -> Any:
    with briefly():
        merged = keep(_merge(reduction, index, bundles))
    return reduction.finish(backend, use(merged))

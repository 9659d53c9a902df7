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
    level = list(partials)
    while len(level) > _FAN_IN:
        merge: Callable[..., Partials] = partial(_merge_all, reductions)
        starts = range(0, len(level), _FAN_IN)
        level = [executor.task("merge", merge, *level[i : i + _FAN_IN]) for i in starts]
    return [
        executor.task("finish", partial(_finish_one, reduction, i), *level)
        for i, reduction in enumerate(reductions)
    ]


def reduce_within_memory(
    executor: Executor, partials: Sequence[Task], reductions: Sequence[Reduction], nbytes: int
) -> tuple[list[Task], list[Task]]:
    """`reduce` for a table of `nbytes`, and the tasks that now stand for `partials`.

    A bundle moves between workers in one piece. Where the first partition's shows that merged ones
    could crowd a CPU worker, groups of reductions get trees of their own.
    """
    tasks, groups = list(partials), [list(range(len(reductions)))]
    if executor.client and executor.backend == "cpu" and min(len(tasks), len(reductions)) > 1:
        threads = executor.client.nthreads()
        room = executor.cache_size // (_BUNDLES_IN_A_CACHE * max(1, len(threads)))
        if 0 < room < _MOST_GROWTH * nbytes:
            begun = executor.start(tasks[: max(1, sum(threads.values()))])
            tasks[: len(begun)] = begun
            (sizes,) = executor.compute([executor.task("weigh", _weigh, begun[0])], "")
            groups = _grouped([size * len(tasks) for size in sizes], room)
    if len(groups) == 1:
        return reduce(executor, tasks, reductions), tasks
    answers: dict[int, Task] = {}
    for group in groups:
        own = [executor.task("pick", partial(_pick, group), bundle) for bundle in tasks]
        reduced = reduce(executor, own, [reductions[i] for i in group])
        answers.update(zip(group, reduced, strict=True))
    return [answers[i] for i in range(len(reductions))], tasks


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
    return groups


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

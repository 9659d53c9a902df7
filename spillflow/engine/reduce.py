"""Statistics over a whole table, all computed in one pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from spillflow.backend import Backend, Frame, FrameContainer
from spillflow.engine.executor import Executor
from spillflow.engine.tasks import Task
from spillflow.memory.spillable import SpillableHandle, make_spillable, nested_pin_scope, unspill

_FAN_IN = 8
_MOST_GROWTH = 3  # distinct 32-bit keys, each with a 64-bit count
_BUNDLES_IN_A_CACHE = 4
_MOST_FINISHING_TASKS = 128


class Reduction(ABC):
    """Turns one partial result for each partition into an answer. It is pickled to workers."""

    @abstractmethod
    def merge(self, partials: Sequence[Any]) -> Any:
        """One partial result from those of neighbouring partitions, given in row order."""

    def finish(self, backend: Backend, merged: Any) -> Any:
        """The answer, from the partial result of all rows."""
        return merged


class PartialResults(FrameContainer):
    """Several results of one task, such as one for each reduction. Each spills on its own."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.held = [make_spillable(value) for value in values]

    def __getitem__(self, index: int) -> Any:
        return unspill(self.held[index])

    def __len__(self) -> int:
        return len(self.held)

    def __sizeof__(self) -> int:
        return sum(
            each.__sizeof__()
            for each in self.held
            if isinstance(each, FrameContainer | SpillableHandle)
        )

    def frames(self) -> Iterable[Frame]:
        return [f for each in self.held if isinstance(each, FrameContainer) for f in each.frames()]


def reduce(
    executor: Executor, partials: Sequence[Task], reductions: Sequence[Reduction]
) -> list[Task]:
    """A task for each reduction's answer, given a task for each partition's `PartialResults`.

    The tree's lower levels merge all reductions in one task, since Dask spends more on a task
    than most merges take. The top level has a task for each, so that large ones run side by side.
    """
    level = _top_level(executor, partials, reductions)
    return [
        executor.task("finish", partial(_finish_one, reduction, i), *level)
        for i, reduction in enumerate(reductions)
    ]


class Answers:
    """`reduce`, run and left on the workers, for answers that may be large or many.

    `nbytes` is the size of the table that `partials` read. Thousands of answers are finished in
    batches, since Dask copies and walks the whole graph below each finishing task.
    """

    def __init__(
        self,
        executor: Executor,
        partials: Sequence[Task],
        reductions: Sequence[Reduction],
        nbytes: int,
        label: str,
    ) -> None:
        self._executor = executor
        self._batch_size = size = -(-len(reductions) // _MOST_FINISHING_TASKS)
        self._places: dict[int, tuple[int, int]] = {}  # each answer's task, and its place there
        bundles, groups = _in_groups(executor, partials, len(reductions), nbytes)
        tasks: list[Task] = []
        for group in groups:
            own, level = [reductions[i] for i in group], bundles
            if len(groups) > 1:
                level = [executor.task("pick", partial(subset, group), each) for each in bundles]
            level = _top_level(executor, level, own)
            for start in range(0, len(group), size):
                batch = group[start : start + size]
                self._places |= {index: (len(tasks), place) for place, index in enumerate(batch)}
                finish: Callable[..., Any] = partial(_finish_one, own[start], start)
                if size > 1:
                    finish = partial(_finish_batch, own[start : start + size], start)
                tasks.append(executor.task("finish", finish, *level))
        self._held = executor.persist(tasks, label, watch=bundles)

    def map(self, name: str, function: Callable[[Any], Any]) -> list[Any]:
        """`function` of each answer, brought to this process."""
        each = partial(_of_each, function, self._batch_size > 1)
        found = self._executor.compute([self._executor.task(name, each, t) for t in self._held], "")
        return [found[task][place] for _, (task, place) in sorted(self._places.items())]

    def held(self, indices: Iterable[int]) -> list[Task]:
        """A task that has run for each of those answers."""
        places = [self._places[index] for index in indices]
        if self._batch_size == 1:
            return [self._held[task] for task, _ in places]
        picks = [self._executor.task("pick", partial(piece, i), self._held[t]) for t, i in places]
        return self._executor.persist(picks, "")


def piece(index: int, _: Backend, bundle: PartialResults) -> Any:
    """The function of a task that gives one of a bundle's results, to move and spill on its own."""
    return bundle.held[index]


def subset(indices: Sequence[int], _: Backend, bundle: PartialResults) -> PartialResults:
    """The function of a task that gives several of a bundle's results, to move together."""
    return PartialResults(bundle.held[i] for i in indices)


def _of_each(function: Callable[[Any], Any], batched: bool, _: Backend, answers: Any) -> list[Any]:
    if not batched:
        return [function(answers)]
    found = []
    for index in range(len(answers)):
        with nested_pin_scope():
            found.append(function(answers[index]))
    return found


def _top_level(
    executor: Executor, partials: Sequence[Task], reductions: Sequence[Reduction]
) -> list[Task]:
    level = list(partials)
    while len(level) > _FAN_IN:
        merge: Callable[..., PartialResults] = partial(_merge_all, reductions)
        starts = range(0, len(level), _FAN_IN)
        level = [executor.task("merge", merge, *level[i : i + _FAN_IN]) for i in starts]
    return level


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


def _weigh(_: Backend, bundle: PartialResults) -> list[int]:
    return [
        each.__sizeof__() if isinstance(each, FrameContainer | SpillableHandle) else 0
        for each in bundle.held
    ]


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


def _merge(reduction: Reduction, index: int, bundles: Sequence[PartialResults]) -> Any:
    values = [bundle[index] for bundle in bundles]
    return values[0] if len(values) == 1 else reduction.merge(values)


def _merge_all(
    reductions: Sequence[Reduction], _: Backend, *bundles: PartialResults
) -> PartialResults:
    merged = []
    for i, reduction in enumerate(reductions):
        with nested_pin_scope():
            merged.append(make_spillable(_merge(reduction, i, bundles)))
    return PartialResults(merged)


def _finish_one(
    reduction: Reduction, index: int, backend: Backend, *bundles: PartialResults
) -> Any:
    with nested_pin_scope():
        merged = make_spillable(_merge(reduction, index, bundles))
    return reduction.finish(backend, unspill(merged))


def _finish_batch(
    reductions: Sequence[Reduction], start: int, backend: Backend, *bundles: PartialResults
) -> PartialResults:
    answers = []
    for index, reduction in enumerate(reductions, start):
        with nested_pin_scope():
            answers.append(make_spillable(_finish_one(reduction, index, backend, *bundles)))
    return PartialResults(answers)

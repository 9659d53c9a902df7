"""Answering checks' questions on the workers, with one pass for all that are open."""

import functools
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from spillflow.backend import Backend, Column, Frame
from spillflow.engine import ROW, Executor, Table, Task
from spillflow.engine.exchange import TARGET, exchange, hash_targets
from spillflow.engine.reduce import Partials, Reduction, reduce
from spillflow.engine.state import State
from spillflow.engine.statistics import count_values, merge_counts
from spillflow.quality.base import CountsQuestion, Held, Question, RowsQuestion, Scope, Steps
from spillflow.quality.conditions import Condition
from spillflow.quality.counts import key_frame, keys_of
from spillflow.quality.view import View


class Examiner:
    """Runs checks on one table. `held` has the answers that stay on the workers."""

    def __init__(self, table: Table, executor: Executor) -> None:
        self.table, self.executor = table, executor
        self.held: dict[str, Task] = {}

    def run(self, work: Sequence[Steps[Any]]) -> list[Any]:
        """What each piece of work returns."""
        results: list[Any] = [None] * len(work)
        replies: dict[int, Any] = dict.fromkeys(range(len(work)))
        while replies:
            asked = {}
            for i, reply in replies.items():
                try:
                    asked[i] = work[i].send(reply)
                except StopIteration as stop:
                    results[i] = stop.value
            questions = list(dict.fromkeys(q for each in asked.values() for q in each))
            answers = self._answer(questions) if questions else {}
            replies = {i: [answers[question] for question in each] for i, each in asked.items()}
        return results

    def _answer(self, questions: Sequence[Question]) -> dict[Question, Any]:
        of_rows = [each for each in questions if isinstance(each, RowsQuestion)]
        of_counts = [each for each in questions if isinstance(each, CountsQuestion)]
        counted = list(dict.fromkeys(question.scope for question in of_counts))
        parcel = pickle.dumps((of_rows, counted, list(self.held)))
        columns = [*columns_of(question.scope for question in questions), ROW]
        executor, held = self.executor, self.held.values()
        partials = [
            self.table.task(executor, "check", part, partial(_read, parcel, i), columns, *held)
            for i, part in enumerate(self.table.parts)
            if counted or any(question.concerns(i) for question in of_rows)
        ]
        answers: dict[Question, Any] = {}
        if counted:
            partials = executor.persist(partials, "Counting")
            answers = self._answer_from_counts(of_counts, counted, partials)
        if of_rows:
            tasks = reduce(executor, partials, [_All(parcel)])
            (found,) = executor.compute(tasks, "Checking", partials)
            answers.update(zip(of_rows, found, strict=True))
        return answers

    def _answer_from_counts(
        self, questions: Sequence[CountsQuestion], scopes: Sequence[Scope], partials: Sequence[Task]
    ) -> dict[Question, Any]:
        executor, tasks = self.executor, dict[CountsQuestion, Task]()
        weights = executor.compute([executor.task("weigh", _weigh, each) for each in partials], "")
        for place, scope in enumerate(scopes, 1):
            size = sum(each[place - 1] for each in weights)
            buckets = self._buckets(partials, place, math.ceil(size / executor.part_size))
            own = [question for question in questions if question.scope == scope]
            digests = [
                executor.task("digest", partial(_digest, own, i), bucket)
                for i, bucket in enumerate(buckets)
            ]
            tasks.update(zip(own, reduce(executor, digests, own), strict=True))
        done = dict(zip(tasks, executor.persist(list(tasks.values()), "Merging"), strict=True))
        small = [executor.task("params", _params, t) if q.stays else t for q, t in done.items()]
        answers: dict[Question, Any] = {}
        for question, answer in zip(done, executor.compute(small, ""), strict=True):
            if question.stays:
                answer = Held(str(len(self.held)), answer)
                self.held[answer.key] = done[question]
            answers[question] = answer
        return answers

    def _buckets(self, partials: Sequence[Task], place: int, count: int) -> list[Task]:
        """The whole table's counts, split by hash so that no task holds too many."""
        if count <= 1:
            return [self.executor.task("merge", partial(_merge_counts, place), *partials)]
        count = min(count, len(partials))
        dealt = [self.executor.task("deal", partial(_deal, place, count), t) for t in partials]
        return exchange(self.executor, dealt, count, _add_up)


def columns_of(scopes: Iterable[Scope]) -> list[str]:
    """The columns that must be read for these scopes."""
    each = ([*scope.columns, *(scope.where.columns if scope.where else ())] for scope in scopes)
    return list(dict.fromkeys(name for names in each for name in names))


def views(
    whole: View, scopes: Sequence[Scope], summarized: Callable[[int], Iterable[str]] = lambda _: ()
) -> Iterator[tuple[int, View, Column | None]]:
    """Each scope's position, its rows, and the mask that chose them; one condition at a time."""
    groups: dict[Condition | None, list[int]] = {}
    for i, scope in enumerate(scopes):
        groups.setdefault(scope.where, []).append(i)
    for where, group in groups.items():
        frame, chosen = whole.frame, None if where is None else where.mask(whole)
        if chosen is not None:
            names = [name for i in group for name in scopes[i].columns]
            frame = frame.select([*names, ROW]).filter(chosen)
        view = View(frame, whole.index, (n for i in group for n in summarized(i)), whole.held)
        for i in group:
            yield i, view, chosen


@functools.lru_cache(maxsize=4)
def _unpack(parcel: bytes) -> tuple[Sequence[RowsQuestion], Sequence[Scope], Sequence[str]]:
    """Questions travel as bytes, or Dask would pickle them anew for every partition."""
    of_rows, counted, held = pickle.loads(parcel)
    return of_rows, counted, held


def _read(parcel: bytes, index: int, frame: Frame, *states: State) -> Partials:
    """First the partial answers of all `RowsQuestion`s, and then the counts for each scope."""
    questions, counted, keys = _unpack(parcel)
    held: Mapping[str, State] = dict(zip(keys, states, strict=True))
    scopes = [*(question.scope for question in questions), *counted]
    size, found = len(questions), [None] * len(scopes)

    def summarized(i: int) -> Sequence[str]:
        return questions[i].summarized() if i < size else ()

    def contribution(i: int, view: View) -> Any:
        if i < size:
            return questions[i].partial(view)
        return count_values(key_frame(view, scopes[i].columns))

    for i, view, _ in views(View(frame, index, held=held), scopes, summarized):
        found[i] = contribution(i, view)
    return Partials([found[:size], *found[size:]])


@dataclass(frozen=True)
class _All(Reduction):
    """All `RowsQuestion`s as one reduction, since their partial answers are small."""

    parcel: bytes

    def merge(self, partials: Sequence[Any]) -> list[Any]:
        questions = _unpack(self.parcel)[0]
        return [q.merge([each[i] for each in partials]) for i, q in enumerate(questions)]

    def finish(self, backend: Backend, merged: Any) -> list[Any]:
        pairs = zip(_unpack(self.parcel)[0], merged, strict=True)
        return [question.finish(backend, total) for question, total in pairs]


def _weigh(_: Backend, bundle: Partials) -> list[int]:
    return [each.__sizeof__() for each in bundle.held[1:]]


def _merge_counts(place: int, _: Backend, *bundles: Partials) -> Frame:
    return merge_counts([bundle[place] for bundle in bundles])


def _deal(place: int, count: int, _: Backend, bundle: Partials) -> Frame:
    counts: Frame = bundle[place]
    return counts.assign({TARGET: hash_targets(keys_of(counts), count)})


def _add_up(counts: Frame) -> Frame:
    return merge_counts([counts])


def _digest(questions: Sequence[CountsQuestion], index: int, _: Backend, counts: Frame) -> Partials:
    return Partials(question.partial(counts, index) for question in questions)


def _params(_: Backend, state: State) -> dict[str, Any]:
    return state.params

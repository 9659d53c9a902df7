"""Computing the checks' metrics on the workers, with one pass for all that are pending."""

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
from spillflow.engine.reduce import PartialResults, Reduction, reduce
from spillflow.engine.state import State
from spillflow.engine.statistics import count_values, merge_counts
from spillflow.quality.base import (
    Metric,
    MetricDomain,
    PersistedMetric,
    RowMetric,
    Steps,
    ValueCountsMetric,
)
from spillflow.quality.conditions import Condition
from spillflow.quality.counts import key_frame, keys_of
from spillflow.quality.view import PartitionView


class CheckRunner:
    """Runs checks on one table. `persisted` has the metrics that stay on the workers."""

    def __init__(self, table: Table, executor: Executor) -> None:
        self.table, self.executor = table, executor
        self.persisted: dict[str, Task] = {}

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
            metrics = list(dict.fromkeys(q for each in asked.values() for q in each))
            answers = self._answer(metrics) if metrics else {}
            replies = {i: [answers[metric] for metric in each] for i, each in asked.items()}
        return results

    def _answer(self, metrics: Sequence[Metric]) -> dict[Metric, Any]:
        of_rows = [each for each in metrics if isinstance(each, RowMetric)]
        of_counts = [each for each in metrics if isinstance(each, ValueCountsMetric)]
        counted = list(dict.fromkeys(metric.scope for metric in of_counts))
        parcel = pickle.dumps((of_rows, counted, list(self.persisted)))
        columns = [*columns_of(metric.scope for metric in metrics), ROW]
        executor, persisted = self.executor, self.persisted.values()
        partials = [
            self.table.task(executor, "check", part, partial(_read, parcel, i), columns, *persisted)
            for i, part in enumerate(self.table.parts)
            if counted or any(metric.needs_partition(i) for metric in of_rows)
        ]
        answers: dict[Metric, Any] = {}
        if counted:
            partials = executor.persist(partials, "Counting")
            answers = self._answer_from_counts(of_counts, counted, partials)
        if of_rows:
            tasks = reduce(executor, partials, [_RowMetricsReduction(parcel)])
            (found,) = executor.compute(tasks, "Checking", partials)
            answers.update(zip(of_rows, found, strict=True))
        return answers

    def _answer_from_counts(
        self,
        metrics: Sequence[ValueCountsMetric],
        scopes: Sequence[MetricDomain],
        partials: Sequence[Task],
    ) -> dict[Metric, Any]:
        executor, tasks = self.executor, dict[ValueCountsMetric, Task]()
        weights = executor.compute([executor.task("weigh", _weigh, each) for each in partials], "")
        for place, scope in enumerate(scopes, 1):
            size = sum(each[place - 1] for each in weights)
            buckets = self._buckets(partials, place, math.ceil(size / executor.part_size))
            own = [metric for metric in metrics if metric.scope == scope]
            digests = [
                executor.task("digest", partial(_digest, own, i), bucket)
                for i, bucket in enumerate(buckets)
            ]
            tasks.update(zip(own, reduce(executor, digests, own), strict=True))
        done = dict(zip(tasks, executor.persist(list(tasks.values()), "Merging"), strict=True))
        small = [
            executor.task("params", _params, t) if q.is_persisted else t for q, t in done.items()
        ]
        answers: dict[Metric, Any] = {}
        for metric, answer in zip(done, executor.compute(small, ""), strict=True):
            if metric.is_persisted:
                answer = PersistedMetric(str(len(self.persisted)), answer)
                self.persisted[answer.key] = done[metric]
            answers[metric] = answer
        return answers

    def _buckets(self, partials: Sequence[Task], place: int, count: int) -> list[Task]:
        """The whole table's counts, split by hash so that no task holds too many."""
        if count <= 1:
            return [self.executor.task("merge", partial(_merge_counts, place), *partials)]
        count = min(count, len(partials))
        dealt = [self.executor.task("deal", partial(_deal, place, count), t) for t in partials]
        return exchange(self.executor, dealt, count, _add_up)


def columns_of(scopes: Iterable[MetricDomain]) -> list[str]:
    """The columns that must be read for these scopes."""
    each = ([*scope.columns, *(scope.where.columns if scope.where else ())] for scope in scopes)
    return list(dict.fromkeys(name for names in each for name in names))


def views(
    whole: PartitionView,
    scopes: Sequence[MetricDomain],
    summary_columns: Callable[[int], Iterable[str]] = lambda _: (),
) -> Iterator[tuple[int, PartitionView, Column | None]]:
    """Each scope's position, its rows, and the mask that chose them; one condition at a time."""
    groups: dict[Condition | None, list[int]] = {}
    for i, scope in enumerate(scopes):
        groups.setdefault(scope.where, []).append(i)
    for where, group in groups.items():
        frame, chosen = whole.frame, None if where is None else where.mask(whole)
        if chosen is not None:
            names = [name for i in group for name in scopes[i].columns]
            frame = frame.select([*names, ROW]).filter(chosen)
        view = PartitionView(
            frame, whole.index, (n for i in group for n in summary_columns(i)), whole.persisted
        )
        for i in group:
            yield i, view, chosen


@functools.lru_cache(maxsize=4)
def _unpack(parcel: bytes) -> tuple[Sequence[RowMetric], Sequence[MetricDomain], Sequence[str]]:
    """Metrics travel as bytes, or Dask would pickle them anew for every partition."""
    of_rows, counted, persisted = pickle.loads(parcel)
    return of_rows, counted, persisted


def _read(parcel: bytes, index: int, frame: Frame, *states: State) -> PartialResults:
    """First the partial answers of all `RowMetric`s, and then the counts for each scope."""
    metrics, counted, keys = _unpack(parcel)
    persisted: Mapping[str, State] = dict(zip(keys, states, strict=True))
    scopes = [*(metric.scope for metric in metrics), *counted]
    size, found = len(metrics), [None] * len(scopes)

    def summary_columns(i: int) -> Sequence[str]:
        return metrics[i].summary_columns() if i < size else ()

    def contribution(i: int, view: PartitionView) -> Any:
        if i < size:
            return metrics[i].partial(view)
        return count_values(key_frame(view, scopes[i].columns))

    for i, view, _ in views(
        PartitionView(frame, index, persisted=persisted), scopes, summary_columns
    ):
        found[i] = contribution(i, view)
    return PartialResults([found[:size], *found[size:]])


@dataclass(frozen=True)
class _RowMetricsReduction(Reduction):
    """All `RowMetric`s as one reduction, since their partial answers are small."""

    parcel: bytes

    def merge(self, partials: Sequence[Any]) -> list[Any]:
        metrics = _unpack(self.parcel)[0]
        return [q.merge([each[i] for each in partials]) for i, q in enumerate(metrics)]

    def finish(self, backend: Backend, merged: Any) -> list[Any]:
        pairs = zip(_unpack(self.parcel)[0], merged, strict=True)
        return [metric.finish(backend, total) for metric, total in pairs]


def _weigh(_: Backend, bundle: PartialResults) -> list[int]:
    return [each.__sizeof__() for each in bundle.held[1:]]


def _merge_counts(place: int, _: Backend, *bundles: PartialResults) -> Frame:
    return merge_counts([bundle[place] for bundle in bundles])


def _deal(place: int, count: int, _: Backend, bundle: PartialResults) -> Frame:
    counts: Frame = bundle[place]
    return counts.assign({TARGET: hash_targets(keys_of(counts), count)})


def _add_up(counts: Frame) -> Frame:
    return merge_counts([counts])


def _digest(
    metrics: Sequence[ValueCountsMetric], index: int, _: Backend, counts: Frame
) -> PartialResults:
    return PartialResults(metric.partial(counts, index) for metric in metrics)


def _params(_: Backend, state: State) -> dict[str, Any]:
    return state.params

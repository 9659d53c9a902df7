"""One row for each key of a table. Partitions are reduced where they lie, and only that moves."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Self

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame, get_backend
from spillflow.backend.rows import exact_keys, from_exact_keys, positions
from spillflow.engine import Executor, Table, Task
from spillflow.engine.derived import collect, persist, persist_on_use, start_tables, unchanged
from spillflow.engine.exchange import TARGET, exchange, hash_targets
from spillflow.engine.ordering import range_bounds, range_targets, sort_order
from spillflow.engine.reduce import PartialResults, piece
from spillflow.expr.calendar import from_ticks, to_ticks
from spillflow.expr.casts import convert
from spillflow.expr.keys import flat_key
from spillflow.ops.aggregation.reducers import (
    KEY,
    DistinctValues,
    Measure,
    Reducer,
    Summary,
    keys_of,
    reducers_for,
)
from spillflow.ops.base import Job

SET_NUMBER = "__spillflow_set__"
"""Among the groups that `present` is given: which of the grouping sets each belongs to."""

_SET_KEY = f"{KEY}set"
_SET_TYPE = pa.int32()
_TICKS = " in ticks"
_BETWEEN_DAYS = pa.timestamp("us")


@dataclass(frozen=True)
class _Options:
    prepare: Callable[[Frame], Frame]
    keys: Sequence[str]
    measures: Mapping[str, Measure]
    present: Callable[[Frame], Frame]
    sets: Sequence[Sequence[str]] | None = None


class GroupAggregation(_Options):
    """How rows become groups, which come in key order if the job asks for an order.

    `prepare` turns a partition into the columns that `keys` and `measures` name, and `present`
    turns the keys and results into the output. With `sets`, the rows are grouped by each of those
    lists of keys in turn, and the other keys are null.
    """

    def schema(self, columns: pa.Schema) -> pa.Schema:
        """The output's columns, given the input's."""
        empty = get_backend("cpu").frame(columns.empty_table())
        return _Grouping.of(self, empty).result_of(empty).schema

    def run(self, table: Table, job: Job) -> Table:
        """The groups, which are computed once however often they are read."""
        columns = pa.schema([table.schema.field(name) for name in job.reads])
        empty = get_backend("cpu").frame(columns.empty_table())
        return _Grouping.of(self, empty).run(table, job, empty)


@dataclass(frozen=True)
class _Grouping(_Options):
    """With the types of the prepared columns, on which the measures that it takes depend."""

    kinds: Mapping[str, pa.DataType] = field(default_factory=dict)

    @classmethod
    def of(cls, options: _Options, empty: Frame) -> Self:
        kinds = {name: column.type for name, column in options.prepare(empty).columns.items()}
        measures = {
            name: _for_type(each, kinds[each.value]) for name, each in options.measures.items()
        }
        # A list or a struct is grouped as text, so one row of each group brings the value itself.
        measures |= {n: Measure("first", n) for n in options.keys if pa.types.is_nested(kinds[n])}
        return cls(options.prepare, options.keys, measures, options.present, options.sets, kinds)

    @cached_property
    def _reducers(self) -> list[Reducer]:
        return reducers_for(self.measures)

    def result_of(self, frame: Frame) -> Frame:
        pieces = self._reduce(frame)
        reduced = [pieces[i] for i in range(len(pieces))]
        return self.present(self._merge(self._reducers, False, *reduced))

    def run(self, table: Table, job: Job, empty: Frame) -> Table:
        executor = job.executor
        spreads = self.keys or any(isinstance(each, DistinctValues) for each in self._reducers)
        if len(table.parts) == 1 or not spreads:  # no size could call for more than one partition
            bundles = table.map(executor, "group", self._reduce, job.reads)
            whole = executor.task("group", partial(self._finish_all, job.ordered), *bundles)
            return persist(executor, job.adds, [whole], "Grouping")
        reducers, reduced = zip(*self._reduce_all(table, job, empty), strict=True)
        largest = max(reduced, key=lambda each: each.nbytes)
        count = executor.partition_count(nbytes := sum(each.nbytes for each in reduced))
        count = min(count, max(largest.rows, 1)) if self.keys else 1
        keys = dict.fromkeys(filter(lambda n: n.startswith(KEY), largest.schema.names), False)
        if count == 1:
            arrivals = [[collect(executor, "collect", each, unchanged)] for each in reduced]
        elif job.ordered:
            bounds = range_bounds(executor, largest, keys, count)
            route = partial(range_targets, keys)
            arrivals = [_regroup(executor, each, route, count, bounds) for each in reduced]
        else:
            arrivals = [
                _regroup(executor, e, partial(_by_hash, keys, count), count) for e in reduced
            ]
        finish = partial(self._finish, reducers, job.ordered, not largest.rows)
        groups = [executor.task("merge", finish, *own) for own in zip(*arrivals, strict=True)]
        if count == 1 and nbytes <= executor.small_size:
            return persist_on_use(executor, job.adds, groups[0], largest.rows, nbytes)
        return persist(executor, job.adds, groups, "Merging groups")

    def _reduce_all(self, table: Table, job: Job, empty: Frame) -> list[tuple[Reducer, Table]]:
        """One pass over the table serves all reducers."""
        executor, blanks = job.executor, self._reduce(empty)
        bundles = table.map(executor, "group", self._reduce, job.reads)
        name = "group" if len(blanks) == 1 else "piece"  # an only piece is fused with its bundle
        pieces = [
            (blanks[i].schema, [executor.task(name, partial(piece, i), each) for each in bundles])
            for i in range(len(blanks))
        ]
        begun = start_tables(executor, pieces)
        results: list[tuple[Reducer, Table]] = []
        for i, reducer in enumerate(self._reducers):
            reduced = begun[i].table("Grouping")
            count = min(executor.partition_count(reduced.nbytes), reduced.rows)
            if isinstance(reducer, DistinctValues) and count > 1:
                # Pairs are spread by value too, so that no key's values need fit in one place.
                route = partial(_by_hash, reduced.schema.names, count)
                routed = reduced.map(executor, "route", route, reduced.schema.names)
                summaries = exchange(executor, routed, count, reducer.summarize)
                schema = reducer.summarize(blanks[i]).schema
                reducer = Summary(reducer.measures)
                reduced = persist(executor, schema, summaries, "Counting distinct values")
            results.append((reducer, reduced))
        return results

    def _reduce(self, frame: Frame) -> PartialResults:
        frame = self.prepare(frame)
        backend = frame.backend
        counted = {each.value for each in self.measures.values()}.difference(self.kinds)
        frame = frame.assign({name: _ticks(frame[name.removesuffix(_TICKS)]) for name in counted})
        keys = {
            f"{KEY}{i}.{j}": part
            for i, name in enumerate(self.keys)
            for j, part in enumerate(exact_keys(flat_key(frame[name])))
        } or {f"{KEY}none": backend.full(0, frame.rows, pa.int8())}
        reduced = ((each, each.reduce(Frame(backend, keys), frame)) for each in self._reducers)
        return PartialResults(self._for_each_set(*each) for each in reduced)

    def _for_each_set(self, reducer: Reducer, finest: Frame) -> Frame:
        """A coarser grouping follows from the finest."""
        if self.sets is None:
            return finest
        backend, frames = finest.backend, []
        for number, kept in enumerate(self.sets):
            gone = tuple(f"{KEY}{i}." for i, name in enumerate(self.keys) if name not in kept)
            names = [name for name in finest.names if name.startswith(gone)]
            nulls = {name: backend.full(None, finest.rows, finest[name].type) for name in names}
            marked = Frame(backend, {_SET_KEY: backend.full(number, finest.rows, _SET_TYPE)})
            rows = marked.assign(finest.assign(nulls).columns)
            frames.append(reducer.combine(rows).select(rows.names) if gone else rows)
        return backend.concat(frames)

    def _finish_all(self, ordered: bool, backend: Backend, *bundles: PartialResults) -> Frame:
        reduced = [backend.concat([each[i] for each in bundles]) for i in range(len(bundles[0]))]
        of_no_rows = not any(each.rows for each in reduced)
        return self._finish(self._reducers, ordered, of_no_rows, backend, *reduced)

    def _finish(
        self,
        reducers: Sequence[Reducer],
        ordered: bool,
        of_no_rows: bool,
        _: Backend,
        *reduced: Frame,
    ) -> Frame:
        groups = self._merge(reducers, ordered, *reduced)
        return self.present(self._of_nothing(groups) if of_no_rows else groups)

    def _merge(
        self,
        reducers: Sequence[Reducer],
        ordered: bool,
        *reduced: Frame,
    ) -> Frame:
        (keys, results), *others = (r.finish(f) for r, f in zip(reducers, reduced, strict=True))
        backend = keys.backend
        for own_keys, own in others:
            if keys.rows:
                index = backend.lookup([own_keys[name] for name in keys.names])
                places = index.find(list(keys.columns.values()))
                own = Frame(backend, own).take(places).columns
            results |= own
        for name, each in self.measures.items():
            if each.value not in self.kinds:
                results[name] = _from_ticks(
                    results[name], self.kinds[each.value.removesuffix(_TICKS)]
                )
        for i, name in enumerate(self.keys):
            parts = [keys[key] for key in keys.names if key.startswith(f"{KEY}{i}.")]
            if name in self.measures:
                present = positions(backend, keys.rows).with_nulls_of(parts[0])
                results[name] = results[name].take(present)
            else:
                results[name] = from_exact_keys(parts, self.kinds[name])
        if self.sets is not None:
            results[SET_NUMBER] = keys[_SET_KEY]
        groups = Frame(backend, results, keys.rows)
        if ordered and keys.rows > 1:
            return groups.take(sort_order(keys, dict.fromkeys(keys_of(keys).names, False)))
        return groups

    def _of_nothing(self, empty: Frame) -> Frame:
        """A grouping without keys has one group, even of no rows."""
        backend = empty.backend
        numbers = [i for i, keys in enumerate(self.sets or [self.keys]) if not keys]

        def column(name: str, kind: pa.DataType) -> Column:
            if name == SET_NUMBER:
                return backend.column(pa.array(numbers, _SET_TYPE))
            counts = name in self.measures and self.measures[name].function == "count"
            return backend.full(0 if counts else None, len(numbers), kind)

        columns = {name: column(name, each.type) for name, each in empty.columns.items()}
        return Frame(backend, columns, len(numbers))


def _for_type(measure: Measure, kind: pa.DataType) -> Measure:
    """Times are added up as numbers."""
    if measure.function in ("sum", "mean", "quantile_cont") and pa.types.is_temporal(kind):
        order = tuple((name + _TICKS, down) for name, down in measure.order)
        return dataclasses.replace(measure, value=measure.value + _TICKS, order=order)
    return measure


def _ticks(times: Column) -> Column:
    return to_ticks(convert(times, _BETWEEN_DAYS) if pa.types.is_date(times.type) else times)


def _from_ticks(ticks: Column, kind: pa.DataType) -> Column:
    return from_ticks(convert(ticks, pa.int64()), _BETWEEN_DAYS if pa.types.is_date(kind) else kind)


def _by_hash(names: Iterable[str], count: int, frame: Frame) -> Frame:
    return frame.assign({TARGET: hash_targets([frame[name] for name in names], count)})


def _regroup(
    executor: Executor, reduced: Table, route: Callable[..., Frame], count: int, *inputs: Task
) -> list[Task]:
    routed = reduced.map(executor, "route", route, reduced.schema.names, *inputs)
    return exchange(executor, routed, count, unchanged)

"""The kinds of aggregate, by what a partition must hand on for them.

A reduced frame has key columns, whose names start with `KEY`, and a row for every key that it saw.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.rows import (
    POSITION,
    count_each_position,
    distinct_keys,
    distinct_rows,
    exact_keys,
    from_exact_keys,
    positions,
    run_numbers,
    run_offsets,
    run_starts,
)
from spillflow.engine.ordering import sort_order
from spillflow.expr.casts import convert
from spillflow.expr.elements import Lists
from spillflow.expr.keys import flat_key
from spillflow.expr.types import is_instant
from spillflow.ops import partial_aggregates
from spillflow.ops.schema import ColumnSchema

KEY = "key "
_VALUE = "value "
_GROUP = "group"
_FLOAT = pa.float64()


@dataclass(frozen=True)
class Measure:
    """One aggregate of the column `value`.

    `first`, `last` and `list` take the rows where the column `where` is true, in `order` and then
    in the table's. The others skip nulls. `fraction` is that of a quantile.
    """

    function: str
    value: str
    distinct: bool = False
    order: tuple[tuple[str, bool], ...] = ()
    where: str | None = None
    fraction: float = 0.5

    @property
    def follows_order(self) -> bool:
        """Whether the order of the rows can show in it."""
        return self.function in ("first", "last", "list")

    @property
    def columns(self) -> list[str]:
        """Those that it reads."""
        paired = [self.value + partial_aggregates.PAIRED] * (self.function == "covar")
        ordering = (name for name, _ in self.order)
        return [self.value, *paired, *ordering, *filter(None, [self.where])]


def require_suitable(measure: Measure, kinds: Mapping[str, pa.DataType]) -> None:
    """Raises unless the measure can be taken of columns of these types."""
    value, *others = (ColumnSchema(_unbracketed(name), kinds[name]) for name in measure.columns)
    if measure.function != "count" and (measure.distinct or not measure.follows_order):
        value.require_flat()
    for column in others:
        column.require_flat()
    is_time = pa.types.is_duration(value.type) or (
        is_instant(value.type) and measure.function != "sum"
    )
    if measure.function in (
        "std",
        "var",
        "covar",
        *("sum", "mean", "quantile_cont") * (not is_time),
    ):
        for column in (value, *others):
            column.require_numbers()


def _unbracketed(name: str) -> str:
    return name[1:-1] if name.startswith("(") and name.endswith(")") else name


def keys_of(frame: Frame) -> Frame:
    """The key columns."""
    return frame.select(name for name in frame.names if name.startswith(KEY))


@dataclass(frozen=True)
class Reducer(ABC):
    """Computes some measures, by the names of their results."""

    measures: Mapping[str, Measure]

    @abstractmethod
    def reduce(self, keys: Frame, values: Frame) -> Frame:
        """What one partition hands on."""

    @abstractmethod
    def combine(self, reduced: Frame) -> Frame:
        """One reduced frame from several that lie end to end, in the table's order."""

    @abstractmethod
    def finish(self, reduced: Frame) -> tuple[Frame, dict[str, Column]]:
        """The distinct keys and their results, from all reduced frames that have those keys."""

    def _with_values(self, keys: Frame, values: Frame) -> Frame:
        names = (name for each in self.measures.values() for name in each.columns)
        return keys.assign({_VALUE + name: values[name] for name in names})


def reducers_for(measures: Mapping[str, Measure]) -> list[Reducer]:
    """As few as compute all the measures."""
    shared: dict[tuple[type[Reducer], object], dict[str, Measure]] = {}
    for name, each in measures.items():
        kind: tuple[type[Reducer], object]
        if each.function in partial_aggregates.MERGEABLE:
            kind = (DistinctValues, each.value) if each.distinct else (Summary, None)
        elif each.function in ("first", "last"):
            kind = Choice, (each.function, each.order, each.where)
        else:
            kind = AllRows, None
        shared.setdefault(kind, {})[name] = each
    return [reducer(own) for (reducer, _), own in shared.items()] or [Summary({})]


class Summary(Reducer):
    """Counts, sums, extremes and spreads: a few numbers for each key."""

    def reduce(self, keys: Frame, values: Frame) -> Frame:
        wanted: dict[str, list[str]] = {}
        for each in self.measures.values():
            wanted.setdefault(each.value, []).append(each.function)
            if each.function == "covar":
                wanted[each.value + partial_aggregates.PAIRED] = ["mean"]
        return partial_aggregates.summarize(keys, {n: (values[n], wanted[n]) for n in wanted})

    def combine(self, reduced: Frame) -> Frame:
        return partial_aggregates.merge([reduced])

    def finish(self, reduced: Frame) -> tuple[Frame, dict[str, Column]]:
        groups = self.combine(reduced)
        return keys_of(groups), {
            name: partial_aggregates.statistic(groups, each.value, each.function)
            for name, each in self.measures.items()
        }


class DistinctValues(Reducer):
    """Such measures of one column's distinct values: each pair of key and value once."""

    @property
    def _value(self) -> str:
        return next(iter(self.measures.values())).value

    def reduce(self, keys: Frame, values: Frame) -> Frame:
        parts = enumerate(exact_keys(flat_key(values[self._value])))
        return self.combine(keys.assign({f"{_VALUE}{i}": part for i, part in parts}))

    def combine(self, reduced: Frame) -> Frame:
        return distinct_keys(reduced)

    def summarize(self, reduced: Frame) -> Frame:
        """What `Summary` reduces to, from all reduced frames that have those pairs."""
        pairs = self.combine(reduced)
        parts = [column for name, column in pairs.columns.items() if name.startswith(_VALUE)]
        values = Frame(pairs.backend, {self._value: from_exact_keys(parts, parts[-1].type)})
        return Summary(self.measures).reduce(keys_of(pairs), values)

    def finish(self, reduced: Frame) -> tuple[Frame, dict[str, Column]]:
        return Summary(self.measures).finish(self.summarize(reduced))


class Choice(Reducer):
    """The first or the last row in one order: that row, for each key."""

    @property
    def _rule(self) -> Measure:
        return next(iter(self.measures.values()))

    def reduce(self, keys: Frame, values: Frame) -> Frame:
        return self.combine(self._with_values(keys, values))

    def combine(self, reduced: Frame) -> Frame:
        rule = self._rule
        # A row that does not take part still stands for its key, at the far end.
        order = {} if rule.where is None else {_VALUE + rule.where: rule.function == "first"}
        order |= {_VALUE + name: down for name, down in rule.order if _VALUE + name not in order}
        ranked = reduced.take(sort_order(reduced, order)) if order else reduced
        return distinct_rows(ranked, keys_of(reduced).names, rule.function)

    def finish(self, reduced: Frame) -> tuple[Frame, dict[str, Column]]:
        rows, where = self.combine(reduced), self._rule.where
        values = {name: rows[_VALUE + each.value] for name, each in self.measures.items()}
        if where is not None:
            places = positions(rows.backend, rows.rows).where(rows[_VALUE + where])
            values = {name: column.take(places) for name, column in values.items()}
        return keys_of(rows), values


class AllRows(Reducer):
    """Lists, quantiles and the mode, which need all of a key's values in one place."""

    def reduce(self, keys: Frame, values: Frame) -> Frame:
        return self._with_values(keys, values)

    def combine(self, reduced: Frame) -> Frame:
        return reduced

    def finish(self, reduced: Frame) -> tuple[Frame, dict[str, Column]]:
        backend, keys = reduced.backend, keys_of(reduced)
        distinct = distinct_keys(keys)
        groups = backend.full(0, 0, POSITION)
        if distinct.rows:
            index = backend.lookup(list(distinct.columns.values()))
            groups = index.find(list(keys.columns.values()))
        rows = reduced.assign({_GROUP: groups})
        results = {n: _of_rows(each, rows, distinct.rows) for n, each in self.measures.items()}
        return distinct, results


def of_each_list(function: str, lists: Column, fraction: float) -> Column:
    """A quantile of each list's values."""
    each = Lists(lists)
    rows = Frame(lists.backend, {_GROUP: each.owners, _VALUE: each.elements})
    return _of_rows(Measure(function, "", fraction=fraction), rows, len(lists))


def _of_rows(measure: Measure, rows: Frame, count: int) -> Column:
    """For each of `count` groups, in the order of their numbers."""
    backend, name = rows.backend, _VALUE + measure.value
    rows = rows.select([_GROUP, *(_VALUE + each for each in measure.columns)])
    is_list = measure.function == "list"
    if measure.where is not None:
        rows = rows.filter(rows[_VALUE + measure.where])
    if not is_list and rows[name].null_count:
        rows = rows.filter(rows[name].is_valid())
    if measure.distinct:
        rows = distinct_rows(rows, [_GROUP, name])
    order = {
        _VALUE + key: down
        for key, down in measure.order or [(measure.value, False)] * (not is_list)
    }
    rows = rows.select([_GROUP, name]).take(sort_order(rows, {_GROUP: False, **order}))
    values, sizes = rows[name], count_each_position(rows[_GROUP], count)
    starts, sizes = run_offsets(sizes), sizes.where(sizes.compare(">", 0))
    if is_list:
        return backend.lists(sizes, values)
    if measure.function == "mode":
        return _commonest(rows[_GROUP], values, count)
    if measure.function == "quantile_disc":
        rank = sizes.cast(_FLOAT).arithmetic("*", measure.fraction).function("ceil")
        return values.take(
            starts.arithmetic("+", rank.clip(1, None).cast(POSITION)).arithmetic("-", 1)
        )
    place = sizes.arithmetic("-", 1).cast(_FLOAT).arithmetic("*", measure.fraction)
    low, high = (
        convert(values.take(starts.arithmetic("+", place.function(end).cast(POSITION))), _FLOAT)
        for end in ("floor", "ceil")
    )
    weight = place.arithmetic("-", place.function("floor"))
    rest = weight.function("negate").arithmetic("+", 1)
    between = low.arithmetic("*", rest).arithmetic("+", high.arithmetic("*", weight))
    return low.where(low.compare("==", high), between)


def _commonest(groups: Column, values: Column, count: int) -> Column:
    """From sorted rows. Of equally common values, the first."""
    backend = groups.backend
    begins = run_starts([groups, *exact_keys(values)])
    groups, values = groups.filter(begins), values.filter(begins)
    lengths = count_each_position(run_numbers(begins), len(groups))
    ranked = backend.sort_order([groups, lengths], [False, True])
    sizes = count_each_position(groups, count)
    return values.take(ranked.take(run_offsets(sizes).where(sizes.compare(">", 0))))

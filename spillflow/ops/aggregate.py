"""Steps that turn each group of rows into one."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import BeforeValidator, Field

from spillflow import expr
from spillflow.backend import Frame
from spillflow.core.errors import ConfigError, under_config_key
from spillflow.engine import Table
from spillflow.engine.table import Estimate
from spillflow.ops.aggregation.calls import AggregateCalls
from spillflow.ops.aggregation.grouping import SET_NUMBER, GroupAggregation
from spillflow.ops.aggregation.reducers import Measure, require_suitable
from spillflow.ops.base import Job, Selection, Shape, TableOperator, flatten_selection, register
from spillflow.ops.options import Names, Sql, one_or_more
from spillflow.ops.schema import ColumnSchema, Schema

_Statistics = Annotated[
    list[
        Literal[
            "count",
            "nunique",
            "sum",
            "mean",
            "median",
            "std",
            "var",
            "min",
            "max",
            "list",
            "first",
            "last",
        ]
    ],
    BeforeValidator(one_or_more),
]
_Texts = tuple[tuple[str, str], ...]
_NARROWED = {
    **dict.fromkeys(["count", "nunique"], pa.int32()),
    **dict.fromkeys(["sum", "mean", "median", "std", "var"], pa.float32()),
}


@lru_cache(maxsize=256)
def _split(aggregates: _Texts) -> tuple[dict[str, expr.Expression], AggregateCalls]:
    """Each output over the columns that hold measures, and those."""
    calls = AggregateCalls()
    return {name: calls.split(expr.parse(text)) for name, text in aggregates}, calls


def _prepare(keys: Sequence[str], aggregates: _Texts, frame: Frame) -> Frame:
    arguments = _split(aggregates)[1].arguments
    return frame.select(keys).assign({n: each.evaluate(frame) for n, each in arguments.items()})


def _present(keys: Sequence[str], aggregates: _Texts, groups: Frame) -> Frame:
    values = {name: each.evaluate(groups) for name, each in _split(aggregates)[0].items()}
    return groups.select(keys).assign(values)


@register
class Aggregate(TableOperator):
    """SQL's GROUP BY: one row for each key, in key order, with null as a key that comes last.

    An expression may combine [aggregate functions](sql.md#aggregates) with each other and with
    the keys. `list`, `first`, `last` and `string_agg` follow their ORDER BY, or the rows' order.
    """

    op = "aggregate"
    relation = "aggregate"
    takes_columns = "none"
    carries = False
    whole_table = True

    by: Names = Field(default_factory=list)
    """The key columns. Without any there is one row."""
    aggregates: Annotated[dict[str, Sql], Field(min_length=1)]
    """New columns by name, such as `{revenue: "sum(price * quantity)"}`."""

    @property
    def grouping_sets(self) -> Sequence[Sequence[str]] | None:
        """The lists of keys that it groups by in turn, if not by all at once."""
        return None

    @property
    def uses_order(self) -> Literal["no", "ties", "yes"]:
        measures = _split(tuple(self.aggregates.items()))[1].measures.values()
        own_orders = [bool(each.order) for each in measures if each.follows_order]
        return "no" if not own_orders else "ties" if all(own_orders) else "yes"

    def estimate(self, rows: Estimate, sides: Sequence[Estimate]) -> Estimate:
        return super().estimate(rows, sides) if self.by else Estimate.of(1)

    def _texts(self, adds: Collection[str]) -> _Texts:
        return tuple(each for each in self.aggregates.items() if each[0] in adds)

    def _grouping(self, adds: Collection[str]) -> GroupAggregation:
        texts = self._texts(adds)
        prepare, present = (partial(each, self.by, texts) for each in (_prepare, _present))
        measures = _split(texts)[1].measures
        return GroupAggregation(prepare, self.by, measures, present, self.grouping_sets)

    def _check_keys(self, keys: Schema) -> None:
        for column in keys:
            column.require_flat()

    def needed_reads(self, reads: Sequence[str], adds: Collection[str]) -> Collection[str]:
        arguments = _split(self._texts(adds))[1].arguments.values()
        return {*self.by, *(name for each in arguments for name in each.columns(reads))}

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        with under_config_key("by"):
            self._check_keys(columns.select_by_name(self.by))
        reads, types = dict.fromkeys(self.by), columns.to_arrow()
        for name, text in self.aggregates.items():
            with under_config_key("aggregates", name):
                if name in self.by:
                    raise ConfigError("Is the name of a key. Choose another.")
                outputs, calls = _split(((name, text),))
                kinds = {label: each.type(types) for label, each in calls.arguments.items()}
                for argument in calls.arguments.values():
                    reads.update(dict.fromkeys(argument.columns(columns.column_names)))
                for measure in calls.measures.values():
                    require_suitable(measure, kinds)
                results = {*calls.measures, *self.by, *[SET_NUMBER] * bool(self.grouping_sets)}
                for loose in set(outputs[name].columns([*types.names, *results])) - results:
                    raise ConfigError(f"`{loose}` should be in `by`, or inside an aggregate.")
        with under_config_key("aggregates"):
            schema = self._grouping(self.aggregates).schema(
                columns.select_by_name(reads).to_arrow()
            )
        return Shape(
            list(reads), [columns[c.name] if c.name in self.by else c for c in Schema(schema)]
        )

    def run(self, table: Table, job: Job) -> Table:
        return self._grouping(job.adds.names).run(table, job)


class GroupingSets(Aggregate):
    """A query's GROUP BY, which may have several sets of keys, and no aggregate at all."""

    aggregates: dict[str, Sql]
    sets: list[list[str]] | None = None

    @property
    def grouping_sets(self) -> Sequence[Sequence[str]] | None:
        return self.sets

    def _check_keys(self, keys: Schema) -> None:
        """Its rows need no order that a user could rely on, so a key may be a list or a struct."""


@register
class Groupby(TableOperator):
    """One row for each key, in key order, with columns named `<column>_<agg>`.

    Rows with a null key are dropped, and NaN counts as null. `count` and `nunique` are int32;
    `sum`, `mean`, `median`, `std` and `var` (sample) are float32; the others keep the type.
    `first` and `last` are the ends of `list`. In Python, a key is output only if it is selected.
    """

    op = "groupby"
    relation = "aggregate"
    takes_columns = "optional"
    carries = False
    whole_table = True

    groupby_cols: Annotated[Names, Field(min_length=1)]
    """The key columns."""
    sort_cols: Names | None = None
    """The order of rows within a group. Ties keep the table's order."""
    aggs: _Statistics | dict[str, _Statistics] = ["list"]  # noqa: RUF012
    """Any of `count`, `nunique`, `sum`, `mean`, `median`, `std`, `var`, `min`, `max`, `list`,
    `first` and `last`: for all columns but the keys, or by column."""
    name_sep: str = "_"
    """Joins a column's name and a statistic's."""
    ascending: bool = True
    """The direction of `sort_cols`."""

    def _results(self, selection: Selection) -> dict[str, tuple[str, str]]:
        names = [name for name in flatten_selection(selection) if name not in self.groupby_cols]
        wanted = self.aggs if isinstance(self.aggs, dict) else dict.fromkeys(names, self.aggs)
        return {f"{n}{self.name_sep}{s}": (s, n) for n, chosen in wanted.items() for s in chosen}

    @property
    def uses_order(self) -> Literal["no", "ties", "yes"]:
        asked = self.aggs.values() if isinstance(self.aggs, dict) else [self.aggs]
        if not any(self._measure(which, "").follows_order for each in asked for which in each):
            return "no"
        return "ties" if self.sort_cols else "yes"

    def _measure(self, which: str, name: str) -> Measure:
        function = {"nunique": "count", "median": "quantile_cont"}.get(which, which)
        measure = Measure(function, name, distinct=which == "nunique")
        order = tuple((each, not self.ascending) for each in self.sort_cols or ())
        return dataclasses.replace(measure, order=order) if measure.follows_order else measure

    def _grouping(self, selection: Selection) -> GroupAggregation:
        results = self._results(selection)
        measures = {label: self._measure(*each) for label, each in results.items()}
        return GroupAggregation(
            self._prepare, self.groupby_cols, measures, partial(_narrow, results)
        )

    def _prepare(self, frame: Frame) -> Frame:
        frame = frame.assign({name: column.nan_to_null() for name, column in frame.columns.items()})
        for name in self.groupby_cols:
            frame = frame.filter(frame[name].is_valid()) if frame[name].null_count else frame
        return frame

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        for option in ("groupby_cols", "sort_cols"):
            with under_config_key(option):
                for name in getattr(self, option) or ():
                    columns[name].require_flat()
        results = self._results(selection)
        with under_config_key("aggs"):
            for which, name in results.values():
                require_suitable(self._measure(which, name), {c.name: c.type for c in columns})
                if _NARROWED.get(which) == pa.float32():
                    columns[name].require_numbers()
        values: Sequence[str] = [name for _, name in results.values()]
        reads = columns.select_by_name([*self.groupby_cols, *(self.sort_cols or ()), *values])
        made = Schema(self._grouping(selection).schema(reads.to_arrow()))
        adds = [columns[name] for name in self.groupby_cols if name in flatten_selection(selection)]
        for label, (which, name) in results.items():
            same_values = which in ("list", "first", "last", "min", "max")
            kept = columns[name] if same_values else made[label]
            adds.append(ColumnSchema(label, made[label].type, kept.tags, kept.properties))
        return Shape(reads.column_names, adds)

    def run(self, table: Table, job: Job) -> Table:
        return self._grouping(job.selection).run(table, job)


def _narrow(results: Mapping[str, tuple[str, str]], groups: Frame) -> Frame:
    narrowed = {}
    for name, (which, _) in results.items():
        if which in _NARROWED:
            column = groups[name].cast(_NARROWED[which])
            narrowed[name] = column.fill_null(0) if which == "sum" else column
    return groups.assign(narrowed)

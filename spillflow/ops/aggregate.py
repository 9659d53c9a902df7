"""Steps that turn each group of rows into one."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import BeforeValidator, Field

from spillflow import expr
from spillflow.backend import Frame
from spillflow.core.errors import ConfigError, under_config_key
from spillflow.engine import Table
from spillflow.ops.base import Job, Selection, Shape, TableOperator, flatten_selection, register
from spillflow.ops.grouping import GroupAggregation, require_suitable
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
_NARROWED = {
    **dict.fromkeys(["count", "nunique"], pa.int32()),
    **dict.fromkeys(["sum", "mean", "median", "std", "var"], pa.float32()),
}


_Split = tuple[dict[str, expr.Expression], dict[str, tuple[str, expr.Expression]]]


@lru_cache(maxsize=64)
def _split(aggregates: tuple[tuple[str, str], ...]) -> _Split:
    """Each output over the columns that hold aggregates, and each of those."""
    outer, inner = {}, {}
    for name, text in aggregates:
        outer[name], found = expr.parse(text).split_aggregates()
        inner.update(found)
    return outer, inner


@register
class Aggregate(TableOperator):
    """SQL's GROUP BY: one row for each key, in key order, with null as a key that comes last.

    The functions are `count(*)`, `count`, `count(distinct x)`, `sum`, `avg`, `min`, `max`,
    `stddev`, `variance`, `median`, and `list`, `first` and `last` in row order. An expression may
    combine them with each other and with the keys.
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

    def _split(self) -> _Split:
        return _split(tuple(self.aggregates.items()))

    def _grouping(self) -> GroupAggregation:
        results = {name: (how, f"({each.text})") for name, (how, each) in self._split()[1].items()}
        return GroupAggregation(self._prepare, self.by, results, self._present)

    def _prepare(self, frame: Frame) -> Frame:
        arguments = {f"({each.text})": each for _, each in self._split()[1].values()}
        values = {name: each.evaluate(frame) for name, each in arguments.items()}
        return frame.select(self.by).assign(values)

    def _present(self, groups: Frame) -> Frame:
        values = {name: each.evaluate(groups) for name, each in self._split()[0].items()}
        return groups.select(self.by).assign(values)

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        with under_config_key("by"):
            for name in self.by:
                columns[name].require_flat()
        reads = dict.fromkeys(self.by)
        for name, text in self.aggregates.items():
            with under_config_key("aggregates", name):
                if name in self.by:
                    raise ConfigError("Is the name of a key. Choose another.")
                outer, inner = expr.parse(text).split_aggregates()
                for how, argument in inner.values():
                    reads.update(dict.fromkeys(argument.columns(columns.column_names)))
                    require_suitable(
                        how, ColumnSchema(argument.text, argument.type(columns.to_arrow()))
                    )
                for loose in set(outer.columns([*columns.column_names, *inner])) - {
                    *inner,
                    *self.by,
                }:
                    raise ConfigError(f"`{loose}` should be in `by`, or inside an aggregate.")
        with under_config_key("aggregates"):
            schema = self._grouping().schema(columns.select_by_name(reads).to_arrow())
        return Shape(
            list(reads), [columns[c.name] if c.name in self.by else c for c in Schema(schema)]
        )

    def run(self, table: Table, job: Job) -> Table:
        return self._grouping().run(table, job)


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

    def _grouping(self, selection: Selection) -> GroupAggregation:
        results = self._results(selection)
        within = dict.fromkeys(self.sort_cols or (), not self.ascending)
        return GroupAggregation(
            self._prepare, self.groupby_cols, results, partial(_narrow, results), within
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
                require_suitable(which, columns[name])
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

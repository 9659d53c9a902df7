"""Steps that join the rows with a side source."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Annotated, Literal, Self

import pyarrow as pa
from pydantic import Field, model_validator

from spillflow import expr
from spillflow.backend import Column, Frame
from spillflow.config.base import Size, expand_columns
from spillflow.core.errors import ConfigError, under_config_key
from spillflow.core.types import type_name
from spillflow.engine import Table
from spillflow.engine.derived import MappedTable, PersistedTable, renamed
from spillflow.engine.table import Estimate
from spillflow.expr.casts import convert
from spillflow.expr.expression import quoted
from spillflow.expr.types import common_type
from spillflow.ops.base import Job, Selection, Shape, TableOperator, register
from spillflow.ops.conditions import selectivity
from spillflow.ops.deduplicate import deduplicated
from spillflow.ops.joins.condition import Comparison, JoinCondition, Operator
from spillflow.ops.joins.matching import JoinSpec
from spillflow.ops.joins.strategy import Joiner, matches_a_row, start_build_side
from spillflow.ops.options import Names, Source, Sql
from spillflow.ops.rows import filtered
from spillflow.ops.schema import ColumnSchema, Schema

_Keys = Annotated[Names, Field(min_length=1)]
_LEFT, _RIGHT = "__spillflow_left__", "__spillflow_right__"


def _key_types(
    left: Schema, left_on: Sequence[str], right: Schema, right_on: Sequence[str], option: str
) -> list[pa.DataType]:
    if len(left_on) != len(right_on):
        raise ConfigError("Should have as many columns as `on`.", (option,))
    kinds = []
    for one, other in zip(left_on, right_on, strict=True):
        with under_config_key("on"):
            left[one].require_flat()
        with under_config_key(option):
            right[other].require_flat()
        kinds.append(common_type(left[one].type, right[other].type))
        if kinds[-1] is None:
            raise ConfigError(
                f"`{one}` is {type_name(left[one].type)}, and the other table's `{other}` is "
                f"{type_name(right[other].type)}. `cast` one, or declare it in `dtypes`.",
                ("on",),
            )
    return kinds


def _equalities(
    on: Sequence[str], right_on: Sequence[str], op: Operator, kinds: Sequence[pa.DataType]
) -> list[Comparison]:
    triples = zip(on, right_on, kinds, strict=True)
    return [Comparison(quoted(a), op, quoted(_RIGHT + b), kind, True) for a, b, kind in triples]


def _set_apart(right: Table, columns: Collection[str]) -> Table:
    """Those columns, under names that no left column has."""
    return renamed(right, {_RIGHT + name: name for name in columns})


def _joined(
    joiner: Joiner,
    left: Table,
    right: Table,
    spec: JoinSpec,
    job: Job,
    sources: Mapping[str, str],
) -> Table:
    """The job's carried columns, and under each name in `sources` that column of either table."""
    sources = {**{name: name for name in job.carried.names}, **sources}
    fields = {each.name: each for each in (*left.schema, *right.schema)}
    schema = pa.schema([fields[name] for name in dict.fromkeys(sources.values())])
    return renamed(joiner.join(left, right, spec, schema, job.prefetched), sources)


def _repeats_error(job: Job, right_on: Sequence[str]) -> str | None:
    if not job.one_to_one:
        return None
    return (
        f"The other table repeats values of {', '.join(right_on)}, so the join has more rows than "
        "the branch that it is added to. Make that table's keys unique, or start both branches "
        "from the join."
    )


@register
class Join(TableOperator):
    """Joins the rows with those of a side source, as SQL does: a null key matches nothing.

    Rows keep their order, and one row's matches keep the source's. The source's rows that a
    `right` or `full` join keeps without a match come last, with their own keys in the `on` columns.

    `asof` gives each row the source's latest row at or before its time, or nulls. The last of the
    `on` columns is that time, and the others must be equal.
    """

    op = "join"
    relation = "join"
    takes_columns = "none"
    source_options = ("source",)
    extends = True

    source: Source
    """A name under `sources`. In Python, a `Dataset`, a frame or a path."""
    on: _Keys
    """The key columns."""
    how: Literal["left", "inner", "right", "full", "semi", "anti", "asof"] = "left"
    """`semi` keeps the rows that have a match, and `anti` the others; neither adds columns."""
    right_on: _Keys | None = None
    """The source's key columns, where their names differ."""
    select: Names | None = None
    """The source's columns to add, as names or globs; by default all but its keys."""
    prefix: str = ""
    """Starts the added columns' names."""
    where: Sql | None = None
    """A condition on the source's own columns. Only the rows that meet it take part."""
    broadcast_limit: Size | None = None
    """The most of the source that is sent to every worker; by default, what their memory allows."""
    direction: Literal["backward", "forward"] = "backward"
    """For `asof`: `forward` takes the earliest row at or after the time."""
    allow_exact_matches: bool = True
    """For `asof`: if false, a row of the very same time does not match."""

    @model_validator(mode="after")
    def _as_of_options(self) -> Self:
        if self.how != "asof" and (self.direction != "backward" or not self.allow_exact_matches):
            raise ValueError("takes `direction` and `allow_exact_matches` only with `how: asof`")
        return self

    @property
    def keeps_rows(self) -> bool:
        return self.how in ("left", "asof")

    @property
    def uses_order(self) -> Literal["no"]:
        return "no"

    @property
    def reads_other_rows(self) -> bool:
        return self.how in ("right", "full")

    @property
    def replaced_columns(self) -> Sequence[str]:
        return self.on if self.how in ("right", "full") else ()

    @property
    def right_keys(self) -> Sequence[str]:
        """The source's key columns."""
        return self.right_on or self.on

    def estimate(self, rows: Estimate, sides: Sequence[Estimate]) -> Estimate:
        right = sides[0].scaled(selectivity(self.expression.tree) if self.expression else 1)
        return rows.scaled(matches_a_row(rows, right, self.how))

    @property
    def expression(self) -> expr.Expression | None:
        return expr.parse(self.where) if self.where else None

    def side_columns(
        self, side_sources: Mapping[str, Schema], adds: Collection[str]
    ) -> Mapping[str, Sequence[str]]:
        right, condition = side_sources[self.source], self.expression
        tested = condition.columns(right.column_names) if condition else ()
        return {self.source: [*self.right_keys, *self._added(right, adds).values(), *tested]}

    def joined_columns(self, right: Schema) -> dict[str, str]:
        if self.how in ("semi", "anti"):
            if self.select:
                raise ConfigError(f"A {self.how} join adds no columns.", ("select",))
            return {}
        names = right.excluding_by_name(self.right_keys).column_names
        with under_config_key("select"):
            names = (
                names if self.select is None else expand_columns(self.select, right.column_names)
            )
        return {self.prefix + name: name for name in names}

    def _added(self, right: Schema, adds: Collection[str]) -> dict[str, str]:
        return {new: old for new, old in self.joined_columns(right).items() if new in adds}

    def _types(self, left: Schema, right: Schema) -> list[pa.DataType]:
        option = "right_on" if self.right_on else "on"
        return _key_types(left, self.on, right, self.right_keys, option)

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        right = side_sources[self.source]
        kinds = dict(zip(self.on, self._types(columns, right), strict=True))
        if self.where:
            with under_config_key("where"):
                expr.parse(self.where).condition_columns(right.to_arrow())
        keys = (
            ColumnSchema(n, kinds[n], columns[n].tags) for n in dict.fromkeys(self.replaced_columns)
        )
        added = (right[old].named(new) for new, old in self.joined_columns(right).items())
        return Shape(self.on, [*keys, *added])

    def _right(self, source: Table, adds: Collection[str]) -> Table:
        if (condition := self.expression) is not None:
            source = filtered(source, source.schema, condition)
        added = self._added(Schema(source.schema), adds).values()
        return _set_apart(source, dict.fromkeys([*self.right_keys, *added]))

    def _spec(self, left: pa.Schema, source: pa.Schema, too_many: str | None = None) -> JoinSpec:
        keys = _equalities(self.on, self.right_keys, "=", self._types(Schema(left), Schema(source)))
        if self.how != "asof":
            return JoinSpec(self.how, JoinCondition(keys), too_many=too_many)
        ops: tuple[Operator, Operator] = (
            (">", ">=") if self.direction == "backward" else ("<", "<=")
        )
        time = Comparison(
            keys[-1].left, ops[self.allow_exact_matches], keys[-1].right, keys[-1].type
        )
        return JoinSpec("left", JoinCondition(keys[:-1], nearest=time))

    def prefetch(self, job: Job) -> PersistedTable | None:
        source = job.side_sources[self.source]
        spec, right = (
            self._spec(job.read_schema, source.schema),
            self._right(source, job.adds.names),
        )
        return None if self.replaced_columns else start_build_side(job.executor, right, spec)

    def run(self, table: Table, job: Job) -> Table:
        source = job.side_sources[self.source]
        spec = self._spec(table.schema, source.schema, _repeats_error(job, self.right_keys))
        added = self._added(Schema(source.schema), job.adds.names)
        sources = {new: _RIGHT + old for new, old in added.items()}
        merged = dict(zip(self.replaced_columns, self.right_keys, strict=False))
        for own, other in merged.items():
            sources |= {_LEFT + own: own, _RIGHT + own: _RIGHT + other}
        joiner = Joiner(job.executor, job.ordered, self.broadcast_limit)
        joined = _joined(joiner, table, self._right(source, job.adds.names), spec, job, sources)
        keys = {each.name: each.type for each in job.adds if each.name in merged}
        reads = [side + name for name in keys for side in (_LEFT, _RIGHT)]
        merge = partial(_merge_keys, keys)
        return MappedTable(job.schema, joined.parts, joined, merge, reads, list(keys))


def _merge_keys(kinds: Mapping[str, pa.DataType], frame: Frame, _: Sequence[str]) -> Frame:
    def merged(name: str) -> Column:
        own, other = (convert(frame[side + name], kinds[name]) for side in (_LEFT, _RIGHT))
        return own.fill_null(other)

    return frame.assign({name: merged(name) for name in kinds})


@register
class JoinExternal(TableOperator):
    """NVTabular's join: like `join`, except that null and NaN keys match each other.

    A key of the other table that has a name of its own is added too.
    """

    op = "join_external"
    relation = "join"
    takes_columns = "none"
    source_options = ("df_ext",)
    extends = True
    ignored = ("kind_ext", "cache")

    df_ext: Source
    """A name under `sources`. In Python, a `Dataset`, a frame, an Arrow table or a path."""
    on: _Keys
    """The key columns."""
    how: Literal["left", "inner"] = "left"
    """Whether rows without a match stay."""
    on_ext: _Keys | None = None
    """The other table's key columns, where their names differ."""
    columns_ext: Names | None = None
    """The other table's columns to use; by default all."""
    drop_duplicates_ext: bool | None = None
    """Use only one of the other table's rows that are equal in all of `columns_ext`."""

    @property
    def keeps_rows(self) -> bool:
        return self.how == "left"

    @property
    def uses_order(self) -> Literal["no"]:
        return "no"

    def side_columns(
        self, side_sources: Mapping[str, Schema], adds: Collection[str]
    ) -> Mapping[str, Sequence[str]]:
        right = side_sources[self.df_ext]
        return {self.df_ext: [*(self.on_ext or self.on), *(self.columns_ext or right.column_names)]}

    def joined_columns(self, right: Schema) -> dict[str, str]:
        return {name: name for name in self._adds(right)}

    def _adds(self, right: Schema) -> list[str]:
        with under_config_key("columns_ext"):
            used = right.select_by_name(self.columns_ext or right.column_names)
            for column in used if self.drop_duplicates_ext else ():
                column.require_flat()
        pairs = zip(self.on, self.on_ext or self.on, strict=True)
        return used.excluding_by_name([one for one, other in pairs if one == other]).column_names

    def _spec(self, left: Schema, right: Schema, too_many: str | None = None) -> JoinSpec:
        right_on = self.on_ext or self.on
        kinds = _key_types(left, self.on, right, right_on, "on_ext" if self.on_ext else "on")
        condition = JoinCondition(_equalities(self.on, right_on, "missing-safe", kinds))
        return JoinSpec(self.how, condition, too_many=too_many)

    def _right(self, source: Table) -> Table:
        added = self._adds(Schema(source.schema))
        return _set_apart(source, dict.fromkeys([*(self.on_ext or self.on), *added]))

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        right = side_sources[self.df_ext]
        self._spec(columns, right)
        return Shape(self.on, [right[name] for name in self._adds(right)])

    def prefetch(self, job: Job) -> PersistedTable | None:
        source = job.side_sources[self.df_ext]
        spec = self._spec(Schema(job.read_schema), Schema(source.schema))
        if self.drop_duplicates_ext:
            return None
        return start_build_side(job.executor, self._right(source), spec)

    def run(self, table: Table, job: Job) -> Table:
        source, too_many = (
            job.side_sources[self.df_ext],
            _repeats_error(job, self.on_ext or self.on),
        )
        spec = self._spec(Schema(table.schema), Schema(source.schema), too_many)
        right = self._right(source)
        if self.drop_duplicates_ext:
            right = deduplicated(job.executor, right, right.schema, right.schema.names)
        sources = {name: _RIGHT + name for name in job.adds.names}
        return _joined(Joiner(job.executor, job.ordered), table, right, spec, job, sources)

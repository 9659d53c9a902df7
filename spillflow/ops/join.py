"""Steps that join the rows with a side source."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import Field

from spillflow import expr
from spillflow.config.base import Size, expand_columns
from spillflow.core.errors import ConfigError, under_config_key
from spillflow.core.types import type_name
from spillflow.engine import Executor, Table
from spillflow.engine.derived import PersistedTable
from spillflow.expr.types import common_type
from spillflow.ops.base import Job, Selection, Shape, TableOperator, register
from spillflow.ops.hash_join import HashJoin, prefetch_build_side
from spillflow.ops.options import Names, Source, Sql
from spillflow.ops.schema import Schema

_Keys = Annotated[Names, Field(min_length=1)]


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


@register
class Join(TableOperator):
    """Joins the rows with those of a side source, as SQL does: a null key matches nothing.

    Rows keep their order, and one row's matches keep the source's. A small source is sent to
    every worker; with a large one both sides are shuffled. The result is the same.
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
    how: Literal["left", "inner", "semi", "anti"] = "left"
    """`semi` keeps the rows that have a match, and `anti` the others; neither adds columns."""
    right_on: _Keys | None = None
    """The source's key columns, where their names differ."""
    select: Names | None = None
    """The source's columns to add, as names or globs; by default all but its keys."""
    prefix: str = ""
    """Starts the added columns' names."""
    where: Sql | None = None
    """A condition on the source's own columns. Only the rows that meet it can match."""
    broadcast_limit: Size | None = None
    """The most of the source that is sent to every worker; by default, one partition's size."""

    @property
    def keeps_rows(self) -> bool:
        return self.how == "left"

    @property
    def expression(self) -> expr.Expression | None:
        return expr.parse(self.where) if self.where else None

    def side_columns(
        self, side_sources: Mapping[str, Schema], adds: Collection[str]
    ) -> Mapping[str, Sequence[str]]:
        right, condition = side_sources[self.source], self.expression
        added = (old for new, old in self.joined_columns(right).items() if new in adds)
        tested = condition.columns(right.column_names) if condition else ()
        return {self.source: [*(self.right_on or self.on), *added, *tested]}

    def joined_columns(self, right: Schema) -> dict[str, str]:
        if self.how in ("semi", "anti"):
            if self.select:
                raise ConfigError(f"A {self.how} join adds no columns.", ("select",))
            return {}
        names = right.excluding_by_name(self.right_on or self.on).column_names
        with under_config_key("select"):
            names = (
                names if self.select is None else expand_columns(self.select, right.column_names)
            )
        return {self.prefix + name: name for name in names}

    def _types(self, left: Schema, right: Schema) -> list[pa.DataType]:
        option = "right_on" if self.right_on else "on"
        return _key_types(left, self.on, right, self.right_on or self.on, option)

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        right = side_sources[self.source]
        self._types(columns, right)
        if self.where:
            with under_config_key("where"):
                expr.parse(self.where).condition_columns(right.to_arrow())
        return Shape(
            self.on, [right[old].named(new) for new, old in self.joined_columns(right).items()]
        )

    def prefetch(
        self, executor: Executor, side_sources: Mapping[str, Table], adds: Collection[str]
    ) -> PersistedTable:
        right, keys = side_sources[self.source], self.right_on or self.on
        added = (
            old for new, old in self.joined_columns(Schema(right.schema)).items() if new in adds
        )
        return prefetch_build_side(executor, right, [*keys, *added], keys, self.where)

    def run(self, table: Table, job: Job) -> Table:
        schema = Schema(job.side_sources[self.source].schema)
        adds = {
            new: old for new, old in self.joined_columns(schema).items() if new in job.adds.names
        }
        kinds = self._types(Schema(table.schema), schema)
        matching = HashJoin(
            self.how, self.on, self.right_on or self.on, kinds, adds, one_to_one=job.one_to_one
        )
        chosen = job.prefetched or self.prefetch(job.executor, job.side_sources, adds)
        return matching.run(table, chosen, job, self.broadcast_limit)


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

    def _matching(self, left: Schema, right: Schema, one_to_one: bool = False) -> HashJoin:
        right_on = self.on_ext or self.on
        kinds = _key_types(left, self.on, right, right_on, "on_ext" if self.on_ext else "on")
        adds = self.joined_columns(right)
        distinct_by = [*right_on, *adds] if self.drop_duplicates_ext else []
        return HashJoin(self.how, self.on, right_on, kinds, adds, False, distinct_by, one_to_one)

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        right = side_sources[self.df_ext]
        return Shape(self.on, [right[name] for name in self._matching(columns, right).adds])

    def prefetch(
        self, executor: Executor, side_sources: Mapping[str, Table], adds: Collection[str]
    ) -> PersistedTable:
        right, keys = side_sources[self.df_ext], self.on_ext or self.on
        return prefetch_build_side(executor, right, [*keys, *self._adds(Schema(right.schema))])

    def run(self, table: Table, job: Job) -> Table:
        right = job.side_sources[self.df_ext]
        matching = self._matching(Schema(table.schema), Schema(right.schema), job.one_to_one)
        chosen = job.prefetched or self.prefetch(job.executor, job.side_sources, matching.adds)
        return matching.run(table, chosen, job, None)

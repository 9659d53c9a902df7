"""Relational operators that only the planner uses, for queries and for joins that it reorders."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Literal

import pyarrow as pa
from sqlglot import exp

from spillflow import expr
from spillflow.backend import Frame
from spillflow.backend.rows import repeat_rows, run_offsets
from spillflow.engine import Table, Task
from spillflow.engine.concat import concatenated
from spillflow.engine.derived import MappedTable, PersistedTable, persist, renamed, unchanged
from spillflow.engine.table import Estimate
from spillflow.expr.casts import convert
from spillflow.ops.base import Job, Selection, Shape, TableOperator, flatten_selection
from spillflow.ops.conditions import conjuncts
from spillflow.ops.joins.condition import JoinCondition
from spillflow.ops.joins.matching import How, JoinSpec
from spillflow.ops.joins.strategy import Joiner, matches_a_row, start_build_side
from spillflow.ops.schema import ColumnSchema, Schema

RIGHT = "right"
"""The name of a `ConditionJoin`'s other table."""

_FIRST_BATCH = 2
_USUAL_ROUNDS = 10


class _Planned(TableOperator):
    """Its node is given its columns by whoever makes it, so it reads the selection and no more."""

    takes_columns = "none"

    @property
    def uses_order(self) -> Literal["no", "ties"]:
        return "no"

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        return Shape(flatten_selection(selection))


class ConditionJoin(_Planned):
    """A join on any SQL condition over two tables whose columns' names differ.

    The other options are those of `JoinSpec`, and `as_of` that of `JoinCondition.of`.
    """

    op = "join"
    relation = "join"

    how: How
    condition: str | None = None
    as_of: bool = False
    mark: str | None = None
    too_many: str | None = None

    @property
    def expression(self) -> expr.Expression | None:
        return expr.parse(self.condition) if self.condition else None

    @property
    def uses_order(self) -> Literal["no", "ties"]:
        return "ties" if self.as_of else "no"

    @property
    def reads_other_rows(self) -> bool:
        return self.how in ("right", "full")

    def estimate(self, rows: Estimate, sides: Sequence[Estimate]) -> Estimate:
        parts = conjuncts(self.expression.tree) if self.expression else ()
        has_keys = any(isinstance(part, exp.EQ | exp.NullSafeEQ) for part in parts)
        how = "mark" if self.as_of or self.too_many else self.how
        return rows.scaled(matches_a_row(rows, sides[0], how, has_keys))

    def side_columns(
        self, side_sources: Mapping[str, Schema], adds: Collection[str]
    ) -> Mapping[str, Sequence[str]]:
        found = self.expression.tree.find_all(exp.Column) if self.expression else ()
        needed = {*adds, *(column.name for column in found)}
        return {RIGHT: [name for name in side_sources[RIGHT].column_names if name in needed]}

    def spec(self, left: pa.Schema, right: pa.Schema) -> JoinSpec:
        """Raises `ConfigError` for a condition that it cannot take."""
        condition = JoinCondition.of(self.condition, left, right, self.as_of)
        return JoinSpec(self.how, condition, self.mark, self.too_many)

    def _right(self, job: Job) -> Table:
        whole = job.side_sources[RIGHT]
        names = self.side_columns({RIGHT: Schema(whole.schema)}, job.adds.names)[RIGHT]
        return renamed(whole, {name: name for name in names})

    def prefetch(self, job: Job) -> PersistedTable | None:
        if self.reads_other_rows:
            return None
        right = self._right(job)
        return start_build_side(job.executor, right, self.spec(job.read_schema, right.schema))

    def run(self, table: Table, job: Job) -> Table:
        right = self._right(job)
        spec = self.spec(job.read_schema, right.schema)
        return Joiner(job.executor, job.ordered).join(
            table, right, spec, job.schema, job.prefetched
        )


class UnionAll(_Planned):
    """The rows of each side table after the input's. Columns meet by name, in the result's type."""

    op = "union"
    relation = "union"
    carries = False

    def estimate(self, rows: Estimate, sides: Sequence[Estimate]) -> Estimate:
        every = [rows, *sides]
        return Estimate(sum(each.rows for each in every), sum(each.unfiltered for each in every))

    def needed_reads(self, reads: Sequence[str], adds: Collection[str]) -> Collection[str]:
        return adds

    def side_columns(
        self, side_sources: Mapping[str, Schema], adds: Collection[str]
    ) -> Mapping[str, Sequence[str]]:
        return {name: [n for n in adds if n in each] for name, each in side_sources.items()}

    def run(self, table: Table, job: Job) -> Table:
        def conformed(branch: Table) -> Table:
            schema = pa.schema([each for each in job.adds if each.name in branch.schema.names])
            return MappedTable(schema, branch.parts, branch, partial(_converted, schema), ())

        return concatenated(job.adds, [conformed(e) for e in (table, *job.side_sources.values())])


def _converted(schema: pa.Schema, frame: Frame, _: Sequence[str]) -> Frame:
    fields = (each for each in schema if each.name in frame.columns)
    return frame.assign({each.name: convert(frame[each.name], each.type) for each in fields})


class Recursion(_Planned):
    """The input's rows, and those that its side table makes of the last ones, until it makes none.

    The runtime carries it out, since it runs a part of the plan in each round.
    """

    op = "recursion"
    relation = "recursion"
    carries = False
    whole_table = True

    key: str
    name: str

    @property
    def uses_order(self) -> Literal["ties"]:
        return "ties"

    def estimate(self, rows: Estimate, sides: Sequence[Estimate]) -> Estimate:
        return Estimate.of(rows.rows + _USUAL_ROUNDS * sides[0].rows)

    def run(self, table: Table, job: Job) -> Table:
        raise TypeError("A recursion needs its plan.")


class Limit(_Planned):
    """Skips `offset` rows, and keeps `count` of the next, or all."""

    op = "limit"
    relation = "limit"
    whole_table = True

    count: int | None = None
    offset: int = 0

    @property
    def uses_order(self) -> Literal["ties"]:
        return "ties"

    def estimate(self, rows: Estimate, sides: Sequence[Estimate]) -> Estimate:
        return rows if self.count is None else Estimate(min(rows.rows, self.count), rows.unfiltered)

    def run(self, table: Table, job: Job) -> Table:
        """Partitions are computed in growing batches, until there are rows enough."""
        executor, names = job.executor, job.schema.names
        stop = None if self.count is None else self.offset + self.count
        slices: list[Task] = []
        seen = done = 0
        while done < len(table.parts) and (stop is None or seen < stop or not slices):
            batch = table.parts[done : None if stop is None else max(_FIRST_BATCH, 2 * done)]
            frames = [table.task(executor, "read", part, unchanged, names) for part in batch]
            held = persist(executor, job.schema, frames, "Reading the first rows")
            for part in held.parts:
                end = part.rows if stop is None else max(0, stop - seen)
                cut = partial(_slice, min(max(0, self.offset - seen), part.rows), end)
                slices.append(held.task(executor, "slice", part, cut, names))
                seen += part.rows
            done += len(batch)
        return persist(executor, job.schema, slices, "")


def _slice(start: int, stop: int, frame: Frame) -> Frame:
    return frame.slice(start, max(start, stop))


class Unnest(_Planned):
    """A row for each element of the selected lists, side by side; shorter ones give nulls.

    `ordinality` names a column of positions from 1. With `keep_empty`, no row is lost.
    """

    op = "unnest"
    relation = "unnest"

    ordinality: str | None = None
    keep_empty: bool = False

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        adds = []
        for column in columns.select_by_name(flatten_selection(selection)):
            column.require_list()
            adds.append(
                ColumnSchema(column.name, column.type.value_type if column.is_list else column.type)
            )
        adds += [ColumnSchema(self.ordinality, pa.int64())] if self.ordinality else []
        return Shape(flatten_selection(selection), adds)

    def run(self, table: Table, job: Job) -> Table:
        adds = [*job.reads, *filter(None, [self.ordinality])]
        unfold = partial(self._unfold, job.reads)
        return MappedTable(job.schema, table.parts, table, unfold, job.reads, adds)

    def _unfold(self, names: Sequence[str], frame: Frame, columns: Sequence[str]) -> Frame:
        lists = {
            n: frame[n].cast(pa.list_(pa.null())) if frame[n].type == pa.null() else frame[n]
            for n in names
        }
        sizes = {name: column.lengths().fill_null(0) for name, column in lists.items()}
        longest, *others = sizes.values()
        for other in others:
            longest = longest.where(longest.compare(">=", other), other)
        owners, offsets = repeat_rows(longest.clip(1, None) if self.keep_empty else longest)
        made = {}
        for name in filter(columns.__contains__, names):
            places = run_offsets(sizes[name]).take(owners).arithmetic("+", offsets)
            made[name] = (
                lists[name]
                .elements()
                .take(places.where(offsets.compare("<", sizes[name].take(owners))))
            )
        if self.ordinality is not None:
            numbers = offsets.cast(pa.int64()).arithmetic("+", 1)
            made[self.ordinality] = numbers.where(offsets.compare("<", longest.take(owners)))
        kept = (name for name in columns if name in frame.columns and name not in names)
        return frame.select(kept).take(owners).assign(made)

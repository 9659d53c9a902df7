"""The step that sorts."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from spillflow.backend import Frame
from spillflow.core.errors import under_config_key
from spillflow.engine import ROW, Table
from spillflow.engine.derived import MappedTable, materialize, persist
from spillflow.engine.exchange import exchange
from spillflow.engine.ordering import Order, range_partition, sort_order
from spillflow.engine.table import Estimate
from spillflow.expr.comparisons import compare
from spillflow.ops.base import Job, Selection, Shape, TableOperator, register
from spillflow.ops.options import Names
from spillflow.ops.schema import Schema


@register
class Sort(TableOperator):
    """Sorts all rows. Ties keep their order, NaN is highest, and nulls go last either way."""

    op = "sort"
    relation = "sort"
    takes_columns = "none"
    extends = True
    whole_table = True

    by: Annotated[Names, Field(min_length=1)]
    """The columns to sort by."""
    descending: bool | list[bool] = False
    """The direction: for all of `by`, or for each."""
    limit: PositiveInt | None = None
    """Keep only this many rows from the top. They must fit in one partition."""

    @model_validator(mode="after")
    def _one_direction_each(self) -> Self:
        if isinstance(self.descending, list) and len(self.descending) != len(self.by):
            raise ValueError("`descending` should have one entry for each of `by`")
        return self

    def estimate(self, rows: Estimate, sides: Sequence[Estimate]) -> Estimate:
        return Estimate(min(rows.rows, self.limit or rows.rows), rows.unfiltered)

    @property
    def order(self) -> Order:
        """Each column to sort by, with whether it descends."""
        downs = self.descending
        pairs = zip(
            self.by, downs if isinstance(downs, list) else [downs] * len(self.by), strict=True
        )
        return dict(pairs)

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        with under_config_key("by"):
            for name in self.by:
                columns[name].require_flat()
        return Shape(self.by)

    def run(self, table: Table, job: Job) -> Table:
        executor, order, names = job.executor, self.order, job.carried.names
        is_small = table.nbytes <= executor.small_size
        if is_small and len(table.parts) == 1 and not table.estimate.resident:
            # The tasks that read it sort it, which is quicker than a task of its own.
            make, rows = partial(_sorted_anew, order, self.limit), self.estimate(table.estimate, [])
            return MappedTable(
                job.schema, table.parts, table, make, list(order), [ROW], expected=rows
            )
        if self.limit is not None:
            columns = list(dict.fromkeys([*names, *order]))
            best = table.map(executor, "top", partial(_top, order, self.limit, columns), columns)
            top = exchange(executor, best, 1, partial(_top, order, self.limit, names))
            return persist(executor, job.schema, top, "Sorting")
        # Sampling would decode the keys a second time, and do any joins again.
        held = table.estimate.resident or table.nbytes <= executor.cache_size // 2
        if held and len(table.parts) > 1:
            table = materialize(executor, table, "Sorting", with_rows=True)
        # With the row number as a last key, a value that most rows share still spreads out.
        spread = {**order, ROW: False}
        columns = list(dict.fromkeys([*names, *spread]))
        finish = partial(_sorted, order, names)
        ranges = range_partition(executor, table, columns, spread, len(table.parts), finish)
        return persist(executor, job.schema, ranges, "Sorting")


def _sorted(order: Order, columns: Sequence[str], frame: Frame) -> Frame:
    return frame.select(columns).take(sort_order(frame, order), in_bounds=True)


def _sorted_anew(order: Order, limit: int | None, frame: Frame, columns: Sequence[str]) -> Frame:
    names = [name for name in columns if name != ROW]
    frame = _sorted(order, names, frame) if limit is None else _top(order, limit, names, frame)
    return frame.assign({ROW: frame.backend.arange(0, frame.rows)}) if ROW in columns else frame


def _top(order: Order, limit: int, columns: Sequence[str], frame: Frame) -> Frame:
    """The first key rules most rows out, so that only the others are sorted by all keys."""
    if len(order) > 1 and frame.rows > limit:
        name, down = next(iter(order.items()))
        last = sort_order(frame, {name: down}).slice(limit - 1, limit)
        bound = frame[name].take(last.take(frame.backend.full(0, frame.rows, last.type)))
        if not bound.null_count:
            frame = frame.filter(
                compare(frame[name], ">=" if down else "<=", bound).fill_null(False)
            )
    return frame.select(columns).take(sort_order(frame, order).slice(0, limit), in_bounds=True)

"""The step that drops repeated rows. Only keys and row numbers move; rows are masked in place."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import pyarrow as pa

from spillflow.backend import Frame
from spillflow.backend.rows import distinct_rows, exact_keys
from spillflow.engine import Executor, Table
from spillflow.engine.derived import MappedTable, by_partition, on_frame, total_bytes
from spillflow.engine.exchange import TARGET, exchange, hash_targets
from spillflow.engine.ordering import ORIGIN, homeward, origin_positions, with_origins
from spillflow.ops.base import Job, Selection, Shape, TableOperator, flatten_selection, register
from spillflow.ops.schema import Schema


@register
class Deduplicate(TableOperator):
    """Keeps one of the rows that are equal in the columns, where null equals null. Order stays."""

    op = "deduplicate"
    relation = "distinct"
    takes_columns = "optional"
    extends = True
    whole_table = True

    keep: Literal["first", "last"] = "first"
    """Which of the equal rows stays."""

    @property
    def uses_order(self) -> Literal["yes"]:
        return "yes"

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        for name in flatten_selection(selection):
            columns[name].require_flat()
        return Shape(flatten_selection(selection))

    def run(self, table: Table, job: Job) -> Table:
        return deduplicated(job.executor, table, job.schema, job.reads, self.keep)


def deduplicated(
    executor: Executor, table: Table, schema: pa.Schema, keys: Sequence[str], keep: str = "first"
) -> Table:
    """Those columns of the first or last of the rows with equal `keys`."""
    candidates = [
        table.task(executor, "keys", part, partial(_candidates, index, keep), keys)
        for index, part in enumerate(table.parts)
    ]
    candidates = executor.persist(candidates, "Reading keys")
    count = executor.partition_count(total_bytes(executor, candidates))
    route = partial(on_frame, partial(_route, keys, count))
    routed = (
        [executor.task("route", route, each) for each in candidates] if count > 1 else candidates
    )
    winners = exchange(executor, routed, count, partial(_winners, keys, keep))
    kept = executor.persist(
        exchange(executor, winners, len(table.parts), _positions), "Deduplicating"
    )
    return MappedTable(schema, table.parts, table, _take, (), inputs=by_partition(table, kept))


def _candidates(index: int, keep: str, keys: Frame) -> Frame:
    return distinct_rows(with_origins(keys, index), keys.names, keep)


def _route(names: Sequence[str], count: int, frame: Frame) -> Frame:
    keys = [key for name in names for key in exact_keys(frame[name])]
    return frame.assign({TARGET: hash_targets(keys, count)})


def _winners(keys: Sequence[str], keep: str, candidates: Frame) -> Frame:
    return homeward(distinct_rows(candidates, keys, keep).select([ORIGIN]))


def _positions(winners: Frame) -> Frame:
    places = origin_positions(winners[ORIGIN])
    return Frame(winners.backend, {ORIGIN: places.take(winners.backend.sort_order([places]))})


def _take(frame: Frame, _: Sequence[str], kept: Frame) -> Frame:
    return frame if kept.rows == frame.rows else frame.take(kept[ORIGIN], in_bounds=True)

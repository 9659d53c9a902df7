"""Differences between neighbouring rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import BeforeValidator, Field

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import shifted
from spillflow.core.errors import under_config_key
from spillflow.engine import Table
from spillflow.engine.derived import MappedTable, by_partition
from spillflow.engine.reduce import PartialResults
from spillflow.expr.calendar import DAY, ticks_per_day, to_ticks
from spillflow.expr.casts import convert
from spillflow.expr.types import is_instant
from spillflow.ops.base import Job, Selection, Shape, TableOperator, flatten_selection, register
from spillflow.ops.options import Names, one_or_more
from spillflow.ops.schema import ColumnSchema, Schema
from spillflow.ops.vocabulary import as_key


@register
class DifferenceLag(TableOperator):
    """Gives `<column>_difference_lag_<s>`: the value, less that of the row `s` before, as float32.

    It is null unless both rows have the same, non-null `partition_cols`. Rows are taken in the
    table's order, so `sort` first if need be. Dates and timestamps give seconds.
    """

    op = "difference_lag"
    relation = "window"
    whole_table = True

    partition_cols: Names
    """The columns that say which rows belong together."""
    shift: Annotated[list[int], BeforeValidator(one_or_more), Field(min_length=1)] = [1]  # noqa: RUF012
    """How many rows to look back, or ahead if negative; one number or several."""

    @property
    def keeps_rows(self) -> bool:
        return True

    @property
    def uses_order(self) -> Literal["yes"]:
        return "yes"

    def _outputs(self, selection: Selection) -> dict[str, tuple[str, int]]:
        return {
            f"{n}_difference_lag_{s}": (n, s)
            for n in flatten_selection(selection)
            for s in self.shift
        }

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        with under_config_key("partition_cols"):
            for name in self.partition_cols:
                columns[name].require_flat()
        for column in columns.select_by_name(flatten_selection(selection)):
            column.require_flat()
            if not is_instant(column.type):
                column.require_numbers()
        adds = [
            ColumnSchema(n, pa.float32()).tagged("continuous") for n in self._outputs(selection)
        ]
        return Shape(
            list(dict.fromkeys([*flatten_selection(selection), *self.partition_cols])), adds
        )

    def run(self, table: Table, job: Job) -> Table:
        executor, reach = job.executor, max(map(abs, self.shift))
        ends = table.map(executor, "ends", partial(_ends, reach), job.reads)
        joined = executor.task("neighbours", partial(_neighbours, reach), *ends)
        picks = [executor.task("pick", partial(_pick, i), joined) for i in range(len(ends))]
        held = executor.persist(picks, "Reading the ends of partitions", watch=ends)
        outputs = self._outputs(job.selection)
        return MappedTable(
            job.schema,
            table.parts,
            table,
            partial(self._differences, outputs),
            job.reads,
            list(outputs),
            by_partition(table, held),
        )

    def _differences(
        self,
        outputs: Mapping[str, tuple[str, int]],
        frame: Frame,
        columns: Sequence[str],
        neighbours: PartialResults,
    ) -> Frame:
        before, after = neighbours[0], neighbours[1]
        rows = frame.backend.concat([before, frame.select(before.names), after])
        made = {}
        for label in outputs.keys() & set(columns):
            name, shift = outputs[label]
            result = _difference(rows[name], shift)
            for key in (as_key(rows[each]) for each in self.partition_cols):
                result = result.where(key.compare("==", shifted(key, shift)))
            made[label] = result.slice(before.rows, before.rows + frame.rows)
        return frame.assign(made)


def _difference(values: Column, shift: int) -> Column:
    """Integers are subtracted as integers, since a float64 would round large ones first."""
    kind, wide = values.type, pa.float64()
    if is_instant(kind):
        values = to_ticks(values)
    floats = convert(values, wide).nan_to_null()
    result = floats.arithmetic("-", shifted(floats, shift))
    if pa.types.is_integer(values.type):
        whole = values.cast_unchecked(pa.int64())
        exact = whole.arithmetic("-", shifted(whole, shift)).cast(wide)
        result = exact.where(result.function("abs").compare("<", 2**62), result)
    if is_instant(kind):
        result = result.arithmetic("*", DAY / ticks_per_day(kind))
    return result.cast(pa.float32())


def _tail(frame: Frame, rows: int) -> Frame:
    return frame.slice(max(0, frame.rows - rows), frame.rows)


def _ends(reach: int, frame: Frame) -> PartialResults:
    return PartialResults([frame.slice(0, reach), _tail(frame, reach)])


def _neighbours(reach: int, backend: Backend, *ends: PartialResults) -> PartialResults:
    """For each partition, the rows before and after it, which may lie several partitions away."""
    heads, tails = zip(*((each[0], each[1]) for each in ends), strict=True)
    before, after = [heads[0].slice(0, 0)], [heads[0].slice(0, 0)]
    for tail, head in zip(tails[:-1], heads[:0:-1], strict=True):
        before.append(_tail(backend.concat([before[-1], tail]), reach))
        after.append(backend.concat([head, after[-1]]).slice(0, reach))
    return PartialResults(
        PartialResults(pair) for pair in zip(before, reversed(after), strict=True)
    )


def _pick(index: int, _: Backend, neighbours: PartialResults) -> PartialResults:
    picked: PartialResults = neighbours[index]
    return picked

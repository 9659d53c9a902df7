"""Operators that leave the data as it is, and record what it was like."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from pydantic import PrivateAttr

from spillflow.backend import Backend, Column, Frame
from spillflow.core.types import is_number, type_name
from spillflow.engine.shards import Shards, map_shards, merge_sharded, shards_of
from spillflow.engine.state import State, Tables
from spillflow.engine.statistics import Moments, count_values
from spillflow.ops import vocabulary
from spillflow.ops.base import FittedOperator, register, single_column
from spillflow.ops.ranges import Range, merge_ranges
from spillflow.ops.schema import ColumnSchema


class _Observer(FittedOperator):
    learns_from_values = False

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        return list(columns)

    def apply(self, frame: Frame, state: State) -> list[Column]:
        return [single_column(frame)]


@register
class ValueCount(_Observer):
    """Records the shortest and longest list of each list column as the property `value_count`."""

    op = "value_count"

    def partial(self, frame: Frame) -> Range:
        column = single_column(frame)
        return column.lengths().min_max() if pa.types.is_list(column.type) else (None, None)

    def merge(self, partials: Sequence[Range]) -> Range:
        return merge_ranges(partials)

    def finish(self, backend: Backend, columns: Sequence[ColumnSchema], merged: Range) -> State:
        return State({"min": merged[0], "max": merged[1]})

    def refine(self, output: ColumnSchema, params: Mapping[str, Any]) -> ColumnSchema:
        counts = {"min": params["min"], "max": params["max"]}
        return output if counts["min"] is None else output.with_properties({"value_count": counts})


@register
class DataStats(_Observer):
    """Records each column's `min`, `max`, `mean`, `std`, `per_nan` (percent) and `dtype`.

    A column that is not of floats also gets `cardinality`. Text is measured by its length, and
    lists by their elements. The figures are in the fitted state, and in Python in `op.output`.
    """

    op = "data_stats"

    _output: dict[str, dict[str, Any]] = PrivateAttr(default_factory=dict)

    @property
    def output(self) -> dict[str, dict[str, Any]]:
        """The figures by column, from the workflow that was last fitted with this operator."""
        return self._output

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        dataclasses.replace(columns[0], type=columns[0].leaf_type).require_flat()
        return list(columns)

    def partial(self, frame: Frame) -> State:
        values = vocabulary.as_key(single_column(frame).leaves())
        tables = {}
        if not pa.types.is_floating(values.type):
            present = values.filter(values.is_valid())
            tables["counts"] = count_values(vocabulary.key_frame([present]))
        measured = frame.backend.text.length(values) if values.type == pa.string() else values
        numeric = is_number(measured.type) or pa.types.is_boolean(measured.type)
        params = {
            "rows": len(values),
            "nulls": values.null_count,
            "range": measured.min_max(),
            "moments": Moments.of(measured) if numeric else Moments(),
        }
        return State(params, Tables(tables))

    def merge(self, partials: Sequence[State]) -> State:
        def each(name: str) -> list[Any]:
            return [part.params[name] for part in partials]

        params = {
            "rows": sum(each("rows")),
            "nulls": sum(each("nulls")),
            "range": merge_ranges(each("range")),
            "moments": Moments.merge(each("moments")),
        }
        if not partials[0].tables.by_name:
            return State(params)
        counts = merge_sharded([Shards(part.tables.by_name.values()) for part in partials])
        return State(params, Tables.in_pieces("counts", shards_of(counts)))

    def finish(self, backend: Backend, columns: Sequence[ColumnSchema], merged: State) -> State:
        found, moments = merged.params, merged.params["moments"]
        lowest, highest = (
            e if isinstance(e, int | float | None) else str(e) for e in found["range"]
        )
        figures = {
            "min": lowest,
            "max": highest,
            "mean": moments.mean if moments.size else None,
            "std": moments.std,
            "per_nan": 100 * found["nulls"] / found["rows"] if found["rows"] else 0.0,
            "dtype": type_name(columns[0].type),
        }
        if merged.tables.by_name:
            pieces = merged.tables.by_name.values()
            figures["cardinality"] = sum(map_shards(pieces, lambda counts: counts.rows))
        return State({"figures": figures})

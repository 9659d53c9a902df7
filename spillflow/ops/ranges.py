"""Operators that work from where values lie: their range, their median, or given boundaries."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pydantic import field_serializer

from spillflow.backend import Backend, Column, Frame
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import integer_range, leaf_type, with_leaf_type
from spillflow.engine.shards import Shards, map_shards, merge_sharded, sort_shards
from spillflow.engine.state import State
from spillflow.engine.statistics import COUNT, count_values
from spillflow.expr.casts import convert, first_failed_value, try_convert
from spillflow.memory.spillable import unspill
from spillflow.ops import vocabulary
from spillflow.ops.base import FittedOperator, Operator, register, single_column
from spillflow.ops.numeric import fill, filled_columns
from spillflow.ops.options import FloatName, Function, dump_function
from spillflow.ops.schema import ColumnSchema

Range = tuple[Any, Any]
"""The lowest and highest value, or two `None`s."""


def merge_ranges(ranges: Sequence[Range]) -> Range:
    """The range that spans all of these."""
    ends = [end for each in ranges for end in each if end is not None]
    return min(ends, default=None), max(ends, default=None)


def _floats(column: Column) -> Column:
    return convert(column, pa.float64())


@register
class NormalizeMinMax(FittedOperator):
    """Gives `(x - min) / (max - min)`, which is not clipped to 0..1. Nulls stay.

    Only the minimum is subtracted where the column is constant. An infinite value is an error.
    """

    op = "normalize_min_max"
    has_small_state = True

    out_dtype: FloatName | None = None
    """The output type; `float64` by default."""

    @property
    def _type(self) -> pa.DataType:
        return pa.type_for_alias(self.out_dtype or "float64")

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        columns[0].require_numbers()
        return [columns[0].holding(self._type, "continuous")]

    def partial(self, frame: Frame) -> Range:
        return _floats(single_column(frame).leaves()).nan_to_null().min_max()

    def merge(self, partials: Sequence[Range]) -> Range:
        return merge_ranges(partials)

    def finish(self, backend: Backend, columns: Sequence[ColumnSchema], merged: Range) -> State:
        lowest, highest = (end or 0.0 for end in merged)
        if not math.isfinite(highest - lowest):
            raise InputError(f"Column `{columns[0].name}` has no finite range. Clip it first.")
        return State({"min": lowest, "max": highest})

    def apply(self, frame: Frame, state: State) -> list[Column]:
        lowest, highest = state.params["min"], state.params["max"]

        def scale(values: Column) -> Column:
            above = _floats(values).arithmetic("-", lowest)
            return above.arithmetic("/", highest - lowest or 1).cast(self._type)

        return [single_column(frame).map_leaves(scale)]


@register
class FillMedian(FittedOperator):
    """Replaces null and NaN with the exact median of the fitted rows. The type stays.

    An integer or decimal column takes the median rounded down to a value that it holds. A column
    that had no values keeps its nulls.
    """

    op = "fill_median"

    add_binary_cols: bool = False
    """Also add the boolean `<column>_filled`, true where a value was missing."""

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        columns[0].require_numbers()
        return filled_columns(columns[0], self.add_binary_cols)

    def partial(self, frame: Frame) -> Frame:
        values = vocabulary.as_key(single_column(frame).leaves())
        return count_values(vocabulary.key_frame([values.filter(values.is_valid())]))

    def merge(self, partials: Sequence[Frame | Shards]) -> Frame | Shards:
        return merge_sharded(partials)

    def finish(
        self, backend: Backend, columns: Sequence[ColumnSchema], merged: Frame | Shards
    ) -> State:
        if isinstance(merged, Shards):
            pieces = sort_shards(merged.held, lambda frame: frame, {"value": False})
        else:
            pieces = [merged.take(backend.sort_order([merged["value"]])) if merged.rows else merged]
        sizes = map_shards(pieces, lambda counts: counts[COUNT].sum() if counts.rows else 0)
        if not (total := sum(sizes)):
            return State({"median": None})
        middle = [_at_rank(pieces, sizes, rank) for rank in ((total - 1) // 2, total // 2)]
        kind, (low, high) = middle[0].type, (each.to_list()[0] for each in middle)
        if pa.types.is_floating(kind):
            return State({"median": low if low == high else low / 2 + high / 2})
        if pa.types.is_decimal(kind):
            halfway = math.floor(((low + high) / 2).scaleb(kind.scale))
            return State({"median": f"{halfway}e-{kind.scale}"})
        return State({"median": (low + high) // 2})

    def apply(self, frame: Frame, state: State) -> list[Column]:
        median, column = state.params["median"], single_column(frame)
        kind = leaf_type(column.type)
        if pa.types.is_null(kind):
            median = None
        elif isinstance(median, str):
            median = Decimal(median)
        elif pa.types.is_integer(kind) and median is not None:
            median = math.floor(median)
        return fill(column, median, self.add_binary_cols)


def _at_rank(pieces: Sequence[Any], sizes: Sequence[int], rank: int) -> Column:
    """The one value at that rank, from 0, given sorted counts and the total of each piece."""
    starts = [0, *itertools.accumulate(sizes)]
    index = bisect.bisect_right(starts, rank) - 1
    counts: Frame = unspill(pieces[index])
    backend = counts.backend
    within = backend.column(pa.array([rank - starts[index]]))
    return counts["value"].take(backend.numbers.count_up_to(counts[COUNT].cumulative_sum(), within))


@register
class Bucketize(Operator):
    """Gives the number of boundaries that are at most each value, as int32.

    Null and NaN go to the last bucket, as in NVTabular; `fill_missing` first puts them elsewhere.
    """

    op = "bucketize"

    boundaries: list[int | float] | dict[str, list[int | float]] | Function
    """Ascending values: for all columns, by column, or in Python a function of the name."""

    @field_serializer("boundaries")
    def _dump(self, boundaries: Any) -> Any:
        return dump_function(boundaries)

    def boundaries_of(self, name: str) -> Sequence[float]:
        """The boundaries for one column."""
        if isinstance(self.boundaries, dict):
            if name not in self.boundaries:
                raise ConfigError(f"Has no entry for `{name}`. Add one.", ("boundaries",))
            return self.boundaries[name]
        return list(self.boundaries(name)) if callable(self.boundaries) else self.boundaries

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        (column,) = columns
        column.require_numbers()
        edges = self.boundaries_of(column.name)
        if not all(a <= b for a, b in itertools.pairwise([-math.inf, *edges])):
            raise ConfigError(f"Should ascend for `{column.name}`.", ("boundaries",))
        return [column.holding(pa.int32(), "categorical").with_ids(0, len(edges) + 1)]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        edges, backend = self.boundaries_of(frame.names[0]), frame.backend

        def bucket(values: Column) -> Column:
            if pa.types.is_integer(values.type):
                lowest, highest = integer_range(values.type)
                bounds = [math.ceil(max(edge, lowest)) for edge in edges if edge <= highest]
                ascending = backend.column(pa.array(bounds, values.type))
            else:
                values = _floats(values).nan_to_null()
                ascending = backend.column(pa.array(map(float, edges), pa.float64()))
            return backend.numbers.count_up_to(ascending, values).fill_null(len(edges))

        return [single_column(frame).map_leaves(bucket)]


@register
class ReduceDtypeSize(FittedOperator):
    """Gives signed integers the narrowest type that holds the fitted range, and floats another.

    A later value that does not fit is an error. Other columns stay as they are.
    """

    op = "reduce_dtype_size"
    learns_from_values = False

    float_dtype: FloatName = "float32"
    """The type for floats."""

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        (column,) = columns
        is_float = pa.types.is_floating(column.leaf_type)
        return [_retyped(column, self.float_dtype) if is_float else column]

    def partial(self, frame: Frame) -> Range:
        values = single_column(frame).leaves()
        return values.min_max() if pa.types.is_signed_integer(values.type) else (None, None)

    def merge(self, partials: Sequence[Range]) -> Range:
        return merge_ranges(partials)

    def finish(self, backend: Backend, columns: Sequence[ColumnSchema], merged: Range) -> State:
        if merged[0] is None:
            is_float = pa.types.is_floating(columns[0].leaf_type)
            return State({"dtype": self.float_dtype if is_float else None})
        bits = max((~end if end < 0 else end).bit_length() for end in merged)
        return State({"dtype": f"int{next(size for size in (8, 16, 32, 64) if bits < size)}"})

    def refine(self, output: ColumnSchema, params: Mapping[str, Any]) -> ColumnSchema:
        return _retyped(output, params["dtype"]) if params["dtype"] else output

    def apply(self, frame: Frame, state: State) -> list[Column]:
        def narrow(values: Column) -> Column:
            result = try_convert(values, pa.type_for_alias(state.params["dtype"]))
            if result.null_count > values.null_count:
                raise InputError(
                    f"Column `{frame.names[0]}` holds {first_failed_value(values, result)}, which "
                    f"does not fit in {state.params['dtype']}, the type chosen for it. Refit, or "
                    "clip it."
                )
            return result

        return [
            single_column(frame).map_leaves(narrow)
            if state.params["dtype"]
            else single_column(frame)
        ]


def _retyped(column: ColumnSchema, leaf: str) -> ColumnSchema:
    return dataclasses.replace(column, type=with_leaf_type(column.type, pa.type_for_alias(leaf)))

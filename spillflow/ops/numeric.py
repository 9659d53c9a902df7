"""Operators that map each value of a column to another."""

import datetime as dt
import math
from collections.abc import Sequence
from typing import Any, Self

import pyarrow as pa
from pydantic import model_validator

from spillflow.backend import Backend, Column, Frame
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import integer_range, scalar, type_name
from spillflow.engine.state import State
from spillflow.engine.statistics import Moments
from spillflow.ops.base import FittedOperator, Operator, register, single_column
from spillflow.ops.options import FloatName
from spillflow.ops.schema import ColumnSchema


def require_fit(option: str, value: Any, column: ColumnSchema) -> None:
    """Raises unless the column's type holds the value of that option exactly."""
    if not column.type_is_known:
        return
    try:
        scalar(value, column.leaf_type)
    except ValueError:
        raise ConfigError(
            f"Column `{column.name}` is {type_name(column.type)} and keeps its type, so it cannot "
            f"hold {value!r}. Give a value of that type, or declare another in `source.dtypes`.",
            (option,),
        ) from None


@register
class FillMissing(Operator):
    """Replaces null and NaN with a constant. The type stays; in a list, elements are filled."""

    op = "fill_missing"

    fill_val: bool | int | float | str | dt.datetime | dt.date = 0
    """The replacement, which the column's type must hold exactly."""
    add_binary_cols: bool = False
    """Also add the boolean `<column>_filled`, true where a value was missing."""

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        require_fit("fill_val", self.fill_val, columns[0])
        return filled_columns(columns[0], self.add_binary_cols)

    def apply(self, frame: Frame, state: State) -> list[Column]:
        return fill(single_column(frame), self.fill_val, self.add_binary_cols)


def filled_columns(column: ColumnSchema, flagged: bool) -> list[ColumnSchema]:
    """What `fill` gives."""
    flag = ColumnSchema(f"{column.name}_filled", column.holding(pa.bool_()).type)
    return [column, flag] if flagged else [column]


def fill(column: Column, value: Any, flagged: bool) -> list[Column]:
    """The column with `value` for null and NaN, and if `flagged`, where those were."""
    column = column.map_leaves(lambda values: values.nan_to_null())
    outputs = [column.map_leaves(lambda values: values.fill_null(value))]
    return [*outputs, column.map_leaves(lambda values: values.is_null())] if flagged else outputs


@register
class Clip(Operator):
    """Limits values to the bounds, of which at least one is needed. The type and nulls stay."""

    op = "clip"

    min_value: int | float | None = None
    """Lower values become this."""
    max_value: int | float | None = None
    """Higher values become this."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min_value is None and self.max_value is None:
            raise ValueError("needs `min_value`, `max_value` or both")
        lowest = -math.inf if self.min_value is None else self.min_value
        if not lowest <= (math.inf if self.max_value is None else self.max_value):
            raise ValueError("`min_value` should not be above `max_value`")
        return self

    def bounds(self, kind: pa.DataType) -> tuple[Any, Any]:
        """The bounds, less any that no value of this type could cross."""
        lowest, highest = self.min_value, self.max_value
        if pa.types.is_integer(kind):
            least, most = integer_range(kind)
            lowest = None if lowest is None or lowest <= least else lowest
            highest = None if highest is None or highest >= most else highest
        return lowest, highest

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        (column,) = columns
        column.require_numbers()
        lowest, highest = self.bounds(column.leaf_type)
        require_fit("min_value", lowest, column)
        require_fit("max_value", highest, column)
        return [column]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        return [
            single_column(frame).map_leaves(lambda values: values.clip(*self.bounds(values.type)))
        ]


@register
class LogOp(Operator):
    """Casts to float32 and takes `ln(x + 1)`. -1 gives -inf, and anything lower gives NaN."""

    op = "log"

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        columns[0].require_numbers()
        return [columns[0].holding(pa.float32(), "continuous")]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        return [single_column(frame).map_leaves(_log1p)]


def _log1p(values: Column) -> Column:
    # Float32 logarithms differ between CPUs and GPUs in the last bit; rounded float64 ones do not.
    wide = values.cast(pa.float32()).cast(pa.float64())
    return wide.arithmetic("+", 1).function("log").cast(pa.float32())


@register
class Normalize(FittedOperator):
    """Gives `(x - mean) / std`, with the sample standard deviation. Nulls stay.

    Only the mean is subtracted where the deviation is 0 or undefined. An infinite value is an
    error, since it would turn the whole column into NaN.
    """

    op = "normalize"
    has_small_state = True

    out_dtype: FloatName | None = None
    """The output type; `float64` by default."""

    @property
    def _type(self) -> pa.DataType:
        return pa.type_for_alias(self.out_dtype or "float64")

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        columns[0].require_numbers()
        return [columns[0].holding(self._type, "continuous")]

    def partial(self, frame: Frame) -> Moments:
        return Moments.of(single_column(frame).leaves())

    def partials(self, frames: Sequence[Frame]) -> list[Moments]:
        return Moments.of_each([single_column(frame).leaves() for frame in frames])

    def merge(self, partials: Sequence[Moments]) -> Moments:
        return Moments.merge(partials)

    def finish(self, backend: Backend, columns: Sequence[ColumnSchema], merged: Moments) -> State:
        if not (math.isfinite(merged.mean) and math.isfinite(merged.spread)):
            raise InputError(
                f"Column `{columns[0].name}` holds infinite or overflowing values, so `normalize` "
                "has no mean for it. Clip it first: `log` of -1, for one, is -inf."
            )
        return State({"count": merged.size, "mean": merged.mean, "std": merged.std})

    def apply(self, frame: Frame, state: State) -> list[Column]:
        def scale(values: Column) -> Column:
            result = values.cast(pa.float64()).arithmetic("-", state.params["mean"])
            if state.params["std"]:
                result = result.arithmetic("/", state.params["std"])
            return result.cast(self._type)

        return [single_column(frame).map_leaves(scale)]

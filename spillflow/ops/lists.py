"""Steps that make, cut and unfold lists."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Literal, Self

import pyarrow as pa
from pydantic import Field, model_validator

from spillflow.backend import Column, Frame
from spillflow.backend.rows import repeat_rows, run_offsets
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import type_name
from spillflow.engine import Table
from spillflow.engine.derived import MappedTable
from spillflow.engine.state import State
from spillflow.ops.base import (
    Job,
    Operator,
    Selection,
    Shape,
    TableOperator,
    flatten_selection,
    register,
    single_column,
)
from spillflow.ops.numeric import require_fit
from spillflow.ops.schema import ColumnSchema, Schema

_Place = Annotated[int, Field(gt=-(2**31), lt=2**31)]


@register
class ListSlice(Operator):
    """Slices each list as Python does, except that a lone positive `start` means the first items.

    A null list stays null.
    """

    op = "list_slice"

    start: _Place
    """The first position; negative counts from the end."""
    end: _Place | None = None
    """The position after the last."""
    pad: bool = False
    """Fill short slices on the right, to the length of the longest that there can be."""
    pad_value: bool | int | float | str = 0.0
    """What to fill with. The elements' type must hold it exactly."""

    @property
    def bounds(self) -> tuple[int, int | None]:
        """The start and end of the slice, as Python takes them."""
        return (0, self.start) if self.start > 0 and self.end is None else (self.start, self.end)

    @property
    def longest(self) -> int | None:
        """The most elements that a slice can have, if there is a limit."""
        start, end = self.bounds
        if start < 0:
            return -start if end is None else max(0, end - start) if end < 0 else min(-start, end)
        return None if end is None or end < 0 else max(0, end - start)

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.pad and self.longest is None:
            raise ValueError("cannot pad a slice that has no longest length")
        return self

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        (column,) = columns
        column.require_list()
        if self.pad:
            require_fit("pad_value", self.pad_value, column)
        counts = {"min": self.longest if self.pad else 0, "max": self.longest}
        return [column.tagged("list").with_properties({"value_count": counts})]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        lists, backend = single_column(frame), frame.backend
        if pa.types.is_null(lists.type):
            return [lists]
        sizes = lists.lengths().fill_null(0)

        def place(bound: int | None) -> Column:
            if bound is None or bound >= 0:
                return sizes.clip(None, bound) if bound is not None else sizes
            return sizes.arithmetic("+", bound).clip(0, None)

        start, end = map(place, self.bounds)
        kept = end.arithmetic("-", start).clip(0, None)
        made = backend.full(self.longest, len(lists), sizes.type) if self.pad else kept
        made = made.with_nulls_of(lists)
        owners, offsets = repeat_rows(made.fill_null(0))
        sources = run_offsets(sizes).arithmetic("+", start).take(owners).arithmetic("+", offsets)
        if not self.pad:
            return [backend.lists(made, lists.elements().take(sources))]
        real = offsets.compare("<", kept.take(owners))
        elements = lists.elements().take(sources.where(real)).where(real, self.pad_value)
        return [backend.lists(made, elements)]


@register
class Split(Operator):
    """Cuts text into a list of pieces. Null stays null, and empty text gives one empty piece."""

    op = "split"

    separator: Annotated[str, Field(min_length=1)]
    """The text between pieces. It is not a pattern."""

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        (column,) = columns
        if column.type not in (pa.string(), pa.null()):
            kind = type_name(column.type)
            raise ConfigError(f"Column `{column.name}` is {kind}, and this step needs text.")
        return [ColumnSchema(column.name, pa.list_(pa.string()), column.tags).tagged("list")]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        return [frame.backend.text.split(single_column(frame).cast(pa.string()), self.separator)]


@register
class Explode(TableOperator):
    """Gives each element of a list a row of its own, and repeats the other columns.

    Several columns are unfolded side by side, and must have lists of equal length.
    """

    op = "explode"
    relation = "unnest"
    extends = True
    overwrites = True

    keep_empty: bool = False
    """Give a null or empty list one row with null, where by default it gives none."""

    @property
    def uses_order(self) -> Literal["no"]:
        return "no"

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        adds = []
        for column in columns.select_by_name(flatten_selection(selection)):
            column.require_list()
            properties = {k: v for k, v in column.properties.items() if k != "value_count"}
            kind = column.type.value_type if column.is_list else column.type
            adds.append(ColumnSchema(column.name, kind, column.tags - {"list"}, properties))
        return Shape(flatten_selection(selection), adds)

    def run(self, table: Table, job: Job) -> Table:
        unfold = partial(self._unfold, job.reads)
        return MappedTable(job.schema, table.parts, table, unfold, job.reads, job.reads)

    def _unfold(self, names: Sequence[str], frame: Frame, columns: Sequence[str]) -> Frame:
        lists = {
            name: frame[name].cast(pa.list_(pa.null()))
            if frame[name].type == pa.null()
            else frame[name]
            for name in names
        }
        sizes, *others = (column.lengths().fill_null(0) for column in lists.values())
        for name, other in zip(names[1:], others, strict=True):
            if other.compare("!=", sizes).sum():
                raise InputError(f"`{names[0]}` and `{name}` have lists of different lengths.")
        owners, offsets = repeat_rows(sizes.clip(1, None) if self.keep_empty else sizes)
        elements = {name: column.elements() for name, column in lists.items() if name in columns}
        if self.keep_empty:
            sources = run_offsets(sizes).where(sizes.compare(">", 0)).take(owners)
            sources = sources.arithmetic("+", offsets)
            elements = {name: column.take(sources) for name, column in elements.items()}
        return frame.select(n for n in columns if n not in names).take(owners).assign(elements)

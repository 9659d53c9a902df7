"""Steps that drop rows or set them apart, each by its own values."""

import datetime as dt
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
from pydantic import Field, ValidationInfo, model_validator

from spillflow import expr
from spillflow.backend import Column, Frame, get_backend
from spillflow.backend.rows import POSITION, exact_keys
from spillflow.core.errors import ConfigError, InputError, under_config_key
from spillflow.core.types import scalar, type_name
from spillflow.engine import ROW, Table
from spillflow.engine.derived import MappedTable
from spillflow.engine.shuffle import seeded_random
from spillflow.engine.table import Estimate
from spillflow.expr.casts import convert
from spillflow.expr.types import is_instant
from spillflow.ops.base import (
    BaseOperator,
    Job,
    Selection,
    Shape,
    TableOperator,
    flatten_selection,
    register,
)
from spillflow.ops.conditions import selectivity
from spillflow.ops.inline_windows import around_windows
from spillflow.ops.options import Function, Names, Sql
from spillflow.ops.schema import ColumnSchema, Schema
from spillflow.ops.udf import rows_kept_by

TRAIN, VALID = "train", "valid"


def filtered(table: Table, schema: pa.Schema, condition: expr.Expression) -> Table:
    """Those columns of the rows that meet the condition."""
    reads = condition.columns(table.schema.names)
    keep, expected = partial(_keep, condition.mask, reads), table.estimate
    expected = expected.scaled(selectivity(condition.tree))
    return MappedTable(schema, table.parts, table, keep, reads, expected=expected)


def _filtered(table: Table, job: Job, mask: Callable[[Frame], Column]) -> Table:
    return MappedTable(job.schema, table.parts, table, partial(_keep, mask, job.reads), job.reads)


def _keep(
    mask: Callable[[Frame], Column], reads: Sequence[str], frame: Frame, columns: Sequence[str]
) -> Frame:
    return frame.select(columns).filter(mask(frame.select(reads)))


@register
class Filter(TableOperator):
    """Keeps the rows for which an SQL condition is true; null is not true.

    A window in the condition sees all the rows before the filter, as under SQL's QUALIFY.

    In Python it takes the condition, or a function that is given the selected columns as the
    backend's own frame and returns a boolean mask or some of the frame's rows.
    """

    op = "filter"
    relation = "filter"
    takes_columns = "none"
    extends = True

    f: Function | None = None
    """The function, in Python only."""
    where: Sql | None = None
    """The condition, such as `price > 0 and country in ('DE', 'FR')`."""

    @model_validator(mode="before")
    @classmethod
    def _condition_by_position(cls, options: Any, info: ValidationInfo) -> Any:
        from_python = info.context is None and isinstance(options, dict)
        if from_python and isinstance(options.get("f"), str) and "where" not in options:
            return {"where": options["f"], **{k: v for k, v in options.items() if k != "f"}}
        return options

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        if (self.f is None) == (self.where is None):
            raise ValueError("needs `where`, or in Python a function, and not both")
        return self

    @property
    def expression(self) -> expr.Expression | None:
        return None if self.where is None else expr.parse(self.where)

    @property
    def uses_order(self) -> Literal["no", "ties"]:
        return "no" if self.f is None else "ties"

    def estimate(self, rows: Estimate, sides: Sequence[Estimate]) -> Estimate:
        return rows.scaled(0.5 if self.where is None else selectivity(expr.parse(self.where).tree))

    def in_sequence(self) -> Sequence[BaseOperator]:
        if self.where is None:
            return [self]
        return around_windows({("where",): self.where}, lambda _, text: Filter(where=text))

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        if self.where is None:
            return Shape(flatten_selection(selection))
        with under_config_key("where"):
            return Shape(expr.parse(self.where).condition_columns(columns.to_arrow()))

    def run(self, table: Table, job: Job) -> Table:
        if self.f is not None:
            return _filtered(table, job, partial(rows_kept_by, self.f))
        return filtered(table, job.schema, expr.parse(self.where))


@register
class Dropna(TableOperator):
    """Drops the rows that have null or NaN in any of the columns."""

    op = "dropna"
    relation = "filter"
    takes_columns = "optional"
    extends = True

    @property
    def uses_order(self) -> Literal["no"]:
        return "no"

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        return Shape(flatten_selection(selection))

    def run(self, table: Table, job: Job) -> Table:
        return _filtered(table, job, _complete)


def _complete(frame: Frame) -> Column:
    masks = (column.nan_to_null().is_valid() for column in frame.columns.values())
    return functools.reduce(operator.and_, masks)


@register
class TrainValidSplit(TableOperator):
    """Adds a column that says `train` or `valid`. Later steps are fitted on `train` rows only.

    Rows are chosen by a seeded hash, or by time. `export.partition_by` puts each part in a folder
    of its own. A step that learns from values may not come before this one.
    """

    op = "train_valid_split"
    takes_columns = "none"
    extends = True

    valid_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The chance that a row is for validation."""
    seed: int = 0
    """Chooses the rows, together with each row's number in the source."""
    by: Names | None = None
    """Columns to hash in place of the row's number, so that equal values stay together."""
    time_column: str | None = None
    """Split by this column, in place of `valid_fraction`. A null in it is an error."""
    valid_from: dt.datetime | dt.date | int | float | str | None = None
    """The first time that is for validation; in UTC where the column has a time zone."""
    name: str = "split"
    """The new column."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        by_time = [self.time_column is not None, self.valid_from is not None]
        if by_time != [self.valid_fraction is None] * 2 or (self.by and self.time_column):
            raise ValueError("needs either `valid_fraction`, or `time_column` and `valid_from`")
        return self

    @property
    def uses_order(self) -> Literal["no", "yes"]:
        return "no" if self.by or self.time_column else "yes"

    def _cutoff(self, kind: pa.DataType) -> Any:
        value = self.valid_from
        try:
            if not is_instant(kind):
                return scalar(value, kind).as_py()
            return convert(get_backend("cpu").full(str(value), 1, pa.string()), kind).to_list()[0]
        except ValueError:
            problem = (
                f"{value!r} is not a value of `{self.time_column}`, which is {type_name(kind)}."
            )
            raise ConfigError(problem, ("valid_from",)) from None

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        reads = [self.time_column] if self.time_column else self.by or []
        for name in reads:
            columns[name].require_flat()
        if self.time_column:
            self._cutoff(columns[self.time_column].type)
        return Shape(reads, [ColumnSchema(self.name, pa.string())])

    def run(self, table: Table, job: Job) -> Table:
        reads = job.reads or [ROW]
        return MappedTable(
            job.schema, table.parts, table, partial(self._mark, reads), reads, [self.name]
        )

    def _mark(self, reads: Sequence[str], frame: Frame, columns: Sequence[str]) -> Frame:
        if self.name not in columns:
            return frame
        if self.valid_fraction is not None:
            hashes = frame.backend.hash_rows([k for name in reads for k in exact_keys(frame[name])])
            is_valid = seeded_random(hashes, self.seed, "split").compare(
                "<", int(self.valid_fraction * 2**64)
            )
        else:
            times = frame[reads[0]].nan_to_null()
            if times.null_count:
                raise InputError(f"`{reads[0]}` has nulls, which are in neither part. Filter them.")
            is_valid = times.compare(">=", self._cutoff(times.type))
        parts = frame.backend.column(pa.array([TRAIN, VALID]))
        return frame.assign({self.name: parts.take(is_valid.cast(POSITION))})

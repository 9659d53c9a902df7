"""A fitted workflow applied to one dataset."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from spillflow.api.dataset import Dataset
from spillflow.api.learned import Learned
from spillflow.backend import Frame
from spillflow.core.errors import ConfigError, suggest
from spillflow.core.hashing import digest
from spillflow.engine import Executor, Table
from spillflow.engine.derived import Mapped
from spillflow.ops.schema import Schema
from spillflow.sources.frames.base import FrameSource
from spillflow.workflow import Program
from spillflow.workflow.steps import Steps


def open_all(
    sources: Mapping[str, Dataset], executor: Executor
) -> tuple[dict[str, Table], dict[str, Schema]]:
    """The tables of a workflow's further sources, and their final schemas."""
    tables = {name: each.open(executor, None) for name, each in sources.items()}
    return tables, {name: sources[name].annotated(table.schema) for name, table in tables.items()}


def for_columns(
    fitted: Program, learned: Learned, schema: Schema, further: Mapping[str, Schema]
) -> Program:
    """The program for other data: the columns that it was fitted on, in the types they have now.

    Columns that only fitting read may be absent, and so may those that YAML steps pass through.
    """
    present = {column.name: column.type for column in schema if column.type != pa.null()}
    columns = [
        dataclasses.replace(column, type=present.get(column.name, column.type))
        for column in fitted.input_schema
    ]
    program = fitted.recipe.compile(Schema(columns), further, learned.params, fitting=False)
    if isinstance(program.recipe, Steps):
        absent = {value.key for name, value in program.sources.items() if name not in schema}
        kept = {name: value for name, value in program.outputs.items() if value.key not in absent}
        program = dataclasses.replace(program, outputs=kept)
    for name in program.source_columns:
        if name not in schema:
            raise ConfigError(
                f"The workflow needs the column `{name}`. {suggest(name, schema.column_names)} "
                "`remove_inputs` takes a column that only passes through, such as a label, out."
            )
    return program


class Transformed(FrameSource):
    """The rows that a workflow makes of a dataset. Fitting it again later does not change them."""

    def __init__(
        self, data: Dataset, fitted: Program, learned: Learned, sources: Mapping[str, Dataset]
    ) -> None:
        self._data, self._fitted, self._learned, self._sources = data, fitted, learned, sources
        further = {name: each.schema for name, each in sources.items()}
        self.program = for_columns(fitted, learned, data.schema, further)
        self.schema = self.program.schema
        self.decoded_bytes = data.origin.decoded_bytes

    def table(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        data, learned, program = self._data, self._learned, self.program
        table = data.open(executor, program.source_columns)
        further, schemas = open_all(self._sources, executor)
        if schemas != program.further or data.annotated(table.schema) != data.schema:
            program = for_columns(self._fitted, learned, data.annotated(table.schema), schemas)
        fitted = learned.on(executor, program)
        fitted.further = further
        if learned.fingerprint is None or learned.fingerprint != data.origin.fingerprint():
            fitted = fitted.for_other_rows() if _uses_rows(program) else fitted
        return fitted.transform(_typed(table, program.input_schema), executor)

    def describe(self) -> str:
        return f"{self._data.origin.describe()}, transformed"

    def fingerprint(self) -> str:
        parts = self._data.origin.fingerprint(), [unit.key for unit in self.program.units]
        return digest(parts, [barrier.key for barrier in self.program.barriers])


def _uses_rows(program: Program) -> bool:
    return any(unit.operator.uses_rows for unit in program.units)


def _typed(table: Table, schema: Schema) -> Table:
    """A column of nothing but nulls, as one row for serving often has, takes its fitted type."""
    kinds = {
        f.name: schema[f.name].type
        for f in table.schema
        if f.type == pa.null() and f.name in schema
    }
    if not kinds:
        return table
    fields = [field.with_type(kinds.get(field.name, field.type)) for field in table.schema]
    return Mapped(pa.schema(fields), table.parts, table, partial(_cast, kinds), [])


def _cast(kinds: Mapping[str, pa.DataType], frame: Frame, _: Sequence[str]) -> Frame:
    return frame.assign({n: frame[n].cast(kind) for n, kind in kinds.items() if n in frame.columns})

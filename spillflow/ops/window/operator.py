"""The step that adds window functions' results to a table."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from spillflow.backend import Frame, get_backend
from spillflow.core.errors import ConfigError, under_config_key
from spillflow.core.types import type_name
from spillflow.engine import ROW, Table
from spillflow.engine.derived import MappedTable, collect, persist, unchanged, with_row_numbers
from spillflow.ops.base import Job, Selection, Shape, TableOperator
from spillflow.ops.schema import ColumnSchema, Schema
from spillflow.ops.window.calls import Call, parse_call, refusal
from spillflow.ops.window.distribute import Partitioning, distribute

_SLICES_IN_A_PARTITION = 4
"""Sorting and frames take several times the memory of the rows."""
_RESULT = "result "


class Window(TableOperator):
    """Adds a column for each window call. Rows keep their order, which also breaks ties."""

    op = "window"
    relation = "window"
    takes_columns = "none"
    extends = True
    whole_table = True

    expressions: Annotated[dict[str, str], Field(min_length=1)]
    """New columns by name, each one call, such as `sum(x) OVER (PARTITION BY k ORDER BY t)`."""

    @property
    def keeps_rows(self) -> bool:
        return True

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        reads: dict[str, None] = {}
        adds = []
        for name, text in self.expressions.items():
            with under_config_key("expressions", name):
                calls = Partitioning({_RESULT: parse_call(text)})
                try:
                    own = calls.reads(columns.column_names)
                    kind = _result_type(calls, columns.select_by_name(own).to_arrow())
                except ConfigError as error:
                    raise refusal(text, error) from None
            reads.update(dict.fromkeys(own))
            adds.append(ColumnSchema(name, kind))
        return Shape(list(reads), adds)

    def run(self, table: Table, job: Job) -> Table:
        executor, groups = job.executor, self._partitionings(job.adds.names)
        if not groups:
            return table
        schema, label = with_row_numbers(job.schema), "Computing windows"
        needed = [name for group in groups for name in group.reads(job.reads)]
        columns = list(dict.fromkeys([*needed, *job.carried.names, ROW]))
        at_once = partial(_with_results, groups)
        if len(table.parts) == 1:
            return persist(executor, schema, table.map(executor, "window", at_once, columns), label)
        # The rows stay where they are until their results return, and so are made only once.
        fields = [table.schema.field(name) for name in columns if name != ROW]
        stored = pa.schema(fields)
        frames = table.map(executor, "read", unchanged, columns)
        held = persist(executor, with_row_numbers(stored), frames, "Reading rows for windows")
        slices = -(-held.nbytes * _SLICES_IN_A_PARTITION // executor.part_size)
        count = min(len(held.parts), slices)
        if count <= 1:
            return persist(executor, schema, [collect(executor, "window", held, at_once)], label)
        renumbered = Table(stored, held.parts)
        results = [
            executor.persist(tasks, label)
            for group in groups
            for tasks in distribute(executor, renumbered, group, count)
        ]
        by_part = {p.first_row: own for p, *own in zip(held.parts, *results, strict=True)}
        return MappedTable(
            job.schema,
            held.parts,
            held,
            _beside,
            [],
            job.adds.names,
            lambda p: by_part[p.first_row],
        )

    def _partitionings(self, names: Collection[str]) -> list[Partitioning]:
        groups: dict[tuple[str, ...], dict[str, Call]] = {}
        for name in names:
            call = parse_call(self.expressions[name])
            groups.setdefault(call.ordering.partition, {})[_RESULT + name] = call
        return list(map(Partitioning, groups.values()))


def _result_type(calls: Partitioning, columns: pa.Schema) -> pa.DataType:
    inputs = calls.inputs(get_backend("cpu").frame(columns.empty_table()))
    for key in calls.calls[_RESULT].ordering.keys:
        if pa.types.is_nested(kind := inputs[key.name].type):
            raise ConfigError(f"Rows cannot be sorted by {key.name}, which is {type_name(kind)}.")
    return calls.results(inputs)[_RESULT].type


def _with_results(groups: Sequence[Partitioning], frame: Frame) -> Frame:
    return _beside(frame, (), *(group.results(group.inputs(frame)) for group in groups))


def _beside(frame: Frame, _: Sequence[str], *results: Frame) -> Frame:
    return frame.assign(
        {name.removeprefix(_RESULT): each[name] for each in results for name in each.names}
    )

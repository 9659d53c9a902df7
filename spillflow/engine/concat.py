"""Tables end to end."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import Frame
from spillflow.engine.derived import DerivedTable
from spillflow.engine.executor import Executor
from spillflow.engine.table import ROW, Estimate, Partition, Table
from spillflow.engine.tasks import Task

_ROW_NUMBERS_OF_A_BRANCH = 1 << 44


@dataclass(frozen=True)
class _Member:
    table: Table
    part: Partition
    first_branch: int


@dataclass(frozen=True)
class _Concatenated(Table):
    """`branches` counts the tables in it, those of nested ones too. Each has its own `ROW`s."""

    members: Mapping[int, _Member] = field(repr=False)
    branches: int

    def task(
        self,
        executor: Executor,
        name: str,
        part: Partition,
        function: Callable[..., Any],
        columns: Sequence[str],
        *inputs: Task,
    ) -> Task:
        member = self.members[id(part)]
        own = {ROW, *member.table.schema.names}
        absent = {n: self.schema.field(n).type for n in columns if n not in own}
        offset = member.first_branch * _ROW_NUMBERS_OF_A_BRANCH
        work = partial(_conform_then, absent, offset, list(columns), function)
        present = [each for each in columns if each in own]
        return member.table.task(executor, name, member.part, work, present, *inputs)


def concatenated(schema: pa.Schema, tables: Sequence[Table]) -> Table:
    """The tables' rows, which stay where they are. A column that one lacks is null there."""
    parts: list[Partition] = []
    members: dict[int, _Member] = {}
    branches = first_row = 0
    for table in tables:
        for part in table.parts:
            parts.append(dataclasses.replace(part, first_row=first_row))
            members[id(parts[-1])] = _Member(table, part, branches)
            first_row += part.rows
        branches += _branches(table)
    each = [table.estimate for table in tables]
    rows, unfiltered = sum(e.rows for e in each), sum(e.unfiltered for e in each)
    expected = Estimate(rows, unfiltered, max(e.resident for e in each))
    return _Concatenated(schema, parts, members, branches, expected=expected)


def _branches(table: Table) -> int:
    while isinstance(table, DerivedTable):
        table = table.parent
    return table.branches if isinstance(table, _Concatenated) else 1


def _conform_then(
    absent: Mapping[str, pa.DataType],
    offset: int,
    columns: Sequence[str],
    function: Callable[..., Any],
    frame: Frame,
    *inputs: Any,
) -> Any:
    made = {name: frame.backend.full(None, frame.rows, kind) for name, kind in absent.items()}
    if offset and ROW in frame.columns:
        made[ROW] = frame[ROW].arithmetic("+", offset)
    return function(frame.assign(made).select(columns), *inputs)

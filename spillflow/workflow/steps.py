"""From the steps of a pipeline file to a program."""

from collections.abc import Sequence

import pyarrow as pa

from spillflow.config.base import expand_columns
from spillflow.config.transform import Step
from spillflow.errors import at
from spillflow.ops.base import Group
from spillflow.workflow.program import Program, Unit, bind, source_values


def compile_steps(steps: Sequence[Step], schema: pa.Schema) -> Program:
    """Each step's outputs replace the columns of the same name, or go last. The rest stay."""
    sources = source_values(schema)
    scope = dict(sources)
    units: list[Unit] = []
    for index, step in enumerate(steps):
        with at("transform", index):
            with at("columns"):
                selection = _select(step, list(scope))
            bound = bind(index, step.operator, selection, scope)
        scope.update({value.column.name: value for unit in bound for value in unit.outputs})
        units += bound
    return Program(sources, units, scope)


def _select(step: Step, available: list[str]) -> list[str | Group]:
    selection: list[str | Group] = []
    for entry in step.columns:
        if isinstance(entry, str):
            selection += expand_columns([entry], available)
        elif entry:
            selection.append(tuple(expand_columns(entry, available)))
    return selection

"""From the steps of a pipeline file to a plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spillflow.config.base import expand_columns
from spillflow.core.errors import under_config_key
from spillflow.ops.base import (
    BaseOperator,
    Group,
    Operator,
    SchemaOperator,
    TableOperator,
    flatten_selection,
    operator_errors,
)
from spillflow.ops.sql import Sql
from spillflow.plan.builder import Builder, by_name, refuse_overwriting
from spillflow.plan.nodes import ColumnRef, Scope
from spillflow.plan.parsing import Step, dump_step
from spillflow.plan.plan import Params, Plan, Sources


@dataclass(frozen=True)
class Steps:
    """Each step's outputs replace the columns of the same name, or go last. The rest stay."""

    steps: Sequence[Step]

    def plan(self, sources: Sources, params: Params, fitting: bool = True) -> Plan:
        """The plan for those sources."""
        builder = Builder(sources, params, fitting)
        scope = dict(builder.source_columns)
        for index, step in enumerate(self.steps):
            for operator in step.operator.in_sequence():
                with under_config_key("transform", index), operator_errors(operator):
                    with under_config_key("columns"):
                        selection = _select(step, scope)
                    scope = _apply(builder, index, operator, selection, scope)
        with under_config_key("transform"):
            return builder.plan(self, scope)

    def to_json(self) -> dict[str, Any]:
        """The recipe as saved state holds it."""
        return {"steps": [dump_step(step) for step in self.steps]}


def _apply(
    builder: Builder,
    index: int,
    operator: BaseOperator,
    selection: list[str | Group],
    scope: dict[str, ColumnRef],
) -> dict[str, ColumnRef]:
    """The scope after the step, which may be the same one, changed."""
    if isinstance(operator, SchemaOperator):
        kept, selected = (
            builder.relabel(index, operator, selection, scope),
            set(flatten_selection(selection)),
        )
        if operator.replaces_all:
            return by_name(kept.values())
        return by_name(kept.get(n, v) for n, v in scope.items() if n in kept or n not in selected)
    if isinstance(operator, Sql):
        return builder.add_query(index, operator, scope)
    if isinstance(operator, TableOperator):
        made = builder.add_relational(index, operator, selection, scope)
        refuse_overwriting(operator, made, scope)
        return scope | made if operator.carries_columns else dict(made)
    assert isinstance(operator, Operator)
    extra = builder.dependencies(operator, scope)
    scope |= builder.add_row_wise(index, operator, selection, scope, extra, len(builder.relational))
    return scope


def _select(step: Step, available: Scope) -> list[str | Group]:
    if step.columns is None:
        return list(available)
    selection: list[str | Group] = []
    for entry in step.columns:
        if isinstance(entry, str):
            selection += expand_columns([entry], available)
        elif entry:
            selection.append(tuple(expand_columns(entry, available)))
    return selection

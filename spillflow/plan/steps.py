"""From the steps of a pipeline file to a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from spillflow.config.base import expand_columns
from spillflow.config.pipeline import PipelineConfig
from spillflow.core.errors import ConfigError, under_config_key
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
from spillflow.plan.builder import Builder, by_name, refuse_overwriting, side_tables
from spillflow.plan.nodes import ColumnRef, Scope, Shared, side
from spillflow.plan.parsing import Step, StepConfig, dump_step
from spillflow.plan.plan import Params, Plan, Sources


@dataclass(frozen=True)
class Steps:
    """Each step's outputs replace the columns of the same name, or go last. The rest stay.

    `side_steps` are those of side sources. With `branch`, so many steps are shared with other
    outputs, which need the columns with those ids.
    """

    steps: Sequence[Step]
    side_steps: Mapping[str, Sequence[Step]] = field(default_factory=dict)
    branch: tuple[int, frozenset[str]] | None = None

    @classmethod
    def of(cls, config: PipelineConfig) -> "Steps":
        """A pipeline's steps, with those of its side sources."""
        return cls(
            config.transform, {name: each.transform for name, each in config.sources.items()}
        )

    def plan(self, sources: Sources, params: Params, fitting: bool = True) -> Plan:
        """The plan for those sources."""
        sides = side_tables(sources)
        waiting = {name: steps for name, steps in self.side_steps.items() if steps}
        for name in list(waiting):
            ready = {n: each for n, each in sides.items() if n not in waiting}
            with under_config_key("sources", name):
                builder = Builder(sources, {}, True, side(name), ready)
                top = _unfitted(Steps(waiting.pop(name))._build(builder)).steps
            sides[name] = Shared(top.inputs), top.outputs
        return self._build(Builder(sources, params, fitting, sides=sides))

    def _build(self, builder: Builder) -> Plan:
        scope = dict(builder.source_columns)
        for index, step in enumerate([*self.steps, None]):
            if self.branch and self.branch[0] == index:
                builder.add_branch(*self.branch)
            for operator in step.operator.in_sequence() if step else ():
                with under_config_key("transform", index), operator_errors(operator):
                    with under_config_key("columns"):
                        selection = _select(self.steps[index], scope)
                    scope = _apply(builder, index, operator, selection, scope)
        with under_config_key("transform"):
            return builder.plan(self, scope)

    def to_json(self) -> dict[str, Any]:
        """The recipe as saved state holds it."""
        sides = {name: list(map(dump_step, each)) for name, each in self.side_steps.items() if each}
        return {"steps": list(map(dump_step, self.steps)), **({"sources": sides} if sides else {})}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Steps":
        """The inverse of `to_json`. It imports the functions that the steps name."""
        parse = partial(TypeAdapter(list[StepConfig]).validate_python, context={"saved": True})
        sides = {name: parse(each) for name, each in document.get("sources", {}).items()}
        return cls(parse(document["steps"]), sides)


def _unfitted(plan: Plan) -> Plan:
    for call in (call for call in plan.calls if call.operator.is_fitted):
        raise ConfigError(
            f"`{call.key.op}` is fitted, which a side source's steps cannot be. Move it to the "
            "pipeline's own `transform`, or to a pipeline that makes this source.",
            ("transform", call.key.step),
        )
    return plan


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

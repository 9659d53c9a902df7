"""The `transform` section: a list of steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo

from spillflow.config.base import Model
from spillflow.ops import BaseOperator, find_operator


class StepKeys(Model):
    """The keys that every step has, beside its operator's options."""

    op: str
    """The operator's name."""
    columns: str | Annotated[list[str | list[str]], Field(min_length=1)]
    """Names or globs. A nested list is a group, for operators that take groups."""


@dataclass(frozen=True)
class Step:
    """An operator, and the columns that it works on: all, if none are named."""

    operator: BaseOperator
    columns: Sequence[str | Sequence[str]] | None = None


def _parse(value: Any, info: ValidationInfo) -> Step:
    if isinstance(value, Step):
        return value
    if not isinstance(value, dict) or not isinstance(value.get("op"), str):
        raise ValueError("should be a mapping with an `op`, such as {op: log, columns: [price]}")
    kind = find_operator(value["op"])
    shared = {"op"} if kind.takes_columns == "none" else StepKeys.model_fields.keys()
    options = {key: item for key, item in value.items() if key not in shared}
    operator = kind.model_validate(options, context=info.context)
    if kind.takes_columns != "required" and "columns" not in value:
        return Step(operator)
    keys = StepKeys.model_validate({key: value[key] for key in value.keys() & shared})
    return Step(operator, [keys.columns] if isinstance(keys.columns, str) else keys.columns)


def dump_step(step: Step) -> dict[str, Any]:
    """A step as a pipeline file spells it."""
    columns = {} if step.columns is None else {"columns": step.columns}
    return {"op": step.operator.op, **columns, **step.operator.options()}


StepConfig = Annotated[
    Step, PlainValidator(_parse, json_schema_input_type=dict[str, Any]), PlainSerializer(dump_step)
]

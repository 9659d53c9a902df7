"""The `transform` section: a list of steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo

from spillflow.config.base import Model
from spillflow.errors import suggest
from spillflow.ops import REGISTRY, Operator


class StepKeys(Model):
    """The keys that every step has, beside its operator's options."""

    op: str
    """The operator's name."""
    columns: str | Annotated[list[str | list[str]], Field(min_length=1)]
    """Names or globs. A nested list is a group, for operators that take groups."""


@dataclass(frozen=True)
class Step:
    """An operator, and the columns that it works on."""

    operator: Operator
    columns: Sequence[str | Sequence[str]]


def _parse(value: Any, info: ValidationInfo) -> Step:
    if isinstance(value, Step):
        return value
    if not isinstance(value, dict) or not isinstance(value.get("op"), str):
        raise ValueError("should be a mapping with an `op`, such as {op: log, columns: [price]}")
    if value["op"] not in REGISTRY:
        raise ValueError(f"There is no operator `{value['op']}`. {suggest(value['op'], REGISTRY)}")
    options = {key: item for key, item in value.items() if key not in StepKeys.model_fields}
    operator = REGISTRY[value["op"]].model_validate(options, context=info.context)
    keys = StepKeys.model_validate({key: value[key] for key in value.keys() - options.keys()})
    return Step(operator, [keys.columns] if isinstance(keys.columns, str) else keys.columns)


def _dump(step: Step) -> dict[str, Any]:
    options = step.operator.model_dump(mode="json", exclude_defaults=True)
    return {"op": step.operator.op, "columns": step.columns, **options}


StepConfig = Annotated[
    Step, PlainValidator(_parse, json_schema_input_type=dict[str, Any]), PlainSerializer(_dump)
]

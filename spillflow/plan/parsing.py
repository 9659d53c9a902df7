"""Parsing the steps of a `transform` section into operators."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo

from spillflow.config.base import StrictModel
from spillflow.config.pipeline import StepParser
from spillflow.ops import BaseOperator, Sql, find_operator
from spillflow.plan.sql.scope import named
from spillflow.plan.sql.statement import parse_statement


class StepKeys(StrictModel):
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

    def dump(self) -> dict[str, Any]:
        """The step as a pipeline file spells it."""
        return dump_step(self)


def _shared_keys(kind: type[BaseOperator]) -> list[str]:
    return ["op"] if kind.takes_columns == "none" else list(StepKeys.model_fields)


def _allowed_keys(step: Mapping[str, Any]) -> list[str]:
    kind = find_operator(step["op"])
    return [*_shared_keys(kind), *kind.model_fields]


def _parse(value: Any, info: ValidationInfo) -> Step:
    if isinstance(value, Step):
        return value
    if not isinstance(value, dict) or not isinstance(value.get("op"), str):
        raise ValueError("should be a mapping with an `op`, such as {op: log, columns: [price]}")
    kind = find_operator(value["op"])
    shared = _shared_keys(kind)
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


def _tables_read(step: Any, names: Collection[str], info: ValidationInfo) -> list[str]:
    try:
        operator = _parse(step, info).operator
        assert isinstance(operator, Sql)
        read = parse_statement(operator.query or "", operator.dialect).tables
    except ValueError:
        return []
    return [name for table in read for name in named(names, table)]


STEP_PARSER = StepParser(_parse, _allowed_keys, _tables_read)
StepConfig = Annotated[
    Step, PlainValidator(_parse, json_schema_input_type=dict[str, Any]), PlainSerializer(dump_step)
]

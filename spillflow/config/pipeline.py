"""The top level of a pipeline file."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from spillflow.config.base import Location, StrictModel
from spillflow.config.cluster import ClusterConfig
from spillflow.config.export import ExportConfig
from spillflow.config.operations import RunConfig, ScheduleConfig
from spillflow.config.source import SourceConfig
from spillflow.config.validate import ValidateConfig

_CHECKS_OF_A_SOURCE = ("expectations", "suite", "drift")


class StepParser(NamedTuple):
    """What the plan, which knows the operators, lends to the loader."""

    parse: Callable[[Any, ValidationInfo], Any]
    allowed_keys: Callable[[Mapping[str, Any]], list[str]]
    first_table: Callable[[Any, Collection[str], ValidationInfo], str | None]
    """Of those names, the first that a query reads, if the step is a valid one."""


def _parse_step(value: Any, info: ValidationInfo) -> Any:
    assert info.context, "steps are parsed by the `StepParser` that `load_config` is given"
    return info.context["steps"].parse(value, info)


ParsedStep = Annotated[
    Any,
    PlainValidator(_parse_step, json_schema_input_type=dict[str, Any]),
    PlainSerializer(lambda step: step.dump(), return_type=dict[str, Any]),
]
"""A `Step` of the plan."""


class BaseConfig(StrictModel):
    """The keys that every pipeline has."""

    name: Annotated[str, Field(pattern=r"^[^/%&><\x00-\x1f]+$")] = "pipeline"
    """Names runs and the deployment; by default, the file's name."""
    cluster: ClusterConfig = Field(default_factory=ClusterConfig)
    """Where to run."""
    schedule: ScheduleConfig = Field(default_factory=ScheduleConfig)
    """When a deployment runs."""
    notify: Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9-]+$")] | None = None
    """A Prefect notification block, as `type/name`, that hears of failures, crashes and failed
    gates: `slack-webhook/data-alerts`, for example."""
    run: RunConfig = Field(default_factory=RunConfig)
    """Retries, time-outs, and the keys that a deployment's run may override."""


def is_operational(key: object) -> bool:
    """Whether a top-level key says how a pipeline is run. Those are listed after the others."""
    return key in BaseConfig.model_fields and key != "name"


class PipelineConfig(BaseConfig):
    """A pipeline over tables. It needs `export`, and `source` or a query of `sources`."""

    source: SourceConfig
    """What to read. It may be left out if the first step is `sql`, and reads only `sources`."""
    sources: dict[str, SourceConfig] = Field(default_factory=dict)
    """More tables by name, for steps such as `sql`. They are read whole, and not validated."""
    validation: ValidateConfig = Field(default_factory=ValidateConfig, alias="validate")
    """What the rows must satisfy."""
    transform: list[ParsedStep] = Field(default_factory=list)
    """Steps, in order. Columns that a step does not name pass through."""
    fitted_from: Location | None = None
    """Another pipeline's `export.path`, whose fitted state is applied instead of fitting."""
    export: ExportConfig
    """Where to publish."""

    @model_validator(mode="before")
    @classmethod
    def _source_of_a_query(cls, values: Any, info: ValidationInfo) -> Any:
        """Without `source`, the first table that the query reads takes its place in the run."""
        if not isinstance(values, dict) or "source" in values or not info.context:
            return values
        sources, steps = values.get("sources"), values.get("transform")
        first = steps[0] if isinstance(steps, list) and steps else None
        if (
            not (isinstance(sources, dict) and sources and isinstance(first, dict))
            or first.get("op") != "sql"
        ):
            return values
        _refuse_what_needs_a_source(values)
        name = info.context["steps"].first_table(first, sources, info) or next(iter(sources))
        source = sources[name]
        try:
            SourceConfig.model_validate(source, context=info.context)
        except ValidationError:
            source = {"path": "."}  # Its problems are told once, where it is written.
        checks = values.get("validate", {})
        checks = {"profile": False, **checks} if isinstance(checks, dict) else checks
        steps = [{**first, "input": name}, *(steps or ())[1:]]
        return {**values, "source": source, "validate": checks, "transform": steps}


def _refuse_what_needs_a_source(values: Mapping[str, Any]) -> None:
    export, checks = values.get("export"), values.get("validate")
    fix = "Name that table as `source`, and read it as `input` in the query."
    if isinstance(export, dict) and export.get("mode", "overwrite") != "overwrite":
        raise ValueError(f"`export.mode` takes only the new rows of one table. {fix}")
    if isinstance(checks, dict) and any(checks.get(key) for key in _CHECKS_OF_A_SOURCE):
        raise ValueError(f"`validate` checks the rows of one table. {fix}")

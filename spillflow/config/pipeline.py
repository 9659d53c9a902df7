"""The top level of a pipeline file."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo

from spillflow.config.base import Location, StrictModel
from spillflow.config.cluster import ClusterConfig
from spillflow.config.export import ExportConfig
from spillflow.config.operations import RunConfig, ScheduleConfig
from spillflow.config.source import SourceConfig
from spillflow.config.validate import ValidateConfig


class StepParser(NamedTuple):
    """What the plan, which knows the operators, lends to the loader."""

    parse: Callable[[Any, ValidationInfo], Any]
    allowed_keys: Callable[[Mapping[str, Any]], list[str]]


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
    """A pipeline over tables. Only `source` and `export` are required."""

    source: SourceConfig
    """What to read."""
    sources: dict[str, SourceConfig] = Field(default_factory=dict)
    """More tables by name, for steps such as `join`. They are read whole, and not validated."""
    validation: ValidateConfig = Field(default_factory=ValidateConfig, alias="validate")
    """What the rows must satisfy."""
    transform: list[ParsedStep] = Field(default_factory=list)
    """Steps, in order. Columns that a step does not name pass through."""
    fitted_from: Location | None = None
    """Another pipeline's `export.path`, whose fitted state is applied instead of fitting."""
    export: ExportConfig
    """Where to publish."""

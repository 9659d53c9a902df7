"""The top level of a pipeline file."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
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
from spillflow.config.keys import leaves
from spillflow.config.operations import RunConfig, ScheduleConfig
from spillflow.config.source import SourceConfig
from spillflow.config.validate import SideGateConfig, ValidateConfig
from spillflow.core.errors import dotted_key

_CHECKS_OF_A_SOURCE = ("expectations", "suite", "drift")


class StepParser(NamedTuple):
    """What the plan, which knows the operators, lends to the loader."""

    parse: Callable[[Any, ValidationInfo], Any]
    allowed_keys: Callable[[Mapping[str, Any]], list[str]]
    tables_read: Callable[[Any, Collection[str], ValidationInfo], list[str]]
    """Those of the names that a query reads, if the step is a valid one."""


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
    vars: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """[Variables](projects.md#variables) and their defaults. A profile or a run may change them."""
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
    return key in BaseConfig.model_fields and key not in ("name", "vars")


class SideSourceConfig(SourceConfig):
    """A table under `sources`. It takes the keys of `source`, and these."""

    validation: SideGateConfig = Field(default_factory=SideGateConfig, alias="validate")
    """What its rows must satisfy."""
    transform: list[ParsedStep] = Field(default_factory=list)
    """Steps that run on its rows before any other step reads them. None may be fitted."""


class TablesConfig(BaseConfig):
    """What a pipeline over tables has, whatever its outputs."""

    source: SourceConfig
    """What to read. It may be left out if the first step is `sql`, and reads only `sources`."""
    sources: dict[str, SideSourceConfig] = Field(default_factory=dict)
    """More tables by name, for steps such as `sql` and `join`. They are read whole."""
    validation: ValidateConfig = Field(default_factory=ValidateConfig, alias="validate")
    """What the rows must satisfy."""
    transform: list[ParsedStep] = Field(default_factory=list)
    """Steps, in order. Columns that a step does not name pass through."""
    fitted_from: Location | None = None
    """Another pipeline's `export.path`, whose fitted state is applied instead of fitting."""

    @model_validator(mode="before")
    @classmethod
    def _source_of_a_query(cls, values: Any, info: ValidationInfo) -> Any:
        """Without `source`, one of the tables that the query reads takes its place in the run."""
        if not isinstance(values, dict) or "source" in values or not info.context:
            return values
        sources, steps = values.get("sources"), values.get("transform")
        if not (isinstance(sources, dict) and sources and isinstance(steps, list) and steps):
            return values
        if not isinstance(steps[0], dict) or steps[0].get("op") != "sql":
            return values
        _refuse_what_needs_a_source(values)
        read = info.context["steps"].tables_read(steps[0], sources, info) or list(sources)
        name = min(read, key=lambda each: bool(_own_work(sources[each])))
        own, source = _own_work(sources[name]), {"path": "."}
        # Its problems are told once, where it is written.
        with suppress(ValidationError):
            SideSourceConfig.model_validate(sources[name], context=info.context)
            source = {key: item for key, item in sources[name].items() if key not in own}
            steps = [*own.get("transform", ()), {**steps[0], "input": name}, *steps[1:]]
            if isinstance(checks := values.get("validate", {}), dict):
                values = {**values, "validate": checks | own.get("validate", {})}
        return {**values, "source": source, "transform": steps}


class PipelineConfig(TablesConfig):
    """A pipeline over tables, with one output."""

    export: ExportConfig
    """Where to publish."""


def _own_work(source: Any) -> dict[str, Any]:
    keys = ("validate", "transform")
    return {key: source[key] for key in keys if isinstance(source, dict) and key in source}


def _refuse_what_needs_a_source(values: Mapping[str, Any]) -> None:
    checks = values.get("validate")
    fix = "Name that table as `source`, and read it as `input` in the query."
    for key, mode in leaves(dict(values)):
        if key[-2:] == ("export", "mode") and mode != "overwrite":
            raise ValueError(f"`{dotted_key(key)}` takes only the new rows of one table. {fix}")
    if isinstance(checks, dict) and any(checks.get(key) for key in _CHECKS_OF_A_SOURCE):
        raise ValueError(f"`validate` checks the rows of one table. {fix}")

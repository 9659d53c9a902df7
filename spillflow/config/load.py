"""From a pipeline file and a run's choices to a validated config."""

import datetime as dt
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ValidationError

from spillflow.config.cluster import ClusterConfig
from spillflow.config.layers import Layers, merge_layers
from spillflow.config.matrix import MatrixConfig
from spillflow.config.operations import ScheduleConfig
from spillflow.config.pipeline import PipelineConfig, StepParser
from spillflow.config.problems import explain
from spillflow.config.secrets import resolve_secrets
from spillflow.core.errors import ConfigError

_M = TypeVar("_M", bound=BaseModel)


@dataclass(frozen=True)
class Pipeline:
    """A pipeline's config for one run. `date` is what `{{ date }}` stood for."""

    path: Path
    config: PipelineConfig | MatrixConfig
    date: dt.datetime
    layers: Layers
    paths: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Every path of the config as it is written, and the URL or absolute path that it means."""

    @property
    def outputs(self) -> "Sequence[Pipeline]":
        """A pipeline with one output for each that this one has."""
        return [self]

    @contextmanager
    def located(self) -> Iterator[None]:
        """Adds the file and line to any `ConfigError` from this block that has a key."""
        try:
            yield
        except ConfigError as error:
            raise self.layers.locate(error) from error.__cause__


def load_config(
    path: Path,
    steps: StepParser,
    profile: str | None,
    overrides: Mapping[str, Any],
    date: dt.datetime | None,
    read_secret: Callable[[str], Any] | None,
    credentials: bool,
) -> Pipeline:
    """A pipeline file with its overlays, checked. `steps` parses the `transform` section."""
    layers = merge_layers(path, profile, overrides)
    # A section with nothing under it, as when its lines are commented out, counts as absent.
    values = {"name": path.stem, **{k: v for k, v in layers.values.items() if v is not None}}
    zone = ZoneInfo(load_section(ScheduleConfig, "schedule", layers, {}).timezone)
    date = date or dt.datetime.now(dt.UTC)
    # Prefect's times are pendulum's, whose arithmetic goes wrong in a zone that is not its own.
    date = dt.datetime.fromisoformat(date.isoformat())
    date = date.astimezone(zone) if date.tzinfo else date.replace(tzinfo=zone)
    model = _model_of(values, layers)
    try:
        values = resolve_secrets(values, read_secret, credentials)
        paths: dict[str, str] = {}
        context = {
            "base": str(path.absolute().parent),
            "date": date,
            "paths": paths,
            "steps": steps,
        }
        return Pipeline(path, model.model_validate(values, context=context), date, layers, paths)
    except ValidationError as error:
        raise layers.locate(*explain(error, model, values, steps)) from None
    except ConfigError as error:
        raise layers.locate(error) from None


def _model_of(values: Mapping[str, Any], layers: Layers) -> type[PipelineConfig | MatrixConfig]:
    source, steps = values.get("source"), values.get("transform")
    if isinstance(source, dict) and "arrays" in source:
        return MatrixConfig
    for i, step in enumerate(steps if isinstance(steps, list) else ()):
        if isinstance(step, dict) and step.get("op") == "matrix":
            problem = "`matrix` needs arrays, as in `source: {arrays: {A: {table: data.parquet}}}`."
            raise layers.locate(ConfigError(problem, ("transform", i, "op")))
    return PipelineConfig


def load_cluster(
    path: Path | None, profile: str | None, overrides: Mapping[str, Any]
) -> ClusterConfig:
    """Only the `cluster` section, for which no pipeline file is needed."""
    base = str(path.absolute().parent) if path else ""
    return load_section(
        ClusterConfig, "cluster", merge_layers(path, profile, overrides), {"base": base}
    )


def load_section(model: type[_M], name: str, layers: Layers, context: dict[str, Any]) -> _M:
    """One top-level section, whatever is wrong with the others."""
    values = layers.values.get(name) or {}
    try:
        return model.model_validate(values, context=context)
    except ValidationError as error:
        problems = explain(error, model, values)
        raise layers.locate(*(ConfigError(p.problem, (name, *p.key)) for p in problems)) from None

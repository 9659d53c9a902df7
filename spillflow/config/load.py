"""From a pipeline file and a run's choices to a validated config."""

import dataclasses
import datetime as dt
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ValidationError

from spillflow.config.cluster import ClusterConfig
from spillflow.config.keys import steps_in
from spillflow.config.layers import Layers, merge_layers
from spillflow.config.matrix import MatrixConfig
from spillflow.config.operations import ScheduleConfig
from spillflow.config.outputs import MAIN_OUTPUT, OutputsConfig, key_in_file
from spillflow.config.pipeline import PipelineConfig, StepParser
from spillflow.config.problems import explain
from spillflow.config.secrets import resolve_secrets
from spillflow.config.sql_values import holds_sql, with_values
from spillflow.config.templates import map_texts
from spillflow.core.errors import ConfigError, Key, suggest

_M = TypeVar("_M", bound=BaseModel)


@dataclass(frozen=True)
class Pipeline:
    """A pipeline's config for one run. `date` is what `{{ date }}` stood for.

    A file with `outputs` has `parts`, of which each is the pipeline of one output, and starts with
    the same `shared_steps`. Its own `config` is then the first part's.
    """

    path: Path
    config: PipelineConfig | MatrixConfig
    date: dt.datetime
    layers: Layers
    paths: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Every path of the config as it is written, and the URL or absolute path that it means."""
    parts: "Sequence[Pipeline]" = ()
    output_name: str | None = None
    shared_steps: int = 0

    @property
    def outputs(self) -> "Sequence[Pipeline]":
        """A pipeline with one output for each that this one has."""
        return self.parts or [self]

    def output(self, name: str) -> "Pipeline":
        """The one of `outputs` with that name."""
        named = {each.output_name or MAIN_OUTPUT: each for each in self.outputs}
        if name not in named:
            raise ConfigError(f"{self.path} has no output `{name}`. {suggest(name, named)}")
        return named[name]

    @property
    def unused_variables(self) -> set[str]:
        """Those that the run sets, and that the files neither declare nor read."""
        variables = self.layers.variables
        declared = {name for file in self.layers.files for name in file.values.get("vars") or ()}
        return variables.values.keys() - variables.used - declared

    @property
    def stand_in_for_source(self) -> str | None:
        """Where `source` is left out, the name of the side source that takes its place."""
        if isinstance(self.config, MatrixConfig) or self.layers.values.get("source") is not None:
            return None
        queries = (step.operator for step in self.config.transform if step.operator.op == "sql")
        return next(
            str(each.input) for each in queries if each.input in self.layers.values["sources"]
        )

    def key_in_file(self, key: Key) -> Key:
        """Where a key of `config` is written."""
        return key_in_file(key, self.output_name, self.shared_steps)

    @contextmanager
    def located(self) -> Iterator[None]:
        """Adds the file and line to any `ConfigError` from this block that has a key."""
        try:
            yield
        except ConfigError as error:
            placed = ConfigError(error.problem, self.key_in_file(error.key))
            raise self.layers.locate(placed) from error.__cause__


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

    def bind(text: str, dialect: str, key: Key = ()) -> str:
        return with_values(text, dialect, date, lambda name: layers.variables.get(name, key))

    try:
        values = resolve_secrets(_with_sql_values(values, bind), read_secret, credentials)
        paths: dict[str, str] = {}
        context = {
            "base": str(path.absolute().parent),
            "bind_sql": bind,
            "date": date,
            "paths": paths,
            "steps": steps,
        }
        config = model.model_validate(values, context=context)
    except ValidationError as error:
        raise layers.locate(*explain(error, model, values, steps)) from None
    except ConfigError as error:
        raise layers.locate(error) from None
    if not isinstance(config, OutputsConfig):
        return Pipeline(path, config, date, layers, paths)
    parts = [
        Pipeline(path, each, date, layers, paths, (), name, len(config.transform))
        for name, each in config.split().items()
    ]
    first = parts[0].config.model_copy(update={"name": config.name})
    return dataclasses.replace(parts[0], config=first, parts=parts)


def _with_sql_values(values: dict[str, Any], bind: Callable[[str, str, Key], str]) -> Any:
    dialects = {key: step.get("dialect") for key, step in steps_in(values)}

    def change(text: str, key: Key) -> str:
        if not holds_sql(key):
            return text
        if "transform" not in key and key[-1] == "query":  # The database knows its own time.
            return bind(text, "postgres", key) if "$" in text else text
        return bind(text, str(dialects.get(key[:-1]) or "duckdb"), key)

    return map_texts(values, change)


def _model_of(
    values: Mapping[str, Any], layers: Layers
) -> type[PipelineConfig | OutputsConfig | MatrixConfig]:
    source, steps = values.get("source"), values.get("transform")
    if isinstance(source, dict) and "arrays" in source:
        return MatrixConfig
    for i, step in enumerate(steps if isinstance(steps, list) else ()):
        if isinstance(step, dict) and step.get("op") == "matrix":
            problem = "`matrix` needs arrays, as in `source: {arrays: {A: {table: data.parquet}}}`."
            raise layers.locate(ConfigError(problem, ("transform", i, "op")))
    return OutputsConfig if "outputs" in values else PipelineConfig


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

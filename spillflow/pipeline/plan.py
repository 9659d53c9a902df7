"""Everything that can be known of a run, and refused, before a cluster starts."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from spillflow.cluster.spec import foresee_cluster
from spillflow.config.export import ExportConfig
from spillflow.config.load import Pipeline
from spillflow.config.matrix import MatrixConfig
from spillflow.config.pipeline import PipelineConfig
from spillflow.core.errors import ConfigError, MissingInputError, at
from spillflow.core.formats import digest, schema_from_json
from spillflow.core.urls import shown
from spillflow.core.version import __version__
from spillflow.pipeline.base import BasePlan, Idle, refuse_overlap
from spillflow.pipeline.increment import plan_increment
from spillflow.pipeline.matrix_plan import MatrixPlan, plan_matrices
from spillflow.quality.drift import Drift, compile_drift
from spillflow.quality.sources import named_texts, require_modules_from_file
from spillflow.quality.suite import Rule, compile_rules
from spillflow.sinks.base import Sink
from spillflow.sinks.choose import existing_output, sink_for
from spillflow.sinks.manifest import STATE_FOLDER, Manifest, further_suffix
from spillflow.sources import FileSource, list_files, open_source
from spillflow.workflow import Program, compile_steps
from spillflow.workflow.saved import with_saved

__all__ = ["AnyPlan", "Idle", "Plan", "Work", "make_plan"]

# What these say does not change the rows of the output.
_NOT_IN_THE_RECIPE: dict[str, Any] = {
    **dict.fromkeys(("name", "cluster", "schedule", "notify", "run", "fitted_from"), True),
    "source": {"path", "on_missing"},
    "sources": {"__all__": {"path"}},
    "validation": {"suite": True, "project": True, "modules": True, "output": {"suite", "project"}},
    "export": {"path", "keep_versions", "work_directory", "on_rewritten"},
}


@dataclass(frozen=True)
class Work:
    """The expectations and steps, bound to the source's schema."""

    rules: Sequence[Rule]
    program: Program
    schema: pa.Schema
    """The program's columns, in the order of the published ones where they are added to."""
    drifts: Sequence[Drift] = ()


@dataclass(frozen=True)
class Plan(BasePlan):
    """A run over tables. `state` is the folder of fitted state to apply instead of fitting."""

    config: PipelineConfig
    scan: FileSource
    state: Path | None
    further: Mapping[str, FileSource] = dataclasses.field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        return digest([super().fingerprint, self.state is None])

    @property
    def decoded_bytes(self) -> int:
        return self.scan.decoded_bytes

    @functools.cached_property
    def work(self) -> Work:
        """The work, bound to the schema that the scan found."""
        return self.bind(self.scan.schema)

    def check(self) -> None:
        _ = self.work

    def bind(self, schema: pa.Schema, further: Mapping[str, pa.Schema] | None = None) -> Work:
        """Checks the steps, the export and the expectations against the source's columns."""
        with self.pipeline.located():
            further = further or {name: each.schema for name, each in self.further.items()}
            program = compile_steps(self.config.transform, schema, further, fitting=not self.state)
            if self.state is not None:
                program = with_saved(program, self.state)
            output = program.schema
            if self.current is not None and self.increment.kept_files:
                output = _conformed(self.config.export, output, self.current)
            if self.current is not None and len(self.increment.kept_files) < len(
                self.current.files
            ):
                self.destination.require_replaceable()
            self.destination.layout(output)
            checks = self.config.validation
            drifts = compile_drift(checks, schema)
            return Work(compile_rules(checks, schema, program.schema), program, output, drifts)

    def warnings(self, work: Work) -> list[str]:
        """What the user should know before the run."""
        warnings = list(self.increment.warnings)
        if self.config.export.mode != "overwrite":
            partial = [
                *(rule.label for rule in work.rules if rule.compares_rows),
                *work.program.whole_table_steps,
            ]
            warnings += [f"{name} sees only this run's rows, not earlier ones." for name in partial]
        if any(record.recipe != self.recipe for record in self.increment.kept_inputs):
            warnings.append(
                "Earlier rows were made with another config or release; --refit rebuilds them."
            )
        return warnings + list(filter(None, [self.destination.caveat()]))


AnyPlan = Plan | MatrixPlan


def make_plan(pipeline: Pipeline, *, force: bool = False, refit: bool = False) -> AnyPlan | Idle:
    """Reads config, metadata and samples. `force` reruns what is done; `refit` rebuilds all."""
    config = pipeline.config
    if isinstance(config, MatrixConfig):
        with pipeline.located():
            return plan_matrices(pipeline, config, force or refit)
    with pipeline.located():
        require_modules_from_file(pipeline.layers)
        cluster = foresee_cluster(config.cluster)
        for index, step in enumerate(config.transform):
            if cluster is not None:
                with at("transform", index):
                    step.operator.require_installed(cluster.backend)
        destination = sink_for(config.export)
        refuse_overlap(config.source.paths, destination)
        try:
            listed = list_files(config.source)
        except MissingInputError as error:
            if config.source.on_missing == "fail":
                raise
            return Idle(pipeline, destination, "skipped", str(error))
        current = destination.current()
        donor = _donor(config)
        further = _scan_further(config, destination)
        recipe = _recipe(config, donor[1].version if donor else None, further)
        increment = plan_increment(
            config, listed, destination, current, recipe, force=force, refit=refit
        )
        if current is not None and not increment.files:
            return Idle.up_to_date(pipeline, destination, current, increment)
        if donor is None and current is not None and increment.reuses_state:
            donor = destination, current
        state = donor[0].side_folder(donor[1]) / STATE_FOLDER if donor else None
        appending = bool(increment.kept_inputs or increment.kept_files)
        previous = None
        if current is not None and (appending or not (refit or _reshaped(config, current))):
            previous = schema_from_json(current.source_schema)
        paths = [*config.source.paths, *increment.roots]
        source = config.source.model_copy(update={"path": paths} if increment.roots else {})
        found = open_source(source, increment.files, previous, appending)
    common = pipeline, destination, current, increment, recipe, cluster
    return Plan(*common, config, found, state, further)


def _scan_further(config: PipelineConfig, destination: Sink) -> dict[str, FileSource]:
    scans = {}
    for name, source in config.sources.items():
        if source.on_missing != "fail" or source.on_malformed != "fail":
            problem = "Only `source` can skip a run or quarantine rows. Remove that setting."
            raise ConfigError(problem, ("sources", name))
        refuse_overlap(source.paths, destination)
        try:
            scans[name] = open_source(source)
        except ConfigError as error:
            key = error.key[1:] if error.key[:1] == ("source",) else error.key
            raise ConfigError(error.problem, ("sources", name, *key)) from error.__cause__
    return scans


def _reshaped(config: PipelineConfig, current: Manifest) -> bool:
    """Whether the config has changed what the columns are called, rather than the data."""
    before = current.config["source"]
    if current.arrays:
        return True
    keys = ("format", "encoding", "delimiter", "skip_lines", "header", "names", "trim")
    return any(getattr(config.source, key) != before.get(key) for key in keys)


def _donor(config: PipelineConfig) -> tuple[Sink, Manifest] | None:
    """The output that `fitted_from` names."""
    if config.fitted_from is None:
        return None
    try:
        donor = existing_output(config.fitted_from, config.export.storage_options)
        manifest = donor.current()
    except ConfigError:
        manifest = None
    if manifest is None:
        problem = f"{config.fitted_from} is no Spillflow output. Run its pipeline first."
        raise ConfigError(problem, ("fitted_from",))
    return donor, manifest


def _recipe(
    config: PipelineConfig, donor_version: str | None, further: Mapping[str, FileSource]
) -> str:
    named = [path for step in config.transform for path in step.operator.files()]
    with at("transform"):
        stamps = [
            (file.size, file.stamp)
            for path in named
            for file in list_files(config.source.model_copy(update={"path": path}))
        ]
    stamps += [(file.size, file.stamp) for each in further.values() for file in each.files]
    text = named_texts(config.validation)
    settings = config.model_dump(mode="json", exclude=_NOT_IN_THE_RECIPE, exclude_defaults=True)
    recipe = digest([__version__, settings, stamps, text, donor_version])
    paths = {name: [shown(file.path) for file in each.files] for name, each in further.items()}
    return recipe + further_suffix(paths, config.export.path)


def _conformed(export: ExportConfig, schema: pa.Schema, current: Manifest) -> pa.Schema:
    """`schema` in the published order. New files must read as one table with those that stay."""
    fix = "Rebuild the output with --refit, or restore what it was."
    for key in ("format", "partition_by"):
        before = current.config["export"][key]
        if getattr(export, key) != before:
            raise ConfigError(f"The published output has {before!r}. {fix}", ("export", key))
    old = {field.name: field.type for field in schema_from_json(current.output_schema)}
    new = {field.name: field.type for field in schema}
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            was, now = (kinds.get(name) or "absent" for kinds in (old, new))
            raise ConfigError(
                f"Column `{name}` is {was} in the published output, and {now} in these rows. "
                f"{fix} `source.dtypes` and `source.new_columns` hold a source's columns steady.",
                ("export", "mode"),
            )
    return pa.schema([schema.field(name) for name in old])

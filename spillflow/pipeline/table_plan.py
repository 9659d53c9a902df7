"""The plan of a run over tables, for one output."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spillflow.cluster.spec import estimate_cluster
from spillflow.config.export import ExportConfig
from spillflow.config.load import Pipeline
from spillflow.config.pipeline import PipelineConfig
from spillflow.config.validate import SideGateConfig, ValidateConfig
from spillflow.core.errors import ConfigError, Key, MissingInputError, dotted_key, under_config_key
from spillflow.core.formats import digest, schema_from_json
from spillflow.core.urls import display_path
from spillflow.core.version import __version__
from spillflow.pipeline.base import Idle, RunPlan, refuse_overlap
from spillflow.pipeline.feeds import plan_input
from spillflow.plan.nodes import (
    MAIN,
    Gate,
    Node,
    Project,
    Relational,
    Scan,
    SourceInfo,
    Write,
    side,
    transform,
)
from spillflow.plan.parsing import Step
from spillflow.plan.plan import Plan
from spillflow.plan.steps import Steps
from spillflow.quality.drift import compile_drift
from spillflow.quality.suite import CompiledExpectation, compile_expectations
from spillflow.quality.suite_loader import named_texts, require_modules_from_file
from spillflow.runtime.growth import with_growth
from spillflow.runtime.saved import SavedState
from spillflow.sinks.base import Sink
from spillflow.sinks.choose import existing_output, sink_for
from spillflow.sinks.keys import KEYED_MODES, MergeKeys
from spillflow.sinks.manifest import STATE_FOLDER, Manifest, further_suffix
from spillflow.sources import FileSource, open_source
from spillflow.sources.listing import list_files
from spillflow.sources.opening import find_input

# What these say does not change the rows of the output.
_NOT_IN_THE_RECIPE: dict[str, Any] = {
    **dict.fromkeys(("name", "cluster", "schedule", "notify", "run", "fitted_from"), True),
    "source": {"path", "on_missing", "version"},
    "sources": {"__all__": {"path": True, "validation": {"suite", "project"}}},
    "validation": {"suite": True, "project": True, "modules": True, "output": {"suite", "project"}},
    "export": {"path", "keep_versions", "work_directory", "on_rewritten", "new_columns"},
}
_FIX = "Rebuild the output with --refit, or restore what it was."


@dataclass(frozen=True)
class TableRunPlan(RunPlan):
    """A run over tables. `saved` is fitted state to apply instead of fitting.

    With `pinned`, other outputs take the columns with those ids from its shared steps.
    """

    config: PipelineConfig
    source: FileSource
    saved: SavedState | None
    side_sources: Mapping[str, FileSource]
    pinned: frozenset[str] | None = None

    @property
    def fingerprint(self) -> str:
        return digest([super().fingerprint, self.saved is None])

    @property
    def decoded_bytes(self) -> int:
        return self.source.decoded_bytes

    @property
    def sources(self) -> dict[str, FileSource]:
        """All of them, by the names that the query has for them."""
        return {MAIN: self.source, **{side(n): each for n, each in self.side_sources.items()}}

    @functools.cached_property
    def query(self) -> Plan:
        """The plan for the schemas that the sources' metadata gave."""
        return self.bind({})

    def check(self) -> None:
        _ = self.query

    @property
    def _keeps_rows(self) -> bool:
        return self.current is not None and bool(self.increment.kept_files)

    def stored_schema(self, schema: pa.Schema) -> pa.Schema:
        """The output's columns for rows of this schema, in the order of any rows that stay."""
        export = self.config.export
        stored = keys.stored_schema(schema) if (keys := MergeKeys.of(export)) else schema
        if self.current is None or not self._keeps_rows:
            return stored
        _require_same_layout(export, self.current)
        return pa.schema(map(stored.field, _published_order(export, stored, self.current)))

    def bind(self, final: Mapping[str, pa.Schema]) -> Plan:
        """Checks the steps, the export and the expectations. `final` has confirmed schemas."""
        schemas = {name: final.get(name, each.schema) for name, each in self.sources.items()}
        infos = {name: SourceInfo.of(each, schemas[name]) for name, each in self.sources.items()}
        current, export, checks = self.current, self.config.export, self.config.validation
        with self.pipeline.located():
            branch = None if self.pinned is None else (self.pipeline.shared_steps, self.pinned)
            steps = dataclasses.replace(Steps.of(self.config), branch=branch)
            plan = steps.plan(infos, {}, fitting=self.saved is None)
            if self.saved is not None:
                plan, _ = self.saved.apply_to(plan)
                plan = plan if self.config.fitted_from else with_growth(plan)
            stored = self.stored_schema(plan.schema)
            if current is not None and len(self.increment.kept_files) < len(current.files):
                self.destination.require_replaceable()
            self.destination.layout(stored)
            drifts = tuple(compile_drift(checks, schemas[MAIN]))
            rules = compile_expectations(checks, schemas[MAIN], plan.schema)
            side_gates = {
                side(name): _side_gate(name, each.validation, schemas[side(name)])
                for name, each in self.config.sources.items()
            }

        def gated(node: Node, inputs: tuple[Node, ...]) -> Node:
            if isinstance(node, Scan) and (own := side_gates.get(node.name)) and own[1]:
                return Gate((node,), *own, source=node.name)
            if isinstance(node, Scan) and node.name == MAIN:
                return Gate((node,), checks, tuple(r for r in rules if not r.of_output), drifts)
            return node.on(*inputs)

        def complete(steps: Project) -> Node:
            if self._keeps_rows:
                outputs = {n: steps.outputs[n] for n in stored.names if n in steps.outputs}
                steps = Project(steps.inputs, {**outputs, **steps.outputs})
            top = transform(steps, gated)
            if of_output := tuple(rule for rule in rules if rule.of_output):
                top = Gate((top,), checks, of_output, of_output=True)
            return Write((top,), f"{export.mode} as {export.kind}", export.shuffle_seed)

        return dataclasses.replace(plan, complete=complete)

    def _step_label(self, index: int) -> str:
        key = self.pipeline.key_in_file(("transform", index))
        return f"{dotted_key(key)} ({self.config.transform[index].operator.op})"

    def warnings(self) -> list[str]:
        """What the user should know before the run."""
        warnings = list(self.increment.warnings)
        if self.config.export.mode != "overwrite":
            nodes = self.query.over_source
            gates = (node for node in nodes if isinstance(node, Gate))
            steps = (n for n in nodes if isinstance(n, Relational) and n.operator.reads_other_rows)
            partial = [
                *(rule.label for gate in gates for rule in gate.rules if rule.compares_rows),
                *dict.fromkeys(self._step_label(node.step) for node in steps),
            ]
            warnings += [f"{name} sees only this run's rows, not earlier ones." for name in partial]
        if (
            self.config.source.changes
            and self.config.export.keys
            and not self.config.export.delete_when
        ):
            warnings.append("Without `export.delete_when`, rows that the source deletes stay.")
        if any(record.recipe != self.recipe for record in self.increment.kept_inputs):
            warnings.append(
                "Earlier rows were made with another config or release; --refit rebuilds them."
            )
        return warnings + list(filter(None, [self.destination.caveat()]))


def _side_gate(
    name: str, given: SideGateConfig, schema: pa.Schema
) -> tuple[ValidateConfig, tuple[CompiledExpectation, ...]]:
    checks = given.as_gate()
    with under_config_key("sources", name):
        rules = compile_expectations(checks, schema)
    return checks, tuple(dataclasses.replace(r, label=f"{name}: {r.label}") for r in rules)


def plan_tables(pipeline: Pipeline, *, force: bool, refit: bool) -> TableRunPlan | Idle:
    """`make_plan` of a pipeline that has one output."""
    config = pipeline.config
    assert isinstance(config, PipelineConfig)
    with pipeline.located():
        require_modules_from_file(pipeline.layers)
        cluster = estimate_cluster(config.cluster)
        for key, step in _all_steps(config):
            with under_config_key(*key):
                if cluster is not None:
                    step.operator.require_installed(cluster.backend)
                if key[0] == "transform" and step.operator.op == "union" and _adds_rows(config):
                    raise ConfigError(
                        "Side sources are read whole, so every append would add their rows again. "
                        "List their paths under `source`, or merge by key."
                    )
        destination = sink_for(config.export)
        refuse_overlap(config.source.paths, destination)
        try:
            whole, feed = find_input(config.source)
        except MissingInputError as error:
            if config.source.on_missing == "fail":
                raise
            return Idle(pipeline, destination, "skipped", str(error))
        refuse_overlap([feed.location] if feed else [], destination)
        current = destination.current()
        donor = _donor(config)
        sides = open_side_sources(config, destination)
        recipe = recipe_of(config, donor[1].version if donor else None, sides)
        increment = plan_input(
            config, whole, feed, destination, current, recipe, force=force, refit=refit
        )
        if current is not None and not increment.files:
            return Idle.up_to_date(pipeline, destination, current, increment)
        if donor is None and current is not None and increment.reuses_state:
            donor = destination, current
        saved = SavedState.read(donor[0].side_folder(donor[1]) / STATE_FOLDER) if donor else None
        appending = bool(increment.kept_inputs or increment.kept_files)
        previous = None
        if current is not None and (appending or not (refit or _reshaped(config, current))):
            previous = schema_from_json(current.source_schema)
        paths = [*config.source.paths, *increment.roots]
        source = config.source.model_copy(update={"path": paths} if increment.roots else {})
        found = open_source(source, increment.batch or increment.files, previous, appending)
    common = pipeline, destination, current, increment, recipe, cluster
    return TableRunPlan(*common, config, found, saved, sides)


def _all_steps(config: PipelineConfig) -> list[tuple[Key, Step]]:
    lists: dict[Key, list[Step]] = {(): config.transform}
    lists |= {("sources", name): each.transform for name, each in config.sources.items()}
    return [((*key, "transform", i), s) for key, own in lists.items() for i, s in enumerate(own)]


def _adds_rows(config: PipelineConfig) -> bool:
    return config.export.mode in ("append", "replace_partitions")


def open_side_sources(config: PipelineConfig, destination: Sink) -> dict[str, FileSource]:
    """Each entry of `sources`, by its name."""
    opened = {}
    for name, source in config.sources.items():
        if source.on_missing != "fail" or source.on_malformed != "fail":
            problem = "Only `source` can skip a run or quarantine rows. Remove that setting."
            raise ConfigError(problem, ("sources", name))
        if source.changes or source.cursor:
            problem = "Is read whole in each run, and so takes neither `changes` nor `cursor`."
            raise ConfigError(problem, ("sources", name))
        refuse_overlap(source.paths, destination)
        try:
            opened[name] = open_source(source)
        except ConfigError as error:
            key = error.key[1:] if error.key[:1] == ("source",) else error.key
            raise ConfigError(error.problem, ("sources", name, *key)) from error.__cause__
    return opened


def _reshaped(config: PipelineConfig, current: Manifest) -> bool:
    """Whether the config has changed what the columns are called, rather than the data."""
    before = current.config["source"]
    if current.arrays:
        return True
    if config.source.changes != before.get("changes", False):
        return True
    keys = (
        "table",
        "query",
        "format",
        "encoding",
        "delimiter",
        "skip_lines",
        "header",
        "names",
        "trim",
    )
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


def recipe_of(
    config: PipelineConfig, donor_version: str | None, sides: Mapping[str, FileSource]
) -> str:
    """A digest of all that decides the output's rows, but for the source's files."""
    named = [path for _, step in _all_steps(config) for path in step.operator.files()]
    with under_config_key("transform"):
        stamps = [
            (file.size, file.stamp)
            for path in named
            for file in list_files(config.source.model_copy(update={"path": path}))
        ]
    stamps += [(file.size, file.stamp) for each in sides.values() for file in each.files]
    text = named_texts(config.validation)
    for name, each in config.sources.items():
        with under_config_key("sources", name):
            text += named_texts(each.validation.as_gate())
    settings = config.model_dump(mode="json", exclude=_NOT_IN_THE_RECIPE, exclude_defaults=True)
    recipe = digest([__version__, settings, stamps, text, donor_version])
    paths = {name: [display_path(file.path) for file in each.files] for name, each in sides.items()}
    return recipe + further_suffix(paths, config.export.path)


def _require_same_layout(export: ExportConfig, current: Manifest) -> None:
    """New files must read as one table with those that stay, and keys must mean the same."""
    before, keys = current.config["export"], ["format", "partition_by"]
    if before["mode"] in KEYED_MODES or export.mode == "history":
        keys += ["mode", "keys", "order_by"]
    for key in keys:
        if getattr(export, key) != before.get(key):
            raise ConfigError(
                f"The published output has {before.get(key)!r}. {_FIX}", ("export", key)
            )


def _published_order(export: ExportConfig, schema: pa.Schema, current: Manifest) -> list[str]:
    """The columns' names: those that are published, and then any that may be added."""
    old = {field.name: field.type for field in schema_from_json(current.output_schema)}
    new = {field.name: field.type for field in schema}
    for name in {**old, **new}:
        if old.get(name) != new.get(name) and (name in old or export.new_columns != "add"):
            was, now = (kinds.get(name) or "absent" for kinds in (old, new))
            add = "" if name in old else " `export.new_columns: add` adds it."
            raise ConfigError(
                f"Column `{name}` is {was} in the published output, and {now} in these rows.{add} "
                f"{_FIX} `source.dtypes` and `source.new_columns` hold a source's columns steady.",
                ("export", "mode"),
            )
    return list({**old, **new})

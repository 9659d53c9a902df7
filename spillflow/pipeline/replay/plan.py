"""The plan of a replay, and the pipelines for which none would be right."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from spillflow.cluster.spec import estimate_cluster
from spillflow.config.export import ExportConfig
from spillflow.config.load import Pipeline
from spillflow.config.pipeline import PipelineConfig
from spillflow.core.errors import ConfigError
from spillflow.core.formats import schema_from_json
from spillflow.pipeline.base import Idle
from spillflow.pipeline.increment import Increment, require_whole_output
from spillflow.pipeline.replay.source import QuarantineSource
from spillflow.pipeline.table_plan import TableRunPlan, open_side_sources, recipe_of
from spillflow.plan.nodes import MAIN, Gate, Node, Project, Relational, Scan, transform, walk
from spillflow.plan.plan import Plan
from spillflow.quality.checks.cross_row import Unique
from spillflow.quality.checks.table import Unevaluable
from spillflow.quality.gate import QUARANTINE_FOLDER
from spillflow.quality.rows import RowCheck
from spillflow.quality.suite_loader import require_modules_from_file
from spillflow.runtime.saved import SavedState
from spillflow.sinks.choose import sink_for
from spillflow.sinks.manifest import MALFORMED_FOLDER, STATE_FOLDER, Manifest

RUN_AGAIN = "`spillflow run --force` puts the inputs through today's gate again."


@dataclass(frozen=True)
class ReplayPlan(TableRunPlan):
    """Builds on all of the current version. Its gates judge rows, and not the table as a whole."""

    source: QuarantineSource
    current: Manifest

    def bind(self, final: Mapping[str, pa.Schema]) -> Plan:
        plan = super().bind(final)

        def by_row(node: Node, inputs: tuple[Node, ...]) -> Node:
            if not isinstance(node, Gate) or node.source != MAIN:
                return node.on(*inputs)
            rules = tuple(r for r in node.rules if isinstance(r.check, RowCheck | Unevaluable))
            config = node.config.model_copy(update={"max_quarantined": None, "profile": False})
            return dataclasses.replace(node, inputs=inputs, config=config, rules=rules, drifts=())

        def complete(steps: Project) -> Node:
            return transform(plan.complete(steps), by_row)

        return dataclasses.replace(plan, complete=complete)

    def check(self) -> None:
        with self.pipeline.located():
            self._require_row_wise_steps()
            for gate in filter(None, map(self.query.gate, (False, True))):
                for rule in gate.rules:
                    judges_alone = not rule.compares_rows or isinstance(rule.check, Unique)
                    if rule.severity == "critical" and not judges_alone:
                        raise ConfigError(
                            f"{rule.label} compares a row with all the others, and a replay sees "
                            f"only the quarantined ones. {RUN_AGAIN}",
                            ("validate",),
                        )

    def _require_row_wise_steps(self) -> None:
        """Each output row must come from one source row alone, or it might be there already."""
        over_source: set[Node] = set()
        for node in walk(self.query.steps):
            fed = [each in over_source for each in node.tables]
            if any(fed) or (isinstance(node, Scan) and node.name == MAIN):
                over_source.add(node)
            if isinstance(node, Relational) and any(fed):
                operator = node.operator
                if operator.reads_other_rows or operator.relation == "union" or any(fed[1:]):
                    raise ConfigError(
                        "Its result depends on other rows, so the quarantined ones cannot go "
                        f"through it on their own. {RUN_AGAIN}",
                        ("transform", node.step),
                    )

    def warnings(self) -> list[str]:
        return [*self.increment.warnings, *filter(None, [self.destination.caveat()])]


def plan_replay(pipeline: Pipeline) -> ReplayPlan | Idle:
    """For a pipeline with one output. It never looks at the source."""
    config, destination = pipeline.config, sink_for(pipeline.config.export)
    if not isinstance(config, PipelineConfig):
        raise ConfigError("A pipeline over arrays quarantines nothing, so it has no replay.")
    with pipeline.located():
        if (current := destination.current()) is None:
            raise ConfigError(f"{destination.path} has no version yet. Run the pipeline first.")
        side = destination.side_folder(current)
        schema = schema_from_json(current.source_schema)
        source = QuarantineSource(side / QUARANTINE_FOLDER, schema, config.source)
        warnings = [
            f"Rows that could not be read stay in {MALFORMED_FOLDER}/. Mend `source` or the "
            "files, and run with --force."
        ] * any((side / MALFORMED_FOLDER).glob("*"))
        if not source.rows:
            reason = f"Version {current.number} has no rows in quarantine."
            return Idle(pipeline, destination, "up to date", reason, warnings)
        _require_replayable_mode(config.export, current)
        require_whole_output(destination, current)
        require_modules_from_file(pipeline.layers)
        sides = open_side_sources(config, destination)
        increment = Increment(source.files, current.inputs, current.files, True, warnings)
        common = increment, recipe_of(config, None, sides), estimate_cluster(config.cluster)
        saved = SavedState.read(side / STATE_FOLDER)
    return ReplayPlan(pipeline, destination, current, *common, config, source, saved, sides)


def _require_replayable_mode(export: ExportConfig, current: Manifest) -> None:
    published = current.config["export"]["mode"]
    if export.mode != published:
        problem = f"The quarantine is from a run with `{published}`. Run the pipeline first."
    elif export.mode == "replace_partitions":
        problem = f"Later runs may have replaced the quarantined rows' partitions. {RUN_AGAIN}"
    elif export.mode == "merge" and export.database is not None:
        problem = f"In a database, a replayed row might replace a newer one. {RUN_AGAIN}"
    elif export.delete_when is not None and export.order_by is None:
        problem = f"Without `order_by`, a replayed row might bring back a deleted key. {RUN_AGAIN}"
    else:
        return
    raise ConfigError(problem, ("export", "mode"))

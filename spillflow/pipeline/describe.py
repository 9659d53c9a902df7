"""What a run would do, in words."""

from dask.utils import format_bytes

from spillflow.core.types import type_name
from spillflow.matrix.checks import labels
from spillflow.pipeline.matrix_plan import MatrixPlan
from spillflow.pipeline.plan import AnyPlan, Idle, OutputsPlan, TableRunPlan
from spillflow.plan.explain import describe_steps, explain
from spillflow.plan.nodes import Gate


def describe_plan(plan: AnyPlan) -> str:
    """What `run` would do, from the same objects that it would do it with."""
    if isinstance(plan, OutputsPlan):
        parts = (
            str(e.summary()) if isinstance(e, Idle) else describe_plan(e) for e in plan.members
        )
        return "\n\n".join(parts)
    joined = f"joins the scheduler at {plan.config.cluster.address}"
    sections = {"Cluster": [plan.cluster.describe() if plan.cluster else joined]}
    sections |= _of_tables(plan) if isinstance(plan, TableRunPlan) else _of_arrays(plan)
    lines = [plan.config.name]
    for title, entries in sections.items():
        lines += [f"  {'' if i else title:<11}{entry}" for i, entry in enumerate(entries)]
    return "\n".join(lines)


def _of_arrays(plan: MatrixPlan) -> dict[str, list[str]]:
    program, gate, export = plan.program, plan.config.validation, plan.config.export
    checks = [label for each in gate.checks for label in labels(each)]
    checks += [label for each in gate.output.checks for label in labels(each, of_output=True)]
    return {
        "Ingest": [f"{name}: {each.spec}, {each.kind}" for name, each in plan.sources.items()],
        "Validate": [f"on failure: {gate.on_failure}", *checks] if checks else ["no checks"],
        "Transform": [each.describe() for each in program.assignments] or ["no steps"],
        "Export": [
            f"overwrite {plan.destination.path}",
            *(f"{name}.{export.format}: {program.results[name]}" for name in program.exported),
        ],
    }


def _of_tables(plan: TableRunPlan) -> dict[str, list[str]]:
    config, scan, query, export = plan.config, plan.source, plan.query, plan.config.export
    gates = [node for node in query.nodes if isinstance(node, Gate)]
    checks = [rule.describe() for gate in gates for rule in gate.rules]
    checks += [drift.label for gate in gates for drift in gate.drifts]
    sections = {
        "Ingest": [_source(plan), *scan.guesses],
        "Validate": checks or ["no expectations"],
        "Transform": describe_steps(query) or ["no steps"],
        "Export": [f"{export.mode} {plan.destination.path} as {plan.destination.describe()}"],
        "Plan": explain(query),
        "Columns": [f"{field.name}: {type_name(field.type)}" for field in query.schema],
        "Warnings": plan.warnings(),
    }
    if scan.provisional:
        sections["Ingest"].append("Types are guessed from a sample; the run confirms them.")
    if checks:
        sections["Validate"].insert(0, f"on failure: {config.validation.on_failure}")
    if plan.saved is not None and query.fitted_calls:
        sections["Transform"].append(
            f"Nothing is fitted: the state is that in {plan.saved.folder}."
        )
    if export.keys:
        latest = f"the greatest {export.order_by}" if export.order_by else "the last row"
        sections["Export"].append(f"by {', '.join(export.keys)}, where {latest} is the newest")
    if export.delete_when:
        sections["Export"].append(f"deleting where {export.delete_when}")
    if export.partition_by:
        sections["Export"].append(f"partitioned by {', '.join(export.partition_by)}")
    return sections


def _source(plan: TableRunPlan) -> str:
    scan = plan.source
    rows = [] if scan.rows is None else [f"{scan.rows:,} rows"]
    size = f"about {format_bytes(scan.decoded_bytes)} decoded"
    facts = [scan.describe(), *rows, f"{len(scan.schema)} columns", size]
    part = plan.config.source.part_size or (plan.cluster.budget.part_size if plan.cluster else None)
    return ", ".join([*facts, f"in partitions of up to {format_bytes(part)}"] if part else facts)

"""A plan in words."""

from dask.utils import format_bytes

from spillflow.backend.types import type_name
from spillflow.pipeline.plan import Plan


def describe_plan(plan: Plan) -> str:
    """What `run` would do, from the same objects that it would do it with."""
    config, scan, work, export = plan.config, plan.scan, plan.work, plan.config.export
    joined = f"joins the scheduler at {config.cluster.address}"
    checks = [*(rule.describe() for rule in work.rules), *(drift.label for drift in work.drifts)]
    sections = {
        "Cluster": [plan.cluster.describe() if plan.cluster else joined],
        "Ingest": [_source(plan), *scan.guesses],
        "Validate": checks or ["no expectations"],
        "Transform": work.program.describe() or ["no steps"],
        "Export": [f"{export.mode} {plan.destination.path} as {export.format} ({export.codec})"],
        "Columns": [f"{field.name}: {type_name(field.type)}" for field in work.program.schema],
        "Warnings": plan.warnings(work),
    }
    if scan.provisional:
        sections["Ingest"].append("Types are guessed from a sample; the run confirms them.")
    if checks:
        sections["Validate"].insert(0, f"on failure: {config.validation.on_failure}")
    if plan.state is not None and work.program.fit_passes:
        sections["Transform"].append(f"Nothing is fitted: the state is that in {plan.state}.")
    if export.partition_by:
        sections["Export"].append(f"partitioned by {', '.join(export.partition_by)}")
    lines = [config.name]
    for title, entries in sections.items():
        lines += [f"  {'' if i else title:<11}{entry}" for i, entry in enumerate(entries)]
    return "\n".join(lines)


def _source(plan: Plan) -> str:
    scan = plan.scan
    files = f"{len(scan.files):,} {scan.format} file{'s' * (len(scan.files) != 1)}"
    rows = [] if scan.rows is None else [f"{scan.rows:,} rows"]
    size = f"about {format_bytes(scan.decoded_bytes)} decoded"
    facts = [files, *rows, f"{len(scan.schema)} columns", size]
    part = plan.config.source.part_size or (plan.cluster.budget.part_size if plan.cluster else None)
    return ", ".join([*facts, f"in partitions of up to {format_bytes(part)}"] if part else facts)

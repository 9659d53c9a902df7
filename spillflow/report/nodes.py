"""A pipeline as the boxes of the report's graph."""

from collections.abc import Iterator, Sequence

from spillflow.io.files import shown
from spillflow.matrix.program import Program
from spillflow.pipeline.matrix_plan import MatrixPlan
from spillflow.pipeline.plan import Plan, Work
from spillflow.quality.gate import GateReport
from spillflow.report.page import Node


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _last_names(paths: Sequence[str]) -> str:
    return ", ".join(shown(path).rstrip("/").rpartition("/")[2] for path in paths)


def table_nodes(plan: Plan, work: Work, gate: GateReport) -> Iterator[Node]:
    """The graph of a pipeline over tables."""
    config, scan = plan.config, plan.scan
    files = _counted(len(scan.files), f"{scan.format} file")
    size = f"{files}, {_counted(len(scan.schema), 'column')}"
    yield Node("ingest", _last_names(config.source.paths), size)
    for name, further in plan.further.items():
        yield Node("ingest", name, _counted(len(further.files), f"{further.format} file"))
    of_output = sum(rule.of_output for rule in work.rules)
    checks = len(work.rules) - of_output + len(work.drifts)
    mode = f"on failure: {config.validation.on_failure}" if checks else ""
    yield Node("validate", _counted(checks, "expectation"), mode)
    if gate.quarantined:
        yield Node("validate", "quarantine", f"{_counted(gate.quarantined, 'row')} set aside")
    for line in work.program.describe() or ["no steps"]:
        op, _, columns = line.partition(": ")
        yield Node("transform", op, columns)
    if of_output:
        yield Node("transform", _counted(of_output, "expectation"), "of the output")
    columns = _counted(len(work.program.schema), "column")
    detail = f"{config.export.mode}, {config.export.format}, {columns}"
    yield Node("export", _last_names([config.export.path]), detail)


def matrix_nodes(plan: MatrixPlan, program: Program) -> Iterator[Node]:
    """The graph of a pipeline over arrays."""
    gate, export = plan.config.validation, plan.config.export
    for name, source in plan.sources.items():
        yield Node("ingest", name, f"{source.spec}, {source.kind}")
    mode = f"on failure: {gate.on_failure}" if gate.checks else ""
    yield Node("validate", _counted(len(gate.checks), "check"), mode)
    for each in program.assignments:
        yield Node("transform", "matrix", each.describe())
    if not program.assignments:
        yield Node("transform", "no steps", "")
    if gate.output.checks:
        yield Node("transform", _counted(len(gate.output.checks), "check"), "of the output")
    files = ", ".join(f"{name}.{export.format}" for name in program.exported)
    yield Node("export", _last_names([export.path]), files)

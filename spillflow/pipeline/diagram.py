"""A pipeline as the boxes of the report's graph."""

from collections.abc import Iterator, Sequence

from spillflow.core.urls import display_path
from spillflow.matrix.program import Program
from spillflow.pipeline.matrix_plan import MatrixPlan
from spillflow.pipeline.table_plan import TableRunPlan
from spillflow.plan.explain import describe_steps
from spillflow.plan.plan import Plan
from spillflow.quality.gate import GateReport
from spillflow.report.page import Node


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _last_names(paths: Sequence[str]) -> str:
    return ", ".join(display_path(path).rstrip("/").rpartition("/")[2] for path in paths)


def _source_checks(gate: GateReport, mode: str) -> Node:
    """Those that were evaluated: not a drift check with nothing to compare with, for one."""
    count = sum(not each.of_output for each in gate.outcomes)
    detail = f"on failure: {mode}" if count else "none checked"
    return Node("validate", _counted(count, "expectation"), detail)


def _output_checks(gate: GateReport) -> Iterator[Node]:
    if count := sum(each.of_output for each in gate.outcomes):
        yield Node("transform", _counted(count, "expectation"), "of the output")


def table_nodes(plan: TableRunPlan, query: Plan, gate: GateReport) -> Iterator[Node]:
    """The graph of a pipeline over tables."""
    config, scan = plan.config, plan.source
    files = scan.describe()
    size = f"{files}, {_counted(len(scan.schema), 'column')}"
    yield Node("ingest", _last_names(config.source.paths), size)
    for name, each in plan.side_sources.items():
        yield Node("ingest", name, each.describe())
    yield _source_checks(gate, config.validation.on_failure)
    if gate.set_aside:
        malformed = f", {gate.malformed:,} of them malformed" if gate.malformed else ""
        detail = f"{_counted(gate.set_aside, 'row')} set aside{malformed}"
        yield Node("validate", "quarantine", detail)
    for line in describe_steps(query) or ["no steps"]:
        op, _, columns = line.partition(": ")
        yield Node("transform", op, columns)
    yield from _output_checks(gate)
    columns = _counted(len(query.schema), "column")
    detail = f"{config.export.mode}, {config.export.kind}, {columns}"
    yield Node("export", _last_names([config.export.path]), detail)


def matrix_nodes(plan: MatrixPlan, program: Program, gate: GateReport) -> Iterator[Node]:
    """The graph of a pipeline over arrays."""
    export = plan.config.export
    for name, source in plan.sources.items():
        yield Node("ingest", name, f"{source.spec}, {source.kind}")
    yield _source_checks(gate, plan.config.validation.on_failure)
    for each in program.assignments:
        yield Node("transform", "matrix", each.describe())
    if not program.assignments:
        yield Node("transform", "no steps", "")
    yield from _output_checks(gate)
    files = ", ".join(f"{name}.{export.format}" for name in program.exported)
    yield Node("export", _last_names([export.path]), files)

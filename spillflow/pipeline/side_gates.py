"""The gates of side sources. Each leaves its results and quarantined rows in its own folder."""

from functools import partial
from pathlib import Path
from urllib.parse import quote

from spillflow.core.urls import display_path
from spillflow.pipeline.table_plan import TableRunPlan
from spillflow.plan.nodes import Gate
from spillflow.quality.gate import NUMBERS, SIDE, GateReport
from spillflow.quality.quarantine import RowProvenance, drop_quarantined
from spillflow.runtime import Execution
from spillflow.sinks.manifest import SIDE_FOLDER


def _folder_name(gate: Gate) -> str:
    return quote(gate.source, safe="")


def check_side_sources(plan: TableRunPlan, execution: Execution, folder: Path) -> GateReport:
    """Their outcomes. The rows that they set aside are not among those that the run has read."""
    whole = GateReport()
    (folder / SIDE).mkdir()
    for gate in execution.plan.side_gates:
        name, own = gate.source.partition(".")[2], folder / _folder_name(gate)
        paths = [display_path(file.path) for file in plan.side_sources[name].files]
        origins = RowProvenance.of(paths, execution.opened[gate.source].file_rows)
        runner = execution.runner(gate, f"{plan.config.name} {name}")
        report = runner.check_source(execution.table(gate), origins, 0, None, own)
        (own / SIDE).rename(folder / SIDE / own.name)
        whole.outcomes += report.outcomes
        if report.quarantined:
            whole.remarks.append(
                f"{report.quarantined:,} of the {origins.rows:,} rows of `{name}` were set aside, "
                f"under {SIDE_FOLDER}/{own.name} in the output."
            )
    return whole


def with_side_outcomes(source: GateReport, sides: GateReport) -> GateReport:
    """The report of the source's gate, with those outcomes and remarks too."""
    outcomes, remarks = [*source.outcomes, *sides.outcomes], [*source.remarks, *sides.remarks]
    return source.model_copy(update={"outcomes": outcomes, "remarks": remarks})


def drop_side_quarantine(execution: Execution, folder: Path) -> None:
    """From now on, the steps do not see the rows that `check_side_sources` has set aside."""
    for gate in execution.plan.side_gates:
        numbers = folder / _folder_name(gate) / NUMBERS
        execution.restrict(partial(drop_quarantined, numbers_folder=numbers), gate.source)

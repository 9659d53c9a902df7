"""The gate: measures, and then fails, quarantines or warns."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from spillflow.config.validate import ValidateConfig
from spillflow.engine import Executor, Table
from spillflow.errors import QualityError
from spillflow.quality.base import RowCheck
from spillflow.quality.measure import measure
from spillflow.quality.quarantine import Broken, Origins, quarantine
from spillflow.quality.results import finding, suite_result
from spillflow.quality.suite import Rule

RESULTS_FILE = "validation.json"
QUARANTINE_FOLDER = "quarantine"


class Outcome(BaseModel):
    """How one expectation fared. A `blocking` one keeps the run from publishing."""

    expectation: str
    success: bool
    blocking: bool
    finding: str


class GateReport(BaseModel):
    """How the whole suite fared."""

    outcomes: list[Outcome] = []
    quarantined: int = 0

    def enforce(self) -> None:
        """Raises `QualityError` if the gate is closed."""
        lines = [f"  {each.expectation}: {each.finding}" for each in self.outcomes if each.blocking]
        if lines:
            raise QualityError(
                "\n".join(["The quality gate failed; nothing was published.", *lines])
            )

    def warnings(self) -> list[str]:
        """A line for each expectation that failed without closing the gate."""
        failed = (each for each in self.outcomes if not each.success and not each.blocking)
        return [f"Failed {each.expectation}: {each.finding}" for each in failed]


def run_gate(
    name: str,
    config: ValidateConfig,
    rules: Sequence[Rule],
    table: Table,
    executor: Executor,
    origins: Origins,
    side: Path,
    numbers_folder: Path,
) -> GateReport:
    """Leaves the results and any quarantined rows in `side`."""
    if not rules:
        return GateReport()
    measured = measure([rule.check for rule in rules], table, executor)
    results = suite_result(name, rules, measured.verdicts)
    side.mkdir(parents=True, exist_ok=True)
    (side / RESULTS_FILE).write_text(json.dumps(results.to_json_dict(), indent=1))

    report, broken = GateReport(), []
    for i, (rule, verdict) in enumerate(zip(rules, measured.verdicts, strict=True)):
        success, result = verdict
        sets_aside = config.on_failure == "quarantine" and rule.quarantines
        if sets_aside and result["unexpected_count"]:
            assert isinstance(rule.check, RowCheck)
            broken.append(Broken(rule.check, rule.label, measured.states.get(i)))
        blocking = not success and rule.critical and config.on_failure != "warn" and not sets_aside
        report.outcomes.append(
            Outcome(
                expectation=rule.label, success=success, blocking=blocking, finding=finding(verdict)
            )
        )
    if broken and not any(outcome.blocking for outcome in report.outcomes):
        folder = side / QUARANTINE_FOLDER
        report.quarantined = quarantine(broken, table, executor, origins, folder, numbers_folder)
    return report

"""The gate: measures, and then fails, quarantines or warns."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel

from spillflow.config.validate import ValidateConfig
from spillflow.core.errors import QualityError
from spillflow.engine import Executor, Table
from spillflow.quality.base import CheckResult, Steps
from spillflow.quality.drift import CATEGORIES_FOLDER, Drift
from spillflow.quality.findings import describe_arguments, describe_places, format_value
from spillflow.quality.profile import Profile, comes_cheaply, demands_every_row, profile
from spillflow.quality.quarantine import FailedCheck, RowProvenance, quarantine
from spillflow.quality.results import OUTPUT_RESULTS_FILE, RESULTS_FILE, save_results
from spillflow.quality.runner import CheckRunner, columns_of
from spillflow.quality.suite import CompiledExpectation
from spillflow.sinks.filesystem import files_under, link_or_copy

QUARANTINE_FOLDER = "quarantine"
SIDE = "side"
"""Under a stage's folder, what is published with the output."""
NUMBERS = "numbers"
"""Under a stage's folder, the quarantined rows' numbers."""

Status = Literal["failed", "quarantined", "warning", "info", "passed"]
_STATUSES: tuple[Status, ...] = get_args(Status)


class ExpectationOutcome(BaseModel):
    """How one expectation fared. A `blocking` one keeps the run from publishing."""

    expectation: str
    success: bool
    blocking: bool
    finding: str
    severity: str = "critical"
    quarantines: bool = False
    """Whether its unexpected rows are set aside."""
    examples: list[str] = []
    of_output: bool = False
    column: str | None = None
    expected: str = ""
    """Its bounds, or whatever else it asks for."""
    places: list[str] = []
    """The files and rows of the first unexpected values."""

    @property
    def details(self) -> list[str]:
        """Lines on what it asks for, and on where that is not met."""
        asked = [f"expected: {self.expected}"] if self.expected else []
        return [*asked, *(f"found in: {place}" for place in self.places)]

    @property
    def status(self) -> Status:
        """What came of it. Rows are set aside even where `mostly` tolerates that many."""
        if self.blocking:
            return "failed"
        if self.quarantines:
            return "quarantined"
        if self.success:
            return "passed"
        return "info" if self.severity == "info" else "warning"


class GateReport(BaseModel):
    """How a whole suite fared. Every page and message takes its statuses and counts from here."""

    outcomes: list[ExpectationOutcome] = []
    quarantined: int = 0
    """The rows that expectations took out."""
    malformed: int = 0
    remarks: list[str] = []

    @property
    def set_aside(self) -> int:
        """All quarantined rows, those that could not be read included."""
        return self.quarantined + self.malformed

    @property
    def counts(self) -> dict[Status, int]:
        """How many expectations have each status that occurs, gravest first."""
        return dict(Counter(each.status for each in self.by_severity()))

    @property
    def met(self) -> int:
        """How many expectations passed."""
        return self.counts.get("passed", 0)

    def by_severity(self) -> list[ExpectationOutcome]:
        """The outcomes, from those that closed the gate to those that passed."""
        return sorted(self.outcomes, key=lambda each: _STATUSES.index(each.status))

    def enforce(self) -> None:
        """Raises `QualityError` if the gate is closed."""
        lines = []
        for each in (each for each in self.outcomes if each.blocking):
            lines.append(f"  {each.expectation}: {each.finding}")
            lines += (f"    {line}" for line in each.details)
        if lines:
            raise QualityError(
                "\n".join(["The quality gate failed; nothing was published.", *lines])
            )

    def warnings(self) -> list[str]:
        """The remarks, and a line for each expectation that neither passed nor closed the gate."""
        unmet = (each for each in self.outcomes if each.status not in ("passed", "failed"))
        return [*self.remarks, *(f"[{o.status}] {o.expectation}: {o.finding}" for o in unmet)]

    def extended(self, output: "GateReport") -> "GateReport":
        """With the outcomes of the output's gate, in place of an earlier attempt's."""
        outcomes = [each for each in self.outcomes if not each.of_output]
        outcomes += [each.model_copy(update={"of_output": True}) for each in output.outcomes]
        return self.model_copy(update={"outcomes": outcomes})


def describe_counts(counts: Mapping[Status, int]) -> str:
    """`GateReport.counts` in words: `2 of 4 expectations met (1 quarantined, 1 info)`."""
    others = ", ".join(f"{n} {status}" for status, n in counts.items() if status != "passed")
    met = f"{counts.get('passed', 0)} of {sum(counts.values())} expectations met"
    return f"{met} ({others})" if others else met


@dataclass(frozen=True)
class GateRunner:
    """One run's expectations. Each check leaves its results under `SIDE` in the given folder."""

    name: str
    config: ValidateConfig
    rules: Sequence[CompiledExpectation]
    drifts: Sequence[Drift]
    executor: Executor

    def check_source(
        self,
        table: Table,
        origins: RowProvenance,
        malformed: int,
        last: Path | None,
        folder: Path,
        sharing: Sequence[Steps[None]] = (),
    ) -> GateReport:
        """`last` has the side files of the last published run. `sharing` shares the passes."""
        side, report = folder / SIDE, GateReport(malformed=malformed)
        side.mkdir(parents=True, exist_ok=True)
        rules = [rule for rule in self.rules if not rule.of_output]
        rules += self._drift_rules(table, last, folder / "last", report)
        others: list[Any] = [profile(table)] if self._profiles(table, rules, bool(sharing)) else []
        others += [work for drift in self.drifts for work in drift.remember(table.schema, side)]
        check_runner = CheckRunner(table, self.executor)
        answers = check_runner.run([*(rule.check.evaluate() for rule in rules), *others, *sharing])
        shutil.rmtree(folder / "last", ignore_errors=True)
        verdicts = answers[: len(rules)]
        if others:
            answers[len(rules)].save(side)
        if rules:
            save_results(side / RESULTS_FILE, self.name, rules, verdicts)
        judged = list(zip(rules, verdicts, strict=True))
        report.outcomes = [_outcome(*each, self.config.on_failure) for each in judged]
        for outcome, verdict in zip(report.outcomes, verdicts, strict=True):
            outcome.places = describe_places(verdict, origins.paths, origins.first_rows)
        broken = [
            FailedCheck(verdict.row_check, rule.label, outcome.quarantines)
            for (rule, verdict), outcome in zip(judged, report.outcomes, strict=True)
            if verdict.row_check is not None
        ]
        if any(outcome.blocking for outcome in report.outcomes):
            for outcome in report.outcomes:
                outcome.quarantines = False  # a closed gate sets nothing aside
        elif any(each.quarantines for each in broken):
            folders = side / QUARANTINE_FOLDER, folder / NUMBERS
            report.quarantined = quarantine(broken, check_runner, origins, *folders)
        self._limit(report, origins.rows + malformed)
        return report

    def _profiles(self, table: Table, rules: Sequence[CompiledExpectation], fits: bool) -> bool:
        """If not, the report makes do with the source's first rows."""
        checked = columns_of(rule.check.scope for rule in rules) if rules or fits else None
        cheap = self.config.profile and comes_cheaply(table, checked)
        return cheap or bool(self.drifts) or demands_every_row(self.config)

    @property
    def checks_output(self) -> bool:
        """Whether any expectation is about the transformed rows."""
        return any(rule.of_output for rule in self.rules)

    def check_output(self, table: Table, folder: Path) -> GateReport:
        """Transforms the columns that the output's expectations read, and writes no rows."""
        rules = [rule for rule in self.rules if rule.of_output]
        verdicts = CheckRunner(table, self.executor).run([rule.check.evaluate() for rule in rules])
        (folder / SIDE).mkdir(parents=True, exist_ok=True)
        save_results(folder / SIDE / OUTPUT_RESULTS_FILE, f"{self.name} output", rules, verdicts)
        inherited = "warn" if self.config.on_failure == "warn" else "fail"
        mode = self.config.output.on_failure or inherited
        return GateReport(
            outcomes=[_outcome(*each, mode) for each in zip(rules, verdicts, strict=True)]
        )

    def _drift_rules(
        self, table: Table, last: Path | None, copy: Path, report: GateReport
    ) -> list[CompiledExpectation]:
        before = None
        if last is not None:
            before = Profile.load(last)
            # Workers may see the run's folder, and not this machine's copy of a remote output.
            for name, path in files_under(last / CATEGORIES_FOLDER).items():
                link_or_copy(path, copy / CATEGORIES_FOLDER / name)
        rules = [drift.against(table.schema, before, copy) for drift in self.drifts]
        if idle := [d.label for d, rule in zip(self.drifts, rules, strict=True) if rule is None]:
            more = f" and {len(idle) - 3} more" if len(idle) > 3 else ""
            report.remarks.append(
                f"No published run has figures to compare with, so this one sets them for "
                f"{', '.join(idle[:3])}{more}."
            )
        return [rule for rule in rules if rule is not None]

    def _limit(self, report: GateReport, read: int) -> None:
        most, set_aside = self.config.max_quarantined, report.set_aside
        if most is not None and set_aside and set_aside / read > most:
            share = f"{set_aside:,} of {read:,} rows ({set_aside / read:.2%}) were set aside"
            causes = [f"    {o.expectation}: {o.finding}" for o in report.outcomes if o.quarantines]
            finding = "\n".join([f"{share}, and the limit is {most * 100:g}%", *causes])
            report.outcomes.append(
                ExpectationOutcome(
                    expectation="max_quarantined", success=False, blocking=True, finding=finding
                )
            )


def _outcome(rule: CompiledExpectation, verdict: CheckResult, mode: str) -> ExpectationOutcome:
    critical = rule.severity == "critical"
    quarantines = mode == "quarantine" and rule.quarantines and verdict.row_check is not None
    examples = (format_value(value) for value in verdict.result.get("partial_unexpected_list", ()))
    return ExpectationOutcome(
        expectation=rule.label,
        success=verdict.success,
        blocking=not verdict.success and critical and mode != "warn" and not quarantines,
        finding=rule.explain(verdict),
        severity=rule.severity,
        column=rule.expectation.kwargs.get("column"),
        expected=describe_arguments(rule.expectation.kwargs),
        quarantines=quarantines,
        examples=list(dict.fromkeys(examples)) if quarantines or not verdict.success else [],
    )

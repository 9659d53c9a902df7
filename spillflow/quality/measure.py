"""Evaluating checks over every row, on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from spillflow.backend import Backend, Frame
from spillflow.engine import ROW, Executor, Table, Task
from spillflow.engine.reduce import Partials, Reduction, reduce
from spillflow.engine.state import State
from spillflow.quality.base import Check, SurveyedCheck, Verdict


@dataclass(frozen=True)
class Measured:
    """A verdict for each check, and the state of each surveyed one by its position."""

    verdicts: Sequence[Verdict]
    states: dict[int, Task]


def measure(checks: Sequence[Check], table: Table, executor: Executor) -> Measured:
    """One pass for all checks, after one more if any of them needs a survey."""
    states = _survey(checks, table, executor)
    work = partial(_partials, checks, list(states))
    partials = table.map(executor, "check", work, [*columns_of(checks), ROW], *states.values())
    (verdicts,) = executor.compute(reduce(executor, partials, [_All(checks)]), "Checking", partials)
    return Measured(verdicts, states)


def columns_of(checks: Sequence[Check]) -> list[str]:
    """The columns that any of the checks reads."""
    return list(dict.fromkeys(name for check in checks for name in check.columns))


def _survey(checks: Sequence[Check], table: Table, executor: Executor) -> dict[int, Task]:
    surveyed = {i: check for i, check in enumerate(checks) if isinstance(check, SurveyedCheck)}
    if not surveyed:
        return {}
    each = list(surveyed.values())
    partials = table.map(executor, "survey", partial(_surveys, each), columns_of(each))
    states = reduce(executor, partials, [_Survey(check) for check in each])
    return dict(zip(surveyed, executor.persist(states, "Surveying", partials), strict=True))


def _surveys(checks: Sequence[SurveyedCheck], frame: Frame) -> Partials:
    return Partials(check.survey(frame) for check in checks)


@dataclass(frozen=True)
class _Survey(Reduction):
    check: SurveyedCheck

    def merge(self, partials: Sequence[Any]) -> Any:
        return self.check.merge_surveys(partials)

    def finish(self, backend: Backend, merged: Any) -> State:
        return self.check.conclude(backend, merged)


def _partials(
    checks: Sequence[Check], surveyed: Sequence[int], frame: Frame, *states: State
) -> Partials:
    by_position = dict(zip(surveyed, states, strict=True))
    return Partials([[check.partial(frame, by_position.get(i)) for i, check in enumerate(checks)]])


@dataclass(frozen=True)
class _All(Reduction):
    """All checks as one reduction, since their partial results are tiny."""

    checks: Sequence[Check]

    def merge(self, partials: Sequence[Any]) -> list[Any]:
        return [check.merge([each[i] for each in partials]) for i, check in enumerate(self.checks)]

    def finish(self, backend: Backend, merged: Any) -> list[Verdict]:
        return [check.judge(total) for check, total in zip(self.checks, merged, strict=True)]

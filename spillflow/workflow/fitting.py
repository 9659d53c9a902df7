"""Fitting a program to a table."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from spillflow.backend import Backend, Frame
from spillflow.engine import ROW, Executor, Table
from spillflow.engine.derived import Holding
from spillflow.engine.reduce import Answers, Partials, Reduction
from spillflow.engine.state import State
from spillflow.ops.base import FittedOperator, running
from spillflow.ops.schema import ColumnSchema
from spillflow.workflow.evaluate import Evaluator, is_training, renamed
from spillflow.workflow.fitted import Entry, Fitted
from spillflow.workflow.program import Program, Unit


def fit(
    program: Program,
    table: Table,
    executor: Executor,
    further: Mapping[str, Table] | None = None,
    ahead: dict[int, Holding] | None = None,
) -> Fitted:
    """Learns every unit's state, with one pass over `table` for each level of dependency.

    `further` has the tables of the named sources, and `ahead` what `read_ahead` began of them.
    """
    fitted, done = Fitted(program, further=further or {}, ahead=ahead or {}), 0
    while passes := _unfitted(fitted):
        units, total = passes[0], done + len(passes)
        done += 1
        entry = fitted.advance(fitted.entries, table, units[0].stage, executor, fitting=True)
        label = "Fitting" if total == 1 else f"Fitting, pass {done} of {total}"
        _fit_pass(fitted, entry, units, executor, label)
        _link(fitted, units)
        if any(map(_refines, units)):
            fitted.program = program.refined(fitted.params)
    return fitted


def _refines(unit: Unit) -> bool:
    """Whether what it has learned can change the program, which is dear to compile again."""
    return getattr(type(unit.operator), "refine", None) is not FittedOperator.refine


def _unfitted(fitted: Fitted) -> list[list[Unit]]:
    passes = fitted.program.fit_passes
    return list(filter(None, ([u for u in us if u.key not in fitted.params] for us in passes)))


def _fit_pass(
    fitted: Fitted, entry: Entry, units: Sequence[Unit], executor: Executor, label: str
) -> None:
    wanted = [value for unit in units for value in unit.reads(fitting=True)]
    evaluator, inputs = fitted.evaluator(entry, wanted, any(u.operator.uses_rows for u in units))
    fits = [_UnitFit.of(unit) for unit in units]
    contribute = partial(_contribute, evaluator, fits)
    partials = entry.table.map(executor, "fit", contribute, evaluator.columns, *inputs)
    states = Answers(executor, partials, fits, entry.table.nbytes, label)
    summaries = states.map("params", _summarize)
    fitted.params.update((u.key, params) for u, (params, _) in zip(units, summaries, strict=True))
    with_tables = [index for index, (_, has_tables) in enumerate(summaries) if has_tables]
    keys = [units[index].key for index in with_tables]
    fitted.states.update(zip(keys, states.held(with_tables), strict=True))


def _link(fitted: Fitted, just_fitted: Sequence[Unit]) -> None:
    by_step: dict[int, list[Unit]] = {unit.step: [] for unit in just_fitted}
    for unit in fitted.program.units:
        if unit.step in by_step and unit.key in fitted.params:
            by_step[unit.step].append(unit)
    for units in by_step.values():
        # Earlier passes go first, so that ids which later passes have used do not move.
        units.sort(key=lambda unit: unit.fit_pass)
        operator = units[0].operator
        assert isinstance(operator, FittedOperator)
        with running(operator):
            linked = operator.link([fitted.params[unit.key] for unit in units])
        fitted.params.update(zip((unit.key for unit in units), linked, strict=True))


@dataclass(frozen=True)
class _UnitFit(Reduction):
    operator: FittedOperator
    columns: Sequence[ColumnSchema]
    keys: Mapping[str, str]
    split: str | None

    @classmethod
    def of(cls, unit: Unit) -> "_UnitFit":
        assert isinstance(unit.operator, FittedOperator)
        values = [*unit.inputs, *unit.fit_only]
        keys = {value.column.name: value.key for value in values}
        keys.update({ROW: ROW} if unit.operator.uses_rows else {})
        split = unit.split.key if unit.split else None
        return cls(unit.operator, [value.column for value in values], keys, split)

    def rows(self, values: Frame) -> Frame:
        rows = renamed(values, self.keys)
        return rows if self.split is None else rows.filter(is_training(values[self.split]))

    def merge(self, partials: Sequence[Any]) -> Any:
        with running(self.operator):
            return self.operator.merge(partials)

    def finish(self, backend: Backend, merged: Any) -> State:
        with running(self.operator):
            state = self.operator.finish(backend, self.columns, merged)
        return State(state.params, state.tables.spillable())


def _contribute(
    evaluator: Evaluator, fits: Sequence[_UnitFit], frame: Frame, *states: State
) -> Partials:
    values = evaluator(frame, states)
    steps = (list(group) for _, group in itertools.groupby(fits, lambda each: id(each.operator)))
    return Partials(each for step in steps for each in _partials(step, values))


def _partials(step: Sequence[_UnitFit], values: Frame) -> Iterator[Any]:
    frames = [unit.rows(values) for unit in step]
    with running(step[0].operator):
        yield from step[0].operator.partials(frames)


def _summarize(state: State) -> tuple[dict[str, Any], bool]:
    return state.params, bool(state.tables.by_name)

"""Fitting the calls of one level of dependency, in one pass."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from spillflow.backend import Backend, Frame
from spillflow.engine import ROW, Executor
from spillflow.engine.reduce import Answers, PartialResults, Reduction
from spillflow.engine.state import State
from spillflow.ops.base import FittedOperator, operator_errors
from spillflow.ops.schema import ColumnSchema
from spillflow.plan.nodes import Call, StateKey
from spillflow.quality.base import MetricDomain, RowMetric, Steps
from spillflow.quality.view import PartitionView
from spillflow.runtime.evaluate import Evaluator, is_training, renamed
from spillflow.runtime.relation import Relation
from spillflow.runtime.state import FittedState


def fit_calls(
    calls: Sequence[Call], rows: Relation, state: FittedState, executor: Executor, label: str
) -> None:
    """Adds the calls' state to `state`."""
    evaluator, fits = _evaluator(calls, rows, state), list(map(_CallFit.of, calls))
    inputs = [state.tables[key] for key in evaluator.resident]
    contribute = partial(_contribute, evaluator, fits)
    partials = rows.table.map(executor, "fit", contribute, evaluator.columns, *inputs)
    states = Answers(executor, partials, fits, rows.table.nbytes, label)
    summaries = states.map("params", _summarize)
    state.params.update((c.key, params) for c, (params, _) in zip(calls, summaries, strict=True))
    with_tables = [index for index, (_, has_tables) in enumerate(summaries) if has_tables]
    keys = [calls[index].key for index in with_tables]
    state.tables.update(zip(keys, states.held(with_tables), strict=True))


def fit_in_gate(
    calls: Sequence[Call], rows: Relation, found: dict[StateKey, dict[str, Any]]
) -> Steps[None]:
    """Work for a gate's pass, which adds the calls' params to `found` unless a step fails."""
    evaluator = _evaluator(calls, rows, FittedState())
    scope = MetricDomain(tuple(name for name in evaluator.columns if name != ROW))
    (params,) = yield [_SharedFit(scope, evaluator, tuple(map(_CallFit.of, calls)))]
    found.update(zip((call.key for call in calls), params or (), strict=False))


def link(calls: Sequence[Call], state: FittedState) -> None:
    """Gives an operator its last word on one step's calls, in the order that they were fitted."""
    operator = calls[0].operator
    assert isinstance(operator, FittedOperator)
    with operator_errors(operator):
        linked = operator.link([state.params[call.key] for call in calls])
    state.params.update(zip((call.key for call in calls), linked, strict=True))


def refines(call: Call) -> bool:
    """Whether what it has learned can change the plan, which is dear to build again."""
    return getattr(type(call.operator), "refine", None) is not FittedOperator.refine


def _evaluator(calls: Sequence[Call], rows: Relation, state: FittedState) -> Evaluator:
    wanted = [ref for call in calls for ref in call.reads(fitting=True)]
    return rows.evaluator(wanted, state, any(call.operator.uses_rows for call in calls))


@dataclass(frozen=True)
class _CallFit(Reduction):
    operator: FittedOperator
    columns: Sequence[ColumnSchema]
    keys: Mapping[str, str]
    split: str | None

    @classmethod
    def of(cls, call: Call) -> "_CallFit":
        assert isinstance(call.operator, FittedOperator)
        refs = [*call.inputs, *call.fit_only]
        keys = {ref.column.name: ref.id for ref in refs}
        keys.update({ROW: ROW} if call.operator.uses_rows else {})
        split = call.split.id if call.split else None
        return cls(call.operator, [ref.column for ref in refs], keys, split)

    def rows(self, values: Frame) -> Frame:
        rows = renamed(values, self.keys)
        return rows if self.split is None else rows.filter(is_training(values[self.split]))

    def merge(self, partials: Sequence[Any]) -> Any:
        with operator_errors(self.operator):
            return self.operator.merge(partials)

    def finish(self, backend: Backend, merged: Any) -> State:
        with operator_errors(self.operator):
            state = self.operator.finish(backend, self.columns, merged)
        return State(state.params, state.tables.spillable())


@dataclass(frozen=True)
class _SharedFit(RowMetric):
    """A step may fail on a row that the gate is about to refuse, whose verdict must come first.

    So a failure only leaves the answer `None`, and the calls get a pass of their own, which raises.
    """

    evaluator: Evaluator
    fits: tuple[_CallFit, ...]

    def __hash__(self) -> int:
        return hash(self.scope)

    def partial(self, view: PartitionView) -> Any:
        with suppress(Exception):
            return _contribute(self.evaluator, self.fits, view.frame).held

    def merge(self, partials: Sequence[Any]) -> Any:
        with suppress(Exception):
            each = zip(self.fits, *partials, strict=True)
            return [fit.merge(own) if len(own) > 1 else own[0] for fit, *own in each]

    def finish(self, backend: Backend, merged: Any) -> Any:
        with suppress(Exception):
            return [f.finish(backend, own).params for f, own in zip(self.fits, merged, strict=True)]


def _contribute(
    evaluator: Evaluator, fits: Sequence[_CallFit], frame: Frame, *states: State
) -> PartialResults:
    values = evaluator(frame, states)
    steps = (list(group) for _, group in itertools.groupby(fits, lambda each: id(each.operator)))
    return PartialResults(each for step in steps for each in _partials(step, values))


def _partials(step: Sequence[_CallFit], values: Frame) -> Iterator[Any]:
    frames = [call.rows(values) for call in step]
    with operator_errors(step[0].operator):
        yield from step[0].operator.partials(frames)


def _summarize(state: State) -> tuple[dict[str, Any], bool]:
    return state.params, bool(state.tables.by_name)

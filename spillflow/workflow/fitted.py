"""Fitting a program to a table, and applying the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from spillflow.backend import Backend, Frame
from spillflow.engine import ROW, Executor, Part, Table, Task
from spillflow.engine.reduce import Partials, Reduction, reduce
from spillflow.engine.state import State
from spillflow.ops.base import FittedOperator
from spillflow.ops.schema import ColumnSchema
from spillflow.workflow.evaluate import Evaluator, renamed
from spillflow.workflow.program import Program, Unit, Value


@dataclass
class Fitted:
    """A program and its state, by unit key. Params are here; tables stay on the workers."""

    program: Program
    params: dict[str, dict[str, Any]] = field(default_factory=dict)
    states: dict[str, Task] = field(default_factory=dict)

    def transform(self, table: Table) -> Table:
        """The program's output for `table`. Nothing runs until a task of the result does."""
        return _Transformed(self.program.schema, table.parts, table, self)

    def evaluator(self, wanted: Sequence[Value]) -> tuple[Evaluator, list[Task]]:
        """What computes `wanted` on a worker, and the tasks that it takes as inputs."""
        evaluator = Evaluator(self.program, wanted, self.params, self.states)
        return evaluator, [self.states[key] for key in evaluator.resident]


def fit(program: Program, table: Table, executor: Executor) -> Fitted:
    """Learns every unit's state, with one pass over `table` for each level of dependency."""
    fitted = Fitted(program)
    passes = program.fit_passes
    for number, units in enumerate(passes, 1):
        label = "Fitting" if len(passes) == 1 else f"Fitting, pass {number} of {len(passes)}"
        evaluator, inputs = fitted.evaluator([value for unit in units for value in unit.inputs])
        fits = [_UnitFit.of(unit) for unit in units]
        contribute = partial(_contribute, evaluator, fits)
        partials = table.map(executor, "fit", contribute, evaluator.columns, *inputs)
        states = executor.persist(reduce(executor, partials, fits), label, watch=partials)
        summaries = executor.compute([executor.task("params", _summarize, s) for s in states], "")
        for unit, state, (params, has_tables) in zip(units, states, summaries, strict=True):
            fitted.params[unit.key] = params
            if has_tables:
                fitted.states[unit.key] = state
        _link(fitted, units)
    return fitted


def _link(fitted: Fitted, just_fitted: Sequence[Unit]) -> None:
    for step in {unit.step for unit in just_fitted}:
        units = [u for u in fitted.program.units if u.step == step and u.key in fitted.params]
        # Earlier passes go first, so that ids which later passes have used do not move.
        units.sort(key=lambda unit: unit.fit_pass)
        operator = units[0].operator
        assert isinstance(operator, FittedOperator)
        linked = operator.link([fitted.params[unit.key] for unit in units])
        fitted.params.update(zip((unit.key for unit in units), linked, strict=True))


@dataclass(frozen=True)
class _UnitFit(Reduction):
    operator: FittedOperator
    columns: Sequence[ColumnSchema]
    keys: Mapping[str, str]

    @classmethod
    def of(cls, unit: Unit) -> "_UnitFit":
        assert isinstance(unit.operator, FittedOperator)
        keys = {value.column.name: value.key for value in unit.inputs}
        return cls(unit.operator, [value.column for value in unit.inputs], keys)

    def merge(self, partials: Sequence[Any]) -> Any:
        return self.operator.merge(partials)

    def finish(self, backend: Backend, merged: Any) -> State:
        return self.operator.finish(backend, self.columns, merged)


def _contribute(
    evaluator: Evaluator, fits: Sequence[_UnitFit], frame: Frame, *states: State
) -> Partials:
    values = evaluator(frame, states)
    return Partials(each.operator.partial(renamed(values, each.keys)) for each in fits)


def _summarize(_: Backend, state: State) -> tuple[dict[str, Any], bool]:
    return state.params, bool(state.tables.by_name)


@dataclass(frozen=True)
class _Transformed(Table):
    """A table whose tasks run the program on a partition of `parent` before their own work."""

    parent: Table
    fitted: Fitted
    _evaluators: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def task(
        self,
        executor: Executor,
        name: str,
        part: Part,
        function: Callable[..., Any],
        columns: Sequence[str],
        *inputs: Task,
    ) -> Task:
        wanted = {name: self.fitted.program.outputs[name] for name in columns if name != ROW}
        if tuple(wanted) not in self._evaluators:
            self._evaluators[tuple(wanted)] = self.fitted.evaluator(list(wanted.values()))
        evaluator, states = self._evaluators[tuple(wanted)]
        keys = {name: ROW if name == ROW else wanted[name].key for name in columns}
        read = [*evaluator.columns, ROW] if ROW in columns else evaluator.columns
        work = partial(_transform_then, evaluator, keys, function)
        return self.parent.task(executor, name, part, work, read, *states, *inputs)


def _transform_then(
    evaluator: Evaluator,
    keys: Mapping[str, str],
    function: Callable[..., Any],
    frame: Frame,
    *inputs: Any,
) -> Any:
    count = len(evaluator.resident)
    values = evaluator(frame, inputs[:count])
    if ROW in keys:
        values = values.assign({ROW: frame[ROW]})
    return function(renamed(values, keys), *inputs[count:])

"""Running a program's units on one partition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spillflow.backend import Frame
from spillflow.engine.state import State
from spillflow.ops.base import Operator
from spillflow.workflow.program import Program, Value


@dataclass(frozen=True)
class _Call:
    """A unit, cut down to what a worker needs."""

    operator: Operator
    key: str
    inputs: Mapping[str, str]
    outputs: Sequence[str]
    last_uses: Sequence[str]


class Evaluator:
    """Computes some values of a program from a partition of its source, in one task.

    A task passes the states of the units in `resident` as its inputs, in that order. The params
    of all fitted units travel with the evaluator.
    """

    def __init__(
        self,
        program: Program,
        wanted: Sequence[Value],
        params: Mapping[str, Mapping[str, Any]],
        has_tables: Mapping[str, Any],
    ) -> None:
        self.columns, units = program.needed_for(wanted)
        self.resident = [unit.key for unit in units if unit.key in has_tables]
        self._sources = {name: program.sources[name].key for name in self.columns}
        self._params = {unit.key: params[unit.key] for unit in units if unit.is_fitted}
        self._calls: list[_Call] = []
        used_later = {value.key for value in wanted}
        for unit in reversed(units):
            inputs = {value.column.name: value.key for value in unit.inputs}
            last_uses = list(set(inputs.values()) - used_later)
            used_later.update(last_uses)
            outputs = [value.key for value in unit.outputs]
            self._calls.insert(0, _Call(unit.operator, unit.key, inputs, outputs, last_uses))

    def __call__(self, frame: Frame, states: Sequence[State]) -> Frame:
        """A frame that has each wanted value under its key."""
        tables = {key: state.tables for key, state in zip(self.resident, states, strict=True)}
        values = {key: frame[name] for name, key in self._sources.items()}
        for call in self._calls:
            inputs = {name: values[key] for name, key in call.inputs.items()}
            state = State(self._params.get(call.key, {}), tables.get(call.key))
            outputs = call.operator.apply(Frame(frame.backend, inputs), state)
            values.update(zip(call.outputs, outputs, strict=True))
            for key in call.last_uses:
                del values[key]
        return Frame(frame.backend, values, frame.rows)


def renamed(values: Frame, keys: Mapping[str, str]) -> Frame:
    """The values with those keys, under their column names."""
    return Frame(values.backend, {name: values[key] for name, key in keys.items()}, values.rows)

"""Running a stage's units on one partition."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.engine import ROW
from spillflow.engine.state import State
from spillflow.memory.kept import briefly
from spillflow.ops.base import Operator, running
from spillflow.ops.rows import TRAIN
from spillflow.workflow.program import Demand, Params, Value


@dataclass(frozen=True)
class _Call:
    """A unit, cut down to what a worker needs."""

    operator: Operator
    key: str
    inputs: Mapping[str, str]
    outputs: Sequence[str]
    last_uses: Sequence[str]
    split: str | None


class Evaluator:
    """Computes some values of a stage from a partition of what enters it, in one task.

    `names` gives the column that holds each entering value. A task passes the states of the units
    in `resident` as its inputs, in that order. The params of all fitted units travel with the
    evaluator.
    """

    def __init__(
        self,
        demand: Demand,
        wanted: Sequence[Value],
        names: Mapping[str, str],
        params: Params,
        has_tables: Collection[str],
        with_rows: bool = False,
    ) -> None:
        units = demand.units
        self._entering = {key: name for key, name in names.items() if key in demand.entering}
        if with_rows or any(unit.operator.uses_rows for unit in units):
            self._entering[ROW] = ROW
        self.columns = list(self._entering.values())
        self.resident = [unit.key for unit in units if unit.key in has_tables]
        self._params = {unit.key: params[unit.key] for unit in units if unit.is_fitted}
        self._calls: list[_Call] = []
        used_later = {value.key for value in wanted}
        for unit in reversed(units):
            inputs = {value.column.name: value.key for value in unit.inputs}
            last_uses = list({value.key for value in unit.reads(False)} - used_later)
            used_later.update(last_uses)
            outputs = [value.key for value in unit.outputs]
            split = unit.split.key if unit.split else None
            self._calls.append(_Call(unit.operator, unit.key, inputs, outputs, last_uses, split))
        self._calls.reverse()

    def __call__(self, frame: Frame, states: Sequence[State]) -> Frame:
        """A frame that has each wanted value under its key, and `ROW` if it was asked for."""
        tables = {key: state.tables for key, state in zip(self.resident, states, strict=True)}
        values = {key: frame[name] for key, name in self._entering.items()}
        for call in self._calls:
            inputs = {name: values[key] for name, key in call.inputs.items()}
            state = State(self._params.get(call.key, {}), tables.get(call.key))
            if call.operator.uses_rows:
                inputs[ROW] = _fitted_rows(values, call.split, state.params)
            with running(call.operator), briefly() if state.tables.spills_apart else nullcontext():
                outputs = call.operator.apply(Frame(frame.backend, inputs, frame.rows), state)
            values.update(zip(call.outputs, outputs, strict=True))
            for key in call.last_uses:
                del values[key]
        return Frame(frame.backend, values, frame.rows)


def _fitted_rows(
    values: Mapping[str, Column], split: str | None, params: Mapping[str, Any]
) -> Column:
    rows = values[ROW]
    if params.get("reused"):
        return rows.backend.full(None, len(rows), pa.int64())
    return rows if split is None else rows.where(is_training(values[split]))


def is_training(split: Column) -> Column:
    """True in the rows to fit on, given the column that a split made."""
    return split.compare("==", TRAIN)


def renamed(values: Frame, keys: Mapping[str, str]) -> Frame:
    """The values with those keys, under their column names."""
    return Frame(values.backend, {name: values[key] for name, key in keys.items()}, values.rows)

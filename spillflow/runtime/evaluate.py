"""Making row-wise calls on one partition."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.engine import ROW
from spillflow.engine.state import State
from spillflow.memory.spillable import nested_pin_scope
from spillflow.ops.base import Operator, operator_errors
from spillflow.ops.rows import TRAIN
from spillflow.plan.nodes import Call, ColumnRef, StateKey, by_id, needed_calls
from spillflow.runtime.state import FittedState


@dataclass(frozen=True)
class _Call:
    """A call, cut down to what a worker needs."""

    operator: Operator
    key: StateKey
    inputs: Mapping[str, str]
    outputs: Sequence[str]
    last_uses: Sequence[str]
    split: str | None


class Evaluator:
    """Computes the wanted columns from a partition, with those of the calls that they need.

    `names` gives the partition's column for each id. A task passes the tables of the calls in
    `resident` as its inputs, in that order. The params travel with the evaluator.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        wanted: Sequence[ColumnRef],
        names: Mapping[str, str],
        state: FittedState,
        with_rows: bool = False,
    ) -> None:
        read = by_id(wanted)
        calls = needed_calls(calls, read)
        self._entering = {key: name for key, name in names.items() if key in read}
        if with_rows or any(call.operator.uses_rows for call in calls):
            self._entering[ROW] = ROW
        self.columns = list(self._entering.values())
        self.resident = [call.key for call in calls if call.key in state.tables]
        self._params = {c.key: state.params[c.key] for c in calls if c.operator.is_fitted}
        self._calls: list[_Call] = []
        used_later = {ref.id for ref in wanted}
        for call in reversed(calls):
            inputs = {ref.column.name: ref.id for ref in call.inputs}
            last_uses = list({ref.id for ref in call.reads(False)} - used_later)
            used_later.update(last_uses)
            outputs = [ref.id for ref in call.outputs]
            split = call.split.id if call.split else None
            self._calls.append(_Call(call.operator, call.key, inputs, outputs, last_uses, split))
        self._calls.reverse()

    def __call__(self, frame: Frame, states: Sequence[State]) -> Frame:
        """A frame that has each wanted column under its id, and `ROW` if it was asked for."""
        tables = {key: state.tables for key, state in zip(self.resident, states, strict=True)}
        values = {key: frame[name] for key, name in self._entering.items()}
        for call in self._calls:
            inputs = {name: values[key] for name, key in call.inputs.items()}
            state = State(self._params.get(call.key, {}), tables.get(call.key))
            if call.operator.uses_rows:
                inputs[ROW] = _fitted_rows(values, call.split, state.params)
            with (
                operator_errors(call.operator),
                nested_pin_scope() if state.tables.spills_apart else nullcontext(),
            ):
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


def renamed(values: Frame, ids: Mapping[str, str]) -> Frame:
    """The columns with those ids, under their names."""
    return Frame(values.backend, {name: values[key] for name, key in ids.items()}, values.rows)

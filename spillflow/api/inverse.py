"""From Categorify's ids back to the values."""

from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from spillflow.api.dataset import Dataset
from spillflow.api.state import HostState
from spillflow.backend import Frame, get_backend
from spillflow.core.errors import ConfigError
from spillflow.core.hashing import digest
from spillflow.engine import Executor, Table
from spillflow.engine.derived import MappedTable
from spillflow.engine.state import State, Tables
from spillflow.ops import Categorify
from spillflow.plan.nodes import Call
from spillflow.plan.plan import Plan
from spillflow.sources.frames.base import FrameSource


class Decoded(FrameSource):
    """A dataset in which each column that is still a Categorify's output has its values again."""

    def __init__(self, data: Dataset, plan: Plan, state: HostState) -> None:
        self._data, self._state = data, state
        coders = [call for call in plan.calls if isinstance(call.operator, Categorify)]
        makers = {value.id: call for call in coders for value in call.outputs}
        keys = {name: value.id for name, value in plan.steps.outputs.items() if name in data.schema}
        self._calls = {name: makers[key] for name, key in keys.items() if key in makers}
        if not self._calls:
            raise ConfigError("None of these columns holds ids from this workflow's Categorify.")
        self.schema = self._decoded_schema(data.source.schema)
        self.decoded_bytes = data.source.decoded_bytes

    def _decoded_schema(self, schema: pa.Schema) -> pa.Schema:
        host = get_backend("cpu")
        states = [
            State({}, Tables({n: host.frame(t[:0]) for n, t in self._state.tables[u.key].items()}))
            for u in self._calls.values()
        ]
        return self._decode(host.frame(schema.empty_table()), [], *states).schema

    @property
    def _decode(self) -> "partial[Frame]":
        params = {name: self._state.params[call.key] for name, call in self._calls.items()}
        return partial(_decode, self._calls, params)

    def table(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        table = self._data.source.open(executor).table
        held = self._state.on(executor).tables
        states = [held[call.key] for call in self._calls.values()]
        schema = self._decoded_schema(table.schema)
        adds = [name for name in schema.names if table.schema.get_field_index(name) < 0]
        return MappedTable(
            schema, table.parts, table, self._decode, [*self._calls], adds, lambda _: states
        )

    def describe(self) -> str:
        return f"{self._data.source.describe()}, decoded"

    def fingerprint(self) -> str:
        return digest(self._data.source.fingerprint(), "decoded")


def _decode(
    calls: Mapping[str, Call],
    params: Mapping[str, Mapping[str, object]],
    frame: Frame,
    _: Sequence[str],
    *states: State,
) -> Frame:
    tables = {name: state.tables for name, state in zip(calls, states, strict=True)}
    columns = {}
    for name, column in frame.columns.items():
        if name not in calls:
            columns[name] = column
            continue
        operator = calls[name].operator
        assert isinstance(operator, Categorify)
        values = operator.invert(column, State(params[name], tables[name]))
        if len(values) == 1:
            columns[name] = values[0]
        else:
            parts = [value.column.name for value in calls[name].inputs]
            labels = [f"{name}.{part}" if part in frame.columns else part for part in parts]
            columns.update(zip(labels, values, strict=True))
    return Frame(frame.backend, columns, frame.rows)

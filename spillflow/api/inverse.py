"""From Categorify's ids back to the values."""

from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from spillflow.api.dataset import Dataset
from spillflow.api.learned import Learned
from spillflow.backend import Frame, get_backend
from spillflow.core.errors import ConfigError
from spillflow.core.hashing import digest
from spillflow.engine import Executor, Table
from spillflow.engine.derived import Mapped
from spillflow.engine.state import State, Tables
from spillflow.ops import Categorify
from spillflow.sources.frames.base import FrameSource
from spillflow.workflow import Program
from spillflow.workflow.program import Unit


class Decoded(FrameSource):
    """A dataset in which each column that is still a Categorify's output has its values again."""

    def __init__(self, data: Dataset, program: Program, learned: Learned) -> None:
        self._data, self._program, self._learned = data, program, learned
        coders = [unit for unit in program.units if isinstance(unit.operator, Categorify)]
        makers = {value.key: unit for unit in coders for value in unit.outputs}
        keys = {name: value.key for name, value in program.outputs.items() if name in data.schema}
        self._units = {name: makers[key] for name, key in keys.items() if key in makers}
        if not self._units:
            raise ConfigError("None of these columns holds ids from this workflow's Categorify.")
        self.schema = self._decoded_schema(data.origin.schema)
        self.decoded_bytes = data.origin.decoded_bytes

    def _decoded_schema(self, schema: pa.Schema) -> pa.Schema:
        host = get_backend("cpu")
        states = [
            State(
                {}, Tables({n: host.frame(t[:0]) for n, t in self._learned.tables[u.key].items()})
            )
            for u in self._units.values()
        ]
        return self._decode(host.frame(schema.empty_table()), [], *states).schema

    @property
    def _decode(self) -> "partial[Frame]":
        params = {name: self._learned.params[unit.key] for name, unit in self._units.items()}
        return partial(_decode, self._units, params)

    def table(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        table = self._data.open(executor, None)
        held = self._learned.on(executor, self._program).states
        states = [held[unit.key] for unit in self._units.values()]
        schema = self._decoded_schema(table.schema)
        adds = [name for name in schema.names if table.schema.get_field_index(name) < 0]
        return Mapped(
            schema, table.parts, table, self._decode, [*self._units], adds, lambda _: states
        )

    def describe(self) -> str:
        return f"{self._data.origin.describe()}, decoded"

    def fingerprint(self) -> str:
        return digest(self._data.origin.fingerprint(), "decoded")


def _decode(
    units: Mapping[str, Unit],
    params: Mapping[str, Mapping[str, object]],
    frame: Frame,
    _: Sequence[str],
    *states: State,
) -> Frame:
    tables = {name: state.tables for name, state in zip(units, states, strict=True)}
    columns = {}
    for name, column in frame.columns.items():
        if name not in units:
            columns[name] = column
            continue
        operator = units[name].operator
        assert isinstance(operator, Categorify)
        values = operator.invert(column, State(params[name], tables[name]))
        if len(values) == 1:
            columns[name] = values[0]
        else:
            parts = [value.column.name for value in units[name].inputs]
            labels = [f"{name}.{part}" if part in frame.columns else part for part in parts]
            columns.update(zip(labels, values, strict=True))
    return Frame(frame.backend, columns, frame.rows)

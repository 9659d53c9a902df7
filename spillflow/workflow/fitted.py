"""A program with its state, and the tables that it makes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import Frame
from spillflow.engine import ROW, Executor, Part, Table, Task
from spillflow.engine.derived import Derivation, Derived, Holding
from spillflow.engine.state import State
from spillflow.ops.base import Job, running
from spillflow.workflow.evaluate import Evaluator, renamed
from spillflow.workflow.program import Program, Value


@dataclass(frozen=True)
class Entry:
    """The rows that enter a stage, and by key, the column that holds each value."""

    stage: int
    table: Table
    names: Mapping[str, str]


@dataclass
class Fitted:
    """A program and its state, by unit key. Params are here; tables stay on the workers.

    `further` has the named sources. `entries` are the stages of the table that was fitted on, so
    that transforming it does not repeat a sort or a join. `ahead` is what `read_ahead` began,
    which each step takes out when it runs.
    """

    program: Program
    params: dict[str, dict[str, Any]] = field(default_factory=dict)
    states: dict[str, Task] = field(default_factory=dict)
    further: Mapping[str, Table] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    ahead: dict[int, Holding] = field(default_factory=dict)

    def transform(self, table: Table, executor: Executor | None = None) -> Table:
        """The program's output for `table`.

        Table-wide steps need `executor`, and may run now. Nothing else runs until a task of the
        result does.
        """
        entries = list(self.entries) if self.entries and self.entries[0].table is table else []
        entry = self.advance(entries, table, len(self.program.barriers), executor, fitting=False)
        return self._computed(entry, self.program.outputs)

    def for_other_rows(self) -> "Fitted":
        """The same state, for rows that it was not fitted on."""
        params = {key: {**each, "reused": True} for key, each in self.params.items()}
        return Fitted(self.program, params, self.states, self.further)

    def advance(
        self,
        entries: list[Entry],
        table: Table,
        stage: int,
        executor: Executor | None,
        fitting: bool,
    ) -> Entry:
        """Extends `entries` as far as a stage, by running the barriers before it."""
        if not entries:
            names = {value.key: name for name, value in self.program.sources.items()}
            entries.append(Entry(0, table, names))
        while len(entries) <= stage:
            if executor is None:
                raise TypeError("A program with table-wide steps needs an executor.")
            entries.append(self._cross(entries[0], entries[-1], executor, fitting))
        return entries[stage]

    def _cross(self, first: Entry, entry: Entry, executor: Executor, fitting: bool) -> Entry:
        barrier = self.program.barriers[entry.stage]
        wanted = self.program.demands(fitting)[entry.stage + 1].entering
        columns = {value.column.name: value for value in barrier.inputs}
        reads, made = list(columns), {value.column.name for value in barrier.outputs}
        # A value that is both read and carried is one column, so that it is moved only once.
        shared = {value.key: name for name, value in columns.items() if name not in made}
        carried = {k: shared.get(k, k) for k, value in wanted.items() if value.stage <= entry.stage}
        columns.update((name, wanted[key]) for key, name in carried.items())
        adds = [value for value in barrier.outputs if value.key in wanted]
        job = Job(
            executor,
            barrier.selection,
            reads,
            pa.schema([(name, wanted[key].column.type) for key, name in carried.items()]),
            pa.schema([(value.column.name, value.column.type) for value in adds]),
            self.further,
            barrier.one_to_one,
            self.ahead.pop(entry.stage, None),
        )
        table = self._computed(entry, columns)
        with running(barrier.operator):
            result = barrier.operator.run(_with_metadata(table, columns, first), job)
        return Entry(entry.stage + 1, result, carried | {v.key: v.column.name for v in adds})

    def _computed(self, entry: Entry, values: Mapping[str, Value]) -> Table:
        schema = pa.schema([(name, value.column.type) for name, value in values.items()])
        return _Computed(
            schema, entry.table.parts, entry.table, partial(self.evaluator, entry), values
        )

    def evaluator(
        self, entry: Entry, wanted: Sequence[Value], with_rows: bool
    ) -> tuple[Evaluator, list[Task]]:
        """What computes `wanted` on a worker, and the tasks that it takes as inputs."""
        demand = self.program.demand(entry.stage, wanted)
        evaluator = Evaluator(demand, wanted, entry.names, self.params, self.states, with_rows)
        return evaluator, [self.states[key] for key in evaluator.resident]


def _with_metadata(table: Table, values: Mapping[str, Value], first: Entry) -> Table:
    """What the source says of a column holds for as long as no step has changed its values."""
    said = {field.name: field.metadata for field in first.table.schema if field.metadata}
    by_key = {key: said[name] for key, name in first.names.items() if name in said}
    if not by_key:
        return table
    fields = [f.with_metadata(by_key.get(values[f.name].key, {})) for f in table.schema]
    return replace(table, schema=pa.schema(fields))


@dataclass(frozen=True)
class _Computed(Derived):
    """A table whose tasks run a stage on a partition of `parent` before their own work."""

    evaluator: Callable[[Sequence[Value], bool], tuple[Evaluator, list[Task]]]
    values: Mapping[str, Value]
    _derivations: dict[tuple[str, ...], Derivation] = field(default_factory=dict)

    def derivation(self, part: Part, columns: Sequence[str]) -> Derivation:
        if (names := tuple(columns)) not in self._derivations:
            wanted = {name: self.values[name] for name in names if name != ROW}
            evaluator, states = self.evaluator([*wanted.values()], ROW in names)
            keys = {name: ROW if name == ROW else wanted[name].key for name in names}
            compute = partial(_compute, evaluator, keys)
            self._derivations[names] = Derivation(compute, evaluator.columns, states)
        return self._derivations[names]


def _compute(evaluator: Evaluator, keys: Mapping[str, str], frame: Frame, *states: State) -> Frame:
    return renamed(evaluator(frame, states), keys)

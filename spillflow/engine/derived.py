"""Tables made from other tables: lazily, or from results that the workers hold."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.engine.executor import Executor, Task
from spillflow.engine.table import ROW, Partition, Table


@dataclass(frozen=True)
class Derivation:
    """`make(frame, *inputs)` gives a table's partition from the columns `reads` of its parent's."""

    make: Callable[..., Frame]
    reads: Sequence[str]
    inputs: Sequence[Task]


@dataclass(frozen=True)
class DerivedTable(Table, ABC):
    """A table whose tasks first make their partition from one of `parent`, in the same task.

    A chain of them becomes a flat list of calls, so its length is not bound by Python's stack.
    """

    parent: Table = field(repr=False)

    @abstractmethod
    def derivation(self, part: Partition, columns: Sequence[str]) -> Derivation:
        """How to make exactly those columns of a partition."""

    def task(
        self,
        executor: Executor,
        name: str,
        part: Partition,
        function: Callable[..., Any],
        columns: Sequence[str],
        *inputs: Task,
    ) -> Task:
        table: Table = self
        chain: list[Derivation] = []
        while isinstance(table, DerivedTable):
            chain.append(table.derivation(part, columns))
            table, columns = table.parent, chain[-1].reads
        chain.reverse()
        work = partial(_make_then, [(each.make, len(each.inputs)) for each in chain], function)
        own = (task for each in chain for task in each.inputs)
        return table.task(executor, name, part, work, columns, *own, *inputs)


def _make_then(
    calls: Sequence[tuple[Callable[..., Frame], int]],
    function: Callable[..., Any],
    frame: Frame,
    *inputs: Any,
) -> Any:
    remaining = iter(inputs)
    for make, count in calls:
        frame = make(frame, *itertools.islice(remaining, count))
    return function(frame, *remaining)


@dataclass(frozen=True)
class MappedTable(DerivedTable):
    """A table that one function makes of each partition of `parent`.

    `make(frame, columns, *inputs)` is given `reads` and those of `columns` that are not in
    `adds`, and returns at least `columns`. A part's `rows` is then only an estimate.
    """

    make: Callable[..., Frame]
    reads: Sequence[str]
    adds: Sequence[str] = ()
    inputs: Callable[[Partition], Sequence[Task]] = lambda _: ()

    def derivation(self, part: Partition, columns: Sequence[str]) -> Derivation:
        adds = set(self.adds)
        reads = list(dict.fromkeys([*self.reads, *(c for c in columns if c not in adds)]))
        return Derivation(partial(_select, self.make, list(columns)), reads, self.inputs(part))


def _select(make: Callable[..., Frame], columns: list[str], frame: Frame, *inputs: Any) -> Frame:
    return make(frame, columns, *inputs).select(columns)


class PersistedTable:
    """A table that the workers have begun to persist, and that nobody waits for yet."""

    def __init__(self, executor: Executor, schema: pa.Schema, frames: Sequence[Task]) -> None:
        self.schema, self._executor = schema, executor
        natives = [executor.task("hold", partial(_to_native, schema.names), f) for f in frames]
        weights = [executor.task("weigh", _weigh, each) for each in frames]
        held = executor.start([*natives, *weights])
        self._natives, self._weights = held[: len(frames)], held[len(frames) :]

    def table(self, label: str) -> Table:
        """Waits for the frames."""
        self._executor.wait([*self._natives, *self._weights], label)
        sizes = self._executor.fetch(self._weights)
        firsts = itertools.accumulate((rows for rows, _ in sizes), initial=0)
        triples = zip(self._natives, firsts, sizes, strict=False)
        parts = [Partition(native, first, *size) for native, first, size in triples]
        return Table(self.schema, [part for part in parts if part.rows] or parts[:1])


def persist(executor: Executor, schema: pa.Schema, frames: Sequence[Task], label: str) -> Table:
    """Runs tasks that give frames, and leaves them on the workers as a table.

    Its rows are numbered anew, unless `schema` has `ROW`.
    """
    return PersistedTable(executor, schema, frames).table(label)


def collect(executor: Executor, name: str, held: Table, finish: Callable[[Frame], Any]) -> Task:
    """One task that calls `finish` on all rows of a table that `persist` has given."""
    natives = [part.source for part in held.parts if isinstance(part.source, Task)]
    assert len(natives) == len(held.parts)
    return executor.task(name, partial(_collect, held.schema, finish), *natives)


def gather(executor: Executor, table: Table, columns: Sequence[str]) -> Task:
    """A task that gives all rows as one frame, on one worker."""
    return executor.task("gather", concat, *table.map(executor, "read", unchanged, columns))


def with_row_numbers(schema: pa.Schema) -> pa.Schema:
    """`schema` with `ROW`, so that a persisted table keeps the row numbers that it had."""
    return schema if ROW in schema.names else schema.append(pa.field(ROW, pa.int64()))


def unchanged(frame: Frame) -> Frame:
    """The function of a task that only loads."""
    return frame


def concat(backend: Backend, *frames: Frame) -> Frame:
    """The function of a task that joins frames end to end."""
    return backend.concat(frames)


def _collect(
    schema: pa.Schema, finish: Callable[[Frame], Any], backend: Backend, *natives: Any
) -> Any:
    return finish(backend.concat([backend.from_native(each, schema) for each in natives]))


def _to_native(names: Sequence[str], backend: Backend, frame: Frame) -> Any:
    return backend.to_native(frame.select(names))


def _weigh(_: Backend, frame: Frame) -> tuple[int, int]:
    return frame.rows, frame.__sizeof__()

"""Tables made from other tables: lazily, or from results that the workers hold."""

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.engine.executor import Executor
from spillflow.engine.receipts import Receipt
from spillflow.engine.state import Tables
from spillflow.engine.table import ROW, ROWS, Estimate, Partition, Table, held_frame, to_held
from spillflow.engine.tasks import Task

_SLACK = 1.25  # so that uneven partitions do not leave one more run
_SMALL_PARTS_IN_ONE = 8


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

    def __post_init__(self) -> None:
        object.__setattr__(self, "expected", self.expected or self.parent.estimate)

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


def by_partition(table: Table, tasks: Sequence[Task]) -> Callable[[Partition], Sequence[Task]]:
    """`MappedTable.inputs` that gives each of the table's partitions a task of its own."""
    own = {id(part): task for part, task in zip(table.parts, tasks, strict=True)}
    return lambda part: [own[id(part)]]


def renamed(table: Table, sources: Mapping[str, str]) -> Table:
    """A table that has, under each of these names, the column that it maps to."""
    fields = [table.schema.field(old).with_name(new) for new, old in sources.items()]
    return _Renamed(pa.schema(fields), table.parts, table, sources)


@dataclass(frozen=True)
class _Renamed(DerivedTable):
    sources: Mapping[str, str]

    def derivation(self, part: Partition, columns: Sequence[str]) -> Derivation:
        wanted = {name: ROW if name == ROW else self.sources[name] for name in columns}
        return Derivation(partial(_rename, wanted), list(dict.fromkeys(wanted.values())), ())


def _rename(sources: Mapping[str, str], frame: Frame) -> Frame:
    return Frame(frame.backend, {new: frame[old] for new, old in sources.items()}, frame.rows)


class PersistedTable:
    """A table that the workers have begun to persist, and that nobody waits for yet."""

    def __init__(
        self,
        executor: Executor,
        schema: pa.Schema,
        natives: Sequence[Task],
        sizes: Sequence[Receipt],
        shared: bool,
    ) -> None:
        self.schema, self._executor, self._natives, self._sizes = schema, executor, natives, sizes
        self._shared = shared

    def table(self, label: str) -> Table:
        """Waits for the frames."""
        self._executor.wait(self._natives, label)
        sizes = [each.numbers for each in self._sizes]
        firsts = itertools.accumulate((rows for rows, _ in sizes), initial=0)
        triples = zip(self._natives, firsts, sizes, strict=False)
        parts = [
            Partition(native, first, rows, size, shared=self._shared)
            for native, first, (rows, size) in triples
        ]
        return Table(self.schema, [part for part in parts if part.rows] or parts[:1])


def start_tables(
    executor: Executor, tables: Sequence[tuple[pa.Schema, Sequence[Task]]], shared: bool = False
) -> list[PersistedTable]:
    """Begins to `persist` several tables in one graph, so that they share the tasks below them.

    `shared` is that of their partitions.
    """
    sizes = [[Receipt(executor.client) for _ in frames] for _, frames in tables]
    natives = [
        executor.task(frame.name or "hold", partial(_hold, schema.names, shared, size.send), frame)
        for (schema, frames), own in zip(tables, sizes, strict=True)
        for frame, size in zip(frames, own, strict=True)
    ]
    held = iter(executor.start(natives))
    return [
        PersistedTable(executor, schema, list(itertools.islice(held, len(own))), own, shared)
        for (schema, _), own in zip(tables, sizes, strict=True)
    ]


def persist(executor: Executor, schema: pa.Schema, frames: Sequence[Task], label: str) -> Table:
    """Runs tasks that give frames, and leaves them on the workers as a table.

    Its rows are numbered anew, unless `schema` has `ROW`.
    """
    return start_tables(executor, [(schema, frames)])[0].table(label)


def persist_on_use(
    executor: Executor, schema: pa.Schema, frame: Task, rows: int, nbytes: int
) -> Table:
    """`persist` of one frame of about that size, which saves a round trip to the workers.

    Its task goes with the first that reads the table.
    """
    held = executor.task(frame.name or "hold", partial(on_frame, to_held), frame)
    table = Table(schema, [Partition(executor.start_on_use(held), 0, rows, nbytes)])
    return renamed(table, {name: name for name in schema.names})  # whose size is an estimate


def materialize(
    executor: Executor, table: Table, label: str, with_rows: bool = False, coalesce: bool = True
) -> Table:
    """The table on the workers, with its real sizes. `with_rows` keeps its row numbers.

    With `coalesce`, neighbouring partitions that a filter has left small become one.
    """
    if table.is_persisted:
        return table
    schema = with_row_numbers(table.schema) if with_rows else table.schema
    held = persist(executor, schema, table.map(executor, "read", unchanged, schema.names), label)
    share = int(held.nbytes / executor.partition_count(held.nbytes) * _SLACK)
    runs = list(_runs(held.parts, min(share, executor.part_size // _SMALL_PARTS_IN_ONE)))
    if coalesce and 2 * len(runs) <= len(held.parts):
        merged = [collect(executor, "coalesce", Table(schema, run), unchanged) for run in runs]
        held = persist(executor, schema, merged, "")
    held = measured(held, table.estimate)
    return renamed(held, {name: name for name in table.schema.names}) if with_rows else held


def measured(held: Table, before: Estimate) -> Table:
    """A persisted table, which knows from an estimate of it how many rows it was chosen from."""
    expected = Estimate(held.rows, max(held.rows, before.unfiltered))
    return dataclasses.replace(held, expected=expected)


def _runs(parts: Sequence[Partition], most: int) -> Iterator[list[Partition]]:
    run: list[Partition] = []
    size = 0
    for part in parts:
        if run and size + part.nbytes > most:
            yield run
            run, size = [], 0
        run.append(part)
        size += part.nbytes
    yield run


def collect(executor: Executor, name: str, held: Table, finish: Callable[[Frame], Any]) -> Task:
    """One task that calls `finish` on all rows of a table that `persist` has given."""
    natives = [part.source for part in held.parts if isinstance(part.source, Task)]
    assert len(natives) == len(held.parts)
    return executor.task(name, partial(_collect, held.schema, finish), *natives)


def broadcast(executor: Executor, held: Table) -> Task:
    """All rows of a table that `persist` has given, as `Tables` that stay for later tasks."""
    first, *others = held.parts
    if first.shared and not others:
        assert isinstance(first.source, Task)
        return first.source
    return executor.start_on_use(collect(executor, "broadcast", held, as_tables))


def gather(executor: Executor, table: Table, columns: Sequence[str]) -> Task:
    """A task that gives all rows as one frame, on one worker."""
    return executor.task("gather", concat, *table.map(executor, "read", unchanged, columns))


def with_row_numbers(schema: pa.Schema) -> pa.Schema:
    """`schema` with `ROW`, so that a persisted table keeps the row numbers that it had."""
    return schema if ROW in schema.names else schema.append(pa.field(ROW, pa.int64()))


def unchanged(frame: Frame) -> Frame:
    """The function of a task that only loads."""
    return frame


def on_frame(function: Callable[[Frame], Any], _: Backend, frame: Frame) -> Any:
    """Bound to `function`, the function of a task whose one input is a frame."""
    return function(frame)


def total_bytes(executor: Executor, held: Sequence[Task]) -> int:
    """The size of frames that `Executor.persist` has given."""
    sizes = executor.compute([executor.task("weigh", _weigh, each) for each in held], "")
    return sum(nbytes for _, nbytes in sizes)


def concat(backend: Backend, *frames: Frame) -> Frame:
    """The function of a task that joins frames end to end."""
    return backend.concat(frames)


def _collect(
    schema: pa.Schema, finish: Callable[[Frame], Any], backend: Backend, *natives: Any
) -> Any:
    return finish(backend.concat([held_frame(backend, each, schema) for each in natives]))


def _hold(
    names: Sequence[str], shared: bool, tell: Callable[..., None], _: Backend, frame: Frame
) -> Any:
    tell(frame.rows, frame.__sizeof__())
    frame = frame.select(names)
    return as_tables(frame) if shared else to_held(frame)


def as_tables(rows: Frame) -> Tables:
    """The rows, for tasks that share indexes over them."""
    return Tables({ROWS: rows})


def _weigh(_: Backend, frame: Frame) -> tuple[int, int]:
    return frame.rows, frame.__sizeof__()

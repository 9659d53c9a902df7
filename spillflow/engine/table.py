"""A table cut into partitions, which tasks read from files or find on the workers."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.backend.timing import phase
from spillflow.engine.executor import Executor
from spillflow.engine.state import Tables
from spillflow.engine.tasks import Task
from spillflow.memory.spillable import has_any_store

ROW = "__spillflow_row__"
"""A column that any table gives on request: the row's number in the whole source, as int64.

It does not depend on partitioning. With each file's row count it gives the file and position.
"""

ROWS = "rows"
"""The name of a table's rows among `Tables`."""

_LEAST_SHARE_KEPT = 0.25
_TEXT_BYTES = 24

Reader = Callable[[Backend, Sequence[str]], Frame]
"""Reads the named columns of one partition. It is pickled and called on a worker."""


@dataclass(frozen=True)
class Partition:
    """One partition.

    `source` is a reader, or a task that gives what `to_held` does or the backend's own frame, or
    if it is `shared`, `Tables` with the frame as `ROWS`, so that tasks can share indexes over it.
    Its rows are numbered from `first_row`, unless the table's schema has `ROW` itself.
    `row_filter` is given the row numbers and the loaded columns, and returns the rows that count.
    """

    source: Reader | Task
    first_row: int
    rows: int
    nbytes: int
    row_filter: Callable[[Frame], Frame] | None = None
    shared: bool = False


@dataclass(frozen=True)
class Estimate:
    """About how many `rows` a table has, and how many it had before any were filtered out.

    `resident` counts the bytes of other tables that each of its tasks needs at hand.
    """

    rows: float
    unfiltered: float
    resident: int = 0

    @classmethod
    def of(cls, rows: float) -> "Estimate":
        """For a table that was not chosen from a larger one."""
        return cls(rows, rows)

    def scaled(self, share: float, resident: int = 0) -> "Estimate":
        """After a step that keeps that share of the rows, and needs so many more bytes."""
        return Estimate(self.rows * share, self.unfiltered, self.resident + resident)


def row_width(kinds: Iterable[pa.DataType]) -> float:
    """The usual bytes of a row with columns of these types."""
    fixed = (pa.types.is_primitive, pa.types.is_decimal)
    widths = (k.bit_width / 8 if any(f(k) for f in fixed) else _TEXT_BYTES for k in kinds)
    return sum(widths) or 1


@dataclass(frozen=True)
class Table:
    """At least one partition, in row order, each with the columns of `schema`."""

    schema: pa.Schema
    parts: Sequence[Partition]
    expected: Estimate | None = field(default=None, kw_only=True)

    @property
    def estimate(self) -> Estimate:
        """`expected`, or else what the partitions say."""
        return self.expected or Estimate.of(self.rows)

    @property
    def is_persisted(self) -> bool:
        """Whether the workers hold all of its rows, so that reading them computes nothing."""
        return type(self) is Table and all(
            isinstance(part.source, Task) and part.row_filter is None for part in self.parts
        )

    @property
    def rows(self) -> int:
        """The number of rows, before any `Partition.row_filter`."""
        return sum(part.rows for part in self.parts)

    @property
    def nbytes(self) -> int:
        """About how large it is when decoded."""
        return sum(part.nbytes for part in self.parts)

    def task(
        self,
        executor: Executor,
        name: str,
        part: Partition,
        function: Callable[..., Any],
        columns: Sequence[str],
        *inputs: Task,
    ) -> Task:
        """One task that loads `columns` of a partition and calls `function(frame, *inputs)`."""
        wanted = list(dict.fromkeys([*columns, ROW] if part.row_filter else columns))
        stored = pa.schema([self.schema.field(n) for n in wanted if n != ROW or self._stores_rows])
        load = partial(_load, stored, list(columns), part.first_row, part.row_filter, function)
        if isinstance(part.source, Task):
            return executor.task(name, partial(load, None), part.source, *inputs)
        return executor.task(name, partial(load, part.source), *inputs)

    def map(
        self,
        executor: Executor,
        name: str,
        function: Callable[..., Any],
        columns: Sequence[str],
        *inputs: Task,
    ) -> list[Task]:
        """`task` for each partition."""
        return [self.task(executor, name, part, function, columns, *inputs) for part in self.parts]

    def cached(self, executor: Executor, label: str) -> "Table":
        """Decodes, and keeps on the workers, as many partitions as `executor.cache_size` allows.

        The others are read again in each pass, and so need no host memory. A small share is not
        kept at all: it would save little, and crowd out what is dearer to make again.
        """
        room, tasks = executor.cache_size, {}
        if room < _LEAST_SHARE_KEPT * self.nbytes:
            return self
        for i, part in enumerate(self.parts):
            if not isinstance(part.source, Task) and part.nbytes <= room:
                room -= part.nbytes
                whole = dataclasses.replace(part, row_filter=None)
                tasks[i] = self.task(executor, "read", whole, to_held, self.schema.names)
        parts = list(self.parts)
        for i, held in zip(tasks, executor.persist(list(tasks.values()), label), strict=True):
            parts[i] = dataclasses.replace(parts[i], source=held)
        return Table(self.schema, parts)

    def to_arrow(self, executor: Executor) -> pa.Table:
        """All rows, in this process."""
        tasks = self.map(executor, "collect", Frame.to_arrow, self.schema.names)
        return pa.concat_tables(executor.compute(tasks, "Collecting"))

    def to_ddf(self, executor: Executor) -> Any:
        """The partitions as a dask-cudf collection on the GPU, or a Dask one on the CPU."""
        import dask.dataframe as dd

        empty = executor.task("meta", partial(_empty_native, self.schema))
        (meta,) = executor.compute([empty], "Describing")
        tasks = self.map(executor, "partition", _to_native, self.schema.names)
        return dd.from_delayed(list(map(executor.plain, tasks)), meta=meta, verify_meta=False)

    @property
    def _stores_rows(self) -> bool:
        return bool(self.schema.get_field_index(ROW) >= 0)


def held_frame(backend: Backend, held: Any, schema: pa.Schema) -> Frame:
    """Those columns of what a partition's task has given."""
    if isinstance(held, Tables):
        return held[ROWS].select(schema.names)
    return (
        held.select(schema.names) if isinstance(held, Frame) else backend.from_native(held, schema)
    )


def to_held(frame: Frame, *_: None) -> Any:
    """The function of a task that a partition's `source` can be. It ignores `Executor.after`.

    Dask's own stores spill the backend's own frames best.
    """
    return frame if has_any_store() else _to_native(frame)


def _to_native(frame: Frame) -> Any:
    return frame.backend.to_native(frame)


def _empty_native(schema: pa.Schema, backend: Backend) -> Any:
    return backend.to_native(backend.frame(schema.empty_table()))


def _load(
    stored: pa.Schema,
    columns: list[str],
    first_row: int,
    keep: Callable[[Frame], Frame] | None,
    function: Callable[..., Any],
    reader: Reader | None,
    backend: Backend,
    *inputs: Any,
) -> Any:
    if reader is None:
        frame, inputs = held_frame(backend, inputs[0], stored), inputs[1:]
    else:
        with phase("load"):
            frame = reader(backend, stored.names)
    if (keep or ROW in columns) and ROW not in frame.columns:
        frame = frame.assign({ROW: backend.arange(first_row, frame.rows)})
    return function((keep(frame) if keep else frame).select(columns), *inputs)

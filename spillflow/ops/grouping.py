"""One row for each key of a table, in key order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from spillflow.backend import Column, Frame, get_backend
from spillflow.backend.rows import (
    POSITION,
    exact_keys,
    from_exact_keys,
    run_numbers,
    run_offsets,
    run_starts,
)
from spillflow.engine import Table
from spillflow.engine.derived import collect, persist
from spillflow.engine.ordering import Order, range_partition, sort_order
from spillflow.expr.casts import convert
from spillflow.ops import partial_aggregates
from spillflow.ops.base import Job
from spillflow.ops.schema import ColumnSchema

_FLOAT = pa.float64()
_GROUP = "group"


@dataclass(frozen=True)
class GroupAggregation:
    """How rows become groups.

    `prepare` turns a partition into the columns that `keys`, `within` and `results` name. Each
    result is a statistic of one column; `list`, `first` and `last` follow the order `within`, and
    then the table's. `present` turns the keys and results into the output.
    """

    prepare: Callable[[Frame], Frame]
    keys: list[str]
    results: Mapping[str, tuple[str, str]]
    present: Callable[[Frame], Frame]
    within: Order = field(default_factory=dict)

    def schema(self, columns: pa.Schema) -> pa.Schema:
        """The output's columns, given the input's."""
        empty = get_backend("cpu").frame(columns.empty_table())
        return self._finish(self._key_types(empty), self._reduce(empty), fill=False).schema

    def run(self, table: Table, job: Job) -> Table:
        """Partitions are summarized where they lie if that can be; otherwise their rows move."""
        executor = job.executor
        columns = pa.schema([table.schema.field(name) for name in job.reads])
        empty = get_backend("cpu").frame(columns.empty_table())
        schema = self._reduce(empty).schema
        pieces = persist(
            executor, schema, table.map(executor, "group", self._reduce, job.reads), "Grouping"
        )
        size = pieces.nbytes
        count = max(1, min(-(-size // executor.part_size), pieces.rows)) if self.keys else 1
        order = {name: False for name in schema.names if name.startswith("key ")}
        finish = partial(self._finish, self._key_types(empty))
        if count == 1:
            groups = [collect(executor, "merge", pieces, finish)]
        else:
            groups = range_partition(executor, pieces, schema.names, order, count, finish)
        return persist(executor, job.adds, groups, "Merging groups")

    @property
    def _is_mergeable(self) -> bool:
        return all(which in partial_aggregates.MERGEABLE for which, _ in self.results.values())

    def _key_types(self, empty: Frame) -> list[pa.DataType]:
        prepared = self.prepare(empty)
        return [prepared[name].type for name in self.keys]

    def _reduce(self, frame: Frame) -> Frame:
        frame = self.prepare(frame)
        keys = {
            f"key {i}.{j}": part
            for i, name in enumerate(self.keys)
            for j, part in enumerate(exact_keys(frame[name]))
        } or {"key none": frame.backend.full(0, frame.rows, pa.int8())}
        if self._is_mergeable:
            return self._summarize(Frame(frame.backend, keys), frame)
        needed = dict.fromkeys([*self.within, *(name for _, name in self.results.values())])
        return Frame(frame.backend, keys | {f"value {name}": frame[name] for name in needed})

    def _summarize(self, keys: Frame, values: Frame) -> Frame:
        wanted: dict[str, list[str]] = {}
        for which, name in self.results.values():
            if which in partial_aggregates.MERGEABLE:
                wanted.setdefault(name, []).append(which)
        return partial_aggregates.summarize(
            keys, {name: (values[name], wanted[name]) for name in wanted}
        )

    def _finish(self, kinds: list[pa.DataType], frame: Frame, fill: bool = True) -> Frame:
        order = {name: False for name in frame.names if name.startswith("key ")}
        if self._is_mergeable:
            groups = partial_aggregates.merge([frame])
            groups = groups.take(sort_order(groups, order))
            results = {
                k: partial_aggregates.statistic(groups, n, w) for k, (w, n) in self.results.items()
            }
        else:
            within = {f"value {name}": down for name, down in self.within.items()}
            groups, results = self._of_rows(
                frame.take(sort_order(frame, order | within)), list(order)
            )
        for i, (name, kind) in enumerate(zip(self.keys, kinds, strict=True)):
            parts = [groups[key] for key in order if key.startswith(f"key {i}.")]
            results[name] = from_exact_keys(parts, kind)
        if fill and not self.keys and not groups.rows:
            return self.present(self._of_nothing(Frame(frame.backend, results, 0)))
        return self.present(Frame(frame.backend, results, groups.rows))

    def _of_nothing(self, empty: Frame) -> Frame:
        """Without keys there is one group, even of no rows."""
        counts = {
            name for name, (which, _) in self.results.items() if which in ("count", "nunique")
        }
        columns = {
            name: empty.backend.full(0 if name in counts else None, 1, column.type)
            for name, column in empty.columns.items()
        }
        return Frame(empty.backend, columns, 1)

    def _of_rows(self, rows: Frame, keys: list[str]) -> tuple[Frame, dict[str, Column]]:
        """The keys and results of sorted rows."""
        begins = run_starts([rows[name] for name in keys])
        group = run_numbers(begins)
        values = Frame(
            rows.backend,
            {n.removeprefix("value "): c for n, c in rows.columns.items() if n not in keys},
            rows.rows,
        )
        summary = self._summarize(Frame(rows.backend, {_GROUP: group}), values)
        summary = summary.take(rows.backend.sort_order([summary[_GROUP]]))
        sizes = summary[partial_aggregates.SIZE].cast(POSITION)
        results = {
            label: partial_aggregates.statistic(summary, name, which)
            if which in partial_aggregates.MERGEABLE
            else _of_sorted(which, values[name], group, sizes)
            for label, (which, name) in self.results.items()
        }
        return rows.select(keys).filter(begins), results


def _of_sorted(which: str, values: Column, group: Column, sizes: Column) -> Column:
    backend, starts = values.backend, run_offsets(sizes)
    if which == "list":
        return backend.lists(sizes, values)
    lasts = starts.arithmetic("+", sizes).arithmetic("-", 1)
    if which in ("first", "last"):
        return values.take(starts if which == "first" else lasts)

    def count(flags: Column) -> Column:
        ones = flags.cast(POSITION)
        running = ones.cumulative_sum()
        return running.take(lasts).arithmetic("-", running.arithmetic("-", ones).take(starts))

    values = values.take(backend.sort_order([group, *exact_keys(values)]))
    if which == "nunique":
        return count(run_starts([group, *exact_keys(values)]) & values.is_valid()).cast(pa.int64())
    valid = count(values.is_valid())
    valid = valid.where(valid.compare(">", 0))
    low, high = (
        convert(values.take(starts.arithmetic("+", place.arithmetic("//", 2))), _FLOAT)
        for place in (valid.arithmetic("-", 1), valid)
    )
    return low.arithmetic("/", 2).arithmetic("+", high.arithmetic("/", 2))


def require_suitable(which: str, column: ColumnSchema) -> None:
    """Raises unless that statistic can be taken of the column."""
    if which not in ("count", "list", "first", "last"):
        column.require_flat()
    if which in ("sum", "mean", "std", "var", "median"):
        column.require_numbers()

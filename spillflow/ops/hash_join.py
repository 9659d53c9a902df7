"""Joining a table with another: by sending the other to every worker, or by shuffling both."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from spillflow import expr
from spillflow.backend import Backend, Column, Frame, Lookup
from spillflow.backend.rows import POSITION, exact_keys, repeat_rows, run_offsets, run_starts
from spillflow.core.errors import InputError
from spillflow.engine import Executor, Table
from spillflow.engine.derived import MappedTable, PersistedTable, collect, with_row_numbers
from spillflow.engine.ordering import ORIGIN, hash_partition, restore_order
from spillflow.engine.state import Tables
from spillflow.expr import decimals
from spillflow.expr.casts import convert, try_convert
from spillflow.expr.types import is_exact
from spillflow.ops.base import Job
from spillflow.ops.rows import distinct_rows
from spillflow.ops.vocabulary import as_key


@dataclass(frozen=True)
class _Index:
    """For each distinct key, the run of `order` that holds its rows."""

    lookup: Lookup
    order: Column
    starts: Column
    counts: Column

    @classmethod
    def of(cls, keys: Sequence[Column]) -> "_Index":
        backend = keys[0].backend
        order = backend.sort_order(keys)
        keys = backend.take(keys, order)
        begins = run_starts(keys)
        starts = backend.arange(0, len(order)).cast(POSITION).filter(begins)
        stops = backend.concat_columns([starts, backend.full(len(order), 1, POSITION)])
        counts = stops.slice(1, len(stops)).arithmetic("-", starts)
        index = cls(
            backend.lookup(backend.filter(keys, begins)), order, run_offsets(counts), counts
        )
        backend.synchronize()
        return index


def prefetch_build_side(
    executor: Executor,
    right: Table,
    columns: Iterable[str],
    not_null: Sequence[str] = (),
    where: str | None = None,
) -> PersistedTable:
    """Begins to read those columns of the right table's rows that can match."""
    names = list(dict.fromkeys(columns))
    condition = expr.parse(where) if where else None
    tested = condition.columns(right.schema.names) if condition else ()
    choose = partial(_choose, names, not_null, condition.mask if condition else None)
    chosen = right.map(executor, "read", choose, list(dict.fromkeys([*names, *tested])))
    return PersistedTable(executor, pa.schema([right.schema.field(name) for name in names]), chosen)


def _choose(
    names: list[str], not_null: Sequence[str], mask: Callable[[Frame], Column] | None, frame: Frame
) -> Frame:
    frame = frame.select(names).filter(mask(frame)) if mask else frame
    for name in not_null:
        frame = frame.filter(frame[name].is_valid()) if frame[name].null_count else frame
    return frame


def _in_key_type(key: Column, kind: pa.DataType) -> list[Column]:
    """A float comes with whether it is a rounded whole number, which no real float is equal to."""
    converted = convert(key, kind)
    if not pa.types.is_floating(kind):
        return [converted]
    if not is_exact(key.type):
        return [converted, key.backend.full(False, len(key), pa.bool_())]
    whole = decimals.rounded(key, 0, "trunc") if pa.types.is_decimal(key.type) else key
    is_whole = convert(whole, key.type).compare("==", key)
    converted = convert(whole, kind).where(is_whole, converted)
    large = converted.function("abs").compare(">=", 2**24 if kind == pa.float32() else 2**53)
    kept = is_whole & try_convert(converted, whole.type).compare("==", whole).fill_null(False)
    return [converted, (large & ~kept).fill_null(False)]


@dataclass(frozen=True)
class HashJoin:
    """A join. Rows keep the left table's order, and one row's matches keep the right table's.

    `adds` gives the right column behind each new one. `sql_keys` says that null matches nothing,
    where otherwise null and NaN match each other.
    """

    how: str
    left_on: Sequence[str]
    right_on: Sequence[str]
    key_types: Sequence[pa.DataType]
    adds: Mapping[str, str]
    sql_keys: bool = True
    distinct_by: Sequence[str] = ()
    one_to_one: bool = False

    def run(self, left: Table, chosen: PersistedTable, job: Job, limit: int | None) -> Table:
        """`chosen` is what `prefetch_build_side` gives of the right table."""
        executor, right = job.executor, chosen.table("Reading the other table")
        limit = executor.part_size if limit is None else limit
        if right.nbytes <= limit:
            side = executor.start([collect(executor, "broadcast", right, self._side)])
            return MappedTable(
                job.schema,
                left.parts,
                left,
                self._match,
                job.reads,
                list(self.adds),
                lambda _: side,
            )

        count = max(len(left.parts), min(right.rows, -(-right.nbytes // executor.part_size)))
        schema = with_row_numbers(job.schema)
        columns = list(dict.fromkeys([*job.reads, *with_row_numbers(job.carried).names]))
        lefts = hash_partition(executor, left, columns, partial(self._keys, self.left_on), count)
        names = right.schema.names
        rights = hash_partition(executor, right, names, partial(self._keys, self.right_on), count)
        match = partial(self._match_group, [*schema.names, ORIGIN])
        joined = [executor.task("join", match, *pair) for pair in zip(lefts, rights, strict=True)]
        return restore_order(executor, joined, len(left.parts), schema, "Joining")

    def _keys(self, names: Sequence[str], frame: Frame) -> list[Column]:
        pairs = zip(names, self.key_types, strict=True)
        columns = [column for name, kind in pairs for column in _in_key_type(frame[name], kind)]
        if self.sql_keys:
            return [key for column in columns for key in exact_keys(column)]
        return [as_key(column) for column in columns]

    def _side(self, rows: Frame) -> Tables:
        return Tables({"rows": distinct_rows(rows, self.distinct_by) if self.distinct_by else rows})

    def _match_group(self, columns: list[str], _: Backend, left: Frame, right: Frame) -> Frame:
        return self._match(left, columns, self._side(right))

    def _match(self, frame: Frame, columns: Sequence[str], side: Tables) -> Frame:
        right = side["rows"]
        if right.rows:
            index = side.derived("index", lambda: _Index.of(self._keys(self.right_on, right)))
            found = index.lookup.find(self._keys(self.left_on, frame))
        else:
            index, found = None, frame.backend.full(-1, frame.rows, POSITION)
        matched = found.compare(">=", 0)
        result = frame.select(name for name in columns if name not in self.adds)
        if self.how != "left":
            wanted = ~matched if self.how == "anti" else matched
            result, found = result.filter(wanted), found.filter(wanted)
        if self.how in ("semi", "anti"):
            return result
        if index is not None:
            places = index.starts.take(found)
            if len(index.counts) < right.rows:
                owners, copies = repeat_rows(index.counts.take(found).fill_null(1))
                self._allow_growth(result.rows, len(owners))
                result, places = result.take(owners), places.take(owners).arithmetic("+", copies)
            found = index.order.take(places)
        added = {name: right[source] for name, source in self.adds.items() if name in columns}
        return result.assign(Frame(frame.backend, added, right.rows).take(found).columns)

    def _allow_growth(self, before: int, after: int) -> None:
        if self.one_to_one and after > before:
            raise InputError(
                f"The other table repeats values of {', '.join(self.right_on)}, so the join has "
                "more rows than the branch that it is added to. Make that table's keys unique, or "
                "start both branches from the join."
            )

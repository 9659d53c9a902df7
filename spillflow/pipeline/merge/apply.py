"""A merge as tables to write: the inserts, the files that hold changed keys, and the deletions."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.engine import ROW, Executor, Table, Task
from spillflow.engine.derived import MappedTable, persist
from spillflow.engine.exchange import TARGET, exchange
from spillflow.engine.ordering import restore_order
from spillflow.engine.reduce import PartialResults, piece
from spillflow.pipeline.merge.match import Changes
from spillflow.pipeline.merge.resolve import DROP, edited, resolve, winners
from spillflow.pipeline.published import PublishedRows
from spillflow.sinks.keys import VALID_TO, MergeKeys
from spillflow.sinks.manifest import FileRecord

_INSERTS, _EDITS, _DELETIONS = range(3)


@dataclass(frozen=True)
class Merged:
    """`rewritten` takes the place of the files `touched`. `counts` are by what befell a row."""

    inserts: Table
    touched: Sequence[FileRecord]
    rewritten: Table | None
    deletions: Table | None
    counts: Counter[str]


def one_row_a_key(keys: MergeKeys, rows: Table, executor: Executor) -> Table:
    """The winners among these rows, with `DELETES`, for an output that matches keys itself."""
    changes = Changes(keys, rows, executor)
    buckets = changes.in_buckets(changes.bucket_count())
    best = [executor.task("resolve", partial(_winners, keys), each) for each in buckets]
    return restore_order(executor, best, len(changes.table.parts), changes.table.schema, "Matching")


def merge(
    keys: MergeKeys,
    rows: Table,
    executor: Executor,
    published: PublishedRows,
    deleted: Table | None,
    touch_all: bool,
) -> Merged:
    """`deleted` are the `deletions` of the last merge. With `touch_all`, no file stays as it is."""
    changes, files = Changes(keys, rows, executor), published.files
    old = None
    if files and changes.table.rows:
        names = [*keys.ranking, *[VALID_TO] * keys.keeps_history]
        old = published.read(files, executor, names, changes.key_ranges())
    count = changes.bucket_count(deleted, None if changes.has_few_keys else old)
    sides = [
        changes.beside(table, numbered, count)
        for table, numbered in ((old, True), (deleted, False))
        if table is not None
    ]
    decide = partial(_resolve, keys, old is not None, deleted is not None)
    buckets = zip(changes.in_buckets(count), *sides, strict=True)
    resolved = executor.persist([executor.task("resolve", decide, *b) for b in buckets], "Matching")

    def each(kind: int) -> list[Task]:
        return [executor.task("piece", partial(piece, kind), bucket) for bucket in resolved]

    starts = list(itertools.accumulate((file.rows for file in files), initial=0))
    tallies = [executor.task("tally", partial(_tally, starts), edits) for edits in each(_EDITS)]
    found, counts = zip(*executor.compute(tallies, ""), strict=True)
    touched = range(len(files)) if touch_all else sorted(set().union(*found))
    parts = len(changes.table.parts)
    inserts = restore_order(executor, each(_INSERTS), parts, published.schema, "")
    deletions = None
    if keys.order_by is not None and (keys.delete_when is not None or deleted is not None):
        schema = pa.schema(map(rows.schema.field, keys.ranking))
        deletions = persist(executor, schema, each(_DELETIONS), "")
    rewritten = None
    if touched:
        few = changes.table.nbytes <= executor.part_size
        rewritten = _rewritten(published, starts, touched, each(_EDITS), few, executor)
    return Merged(
        inserts,
        [files[index] for index in touched],
        rewritten,
        deletions,
        sum(counts, Counter(inserted=inserts.rows)),
    )


def _rewritten(
    published: PublishedRows,
    starts: Sequence[int],
    touched: Sequence[int],
    edits: Sequence[Task],
    few: bool,
    executor: Executor,
) -> Table:
    """Only these files are read, so each row's number falls by the rows of those left out.

    If the edits are `few`, each task takes its own from all of them, which saves an exchange.
    """
    files = [published.files[index] for index in touched]
    table = published.read(files, executor)
    own_starts = itertools.accumulate((file.rows for file in files), initial=0)
    old_starts = [starts[index] for index in touched]
    shifts = [new - old for old, new in zip(old_starts, own_starts, strict=False)]
    first_rows = [part.first_row for part in table.parts]
    aim = partial(_aim, old_starts, shifts, first_rows)
    routed = [executor.task("route", aim, each) for each in edits]
    if few:
        arrived = executor.persist(exchange(executor, routed, 1, _by_row), "") * len(first_rows)
    else:
        arrived = exchange(executor, routed, len(first_rows), _by_row)
    by_row = dict(zip(first_rows, arrived, strict=True))
    return MappedTable(
        table.schema, table.parts, table, _edit, [ROW], inputs=lambda part: [by_row[part.first_row]]
    )


def _winners(keys: MergeKeys, _: Backend, new: Frame) -> Frame:
    return winners(keys, new)


def _resolve(
    keys: MergeKeys, has_old: bool, has_deleted: bool, _: Backend, new: Frame, *others: Frame
) -> PartialResults:
    old, deleted = others[0] if has_old else None, others[-1] if has_deleted else None
    return PartialResults(resolve(keys, new, old, deleted))


def _span_of(starts: Sequence[int], rows: Column) -> Column:
    """Which of the spans that begin at `starts` each row's number lies in."""
    edges = rows.backend.column(pa.array(starts, pa.int64()))
    return rows.backend.numbers.count_up_to(edges, rows).arithmetic("-", 1)


def _tally(starts: Sequence[int], backend: Backend, edits: Frame) -> tuple[set[int], Counter[str]]:
    if not edits.rows:
        return set(), Counter()
    ((files, _),) = backend.count_each([_span_of(starts, edits[ROW])])
    dropped = edits[DROP].sum()
    return set(files.to_list()), Counter(updated=edits.rows - dropped, deleted=dropped)


def _aim(
    starts: Sequence[int],
    shifts: Sequence[int],
    first_rows: Sequence[int],
    backend: Backend,
    edits: Frame,
) -> Frame:
    by = backend.column(pa.array(shifts, pa.int64())).take(_span_of(starts, edits[ROW]))
    rows = edits[ROW].arithmetic("+", by)
    return edits.assign({ROW: rows, TARGET: _span_of(first_rows, rows)})


def _by_row(edits: Frame) -> Frame:
    return edits.take(edits.backend.sort_order([edits[ROW]]))


def _edit(frame: Frame, _: Sequence[str], edits: Frame) -> Frame:
    first, last = frame[ROW].min_max()
    ends = frame.backend.column(pa.array([first - 1, last], pa.int64()))
    start, stop = frame.backend.numbers.count_up_to(edits[ROW], ends).to_list()
    return edited(frame, edits.slice(start, stop))

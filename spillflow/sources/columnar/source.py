"""One table from many columnar files: its schema, its size and its partitions."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spillflow.backend import Backend, get_backend
from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError
from spillflow.core.threads import thread_map_if_slow
from spillflow.core.urls import display_path, is_url
from spillflow.sources import schema as schemas
from spillflow.sources.base import FileSource, OpenedSource, Predicate, project
from spillflow.sources.cardinality import SAMPLE_ROWS, estimate_distinct
from spillflow.sources.columnar.cache import cached
from spillflow.sources.columnar.columns import (
    offered_types,
    renamed_inside,
    stored_names,
    stored_types,
)
from spillflow.sources.columnar.format import ColumnarFormat, FileLayout, Footer, Fragment, RowGroup
from spillflow.sources.columnar.reader import ColumnarReader, FragmentBatch
from spillflow.sources.columnar.sizes import SizeEstimator, sample_widths
from spillflow.sources.files import SourceFile, TableSnapshot, wrap_read_errors
from spillflow.sources.hive import HivePartitioning
from spillflow.sources.packing import even_ranges, pack
from spillflow.sources.prior_inference import PriorInference
from spillflow.sources.pruning import log_rules_out, may_match, rules_out
from spillflow.sources.snapshots import as_stored, entry_of, live_rows
from spillflow.sources.types import canonical, widen

if TYPE_CHECKING:
    from spillflow.engine import Executor

_INDEX_TASKS = 64
_FILES_PER_PART = 1024
_MOST_PART_ROWS = 2**30
_USUAL_EXPANSION = 4
_NO_COLUMNS = FileLayout(pa.schema([]))


@dataclass(frozen=True)
class _SizedFragment:
    """A piece of the file at `index`, the number of its first row, and its decoded size."""

    index: int
    piece: Fragment
    first_row: int
    nbytes: float


class ColumnarSource(FileSource):
    """Files whose footers give their types.

    Where a table's log has counted a file's rows, its footer is read only once the file is.
    """

    provisional = False

    def __init__(
        self,
        source: SourceConfig,
        files: Sequence[SourceFile],
        previous: pa.Schema | None,
        prior: PriorInference,
        folders: HivePartitioning,
        format: ColumnarFormat,
    ) -> None:
        self.source, self.files, self.format, self._format = source, files, format.name, format
        self._prior, self._folders = prior, folders
        self._layouts: dict[tuple[FileLayout, int], FileLayout] = {}
        logged = list(map(self._footer_from_log, files))
        self._unread = {i for i, each in enumerate(logged) if each and files[i].size}
        unlogged = [file for file, each in zip(files, logged, strict=True) if each is None]
        stored = iter(thread_map_if_slow(self._footer, unlogged))
        self._footers = [each or next(stored) for each in logged]
        first_paths: dict[FileLayout, str] = {}
        for file, footer in zip(files, self._footers, strict=True):
            first_paths.setdefault(footer.layout, file.path)
        self._types = {layout: stored_types(layout, path) for layout, path in first_paths.items()}
        self._settle_schema(first_paths, previous)
        self._folder_values = self._folders.values(self.schema)
        self._sampled_widths = self._sample_widths(set(range(len(files))) - self._unread)
        counts = [
            live_rows(file, 0, footer.rows)
            for file, footer in zip(files, self._footers, strict=True)
            if footer.rows is not None
        ]
        self.rows = sum(counts) if len(counts) == len(files) else None
        weigh = SizeEstimator(self.schema, self._sampled_widths)
        self.decoded_bytes = sum(
            file.size * _USUAL_EXPANSION
            if footer.groups is None
            else max(weigh(footer.total), file.size * (index in self._unread))
            for index, (file, footer) in enumerate(zip(files, self._footers, strict=True))
        )

    def _footer(self, file: SourceFile) -> Footer:
        with wrap_read_errors(file.path, self._format.title):
            footer = cached(file, (self.format, "footer"), partial(self._format.footer, file))
        layout = footer.layout
        if layout.index is not None and (file.log_entry or not self._prior.allows(layout.index)):
            layout = dataclasses.replace(layout, index=None)
        if (entry := entry_of(file)) is not None:
            if None not in (entry.rows, footer.rows) and entry.rows != footer.rows:
                raise InputError(
                    f"{display_path(file.path)} has {footer.rows:,} rows, but the log of its table "
                    f"says {entry.rows:,}. Something other than that table's writers changed it."
                )
            layout = self._in_table(layout, entry.snapshot)
        return footer if layout is footer.layout else dataclasses.replace(footer, layout=layout)

    def _in_table(self, layout: FileLayout, table: TableSnapshot) -> FileLayout:
        """Files share the result, which makes it quick to look up."""
        if (found := self._layouts.get(key := (layout, id(table)))) is None:
            columns = table.partition_columns
            found = dataclasses.replace(layout, table=table.schema, partition_columns=columns)
            self._layouts[key] = found
        return found

    def _footer_from_log(self, file: SourceFile) -> Footer | None:
        """One that is good for counting rows, and has none of the file's own columns."""
        if (entry := entry_of(file)) is None or entry.rows is None:
            return None
        layout = self._in_table(_NO_COLUMNS, entry.snapshot)
        return Footer(layout, entry.rows, [RowGroup(entry.rows)] if entry.rows else [])

    def _read_footers(self, indices: Iterable[int]) -> list[int]:
        """Of these files, those for which only their table's log has spoken so far."""
        unread = sorted(self._unread.intersection(indices))
        footers = thread_map_if_slow(self._footer, [self.files[index] for index in unread])
        for index, footer in zip(unread, footers, strict=True):
            if footer.layout not in self._types:
                self._types[footer.layout] = stored_types(footer.layout, self.files[index].path)
            self._footers[index] = footer
        self._unread.difference_update(unread)
        return unread

    def _settle_schema(self, paths: Mapping[FileLayout, str], previous: pa.Schema | None) -> None:
        stored = [
            (path, offered_types(layout, self._types[layout], path))
            for layout, path in paths.items()
        ]
        in_files = dict.fromkeys(name for _, types in stored for name in types)
        in_folders = [name for name in self._folders.names if name not in in_files]
        names = [*in_files, *in_folders]
        schemas.require_declared_columns(self.source, names, previous)
        declared = schemas.declared_types(self.source, names)
        absent = schemas.absent_columns(self.source, stored)
        types, widened = schemas.unify(stored, declared)
        for name, published in self._prior.types.items():
            if (
                name in types
                and name not in declared
                and widen(published, types[name]) == published
            ):
                types[name] = published
        from_folders, guessed = self._folders.types(in_folders, declared, previous)
        self.schema, changed = schemas.evolve_schema(self.source, types | from_folders, previous)
        tables = (entry.snapshot for entry in map(entry_of, self.files) if entry)
        logs = {f"{display_path(each.root)}: {each.title}": None for each in tables}
        self.guesses = [*logs, *widened, *absent, *guessed, *changed]

    def _sample_widths(self, indices: Iterable[int]) -> dict[str, float]:
        files = [(self.files[index], self._footers[index]) for index in sorted(indices)]
        return sample_widths(self._format, self.schema, files, self._types)

    def distinct_values(self, column: str) -> int | None:
        if not (rows := self.rows):
            return None
        if column in self._folders.names:
            return len({each.get(column) for each in self._folder_values})

        def estimate() -> int:
            return estimate_distinct(self._head(SAMPLE_ROWS, [column])[column], rows)

        return cached(self.files[0], (self.format, "distinct", column, rows), estimate)

    def head(self, rows: int) -> pa.Table:
        return self._head(rows, self.schema.names)

    def _head(self, rows: int, columns: Sequence[str]) -> pa.Table:
        stretches: list[_SizedFragment] = []
        most = rows
        for index, file in enumerate(self.files):
            if not rows:
                break
            self._read_footers([index])
            groups = self._footers[index].groups
            with wrap_read_errors(file.path, self._format.title):
                groups = self._format.groups(file, rows) if groups is None else groups
            stored = sum(group.rows for group in groups)
            deleted = stored - live_rows(file, 0, stored)
            if count := min(rows + deleted, stored):
                piece = self._fragment(index, range(len(groups)), 0, 0, count, False)
                stretches.append(_SizedFragment(index, piece, 0, 0))
                rows -= min(rows, piece.live_rows)
        reader = self._reader(project(self.schema, columns), stretches, {})
        return reader(get_backend("cpu"), columns).slice(0, most).to_arrow()

    def _fragment(
        self, index: int, groups: range, start: int, skip: int, rows: int, whole: bool
    ) -> Fragment:
        file, entry = self.files[index], entry_of(self.files[index])
        implied = self._folder_values[index], self._footers[index].labels
        live = None
        if entry is not None and entry.live is not None:
            live = pa.concat_arrays([entry.live.slice(start, rows)])  # not all of its buffer
        return Fragment(as_stored(file), groups, start, skip, rows, whole, *implied, live)

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        from spillflow.engine import Partition, Table

        schema = project(self.schema, columns)
        most = executor.partition_size(self.source.part_size, self.decoded_bytes)
        indices = range(len(self.files))
        skipped = {
            index
            for index in (indices if predicates else ())
            if log_rules_out(self.files[index], self._folder_values[index], self.schema, predicates)
        }
        self._sampled_widths |= self._sample_widths(self._read_footers(set(indices) - skipped))
        groups = self._all_groups(executor)
        stored_rows = (sum(group.rows for group in own) for own in groups)
        file_rows = list(map(live_rows, self.files, itertools.repeat(0), stored_rows))
        wanted = partial(self._wanted_groups, groups, predicates, skipped)
        kept = thread_map_if_slow(wanted, indices) if predicates else list(map(wanted, indices))
        weigh = SizeEstimator(schema, self._sampled_widths)

        # The rows of a partition are numbered consecutively, so none spans pruned rows.
        unbroken: list[list[_SizedFragment]] = []
        next_row = -1
        for index, offset in zip(indices, itertools.accumulate(file_rows, initial=0), strict=False):
            for stretch in self._cut(index, offset, groups[index], kept[index], weigh, most):
                if stretch.first_row != next_row:
                    unbroken.append([])
                unbroken[-1].append(stretch)
                next_row = stretch.first_row + stretch.piece.live_rows

        def load(stretch: _SizedFragment) -> float:
            by_rows = most * stretch.piece.rows / _MOST_PART_ROWS
            return max(stretch.nbytes, most / _FILES_PER_PART, by_rows)

        def size(stretches: Sequence[_SizedFragment]) -> int:
            return math.ceil(sum(stretch.nbytes for stretch in stretches))

        runs: dict[FileLayout, FragmentBatch] = {}
        is_local = not any(is_url(file.path) for file in self.files)
        least = partial(executor.least_parts, part_size=most, quick_to_read=is_local)
        parts = [
            Partition(
                self._reader(schema, stretches, runs),
                stretches[0].first_row,
                sum(stretch.piece.live_rows for stretch in stretches),
                size(stretches),
            )
            for series in unbroken
            for stretches in pack(series, load, most, least(size(series)))
        ]
        empty = Partition(self._reader(schema, [], runs), 0, 0, 0)
        return OpenedSource(
            Table(schema, parts or [empty]), file_rows, self.schema, 0, self.guesses
        )

    def _all_groups(self, executor: Executor) -> list[Sequence[RowGroup]]:
        known = [footer.groups for footer in self._footers if footer.groups is not None]
        if len(known) == len(self.files):
            return known
        batches = pack(self.files, lambda _: 1, math.ceil(len(self.files) / _INDEX_TASKS))
        tasks = [executor.task("index", partial(_groups_of, self._format, b)) for b in batches]
        return list(itertools.chain.from_iterable(executor.compute(tasks, "Indexing")))

    def _wanted_groups(
        self,
        groups: Sequence[Sequence[RowGroup]],
        predicates: Sequence[Predicate],
        skipped: Collection[int],
        index: int,
    ) -> list[bool]:
        file, layout = self.files[index], self._footers[index].layout
        types, wanted = self._types[layout], [index not in skipped] * len(groups[index])
        names = stored_names(layout) if predicates and any(wanted) else {}
        for predicate in sorted(predicates, key=lambda predicate: predicate.column in types):
            name, kind = predicate.column, self.schema.field(predicate.column).type
            if not any(wanted) or name == layout.index or names.get(name) in layout.julian:
                continue
            if name not in types:
                value = self._folder_values[index].get(name)
                if value is None or rules_out(predicate, kind, value, value):
                    return [False] * len(wanted)
            elif _bounds_apply(types[name], kind) and names[name] not in layout.int96:
                with wrap_read_errors(file.path, self._format.title):
                    read = partial(self._format.bounds, file, names[name])
                    bounds = cached(file, (self.format, "bounds", names[name]), read)
                for number, may in enumerate(may_match(predicate, kind, bounds or ())):
                    wanted[number] &= may
        return wanted

    def _cut(
        self,
        index: int,
        offset: int,
        groups: Sequence[RowGroup],
        wanted: Sequence[bool],
        weigh: SizeEstimator,
        most: int,
    ) -> Iterator[_SizedFragment]:
        """The file whole if it fits a partition, and otherwise in even pieces."""
        starts = list(itertools.accumulate((group.rows for group in groups), initial=0))
        sizes = list(map(weigh, groups))
        if all(wanted) and sum(sizes) <= most and 0 < starts[-1] <= _MOST_PART_ROWS:
            piece = self._fragment(index, range(len(groups)), 0, 0, starts[-1], True)
            if piece.live_rows:
                yield _SizedFragment(index, piece, offset, sum(sizes))
            return
        for keep, numbers in itertools.groupby(range(len(groups)), wanted.__getitem__):
            for run in pack(list(numbers), sizes.__getitem__, most) if keep else ():
                span = range(run[0], run[-1] + 1)
                start, nbytes = starts[span.start], sum(sizes[span.start : span.stop])
                rows = starts[span.stop] - start
                count = max(math.ceil(nbytes / most), math.ceil(rows / _MOST_PART_ROWS))
                for cut in even_ranges(rows, count):
                    first, whole = start + cut.start, len(cut) == rows
                    piece = self._fragment(index, span, first, cut.start, len(cut), whole)
                    if piece.live is None or piece.live_rows:
                        number = offset + live_rows(self.files[index], 0, first)
                        yield _SizedFragment(index, piece, number, nbytes * len(cut) / rows)

    def _reader(
        self,
        schema: pa.Schema,
        stretches: Sequence[_SizedFragment],
        blanks: dict[FileLayout, FragmentBatch],
    ) -> ColumnarReader:
        """`blanks` keeps each layout's run without pieces, for the next call with this schema."""

        def joins(stretch: _SizedFragment) -> tuple[FileLayout, Any]:
            alone = not stretch.piece.whole or is_url(stretch.piece.file.path)
            return self._footers[stretch.index].layout, id(stretch) if alone else None

        runs = []
        for (layout, _), members in itertools.groupby(stretches, joins):
            if layout not in blanks:
                blanks[layout] = self._blank_run(schema, layout)
            runs.append(dataclasses.replace(blanks[layout], pieces=[s.piece for s in members]))
        return ColumnarReader(self._format, schema, runs)

    def _blank_run(self, schema: pa.Schema, layout: FileLayout) -> FragmentBatch:
        types, host_only = dict(self._types[layout]), dict(layout.host_only)
        names = stored_names(layout)
        int96 = [name for name, own in names.items() if own in layout.int96]
        for name, kind in schemas.declared_types(self.source, int96).items():
            if all(map(pa.types.is_timestamp, (types[name], kind))) and kind.unit != "ns":
                types[name] = kind
        for name in int96:
            if types[name] != canonical(layout.schema.field(names[name]).type):
                host_only[names[name]] = "int96 times in units above nanoseconds"
        names = {name: names[name] for name in schema.names if name in types}
        stored = pa.schema([(own, types[name]) for name, own in names.items()])
        stored = schema if stored == schema else stored
        special = layout.int96, layout.julian, layout.index
        return FragmentBatch([], stored, host_only, *special, names, renamed_inside(layout))


def _bounds_apply(stored: pa.DataType, kind: pa.DataType) -> bool:
    integers = pa.types.is_integer(stored) and pa.types.is_integer(kind)
    return bool(integers or (stored == kind and not pa.types.is_nested(kind)))


def _groups_of(
    format: ColumnarFormat, files: Sequence[SourceFile], _: Backend
) -> list[Sequence[RowGroup]]:
    found = []
    for file in files:
        with wrap_read_errors(file.path, format.title):
            found.append(format.groups(file))
    return found

"""One table from many columnar files: its schema, its size and its partitions."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spillflow.backend import Backend, get_backend
from spillflow.config.source import SourceConfig
from spillflow.core.threads import thread_map
from spillflow.core.urls import display_path, is_url
from spillflow.sources import schema as schemas
from spillflow.sources.base import FileSource, OpenedSource, Predicate, project
from spillflow.sources.columnar.columns import offered_types, stored_types
from spillflow.sources.columnar.format import ColumnarFormat, FileLayout, Footer, Fragment, RowGroup
from spillflow.sources.columnar.reader import ColumnarReader, FragmentBatch
from spillflow.sources.files import SourceFile, evenly_spaced, wrap_read_errors
from spillflow.sources.hive import HivePartitioning
from spillflow.sources.packing import even_ranges, pack
from spillflow.sources.prior_inference import PriorInference
from spillflow.sources.pruning import rules_out
from spillflow.sources.types import canonical, fixed_width, widen

if TYPE_CHECKING:
    from spillflow.engine import Executor

_SAMPLED_GROUPS = 8
_SAMPLED_ROWS = 1024
_INDEX_TASKS = 64
_FILES_PER_PART = 512
_MOST_PART_ROWS = 2**30
_USUAL_EXPANSION = 4
_FOLDER_VALUE_BYTES = 16


@dataclass(frozen=True)
class _SizedFragment:
    """A piece of the file at `index`, the number of its first row, and its decoded size."""

    index: int
    piece: Fragment
    first_row: int
    nbytes: float


class ColumnarSource(FileSource):
    """Files whose footers give their types."""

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
        self._footers = thread_map(self._footer, files)
        first_paths: dict[FileLayout, str] = {}
        for file, footer in zip(files, self._footers, strict=True):
            first_paths.setdefault(footer.layout, file.path)
        self._types = {layout: stored_types(layout, path) for layout, path in first_paths.items()}
        self._settle_schema(first_paths, previous)
        self._folder_values = self._folders.values(self.schema)
        self._sampled_widths = self._sample_widths()
        counts = [footer.rows for footer in self._footers if footer.rows is not None]
        self.rows = sum(counts) if len(counts) == len(files) else None
        weigh = _SizeEstimator(self.schema, self._sampled_widths)
        self.decoded_bytes = sum(
            file.size * _USUAL_EXPANSION
            if footer.groups is None
            else sum(map(weigh, footer.groups))
            for file, footer in zip(files, self._footers, strict=True)
        )

    def _footer(self, file: SourceFile) -> Footer:
        if file.log_entry and file.log_entry.path is None:
            footer = Footer(FileLayout(pa.schema([])), 0, [])
        else:
            with wrap_read_errors(file.path, self._format.title):
                footer = self._format.footer(file)
        layout = footer.layout
        if layout.index is not None and (file.log_entry or not self._prior.allows(layout.index)):
            layout = dataclasses.replace(layout, index=None)
        if file.log_entry is not None:
            snapshot = file.log_entry.snapshot
            layout = dataclasses.replace(
                layout, table=snapshot.schema, partition_columns=snapshot.partition_columns
            )
        return dataclasses.replace(footer, layout=layout)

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
        tables = {
            f.log_entry.snapshot.root: f.log_entry.snapshot.version
            for f in self.files
            if f.log_entry
        }
        logs = [
            f"{display_path(root)}: a Delta table, at version {n}" for root, n in tables.items()
        ]
        self.guesses = [*logs, *widened, *absent, *guessed, *changed]

    def _sample_widths(self) -> dict[str, float]:
        """The bytes a row of each variable-width column, which dictionary encoding hides."""
        fields = [field for field in self.schema if fixed_width(field.type) is None]
        groups = [
            (index, number, group.rows)
            for index, footer in enumerate(self._footers if fields else ())
            for number, group in enumerate(footer.groups or ())
            if group.rows
        ]

        def measure(place: tuple[int, int, int]) -> dict[str, float]:
            index, number, rows = place
            file, types = self.files[index], self._types[self._footers[index].layout]
            stored = pa.schema([(f.name, types[f.name]) for f in fields if f.name in types])
            piece = Fragment(
                file, range(number, number + 1), 0, 0, min(rows, _SAMPLED_ROWS), False, {}
            )
            with wrap_read_errors(file.path, self._format.title):
                table = self._format.on_host(piece, stored) if stored.names else pa.table({})
            return {name: table[name].nbytes / piece.rows for name in table.column_names}

        samples = thread_map(measure, evenly_spaced(groups, _SAMPLED_GROUPS))
        found = {f.name: [s[f.name] for s in samples if f.name in s] for f in fields}
        return {name: sum(widths) / len(widths) for name, widths in found.items() if widths}

    def head(self, rows: int) -> pa.Table:
        stretches: list[_SizedFragment] = []
        for index, file in enumerate(self.files):
            if not rows:
                break
            groups = self._footers[index].groups
            with wrap_read_errors(file.path, self._format.title):
                groups = self._format.groups(file, rows) if groups is None else groups
            if count := min(rows, sum(group.rows for group in groups)):
                implied = self._folder_values[index], self._footers[index].labels
                piece = Fragment(file, range(len(groups)), 0, 0, count, False, *implied)
                stretches.append(_SizedFragment(index, piece, 0, 0))
                rows -= count
        reader = self._reader(self.schema, stretches, {})
        return reader(get_backend("cpu"), self.schema.names).to_arrow()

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
        groups = self._all_groups(executor)
        file_rows = [sum(group.rows for group in own) for own in groups]
        wanted = partial(self._wanted_groups, groups, predicates)
        indices = range(len(self.files))
        kept = thread_map(wanted, indices) if predicates else list(map(wanted, indices))
        weigh = _SizeEstimator(schema, self._sampled_widths)

        # The rows of a partition are numbered consecutively, so none spans pruned rows.
        unbroken: list[list[_SizedFragment]] = []
        next_row = -1
        for index, offset in zip(indices, itertools.accumulate(file_rows, initial=0), strict=False):
            for stretch in self._cut(index, offset, groups[index], kept[index], weigh, most):
                if stretch.first_row != next_row:
                    unbroken.append([])
                unbroken[-1].append(stretch)
                next_row = stretch.first_row + stretch.piece.rows

        def load(stretch: _SizedFragment) -> float:
            by_rows = most * stretch.piece.rows / _MOST_PART_ROWS
            return max(stretch.nbytes, most / _FILES_PER_PART, by_rows)

        runs: dict[FileLayout, FragmentBatch] = {}
        parts = [
            Partition(
                self._reader(schema, stretches, runs),
                stretches[0].first_row,
                sum(stretch.piece.rows for stretch in stretches),
                math.ceil(sum(stretch.nbytes for stretch in stretches)),
            )
            for series in unbroken
            for stretches in pack(series, load, most)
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
        self, groups: Sequence[Sequence[RowGroup]], predicates: Sequence[Predicate], index: int
    ) -> list[bool]:
        file, layout = self.files[index], self._footers[index].layout
        types, wanted = self._types[layout], [True] * len(groups[index])
        for predicate in sorted(predicates, key=lambda predicate: predicate.column in types):
            name, kind = predicate.column, self.schema.field(predicate.column).type
            if name == layout.index or name in layout.julian:
                continue
            if name not in types:
                value = self._folder_values[index].get(name)
                if value is None or rules_out(predicate, kind, value, value):
                    return [False] * len(wanted)
            elif _bounds_apply(types[name], kind) and name not in layout.int96:
                with wrap_read_errors(file.path, self._format.title):
                    bounds = self._format.bounds(file, name)
                for number, ends in enumerate(bounds or ()):
                    wanted[number] &= ends is None or not rules_out(predicate, kind, *ends)
        return wanted

    def _cut(
        self,
        index: int,
        offset: int,
        groups: Sequence[RowGroup],
        wanted: Sequence[bool],
        weigh: _SizeEstimator,
        most: int,
    ) -> Iterator[_SizedFragment]:
        """The file whole if it fits a partition, and otherwise in even pieces."""
        file, folders = self.files[index], self._folder_values[index]
        labels = self._footers[index].labels
        starts = list(itertools.accumulate((group.rows for group in groups), initial=0))
        sizes = [weigh(group) for group in groups]
        for keep, numbers in itertools.groupby(range(len(groups)), wanted.__getitem__):
            for run in pack(list(numbers), sizes.__getitem__, most) if keep else ():
                span = range(run[0], run[-1] + 1)
                start, nbytes = starts[span.start], sum(sizes[span.start : span.stop])
                rows = starts[span.stop] - start
                count = max(math.ceil(nbytes / most), math.ceil(rows / _MOST_PART_ROWS))
                for cut in even_ranges(rows, count):
                    first, whole = start + cut.start, len(cut) == rows
                    piece = Fragment(file, span, first, cut.start, len(cut), whole, folders, labels)
                    yield _SizedFragment(index, piece, offset + first, nbytes * len(cut) / rows)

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
        for name, kind in schemas.declared_types(self.source, layout.int96).items():
            flat = name in types and pa.types.is_timestamp(types[name])
            if flat and pa.types.is_timestamp(kind) and kind.unit != "ns":
                types[name] = kind
        for name in set(layout.int96).intersection(types):
            if types[name] != canonical(layout.schema.field(name).type):
                host_only[name] = "int96 times in units above nanoseconds"
        stored = pa.schema([(name, types[name]) for name in schema.names if name in types])
        stored = schema if stored == schema else stored
        return FragmentBatch([], stored, host_only, layout.int96, layout.julian, layout.index)


class _SizeEstimator:
    """Estimates the decoded bytes of a group's share of the columns of `schema`."""

    def __init__(self, schema: pa.Schema, sampled: Mapping[str, float]) -> None:
        widths = {field.name: fixed_width(field.type) for field in schema}
        self._fixed = sum(width or 0 for width in widths.values())
        self._variable = {
            name: sampled.get(name, 0) for name, width in widths.items() if width is None
        }

    def __call__(self, group: RowGroup) -> int:
        variable = sum(
            max(group.sizes.get(name, group.rows * _FOLDER_VALUE_BYTES), group.rows * width)
            for name, width in self._variable.items()
        )
        return max(group.rows, math.ceil(group.rows * self._fixed + variable))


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

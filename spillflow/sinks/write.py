"""Workers write a table as files."""

import io
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import fsspec
import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.backend.notes import task_counts
from spillflow.backend.timing import phase
from spillflow.config.export import Compression
from spillflow.core.errors import InputError
from spillflow.core.urls import is_url
from spillflow.engine import Executor, Table, Task
from spillflow.engine.exchange import pick_pieces, picked
from spillflow.engine.reduce import PartialResults, piece
from spillflow.expr.expression import parse
from spillflow.sinks import hive
from spillflow.sinks.encoders import ENCODERS
from spillflow.sinks.file_plan import Grouping, PlannedFile, Run, in_tasks, plan_files
from spillflow.sinks.manifest import FileRecord

_SAMPLE_ROWS = 100_000
_BEST_COMPRESSION = 16
_PARTS_GATHERED = range(4, 49)  # Tasks grow with the square of this.
_FILES_AT_A_TIME, _BYTES_AT_A_TIME = 32, 2**30
_MOST_FILE_BYTES = 3 * 2**29  # decoded; a column of text holds 2 GiB


@dataclass(frozen=True)
class Constraint:
    """A condition in SQL that the output demands of every row."""

    name: str
    condition: str

    def columns(self, schema: pa.Schema) -> list[str]:
        """The columns that it reads."""
        return parse(self.condition).columns(schema.names)

    def enforce(self, frame: Frame) -> None:
        """Raises `InputError` if it is false or null in any row."""
        broken = ~parse(self.condition).mask(frame)
        if broken.sum():
            rows = frame.select(self.columns(frame.schema)).filter(broken)
            (example,) = rows.slice(0, 1).to_arrow().to_pylist() or [{}]
            values = ", ".join(f"{name} = {value!r}" for name, value in example.items())
            raise InputError(
                f"Rows break the table's constraint `{self.name}` ({self.condition}), such as one "
                f"with {values}. The output is unchanged."
            )


@dataclass(frozen=True)
class WriteOptions:
    """How rows become files. `format` is a key of `ENCODERS`; `casts` is by column."""

    format: str = "parquet"
    compression: Compression = "snappy"
    partition_by: Sequence[str] = ()
    file_size: int | None = None
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    casts: Mapping[str, pa.DataType] = field(default_factory=dict)
    constraints: Sequence[Constraint] = ()
    escape_formulas: bool | None = None

    @property
    def suffix(self) -> str:
        """What the files' names end in."""
        return ENCODERS[self.format].suffix(self.compression)

    def check(self, schema: pa.Schema) -> None:
        """Raises `ConfigError` if rows of this schema cannot be written so."""
        hive.check_partition_columns(self.partition_by, schema)
        ENCODERS[self.format].check(schema)

    def encode(self, frames: Sequence[Frame], files: Sequence[BinaryIO]) -> None:
        """Writes each frame as a file."""
        ENCODERS[self.format].write(frames, files, self.compression, self.escape_formulas)


class _File(NamedTuple):
    rows: Frame
    partition: hive.Partition
    name: str


@dataclass(frozen=True)
class WriteResult:
    """The files in row order, and what the tasks that wrote them counted."""

    files: list[FileRecord]
    counts: Counter[tuple[str, ...]]


def write_table(
    table: Table, executor: Executor, folder: str, prefix: str, layout: WriteOptions
) -> WriteResult:
    """Writes into a folder or URL. Within a Hive partition, file names sort in row order.

    Each partition is a file, unless the layout has `partition_by` or `file_size`.
    A table without rows gives one empty file, from which readers get the schema.
    """
    if _shares_files(table, layout):
        batches = _batches(table, executor)
        results = [r for b in batches for r in _gather(table, b, executor, folder, prefix, layout)]
    else:
        writes = (
            (part, partial(_write_partition, folder, f"{prefix}-{i:06}", layout))
            for i, part in enumerate(table.parts)
        )
        tasks = [table.task(executor, "write", *each, table.schema.names) for each in writes]
        results = executor.compute(tasks, "Writing")
    files = [file for result in results for file in result.files]
    if not files:
        empty = partial(_write_empty, table.schema, folder, f"{prefix}-empty", layout)
        files = executor.compute([executor.task("write", empty)], "")
    return WriteResult(files, sum((result.counts for result in results), Counter()))


def _shares_files(table: Table, layout: WriteOptions) -> bool:
    """Whether the partitions would give files smaller than are wanted, if each had its own."""
    if len(table.parts) == 1 or layout.partition_by or layout.file_size is None:
        return len(table.parts) > 1 and bool(layout.partition_by)
    return table.nbytes / len(table.parts) < _BEST_COMPRESSION * layout.file_size


def _batches(table: Table, executor: Executor) -> list[range]:
    """Runs of partitions that the workers have room to hold at once."""
    count, fitting = len(table.parts), executor.cache_size * len(table.parts) / (table.nbytes or 1)
    most = min(max(int(fitting), _PARTS_GATHERED[0]), _PARTS_GATHERED[-1])
    if table.nbytes <= executor.part_size:  # as after a filter that left little of each
        most = count
    batches = -(-count // most)
    return [range(count * i // batches, count * (i + 1) // batches) for i in range(batches)]


def _gather(
    table: Table, batch: range, executor: Executor, folder: str, prefix: str, layout: WriteOptions
) -> list[WriteResult]:
    """Writes files that take rows from several partitions.

    The workers hold the partitions and count each folder's rows. Each task that writes then has a
    range of folders and rows, and so gets one piece of each partition.
    """
    group, names = partial(_group, layout), table.schema.names
    held = [table.task(executor, "group", table.parts[i], group, names) for i in batch]
    held = executor.persist(held, "Grouping")
    found = executor.compute([executor.task("piece", partial(piece, 0), each) for each in held], "")
    groupings, counts = zip(*found, strict=True)
    most = executor.part_size
    if layout.file_size is not None:
        most = max(most, min(4 * most, executor.cache_size // 16, _MOST_FILE_BYTES))
    files = plan_files(groupings, layout.file_size, most)
    jobs = list(in_tasks(files, most, executor.workers * executor.threads))
    spans = list(map(_spans, jobs))
    pieces: list[list[tuple[Task, int]]] = [[] for _ in jobs]
    for part in range(len(batch)):
        takers = [i for i, own in enumerate(spans) if part in own]
        bounds = [0, *(spans[i][part].stop for i in takers)]
        cut = executor.task("cut", partial(_cut, bounds), held[part])
        for place, i in enumerate(takers):
            pieces[i].append((cut, place))
    write = partial(_write_planned, folder, f"{prefix}-{batch.start:06}", layout)
    tasks = [
        executor.task("write", partial(write, job), *pick_pieces(executor, own))
        for job, own in zip(jobs, pieces, strict=True)
    ]
    started = executor.start(tasks)
    del held, cut, pieces, tasks  # so that a partition is freed once it is cut
    executor.wait(started, "Writing")
    return [*executor.fetch(started), WriteResult([], sum(counts, Counter()))]


def _spans(files: Sequence[PlannedFile]) -> dict[int, Run]:
    """All that neighbouring files take from each partition, by its number and in that order."""
    runs = sorted(run for file in files for run in file.runs)
    by_part = ((part, list(own)) for part, own in itertools.groupby(runs, lambda run: run.part))
    return {part: Run(part, own[0].start, own[-1].stop) for part, own in by_part}


def _group(layout: WriteOptions, frame: Frame) -> PartialResults:
    frame = _conform(frame, layout)
    folders, order = hive.group(frame, layout.partition_by)
    rest = frame.select(name for name in frame.names if name not in layout.partition_by)
    decoded = max(1, rest.__sizeof__()) / max(1, rest.rows)
    encoded = _encoded_row_bytes(rest, layout) if layout.file_size and rest.rows else 0
    found = Grouping(folders, decoded, encoded), task_counts()
    return PartialResults([found, rest, Frame(frame.backend, {"order": order})])


def _cut(bounds: Sequence[int], backend: Backend, grouped: PartialResults) -> PartialResults:
    return PartialResults(backend.pieces(grouped[1], grouped[2]["order"], bounds))


def _write_planned(
    folder: str,
    name: str,
    layout: WriteOptions,
    files: Sequence[PlannedFile],
    backend: Backend,
    *pieces: Frame | PartialResults,
) -> WriteResult:
    spans = _spans(files)
    frames = dict(zip(spans, picked(pieces), strict=True))

    def rows_of(run: Run) -> tuple[Frame, int, int]:
        first = spans[run.part].start
        return frames[run.part], run.start - first, run.stop - first

    def made(file: PlannedFile) -> _File:
        rows = backend.concat_slices(list(map(rows_of, file.runs)))
        partition = hive.partition_of(layout.partition_by, file.values)
        return _File(rows, partition, f"{name}-{file.number:05}")

    return WriteResult(_write_files(map(made, files), folder, layout), Counter())


def _conform(frame: Frame, layout: WriteOptions) -> Frame:
    frame = frame.assign({name: frame[name].cast(kind) for name, kind in layout.casts.items()})
    for constraint in layout.constraints:
        constraint.enforce(frame)
    return frame


def _write_empty(
    schema: pa.Schema, folder: str, name: str, layout: WriteOptions, backend: Backend
) -> FileRecord:
    return _write_files([_File(backend.frame(schema.empty_table()), {}, name)], folder, layout)[0]


def _write_partition(folder: str, name: str, layout: WriteOptions, frame: Frame) -> WriteResult:
    def files(frame: Frame) -> Iterator[_File]:
        for partition, rows in hive.split(frame, layout.partition_by) if frame.rows else ():
            step = -(-rows.rows // _file_count(rows, layout))
            for i, start in enumerate(range(0, rows.rows, step)):
                yield _File(rows.slice(start, start + step), partition, f"{name}-{i:05}")

    return WriteResult(_write_files(files(_conform(frame, layout)), folder, layout), task_counts())


def _file_count(frame: Frame, layout: WriteOptions) -> int:
    if layout.file_size is None:
        return 1
    return max(1, round(_encoded_row_bytes(frame, layout) * frame.rows / layout.file_size))


def _encoded_row_bytes(frame: Frame, layout: WriteOptions) -> float:
    """Encodes some of the rows to see how large all of them would be."""
    sample, sink = frame.slice(0, _SAMPLE_ROWS), io.BytesIO()
    layout.encode([sample], [sink])
    return sink.tell() / sample.rows


def _write_files(files: Iterable[_File], folder: str, layout: WriteOptions) -> list[FileRecord]:
    """A GPU is given small files together, since one alone would leave most of it idle."""
    written, batch, size = list[FileRecord](), list[_File](), 0
    for file in files:
        batch.append(file)
        size += file.rows.__sizeof__()
        is_full = size >= _BYTES_AT_A_TIME or len(batch) == _FILES_AT_A_TIME
        if is_full or file.rows.backend.name == "cpu":
            written += _write_together(batch, folder, layout)
            batch, size = [], 0
    return written + _write_together(batch, folder, layout) if batch else written


def _write_together(files: Sequence[_File], folder: str, layout: WriteOptions) -> list[FileRecord]:
    paths = [hive.folder_of(file.partition) + file.name + layout.suffix for file in files]
    with phase("unload"), ExitStack() as stack:
        sinks = [
            stack.enter_context(_create(f"{folder}/{p}", layout.storage_options)) for p in paths
        ]
        layout.encode([file.rows for file in files], sinks)
        return [
            FileRecord(path=path, rows=file.rows.rows, size=sink.tell(), partition=file.partition)
            for file, path, sink in zip(files, paths, sinks, strict=True)
        ]


@contextmanager
def _create(path: str, storage_options: Mapping[str, Any]) -> Iterator[BinaryIO]:
    if is_url(path):
        system, inner = fsspec.url_to_fs(path, **storage_options)
        with system.open(inner, "wb") as remote:
            yield remote
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        yield file
        # The rename that publishes must not reach the disk before the data does.
        file.flush()
        os.fsync(file.fileno())

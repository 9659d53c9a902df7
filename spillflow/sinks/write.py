"""Workers write a table as files."""

import io
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

import fsspec
import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.backend.notes import task_counts
from spillflow.backend.timing import phase
from spillflow.config.export import Compression
from spillflow.core.errors import InputError
from spillflow.core.urls import is_url
from spillflow.engine import Executor, Table
from spillflow.expr.expression import parse
from spillflow.sinks import hive
from spillflow.sinks.encoders import ENCODERS
from spillflow.sinks.manifest import FileRecord

_SAMPLE_ROWS = 100_000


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

    def encode(self, frame: Frame, file: BinaryIO) -> None:
        """Writes the rows as one file."""
        ENCODERS[self.format].write(frame, file, self.compression, self.escape_formulas)


@dataclass(frozen=True)
class WriteResult:
    """The files in row order, and what the tasks that wrote them counted."""

    files: list[FileRecord]
    counts: Counter[tuple[str, ...]]


def write_table(
    table: Table, executor: Executor, folder: str, prefix: str, layout: WriteOptions
) -> WriteResult:
    """Writes into a folder or URL. Within a Hive partition, file names sort in row order.

    A table without rows gives one empty file, from which readers get the schema.
    """
    tasks = [
        table.task(
            executor,
            "write",
            part,
            partial(_write_partition, folder, f"{prefix}-{i:06}", layout),
            table.schema.names,
        )
        for i, part in enumerate(table.parts)
    ]
    results: list[WriteResult] = executor.compute(tasks, "Writing")
    files = [file for result in results for file in result.files]
    if not files:
        empty = partial(_write_empty, table.schema, folder, f"{prefix}-empty", layout)
        files = executor.compute([executor.task("write", empty)], "")
    return WriteResult(files, sum((result.counts for result in results), Counter()))


def _write_empty(
    schema: pa.Schema, folder: str, name: str, layout: WriteOptions, backend: Backend
) -> FileRecord:
    return _write_file(backend.frame(schema.empty_table()), folder, {}, name, layout)


def _write_partition(folder: str, name: str, layout: WriteOptions, frame: Frame) -> WriteResult:
    frame = frame.assign({name: frame[name].cast(kind) for name, kind in layout.casts.items()})
    for constraint in layout.constraints:
        constraint.enforce(frame)
    files = []
    for partition, rows in hive.split(frame, layout.partition_by) if frame.rows else ():
        step = -(-rows.rows // _file_count(rows, layout))
        for i, start in enumerate(range(0, rows.rows, step)):
            piece = rows.slice(start, start + step)
            files.append(_write_file(piece, folder, partition, f"{name}-{i:05}", layout))
    return WriteResult(files, task_counts())


def _file_count(frame: Frame, layout: WriteOptions) -> int:
    """Encodes some of the rows to see how large all of them would be."""
    if layout.file_size is None:
        return 1
    sample, sink = frame.slice(0, _SAMPLE_ROWS), io.BytesIO()
    layout.encode(sample, sink)
    return max(1, round(sink.tell() * frame.rows / sample.rows / layout.file_size))


def _write_file(
    frame: Frame, folder: str, partition: hive.Partition, name: str, layout: WriteOptions
) -> FileRecord:
    relative = hive.folder_of(partition) + name + layout.suffix
    with phase("unload"), _create(f"{folder}/{relative}", layout.storage_options) as sink:
        layout.encode(frame, sink)
        size = sink.tell()
    return FileRecord(path=relative, rows=frame.rows, size=size, partition=partition)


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

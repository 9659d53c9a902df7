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
import pyarrow.csv

from spillflow.backend import Backend, Frame
from spillflow.backend.clock import phase
from spillflow.backend.notes import note, task_counts
from spillflow.config.export import Compression
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import type_name
from spillflow.core.urls import is_url
from spillflow.engine import Executor, Table
from spillflow.expr.expression import parse
from spillflow.sinks import hive
from spillflow.sinks.formulas import guard_formulas
from spillflow.sinks.manifest import FileRecord

_SAMPLE_ROWS = 100_000
_TEXT_SUFFIXES = {"none": "", "gzip": ".gz", "zstd": ".zst"}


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
class Layout:
    """How rows become files. `format` is `parquet`, `csv` or `arrow`; `casts` is by column."""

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
        return f".{self.format}" + (
            _TEXT_SUFFIXES[self.compression] if self.format == "csv" else ""
        )

    def check(self, schema: pa.Schema) -> None:
        """Raises `ConfigError` if rows of this schema cannot be written so."""
        hive.check_partition_columns(self.partition_by, schema)
        for column in schema if self.format == "csv" else ():
            kind = column.type
            if pa.types.is_nested(kind) or "binary" in str(kind):
                problem = f"CSV cannot hold column `{column.name}`, which is {type_name(kind)}."
                raise ConfigError(f"{problem} Use Parquet or Arrow.", ("export", "format"))


@dataclass(frozen=True)
class Written:
    """The files in row order, and what the tasks that wrote them counted."""

    files: list[FileRecord]
    counts: Counter[tuple[str, ...]]


def write_table(
    table: Table, executor: Executor, folder: str, prefix: str, layout: Layout
) -> Written:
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
    results: list[Written] = executor.compute(tasks, "Writing")
    files = [file for result in results for file in result.files]
    if not files:
        empty = partial(_write_empty, table.schema, folder, f"{prefix}-empty", layout)
        files = executor.compute([executor.task("write", empty)], "")
    return Written(files, sum((result.counts for result in results), Counter()))


def _write_empty(
    schema: pa.Schema, folder: str, name: str, layout: Layout, backend: Backend
) -> FileRecord:
    return _write_file(backend.frame(schema.empty_table()), folder, {}, name, layout)


def _write_partition(folder: str, name: str, layout: Layout, frame: Frame) -> Written:
    frame = frame.assign({name: frame[name].cast(kind) for name, kind in layout.casts.items()})
    for constraint in layout.constraints:
        constraint.enforce(frame)
    files = []
    for partition, rows in hive.split(frame, layout.partition_by) if frame.rows else ():
        step = -(-rows.rows // _file_count(rows, layout))
        for i, start in enumerate(range(0, rows.rows, step)):
            piece = rows.slice(start, start + step)
            files.append(_write_file(piece, folder, partition, f"{name}-{i:05}", layout))
    return Written(files, task_counts())


def _file_count(frame: Frame, layout: Layout) -> int:
    """Encodes some of the rows to see how large all of them would be."""
    if layout.file_size is None:
        return 1
    sample, sink = frame.slice(0, _SAMPLE_ROWS), io.BytesIO()
    _encode(sample, sink, layout)
    return max(1, round(sink.tell() * frame.rows / sample.rows / layout.file_size))


def _write_file(
    frame: Frame, folder: str, partition: hive.Partition, name: str, layout: Layout
) -> FileRecord:
    relative = hive.folder_of(partition) + name + layout.suffix
    with phase("unload"), _create(f"{folder}/{relative}", layout.storage_options) as sink:
        _encode(frame, sink, layout)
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


class _LeftOpen(io.RawIOBase):
    """Shields a file from Arrow's compressing stream, which closes what it writes to."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._file.write(data)


def _encode(frame: Frame, sink: BinaryIO, layout: Layout) -> None:
    if layout.format == "parquet":
        frame.backend.write_parquet(frame, sink, layout.compression)
        return
    codec = None if layout.compression == "none" else layout.compression
    rows = frame.to_arrow()
    if layout.format == "arrow":
        options = pa.ipc.IpcWriteOptions(compression=codec)
        with pa.ipc.new_file(sink, rows.schema, options=options) as writer:
            writer.write_table(rows)
        return
    if frame.backend.name == "gpu":
        note("CSV is encoded by pyarrow on the host, so that it is the same on every backend.")
    with pa.output_stream(_LeftOpen(sink), compression=codec) as stream:
        pyarrow.csv.write_csv(guard_formulas(rows, layout.escape_formulas), stream)

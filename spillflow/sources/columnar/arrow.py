"""Arrow IPC, as a file (Feather 2) or a stream, read by record batch."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.core.urls import is_url
from spillflow.sources.columnar.format import (
    ColumnarFormat,
    FileLayout,
    Footer,
    Fragment,
    RowGroup,
    measure,
    with_range_index,
)
from spillflow.sources.files import SourceFile

_FILE_MAGIC = b"ARROW1"


class Arrow(ColumnarFormat):
    """Arrow files. pyarrow unpacks them, and a GPU gets a copy of the buffers."""

    name = "arrow"
    title = "Arrow"

    @contextmanager
    def _reader(self, file: SourceFile, columns: Sequence[int] = ()) -> Iterator[Any]:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=list(columns))
        with self.storage.open(file.path) if is_url(file.path) else pa.memory_map(file.path) as raw:
            is_file = raw.read(len(_FILE_MAGIC)) == _FILE_MAGIC
            raw.seek(0)
            yield (pa.ipc.open_file if is_file else pa.ipc.open_stream)(raw, options=options)

    def footer(self, file: SourceFile) -> Footer:
        with self._reader(file) as reader:
            schema = reader.schema.remove_metadata()
            host_only = tuple((name, "Arrow files") for name in schema.names)
            footer = Footer(FileLayout(schema, host_only=host_only), None, None)
            return with_range_index(footer, reader.schema, partial(_count_rows, reader))

    def groups(self, file: SourceFile, rows: int | None = None) -> Sequence[RowGroup]:
        with self._reader(file) as reader:
            return measure(_batches(reader, None), rows)

    def batches(self, piece: Fragment, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self._reader(piece.file) as reader:
            columns = [reader.schema.get_field_index(name) for name in schema.names]
        with self._reader(piece.file, columns) as reader:
            yield from _batches(reader, piece.groups)


def _count_rows(reader: Any) -> int:
    return sum(map(len, _batches(reader, None)))


def _batches(reader: Any, numbers: range | None) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        batches: Iterator[Any] = map(reader.get_batch, numbers or range(reader.num_record_batches))
    else:
        batches = itertools.islice(reader, numbers.start, numbers.stop) if numbers else reader
    for batch in batches:
        # The format has no checksum, and a damaged offset would be followed blindly.
        batch.validate(full=True)
        yield batch

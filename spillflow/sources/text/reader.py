"""Reading one partition of text, and setting malformed rows aside, on a worker."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.backend import Backend, Frame
from spillflow.core.errors import InputError
from spillflow.core.urls import display_path
from spillflow.sources.files import Storage
from spillflow.sources.hive import constant_column
from spillflow.sources.text.blocks import RecordRange, deferred, join, note_host_work
from spillflow.sources.text.content import Content
from spillflow.sources.text.syntax import Checker, Decoder
from spillflow.sources.text.window import open_window

MALFORMED = pa.schema(
    {
        "_file": pa.string(),
        "_line": pa.int64(),
        "_failed": pa.list_(pa.string()),
        "_raw": pa.string(),
    }
)


@dataclass(frozen=True)
class Batch:
    """Spans that are decoded in one go, with the rows and the folder values of each.

    They are part of the block with the key `block`, after `skipped` of its rows.
    """

    spans: Sequence[RecordRange]
    rows: Sequence[int]
    folders: Sequence[Mapping[str, Any]]
    plain: bool
    block: tuple[int, int]
    skipped: int = 0


def load(storage: Storage, span: RecordRange, owner: str | None = None) -> Content:
    """The span's content."""
    container = span.text.container
    storage.require_unchanged(container.file)
    with open_window(storage, container, span.start, owner) as window:
        data = deferred(window, span)
        if owner and not container.seekable:
            window.forget(span.stop)
            window.read(span.stop, span.stop + 1)  # Finds out whether the stream is used up.
        return data


@dataclass(frozen=True)
class TextReader:
    """An `engine.Reader` of the columns of `schema`. Readers with one `owner` share streams."""

    storage: Storage
    decoder: Decoder
    schema: pa.Schema
    batches: Sequence[Batch]
    owner: str | None = None

    def __call__(self, backend: Backend, names: Sequence[str]) -> Frame:
        return self._join(backend, names, {})

    def assemble(self, keys: Sequence[tuple[int, int]], backend: Backend, *kept: Any) -> Any:
        """All columns, as a partition's task gives them. The blocks with those keys are decoded."""
        from spillflow.engine.exchange import picked
        from spillflow.engine.table import to_held

        frames = dict(zip(keys, picked(kept), strict=True))
        return to_held(self._join(backend, self.schema.names, frames))

    def _join(
        self, backend: Backend, names: Sequence[str], kept: Mapping[tuple[int, int], Frame]
    ) -> Frame:
        fields = [self.schema.field(name) for name in names]
        if not self.batches:
            return Frame(backend, {f.name: backend.full(None, 0, f.type) for f in fields}, 0)
        frames = []
        for batch in self.batches:
            if batch.block in kept:
                frame = kept[batch.block].slice(batch.skipped, batch.skipped + sum(batch.rows))
            else:
                frame = self._decode(backend, batch, names)
            runs = list(zip(batch.folders, batch.rows, strict=True))
            absent = [field for field in fields if field.name not in frame.columns]
            constants = {field.name: constant_column(backend, field, runs) for field in absent}
            frames.append(frame.assign(constants).select(names))
        return backend.concat(frames)

    def _decode(self, backend: Backend, batch: Batch, names: Sequence[str]) -> Frame:
        text, rows = batch.spans[0].text, sum(batch.rows)
        if not names:
            return Frame(backend, {}, rows)
        note_host_work(backend, text)
        each = [load(self.storage, span, self.owner) for span in batch.spans]
        data = each[0] if len(each) == 1 else join(list(map(bytes, each)))
        others = " or a file read with it" if len(batch.spans) > 1 else ""
        where = display_path(text.container.file.path) + others
        try:
            frame = self.decoder.decode(backend, data, text.layout, names, batch.plain)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        if frame.rows != rows:
            raise InputError(f"{where} changed while it was being read. Run again.")
        return frame


def quarantine_malformed(
    storage: Storage,
    checker: Checker,
    folder: str,
    spans: Sequence[tuple[RecordRange, int]],
    owner: str,
    backend: Backend,
) -> None:
    """Writes the malformed rows of each `(span, its first line)` into `folder`."""
    rows = []
    for span, first_line in spans:
        checked = checker.check(backend, load(storage, span, owner), span.text.layout)
        path = display_path(span.text.container.file.path)
        rows += [
            {"_file": path, "_line": first_line + f.line, "_failed": [f.reason], "_raw": f.raw}
            for f in checked.bad_rows
        ]
    first = spans[0][0]
    os.makedirs(folder, exist_ok=True)
    name = f"malformed-{first.text.index:06d}-{first.start:015d}.parq"
    pq.write_table(pa.Table.from_pylist(rows, MALFORMED), os.path.join(folder, name))

"""Where a dataset's rows come from: files, a frame in memory, or a Dask collection."""

import dataclasses
import hashlib
import itertools
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash
from dask.delayed import delayed

from spillflow.backend import Backend, Frame
from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError
from spillflow.engine import Executor, Part, Table
from spillflow.engine.derived import hold
from spillflow.ops.similarity import ENTRY_COLUMNS
from spillflow.sources import scan
from spillflow.sources.types import canonical


class Origin(ABC):
    """Rows that can be opened on any executor."""

    schema: pa.Schema

    @abstractmethod
    def open(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        """A table with at least those columns. Its types may be wider than `schema` guessed."""

    @abstractmethod
    def fingerprint(self) -> str:
        """The same for the same rows in the same order, however they are partitioned."""


def digest(*parts: object) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class Files(Origin):
    """What a pipeline's `source` reads."""

    def __init__(self, source: SourceConfig) -> None:
        self._scan = scan(source)
        self.schema = self._scan.schema

    def open(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        return self._scan.open(executor, columns or None).table

    def fingerprint(self) -> str:
        files = [(os.path.basename(f.path), f.size, f.stamp) for f in self._scan.files]
        unrelated = {"path", "part_size", "on_missing"}
        if self._scan.source.escape is None:  # Fingerprints that were stored without it still hold.
            unrelated.add("escape")
        return digest(files, self._scan.source.model_dump(mode="json", exclude=unrelated))


class WithMetadata(Origin):
    """Stored rows, with the metadata that their columns had in `described`."""

    def __init__(self, rows: Origin, described: pa.Schema) -> None:
        self._rows, self._metadata = rows, {field.name: field.metadata for field in described}
        self.schema = self._marked(rows.schema)

    def _marked(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema([f.with_metadata(self._metadata.get(f.name) or {}) for f in schema])

    def open(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        table = self._rows.open(executor, columns)
        return dataclasses.replace(table, schema=self._marked(table.schema))

    def fingerprint(self) -> str:
        return self._rows.fingerprint()


def is_frame(value: Any) -> bool:
    """Whether this is an Arrow table, or a pandas or cuDF frame."""
    return isinstance(value, pa.Table | pd.DataFrame) or is_cudf(value)


def is_cudf(value: Any) -> bool:
    """Whether this is a cuDF frame, told without importing cuDF."""
    return type(value).__module__.startswith("cudf.") and hasattr(value, "columns")


def to_table(frame: Any) -> pa.Table:
    """A frame's columns, without its index, in the types that Spillflow works with."""
    try:
        if isinstance(frame, pd.DataFrame):
            frame = pa.Table.from_pandas(frame, preserve_index=False)
        elif is_cudf(frame):
            frame = frame.to_arrow(preserve_index=False)
        columns = [column.cast(canonical(column.type)) for column in frame.columns]
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"The frame cannot be read as a table: {error}") from error
    if len(set(frame.column_names)) < len(columns):
        raise InputError("The frame has two columns of the same name.")
    return pa.table(columns, names=frame.column_names)


def sparse_entries(matrix: Any) -> pa.Table:
    """A SciPy or CuPy sparse matrix as rows. A last, zero entry records how many rows it has."""
    entries = (matrix.get() if type(matrix).__module__.startswith("cupyx.") else matrix).tocoo()
    row, col = np.append(entries.row, entries.shape[0] - 1), np.append(entries.col, 0)
    return pa.table([row, col, np.append(entries.data, 0)], names=list(ENTRY_COLUMNS))


class InMemory(Origin):
    """An Arrow table in this process."""

    def __init__(self, rows: pa.Table, parts: int | None = None) -> None:
        self._rows, self._parts = rows, parts
        self.schema = rows.schema

    def open(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        rows = self._rows.select(columns) if columns else self._rows
        count = self._parts or -(-rows.nbytes // executor.part_size)
        edges = np.linspace(0, len(rows), max(1, min(count, len(rows))) + 1).astype(int).tolist()
        parts = []
        for start, stop in itertools.pairwise(edges):
            piece = rows[start:stop]
            if executor.client is not None:
                # A slice is pickled with all of its table's buffers, and `take` leaves them behind.
                piece = rows.take(np.arange(start, stop))
            parts.append(Part(partial(_read, piece), start, len(piece), piece.nbytes))
        return Table(rows.schema, parts)

    def fingerprint(self) -> str:
        state = xxhash.xxh3_128(self.schema.serialize())
        for batch in self._rows.take(np.arange(len(self._rows))).combine_chunks().to_batches():
            state.update(batch.serialize())
        return state.hexdigest()


def _read(rows: pa.Table, backend: Backend, columns: Sequence[str]) -> Frame:
    return backend.frame(rows.select(columns))


class OnDevice(Origin):
    """A cuDF frame in this process, which stays on its GPU unless the work runs elsewhere."""

    def __init__(self, frame: Any, parts: int | None = None) -> None:
        self._frame, self._parts = frame, parts
        self.schema = _schema_of(frame)

    def open(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        if executor.backend != "gpu" or executor.client is not None or self._parts:
            return InMemory(to_table(self._frame), self._parts).open(executor, columns)
        return Table(self.schema, [Part(self._read, 0, len(self._frame), 0)])

    def _read(self, backend: Backend, columns: Sequence[str]) -> Frame:
        return _adopt_cudf(backend, self._frame, pa.schema([self.schema.field(n) for n in columns]))

    def fingerprint(self) -> str:
        return InMemory(to_table(self._frame)).fingerprint()


class Collection(Origin):
    """A Dask or dask-cudf frame. Its first partition tells the types."""

    def __init__(self, collection: Any) -> None:
        self._collection = collection
        first = collection.partitions[0].to_delayed()[0]
        self.schema = delayed(_schema_of)(first).compute()

    def open(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        schema = pa.schema([field for field in self.schema if not columns or field.name in columns])
        pieces = self._collection[schema.names].to_delayed()
        frames = [executor.task("adopt", partial(_adopt, schema), piece) for piece in pieces]
        return hold(executor, schema, frames, "Reading")

    def fingerprint(self) -> str:
        return digest(self._collection._name)


def _schema_of(frame: Any) -> pa.Schema:
    fields = to_table(frame.head(10_000)).schema
    return pa.schema([(f.name, pa.string() if f.type == pa.null() else f.type) for f in fields])


def _adopt(schema: pa.Schema, backend: Backend, frame: Any) -> Frame:
    if backend.name == "gpu" and is_cudf(frame):
        return _adopt_cudf(backend, frame, schema)
    try:
        return backend.frame(to_table(frame).cast(schema))
    except pa.ArrowException as error:
        raise InputError(f"A partition has other types than the first: {error}") from error


def _adopt_cudf(backend: Backend, frame: Any, schema: pa.Schema) -> Frame:
    """A user's cuDF frame, which unlike one of Spillflow's may hold categories."""
    coded = {
        n: kind.categories.dtype for n, kind in frame.dtypes.items() if hasattr(kind, "categories")
    }
    return backend.from_native(frame.astype(coded) if coded else frame, schema)

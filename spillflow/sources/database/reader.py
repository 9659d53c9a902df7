"""Reading a range of a database's rows, on a worker."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spillflow.backend import Backend, Frame, get_backend
from spillflow.core.database import Session
from spillflow.core.errors import InputError, SpillflowError
from spillflow.core.types import type_name
from spillflow.engine.reduce import PartialResults
from spillflow.memory.spillable import make_spillable, nested_pin_scope
from spillflow.sources.convert import convert
from spillflow.sources.database.dialect import Condition, DatabaseColumn, Dialect
from spillflow.sources.database.ties import Hashes, Sieve, Ties, hash_rows


@dataclass(frozen=True)
class Selection:
    """Rows that meet a condition, less those `published`. The `newest` rows are all hashed."""

    rows: Condition
    published: Ties | None = None
    newest: bool = False
    tail: str = ""


class Receipt(NamedTuple):
    """What one execution of a read gave. No other has its `id`."""

    id: str
    pieces: int
    hashes: Hashes


class Pieces(PartialResults):
    """The frames of one read."""

    receipt: Receipt


@dataclass(frozen=True)
class RangeReader:
    """Reads the columns of `schema`, of which the database has those in `columns`."""

    dialect: Dialect
    columns: Sequence[DatabaseColumn]
    schema: pa.Schema

    def __call__(
        self, joining: Sequence[str], selections: Sequence[Selection], most: int, backend: Backend
    ) -> Pieces:
        """The rows in frames of about `most` bytes, each of which spills on its own."""
        hashes: list[Hashes] = [np.empty(0, np.uint64)]
        frames: list[Any] = []
        pending: list[pa.Table] = []

        def flush() -> None:
            with nested_pin_scope():
                rows = pa.concat_tables([self.schema.empty_table(), *pending])
                frames.append(make_spillable(backend.frame(rows)))
            pending.clear()

        with self.dialect.database.connect() as session:
            for statement in joining:
                session.execute(statement)
            size = 0
            for rows in (t for each in selections for t in self.tables(session, each, hashes)):
                while len(rows):
                    if size >= most:
                        flush()
                        size = 0
                    width = max(1, rows.nbytes // len(rows))
                    pending.append(rows.slice(0, max(1, (most - size) // width)))
                    rows = rows.slice(len(pending[-1]))
                    size = most if len(rows) else size + width * len(pending[-1])
        flush()
        pieces = Pieces(frames)
        pieces.receipt = Receipt(uuid.uuid4().hex, len(frames), np.concatenate(hashes))
        return pieces

    def tables(
        self, session: Session, selection: Selection, hashes: list[Hashes]
    ) -> Iterator[pa.Table]:
        """The selected rows. If they are the newest, their hashes are added to `hashes`."""
        whole = selection.newest or selection.published is not None
        columns = [each for each in self.columns if whole or each.name in self.schema.names]
        columns = columns or list(self.columns[:1])
        sieve = Sieve(selection.published) if selection.published else None
        for sent in self.dialect.batches(session, columns, selection.rows, selection.tail):
            batch = sent.rename_columns([column.name for column in columns])
            if selection.newest:
                hashes.append(hash_rows(batch))
            batch = sieve(batch) if sieve else batch
            yield pa.table([_typed(batch, field) for field in self.schema], schema=self.schema)


def _typed(batch: pa.RecordBatch, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    if field.name not in batch.column_names:
        return pa.nulls(len(batch), field.type)
    values = batch[field.name]
    try:
        if pa.types.is_string(values.type):
            values.validate(full=True)
        if pa.types.is_list(values.type):
            return values.cast(field.type)
        return convert(get_backend("cpu").column(values), field.type).to_arrow()
    except (InputError, pa.ArrowException) as error:
        raise InputError(
            f"Column `{field.name}` cannot be read as {type_name(field.type)}. "
            f"{str(error).rstrip('.')}. Declare another type under `dtypes`."
        ) from None


def receipt_of(_: Backend, pieces: Pieces) -> Receipt:
    """The function of a task that tells what a read gave."""
    return pieces.receipt


def piece_of(id: str, index: int, _: Backend, pieces: Pieces) -> Frame:
    """Dask runs a read again if its worker is lost, and the database may have changed by then."""
    if pieces.receipt.id != id:
        raise SpillflowError(
            "A worker that held rows of the database was lost, so nothing was published. Run again."
        )
    frame: Frame = pieces[index]
    return frame

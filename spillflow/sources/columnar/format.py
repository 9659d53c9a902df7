"""What a columnar format must do, and the pieces in which its files are read."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend import Frame
from spillflow.sources.files import SourceFile, Storage


@dataclass(frozen=True)
class RowGroup:
    """A row group, stripe or record batch, with the decoded bytes of its variable-width columns."""

    rows: int
    sizes: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class FileLayout:
    """How a file stores its columns. Files with equal layouts can be decoded in one call.

    `schema` has the types as pyarrow reads them, and `physical` anything else that must agree.
    `host_only` says, by column, what keeps cuDF from decoding it. `table` is the schema in the
    log of the file's table, and `partition_columns` are those whose values the log holds.
    `julian` columns are in Spark's legacy calendar. `index` names a column that only the metadata
    holds: a pandas `RangeIndex`.
    """

    schema: pa.Schema
    physical: str = ""
    host_only: tuple[tuple[str, str], ...] = ()
    int96: tuple[str, ...] = ()
    julian: tuple[str, ...] = ()
    index: str | None = None
    table: pa.Schema | None = None
    partition_columns: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash((self.physical, *self.schema.names))


@dataclass(frozen=True)
class Footer:
    """A file's metadata. `groups` is `None` where finding them means reading the data.

    `labels` are the values of the layout's `index`.
    """

    layout: FileLayout
    rows: int | None
    groups: Sequence[RowGroup] | None
    labels: range | None = None

    @cached_property
    def total(self) -> RowGroup:
        """All of `groups` as one."""
        sizes = Counter[str]()
        for group in self.groups or ():
            sizes.update(group.sizes)
        return RowGroup(sum(group.rows for group in self.groups or ()), sizes)


@dataclass(frozen=True)
class Fragment:
    """`rows` rows of a file from its row `start`, which lies `skip` rows into `groups`.

    It is `whole` if it holds all rows of those groups. `folders` are the values in its path, and
    `labels` those of the whole file's `RangeIndex`. `live` is false for each of the piece's rows
    that its table has deleted.
    """

    file: SourceFile
    groups: range
    start: int
    skip: int
    rows: int
    whole: bool
    folders: Mapping[str, Any]
    labels: range | None = None
    live: pa.BooleanArray | None = None

    @property
    def live_rows(self) -> int:
        """The rows that it gives."""
        return self.rows if self.live is None else int(self.live.true_count)


class ColumnarFormat(ABC):
    """One columnar format. Instances are pickled to the workers."""

    name: ClassVar[str]
    title: ClassVar[str]

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    @abstractmethod
    def footer(self, file: SourceFile) -> Footer:
        """Reads the file's metadata."""

    @abstractmethod
    def groups(self, file: SourceFile, rows: int | None = None) -> Sequence[RowGroup]:
        """The file's groups, or at least those that hold its first `rows` rows."""

    @abstractmethod
    def batches(self, piece: Fragment, schema: pa.Schema) -> Iterable[pa.RecordBatch]:
        """Decodes the columns of `schema` in the piece's groups, on the host."""

    def on_device(self, pieces: Sequence[Fragment], schema: pa.Schema) -> Frame:
        """Decodes pieces of one layout with cuDF, for columns that are not `host_only`."""
        raise NotImplementedError(f"cuDF has no reader for {self.title}")

    def bounds(self, file: SourceFile, column: str) -> Sequence[tuple[Any, Any] | None] | None:
        """The lowest and highest value of a column in each group, where the metadata has them."""
        return None

    def on_host(self, piece: Fragment, schema: pa.Schema) -> pa.Table:
        """The piece's rows, in the types of `schema`. Only those rows are held in memory."""
        kept, skip, wanted = [], piece.skip, piece.rows
        for batch in self.batches(piece, schema):
            rows = batch.slice(min(skip, len(batch)), wanted)
            skip, wanted = max(0, skip - len(batch)), wanted - len(rows)
            if len(rows):
                columns = [_plain(rows.column(field.name), field.type) for field in schema]
                if len(rows) < len(batch):  # a slice would keep the whole batch alive
                    columns = [pa.concat_arrays([column]) for column in columns]
                kept.append(pa.table(columns, schema=schema))
            if not wanted:
                return pa.concat_tables(kept)
        raise ValueError(f"it has {wanted} fewer rows than its metadata says")


def with_range_index(footer: Footer, schema: pa.Schema, count_rows: Callable[[], int]) -> Footer:
    """`footer`, with the named `RangeIndex` that pandas has described in the schema's metadata.

    A file that holds only some of the frame's rows has lost their labels.
    """
    described = (schema.metadata or {}).get(b"pandas", b"")
    for index in json.loads(described)["index_columns"] if b'"range"' in described else ():
        if isinstance(index, dict) and index["name"] is not None:
            name, labels = str(index["name"]), range(index["start"], index["stop"], index["step"])
            if name not in schema.names and len(labels) == count_rows():
                return replace(footer, layout=replace(footer.layout, index=name), labels=labels)
    return footer


def measure(batches: Iterable[pa.RecordBatch], rows: int | None) -> list[RowGroup]:
    """A group for each batch, until they hold `rows` rows if that is given."""
    groups, total = [], 0
    for batch in batches:
        pairs = zip(batch.schema.names, batch.columns, strict=True)
        groups.append(
            RowGroup(len(batch), {name: _decoded_bytes(values) for name, values in pairs})
        )
        total += len(batch)
        if rows is not None and total >= rows:
            break
    return groups


def _decoded_bytes(values: pa.Array) -> int:
    if pa.types.is_dictionary(values.type):
        return int(len(values) * values.dictionary.nbytes / max(1, len(values.dictionary)))
    return int(values.nbytes)


def _plain(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type == kind:
        return values
    if pa.types.is_run_end_encoded(values.type):
        return _plain(pc.run_end_decode(values), kind)
    if pa.types.is_list_view(values.type) or pa.types.is_large_list_view(values.type):
        return pa.array(values.to_pylist(), kind)
    return values.cast(kind)

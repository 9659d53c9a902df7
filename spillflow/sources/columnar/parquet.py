"""Parquet: footers, statistics, and decoding on either backend."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.backend import Frame
from spillflow.core.types import leaves
from spillflow.core.urls import is_url
from spillflow.sources.columnar.calendar import is_julian
from spillflow.sources.columnar.format import (
    ColumnarFormat,
    FileLayout,
    Footer,
    Fragment,
    RowGroup,
    with_range_index,
)
from spillflow.sources.files import SourceFile, Storage
from spillflow.sources.types import canonical, fixed_width

_BUFFER_BYTES = 2**20
_BATCH_ROWS = 65_536
_LARGE_FILE_BYTES = 2**23  # libcudf is quicker at many small footers

# The position, column and value width of each column chunk whose size varies.
_Variable = list[tuple[int, str, int | None]]


class Parquet(ColumnarFormat):
    """Parquet files, read by row group."""

    name = "parquet"
    title = "Parquet"

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self._layouts: dict[str, tuple[FileLayout, _Variable]] = {}
        self._last: tuple[SourceFile, Any, pa.Schema] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Parquet, (self.storage,)

    def _metadata(self, file: SourceFile) -> tuple[Any, pa.Schema]:
        """The last file's is kept: a large footer is slow to parse, and pruning needs it again."""
        last = self._last
        if last is None or last[0] != file:
            with self.storage.open(file.path) as opened:
                parquet = pq.ParquetFile(opened)
                last = self._last = file, parquet.metadata, parquet.schema_arrow
        return last[1:]

    def footer(self, file: SourceFile) -> Footer:
        metadata, described = self._metadata(file)
        schema = described.remove_metadata()
        # The first line of the text is the object's address.
        physical = str(metadata.schema).partition("\n")[2]
        if (layout := self._layouts.get(physical)) is None or layout[0].schema != schema:
            layout = self._layouts[physical] = _describe(schema, metadata, physical)
        groups = [_group(metadata.row_group(i), layout[1]) for i in range(metadata.num_row_groups)]
        rows, own = sum(group.rows for group in groups), layout[0]
        if julian := _julian_columns(own, metadata.metadata or {}):
            own = dataclasses.replace(own, julian=julian)
        return with_range_index(Footer(own, rows, groups), described, lambda: rows)

    def groups(self, file: SourceFile, rows: int | None = None) -> Sequence[RowGroup]:
        return self.footer(file).groups or ()

    def batches(self, piece: Fragment, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        units = {kind.unit for _, kind in _owners(schema) if pa.types.is_timestamp(kind)}
        with self.storage.open(piece.file.path) as opened:
            parquet = pq.ParquetFile(
                opened,
                buffer_size=0 if piece.whole else _BUFFER_BYTES,
                pre_buffer=piece.whole and is_url(piece.file.path),
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=units.pop() if len(units) == 1 else None,
            )
            # pyarrow would take a name with a dot for a path into a struct, so go by position.
            owners = _owners(parquet.schema_arrow)
            wanted = set(schema.names)
            columns = [i for i, (name, _) in enumerate(owners) if name in wanted]
            # No batch is larger than the piece, whose rows are known to fit in memory.
            size = piece.rows
            # Arrow cannot cut a list or a struct whose text passes 2 GiB within a batch.
            if not piece.whole or any(map(pa.types.is_nested, schema.types)):
                size = min(size, _BATCH_ROWS)
            yield from parquet.reader.iter_batches(
                size, list(piece.groups), column_indices=columns, use_threads=False
            )

    def on_device(self, pieces: Sequence[Fragment], schema: pa.Schema) -> Frame:
        from spillflow.backend.gpu.footers import parsed_footer
        from spillflow.backend.gpu.read import read_parquet

        with ExitStack() as stack:
            needed = partial(self.needed_ranges, schema)
            paths = [
                stack.enter_context(self.storage.local(piece.file, partial(needed, piece)))
                for piece in pieces
            ]
            files, footers = [piece.file for piece in pieces], None
            if all(file.size >= _LARGE_FILE_BYTES for file in files):
                footers = list(map(parsed_footer, paths, files))
            if all(piece.whole for piece in pieces):
                return read_parquet(paths, schema, [list(each.groups) for each in pieces], footers)
            (piece,) = pieces
            return read_parquet(
                paths, schema, range(piece.start, piece.start + piece.rows), footers
            )

    def needed_ranges(self, schema: pa.Schema, piece: Fragment) -> list[range]:
        """The bytes of the piece's column chunks, and all before the first and after the last."""
        metadata, stored = self._metadata(piece.file)
        owners, wanted = _owners(stored), set(schema.names)
        positions = [i for i, (name, _) in enumerate(owners) if name in wanted]
        groups = map(metadata.row_group, piece.groups)
        chunks = [_extent(group.column(i)) for group in groups for i in positions]
        last = metadata.row_group(metadata.num_row_groups - 1)
        data_end = max(_extent(last.column(i)).stop for i in range(len(owners)))
        return [range(len(b"PAR1")), *chunks, range(data_end, piece.file.size)]

    def bounds(self, file: SourceFile, column: str) -> Sequence[tuple[Any, Any] | None] | None:
        metadata, schema = self._metadata(file)
        leaf = [name for name, _ in _owners(schema)].index(column)
        groups = (metadata.row_group(i) for i in range(metadata.num_row_groups))
        return [_bounds(group.column(leaf).statistics) for group in groups]


def _owners(schema: pa.Schema) -> list[tuple[str, pa.DataType]]:
    """For each column chunk of a row group, the column that it belongs to and its own type."""
    return [(field.name, leaf) for field in schema for leaf in leaves(field.type)]


def _julian_columns(layout: FileLayout, metadata: Mapping[bytes, bytes]) -> tuple[str, ...]:
    if not (is_julian(metadata, int96=False) or is_julian(metadata, int96=True)):
        return ()
    dated = (name for name, leaf in _owners(layout.schema) if _is_date_or_timestamp(leaf))
    return tuple(name for name in dict.fromkeys(dated) if is_julian(metadata, name in layout.int96))


def _is_date_or_timestamp(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def _extent(chunk: Any) -> range:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return range(start, start + chunk.total_compressed_size)


def _bounds(statistics: Any) -> tuple[Any, Any] | None:
    try:
        return (statistics.min, statistics.max) if statistics and statistics.has_min_max else None
    except (OverflowError, ValueError):  # A date past year 9999, or text cut inside a character.
        return None


def _beyond_cudf(leaf: pa.DataType, nested: bool) -> bool:
    if pa.types.is_dictionary(leaf):
        return _beyond_cudf(leaf.value_type, nested)
    if pa.types.is_decimal(leaf):
        return bool(leaf.precision > 38)
    odd = (pa.types.is_float16, pa.types.is_time, pa.types.is_fixed_size_binary)
    return any(test(leaf) for test in odd) or (nested and pa.types.is_null(leaf))


def _describe(schema: pa.Schema, metadata: Any, physical: str) -> tuple[FileLayout, _Variable]:
    host_only, int96, variable = {}, [], []
    for i, (name, leaf) in enumerate(_owners(schema)):
        kind = schema.field(name).type if schema.get_field_index(name) >= 0 else leaf
        if _beyond_cudf(leaf, pa.types.is_nested(kind)):
            host_only[name] = f"Parquet columns of type {leaf}"
        if metadata.schema.column(i).physical_type == "INT96":
            int96.append(name)
        if fixed_width(canonical(kind)) is None:
            variable.append((i, name, fixed_width(canonical(leaf))))
    return FileLayout(schema, physical, tuple(host_only.items()), tuple(int96)), variable


def _group(group: Any, variable: _Variable) -> RowGroup:
    sizes: dict[str, int] = {}
    for position, name, width in variable:
        chunk = group.column(position)
        if width is None:
            # A dictionary hides the size of text, but its bounds are two samples of it.
            statistics = chunk.statistics
            known = statistics is not None and statistics.has_min_max
            width = 4 + ((len(statistics.min_raw) + len(statistics.max_raw)) // 2 if known else 0)
        size = max(chunk.num_values * width, chunk.total_uncompressed_size)
        sizes[name] = sizes.get(name, 0) + size
    return RowGroup(group.num_rows, sizes)

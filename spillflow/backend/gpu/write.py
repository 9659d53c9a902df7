"""Encoding Parquet on the GPU."""

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.base import ROW_GROUP_ROWS
from spillflow.backend.column import Column
from spillflow.backend.frame import Frame
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.summary import summarize
from spillflow.backend.storage import storage_type
from spillflow.config.export import Compression
from spillflow.core.types import integer_range

_BITS = {pa.float32(): pa.int32(), pa.float64(): pa.int64()}
_NARROW_DECIMALS = {9: plc.TypeId.DECIMAL32, 18: plc.TypeId.DECIMAL64}  # by their most digits
# One warp compresses a page, so the largest page sets the least time. Small ones compress worse.
_LEAST_PAGE_BYTES, _MOST_PAGE_BYTES, _PAGES = 2**16, 2**18, 2048


def _types_within(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The flat types and maps inside `kind`."""
    if pa.types.is_list(kind) or pa.types.is_struct(kind):
        for i in range(kind.num_fields):
            yield from _types_within(kind.field(i).type)
    else:
        yield kind


def _zoned(schema: pa.Schema) -> set[bool]:
    kinds = (kind for field in schema for kind in _types_within(field.type))
    return {kind.tz is not None for kind in kinds if pa.types.is_timestamp(kind)}


def unsupported_reason(schema: pa.Schema) -> str | None:
    """What keeps cuDF from writing this schema so that it reads back the same, if anything."""
    for field in schema:
        for kind in _types_within(field.type):
            stored_as_is = storage_type(kind) == kind and not pa.types.is_duration(kind)
            if not (stored_as_is or pa.types.is_timestamp(kind)):
                return f"column `{field.name}` of type {field.type}"
    if len(_zoned(schema)) > 1:
        return "timestamps with and without a time zone in one file"
    return None


def _describe(
    metadata: Any, name: str, kind: pa.DataType, device: plc.Column
) -> Iterator[tuple[Any, Column]]:
    """Fills in a column's metadata, and gives that of each float column within, with its bits."""
    metadata.set_name(name)
    metadata.set_nullability(True)
    if pa.types.is_decimal(kind):
        metadata.set_decimal_precision(kind.precision)
    elif pa.types.is_list(kind):
        yield from _describe(metadata.child(1), "element", kind.value_type, device.child(1))
    elif pa.types.is_struct(kind):
        for i, field in enumerate(kind):
            yield from _describe(metadata.child(i), field.name, field.type, device.child(i))
    elif kind in _BITS:
        values = GpuColumn(device.copy() if device.offset() else device, kind)
        yield metadata, values.backend.numbers.reinterpret(values, _BITS[kind])


def _keep_negative_zeros(floats: Sequence[tuple[Any, Column]]) -> None:
    """libcudf's dictionaries take -0.0 for 0.0, so a column that holds one is written without.

    Its bits are those of the lowest integer.
    """
    summaries = summarize([bits for _, bits in floats])
    for (metadata, bits), summary in zip(floats, summaries, strict=True):
        if summary.lowest == integer_range(bits.type)[0]:
            metadata.set_encoding(plc.io.types.ColumnEncoding.PLAIN)


class _Sink(io.RawIOBase):
    """Keeps a file's first error, such as a full disk, which libcudf would not pass on."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._written = 0
        self.error: BaseException | None = None

    def write(self, data: Any) -> int:
        if self.error is None:
            try:
                self._file.write(data)
            except BaseException as error:
                self.error = error
        self._written += len(data)
        return len(data)

    def tell(self) -> int:
        return self._written


def _narrowed(column: Column) -> plc.Column:
    """Decimals that fit are stored as integers, which leaves less to compress."""
    device = device_of(column)
    for digits, kind in _NARROW_DECIMALS.items():
        if pa.types.is_decimal(column.type) and column.type.precision <= digits:
            return plc.unary.cast(device, plc.DataType(kind, device.type().scale()))
    return device


def write_parquet(
    frame: Frame, files: Sequence[tuple[int, BinaryIO]], compression: Compression
) -> None:
    """Gives each file so many of the rows. Encodes on the device, and this thread writes the bytes.

    Given a Python file, libcudf copies through pinned memory, and the writes of several threads
    overlap. Its own file sink is much slower.
    """
    schema = frame.schema
    table = plc.Table([_narrowed(column) for column in frame.columns.values()])
    metadata = plc.io.types.TableInputMetadata(table)
    floats: list[tuple[Any, Column]] = []
    for own, field, device in zip(metadata.column_metadata, schema, table.columns(), strict=True):
        floats += _describe(own, field.name, field.type, device)
    _keep_negative_zeros(floats)
    arrow_schema = base64.b64encode(schema.serialize()).decode()
    sizes, sinks = [rows for rows, _ in files], [_Sink(file) for _, file in files]
    page_bytes = min(max(frame.__sizeof__() // _PAGES, _LEAST_PAGE_BYTES), _MOST_PAGE_BYTES)
    options = (
        plc.io.parquet.ParquetWriterOptions.builder(plc.io.SinkInfo(sinks), table)
        .metadata(metadata)
        .key_value_metadata([{"ARROW:schema": arrow_schema}] * len(sinks))
        .compression(plc.io.types.CompressionType[compression.upper()])
        .utc_timestamps(_zoned(schema) == {True})
        .row_group_size_rows(ROW_GROUP_ROWS)
        .max_page_size_bytes(page_bytes)
        .build()
    )
    if len(sinks) > 1:
        starts = itertools.accumulate(sizes, initial=0)
        options.set_partitions(list(map(plc.io.types.PartitionInfo, starts, sizes)))
    plc.io.parquet.write_parquet(options)
    for sink in sinks:
        if sink.error is not None:
            raise sink.error

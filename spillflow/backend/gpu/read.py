"""Reading files on the GPU: Parquet, ORC, and plain bytes."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pylibcudf as plc
from rmm.pylibrmm.stream import PER_THREAD_DEFAULT_STREAM

from spillflow.backend import get_backend
from spillflow.backend.column import Column
from spillflow.backend.frame import Frame
from spillflow.backend.gpu.column import GpuColumn
from spillflow.backend.gpu.interop import conform, device_type


def _frame(decoded: Any, schema: pa.Schema) -> Frame:
    names = decoded.column_names(include_children=False)
    devices = dict(zip(names, decoded.tbl.columns(), strict=True))
    if absent := set(schema.names).difference(devices):
        raise ValueError(f"it did not find the column `{min(absent)}`")
    pairs = zip(schema.names, schema.types, strict=True)
    columns = {name: GpuColumn(conform(devices[name], kind), kind) for name, kind in pairs}
    return Frame(get_backend("gpu"), columns)


def read_parquet(
    paths: Sequence[str],
    schema: pa.Schema,
    part: list[list[int]] | range,
    footers: list[Any] | None = None,
) -> Frame:
    """The columns of `schema`, from the listed row groups of each file or a range of rows.

    `footers` are those of the files, already parsed.
    """
    options = (
        plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo(list(paths)))
        .use_pandas_metadata(False)
        .use_arrow_schema(False)
        .case_sensitive_names(True)
        .build()
    )
    options.set_column_names(schema.names)
    if isinstance(part, range):
        options.set_skip_rows(part.start)
        options.set_num_rows(len(part))
    else:
        options.set_row_groups(part)
    # Reads overlap on their threads' streams, and CUDA orders each of those with the default one.
    stream = PER_THREAD_DEFAULT_STREAM
    return _frame(plc.io.parquet.read_parquet(options, stream, parquet_metadatas=footers), schema)


def read_orc(path: str, schema: pa.Schema, stripes: range) -> Frame:
    """The columns of `schema`, from those stripes."""
    options = plc.io.orc.OrcReaderOptions.builder(plc.io.SourceInfo([path])).build()
    options.set_columns(schema.names)
    options.set_stripes([list(stripes)])
    return _frame(plc.io.orc.read_orc(options), schema)


def read_bytes(path: str, start: int, size: int) -> Column:
    """That range of a file as uint8, which KvikIO's threads read side by side."""
    utilities, kind = plc.io.parquet_io_utils, pa.uint8()
    (data,) = utilities.fetch_byte_ranges_to_device(
        plc.io.SourceInfo([path]),
        [plc.io.text.ByteRangeInfo(start, size)],
        utilities.IOSubmissionPolicy.SERIALIZE,
        PER_THREAD_DEFAULT_STREAM,
    )
    return GpuColumn(plc.Column(device_type(kind), size, data, None, 0, 0, []), kind)

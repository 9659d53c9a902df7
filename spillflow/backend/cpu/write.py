"""Writing Parquet on the CPU."""

from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.backend.base import ROW_GROUP_ROWS
from spillflow.backend.cpu.sorting import is_mostly_distinct
from spillflow.config.export import Compression


def write_parquet(table: pa.Table, sink: BinaryIO, compression: Compression) -> None:
    """Arrow builds a dictionary until it overflows, which for distinct values is time lost."""
    encoded: list[str] | bool = True
    if not any(map(pa.types.is_nested, table.schema.types)):  # Their leaves go by other names.
        pairs = zip(table.column_names, table.columns, strict=True)
        encoded = [name for name, values in pairs if not is_mostly_distinct(values)]
    pq.write_table(table, sink, ROW_GROUP_ROWS, compression=compression, use_dictionary=encoded)

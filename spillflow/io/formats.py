"""Telling a source's format, and handing it to that format's scan."""

from collections.abc import Sequence

import pyarrow as pa

from spillflow.config.source import SourceConfig
from spillflow.io.base import Scan
from spillflow.io.columnar.parquet import Parquet
from spillflow.io.columnar.scan import ColumnarScan
from spillflow.io.files import SourceFile, Storage, list_files


def scan(
    source: SourceConfig,
    files: Sequence[SourceFile] | None = None,
    previous: pa.Schema | None = None,
) -> Scan:
    """Reads the metadata and samples of a source, or of some of its files, in this process.

    `previous` is the source's schema in the last published run, for `new_columns` and
    `missing_columns`.
    """
    files = list_files(source) if files is None else files
    return ColumnarScan(source, files, previous, Parquet(Storage(source.storage_options)))

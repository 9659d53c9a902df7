"""Giving stored columns back the metadata that their files do not hold."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from spillflow.engine import Executor, Table
from spillflow.sources.base import Source
from spillflow.sources.frames.base import FrameSource


class WithMetadata(FrameSource):
    """Stored rows, with the metadata that their columns had in `described`."""

    def __init__(self, rows: Source, described: pa.Schema) -> None:
        self._rows, self._metadata = rows, {field.name: field.metadata for field in described}
        self.schema = self._marked(rows.schema)
        self.rows, self.decoded_bytes = rows.rows, rows.decoded_bytes
        self.provisional = rows.provisional

    def _marked(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema([f.with_metadata(self._metadata.get(f.name) or {}) for f in schema])

    def table(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        table = self._rows.open(executor, columns or None).table
        return dataclasses.replace(table, schema=self._marked(table.schema))

    def describe(self) -> str:
        return self._rows.describe()

    def fingerprint(self) -> str:
        return self._rows.fingerprint()

"""Reading back what an output has published, to match its keys or to rewrite its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from spillflow.backend import Frame
from spillflow.config.source import FormatName, SourceConfig
from spillflow.engine import Executor, Table
from spillflow.engine.derived import MappedTable
from spillflow.sinks.manifest import FileRecord
from spillflow.sources import Predicate, open_source
from spillflow.sources.snapshots import DataFile, Snapshot, logged_file


@dataclass(frozen=True)
class PublishedRows:
    """The `files` below the path of `place`, as rows of `schema`. Absent columns are null."""

    place: SourceConfig
    schema: pa.Schema
    files: Sequence[FileRecord]

    @classmethod
    def at(
        cls,
        path: str,
        format: FormatName,
        schema: pa.Schema,
        files: Sequence[FileRecord],
        **reading: object,
    ) -> "PublishedRows":
        """`reading` are more keys of a `source`."""
        place = SourceConfig.model_validate({"path": path, "format": format, **reading})
        return cls(place, schema, [file for file in files if file.rows])

    def read(
        self,
        files: Sequence[FileRecord],
        executor: Executor,
        columns: Sequence[str] | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> Table:
        """Some of the files. Their rows are numbered from 0, also where `predicates` skip some."""
        (root,) = self.place.paths
        snapshot = Snapshot(root, 0, self.schema, tuple(files[0].partition), lambda *_: ())
        listed = []
        for file in files:
            values = {
                name: pa.scalar(text, pa.string()).cast(self.schema.field(name).type).as_py()
                for name, text in file.partition.items()
            }
            entry = DataFile(snapshot, file.path, values, file.rows, file.size)
            listed.append(logged_file(f"{root}/{file.path}", entry))
        table = open_source(self.place, listed).open(executor, columns, None, predicates).table
        schema = pa.schema(map(self.schema.field, table.schema.names))
        if schema == table.schema:
            return table
        # Parquet has no unit of seconds, for one.
        return MappedTable(schema, table.parts, table, partial(_cast, schema), [])


def _cast(schema: pa.Schema, frame: Frame, _: Sequence[str]) -> Frame:
    fields = (field for field in schema if field.name in frame.columns)
    return frame.assign({field.name: frame[field.name].cast(field.type) for field in fields})

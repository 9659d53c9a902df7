"""An output's quarantine as a source, and what is left of it after a replay."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from spillflow.backend import Backend
from spillflow.config.source import SourceConfig
from spillflow.engine import Executor
from spillflow.pipeline.published import PublishedRows
from spillflow.sinks.filesystem import files_under
from spillflow.sinks.manifest import FileRecord
from spillflow.sources import FileSource, OpenedSource, Predicate
from spillflow.sources.base import project
from spillflow.sources.files import local_file


class QuarantineSource(FileSource):
    """The rows in a folder of quarantine files, with only the columns that their source had.

    A file's name starts with the version whose run set its rows aside.
    """

    format = "parquet"
    guesses = ()
    can_push_filters = False

    def __init__(self, folder: Path, schema: pa.Schema, like: SourceConfig) -> None:
        self.paths = dict(sorted(files_under(folder).items()))
        self.schema = schema.remove_metadata()
        self.files = [local_file(str(path)) for path in self.paths.values()]
        self.decoded_bytes = 0
        self.records: list[FileRecord] = []
        for name, file in zip(self.paths, self.files, strict=True):
            footer = pq.read_metadata(file.path)
            version = name.partition(".")[0]
            self.records.append(
                FileRecord(path=name, rows=footer.num_rows, size=file.size, version=version)
            )
            groups = map(footer.row_group, range(footer.num_row_groups))
            self.decoded_bytes += sum(group.total_byte_size for group in groups)
        self.rows = sum(record.rows for record in self.records)
        self._stored = PublishedRows.at(
            str(folder), "parquet", self.schema, self.records, part_size=like.part_size
        )
        self.source = self._stored.place

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        table = self._stored.read(self.records, executor, project(self.schema, columns).names)
        return OpenedSource(table, [record.rows for record in self.records], self.schema)

    def head(self, rows: int) -> pa.Table:
        return ds.dataset(self.files[0].path, self.schema, "parquet").head(rows)


def keep_failing(old: str, name: str, again: Sequence[str], target: str, _: Backend) -> int:
    """Writes those rows of the file `old` that are in the files `again`, and gives their count.

    Each file ends in its rows' file, number and failed expectations. In `again` the first two point
    to `old`, as `name`, and the rows that are written keep those that point to the source.
    """
    failing = ds.dataset(list(again), format="parquet")
    file, row, failed = failing.schema.names[-3:]
    found = failing.to_table([row, failed], filter=ds.field(file) == name).sort_by(row)
    if found.num_rows:
        rows = pq.ParquetFile(old).read().take(found[row])
        last = rows.num_columns - 1
        pq.write_table(rows.set_column(last, rows.column_names[last], found[failed]), target)
    return int(found.num_rows)

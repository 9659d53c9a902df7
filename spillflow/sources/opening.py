"""From a `source` section to its files, or to the table that it names."""

from collections.abc import Sequence

import pyarrow as pa

from spillflow.config.source import SourceConfig
from spillflow.sources import listing
from spillflow.sources.base import FileSource
from spillflow.sources.delta.feed import ChangeFeed, DeltaFeed
from spillflow.sources.feed import Batch, Feed
from spillflow.sources.files import SourceFile
from spillflow.sources.formats import open_files
from spillflow.sources.iceberg.catalog import is_iceberg
from spillflow.sources.iceberg.feed import IcebergFeed


def find_input(source: SourceConfig) -> tuple[Batch, Feed | None]:
    """All that a source has now, and its feed if it is one whole table."""
    feed: Feed | None
    if source.database is not None:
        from spillflow.sources.database.feed import DatabaseFeed  # It imports Dask.

        feed = DatabaseFeed(source)
    elif is_iceberg(source):
        feed = IcebergFeed(source)
    elif source.changes or source.version is not None:
        feed = (ChangeFeed if source.changes else DeltaFeed).named_by(source)
    else:
        files = listing.list_files(source)
        return Batch(files), DeltaFeed.of_listing(source, files)
    return feed.whole(), feed


def list_files(source: SourceConfig) -> list[SourceFile]:
    """The files of each path in turn. Those of a table have their entries in its log."""
    return list(find_input(source)[0].files)


def open_source(
    source: SourceConfig,
    files: Sequence[SourceFile] | Batch | None = None,
    previous: pa.Schema | None = None,
    appending: bool = False,
) -> FileSource:
    """Reads the metadata and samples of a source, or of some of it, in this process.

    `previous` is the source's schema in the last published run, for `new_columns` and
    `missing_columns`. When `appending` to that run's rows, a guess keeps to its types where the
    values allow, and what is ambiguous is read as it was then.
    """
    if isinstance(files, Batch):
        batch = files
    else:
        batch = find_input(source)[0] if files is None or source.database else Batch(files)
    if batch.open is not None:
        return batch.open(previous, appending)
    return open_files(source, batch.files, previous, appending)

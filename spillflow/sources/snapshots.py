"""What the log of a Delta or Iceberg table says of its data files."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spillflow.core.urls import is_url
from spillflow.sources.files import LogEntry, SourceFile, TableSnapshot, local_file

_REVISION = "+deleted:"

Bounds = Mapping[str | None, tuple[Any, Any]]
"""By a data file's path in its table: values that none of a column's lie below or above."""


@dataclass(frozen=True)
class Snapshot(TableSnapshot):
    """`id` stays the same wherever the table moves. `bounds` takes the name of a column.

    The fields of `schema` say what the data files call them, as `columnar.mapping` describes.
    """

    id: str = ""
    title: str = ""
    bounds: Callable[[str], Bounds] = lambda _: {}


@dataclass(frozen=True)
class DataFile(LogEntry):
    """`rows` counts all that the file stores, and `live` is false for those that are deleted.

    `partition` has the value of any column that the file does not store.
    """

    snapshot: Snapshot
    rows: int | None = None
    size: int = 0
    live: pa.BooleanArray | None = None
    revision: str = ""
    """Changes when `live` does."""


def entry_of(file: SourceFile) -> DataFile | None:
    """The file's entry in the log of its table, if it is in one."""
    return file.log_entry if isinstance(file.log_entry, DataFile) else None


def in_table(file: SourceFile, entry: DataFile) -> SourceFile:
    """The file with its entry, and with a stamp that changes when rows are deleted from it."""
    stamp = file.stamp + (_REVISION + entry.revision if entry.revision else "")
    return SourceFile(file.path, file.size, stamp, entry, file.hive_root)


def as_stored(file: SourceFile) -> SourceFile:
    """The inverse of `in_table`."""
    return SourceFile(file.path, file.size, file.stamp.partition(_REVISION)[0])


def logged_file(path: str, entry: DataFile) -> SourceFile:
    """A file that only a log has named. No store is asked about it, since it never changes."""
    if not is_url(path):
        with suppress(OSError):  # reading it will say so
            return in_table(local_file(path), entry)
    return in_table(SourceFile(path, entry.size, ""), entry)


def without_rows(path: str, snapshot: Snapshot) -> SourceFile:
    """What stands for a table, or a range of its versions, that has no data files."""
    return SourceFile(path, 0, "", DataFile(snapshot, None, {}, rows=0))


def live_rows(file: SourceFile, start: int, rows: int) -> int:
    """How many of that many rows of a file, from its row `start`, are not deleted."""
    entry = entry_of(file)
    return rows if entry is None or entry.live is None else entry.live.slice(start, rows).true_count

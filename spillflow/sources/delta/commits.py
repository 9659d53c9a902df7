"""What each commit to a Delta table did to its rows. `deltalake` gives only whole snapshots."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spillflow.core.delta import LOG_FOLDER
from spillflow.core.threads import thread_map
from spillflow.core.urls import display_path, is_url
from spillflow.sources.columnar.mapping import stored_name
from spillflow.sources.delta.log import path_in_table
from spillflow.sources.feed import HistoryGoneError
from spillflow.sources.files import Storage, wrap_read_errors
from spillflow.sources.snapshots import DataFile, Snapshot
from spillflow.sources.types import canonical

Action = Mapping[str, Any]
_ENDS_IN_A_ZONE = re.compile(r"(Z|[-+]\d\d:\d\d)$")


@dataclass(frozen=True)
class Commit:
    """The files whose rows it `added` and `removed`, and those in which it `recorded` changes.

    A compaction has none of them.
    """

    version: int
    operation: str
    added: Sequence[Action]
    removed: Sequence[Action]
    recorded: Sequence[Action]


def commits_after(version: int, snapshot: Snapshot, storage: Storage) -> list[Commit]:
    """Those that lead from that version to the snapshot."""
    table = f"The Delta table {display_path(snapshot.root)}"
    if snapshot.version < version:
        raise HistoryGoneError(
            f"{table} is at version {snapshot.version}, but it was read up to version {version}."
        )

    def read(number: int) -> Commit:
        path = f"{snapshot.root}/{LOG_FOLDER}/{number:020}.json"
        with wrap_read_errors(path, "a Delta commit"):
            if not exists(path, storage):
                problem = f"was read up to version {version}, and its log no longer has {number}."
                raise HistoryGoneError(f"{table} {problem}")
            with storage.open(path) as opened:
                actions = [json.loads(line) for line in opened.read().splitlines() if line.strip()]

        def of(kind: str) -> list[Action]:
            return [each[kind] for each in actions if each.get(kind)]

        added, removed = ([a for a in of(kind) if a["dataChange"]] for kind in ("add", "remove"))
        operation = next((each.get("operation") for each in of("commitInfo")), None)
        return Commit(number, operation or "a commit", added, removed, of("cdc"))

    return thread_map(read, range(version + 1, snapshot.version + 1))


def exists(path: str, storage: Storage) -> bool:
    """Whether a file that the log has named is still there."""
    if not is_url(path):
        return os.path.isfile(path)
    system, inner = storage.locate(path)
    return bool(system.exists(inner))


def entry_for(action: Action, snapshot: Snapshot) -> DataFile:
    """A file as an action describes it, read with the snapshot's columns."""
    path = path_in_table(snapshot.root, action["path"])
    if action.get("partitionValues") is None and snapshot.partition_columns:
        raise HistoryGoneError(
            f"The log of the Delta table {display_path(snapshot.root)} does not say which "
            f"partition `{path}` was in."
        )
    texts = action.get("partitionValues") or {}
    fields = [field for field in snapshot.schema if stored_name(field) in texts]
    with wrap_read_errors(f"{snapshot.root}/{LOG_FOLDER}"):
        values = {f.name: _typed(texts[stored_name(f)], canonical(f.type)) for f in fields}
    if set(values) != set(snapshot.partition_columns):
        snapshot = dataclasses.replace(snapshot, partition_columns=tuple(values))
    rows = json.loads(action.get("stats") or "{}").get("numRecords")
    return DataFile(snapshot, path, values, rows, action.get("size") or 0)


def _typed(text: str | None, kind: pa.DataType) -> Any:
    if not text:
        return None
    if pa.types.is_timestamp(kind) and kind.tz and not _ENDS_IN_A_ZONE.search(text):
        text += "Z"
    return pa.scalar(text).cast(kind).as_py()

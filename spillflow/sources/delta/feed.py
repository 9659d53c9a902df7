"""A whole Delta table: the rows that were added since a version, or all changes since then."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spillflow.config.source import SourceConfig
from spillflow.core.delta import LOG_FOLDER
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.threads import thread_map
from spillflow.core.urls import display_path, is_url
from spillflow.sources.delta.commits import Action, Commit, commits_after, entry_for, exists
from spillflow.sources.delta.listing import delta_root
from spillflow.sources.delta.log import read_log
from spillflow.sources.feed import (
    Batch,
    Feed,
    FilesGoneError,
    HistoryGoneError,
    Position,
    RowsChangedError,
)
from spillflow.sources.files import SourceFile, Storage, wrap_read_errors
from spillflow.sources.listing import list_files
from spillflow.sources.snapshots import (
    DataFile,
    Snapshot,
    entry_of,
    logged_file,
    without_rows,
)

_TYPE, _VERSION = "_change_type", "_commit_version"
_OLD_ROWS = pa.array(["delete", "update_preimage"])


class DeltaFeed(Feed):
    """Takes each added row from the file that it was added in, whatever was compacted since."""

    has_plain_inputs = True

    def __init__(
        self, source: SourceConfig, snapshot: Snapshot, files: Sequence[SourceFile]
    ) -> None:
        self._storage, self._snapshot, self._files = (
            Storage(source.storage_options),
            snapshot,
            files,
        )
        self.key, self.location = snapshot.id, snapshot.root
        self.position = {"version": snapshot.version}
        self._name = f"the Delta table {display_path(snapshot.root)}"
        self._files_at = functools.lru_cache(maxsize=2)(
            lambda version: read_log(snapshot.root, source.storage_options, version)[1]
        )

    @classmethod
    def of_listing(cls, source: SourceConfig, files: Sequence[SourceFile]) -> Self | None:
        """If the source's one path is the folder of the table that these files are in."""
        entry = entry_of(files[0])
        if entry is None or len(source.paths) > 1 or _real(source.paths[0]) != entry.snapshot.root:
            return None
        return cls(source, entry.snapshot, files)

    @classmethod
    def named_by(cls, source: SourceConfig) -> Self:
        """For a source with `version` or `changes`, whose path must be a table's folder."""
        (path,) = source.paths
        if (root := delta_root(path, source.storage_options)) != _real(path):
            if root is None:
                list_files(source)  # raises if there is nothing at all
            raise ConfigError(
                f"Needs the folder of a Delta table, and {display_path(path)} is not one.",
                ("source", "changes" if source.changes else "version"),
            )
        assert root is not None
        snapshot, entries = read_log(root, source.storage_options, source.version)
        files = [logged_file(path, entry) for path, entry in sorted(entries.items())]
        for file in files:
            if not is_url(root) and not os.path.isfile(file.path):
                raise InputError(
                    f"Version {snapshot.version} of the Delta table {root} needs {file.path}, "
                    "which is gone, as after a VACUUM."
                )
        return cls(source, snapshot, files or [without_rows(f"{root}/{LOG_FOLDER}", snapshot)])

    def whole(self) -> Batch:
        return Batch(self._files)

    def since(self, position: Position, only_added: bool) -> Batch | None:
        commits = commits_after(position["version"], self._snapshot, self._storage)
        for commit in commits:
            if commit.removed and not only_added:
                raise RowsChangedError(
                    f"Rows of {self._name} were changed or deleted in version {commit.version} "
                    f"({commit.operation}), so reading only what was added would miss that. Set "
                    "`source.changes: true` with `export.mode: merge` to follow such changes. If "
                    "its new files only ever hold new rows, set `export.on_rewritten: append`."
                )
        entries = [
            self._entry(action, commit.version)
            for commit in commits
            for action in _unpaired(commit.added, commit.removed)
        ]
        return self._batch(entries, FilesGoneError)

    def _entry(self, action: Action, version: int) -> DataFile:
        """The file that an action names, with the rows that it had in that version."""
        entry = entry_for(action, self._snapshot)
        if not action.get("deletionVector"):
            return entry
        then = self._files_at(version)[f"{self.location}/{entry.path}"]
        return dataclasses.replace(entry, rows=then.rows, live=then.live, revision=then.revision)

    def _batch(self, entries: Sequence[DataFile], gone: type[HistoryGoneError]) -> Batch | None:
        listed = {each.path: file for file in self._files if (each := entry_of(file))}
        self._require([each for each in entries if each.path not in listed], gone)
        files = []
        for entry in entries:
            file = logged_file(f"{self.location}/{entry.path}", entry)
            known = listed.get(entry.path)
            same = known and (own := entry_of(known)) and own.revision == entry.revision
            files.append(dataclasses.replace(known, log_entry=entry) if known and same else file)
        return Batch(files) if files else None

    def _require(self, entries: Sequence[DataFile], gone: type[HistoryGoneError]) -> None:
        paths = [f"{self.location}/{entry.path}" for entry in entries]
        with wrap_read_errors(self.location):
            found = thread_map(lambda path: exists(path, self._storage), paths)
        for path in (path for path, is_there in zip(paths, found, strict=True) if not is_there):
            raise gone(
                f"{display_path(path)} was vacuumed from {self._name} before its rows were read."
            )


class ChangeFeed(DeltaFeed):
    """Every change as a row. Within a commit, rows as they were come before rows as they became.

    A commit that recorded no changes of its own deletes the rows of the files that it removed, and
    inserts those of the files that it added.
    """

    only_new = True
    has_plain_inputs = False

    def __init__(
        self, source: SourceConfig, snapshot: Snapshot, files: Sequence[SourceFile]
    ) -> None:
        super().__init__(source, snapshot, files)
        for name in {_TYPE, _VERSION}.intersection(snapshot.schema.names):
            raise InputError(f"`changes` adds the column `{name}`, which {self._name} has already.")
        self._schema = pa.schema([*snapshot.schema, (_TYPE, pa.string()), (_VERSION, pa.int64())])

    def whole(self) -> Batch:
        version = self._snapshot.version
        return Batch(
            [
                dataclasses.replace(file, log_entry=self._as_change(entry, version, "insert"))
                for file in self._files
                if (entry := entry_of(file))
            ]
        )

    def since(self, position: Position, only_added: bool) -> Batch | None:
        entries: list[DataFile] = []
        for commit in commits_after(position["version"], self._snapshot, self._storage):
            entries += self._recorded(commit) if commit.recorded else self._implied(commit)
        return self._batch(entries, HistoryGoneError)

    def _as_change(self, entry: DataFile, version: int, kind: str | None) -> DataFile:
        constants = {_VERSION: version} | ({_TYPE: kind} if kind else {})
        snapshot = dataclasses.replace(
            entry.snapshot,
            schema=self._schema,
            partition_columns=(*entry.snapshot.partition_columns, *constants),
        )
        return dataclasses.replace(
            entry, snapshot=snapshot, partition={**entry.partition, **constants}
        )

    def _implied(self, commit: Commit) -> Iterator[DataFile]:
        old = {action["path"]: self._entry(action, commit.version - 1) for action in commit.removed}
        new = {action["path"]: self._entry(action, commit.version) for action in commit.added}
        for kind, entries, others in (("delete", old, new), ("insert", new, old)):
            for path, entry in entries.items():
                if path not in others:
                    yield self._as_change(entry, commit.version, kind)
                elif (other := others[path]).live is not None:  # Its deletion vector has changed.
                    differs = pc.invert(other.live)
                    live = differs if entry.live is None else pc.and_(entry.live, differs)
                    changed = dataclasses.replace(entry, rows=other.rows, live=live)
                    yield self._as_change(changed, commit.version, kind)

    def _recorded(self, commit: Commit) -> Iterator[DataFile]:
        """A writer may record a commit's old and new rows in any order, also within a file."""
        entries = [
            self._as_change(entry_for(action, self._snapshot), commit.version, None)
            for action in commit.recorded
        ]
        self._require(entries, HistoryGoneError)
        olds = thread_map(self._old_rows, entries)
        for masks in (olds, map(pc.invert, olds)):
            for entry, live in zip(entries, masks, strict=True):
                if live.true_count:
                    yield dataclasses.replace(entry, rows=len(live), live=live)

    def _old_rows(self, entry: DataFile) -> pa.BooleanArray:
        path = f"{self.location}/{entry.path}"
        with wrap_read_errors(path, "Parquet"), self._storage.open(path) as opened:
            kinds = pq.ParquetFile(opened, read_dictionary=[_TYPE]).read([_TYPE])[_TYPE]
        return pc.is_in(kinds, _OLD_ROWS).combine_chunks()


def _unpaired(added: Sequence[Action], removed: Sequence[Action]) -> list[Action]:
    """The added files, less those that only got another deletion vector."""
    paths = {action["path"] for action in removed}
    return [action for action in added if action["path"] not in paths]


def _real(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.realpath(path)

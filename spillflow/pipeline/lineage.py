"""Following rows through an upstream table, whose files get new names when it is rewritten.

An *origin* stands for a file that rows first came from: `NAME:CONTENT`, a hash of its path and one
of what it held. Origins pass down a chain of Spillflow outputs through their manifests.
"""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from spillflow.core.errors import ConfigError, InputError
from spillflow.core.formats import digest
from spillflow.core.urls import display_path, is_url
from spillflow.pipeline.identity import (
    MatchedInputs,
    PublishedInput,
    Rewrite,
    hive_folders,
    in_other_partitions,
)
from spillflow.sinks.choose import existing_output
from spillflow.sinks.filesystem import filesystem_for
from spillflow.sinks.keys import KEYED_MODES
from spillflow.sinks.manifest import SIDE_FOLDER, FileRecord, InputRecord, Manifest, version_of
from spillflow.sources import SourceFile

Origins = Mapping[str, Sequence[str]]


def origin_key(path: str) -> str:
    """What an input's origins are stored under. The files of one upstream run share theirs."""
    return version_of(path) or os.path.basename(path)


class UpstreamTable:
    """A Spillflow output, or any table with a log, that some of the listed files are in."""

    def __init__(self, root: str, storage_options: dict[str, Any]) -> None:
        self.root, self._options = root, storage_options
        self.files: list[SourceFile] = []
        self._destination = existing_output(root, storage_options)
        try:
            self.manifest = self._destination.committed()
        except ConfigError:
            self.manifest = None  # Others write here too, so the origins of its rows are unknown.

    @property
    def mode(self) -> str | None:
        """The export mode of its current version, if Spillflow made that."""
        return self.manifest.config["export"]["mode"] if self.manifest else None

    def require_whole(self) -> None:
        """Raises if the listed files are not all of one published version."""
        for file in self.files if self.manifest else ():
            if file.log_entry is None and self._record(file) is None:
                raise InputError(
                    f"{display_path(file.path)} is not in the manifest of "
                    f"{display_path(self.root)}, which is being published or whose last run was "
                    "cut short. Let that pipeline finish."
                )

    @functools.cached_property
    def _records(self) -> dict[str, FileRecord]:
        return {file.path: file for file in self.manifest.files} if self.manifest else {}

    def _record(self, file: SourceFile) -> FileRecord | None:
        inside = file.log_entry.path if file.log_entry else _real(file.path)[len(self.root) + 1 :]
        return self._records.get(inside or "")

    def has_dropped(self, published: PublishedInput) -> bool:
        """Whether that input was in this table, and is no longer, though it may be on the disk."""
        path = _real(published.file.path) if published.file else _place(published.record)
        if not path.startswith(f"{self.root}/"):
            return False
        if self._active is not None:
            return path not in self._active
        return path[len(self.root) + 1 :] not in self._records if self.manifest else published.gone

    @functools.cached_property
    def _active(self) -> Collection[str] | None:
        entry = self.files[0].log_entry
        return entry.snapshot.list_active(self.root, self._options) if entry else None

    def rows(self, files: Iterable[SourceFile]) -> int:
        """How many rows these files have."""
        return sum(record.rows for record in map(self._record, files) if record)

    def origins(self, wanted: Iterable[str]) -> dict[str, list[str]]:
        """The origins of the listed files, and of those `wanted` versions that it still knows."""
        if self.manifest is None:
            return {}
        found = _by_version(self.manifest)
        moved: dict[str, set[str]] = defaultdict(set)
        for file in self.files:
            if (record := self._record(file)) and all(each in found for each in record.versions):
                moved[origin_key(file.path)].update(o for v in record.versions for o in found[v])
        found |= {key: sorted(origins) for key, origins in moved.items()}
        if set(wanted) - found.keys():
            for earlier in self._destination.history().others:
                found = _by_version(earlier) | found
        return found


class Lineage:
    """The upstream tables of the listed files, and the origins of those and of published inputs."""

    def __init__(
        self,
        listed: Sequence[SourceFile],
        current: Manifest | None,
        storage_options: dict[str, Any],
    ) -> None:
        self._options = storage_options
        self._tables: dict[str, UpstreamTable] = {}
        self._is_output = functools.cache(self._has_manifest)
        for file in listed:
            entry = file.log_entry
            if root := entry.snapshot.root if entry else self._output_of(file.path):
                if root not in self._tables:
                    self._tables[root] = UpstreamTable(root, storage_options)
                self._tables[root].files.append(file)
        self.origins = dict(current.origins) if current else {}
        records = (
            current.inputs if current and current.config["export"]["mode"] != "overwrite" else ()
        )
        for table in self._tables.values():
            table.require_whole()
            # The manifests of the first release have no origins.
            earlier = (r.path for r in records if _place(r).startswith(f"{table.root}/"))
            self.origins |= table.origins(set(map(origin_key, earlier)) - self.origins.keys())

    def _output_of(self, path: str) -> str | None:
        if not version_of(path):
            return None
        folders = [_real(path).rpartition("/")[0]]
        while "=" in folders[0].rpartition("/")[2]:
            folders.insert(0, folders[0].rpartition("/")[0])
        return next(filter(self._is_output, folders), None)

    def _has_manifest(self, folder: str) -> bool:
        try:
            return bool(filesystem_for(folder, self._options).children(f"{folder}/{SIDE_FOLDER}"))
        except ConfigError:
            return False  # Credentials may be scoped to a prefix below this folder.

    def knows_origins(self, root: str) -> bool:
        """Whether that table's manifest tells which inputs each file's rows are from."""
        return root in self._tables and self._tables[root].mode not in (None, *KEYED_MODES)

    def add_rewrites(self, inputs: MatchedInputs) -> None:
        """Finds the new files that may repeat the rows of inputs that their table has dropped."""
        in_tables = {file for table in self._tables.values() for file in table.files}
        inputs.rewrites = [each for each in inputs.rewrites if in_tables.isdisjoint(each.new)]
        unpublished = set(inputs.new)
        for table in self._tables.values():
            old = [e for e in inputs.published if not e.listed and table.has_dropped(e)]
            for each in old:
                each.file, each.gone = None, True
            new = [file for file in table.files if file in unpublished]
            inputs.rewrites += self._rewrites(table, [e for e in old if e.record.rows], new)

    def _rewrites(
        self, table: UpstreamTable, old: list[PublishedInput], new: list[SourceFile]
    ) -> Iterable[Rewrite]:
        if table.mode in KEYED_MODES:  # Any new file may hold rows of any that is gone.
            yield from [Rewrite(old, new)] * bool(old and new)
            return
        same_old, same_new = self._related(old, new, lambda a, b: bool(a & b))
        rows = sum(each.record.rows for each in same_old)
        before, after = (
            self._union(e.record.path for e in same_old),
            self._union(f.path for f in same_new),
        )
        if same_new and before == after and rows == table.rows(same_new):
            yield Rewrite(same_old, same_new, same_rows=True)
            old = [each for each in old if each not in set(same_old)]
            new = [file for file in new if file not in set(same_new)]
        mode = table.mode

        def may_repeat(before: frozenset[str], after: frozenset[str]) -> bool:
            if before and after and mode != "replace_partitions":
                return bool(_halves(before) & _halves(after))
            return mode != "overwrite"

        old, new = self._related(old, new, may_repeat)
        if new:
            before, after = (
                self._union(e.record.path for e in old),
                self._union(f.path for f in new),
            )
            halves = _halves(after)
            kept = all(_halves([origin]) & halves for origin in before)
            yield Rewrite(old, new, covers=kept or mode != "overwrite")

    def _union(self, paths: Iterable[str]) -> frozenset[str]:
        keys = set(map(origin_key, paths))
        return frozenset(origin for key in keys for origin in self.origins.get(key, ()))

    def _related(
        self,
        old: Sequence[PublishedInput],
        new: Sequence[SourceFile],
        test: Callable[[frozenset[str], frozenset[str]], bool],
    ) -> tuple[list[PublishedInput], list[SourceFile]]:
        """Those that pass `test` with one on the other side, perhaps in the same partition."""
        sides = [self._groups(each.record.path for each in old), self._groups(f.path for f in new)]
        related = set()
        for before, old_folders in sides[0].items():
            for after, new_folders in sides[1].items():
                if test(before, after):
                    related |= _in_shared_partitions(old_folders, new_folders)
        return (
            [each for each in old if each.record.path in related],
            [file for file in new if file.path in related],
        )

    def _groups(self, paths: Iterable[str]) -> dict[frozenset[str], dict[str, list[str]]]:
        """The paths by their origins, and then by their folder."""
        of_key = functools.cache(lambda key: frozenset(self.origins.get(key, ())))
        groups: dict[frozenset[str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for path in paths:
            groups[of_key(origin_key(path))][path.rpartition("/")[0] + "/"].append(path)
        return groups


def _in_shared_partitions(old: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> set[str]:
    if len({tuple(hive_folders(folder)) for folder in (*old, *new)}) == 1:
        values = {tuple(hive_folders(folder).values()): folder for folder in old}
        keyed = ((values.get(tuple(hive_folders(folder).values())), folder) for folder in new)
        pairs = [(one, other) for one, other in keyed if one is not None]
    else:
        pairs = [(a, b) for a in old for b in new if not in_other_partitions(a, b)]
    return {path for one, other in pairs for path in (*old[one], *new[other])}


def _by_version(manifest: Manifest) -> dict[str, list[str]]:
    """The origins of the rows that each run wrote."""
    found: dict[str, set[str]] = defaultdict(set)
    for record in manifest.inputs:
        own = f"{record.relative or record.path}", f"{record.size} {record.sample or record.stamp}"
        inherited = [each.split(":") for each in manifest.origins.get(origin_key(record.path), ())]
        folders = hive_folders(record.path)
        for halves in inherited or [list(own)] if record.rows else ():
            found[record.version].add(":".join(digest([half, folders]) for half in halves))
    return {version: sorted(origins) for version, origins in found.items()}


def _halves(origins: Iterable[str]) -> set[str]:
    return {half for origin in origins for half in origin.split(":")}


def _real(path: str) -> str:
    return path if is_url(path) else os.path.realpath(path)


def _place(record: InputRecord) -> str:
    return record.target or record.path

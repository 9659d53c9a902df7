"""Finding the Delta tables that a path reaches into, and keeping only their active files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from spillflow.core.delta import LOG_FOLDER
from spillflow.core.errors import InputError, MissingInputError
from spillflow.core.threads import thread_map
from spillflow.core.urls import display_path, is_url
from spillflow.sources.delta.log import read_log
from spillflow.sources.files import (
    SourceFile,
    Storage,
    is_glob,
    is_hidden,
    root_of,
    wrap_read_errors,
)
from spillflow.sources.snapshots import DataFile, Snapshot, in_table, without_rows


def delta_root(path: str, storage_options: Mapping[str, Any]) -> str | None:
    """The root of the Delta table that a source path names or lies in. No log is read.

    Tables further down, which a parent folder or a wildcard reaches, show only in the `delta`
    entries of `list_files`.
    """
    tables = DeltaTables(Storage(dict(storage_options)))
    with wrap_read_errors(path):
        return tables.root_above(tables.resolve(root_of(path)))


class DeltaTables:
    """The tables among a source's paths. Each log is read once, so all paths see one version."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._has_log: dict[str, bool] = {}
        self._resolved: dict[str, str] = {}
        self._logs: dict[str, tuple[Snapshot, dict[str, DataFile]]] = {}

    def learn(self, folder: str, paths: Iterable[str]) -> None:
        """Takes a listing of everything below a folder, which saves asking the store for logs."""
        for path in paths:
            root, log, _ = path.partition(f"/{LOG_FOLDER}/")
            if log:
                self._has_log[root] = True
            for above in _upwards(path.rpartition("/")[0]):
                if len(above) >= len(folder):
                    self._has_log.setdefault(above, False)

    def resolve(self, path: str) -> str:
        """`path` without links, which may lead into a table from outside it."""
        if is_url(path):
            return path
        if path not in self._resolved:
            folder, name = os.path.split(path)
            if os.path.islink(path) or name in ("", ".", ".."):
                self._resolved[path] = os.path.realpath(path)
            else:
                self._resolved[path] = os.path.join(self.resolve(folder), name)
        return self._resolved[path]

    def root_above(self, folder: str) -> str | None:
        """The nearest table at or above a resolved folder."""
        return next(filter(self._is_table, _upwards(folder)), None)

    def active_files(
        self, pattern: str, listing: Callable[[], list[SourceFile]]
    ) -> list[SourceFile]:
        """The files that `listing` finds for `pattern`, less those that a table's log disowns."""
        files = listing()
        start = self.resolve(root_of(pattern))
        roots = self._roots(files)
        is_folder = not is_glob(pattern) and [file.path for file in files] != [pattern]
        named = is_folder and self._is_table(start)
        tables = sorted({*filter(None, roots), *[start] * named})
        if not tables:
            return files
        for root in tables:
            if root not in self._logs:
                self._logs[root] = read_log(root, self._storage.options)
        entries = {path: entry for root in tables for path, entry in self._logs[root][1].items()}
        wanted = set(filter(_matcher(pattern, start), entries))
        if wanted.difference(self.resolve(file.path) for file in files):
            # A commit may have come between the listing and the log.
            files = listing()
            roots = self._roots(files)
            for path in sorted(wanted.difference(self.resolve(file.path) for file in files)):
                raise InputError(
                    f"{display_path(path)} is in the log of its Delta table, but the file is not "
                    "there."
                )
        active = [
            in_table(file, entry) if entry else file
            for file, root in zip(files, roots, strict=True)
            if (entry := entries.get(self.resolve(file.path))) or not (root or named)
        ]
        return active or self._without_rows(pattern, self._logs[tables[0]][0], bool(entries))

    def _without_rows(self, pattern: str, table: Snapshot, has_files: bool) -> list[SourceFile]:
        if has_files or os.path.isfile(pattern):
            raise MissingInputError(
                f"source.path: {display_path(pattern)} names no file of version {table.version} of "
                f"the Delta table {display_path(table.root)}. Read the table by that path."
            )
        return [without_rows(f"{table.root}/{LOG_FOLDER}", table)]

    def _roots(self, files: Sequence[SourceFile]) -> list[str | None]:
        """The table in whose folder each file lies. Without Parquet files, none is looked for."""
        if not any(display_path(file.path).endswith(".parquet") for file in files):
            return [None] * len(files)
        folders = [self.resolve(file.path).rpartition("/")[0] for file in files]
        candidates = {above for folder in set(folders) for above in _upwards(folder)}
        thread_map(self._is_table, list(filter(is_url, candidates.difference(self._has_log))))
        roots = {folder: self.root_above(folder) for folder in set(folders)}
        return [roots[folder] for folder in folders]

    def _is_table(self, folder: str) -> bool:
        if folder not in self._has_log:
            self._has_log[folder] = self._find_log(f"{folder}/{LOG_FOLDER}")
        return self._has_log[folder]

    def _find_log(self, log: str) -> bool:
        if not is_url(log):
            return os.path.isdir(log)
        if log.startswith(("http://", "https://")):  # Many servers answer for any path.
            return False
        system, inner = self._storage.locate(log)
        try:
            return bool(system.isdir(inner))
        except PermissionError:  # Credentials may be scoped to a prefix below this folder.
            return False


def _upwards(folder: str) -> Iterator[str]:
    """A folder and its parents, up to a hidden one: what lies in that is no table's data."""
    while folder and not folder.endswith((":/", "://")):
        yield folder
        folder, _, name = folder.rpartition("/")
        if is_hidden(name):
            return


def _matcher(pattern: str, start: str) -> Callable[[str], object]:
    """Tells whether `pattern`, whose root resolves to `start`, names a path or a folder above."""
    from fsspec.utils import glob_translate

    below = pattern[len(root_of(pattern)) :].strip("/") if is_glob(pattern) else ""
    if not below:
        return lambda path: f"{path}/".startswith(f"{start}/")
    wildcards = re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", below)
    forms = [re.compile(glob_translate(each)) for each in (wildcards, f"{wildcards}/**")]
    return lambda path: (
        path.startswith(f"{start}/") and any(form.match(path[len(start) + 1 :]) for form in forms)
    )

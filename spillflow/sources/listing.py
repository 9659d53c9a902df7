"""Finding a source's files, on a local disk or through fsspec."""

import dataclasses
import glob
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial

from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError, MissingInputError, suggest
from spillflow.core.urls import display_path, is_url
from spillflow.sources.delta.listing import DeltaTables
from spillflow.sources.files import (
    SourceFile,
    Storage,
    is_glob,
    is_hidden,
    local_file,
    root_of,
    wrap_read_errors,
)
from spillflow.sources.provenance import above_partitions

_STAMP_KEYS = (
    "ETag",
    "etag",
    "generation",
    "LastModified",
    "Last-Modified",
    "mtime",
    "updated",
    "created",
)


def list_files(source: SourceConfig) -> list[SourceFile]:
    """The files of each path in turn, in natural order: `part-2` comes before `part-10`.

    Within a Delta table, these are the files of its latest snapshot, each with its `delta` entry.
    """
    storage = Storage(source.storage_options)
    tables = DeltaTables(storage)
    files: dict[str, SourceFile] = {}
    for pattern in source.paths:
        with wrap_read_errors(pattern):
            found = tables.active_files(pattern, partial(_list, pattern, storage, tables))
        if not found:
            raise MissingInputError(f"source.path: {_why_empty(pattern)}")
        for file in sorted(found, key=_natural_order):
            files.setdefault(file.path, file)
    if isinstance(source.path, str) or not (root := _hive_root(source.path, files)):
        return list(files.values())
    return [dataclasses.replace(file, hive_root=root) for file in files.values()]


def _hive_root(patterns: Sequence[str], files: Collection[str]) -> str | None:
    """The folder above all the `key=value` folders in which a list's entries lie or differ."""
    if len(patterns) == 1 and patterns[0] not in files:
        return None
    folders = [p.rpartition("/")[0] if p in files else root_of(p) for p in patterns]
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
    return above_partitions("/".join(names[0] for names in shared)) + "/"


def _list(pattern: str, storage: Storage, tables: DeltaTables) -> list[SourceFile]:
    return list(_list_remote(pattern, storage, tables) if is_url(pattern) else _list_local(pattern))


def _natural_order(file: SourceFile) -> tuple[list[int | str], str]:
    runs = re.split(r"([0-9]+)", file.path)
    return [int(run) if i % 2 else run for i, run in enumerate(runs)], file.path


def _hider(pattern: str) -> Callable[[str], bool]:
    """Whether a path below the pattern's root has a hidden name that it did not ask for."""
    asked = pattern[len(root_of(pattern)) :].split("/")
    spelled = [part for part in asked if is_hidden(part)]
    return lambda relative: any(
        is_hidden(name) and not any(fnmatchcase(name, part) for part in spelled)
        for name in relative.split("/")
    )


def _walk(path: str, ancestors: frozenset[str] = frozenset()) -> Iterator[SourceFile]:
    if os.path.isfile(path):
        yield local_file(path)
    elif not os.path.isdir(path):
        raise InputError(f"{path} is a broken link, a pipe or a device, and not a file.")
    elif (real := os.path.realpath(path)) not in ancestors:
        for name in os.listdir(path):
            if not is_hidden(name):
                yield from _walk(os.path.join(path, name), ancestors | {real})


def _list_local(pattern: str) -> Iterator[SourceFile]:
    if is_glob(pattern):
        root, hides = root_of(pattern), _hider(pattern)
        for match in glob.glob(pattern, recursive=True):
            if not hides(match[len(root) :]):
                yield from _walk(match)
    elif os.path.exists(pattern):
        yield from _walk(pattern)


def _list_remote(pattern: str, storage: Storage, tables: DeltaTables) -> Iterator[SourceFile]:
    system, inner = storage.locate(pattern)
    system.invalidate_cache()
    root, hides = root_of(pattern), _hider(pattern)
    inner_root = storage.locate(root)[1].rstrip("/")
    try:
        matches = system.glob(inner, detail=True) if is_glob(pattern) else None
        pending = {inner: system.info(inner)} if matches is None else matches
    except FileNotFoundError:
        return
    for name, info in pending.items():
        below = system.find(name, detail=True) if info["type"] == "directory" else {name: info}
        if info["type"] == "directory":
            urls = (root + path[len(inner_root) :] for path in below)
            tables.learn(root + name[len(inner_root) :].rstrip("/"), urls)
        for path, details in below.items():
            relative = path[len(inner_root) :]
            if path.endswith("/") or hides(relative):
                continue
            if details.get("size") is None:
                raise InputError(
                    f"The server gives no size for {display_path(path)}. Download it first."
                )
            stamp = next((details[key] for key in _STAMP_KEYS if details.get(key)), "")
            yield SourceFile(root + relative, details["size"], str(stamp).strip('"'))


def _why_empty(pattern: str) -> str:
    if is_url(pattern) or is_glob(pattern):
        return f"no file matches {display_path(pattern)}."
    if os.path.isdir(pattern):
        return f"the folder {pattern} holds no files, apart from any that start with `_` or `.`."
    folder, name = os.path.split(pattern)
    while not os.path.isdir(folder):
        folder, name = os.path.split(folder)
    beside = sorted(entry for entry in os.listdir(folder) if not is_hidden(entry))
    return f"{pattern} does not exist: {folder} has no `{name}`. {suggest(name, beside)}"

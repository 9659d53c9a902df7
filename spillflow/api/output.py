"""Folders that the Python API writes: datasets, and saved workflows."""

import enum
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec

from spillflow.core.errors import ConfigError
from spillflow.core.formats import parse_versioned
from spillflow.core.urls import is_url
from spillflow.ops.schema import Schema
from spillflow.sinks.swap import exchange
from spillflow.sources import SourceFile
from spillflow.sources.provenance import above_partitions

FORMAT_VERSION = 1
CONTENTS_FILE = "_contents.json"
"""Lists a folder's files, so that only those are ever replaced, and holds a dataset's schema."""


class Shuffle(enum.Enum):
    """NVTabular's kinds of shuffle. Each gives the same here: a seeded shuffle of all rows."""

    PER_PARTITION = enum.auto()
    PER_WORKER = enum.auto()
    FULL = enum.auto()


def data_folders(files: Sequence[SourceFile]) -> list[str]:
    """The first file's folder, and the one above its `key=value` folders if it lies in some."""
    folder = files[0].path.rpartition("/")[0] if files else ""
    return list(dict.fromkeys([folder, above_partitions(folder)])) if folder else []


def stored_schema(folders: Sequence[str], storage_options: dict[str, Any]) -> Schema | None:
    """The schema, with its tags, that `to_parquet` left in one of these folders."""
    for folder in folders:
        file = f"{folder}/{CONTENTS_FILE}"
        if (content := read_if_present(file, storage_options)) is not None:
            document = parse_versioned(content, FORMAT_VERSION, file)
            return Schema.from_json(document["schema"]) if document.get("schema") else None
    return None


def read_if_present(path: str, storage_options: dict[str, Any]) -> bytes | None:
    """A file that may lie beside data. Web servers are not asked, since many answer any path."""
    if path.startswith(("http://", "https://")):
        return None
    system, inner = fsspec.url_to_fs(path, **storage_options)
    return bytes(system.cat_file(inner)) if system.isfile(inner) else None


@contextmanager
def replacing(
    path: str,
    schema: Schema | None = None,
    storage_options: dict[str, Any] | None = None,
    shared: bool = False,
) -> Iterator[str]:
    """Yields a folder to write into, which takes the place of `path` if the block succeeds.

    A folder with files that were not written this way is refused, unless it may be `shared`: then
    those stay, and the new files move in one by one. A URL with any files is refused, since a
    store cannot swap folders.
    """
    if is_url(path):
        system, inner = fsspec.url_to_fs(path, **storage_options or {})
        if system.find(inner):
            raise ConfigError(f"{path} holds files already. Choose another path.")
        yield path
        system.invalidate_cache()
        system.pipe_file(f"{inner.rstrip('/')}/{CONTENTS_FILE}", _contents([], schema))
        return
    target = Path(path).expanduser().resolve()
    beside = not _other_files(target, schema, shared)
    staged = (target.parent if beside else target) / f".{target.name}.{uuid.uuid4().hex[:8]}"
    staged.mkdir(parents=True)
    try:
        yield str(staged)
        (staged / CONTENTS_FILE).write_bytes(_contents(_files_in(staged), schema))
        if _other_files(target, schema, shared):
            _move_in(staged, target)
        elif not target.exists():
            staged.rename(target)
        elif not exchange(staged, target):
            old = target.rename(staged.with_name(staged.name + ".old"))
            staged.rename(target)
            shutil.rmtree(old)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _contents(files: Sequence[str], schema: Schema | None) -> bytes:
    described = None if schema is None else schema.to_json()
    document = {"format_version": FORMAT_VERSION, "files": files, "schema": described}
    return json.dumps(document, indent=1).encode()


def _files_in(folder: Path) -> list[str]:
    found = (os.path.join(root, name) for root, _, names in os.walk(folder) for name in names)
    return sorted(os.path.relpath(path, folder) for path in found)


def _listing(folder: Path) -> dict[str, Any] | None:
    file = folder / CONTENTS_FILE
    return parse_versioned(file.read_bytes(), FORMAT_VERSION, str(file)) if file.is_file() else None


def _other_files(target: Path, schema: Schema | None, shared: bool) -> list[str]:
    if target.is_file():
        raise ConfigError(f"{target} is a file, and a folder is needed. Choose another path.")
    listing = _listing(target)
    if shared and listing and (listing.get("schema") is None) != (schema is None):
        held = "a dataset" if schema is None else "a saved workflow"
        raise ConfigError(f"{target} holds {held}, which would be deleted. Choose another path.")
    ours = [CONTENTS_FILE, *listing["files"]] if listing else []
    others = sorted(set(_files_in(target)) - set(ours))
    if others and not shared:
        raise ConfigError(
            f"{target} holds `{others[0]}`, which Spillflow did not write there and would delete. "
            "Choose another path, or move those files out."
        )
    return others


def _move_in(staged: Path, target: Path) -> None:
    """The listing goes last, so that it names the earlier files for as long as they are there."""
    earlier, new = set((_listing(target) or {}).get("files", ())), set(_files_in(staged))
    for name in sorted(new - {CONTENTS_FILE}):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(target / name)
    for name in earlier.intersection(_files_in(target)) - new:
        (target / name).unlink()
    (staged / CONTENTS_FILE).replace(target / CONTENTS_FILE)

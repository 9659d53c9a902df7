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

FORMAT_VERSION = 1
CONTENTS_FILE = "_contents.json"
"""Lists a folder's files, so that only those are ever replaced, and holds a dataset's schema."""


class Shuffle(enum.Enum):
    """NVTabular's kinds of shuffle. Each gives the same here: a seeded shuffle of all rows."""

    PER_PARTITION = enum.auto()
    PER_WORKER = enum.auto()
    FULL = enum.auto()


def stored_schema(path: str, storage_options: dict[str, Any]) -> Schema | None:
    """The schema, with its tags, that `to_parquet` left in a folder."""
    system, inner = fsspec.url_to_fs(path, **storage_options)
    file = f"{inner.rstrip('/')}/{CONTENTS_FILE}"
    if not system.isfile(file):
        return None
    document = parse_versioned(system.cat_file(file), FORMAT_VERSION, file)
    return Schema.from_json(document["schema"]) if document.get("schema") else None


@contextmanager
def replacing(
    path: str, schema: Schema | None = None, storage_options: dict[str, Any] | None = None
) -> Iterator[str]:
    """Yields a folder to write into, which takes the place of `path` if the block succeeds.

    A folder with files that were not written this way is refused. So is a URL with any files,
    since a store cannot swap folders.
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
    _require_replaceable(target)
    staged = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}")
    staged.mkdir(parents=True)
    try:
        yield str(staged)
        (staged / CONTENTS_FILE).write_bytes(_contents(_files_in(staged), schema))
        _require_replaceable(target)
        if not target.exists():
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


def _require_replaceable(target: Path) -> None:
    if target.is_file():
        raise ConfigError(f"{target} is a file, and a folder is needed. Choose another path.")
    listing, ours = target / CONTENTS_FILE, []
    if listing.is_file():
        document = parse_versioned(listing.read_bytes(), FORMAT_VERSION, str(listing))
        ours = [CONTENTS_FILE, *document["files"]]
    if others := sorted(set(_files_in(target)) - set(ours)):
        raise ConfigError(
            f"{target} holds `{others[0]}`, which Spillflow did not write there and would delete. "
            "Choose another path, or move those files out."
        )

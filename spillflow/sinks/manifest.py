"""The manifest: what one version of an output holds, and how it was made."""

import datetime as dt
import functools
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, ValidationError, model_validator

from spillflow.core.errors import InputError
from spillflow.core.formats import digest, parse_versioned
from spillflow.core.urls import is_url

FORMAT_VERSION = 2
"""For versions whose files are not each one run's rows. All others are written in format 1."""
SIDE_FOLDER = "_spillflow"
MANIFEST_FILE = "manifest.json"
STATE_FOLDER = "state"
MALFORMED_FOLDER = "malformed"
DELETED_FOLDER = "deleted"
VERSION_NAME = re.compile(r"\d{6,}-[0-9a-f]{10}")
_DATA_FILE = re.compile(rf"(?:^|/)part-({VERSION_NAME.pattern})-[^/]+$")


class InputRecord(BaseModel):
    """A source file, and the `version` that first held its rows."""

    path: str
    relative: str | None = None
    """From the output's folder, where both are local: it survives moving the two together."""
    target: str | None = None
    """The file that `path` led to, if that was through a symbolic link."""
    depth: int | None = None
    """How many of the path's last parts lie below `source.path`, and may be Hive folders."""
    size: int
    stamp: str
    sample: str | None = None
    """A hash of both ends of a local file, by which it is known under another name."""
    rows: int
    version: str
    recipe: str
    """A hash of the config and release that it was processed with."""
    superseded: bool = False
    """Whether rows from other files have replaced some of its partitions."""
    contested: bool = False
    """Whether they may have: a file that was published with it was replaced on its own."""
    merged_again: bool = False
    """Whether the file has since been merged with other rows in it."""
    feed: str | None = None
    """The key in `positions` of the table that it came from, if only that table can read it."""


class FeedRecord(BaseModel):
    """How far a Delta table, an Iceberg table or a database has been read."""

    at: dict[str, Any]
    complete: bool = True
    """Whether the rows that were read up to there are just those that the table then had."""


class FileRecord(BaseModel):
    """A data file, relative to the output, and the `version` that wrote it."""

    path: str
    rows: int
    size: int
    version: str = ""
    partition: dict[str, str | None] = {}
    compacted_from: list[str] = []
    """If its rows were moved here, as by OPTIMIZE or for a new column: the versions that they
    may come from."""

    @property
    def versions(self) -> list[str]:
        """The versions that its rows come from."""
        return self.compacted_from or [self.version]

    @property
    def partition_key(self) -> tuple[tuple[str, str | None], ...]:
        """`partition`, in a form that can be hashed."""
        return tuple(self.partition.items())


class RowCounts(BaseModel):
    """The rows of one run. `read` is `passed` plus `quarantined`, which includes `malformed`."""

    read: int = 0
    quarantined: int = 0
    malformed: int = 0
    passed: int = 0
    written: int = 0


class Manifest(BaseModel):
    """`inputs` and `files` cover the whole version. The rest tells of the run that made it."""

    format_version: int = 1
    spillflow_version: str
    name: str
    version: str
    parent: str | None
    created: dt.datetime
    backend: str
    cluster: dict[str, Any]
    config: dict[str, Any]
    overridden: list[str] = []
    """The dotted keys that the run's parameters set, on top of the pipeline file."""
    inputs: list[InputRecord]
    origins: dict[str, list[str]] = {}
    """For inputs that are another output's files: hashes of the files that they were made from."""
    positions: dict[str, FeedRecord] = {}
    further_inputs: dict[str, list[dict[str, Any]]] = {}
    files: list[FileRecord]
    rows: RowCounts
    changes: dict[str, int] = {}
    """The rows that a merge `inserted`, `updated` and `deleted`, and its `rewritten_files`."""
    source_schema: dict[str, Any]
    output_schema: dict[str, Any]
    arrays: dict[str, dict[str, Any]] = {}
    """The `shape` and `dtype` of each array, in an output of arrays. Its schemas are empty."""
    timings: dict[str, float]
    quality: list[dict[str, Any]] = []
    spill: dict[str, dict[str, float]] = {}
    """For each tier of the tiered store: `bytes_in`, `bytes_out`, `seconds` and `peak_bytes`."""
    unseen: dict[str, float] = {}
    notes: list[str] = []

    @model_validator(mode="after")
    def _migrate_recipes(self) -> Self:
        """The first release's recipes did not tell which files the side sources were."""
        paths = {name: [f["path"] for f in files] for name, files in self.further_inputs.items()}
        if paths and "origins" not in self.model_fields_set:
            suffix = further_suffix(paths, self.config["export"]["path"])
            for record in self.inputs:
                record.recipe += suffix
        return self

    @property
    def number(self) -> int:
        """The version's number, which counts up from 1."""
        return version_number(self.version)

    def to_bytes(self) -> bytes:
        """The manifest's file."""
        return self.model_dump_json(indent=1).encode()


def parse_manifest(text: bytes, origin: str) -> Manifest:
    """Reads a manifest of this or any earlier release. The result is shared: do not change it."""
    try:
        return _parse(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{origin} is damaged at {first['loc']}: {first['msg']}.") from None
    except InputError as error:
        raise InputError(f"{origin}{error}") from error.__cause__


@functools.lru_cache(maxsize=6)
def _parse(text: bytes) -> Manifest:
    """A run looks at the same few manifests many times, and they grow with the output."""
    return Manifest.model_validate(parse_versioned(text, FORMAT_VERSION, ""))


def further_suffix(paths: Mapping[str, Sequence[str]], output: str) -> str:
    """What a recipe ends in, for side sources of these files. They may move with the output."""

    def place(path: str) -> str:
        if is_url(path) or is_url(output):
            return path
        return os.path.relpath(os.path.realpath(path), os.path.realpath(output))

    return f"-{digest({name: list(map(place, each)) for name, each in paths.items()})}" * bool(
        paths
    )


def new_version(number: int) -> str:
    """A name that no other attempt has. Names sort by number."""
    return f"{number:06}-{secrets.token_hex(5)}"


def version_number(version: str) -> int:
    """The number that starts a version's name."""
    return int(version.partition("-")[0])


def version_of(path: str) -> str | None:
    """The version that wrote a data file; `None` if the name is none of Spillflow's."""
    match = _DATA_FILE.search(path)
    return match[1] if match else None

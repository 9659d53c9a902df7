"""The manifest: what one version of an output holds, and how it was made."""

import datetime as dt
import hashlib
import secrets
import socket
from typing import Any

from pydantic import BaseModel, ValidationError

from spillflow.errors import InputError
from spillflow.formats import parse_versioned

FORMAT_VERSION = 1
SIDE_FOLDER = "_spillflow"
MANIFEST_FILE = "manifest.json"
STATE_FOLDER = "state"
MALFORMED_FOLDER = "malformed"


class InputRecord(BaseModel):
    """A source file, and the `version` that first held its rows."""

    path: str
    relative: str | None = None
    """From the output's folder, where both are local: it survives moving the two together."""
    size: int
    stamp: str
    rows: int
    version: str
    recipe: str
    """A hash of the config and release that it was processed with."""
    superseded: bool = False
    """Whether rows from other files have replaced some of its partitions."""


class FileRecord(BaseModel):
    """A data file, relative to the output, and the `version` that wrote it."""

    path: str
    rows: int
    size: int
    version: str = ""
    partition: dict[str, str | None] = {}


class RowCounts(BaseModel):
    """The rows of one run. `read` is `passed` plus `quarantined`, which includes `malformed`."""

    read: int = 0
    quarantined: int = 0
    malformed: int = 0
    passed: int = 0
    written: int = 0


class Manifest(BaseModel):
    """`inputs` and `files` cover the whole version. The rest tells of the run that made it."""

    format_version: int = FORMAT_VERSION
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
    further_inputs: dict[str, list[dict[str, Any]]] = {}
    files: list[FileRecord]
    rows: RowCounts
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

    @property
    def number(self) -> int:
        """The version's number, which counts up from 1."""
        return version_number(self.version)

    def to_bytes(self) -> bytes:
        """The manifest's file."""
        return self.model_dump_json(indent=1).encode()


def parse_manifest(text: bytes, origin: str) -> Manifest:
    """Reads a manifest of this or any earlier release."""
    try:
        return Manifest.model_validate(parse_versioned(text, FORMAT_VERSION, origin))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{origin} is damaged at {first['loc']}: {first['msg']}.") from None


def machine_tag() -> str:
    """Four characters that stand for this machine in a version's name."""
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:4]


def new_version(number: int) -> str:
    """A name that no other attempt has. Names sort by number."""
    return f"{number:06}-{machine_tag()}{secrets.token_hex(3)}"


def version_number(version: str) -> int:
    """The number that starts a version's name."""
    return int(version.partition("-")[0])

"""What the formats that Spillflow stores have in common."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from spillflow.core.errors import InputError
from spillflow.core.types import type_name

SIDE_SUFFIX = ".parq"
"""Ends the Parquet files that are not output rows, so that `**/*.parquet` never picks them up."""


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def parse_versioned(text: str | bytes, newest: int, origin: str) -> dict[str, Any]:
    """A JSON document whose `format_version` this release can read."""
    try:
        document = json.loads(text)
        version = int(document["format_version"])
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{origin} is damaged, or Spillflow did not write it: {error}") from error
    if version > newest:
        raise InputError(
            f"{origin} has format version {version}, and this release reads up to {newest}. "
            "Upgrade Spillflow."
        )
    return dict(document)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """`parse_versioned` of a local file."""
    try:
        return parse_versioned(path.read_bytes(), newest, str(path))
    except FileNotFoundError:
        raise InputError(f"There is no {path}.") from None


def schema_to_json(schema: pa.Schema) -> dict[str, Any]:
    """A schema for people to read, and in Arrow's own encoding for programs."""
    return {
        "columns": [{"name": field.name, "type": type_name(field.type)} for field in schema],
        "arrow": base64.b64encode(schema.serialize()).decode(),
    }


def schema_from_json(document: dict[str, Any]) -> pa.Schema:
    """The inverse of `schema_to_json`."""
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(document["arrow"])))

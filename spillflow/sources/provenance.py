"""The schema with which Spillflow wrote a file, from the record in its output's folder.

Folder names and CSV cannot hold it: `code=10` may have been text, or any integer type.
"""

import json
from collections.abc import Sequence

import pyarrow as pa

from spillflow.core.formats import schema_from_json
from spillflow.core.threads import thread_map
from spillflow.core.urls import is_url
from spillflow.sources.files import SourceFile, Storage, wrap_read_errors

# The record of a pipeline's output and that of `Dataset.to_parquet`, and the schema's key in each.
_RECORDS = {"_spillflow/manifest.json": "output_schema", "_contents.json": "schema"}


def written_types(storage: Storage, files: Sequence[SourceFile]) -> dict[str, pa.DataType]:
    """The types on which the files' outputs agree. Empty unless Spillflow wrote all the files."""
    paths = [file.path.rpartition("/") for file in files]
    if not all(name.startswith("part-") for _, _, name in paths):
        return {}
    roots = sorted({above_partitions(folder) for folder, _, _ in paths})
    schemas = thread_map(lambda root: _recorded_schema(storage, root), roots)
    if any(schema is None for schema in schemas):
        return {}
    kinds: dict[str, set[pa.DataType]] = {}
    for field in (field for schema in schemas for field in schema or ()):
        kinds.setdefault(field.name, set()).add(field.type)
    return {name: found.pop() for name, found in kinds.items() if len(found) == 1}


def above_partitions(folder: str) -> str:
    """`folder` without the `key=value` folders that it ends in."""
    while "=" in folder.rpartition("/")[2]:
        folder = folder.rpartition("/")[0]
    return folder


def _recorded_schema(storage: Storage, root: str) -> pa.Schema | None:
    if root.startswith(("http://", "https://")):  # Many servers answer for any path.
        return None
    for name, key in _RECORDS.items():
        path = f"{root}/{name}"
        with wrap_read_errors(path, "Spillflow's record of an output"):
            try:
                text = _content(storage, path)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            record = json.loads(text)
            if "format_version" in record and record.get(key):
                return schema_from_json(record[key])
    return None


def _content(storage: Storage, path: str) -> bytes:
    if is_url(path):
        system, inner = storage.locate(path)
        return bytes(system.cat_file(inner))
    with open(path, "rb") as file:
        return file.read()

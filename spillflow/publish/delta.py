"""An output that is a Delta Lake table, local or on an object store."""

import dataclasses
import json
import os
import time
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from spillflow.backend.types import leaf_type, type_name, with_leaf_type
from spillflow.errors import ConfigError, SpillflowError
from spillflow.formats import schema_from_json
from spillflow.publish.destination import PATH_KEY
from spillflow.publish.manifest import SIDE_FOLDER, FileRecord, Manifest
from spillflow.publish.pooled import Pooled, version_of
from spillflow.publish.write import Layout

_COMMIT_KEY = "spillflow_version"
_LOG_FOLDER = "_delta_log"
_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64()}
_S3_OPTIONS = {
    "key": "AWS_ACCESS_KEY_ID",
    "secret": "AWS_SECRET_ACCESS_KEY",
    "token": "AWS_SESSION_TOKEN",
    "endpoint_url": "AWS_ENDPOINT_URL",
    "region_name": "AWS_REGION",
}


def _widened(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Delta has and that loses nothing, where there is one."""
    leaf = leaf_type(kind)
    if pa.types.is_timestamp(leaf) and leaf.unit != "ns":
        return with_leaf_type(kind, pa.timestamp("us", leaf.tz and "UTC"))
    return with_leaf_type(kind, _SIGNED.get(leaf, leaf))


def _delta_has(kind: pa.DataType) -> bool:
    if pa.types.is_nested(kind):
        return all(_delta_has(kind.field(i).type) for i in range(kind.num_fields))
    if pa.types.is_timestamp(kind):
        return kind.unit == "us" and kind.tz in (None, "UTC")
    plain = (pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.binary(), pa.date32())
    return bool(kind in plain or pa.types.is_signed_integer(kind) or pa.types.is_decimal128(kind))


class Delta(Pooled):
    """Workers write into the table's folder, and one commit to its log makes their files count."""

    @property
    def _pool(self) -> str:
        return self.path

    @property
    def _versions(self) -> str:
        return f"{self.path}/{SIDE_FOLDER}"

    def layout(self, schema: pa.Schema) -> Layout:
        widened = {field.name: _widened(field.type) for field in schema}
        for field in schema:
            if not _delta_has(widened[field.name]):
                raise ConfigError(
                    f"Delta has no type for column `{field.name}`, which is "
                    f"{type_name(field.type)}. Cast or drop it in `transform`.",
                    ("export", "format"),
                )
        return dataclasses.replace(super().layout(schema), format="parquet", casts=widened)

    def _options(self) -> dict[str, str] | None:
        """fsspec's S3 options under the names that `deltalake` has for them."""
        given = dict(self.config.storage_options)
        given.update(given.pop("client_kwargs", {}))
        if not self.path.startswith("s3"):
            return {name: str(value) for name, value in given.items()} or None
        options = {
            _S3_OPTIONS[name]: str(given[name]) for name in given.keys() & _S3_OPTIONS.keys()
        }
        endpoint = options.get("AWS_ENDPOINT_URL", os.environ.get("AWS_ENDPOINT_URL", ""))
        return {**options, "AWS_ALLOW_HTTP": str(endpoint.startswith("http://")).lower()}

    def _table(self) -> DeltaTable:
        return DeltaTable(self.path, storage_options=self._options())

    def current(self) -> Manifest | None:
        names = self._sizes(self.path)
        own = (f"{SIDE_FOLDER}/", f"{_LOG_FOLDER}/")
        self.refuse_foreign(n for n in names if not (n.startswith(own) or version_of(n)))
        if not any(name.startswith(_LOG_FOLDER) and name.endswith(".json") for name in names):
            return None
        table = self._table()
        version = next((c[_COMMIT_KEY] for c in table.history() if _COMMIT_KEY in c), None)
        manifest = self._read_manifest(f"{self._versions}/{version}") if version else None
        active = {unquote(uri).rpartition("/")[2] for uri in table.file_uris()}
        if manifest is None or active != {f.path.rpartition("/")[2] for f in _counted(manifest)}:
            raise ConfigError(
                f"Something other than Spillflow has written to the Delta table {self.path}, and "
                "publishing would undo that. Choose another path, or restore the table.",
                PATH_KEY,
            )
        return manifest

    def _commit(self, manifest: Manifest, current: Manifest | None) -> None:
        schema = schema_from_json(manifest.output_schema)
        delta_schema = Schema.from_arrow(pa.schema(self.layout(schema).casts))
        partition_by = manifest.config["export"]["partition_by"]
        properties = CommitProperties({_COMMIT_KEY: manifest.version}, max_commit_retries=0)
        before = {file.path: file for file in _counted(current)}
        after = {file.path: file for file in _counted(manifest)}
        added = [_addition(file) for name, file in after.items() if name not in before]
        try:
            if current is None or _shape(current) != _shape(manifest):
                create_table_with_add_actions(
                    self.path,
                    delta_schema,
                    added,
                    "error" if current is None else "overwrite",
                    partition_by,
                    storage_options=self._options(),
                    commit_properties=properties,
                )
            else:
                removed = [_removal(file) for name, file in before.items() if name not in after]
                self._table().create_write_transaction(
                    [*added, *removed],
                    "append",
                    delta_schema,
                    partition_by,
                    commit_properties=properties,
                )
        except CommitFailedError as error:
            problem = f"Another writer committed to {self.path} first, so nothing was published"
            raise SpillflowError(f"{problem} ({error}). Run again.") from error


def _shape(manifest: Manifest) -> tuple[Any, Any]:
    return manifest.output_schema["columns"], manifest.config["export"]["partition_by"]


def _counted(manifest: Manifest | None) -> list[FileRecord]:
    """The log holds the schema, so the table has no use for an empty file."""
    return [file for file in manifest.files if file.rows] if manifest else []


def _now() -> int:
    return time.time_ns() // 1_000_000


def _addition(file: FileRecord) -> AddAction:
    statistics = json.dumps({"numRecords": file.rows})
    return AddAction(file.path, file.size, file.partition, _now(), True, statistics)


def _removal(file: FileRecord) -> RemoveAction:
    return RemoveAction(
        path=file.path,
        data_change=True,
        deletion_timestamp=_now(),
        size=file.size,
        partition_values=file.partition,
    )

"""The snapshot of a Delta table: its schema and active files, as `deltalake` reads its log."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from spillflow.core.delta import LOG_FOLDER, delta_storage_options
from spillflow.core.errors import ConfigError, InputError, MissingInputError
from spillflow.core.urls import display_path
from spillflow.sources.files import LogEntry, TableSnapshot, wrap_read_errors

_NEWEST_READER_VERSION = 3
# A table may enable deletion vectors, column mapping or variants and not use them. Use is refused.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_OUTSIDE_THE_TABLE = re.compile(r"/|\.\./|[A-Za-z][A-Za-z0-9+.-]*:/")


def read_log(
    root: str, storage_options: Mapping[str, Any]
) -> tuple[TableSnapshot, dict[str, LogEntry]]:
    """The latest snapshot, and its data files by path. Refuses what would be misread."""
    with wrap_read_errors(f"{root}/{LOG_FOLDER}"):
        table = _load(root, storage_options)
        for feature in _unsupported_features(table):
            raise _refusal(root, feature)
        snapshot = TableSnapshot(
            root,
            table.version(),
            pa.schema(table.schema().to_arrow()),
            tuple(table.metadata().partition_columns),
            _list_active,
        )
        actions = pa.table(table.get_add_actions())
    if not len(actions):
        return snapshot, {}
    names = actions.column_names
    if "deletion_vector" in names and actions["deletion_vector"].null_count < len(actions):
        purge = " `REORG TABLE ... APPLY (PURGE)` in Spark rewrites the table without them."
        raise _refusal(root, "deletion vectors", purge)
    paths = actions["path"].to_pylist()
    if any(_OUTSIDE_THE_TABLE.match(unquote(path)) for path in paths):
        raise _refusal(root, "absolute paths to data files, as a shallow clone does")
    values = actions["partition"].to_pylist() if snapshot.partition_columns else [{}] * len(paths)
    return snapshot, {
        f"{root}/{unquote(path)}": LogEntry(snapshot, unquote(path), partition)
        for path, partition in zip(paths, values, strict=True)
    }


def _list_active(root: str, storage_options: Mapping[str, Any]) -> Collection[str]:
    return read_log(root, storage_options)[1].keys()


def _load(root: str, storage_options: Mapping[str, Any]) -> Any:
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import TableNotFoundError
    except ImportError:
        raise ConfigError(
            f"{display_path(root)} is a Delta table, and reading its log needs the `deltalake` "
            "package. Install Spillflow's `delta` extra."
        ) from None
    try:
        return DeltaTable(root, storage_options=delta_storage_options(root, storage_options))
    except TableNotFoundError as error:
        problem = f"source.path: the Delta table {display_path(root)} has no commit in its log."
        raise MissingInputError(problem) from error


def _refusal(root: str, feature: str, fix: str = "") -> InputError:
    return InputError(
        f"The Delta table {display_path(root)} uses {feature}, which Spillflow cannot read.{fix}"
    )


def _unsupported_features(table: Any) -> Iterator[str]:
    protocol = table.protocol()
    if protocol.min_reader_version > _NEWEST_READER_VERSION:
        yield f"reader version {protocol.min_reader_version}"
    for name in sorted(set(protocol.reader_features or ()) - _KNOWN_FEATURES):
        yield f"the reader feature `{name}`"
    if table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
        yield "column mapping"
    if _holds_variant(json.loads(table.schema().to_json())):
        yield "the variant type"


def _holds_variant(kind: str | dict[str, Any]) -> bool:
    if isinstance(kind, str):
        return kind == "variant"
    inner = [field["type"] for field in kind.get("fields", ())]
    inner += [kind[key] for key in ("elementType", "keyType", "valueType") if key in kind]
    return any(map(_holds_variant, inner))

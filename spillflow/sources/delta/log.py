"""The snapshot of a Delta table: its schema and active files, as `deltalake` reads its log."""

import datetime as dt
import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from spillflow.core.delta import LOG_FOLDER, delta_storage_options
from spillflow.core.errors import ConfigError, InputError, MissingInputError
from spillflow.core.formats import digest
from spillflow.core.urls import display_path
from spillflow.sources.columnar.mapping import map_fields, stored_as, stored_name
from spillflow.sources.files import wrap_read_errors
from spillflow.sources.snapshots import Bounds, DataFile, Snapshot

_NEWEST_READER_VERSION = 3
# A table may enable variants and not use them. Use is refused.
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
_LAST_CHARACTER = "\U0010ffff"


def read_log(
    root: str, storage_options: Mapping[str, Any], version: int | None = None
) -> tuple[Snapshot, dict[str, DataFile]]:
    """A snapshot, by default the latest, and its files by path. Refuses what would be misread."""
    with wrap_read_errors(f"{root}/{LOG_FOLDER}"):
        table = _load(root, storage_options, version)
        for feature in _unsupported_features(table):
            raise _refusal(root, feature)
        actions, metadata, schema = (
            pa.table(table.get_add_actions()),
            table.metadata(),
            _schema(table),
        )
        paths = [path_in_table(root, path) for path in actions["path"].to_pylist()]
        vectors = _column(actions, "deletion_vector")
        masks = _live_masks(table) if any(vectors) else {}
    snapshot = Snapshot(
        root,
        table.version(),
        schema,
        tuple(metadata.partition_columns),
        functools.partial(_list_active, version),
        str(metadata.id),
        f"a Delta table, at version {table.version()}",
        _Statistics(schema, paths, actions),
    )
    entries = {}
    columns = (_column(actions, name) for name in ("partition", "num_records", "size_bytes"))
    for path, vector, partition, rows, size in zip(paths, vectors, *columns, strict=True):
        live, revision = None, ""
        if vector is not None:
            if rows is None or path not in masks:
                raise _refusal(root, f"a deletion vector that does not fit `{path}`")
            # The mask may stop at the last row that is deleted.
            live = pa.concat_arrays([masks[path], pa.repeat(True, rows - len(masks[path]))])
            revision = digest(vector)
        entries[f"{root}/{path}"] = DataFile(
            snapshot, path, partition or {}, rows, size, live, revision
        )
    return snapshot, entries


def path_in_table(root: str, logged: str) -> str:
    """The path below the root that an action in the log names."""
    if _OUTSIDE_THE_TABLE.match(path := unquote(logged)):
        raise _refusal(root, "absolute paths to data files, as a shallow clone does")
    return path


def _column(actions: pa.Table, name: str) -> list[Any]:
    return actions[name].to_pylist() if name in actions.column_names else [None] * len(actions)


def _live_masks(table: Any) -> dict[str, pa.BooleanArray]:
    found, start = pa.table(table.deletion_vectors()), len(unquote(table.table_uri).rstrip("/")) + 1
    pairs = zip(found["filepath"].to_pylist(), found["selection_vector"], strict=True)
    return {unquote(uri)[start:]: mask.values for uri, mask in pairs}


def _schema(table: Any) -> pa.Schema:
    """With what the data files call each field, if the table has column mapping."""
    schema = pa.schema(table.schema().to_arrow())
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()

    def mapped(field: pa.Field) -> pa.Field:
        notes = field.metadata
        id = int(notes[b"delta.columnMapping.id"]) if mode == "id" else None
        return stored_as(field, [notes[b"delta.columnMapping.physicalName"].decode()], id)

    return schema if mode == "none" else pa.schema([map_fields(each, mapped) for each in schema])


class _Statistics:
    """The `Bounds` of a column in the log, which cuts text short and times to milliseconds."""

    def __init__(self, schema: pa.Schema, paths: Sequence[str], actions: pa.Table) -> None:
        self._schema, self._paths, self._actions = schema, paths, actions
        self._known: dict[str, Bounds] = {}

    def __call__(self, column: str) -> Bounds:
        if column not in self._known:
            try:
                self._known[column] = dict(self._read(self._schema.field(column)))
            except (KeyError, OverflowError, ValueError):  # None, or a date past year 9999.
                self._known[column] = {}
        return self._known[column]

    def _read(self, field: pa.Field) -> Iterator[tuple[str | None, tuple[Any, Any]]]:
        if pa.types.is_decimal(field.type):  # They pass through floats.
            return
        ends = [self._actions[name].combine_chunks() for name in ("min", "max")]
        if all(pa.types.is_struct(each.type) for each in ends):
            values = (each.field(stored_name(field)).to_pylist() for each in ends)
            for path, lowest, highest in zip(self._paths, *values, strict=True):
                if isinstance(highest, str):
                    highest += _LAST_CHARACTER
                elif isinstance(highest, dt.datetime):
                    highest += dt.timedelta(milliseconds=1)
                if lowest is not None and highest is not None:
                    yield path, (lowest, highest)


def _list_active(
    version: int | None, root: str, storage_options: Mapping[str, Any]
) -> Collection[str]:
    return read_log(root, storage_options, version)[1].keys()


def _load(root: str, storage_options: Mapping[str, Any], version: int | None) -> Any:
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError, TableNotFoundError
    except ImportError:
        raise ConfigError(
            f"{display_path(root)} is a Delta table, and reading its log needs the `deltalake` "
            "package. Install Spillflow's `delta` extra."
        ) from None
    try:
        return DeltaTable(root, version, delta_storage_options(root, storage_options))
    except TableNotFoundError as error:
        problem = f"source.path: the Delta table {display_path(root)} has no commit in its log."
        raise MissingInputError(problem) from error
    except DeltaError as error:
        if version is None:
            raise
        latest = _load(root, storage_options, None).version()
        raise InputError(
            f"Version {version} of the Delta table {display_path(root)} is not in its log, whose "
            f"latest is {latest}."
        ) from error


def _refusal(root: str, feature: str) -> InputError:
    return InputError(
        f"The Delta table {display_path(root)} uses {feature}, which Spillflow cannot read."
    )


def _unsupported_features(table: Any) -> Iterator[str]:
    protocol = table.protocol()
    if protocol.min_reader_version > _NEWEST_READER_VERSION:
        yield f"reader version {protocol.min_reader_version}"
    for name in sorted(set(protocol.reader_features or ()) - _KNOWN_FEATURES):
        yield f"the reader feature `{name}`"
    if _holds_variant(json.loads(table.schema().to_json())):
        yield "the variant type"


def _holds_variant(kind: str | dict[str, Any]) -> bool:
    if isinstance(kind, str):
        return kind == "variant"
    inner = [field["type"] for field in kind.get("fields", ())]
    inner += [kind[key] for key in ("elementType", "keyType", "valueType") if key in kind]
    return any(map(_holds_variant, inner))

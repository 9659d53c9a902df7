"""The files that `pyiceberg` has planned, as entries that the Parquet reader understands."""

import dataclasses
import functools
import struct
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform

from spillflow.core.threads import thread_map
from spillflow.sources.columnar.mapping import FIELD_ID, map_fields, stored_as
from spillflow.sources.files import SourceFile, Storage, wrap_read_errors
from spillflow.sources.iceberg.catalog import refusal
from spillflow.sources.snapshots import Bounds, DataFile, Snapshot, logged_file, without_rows
from spillflow.sources.types import canonical


def local_or_url(location: str) -> str:
    """A location in the metadata, as sources spell paths."""
    if location.startswith("file:"):
        return "/" + location.removeprefix("file:").lstrip("/")
    return location.replace("s3a://", "s3://", 1).replace("s3n://", "s3://", 1)


class PlannedFiles:
    """Turns the scan tasks of one table into files, which are read with `schema`."""

    def __init__(self, table: Any, schema: Any, snapshot_id: int | None, storage: Storage) -> None:
        self._specs, self._schema, self._storage = table.specs(), schema, storage
        self._root = local_or_url(table.location()).rstrip("/")
        names = _mapped_names(table.name_mapping() or ())

        def identified(field: pa.Field) -> pa.Field:
            id = int(field.metadata[FIELD_ID])
            return stored_as(field, names.get(id) or [field.name], id)

        self._snapshot = Snapshot(
            self._root,
            snapshot_id or 0,
            pa.schema([map_fields(field, identified) for field in schema_to_pyarrow(schema)]),
            (),
            lambda *_: (),
            str(table.metadata.table_uuid),
            f"an Iceberg table, at snapshot {snapshot_id}" if snapshot_id else "an Iceberg table",
        )

    def of(self, tasks: Iterable[Any]) -> list[SourceFile]:
        """The data files of these tasks, in the order of their paths."""
        planned = sorted(tasks, key=lambda task: task.file.file_path)
        for task in planned:
            if task.file.file_format != FileFormat.PARQUET:
                raise refusal(self._root, f"data files in {task.file.file_format.name}")
        deleted = self._deleted_positions(planned)
        paths = [local_or_url(task.file.file_path) for task in planned]
        inside = [path.removeprefix(f"{self._root}/") for path in paths]
        bounds = functools.cache(functools.partial(self._bounds, inside, planned))
        snapshot = dataclasses.replace(self._snapshot, bounds=bounds)
        files = []
        for task, path, name in zip(planned, paths, inside, strict=True):
            file, live = task.file, None
            own = [deleted[each.file_path].get(file.file_path) for each in task.delete_files]
            if positions := [each for each in own if each is not None]:
                mask = np.ones(file.record_count, bool)
                mask[np.concatenate(positions)] = False
                live = pa.array(mask)
            revision = str(live.false_count) if live is not None else ""
            size = file.record_count, file.file_size_in_bytes
            entry = DataFile(snapshot, name, self._constants(file), *size, live, revision)
            files.append(logged_file(path, entry))
        return files

    def none(self) -> SourceFile:
        """What stands for a table without data files."""
        return without_rows(f"{self._root}/metadata", self._snapshot)

    def _typed(self, name: str, value: Any) -> Any:
        value = value.bytes if isinstance(value, uuid.UUID) else value
        return pa.scalar(value, canonical(self._snapshot.schema.field(name).type)).as_py()

    def _constants(self, file: Any) -> dict[str, Any]:
        """The value of a column that the file lacks: its partition's, or the column's default."""
        fields = self._schema.fields
        values = {
            each.name: each.initial_default for each in fields if each.initial_default is not None
        }
        names = {each.field_id: each.name for each in fields}
        for position, field in enumerate(self._specs[file.spec_id].fields):
            if isinstance(field.transform, IdentityTransform) and field.source_id in names:
                values[names[field.source_id]] = file.partition[position]
        return {name: self._typed(name, value) for name, value in values.items()}

    def _bounds(self, paths: Sequence[str], tasks: Sequence[Any], column: str) -> Bounds:
        field = next(each for each in self._schema.fields if each.name == column)
        found: dict[str | None, tuple[Any, Any]] = {}
        for path, task in zip(paths, tasks, strict=True):
            sides = task.file.lower_bounds or {}, task.file.upper_bounds or {}
            if all(field.field_id in each for each in sides):
                try:
                    lowest, highest = (
                        self._typed(column, from_bytes(field.field_type, each[field.field_id]))
                        for each in sides
                    )
                except (OverflowError, ValueError, struct.error):  # Of a type that has widened.
                    continue
                found[path] = lowest, highest
        return found

    def _deleted_positions(self, tasks: Sequence[Any]) -> dict[str, dict[str, Any]]:
        """By delete file, and then by data file."""
        files = {each.file_path: each for task in tasks for each in task.delete_files}
        return dict(zip(files, thread_map(self._read_deletes, list(files.values())), strict=True))

    def _read_deletes(self, file: Any) -> dict[str, Any]:
        if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
            raise refusal(self._root, f"delete files in {file.file_format.name}")
        path = local_or_url(file.file_path)
        with wrap_read_errors(path, "a delete file"), self._storage.open(path) as opened:
            if file.file_format == FileFormat.PUFFIN:
                vectors = deletion_vectors_from_puffin_file(PuffinFile(opened.read()))
                return {each.referenced_data_file: each.to_vector().to_numpy() for each in vectors}
            rows = pq.ParquetFile(opened, read_dictionary=["file_path"]).read(["file_path", "pos"])
        grouped = rows.unify_dictionaries().group_by("file_path").aggregate([("pos", "list")])
        pairs = zip(grouped["file_path"].to_pylist(), grouped["pos_list"], strict=True)
        return {name: positions.values.to_numpy() for name, positions in pairs}


def _mapped_names(mapping: Iterable[Any]) -> dict[int, list[str]]:
    """By field id, its names in files that were added to the table without ids."""
    names: dict[int, list[str]] = {}
    for field in mapping:
        names |= {field.field_id: list(field.names), **_mapped_names(field.fields)}
    return names

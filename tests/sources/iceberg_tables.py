"""Iceberg tables in a folder, with a catalog in SQLite beside them."""

import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record


def catalog_of(path):
    """The properties of the catalog that has the table at this path."""
    return {"name": "lake", "type": "sql", "uri": f"sqlite:///{path}.db"}


def write_iceberg(path, data, **properties):
    """A new table, which its catalog calls `shop.orders`."""
    rows, location = pa.table(data), properties.pop("location", f"file://{path}")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    catalog = SqlCatalog("lake", uri=catalog_of(path)["uri"], **properties)
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.orders", rows.schema, location)
    if len(rows):
        table.append(rows)
    return table


class _DeletesWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES


def add_delete_file(table, rows, content=DataFileContent.POSITION_DELETES):
    """Commits a delete file, which `pyiceberg` reads but does not write."""
    parent, folder, name = table.current_snapshot(), f"{table.location()}/metadata", uuid.uuid4()
    id, sequence = parent.snapshot_id // 2, parent.sequence_number + 1
    path = f"{table.location()}/data/{name}.parquet"
    pq.write_table(pa.table(rows), path)
    file = DataFile.from_args(
        content=content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(pa.table(rows)),
        file_size_in_bytes=1,
    )
    output = table.io.new_output(f"{folder}/{name}-m0.avro")
    with _DeletesWriter(table.spec(), table.schema(), output, id, "null") as manifest:
        manifest.add_entry(
            ManifestEntry.from_args(
                status=ManifestEntryStatus.ADDED, snapshot_id=id, data_file=file
            )
        )
    listed = f"{folder}/snap-{name}.avro"
    with write_manifest_list(
        2, table.io.new_output(listed), id, parent.snapshot_id, sequence, "null"
    ) as manifests:
        manifests.add_manifests([manifest.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=listed,
        summary=Summary(Operation.DELETE),
        schema_id=table.schema().schema_id,
    )
    head = SetSnapshotRefUpdate(ref_name="main", type=SnapshotRefType.BRANCH, snapshot_id=id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), head))
    table.refresh()


def compact(table):
    """Rewrites all data files as one, in a snapshot of the kind that keeps the rows."""
    from pyiceberg.io.pyarrow import _dataframe_to_data_files

    old, rows = [task.file for task in table.scan().plan_files()], table.scan().to_arrow()
    with table.transaction() as transaction:
        with transaction.update_snapshot().overwrite() as rewrite:
            for file in old:
                rewrite.delete_data_file(file)
            for file in _dataframe_to_data_files(table.metadata, rows, table.io):
                rewrite.append_data_file(file)
        added, *others = transaction._updates
        snapshot = added.snapshot.model_copy(update={"summary": Summary(Operation.REPLACE)})
        transaction._updates = (AddSnapshotUpdate(snapshot=snapshot), *others)

"""An Iceberg table as a source: its metadata decides the rows and the columns."""

import datetime as dt
import shutil
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import IdentityTransform, MonthTransform
from pyiceberg.types import LongType, StringType

from spillflow import Dataset
from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError, MissingInputError
from spillflow.sources import Predicate, open_source
from tests.sources.iceberg_tables import add_delete_file, catalog_of, compact, write_iceberg
from tests.sources.support import collect, read, scanned, took_the_host, write_parquet


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lake" / "orders"


def ids(executor, path, **options):
    return sorted(read(executor, path, format="iceberg", **options)["id"].to_pylist())


def test_a_table_is_found_by_its_folder_its_metadata_file_or_its_catalog(executor, path):
    table = write_iceberg(path, {"id": [1, 2]})
    first = table.current_snapshot().snapshot_id
    table.overwrite(pa.table({"id": [3]}))
    assert ids(executor, path) == ids(executor, table.metadata_location) == [3]
    assert Dataset(path, cpu=True).to_arrow().to_pydict() == {"id": [3]}
    named = open_source(SourceConfig(catalog=catalog_of(path), table="shop.orders"))
    assert collect(executor, named.open(executor)).to_pydict() == {"id": [3]}
    assert ids(executor, path, version=first) == [1, 2]
    with pytest.raises(InputError, match="has no snapshot 7"):
        scanned(path, version=7)
    with pytest.raises(MissingInputError, match=r"no table `shop\.absent`"):
        open_source(SourceConfig(catalog=catalog_of(path), table="shop.absent"))


def test_columns_are_found_by_id_through_renames_drops_and_widening(executor, path):
    point = pa.struct([("x", pa.int64()), ("y", pa.int64())])
    old = {"id": pa.array([1], pa.int32()), "a": ["A"], "b": ["B"], "p": pa.array([(1, 2)], point)}
    table = write_iceberg(path, old)
    table.update_schema().delete_column("b").rename_column("p.y", "height").commit()
    table.update_schema().rename_column("a", "b").update_column("id", LongType()).commit()
    table.update_schema().add_column("a", StringType()).delete_column("p.x").commit()
    rows = read(executor, path)
    assert rows.to_pylist() == [{"id": 1, "b": "A", "p": {"height": 2}, "a": None}]
    assert rows["id"].type == pa.int64()
    took_the_host(executor, "struct fields")


def test_files_that_were_added_without_ids_are_read_by_the_name_mapping(executor, path, tmp_path):
    table = write_iceberg(path, {"id": [1]})
    table.add_files([str(write_parquet(tmp_path / "k=1" / "a.parquet", {"id": [2]}))])
    table.update_schema().rename_column("id", "number").commit()
    assert read(executor, path).sort_by("number").to_pydict() == {"number": [1, 2]}


def test_types_and_partitions(executor, path):
    rows = pa.table(
        {
            "id": [1, 2],
            "shop": ["a/b", None],
            "day": [dt.date(2025, 1, 2), dt.date(2025, 3, 4)],
            "at": pa.array([dt.datetime(2025, 1, 2, 3), None], pa.timestamp("us", "UTC")),
            "fee": pa.array([Decimal("1.50"), None], pa.decimal128(5, 2)),
            "tags": [["x"], []],
        }
    )
    table = write_iceberg(path, rows[:0])
    assert read(executor, path) == rows[:0]
    with table.update_spec() as spec:
        for name in ("shop", "day", "at"):
            spec.add_field(name, IdentityTransform(), name)
    table.append(rows)
    table.update_spec().add_field("day", MonthTransform(), "month").commit()
    assert read(executor, path).sort_by("id") == rows


def test_position_deletes_hide_rows(executor, path):
    table = write_iceberg(path, {"id": range(6)})
    (file,) = [task.file.file_path for task in table.scan().plan_files()]
    table.append(pa.table({"id": [6, 7]}))
    add_delete_file(table, {"file_path": [file, file], "pos": [0, 4]})
    add_delete_file(table, {"file_path": [file, file], "pos": [4, 5]})
    assert ids(executor, path) == [1, 2, 3, 6, 7]
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [1, 2, 3, 6, 7]


def test_equality_deletes_are_refused_by_name(path):
    add_delete_file(write_iceberg(path, {"id": [1]}), {"id": [1]}, DataFileContent.EQUALITY_DELETES)
    with pytest.raises(InputError, match="has equality deletes"):
        scanned(path)


def test_a_file_that_the_bounds_rule_out_is_never_opened(executor, path):
    table = write_iceberg(path, {"id": [1], "name": ["a"]})
    (skipped,) = path.rglob("*.parquet")
    table.append(pa.table({"id": [2], "name": ["z" * 99]}))
    skipped.write_bytes(b"not Parquet")
    for wanted in (Predicate("id", ">", 1), Predicate("name", "==", "z" * 99)):
        opened = scanned(path).open(executor, predicates=[wanted])
        assert opened.table.to_arrow(executor)["id"].to_pylist() == [2]


def test_a_folder_that_does_not_tell_its_version_is_refused(path):
    latest = Path(write_iceberg(path, {"id": [1]}).metadata_location.removeprefix("file://"))
    shutil.copy(latest, latest.with_name(f"{latest.name[:6]}lost-the-race.metadata.json"))
    with pytest.raises(InputError, match="Only its catalog can tell"):
        scanned(path)
    (latest.parent / "version-hint.text").write_text(latest.name)
    assert scanned(path).rows == 1


def test_an_append_takes_each_row_once_and_stops_at_a_change(cpu_project, path):
    table = write_iceberg(path, {"id": [1]})
    cpu_project.configure(source={"path": str(path)}, export={"mode": "append"}).run()
    table.append(pa.table({"id": [2]}))
    compact(table)
    assert cpu_project.run().rows.read == 1
    compact(table)
    assert cpu_project.run().status == "up to date"
    table.delete("id = 1")
    with pytest.raises(InputError, match=r"changed or deleted in snapshot .* --force"):
        cpu_project.run()
    assert cpu_project.column("id") == [1, 2]
    cpu_project.run(force=True)
    assert cpu_project.column("id") == [2]


def test_a_table_on_an_object_store(executor, path, bucket, s3_url):
    io = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO", "s3.endpoint": s3_url}
    write_iceberg(path, {"id": [1, 2]}, location=f"{bucket}/orders", **io)
    assert ids(executor, f"{bucket}/orders") == [1, 2]

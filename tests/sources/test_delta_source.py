"""A Delta table as a source: its log decides the rows and the columns."""

import datetime as dt
import sys
from decimal import Decimal
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest

from spillflow.config.source import SourceConfig
from spillflow.core.delta import delta_storage_options
from spillflow.core.errors import ConfigError, InputError, MissingInputError
from spillflow.sources import Predicate, delta_root, list_files
from spillflow.sources.columnar.mapping import FIELD_ID
from spillflow.sources.delta import listing as delta_listing
from tests.sources.delta_logs import add, create, write_delta
from tests.sources.support import read, scanned, took_the_host, write_parquet

deltalake = pytest.importorskip("deltalake")


@pytest.fixture
def table(tmp_path):
    """Has the ids 4 and 6 in shop `01`, and 7 in shop `a/b %`, beside removed files."""
    root = tmp_path / "lake" / "orders"
    write_delta(root, {"shop": ["01", "01", "gone"], "id": [1, 2, 3]}, partition_by=["shop"])
    write_delta(root, {"shop": ["01", "01", "01", "a/b %"], "id": [4, 5, 6, 7]}, mode="overwrite")
    deltalake.DeltaTable(root).delete("id = 5")
    write_parquet(root / "shop=01" / "uncommitted.parquet", {"id": [9]})
    return root


@pytest.mark.parametrize("path", ["lake/orders", "lake", "lake/*", "lake/orders/**/*.parquet"])
def test_only_the_rows_of_the_snapshot_are_read(executor, table, tmp_path, path):
    rows = read(executor, tmp_path / path)
    assert rows.column_names == ["shop", "id"]
    assert rows.to_pydict() == {"shop": ["01", "01", "a/b %"], "id": [4, 6, 7]}


def test_a_partition_is_read_with_its_value_also_through_a_link(executor, table, tmp_path):
    (tmp_path / "link").symlink_to(table / "shop=01")
    for path in (table / "shop=01", tmp_path / "link"):
        assert read(executor, path).to_pydict() == {"shop": ["01", "01"], "id": [4, 6]}
        assert delta_root(str(path), {}) == str(table)
    assert delta_root(str(tmp_path), {}) is None


def test_a_removed_file_cannot_be_named(table):
    (removed,) = (table / "shop=gone").iterdir()
    with pytest.raises(MissingInputError, match="no file of version 2 of the Delta table"):
        scanned(removed)


def test_files_in_a_hidden_folder_of_a_table_are_plain_files(executor, table):
    path = write_parquet(table / "_aside" / "a.parquet", {"n": [1]})
    assert read(executor, path).to_pydict() == {"n": [1]}


@pytest.mark.parametrize("below", ["", "*/*.parquet"])
def test_a_lost_data_file_is_an_error(table, below):
    Path(list_files(SourceConfig(path=str(table)))[0].path).unlink()
    with pytest.raises(InputError, match="in the log of its Delta table"):
        scanned(table / below)


def test_a_commit_between_the_listing_and_the_log_loses_no_rows(executor, table, monkeypatch):
    def commit_first(*arguments, read_log=delta_listing.read_log):
        write_delta(table, {"shop": ["z"], "id": [8]}, mode="overwrite")
        return read_log(*arguments)

    monkeypatch.setattr(delta_listing, "read_log", commit_first)
    assert read(executor, table).to_pydict() == {"shop": ["z"], "id": [8]}


def test_partition_values_have_the_types_of_the_log(executor, tmp_path):
    data = pa.table(
        {
            "small": pa.array([1, None], pa.int16()),
            "id": [1, 2],
            "at": pa.array([dt.datetime(2025, 1, 2, 3, 4), None], pa.timestamp("us", "UTC")),
            "fee": pa.array([Decimal("1.50"), Decimal("2.25")], pa.decimal128(5, 2)),
        }
    )
    write_delta(tmp_path, data, partition_by=["small", "at", "fee"])
    assert read(executor, tmp_path).sort_by("id") == data
    assert read(executor, tmp_path, dtypes={"small": "string"})["small"].to_pylist() == ["1", None]
    pruned = scanned(tmp_path).open(executor, predicates=[Predicate("small", "==", 1)])
    assert pruned.table.to_arrow(executor)["id"].to_pylist() == [1]


def test_older_files_take_the_columns_and_types_of_the_log(executor, tmp_path):
    create(tmp_path, {"new": "string", "id": "long"}, ["typeWidening"])
    old = {"id": pa.array([1], pa.int32()), "dropped": ["x"]}
    add(tmp_path, write_parquet(tmp_path / "a.parquet", old))
    expected = pa.table({"new": pa.nulls(1, pa.string()), "id": [1]})
    assert read(executor, tmp_path, missing_columns="fail") == expected


def test_int96_times_are_instants_in_any_year(executor, tmp_path):
    create(tmp_path, {"at": "timestamp"})
    times = [dt.datetime(2025, 1, 2, 3), dt.datetime(9999, 12, 31)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    add(tmp_path, write_parquet(tmp_path / "a.parquet", {"at": times}, **options))
    assert read(executor, tmp_path)["at"].to_pylist() == [t.replace(tzinfo=dt.UTC) for t in times]
    took_the_host(executor, "int96")


def test_an_emptied_table_has_its_columns_and_no_rows(executor, table):
    deltalake.DeltaTable(table).delete()
    assert read(executor, table).to_pydict() == {"shop": [], "id": []}
    deltalake.DeltaTable(table).vacuum(
        0, dry_run=False, enforce_retention_duration=False, full=True
    )
    assert scanned(table).head(5).to_pydict() == {"shop": [], "id": []}


@pytest.mark.parametrize("part_size", [None, 16])
def test_deletion_vectors_hide_rows_and_the_others_are_numbered_without_gaps(
    executor, tmp_path, part_size
):
    root = tmp_path / "a table %"
    create(root, {"id": "long"}, ["deletionVectors"])
    for number, deleted in enumerate([[0, 1, 2, 7], [], range(10), [3]]):
        ids = {"id": range(number * 10, number * 10 + 10)}
        add(root, write_parquet(root / f"{number} é%2F.parquet", ids, row_group_size=4), deleted)
    expected = [3, 4, 5, 6, 8, 9, *range(10, 20), 30, 31, 32, *range(34, 40)]
    assert read(executor, root, part_size=part_size)["id"].to_pylist() == expected
    assert scanned(root).rows == len(expected)
    assert scanned(root).head(7)["id"].to_pylist() == expected[:7]
    pruned = scanned(root).open(executor, predicates=[Predicate("id", ">=", 38)]).table
    assert [(part.first_row, part.rows) for part in pruned.parts] == [(23, 2)]


def mapped(name, kind, stored, id):
    notes = {"delta.columnMapping.id": id, "delta.columnMapping.physicalName": stored}
    return {"name": name, "type": kind, "nullable": True, "metadata": notes}


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_found_whatever_they_are_called_now(executor, tmp_path, mode):
    def stored(name, kind, id):
        return pa.field(
            name if mode == "name" else f"other {id}", kind, metadata={FIELD_ID: str(id)}
        )

    inner = {
        "type": "struct",
        "fields": [mapped("new", "long", "c9", 9), mapped("y", "long", "c4", 4)],
    }
    points = {"type": "array", "elementType": inner, "containsNull": True}
    columns = [
        mapped("a", "long", "b", 1),
        mapped("b", "string", "c7", 7),
        mapped("p", points, "c2", 2),
    ]
    create(tmp_path, columns, ["columnMapping"], **{"delta.columnMapping.mode": mode})
    point = pa.struct([stored("c3", pa.int64(), 3), stored("c4", pa.int64(), 4)])
    schema = pa.schema([stored("c2", pa.list_(point), 2), stored("b", pa.int64(), 1)])
    rows = pa.table([[[(1, 2), None], None], [5, 6]], schema=schema)
    add(tmp_path, write_parquet(tmp_path / "a.parquet", rows))
    assert read(executor, tmp_path).to_pylist() == [
        {"a": 5, "b": None, "p": [{"new": None, "y": 2}, None]},
        {"a": 6, "b": None, "p": None},
    ]
    took_the_host(executor, "struct fields")


def test_an_earlier_version(executor, table):
    assert sorted(read(executor, table, version=0)["id"].to_pylist()) == [1, 2, 3]
    with pytest.raises(InputError, match=r"Version 9 .* whose latest is 2"):
        scanned(table, version=9)
    with pytest.raises(ConfigError, match="Needs the folder of a Delta table"):
        scanned(table / "shop=01", version=0)
    deltalake.DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(InputError, match="VACUUM"):
        scanned(table, version=0)


@pytest.mark.parametrize("properties", [{}, {"delta.columnMapping.mode": "name"}])
@pytest.mark.parametrize(
    "wanted",
    [("id", ">", 1), ("name", "==", "z" * 99), ("at", ">=", "2025-01-02 00:00:00.000900")],
)
def test_a_file_that_the_statistics_rule_out_is_never_opened(
    executor, tmp_path, properties, wanted
):
    first = {"id": [1], "name": ["a"], "at": [dt.datetime(2025, 1, 1)]}
    write_delta(tmp_path, first, configuration=properties)
    (skipped,) = tmp_path.rglob("*.parquet")
    second = {"id": [2], "name": ["z" * 99], "at": [dt.datetime(2025, 1, 2, 0, 0, 0, 900)]}
    write_delta(tmp_path, second, mode="append")
    skipped.write_bytes(b"not Parquet")
    opened = scanned(tmp_path).open(executor, predicates=[Predicate(*wanted)])
    assert opened.table.to_arrow(executor).to_pydict() == second
    assert list(opened.file_rows) == [1, 1]


def test_a_file_with_other_rows_than_its_log_counted_is_an_error(executor, tmp_path):
    write_delta(tmp_path, {"id": [1]})
    write_parquet(next(tmp_path.glob("*.parquet")), {"id": [1, 2]})
    with pytest.raises(InputError, match="has 2 rows, but the log of its table says 1"):
        read(executor, tmp_path)


@pytest.mark.parametrize(
    ("kind", "feature", "named"),
    [("long", "futureFeature", "futureFeature"), ("variant", "variantType", "the variant type")],
)
def test_other_features_are_refused_by_name(tmp_path, kind, feature, named):
    create(tmp_path, {"id": kind}, [feature])
    with pytest.raises(InputError, match=named):
        scanned(tmp_path)


def test_a_shallow_clone_is_refused(tmp_path):
    create(tmp_path / "clone", {"id": "long"})
    file = write_parquet(tmp_path / "original" / "a.parquet", {"id": [1]})
    add(tmp_path / "clone", file, path=file.as_uri())
    with pytest.raises(InputError, match="shallow clone"):
        scanned(tmp_path / "clone")


def test_without_deltalake_the_extra_is_named(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ConfigError, match="`delta` extra"):
        scanned(table)


def test_a_table_on_an_object_store(executor, bucket):
    root = f"{bucket}/lake/orders"
    options = {"storage_options": delta_storage_options(root, {}), "partition_by": ["shop"]}
    write_delta(root, {"shop": ["a b"], "id": [1]}, **options)
    write_delta(root, {"shop": ["a b"], "id": [2]}, mode="overwrite", **options)
    for path in (root, f"{bucket}/lake", f"{root}/*/*.parquet", f"{root}/shop=a%20b"):
        assert read(executor, path).to_pydict() == {"shop": ["a b"], "id": [2]}
    assert delta_root(f"{root}/*/*.parquet", {}) == root


def test_deletion_vectors_on_an_object_store(executor, bucket, tmp_path):
    create(tmp_path / "t", {"id": "long"}, ["deletionVectors"])
    add(tmp_path / "t", write_parquet(tmp_path / "t" / "a b.parquet", {"id": [1, 2]}), [0])
    fsspec.filesystem("s3").put(str(tmp_path / "t"), f"{bucket}/t", recursive=True)
    for version in (None, 1):
        assert read(executor, f"{bucket}/t", version=version).to_pydict() == {"id": [2]}

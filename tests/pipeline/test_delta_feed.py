"""A Delta table that is read run after run: what was added, or every change."""

import json
import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from spillflow.core.delta import delta_storage_options
from spillflow.core.errors import ConfigError, InputError
from tests.project import Project
from tests.sources.delta_logs import action, add, commit, create, write_delta
from tests.sources.support import write_parquet

RECORDS_CHANGES = {"delta.enableChangeDataFeed": "true"}
FOLLOW = {
    "mode": "merge",
    "keys": ["id"],
    "delete_when": "_change_type IN ('delete', 'update_preimage')",
}


@pytest.fixture
def table(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def appending(cpu_project):
    return cpu_project.configure(export={"mode": "append"})


def grow(table, *ids, **options):
    write_delta(table, {"id": ids, "k": ["p"] * len(ids)}, mode="append", **options)


def vacuum(table):
    DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)


def ids(project):
    return sorted(project.column("id"))


def changes(project):
    rows = project.table().select(["_commit_version", "_change_type", "id"]).to_pylist()
    return [tuple(row.values()) for row in rows]


@pytest.mark.parametrize("partition_by", [None, ["k"]])
def test_an_append_takes_each_added_row_once_whatever_was_compacted(appending, table, partition_by):
    grow(table, 1, partition_by=partition_by)
    appending.run()
    grow(table, 2)
    DeltaTable(table).optimize.compact()
    grow(table, 3)
    assert (appending.run().rows.read, ids(appending)) == (2, [1, 2, 3])
    DeltaTable(table).optimize.compact()
    vacuum(table)
    assert (appending.run().status, appending.run().warnings) == ("up to date", [])
    grow(table, 4)
    DeltaTable(table).optimize.compact()
    vacuum(table)
    assert "The whole table is read again" in appending.run().warnings[0]
    assert ids(appending) == [1, 2, 3, 4]
    assert appending.column("k") == ["p"] * 4


@pytest.mark.parametrize("change", ["delete", "update", "overwrite"])
def test_an_append_stops_when_rows_were_changed(appending, table, change):
    grow(table, 1, 2)
    appending.run()
    if change == "overwrite":
        write_delta(table, {"id": [2], "k": ["q"]}, mode="overwrite")
    elif change == "update":
        DeltaTable(table).update({"k": "'q'"})
    else:
        DeltaTable(table).delete()
    with pytest.raises(InputError, match=r"changed or deleted in version 1 .*changes: true"):
        appending.run()
    assert ids(appending) == [1, 2]
    appending.run(force=True)
    assert ids(appending) == {"delete": [], "update": [1, 2], "overwrite": [2]}[change]


def test_a_table_that_is_overwritten_with_new_rows_can_be_appended(appending, table):
    appending.configure(export={"on_rewritten": "append"})
    for value in (1, 2):
        write_delta(table, {"id": [value], "k": ["p"]}, mode="overwrite")
        grow(table, value * 10)
        DeltaTable(table).optimize.compact()
        appending.run()
    assert ids(appending) == [1, 2, 10, 20]


def test_a_table_that_was_made_anew_in_the_same_place_is_not_taken_for_more_rows(appending, table):
    grow(table, 1)
    appending.run()
    shutil.rmtree(table)
    grow(table, 1)
    grow(table, 2)
    with pytest.raises(InputError, match="may repeat rows"):
        appending.run()


def test_an_output_without_a_position_gets_one(appending, table):
    grow(table, 1)
    appending.run()
    manifest = {key: value for key, value in appending.manifest().items() if key != "positions"}
    (appending.output / "_spillflow/manifest.json").write_text(json.dumps(manifest))
    grow(table, 2)
    assert appending.run().rows.read == 1
    DeltaTable(table).optimize.compact()
    assert (appending.run().status, ids(appending)) == ("up to date", [1, 2])


def test_reading_part_of_the_table_in_between_repeats_no_row(appending, table):
    grow(table, 1, partition_by=["k"])
    appending.run()
    grow(table, 2)
    appending.configure(source={"path": "data/k=p"}).run()
    grow(table, 3)
    appending.configure(source={"path": "data"}).run()
    assert ids(appending) == [1, 2, 3]


@pytest.mark.parametrize("path", ["data", "data/*.parquet"])
def test_an_overwrite_notices_rows_that_only_a_deletion_vector_has_removed(
    cpu_project, table, path
):
    create(table, {"id": "long"}, ["deletionVectors"])
    add(table, file := write_parquet(table / "a.parquet", {"id": [1, 2]}))
    cpu_project.configure(source={"path": path}).run()
    assert cpu_project.run().status == "up to date"
    commit(table, {"remove": action(file)}, {"add": action(file, [0])})
    cpu_project.run()
    assert ids(cpu_project) == [2]


def test_the_change_feed_starts_from_the_snapshot(project, table):
    project.configure(source={"changes": True}, export={"mode": "append"})
    grow(table, 1, configuration=RECORDS_CHANGES, partition_by=["k"])
    grow(table, 2)
    project.run()
    assert sorted(changes(project)) == [(1, "insert", 1), (1, "insert", 2)]
    DeltaTable(table).update({"id": "3"}, predicate="id = 1")
    DeltaTable(table).optimize.compact()
    DeltaTable(table).delete("id = 2")
    grow(table, 4)
    project.run()
    expected = [
        (2, "update_preimage", 1),
        (2, "update_postimage", 3),
        (4, "delete", 2),
        (5, "insert", 4),
    ]
    assert changes(project)[2:] == expected
    assert set(project.column("k")) == {"p"}
    assert project.run().status == "up to date"
    with pytest.raises(InputError, match="would lose them"):
        project.run(refit=True)


def test_old_rows_come_before_new_ones_however_they_were_recorded(cpu_project, table):
    create(table, {"id": "long", "v": "long"}, **RECORDS_CHANGES)
    add(table, old := write_parquet(table / "a.parquet", {"id": [1], "v": [0]}))
    cpu_project.configure(source={"changes": True}, export=FOLLOW).run()
    recorded = {"id": [1, 1], "v": [5, 0], "_change_type": ["update_postimage", "update_preimage"]}
    cdc = action(
        write_parquet(table / "_change_data/c.parquet", recorded), path="_change_data/c.parquet"
    )
    new = write_parquet(
        table / "b.parquet", {"id": [1], "v": [5], "_change_type": pa.nulls(1, pa.string())}
    )
    commit(
        table, {"remove": action(old)}, {"add": action(new)}, {"cdc": cdc | {"dataChange": False}}
    )
    cpu_project.run()
    assert cpu_project.column("v") == [5]


def test_changes_of_deletion_vectors(project, table):
    create(table, {"id": "long"}, ["deletionVectors"])
    add(table, file := write_parquet(table / "a.parquet", {"id": [0, 1, 2, 3]}))
    project.configure(source={"changes": True}, export={"mode": "append"}).run()
    commit(table, {"remove": action(file)}, {"add": action(file, [0])})
    commit(table, {"remove": action(file, [0])}, {"add": action(file, [2])})
    commit(table, {"remove": action(file, [2])})
    project.run()
    assert changes(project)[4:] == [
        *[(2, "delete", 0), (3, "delete", 2), (3, "insert", 0)],
        *[(4, "delete", 0), (4, "delete", 1), (4, "delete", 3)],
    ]


def test_changes_that_are_gone_stop_the_run_and_force_starts_over(cpu_project, table):
    grow(table, 1, 2)
    cpu_project.configure(source={"changes": True}, export=FOLLOW).run()
    DeltaTable(table).delete("id = 1")
    vacuum(table)
    with pytest.raises(InputError, match=r"was vacuumed .* --force"):
        cpu_project.run()
    DeltaTable(table).create_checkpoint()
    grow(table, 3)
    (table / "_delta_log" / f"{1:020}.json").unlink()
    with pytest.raises(InputError, match="its log no longer has 1"):
        cpu_project.run()
    cpu_project.run(force=True)
    assert ids(cpu_project) == [2, 3]


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_a_merged_output_is_followed_by_its_changes_and_never_appended_twice(cpu_project, format):
    upstream = cpu_project.configure(export={"mode": "merge", "keys": ["id"], "format": format})
    readers = []
    for name, source, export in (("a", {}, {"mode": "append"}), ("b", {"changes": True}, FOLLOW)):
        (upstream.root / name).mkdir()
        source["path"] = str(upstream.output)
        readers.append(Project(upstream.root / name).configure(source=source, export=export))
    appending, following = readers
    upstream.add("1", id=[1, 2], v=[0, 0])
    upstream.run()
    appending.run()
    if format == "delta":
        following.run()
    upstream.add("2", id=[2], v=[9])
    upstream.run()
    with pytest.raises(InputError, match=r"may repeat rows|changed or deleted"):
        appending.run()
    if format == "delta":
        following.run()
        assert following.table().sort_by("id")["v"].to_pylist() == [0, 9]
    else:
        with pytest.raises(ConfigError, match="Needs the folder of a Delta table"):
            following.run()


def test_changes_of_a_table_on_an_object_store(cpu_project, bucket):
    root = f"{bucket}/orders"
    options = {"storage_options": delta_storage_options(root, {})}
    grow(root, 1, configuration=RECORDS_CHANGES, **options)
    cpu_project.configure(source={"path": root, "changes": True}, export=FOLLOW).run()
    grow(root, 2, 3, **options)
    DeltaTable(root, **options).delete("id < 3")
    cpu_project.run()
    assert ids(cpu_project) == [3]

"""An input is appended once, whatever it is called."""

import datetime as dt
import os
import shutil

import deltalake
import pyarrow as pa
import pytest

from spillflow.core.errors import InputError
from spillflow.pipeline.identity import describe_input, pair_by_path
from spillflow.sources import SourceFile
from tests.project import CATEGORIFY, Project


@pytest.fixture
def appending(cpu_project):
    (cpu_project.root / "data").mkdir()
    return cpu_project.configure(export={"mode": "append"})


def put(project, name, *values, end="\n"):
    path = project.root / "data" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(str, ["x", *values])) + end)
    return path


def rows(project):
    return sorted(project.column("x"))


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("source", ["data", "data/latest.csv"])
def test_a_link_to_a_published_file_adds_nothing(appending, link, source):
    file = put(appending, "a.csv", 1, 2)
    appending.run()
    link(file, file.with_name("latest.csv"))
    assert appending.configure(source={"path": source}).run().status == "up to date"


def test_a_file_and_its_link_are_read_once_but_a_copy_is_another_input(cpu_project):
    file = put(cpu_project, "a.csv", 1, 2)
    file.with_name("latest.csv").symlink_to(file)
    shutil.copy2(file, file.with_name("b.csv"))
    assert "latest.csv" in cpu_project.run().warnings[0]
    assert rows(cpu_project) == [1, 1, 2, 2]


def test_a_link_that_is_pointed_at_a_new_file_is_a_new_input(appending):
    link = appending.root / "latest.csv"
    appending.configure(source={"path": "latest.csv"})
    for day in (1, 2, 3):
        link.unlink(missing_ok=True)
        link.symlink_to(put(appending, f"{day}.csv", day))
        assert appending.run().warnings == []
    assert appending.run(refit=True).rows.read == 3
    assert rows(appending) == [1, 2, 3]


def test_a_renamed_file_adds_nothing_and_is_followed(appending):
    file = put(appending, "a.csv", 1, 2)
    appending.run()
    file.rename(file.with_name("a.done.csv"))
    put(appending, "a.csv", 3, 4, 5)
    assert (appending.run().warnings, rows(appending)) == ([], [1, 2, 3, 4, 5])
    assert appending.run(refit=True).rows.read == 5


def test_the_same_bytes_under_a_new_name_may_or_may_not_be_new_rows(appending):
    file = put(appending, "monday.csv", 1)
    appending.run()
    file.unlink()
    os.utime(put(appending, "tuesday.csv", 1), (1, 1))
    with pytest.raises(InputError, match=r"tuesday\.csv may repeat rows .*monday\.csv"):
        appending.run()
    appending.configure(export={"on_rewritten": "append"}).run()
    assert rows(appending) == [1, 1]


def test_a_file_that_grew_is_completed(appending):
    put(appending, "old.csv", 0)
    appending.run()
    put(appending, "a.csv", 1, 2, end="")
    put(appending, "b.csv", 5)
    appending.run()
    put(appending, "a.csv", 1, 20, 30)
    summary = appending.run()
    assert (summary.rows.read, rows(appending)) == (4, [0, 1, 5, 20, 30])
    assert "Grew since it was published" in summary.warnings[0]


def test_a_larger_file_that_was_rewritten_stops_the_run_until_it_is_forced(appending):
    appending.add("a", x=[1])
    appending.run()
    appending.add("a", x=[1, 2, 3])
    with pytest.raises(InputError, match=r"a\.parquet grew after it was appended.*--force"):
        appending.run()
    appending.run(force=True)
    assert rows(appending) == [1, 2, 3]


def test_a_rebuild_keeps_the_hive_columns_of_earlier_inputs(appending):
    appending.configure(source={"path": "data/day={{ date }}"})
    for day, region in [(1, "eu"), (2, "us")]:
        put(appending, f"day=2025-03-0{day}/region={region}/a.csv", day)
        appending.run(date=dt.datetime(2025, 3, day), refit=True)
    assert appending.table().to_pydict() == {"x": [1, 2], "region": ["eu", "us"]}


@pytest.mark.parametrize("mode", ["overwrite", "replace_partitions"])
def test_another_file_for_a_joined_source_is_not_up_to_date(cpu_project, mode):
    cpu_project.configure(transform=[{"op": "join", "source": "rates", "on": ["x"]}]).add(
        "a", x=[1]
    )
    cpu_project.configure(export={"mode": mode, "partition_by": ["x"]})
    for name, rate in [("old.csv", 10), ("new.csv", 20)]:
        (cpu_project.root / name).write_text(f"x,rate\n1,{rate}\n")
        os.utime(cpu_project.root / name, (1, 1))
        cpu_project.configure(sources={"rates": {"path": name}}).run()
    assert cpu_project.column("rate") == [20]


# Upstream outputs


def reader_of(upstream, name, **export):
    (upstream.root / name).mkdir()
    project = Project(upstream.root / name)
    return project.configure(source={"path": str(upstream.output)}, export=export)


@pytest.mark.parametrize("format", ["parquet", "delta"])
@pytest.mark.parametrize("again", [{"force": True}, {"refit": True}])
def test_an_upstream_run_again_adds_no_row_twice(appending, format, again):
    appending.configure(export={"format": format, "partition_by": ["k"], "keep_versions": 0})
    downstream = reader_of(appending, "next", mode="append")
    for value in (1, 2):
        appending.add(f"{value}", x=[value, value * 10], k=["p", "q"])
        appending.run()
        downstream.run()
    appending.run(**again)
    assert "Changed since it was published" in downstream.run().warnings[0]
    appending.add("3", x=[3], k=["p"])
    appending.run()
    assert (downstream.run().rows.read, rows(downstream)) == (1, [1, 2, 3, 10, 20])
    assert (downstream.run(force=True).rows.read, rows(downstream)) == (5, [1, 2, 3, 10, 20])
    assert downstream.run().warnings == []


def test_an_upstream_overwrite_with_old_and_new_rows_stops_an_append(cpu_project):
    downstream = reader_of(cpu_project, "next", mode="append")
    cpu_project.add("a", x=[1])
    cpu_project.run()
    downstream.run()
    cpu_project.add("b", x=[2])
    cpu_project.run()
    with pytest.raises(InputError, match=r"may repeat rows .* --force replaces"):
        downstream.run()
    downstream.run(force=True)
    assert rows(downstream) == [1, 2]

    (cpu_project.root / "data/a.parquet").unlink()
    cpu_project.add("c", x=[3])
    cpu_project.run()
    with pytest.raises(InputError, match="may repeat rows") as raised:
        downstream.run()
    assert "--force" not in str(raised.value)
    with pytest.raises(InputError, match="its rows would be lost"):
        downstream.run(force=True)


def test_rows_are_followed_through_an_output_that_holds_one_day_at_a_time(appending):
    appending.configure(transform=[CATEGORIFY], export={"partition_by": ["day"]})
    staging = reader_of(appending, "staging")
    last = reader_of(staging, "last", mode="append")
    appending.add("a", x=[1, 2], day=[1, 2], c=["p", "q"])
    for day in (1, 2, 2):
        appending.run(refit=True)
        staging.configure(source={"path": f"{appending.output}/day={day}"}).run()
        last.run()
    assert rows(last) == [1, 2]


def test_compacted_files_of_part_of_a_delta_table_are_not_appended_again(appending):
    appending.configure(source={"path": "data/*.parquet"})
    table = appending.root / "data"
    for value in (1, 2):
        deltalake.write_deltalake(table, pa.table({"x": [value]}), mode="append")
        assert appending.run().rows.read == 1
    deltalake.DeltaTable(table).optimize.compact()
    with pytest.raises(InputError, match="may repeat rows"):
        appending.run()
    appending.run(force=True)
    assert rows(appending) == [1, 2]


def test_an_output_that_is_half_published_is_not_read(cpu_project):
    cpu_project.add("a", x=[1])
    cpu_project.configure(export={"path": str(cpu_project.output)}).run()
    (file,) = cpu_project.output.glob("part-*")
    shutil.copy(file, file.with_name("part-000002-0123456789-000000-00000.parquet"))
    with pytest.raises(InputError, match="is not in the manifest"):
        reader_of(cpu_project, "next").run()


def test_a_cloud_url_keeps_its_container_and_an_old_record_without_it_still_matches(cpu_project):
    cpu_project.add("a", x=[1])
    destination = cpu_project.plan().destination
    files = [SourceFile(f"abfs://{name}@account.test/a.csv", 1, "tag") for name in ("raw", "new")]
    first = describe_input(files[0], [], destination)
    assert first.path == files[0].path
    assert pair_by_path([first], files, destination).new == files[1:]
    old = first.model_copy(update={"path": "abfs://account.test/a.csv"})
    matched = pair_by_path([old], files[:1], destination)
    assert (matched.new, matched.published[0].record.path) == ([], files[0].path)

import datetime as dt
import shutil

import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from spillflow.core.errors import ConfigError, InputError, MissingInputError
from tests.project import CATEGORIFY, Project


@pytest.fixture
def appending(cpu_project):
    cpu_project.configure(export={"mode": "append"}, transform=[CATEGORIFY])
    cpu_project.add("a", x=[1, 2], c=["p", "q"])
    cpu_project.run()
    cpu_project.add("b", x=[3, 4, 5, 6], c=["q", "q", "new", None])
    return cpu_project


def test_an_unchanged_pipeline_is_a_no_op_unless_forced(cpu_project):
    cpu_project.add("a", x=[1])
    statuses = [cpu_project.run(force=force).status for force in (False, False, True)]
    assert statuses == ["published", "up to date", "published"]
    assert cpu_project.configure(cluster={"threads_per_worker": 1}).run().status == "up to date"


@pytest.mark.parametrize(
    "change",
    [
        lambda project, _: project.add("a", x=[5]),
        lambda project, _: project.add("c", x=[5]),
        lambda project, _: (project.root / "data" / "b.parquet").unlink(),
        lambda project, _: project.configure(transform=[{"op": "log", "columns": "x"}]),
        lambda project, _: (project.root / "suite.json").write_text('{"expectations": [] }'),
        lambda project, _: next(project.output.glob("part-*")).unlink(),
        lambda _, patch: patch.setattr("spillflow.pipeline.table_plan.__version__", "99"),
    ],
    ids=["edited", "added", "removed", "config", "suite", "lost output", "release"],
)
def test_any_change_runs_again(cpu_project, monkeypatch, change):
    cpu_project.add("a", x=[1])
    cpu_project.add("b", x=[2])
    (cpu_project.root / "suite.json").write_text('{"expectations": []}')
    cpu_project.configure(validate={"suite": "suite.json"}).run()
    change(cpu_project, monkeypatch)
    assert cpu_project.run().version == 2


def test_append_reads_each_file_once_and_keeps_ids(project):
    project.configure(export={"mode": "append"}, transform=[CATEGORIFY])
    project.add("b", x=[1, 2], c=["p", "q"])
    project.run()
    project.add("a", x=[3, 4, 5, 6], c=["q", "q", "new", None])
    summary = project.run()
    assert (summary.rows.read, summary.unseen) == (4, {"c": pytest.approx(1 / 3)})
    assert "c 33.33%" in str(summary)
    assert project.run().status == "up to date"
    assert project.table().to_pydict() == {"x": [1, 2, 3, 4, 5, 6], "c": [3, 4, 4, 4, 2, 1]}


def test_refit_rebuilds_from_every_input(appending):
    appending.run()
    summary = appending.configure(source={"path": "data/b.parquet"}).run(refit=True)
    assert (summary.rows.read, summary.unseen) == (6, {})
    assert appending.column("c") == [5, 3, 3, 3, 4, 1]


def test_a_changed_input_is_reported_and_replaced_only_by_force(appending):
    appending.run()
    appending.add("b", x=[7], c=["p"])
    assert "Changed since it was published" in appending.run().warnings[0]
    assert appending.column("x") == [1, 2, 3, 4, 5, 6]
    appending.configure(source={"path": "data/b.parquet"}).run(force=True)
    assert appending.column("x") == [1, 2, 7]


def test_a_deleted_input_is_reported_and_stops_a_rebuild(appending):
    (appending.root / "data" / "a.parquet").unlink()
    assert "Deleted since it was published" in appending.run().warnings[0]
    with pytest.raises(InputError, match=r"a\.parquet, which is gone"):
        appending.run(refit=True)
    assert appending.column("x") == [1, 2, 3, 4, 5, 6]


def test_moving_the_whole_project_appends_nothing_twice(appending, tmp_path_factory):
    moved = Project(tmp_path_factory.mktemp("moved"))
    shutil.copytree(appending.root, moved.root, dirs_exist_ok=True)
    assert moved.run().rows.read == 4
    assert moved.column("x") == [1, 2, 3, 4, 5, 6]


def test_an_append_to_an_output_that_lost_a_file_is_refused(appending):
    next(appending.output.glob("part-*")).unlink()
    with pytest.raises(InputError, match=r"has lost part-.*--refit"):
        appending.run()
    assert appending.run(refit=True).rows.written == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p.add("b", x=[0.5], c=["p"]), "`x` is int64 in the published output"),
        (lambda p: p.configure(export={"partition_by": ["x"]}), r"published output has \[\]"),
        (lambda p: p.configure(transform=[{**CATEGORIFY, "max_size": 9}]), "has no `categorify`"),
    ],
)
def test_an_append_that_would_not_match_the_output_is_refused(appending, change, message):
    change(appending)
    with pytest.raises(ConfigError, match=message):
        appending.run()
    assert appending.column("x") == [1, 2]


def test_the_plan_warns_of_work_that_sees_only_the_new_rows(appending):
    unique = {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "x"}}
    plan = appending.configure(validate={"expectations": [unique]}).plan()
    warnings = plan.warnings()
    assert "expect_column_values_to_be_unique(x) sees only this run's rows" in warnings[0]
    assert "made with another config" in warnings[-1]


def test_a_pipeline_applies_another_s_fitted_state(project):
    project.configure(transform=[CATEGORIFY], export={"path": "train"}).add("a", c=["p", "q", "q"])
    project.run()
    project.add("a", c=["p", "p", "r"])
    summary = project.configure(fitted_from="train", export={"path": "out"}).run()
    assert (project.column("c"), summary.unseen) == ([4, 4, 2], {"c": pytest.approx(1 / 3)})
    with pytest.raises(ConfigError, match=r"fitted_from: .* is no Spillflow output"):
        project.configure(fitted_from="data").plan()


def test_a_day_delivered_again_replaces_its_partition(cpu_project):
    cpu_project.configure(
        source={"path": "data/{{ date }}.parquet"},
        export={"mode": "replace_partitions", "partition_by": ["day"]},
    )

    def deliver(day, values):
        cpu_project.add(f"2025-01-0{day}", x=values, day=[day] * len(values))
        return cpu_project.run(date=dt.datetime(2025, 1, day))

    deliver(1, [1, 1])
    deliver(2, [2])
    deliver(1, [3])
    assert cpu_project.column("x") == [3, 2]
    assert cpu_project.run(date=dt.datetime(2025, 1, 2)).status == "up to date"
    assert cpu_project.run(date=dt.datetime(2025, 1, 2), refit=True).rows.read == 2
    assert cpu_project.column("x") == [3, 2]


def test_a_rebuild_never_brings_replaced_rows_back(cpu_project):
    cpu_project.configure(export={"mode": "replace_partitions", "partition_by": ["day"]})
    for name, days in [("week", [1, 2]), ("fix", [2])]:
        cpu_project.add(name, x=[name] * len(days), day=days)
        cpu_project.configure(source={"path": f"data/{name}.parquet"}).run()
    with pytest.raises(InputError, match="would bring old rows back"):
        cpu_project.run(refit=True)


def test_a_rebuild_does_not_keep_the_rows_that_a_new_input_replaces(project):
    project.configure(export={"mode": "replace_partitions", "partition_by": ["shop"]})
    project.add("monday", x=[1, 2], shop=["north", "south"])
    project.run()
    project.add("tuesday", x=[5], shop=["south"])
    with pytest.raises(InputError, match="partition shop=south has rows from inputs of different"):
        project.configure(source={"path": "data/tuesday.parquet"}).run(refit=True)
    project.add("tuesday", x=[5], shop=["west"])
    assert (project.run(refit=True).rows.read, project.column("x")) == (3, [1, 2, 5])


def test_a_partition_that_shrinks_and_an_output_that_empties_are_told_with_counts(cpu_project):
    cpu_project.configure(export={"mode": "replace_partitions", "partition_by": ["day"]})
    cpu_project.add("a", x=range(75), day=["monday"] * 75)
    cpu_project.run()
    cpu_project.add("b", x=[1, 2], day=["monday", "tuesday"])
    (warning,) = cpu_project.configure(source={"path": "data/b.parquet"}).run().warnings
    assert "day=monday from 75 to 1." in warning
    cpu_project.configure(
        export={"mode": "overwrite"}, transform=[{"op": "filter", "where": "x < 0"}]
    )
    (warning,) = cpu_project.run().warnings
    assert "it has 0 rows, and had 2 rows in version 2" in warning


@pytest.mark.parametrize("format", ["parquet", "arrow", "csv"])
def test_an_append_takes_the_published_order_and_types(cpu_project, format):
    cpu_project.configure(export={"mode": "append", "format": format})
    cpu_project.configure(transform=[{"op": "categorify", "columns": ["c*"]}])
    cpu_project.add("a", x=[1], c=["p"], c2=["r"])
    cpu_project.run()
    cpu_project.add("b", c2=["new"], c=["p"], x=pa.array([2], pa.int8()))
    cpu_project.run()
    files = ds.dataset(cpu_project.output, format=format)
    assert {file.physical_schema for file in files.get_fragments()} == {files.schema}
    assert files.to_table().to_pydict() == {"x": [1, 2], "c": [3, 3], "c2": [3, 2]}


def test_an_append_takes_the_published_order_of_a_struct_s_fields(project):
    project.configure(export={"mode": "append"}).add("a", s=[{"a": 1, "b": 2}])
    project.run()
    project.add("b", s=[{"b": 4, "a": 3}])
    project.run()
    assert project.column("s") == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    project.executor.notes()


def test_late_data_fails_or_is_skipped(cpu_project):
    with pytest.raises(MissingInputError, match="does not exist"):
        cpu_project.run()
    assert cpu_project.configure(source={"on_missing": "skip"}).run().status == "skipped"
    assert not cpu_project.output.exists()


def test_an_append_with_only_nulls_has_no_unseen_share(appending):
    appending.add("b", x=[3], c=pa.nulls(1, pa.string()))
    assert appending.run().unseen == {}

"""A Delta output among the table's other users."""

import datetime as dt

import deltalake
import pyarrow as pa
import pytest

from spillflow import Workflow
from spillflow.core.errors import ConfigError, InputError
from spillflow.sinks.delta.sink import DeltaSink
from spillflow.sinks.rollback import roll_back
from tests.project import CATEGORIFY
from tests.sinks.support import delta_table, read_delta


def alter(output):
    return delta_table(output.path).alter


def maintain(output):
    table = delta_table(output.path)
    assert table.optimize.compact()["numFilesRemoved"] > 1
    table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)


def before_the_commit(monkeypatch, action):
    offer = DeltaSink._offer

    def act_first(*arguments):
        monkeypatch.setattr(DeltaSink, "_offer", offer)
        action()
        offer(*arguments)

    monkeypatch.setattr(DeltaSink, "_offer", act_first)


def test_workers_write_files_in_the_types_that_delta_has(project):
    moment = dt.datetime(2025, 1, 1, 12, tzinfo=dt.UTC)
    project.add(
        "a",
        x=pa.array([2**32 - 1], pa.uint32()),
        t=pa.array([moment], pa.timestamp("ms", "Europe/Paris")),
        l=pa.array([[255]], pa.list_(pa.uint8())),
    )
    project.configure(export={"format": "delta"}).run()
    assert read_delta(project.output).to_pylist() == [{"x": 2**32 - 1, "t": moment, "l": [255]}]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": pa.array([1], pa.uint64())}, "Delta has no type for column `x`"),
        ({"price": [1], "Price": [2]}, "`price` and `Price`"),
        ({"x": [{"a": 1, "A": 2}]}, "`a` and `A`"),
    ],
)
def test_columns_that_delta_cannot_hold_are_refused(delta, columns, message):
    delta.project.add("a", **columns)
    with pytest.raises(ConfigError, match=message):
        delta.project.run()


@pytest.mark.parametrize(
    ("write", "operation"),
    [
        (lambda table: table.delete("k = 'p'"), "DELETE"),
        (lambda table: table.update({"x": "x + 1"}), "UPDATE"),
        (
            lambda t: deltalake.write_deltalake(t, pa.table({"x": [9], "k": ["p"]}), mode="append"),
            "WRITE",
        ),
    ],
)
def test_another_writer_s_rows_are_not_undone(delta, write, operation):
    delta.project.configure(export={"partition_by": ["k"]}).add("a", x=[1, 2], k=["p", "q"])
    delta.project.run()
    write(delta_table(delta.path))
    with pytest.raises(ConfigError, match=rf"Something other than Spillflow .*\({operation}\)"):
        delta.project.plan()


def test_appends_forces_and_rollbacks_follow_optimize_and_vacuum(delta):
    project = delta.project.configure(export={"mode": "append", "partition_by": ["k"]})
    for value in (1, 2):
        project.add(f"{value}", x=[value, value * 10], k=["a/b c%", None])
        project.run()
    maintain(delta)
    assert project.run().status == "up to date"
    project.add("3", x=[3], k=["a/b c%"])
    assert (project.run().rows.read, delta.rows()) == (1, [1, 2, 3, 10, 20])
    roll_back(delta.destination, None, 0, print)
    assert delta.rows() == [1, 2, 10, 20]
    with pytest.raises(ConfigError, match=r"Version 1 .* cannot be restored"):
        roll_back(delta.destination, None, 0, print)
    project.add("2", x=[7], k=["new"])
    assert project.configure(source={"path": "data/2.parquet"}).run(force=True).rows.read == 3
    assert delta.rows() == [1, 7, 10]


def test_an_optimize_during_a_run_costs_no_rows(delta, monkeypatch):
    delta.project.configure(export={"mode": "append"})
    delta.publish("a", 1)
    delta.publish("b", 2)
    before_the_commit(monkeypatch, delta_table(delta.path).optimize.compact)
    delta.publish("c", 3)
    delta.publish("d", 4)
    assert delta.rows() == [1, 2, 3, 4]


def test_the_version_is_found_when_the_log_has_been_cleaned_up(delta):
    delta.project.configure(export={"mode": "append"})
    delta.publish("a", 1)
    delta.publish("b", 2)
    maintain(delta)
    table = delta_table(delta.path)
    table.create_checkpoint()
    for commit in sorted((delta.project.output / "_delta_log").glob("*.json"))[:2]:
        commit.unlink()
    assert (delta.publish("c", 3).version, delta.rows()) == (3, [1, 2, 3])


def test_an_empty_table_survives_vacuum(delta):
    delta.project.configure(export={"mode": "append"})
    delta.publish("a")
    delta_table(delta.path).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert (delta.publish("b", 1).version, delta.rows()) == (2, [1])


def test_new_columns_and_partitions_keep_the_table_s_properties(delta):
    delta.publish("a", 1)
    properties = {"delta.logRetentionDuration": "interval 90 days"}
    alter(delta).set_table_properties(properties)
    alter(delta).set_table_name("orders")
    alter(delta).set_column_metadata("x", {"comment": "how many"})
    identity = delta_table(delta.path).metadata().id
    delta.project.add("a", x=[2], k=["p"], at=[dt.datetime(2025, 1, 1)])
    for partition_by in ([], ["k"]):
        delta.project.configure(export={"partition_by": partition_by}).run()
        table = delta_table(delta.path)
        about = table.metadata()
        assert (about.configuration, about.name) == (properties, "orders")
        assert (about.partition_columns, about.id == identity) == (partition_by, not partition_by)
        assert table.schema().fields[0].metadata == {"comment": "how many"}
        assert delta.rows("at") == [dt.datetime(2025, 1, 1)]


def test_rows_that_break_a_constraint_are_not_published(project):
    project.configure(export={"format": "delta", "partition_by": ["k"]}).add("a", x=[1], k=["p"])
    project.run()
    delta_table(project.output).alter.add_constraint({"small": "x > 0 AND k IN ('p', 'q')"})
    for x, k in [(-5, "p"), (None, "p"), (1, "r")]:
        project.add("a", x=[1, x], k=["p", k])
        with pytest.raises(InputError, match=f"constraint `small` .* x = {x}, k = '{k}'"):
            project.run()
    assert len(list(project.output.rglob("*.parquet"))) == 1
    project.add("a", x=[2], k=["q"], more=[True])
    project.run()
    assert "delta.constraints.small" in delta_table(project.output).metadata().configuration
    assert read_delta(project.output).to_pylist() == [{"x": 2, "k": "q", "more": True}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transform": [{"op": "drop", "columns": ["x"]}]}, "constraint `positive`"),
        (
            {"export": {"partition_by": ["k"]}},
            "would lose its property `delta.constraints.positive`",
        ),
    ],
)
def test_a_change_that_would_void_a_constraint_is_refused_while_planning(delta, change, message):
    delta.project.add("a", x=[1], k=["p"])
    delta.project.run()
    alter(delta).add_constraint({"positive": "x > 0"})
    with pytest.raises(ConfigError, match=message):
        delta.project.configure(**change).plan().check()


def test_a_constraint_binds_a_rollback_and_a_run_that_began_without_it(delta, monkeypatch):
    delta.publish("a", -1)
    delta.publish("a", 1, 1)
    before_the_commit(monkeypatch, lambda: alter(delta).add_constraint({"positive": "x > 0"}))
    with pytest.raises(InputError, match="x = -3"):
        delta.publish("a", -3, 3, 3)
    with pytest.raises(InputError, match="x = -1"):
        roll_back(delta.destination, None, 0, print)
    assert delta.rows() == [1, 1]


def test_an_append_only_table_is_only_appended_to(delta):
    delta.project.configure(export={"mode": "append"})
    delta.publish("a", 1)
    alter(delta).set_table_properties({"delta.appendOnly": "true"})
    delta.publish("b", 2)
    for replace in (
        lambda: delta.project.plan(force=True).check(),
        lambda: roll_back(delta.destination, None, 0, print),
    ):
        with pytest.raises(ConfigError, match=r"delta\.appendOnly"):
            replace()
    assert delta.rows() == [1, 2]


def test_a_table_with_a_retention_period_keeps_its_removed_files(delta):
    delta.project.configure(export={"keep_versions": 0})
    delta.publish("a", 1)
    alter(delta).set_table_properties({"delta.deletedFileRetentionDuration": "interval 30 days"})
    delta.publish("a", 2, 2)
    (first,) = deltalake.DeltaTable(delta.path, version=0).file_uris()
    assert delta.files.exists(first)


def test_any_output_loads_as_a_workflow(output):
    output.project.configure(transform=[CATEGORIFY]).add("a", x=[1, 2, 3], c=["p", "q", "q"])
    output.project.run()
    served = Workflow.load(output.path).transform(pa.table({"x": [1, 2], "c": ["p", "q"]}))
    assert served["c"].to_pylist() == output.rows("c")[:2] == [4, 3]

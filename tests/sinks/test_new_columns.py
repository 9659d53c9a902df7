"""`export.new_columns: add`."""

import datetime as dt

import pandas as pd
import pyarrow.dataset as ds
import pytest

from spillflow.core.errors import ConfigError, InputError
from spillflow.sinks.rollback import roll_back
from tests.project import Project

NOON = dt.datetime(2025, 1, 1, 12)
EXPORTS = {"append": {}, "merge": {"keys": ["x"]}, "replace_partitions": {"partition_by": ["k"]}}


@pytest.mark.parametrize(
    ("output", "mode"),
    [
        *((kind, mode) for kind in ("folder", "delta") for mode in EXPORTS),
        pytest.param("s3", "append", marks=pytest.mark.ops),
    ],
    indirect=["output"],
)
def test_earlier_rows_read_as_null(output, mode):
    export = {"mode": mode, **EXPORTS[mode]}
    project = output.project.configure(export=export, source={"path": "data/1.parquet"})
    project.add("1", x=[1, 2], k=["p", "q"])
    project.run()
    project.add("2", at=[NOON], x=[3], k=["r"])
    project.configure(source={"path": "data/2.parquet"})
    with pytest.raises(ConfigError, match=r"`export\.new_columns: add` adds it"):
        project.run()
    project.configure(export={"new_columns": "add"}).run()
    assert output.rows("at") == [None, None, NOON]
    if not output.path.startswith("s3"):
        assert output.delta or pd.read_parquet(output.path)["at"].count() == 1
    roll_back(output.destination, None, 0, print)
    assert output.rows() == [1, 2]
    project.run()
    assert output.rows("at") == [None, None, NOON]


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_rewritten_files_keep_their_order_and_their_runs(project, format):
    project.configure(export={"mode": "append", "new_columns": "add", "format": format})
    for name, columns in enumerate([{"x": [1]}, {"x": [2]}, {"x": [3], "y": ["a"]}]):
        project.add(f"{name}", **columns)
        project.run()
    read = ds.dataset(project.output, format=format).to_table()
    assert read.to_pydict() == {"x": [1, 2, 3], "y": [None, None, "a"]}
    project.add("0", x=[7])
    assert project.configure(source={"path": "data/0.parquet"}).run(force=True).rows.read == 1
    assert ds.dataset(project.output, format=format).to_table()["x"].to_pylist() == [2, 3, 7]
    project.executor.notes()  # Arrow files are decoded on the host.


def test_rewritten_files_are_not_appended_again_downstream(cpu_project):
    cpu_project.configure(export={"mode": "append", "new_columns": "add"})
    (cpu_project.root / "next").mkdir()
    reader = Project(cpu_project.root / "next")
    reader.configure(source={"path": "../out"}, export={"mode": "append", "new_columns": "add"})
    cpu_project.add("1", x=[1])
    cpu_project.run()
    reader.run()
    cpu_project.add("2", x=[2], y=[5])
    cpu_project.run()
    with pytest.raises(InputError, match="may repeat rows"):
        reader.run()
    reader.run(force=True)
    assert reader.table().to_pydict() == {"x": [1, 2], "y": [None, 5]}


def test_another_type_is_still_refused(cpu_project):
    cpu_project.configure(export={"mode": "append", "new_columns": "add"})
    cpu_project.add("1", x=[1])
    cpu_project.run()
    cpu_project.add("2", x=["a"])
    with pytest.raises(ConfigError, match="Column `x` is int64 in the published output"):
        cpu_project.run()


def test_a_column_that_a_rollback_left_in_delta_keeps_its_type(delta):
    project = delta.project.configure(export={"mode": "append", "new_columns": "add"})
    delta.publish("1", 1)
    project.add("2", x=[2], y=[5])
    project.run()
    roll_back(delta.destination, None, 0, print)
    project.add("2", x=[2], y=["five"])
    with pytest.raises(ConfigError, match="`y` of another type"):
        project.run()
    project.run(refit=True)
    assert delta.rows("y") == [None, "five"]

"""What steps need of a pipeline: further sources, users' code, and saved state."""

import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow import Workflow, ops
from spillflow.core.errors import ConfigError, InputError
from spillflow.ops.reference import render
from tests.project import CATEGORIFY, NOT_NULL, REPOSITORY, Project

JOIN = {"op": "join", "source": "names", "on": "x"}
PYTHON = {"op": "python", "function": "own_steps:scale", "outputs": {"y": "int16"}}
PLUGIN = """
from spillflow.ops import Operator

class Double(Operator):
    op = "double"

    def output_columns(self, columns):
        return list(columns)

    def apply(self, frame, state):
        return [column.arithmetic("*", 2) for column in frame.columns.values()]
"""


@pytest.fixture
def project(tmp_path, executor, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    made = Project(tmp_path, executor)
    made.add("a", x=[1, 2, 1], c=["p", "q", "p"], label=[1, 0, 0])
    yield made
    sys.modules.pop("own_steps", None)


def with_names(project, *names):
    rows = pa.table({"x": range(1, len(names) + 1), "name": names})
    pq.write_table(rows, project.root / "names.parquet")
    return project.configure(sources={"names": {"path": "names.parquet"}}, transform=[JOIN])


def test_a_further_source_is_an_input_of_the_run(project):
    with_names(project, "one").run()
    assert project.column("name") == ["one", None, "one"]
    assert project.plan().status == "up to date"
    with_names(project, "uno", "dos").run()
    assert project.column("name") == ["uno", "dos", "uno"]
    (record,) = project.manifest()["further_inputs"]["names"]
    assert (record["path"], record["rows"]) == (str(project.root / "names.parquet"), 2)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ({"path": "nowhere.csv"}, InputError, "nowhere.csv"),
        ({"path": "out/names.csv"}, ConfigError, "overlaps"),
        ({"path": "data", "on_missing": "skip"}, ConfigError, "sources.names: Only `source`"),
    ],
)
def test_a_wrong_further_source_is_refused_when_planning(project, source, error, message):
    with pytest.raises(error, match=message):
        project.configure(sources={"names": source}, transform=[JOIN]).plan()


def test_unused_columns_are_read_only_for_the_gate(project):
    project.configure(transform=[{"op": "select", "columns": ["c"]}]).run()
    assert len(project.manifest()["source_schema"]["columns"]) == 3
    project.add("b", x=[None, 3], c=["r", "s"], label=[0, 0])
    project.configure(validate={"on_failure": "quarantine", "expectations": [NOT_NULL]}).run()
    assert project.table().to_pydict() == {"c": ["p", "q", "p", "s"]}


def test_an_append_warns_of_whole_table_steps(project):
    project.configure(transform=[{"op": "deduplicate"}], export={"mode": "append"})
    plan = project.plan()
    (warning,) = plan.warnings()
    assert warning.startswith("transform.0 (deduplicate) sees only this run's rows")


def test_unseen_values_are_counted_before_a_sort(project):
    steps = [CATEGORIFY, {"op": "sort", "by": "x"}]
    project.configure(transform=steps, export={"mode": "append", "shuffle_seed": 1}).run()
    project.add("b", x=[1, 2, 3, 4], c=["p", "q", "p", "new"], label=[0] * 4)
    project.run()
    assert project.manifest()["unseen"] == {"c": 0.25}


def test_appends_keep_the_types_and_columns_that_fitting_chose(project):
    steps = [CATEGORIFY, {"op": "reduce_dtype_size", "columns": "*"}]
    steps.append({"op": "drop_low_cardinality", "min_cardinality": 9})
    project.configure(transform=steps, export={"mode": "append"}).run()
    project.add("b", x=[5], c=["z"], label=[1])
    project.run()
    assert project.table().schema == pa.schema({"x": pa.int8(), "label": pa.int8()})
    assert project.column("x") == [1, 2, 1, 5]


def test_a_pipelines_state_serves_rows_without_a_label(project, tmp_path):
    encode = {"op": "target_encoding", "columns": "c", "target": "label", "p_smooth": 0}
    with_names(project, "one").configure(transform=[JOIN, encode, CATEGORIFY]).run()
    new = {"x": [1, 7], "c": ["p", "z"]}
    expected = {"x": [1, 7], "c": [3, 2], "name": ["one", None]}
    expected["TE_c_label"] = pytest.approx([1 / 2, 1 / 3])

    with pytest.raises(ConfigError, match="use the source `names`"):
        Workflow.load(project.output)
    workflow = Workflow.load(project.output, sources={"names": tmp_path / "names.parquet"})
    assert workflow.transform(pa.table(new)).to_pydict() == expected

    (tmp_path / "scoring").mkdir()
    scoring = Project(tmp_path / "scoring", project.executor)
    scoring.add("new", **new)
    with_names(scoring, "one").configure(transform=[JOIN, encode, CATEGORIFY], fitted_from="../out")
    scoring.run()
    assert scoring.table().to_pydict() == expected


def write_function(project, body):
    (project.root / "own_steps.py").write_text(f"def scale(frame, by=10):\n    {body}\n")


def test_a_python_step_runs_a_function_from_beside_the_file(project):
    write_function(project, "return frame.assign(y=frame['x'] * by)")
    project.configure(transform=[{**PYTHON, "kwargs": {"by": 3}}])
    plan = project.plan()
    plan.check()
    assert "own_steps" not in sys.modules
    project.run()
    assert project.table()["y"].equals(pa.chunked_array([[3, 6, 3]], pa.int16()))

    write_function(project, "return frame['x'] + by")
    project.run()
    assert project.column("y") == [4, 5, 4]
    write_function(project, "return frame")
    with pytest.raises(InputError, match="did not return the column `y`"):
        project.run()


def test_a_missing_module_is_refused_when_planning(project):
    with pytest.raises(ConfigError, match=r"transform\.0\.function: The module of"):
        project.configure(transform=[PYTHON]).run()


@pytest.mark.parametrize(
    "overrides",
    [
        {"transform.0.function": "math:sqrt"},
        {"transform.0.kwargs.by": 2},
        {"transform.1": {**PYTHON, "function": "math:sqrt"}},
        {"transform.1.op": "python", "transform.1.function": "math:sqrt"},
        {"transform": [{**PYTHON, "columns": "x"}]},
    ],
)
def test_an_override_cannot_name_or_change_a_python_step(project, overrides):
    with pytest.raises(ConfigError, match="Only the pipeline file"):
        project.configure(transform=[PYTHON, CATEGORIFY]).plan(overrides=overrides)


def test_a_profile_cannot_name_one_either(project):
    profile = project.root / "profile.yaml"
    profile.write_text(json.dumps({"transform": [PYTHON]}))
    with pytest.raises(ConfigError, match="Only the pipeline file"):
        project.plan(profile=str(profile))


@pytest.mark.parametrize("op", ["lambda", "filter", "rename"])
def test_no_other_step_names_a_function(project, op):
    with pytest.raises(ConfigError, match="Takes a function, in Python only"):
        project.configure(transform=[{"op": op, "f": {"function": "math:sqrt"}}]).plan()


def test_another_package_adds_an_operator_by_entry_point(project, monkeypatch):
    site = project.root / "site"
    (info := site / "own_steps-1.dist-info").mkdir(parents=True)
    (site / "own_steps.py").write_text(PLUGIN)
    (info / "METADATA").write_text("Name: own-steps\nVersion: 1\n")
    entries = "double = own_steps:Double\nbroken = own_steps:Missing\n"
    (info / "entry_points.txt").write_text(f"[spillflow.operators]\n{entries}")
    monkeypatch.syspath_prepend(site)
    try:
        project.configure(transform=[{"op": "double", "columns": "x"}]).run()
    finally:
        ops.REGISTRY.pop("double", None)
    assert project.column("x") == [2, 4, 2]
    with pytest.raises(ConfigError, match="the operator `broken`, failed to load"):
        project.configure(transform=[{"op": "broken"}]).plan()


def test_the_operator_reference_is_current():
    assert (REPOSITORY / "docs" / "operators.md").read_text() == render(), "run `make docs`"

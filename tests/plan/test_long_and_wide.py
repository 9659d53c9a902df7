"""More steps than Python's stack has frames, and more fitted columns than finishing tasks."""

import sys

import numpy as np
import pyarrow as pa
import pytest

import spillflow
from spillflow import ops
from spillflow.engine import Executor, reduce
from spillflow.pipeline.describe import describe_plan
from spillflow.plan import builder
from tests.project import Project
from tests.support import assert_tables_equal, run_steps

LONG = sys.getrecursionlimit() + 50


def test_a_long_pipeline_is_planned_run_and_reported(tmp_path):
    steps = [
        {"op": "dropna"} if i % 3 else {"op": "derive", "expressions": {"x": "x + 1"}}
        for i in range(600)
    ]
    project = Project(tmp_path).configure(transform=[*steps, {"op": "filter", "where": "x > 200"}])
    project.add("a", x=[0, None, 5])
    assert describe_plan(project.plan()).count("dropna: ") == 400
    project.run()
    assert project.column("x") == [205]
    assert next(tmp_path.rglob("report.html")).read_text().count("dropna") >= 400


def test_a_long_chain_is_fitted_saved_and_loaded(tmp_path):
    node = spillflow.ColumnSelector("x")
    for i in range(LONG):
        node = node >> (ops.Dropna() if i % 4 else ops.Clip(min_value=i))
    rows = pa.table({"x": [0, None, 10 * LONG]})
    workflow = spillflow.Workflow(node >> ops.NormalizeMinMax())
    workflow.fit(spillflow.Dataset(rows, cpu=True)).save(tmp_path / "saved")
    assert spillflow.Workflow.load(tmp_path / "saved").transform(rows)["x"].to_pylist() == [0, 1]


def test_each_step_of_a_chain_gets_its_own_inputs(executor):
    def table(name, values):
        return pa.table({"k": [1, 2], name: values})

    steps = [
        {"op": "join", "source": "first", "on": ["k"]},
        {"op": "categorify", "columns": ["a"]},
        {"op": "join", "source": "second", "on": ["k"]},
        {"op": "categorify", "columns": ["b"]},
    ]
    sources = {"first": table("a", ["p", "q"]), "second": table("b", ["s", "r"])}
    result = run_steps(executor, steps, pa.table({"k": [2, 1]}), sources=sources)
    assert result.to_pydict() == {"k": [2, 1], "a": [4, 3], "b": [3, 4]}


@pytest.mark.parametrize("parts", [1, 10])
def test_many_fitted_columns_give_the_same_state_in_batches(executor, monkeypatch, parts):
    rng = np.random.default_rng(0)
    rows = pa.table({f"c{i}": rng.integers(0, 3 + i, 50) for i in range(5)})
    steps = [{"op": name, "columns": ["c*"]} for name in ("categorify", "normalize")]
    expected = run_steps(Executor("cpu"), steps, rows)
    monkeypatch.setattr(reduce, "_MOST_FINISHING_TASKS", 2)
    assert_tables_equal(run_steps(executor, steps, rows, parts=parts), expected, rtol=1e-12)


@pytest.mark.parametrize("rest", [([],), (["a[", "é"],), (["a"], "after")])
def test_ids_with_a_shared_start_are_those_of_saved_state(rest):
    first = "op", {"z": {"b]": 1, "a": None}, "y": []}
    assert builder._ids_after(*first)(*rest) == builder.content_id(*first, *rest)

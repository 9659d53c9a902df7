"""YAML steps and Python graphs build the same plan."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow import Dataset, Workflow, ops
from spillflow.pipeline.describe import describe_plan
from spillflow.plan.explain import explain
from spillflow.plan.nodes import MAIN, SourceInfo
from spillflow.plan.steps import Steps
from tests.project import NOT_NULL
from tests.support import parse_steps

ROWS = pa.table(
    {"user": [*"aab"], "item": [1, 2, 40], "price": [1.0, 2.0, 3.0], "label": [0, 1, 1]}
)


def encoded():
    kept = ["*"] >> ops.Filter("item < 30")
    price = kept["price"] >> ops.LogOp() >> ops.Normalize(np.float32)
    return (kept["user"] >> ops.TargetEncoding("label")) + price


CASES = {
    "branches": (
        [
            {"op": "filter", "where": "item < 30"},
            {"op": "target_encoding", "columns": ["user"], "target": "label"},
            {"op": "log", "columns": ["price"]},
            {"op": "normalize", "columns": ["price"], "out_dtype": "float32"},
            {"op": "select", "columns": ["TE_*", "price"]},
        ],
        encoded,
    ),
    "table-wide steps": (
        [
            {"op": "derive", "expressions": {"cost": "price * item"}},
            {"op": "filter", "where": "item < 30"},
            {"op": "aggregate", "by": ["user"], "aggregates": {"total": "sum(cost)"}},
            {"op": "sort", "by": ["total"], "limit": 1},
        ],
        lambda: (
            ["*"]
            >> ops.Derive({"cost": "price * item"})
            >> ops.Filter("item < 30")
            >> ops.Aggregate(by=["user"], aggregates={"total": "sum(cost)"})
            >> ops.Sort(by=["total"], limit=1)
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_same_steps_give_the_same_plan(name, tmp_path):
    steps, graph = CASES[name]
    pq.write_table(ROWS, tmp_path / "a.parquet")
    data = Dataset(tmp_path, cpu=True)
    from_yaml = Steps(parse_steps(steps)).plan({MAIN: SourceInfo.of(data.source)}, {})
    workflow = Workflow(graph())
    assert workflow.explain(data).splitlines() == explain(from_yaml)
    plans = from_yaml, workflow.fit(data)._plan
    ids = [[[ref.id for ref in node.columns] for node in plan.nodes] for plan in plans]
    assert ids[0] == ids[1]


def test_the_printed_plan_has_each_node_with_its_size_and_pass(cpu_project):
    steps = [{"op": "categorify", "columns": ["c"]}, {"op": "sort", "by": "x", "limit": 2}]
    cpu_project.configure(transform=steps, validate={"expectations": [NOT_NULL]})
    cpu_project.add("a", x=range(1000), c=["p"] * 1000)
    lines = [line[13:] for line in describe_plan(cpu_project.plan()).splitlines() if " #" in line]
    assert [line.partition("  [")[0] for line in lines] == [
        "#1 Scan: source, 1 parquet file, 2 of 2 columns",
        "#2 Gate #1: 1 check",
        "#3 Fit #2: categorify(c)",
        "#4 Apply #2 #3: categorify(c)",
        "#5 Sort #4: sort(x)",
        "#6 Project #5: x, c",
        "#7 Write #6: overwrite as parquet",
    ]
    assert ("~1,000 rows" in lines[1], "pass 1]" in lines[1]) == (True, True)
    assert ("~2 rows" in lines[-1], "pass 4]" in lines[-1]) == (True, True)

"""Each rewrite does its job, and none changes the rows."""

import datetime as dt
import itertools
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow import Dataset, Workflow, ops
from spillflow.core.errors import InputError, QualityError
from spillflow.engine import Executor
from spillflow.plan.explain import explain
from spillflow.plan.nodes import MAIN, Apply, side
from spillflow.plan.rewrites import ALL, fuse, prune_columns, push_filters
from spillflow.runtime import fitting
from tests.project import NOT_NULL
from tests.support import assert_tables_equal, plan_steps, run_steps

ROWS = pa.table(
    {
        "id": range(60),
        "k": [i % 7 for i in range(60)],
        "x": [None if i % 11 == 0 else i * 0.5 for i in range(60)],
        "c": [*"pqqrrr" * 10],
    }
)
SHOPS = pa.table({"k": [0, 1, 1, 2, 5], "size": [1, 5, 7, None, 9], "town": [*"abcde"]})
DERIVE = {"op": "derive", "expressions": {"d": "id * 2"}}
NORMALIZE = {"op": "normalize", "columns": ["x"]}
JOIN = {"op": "join", "source": "shops", "on": "k"}
GATE = {"expectations": [NOT_NULL]}


def where(condition):
    return {"op": "filter", "where": condition}


def planned(*steps):
    return plan_steps(list(steps), ROWS.schema, {"shops": SHOPS.schema})


def kinds(plan):
    return [line.split()[1].rstrip(":") for line in explain(plan)]


def pushed(plan, name=MAIN):
    return [(each.column, each.op, each.value) for each in plan.scans[name].predicates]


def random_steps(rng):
    def some(count):
        pool = [
            DERIVE,
            NORMALIZE,
            {"op": "categorify", "columns": ["c"]},
            {"op": "fill_missing", "columns": ["x"]},
            {"op": "target_encoding", "columns": ["k"], "target": "id"},
            {"op": "dropna", "columns": ["x"]},
            {"op": "sort", "by": ["k"], "descending": True},
            {"op": "deduplicate", "columns": ["k", "c"]},
        ]
        pool = rng.sample(pool, count)
        pool += map(where, rng.sample(["id > 9", "k between 1 and 5", "x < 20", "id % 5 <> 0"], 2))
        return rng.sample(pool, len(pool))

    join = JOIN | {"how": rng.choice(["left", "inner"]), "broadcast_limit": rng.choice([1, "1MB"])}
    after = [step for step in some(2) if step["op"] != "target_encoding"]
    last = {"op": "select", "columns": rng.sample(["id", "x", "c", "town"], 2)}
    return [*some(3), join, *after, *[where("size > 4")] * rng.randrange(2), last]


@pytest.mark.parametrize("seed", range(10))
def test_no_rewrite_changes_the_rows(executor, seed, tmp_path):
    steps, options = random_steps(random.Random(seed)), {"parts": 3, "sources": {"shops": SHOPS}}
    expected = run_steps(Executor("cpu"), steps, ROWS, rewrites=(), **options)
    for rewrites in [(prune_columns,), (push_filters,), (fuse,), ALL]:
        found = run_steps(executor, steps, ROWS, rewrites=rewrites, **options)
        assert_tables_equal(found, expected, rtol=1e-9)


@pytest.mark.parametrize("seed", range(10, 16))
def test_nor_does_skipping_row_groups(cpu_project, seed):
    steps = random_steps(random.Random(seed))
    for name, rows in {"data": ROWS, "shops": SHOPS}.items():
        pq.write_table(rows, cpu_project.root / f"{name}.parquet", row_group_size=2)
    sources = {"source": {"path": "data.parquet"}, "sources": {"shops": {"path": "shops.parquet"}}}
    cpu_project.configure(transform=steps, **sources).run()
    expected = run_steps(Executor("cpu"), steps, ROWS, sources={"shops": SHOPS}, rewrites=())
    assert_tables_equal(cpu_project.table(), expected, rtol=1e-9)


def test_what_no_output_needs_is_not_read_fitted_or_carried():
    plan = planned(NORMALIZE, DERIVE, JOIN, {"op": "select", "columns": ["d", "town"]})
    assert (plan.source_columns, plan.fits) == (["id", "k"], [])
    assert [ref.column.name for ref in plan.scans[side("shops")].read] == ["k", "town"]
    assert [ref.column.name for ref in plan.relational[0].columns] == ["d", "town"]


def test_a_filter_goes_before_steps_and_joins_and_into_both_scans():
    plan = planned(DERIVE, JOIN | {"where": "town <> 'a'"}, where("id > 9"), where("size > 4"))
    assert kinds(plan) == ["Scan", "Filter", "Apply", "Scan", "Join", "Filter", "Project"]
    assert pushed(plan) == [("id", ">", 9)]
    assert pushed(plan, side("shops")) == [("size", ">", 4), ("town", "!=", "a")]


@pytest.mark.parametrize(
    "before",
    [
        NORMALIZE,
        {"op": "derive", "expressions": {"id": "id + 1"}},
        {"op": "sort", "by": "k", "limit": 5},
    ],
    ids=["fitted on all rows", "makes its column", "chooses rows"],
)
def test_a_filter_stays_after_a_step_that_it_depends_on(before):
    assert pushed(planned(before, where("id > 9"))) == []


@pytest.mark.parametrize(
    ("condition", "bounds", "days"),
    [
        ("cast(day as date) > date '2024-03-01'", [(">", "2024-03-01")], [2, 3]),
        ("date '2024-04-02' - interval 1 month <= day", [(">=", "2024-03-02")], [2, 3]),
        (
            "day::date between '2024-03-01' and date '2024-03-01' + 1",
            [(">=", "2024-03-01"), ("<=", "2024-03-02")],
            [1, 2],
        ),
        ("day < date '2024-03-01' + interval 25 hour", [], [1, 2]),
        ("day < date '9999-12-31' + interval 1 day", [], [1, 2, 3]),
        ("day > date '2024-03-01' + null::interval", [], []),
    ],
)
def test_a_computed_date_reaches_the_scan(executor, condition, bounds, days):
    rows = pa.table({"day": [None, *(dt.date(2024, 3, day) for day in (1, 2, 3))]})
    steps = [where(condition)]
    assert pushed(plan_steps(steps, rows.schema)) == [("day", *bound) for bound in bounds]
    assert [each.day for each in run_steps(executor, steps, rows)["day"].to_pylist()] == days


def test_a_filter_that_could_fail_stays_after_the_join_that_guards_it(executor):
    rows = {"k": [0, 3], "text": ["7", "seven"]}
    steps = [JOIN | {"how": "semi"}, where("cast(text AS int) = 7")]
    assert run_steps(executor, steps, rows, sources={"shops": SHOPS})["k"].to_pylist() == [0]


def test_a_filter_never_passes_a_gate(cpu_project):
    cpu_project.configure(transform=[where("x > 9")]).add("a", x=[1, None, 10])
    assert pushed(cpu_project.plan().query) == [("x", ">", 9)]
    assert pushed(cpu_project.configure(validate=GATE).plan().query) == []


def test_the_python_api_pushes_columns_and_filters_into_its_scan(tmp_path):
    pq.write_table(ROWS, tmp_path / "a.parquet", row_group_size=10)
    workflow = Workflow(["id"] >> ops.Filter("id >= 50"))
    result = workflow.transform(Dataset(tmp_path, cpu=True))
    assert result.source.open(Executor("cpu")).table.rows == 10
    assert "1 of 4 columns, id >= 50" in workflow.explain(Dataset(tmp_path))


def test_row_wise_steps_are_one_node_and_a_level_of_statistics_one_pass():
    categorify = {"op": "categorify", "columns": ["c"]}
    plan = planned(DERIVE, NORMALIZE, categorify, {"op": "normalize", "columns": ["c", "d"]})
    assert [sorted(c.key.columns[0] for c in fit.calls) for fit in plan.fits] == [
        ["c", "d", "x"],
        ["c"],
    ]
    assert isinstance(plan.root.input, Apply)
    assert (len(plan.root.input.calls), plan.root.input.input) == (5, plan.scans[MAIN])


@pytest.mark.parametrize(("mode", "passes"), [("fail", 2), ("quarantine", 3)])
def test_small_statistics_share_the_pass_of_a_gate_that_takes_no_rows_out(
    project, monkeypatch, mode, passes
):
    counter, fit_calls = itertools.count(), fitting.fit_calls
    monkeypatch.setattr(fitting, "fit_calls", lambda *a: (next(counter), fit_calls(*a)))
    project.configure(validate=GATE | {"on_failure": mode}, source={"part_size": 8})
    project.configure(transform=[{"op": "clip", "columns": "x", "max_value": 3}, NORMALIZE])
    project.add("a", x=[1.0, 2.0, 9.0])
    assert max(project.plan().query.passes.values()) == passes
    project.run()
    assert (project.column("x"), next(counter)) == (pytest.approx([-1, 0, 1]), passes - 2)


@pytest.mark.parametrize(("last", "error"), [(None, QualityError), ("3", InputError)])
def test_a_gate_s_verdict_comes_before_the_failure_of_a_step_in_its_pass(project, last, error):
    cast = {"op": "cast", "columns": ["x"], "dtype": "float64"}
    project.configure(validate=GATE, transform=[cast, NORMALIZE]).add("a", x=["1", "two", last])
    with pytest.raises(error):
        project.run()

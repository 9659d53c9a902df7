"""Comparisons with the last published run."""

import datetime as dt

import pyarrow as pa
import pytest

from spillflow.core.errors import ConfigError, QualityError

BEFORE = {"x": [8.0, 10.0, 12.0, None], "c": ["a", "b", "b", None]}


def drift(check, max_change, *columns, **more):
    entry = {"check": check, "max_change": max_change, **more}
    return {"drift": [entry | ({"columns": list(columns)} if columns else {})]}


@pytest.mark.parametrize(
    ("validate", "within", "beyond", "finding"),
    [
        (drift("row_count", 0.25), {"x": [1.0] * 5}, {"x": [1.0] * 2}, "2 now, and 4 in the last"),
        (
            drift("null_share", 0.25, "x"),
            {"x": [1.0, None]},
            {"x": [1.0, float("nan"), None]},
            "0.666667 now, and 0.25 in the last",
        ),
        (drift("mean", 0.1, "x"), {"x": [11.0]}, {"x": [8.9]}, "8.9 now, and 10 in the last"),
        (drift("mean", 2, "x", in_stds=True), {"x": [6.0]}, {"x": [14.1]}, "14.1 now, and 10"),
        (
            drift("unseen", 0.25, "c"),
            {"c": ["a", "a", "b", "new", None]},
            {"c": ["a", "new", "new", "z", None]},
            "75.00% of values are new: 3 of 5 rows unexpected, such as 'new', 'z'",
        ),
    ],
    ids=["row count", "null share", "mean", "mean in stds", "unseen"],
)
def test_a_change_beyond_the_limit_fails(project, validate, within, beyond, finding):
    project.add("a", BEFORE)
    first = project.run(validate)
    assert first.expectations == 0
    assert "No published run has figures to compare with" in first.warnings[0]
    project.add("a", beyond)
    with pytest.raises(QualityError, match=f"drift: .*: {finding}"):
        project.run(validate | {"on_failure": "quarantine"})
    project.add("a", within)
    last = project.run(validate)
    assert (last.version, last.expectations, last.expectations_failed) == (2, 1, 0)


def test_each_append_is_compared_with_the_one_before(project):
    validate = drift("row_count", 0.5, severity="warning")
    failures = []
    for name, rows in zip("abc", (2, 10, 11), strict=True):
        project.add(name, {"x": range(rows)})
        summary = project.run(validate, export={"path": "out", "mode": "append"})
        failures.append(summary.expectations_failed)
    assert failures == [0, 1, 0]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (pa.array(range(40), pa.int16()), pa.array(range(10, 50), pa.float64())),
        tuple(
            pa.array([dt.datetime(2024, 1, 1, 0, n) for n in minutes], pa.timestamp(unit))
            for minutes, unit in ((range(40), "ms"), (range(10, 50), "us"))
        ),
    ],
    ids=["numbers", "times"],
)
def test_unseen_values_across_buckets_and_a_change_of_type(project, before, after):
    project.executor.part_size = 20
    project.add("a", {"c": before}, row_group_size=8)
    project.run(drift("unseen", 0.2, "c"))
    assert len(list((project.side / "categories").rglob("*.parq"))) > 1
    project.add("a", {"c": after}, row_group_size=8)
    with pytest.raises(QualityError, match="10 of 40 rows"):
        project.run(drift("unseen", 0.2, "c"))


def test_a_column_that_no_step_keeps_is_still_compared(project):
    transform = [{"op": "select", "columns": ["c"]}]
    project.add("a", BEFORE)
    project.run(drift("mean", 0.1, "x"), transform=transform)
    project.add("a", {"x": [99.0], "c": ["a"]})
    with pytest.raises(QualityError, match="99 now"):
        project.run(drift("mean", 0.1, "x"), transform=transform)


@pytest.mark.parametrize(
    ("validate", "message"),
    [
        (drift("mean", 0.1, "*"), "`c` is string, which has no `mean` check"),
        (drift("mean", 0.1, "y"), "No column is named `y`"),
        (drift("unseen", 0.1), "needs `columns`"),
        (drift("row_count", 0.1, "x"), "takes no `columns`"),
        (drift("row_count", 0.1, in_stds=True), "only for `mean`"),
    ],
)
def test_refusals(cpu_project, validate, message):
    cpu_project.add("a", BEFORE)
    with pytest.raises(ConfigError, match=message):
        cpu_project.run(validate)

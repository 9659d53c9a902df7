"""Ingest as a run uses it: confirming guesses, following the last run, and pushdown."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow import expr
from spillflow.core.errors import InputError, QualityError
from spillflow.plan.predicates import implied_by
from spillflow.sources.columnar.reader import ColumnarReader
from spillflow.sources.text import source as text_source
from tests.project import NOT_NULL, Project
from tests.sources.support import write, write_parquet


@pytest.fixture
def project(tmp_path, executor):
    return Project(tmp_path, executor)


def add(project, name, text):
    write(project.root / "data" / f"{name}.csv", text)


def test_a_run_plans_again_when_a_guess_widens(project, monkeypatch):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 4)
    add(project, "a", "x,\n1,\n2,\n3,\n,\n0.5,late\n")
    project.configure(transform=[{"op": "fill_missing", "columns": ["x"]}])
    assert project.plan().source.schema == pa.schema({"x": pa.int64()})
    project.run()
    assert project.column("x") == [1, 2, 3, 0, 0.5]
    assert project.column("column_1") == [None] * 4 + ["late"]


def test_rows_read_are_rows_passed_and_rows_set_aside(project):
    add(project, "a", "x,y\n1,a\nragged\n,b\n4,c\n")
    project.configure(
        source={"on_malformed": "quarantine"},
        validate={"on_failure": "quarantine", "expectations": [NOT_NULL]},
    ).run()
    rows = project.manifest()["rows"]
    assert (rows["read"], rows["quarantined"], rows["malformed"], rows["passed"]) == (4, 2, 1, 2)
    (row,) = pq.read_table(project.output / "_spillflow" / "malformed").to_pylist()
    assert (row["_line"], row["_raw"]) == (3, "ragged")


def test_an_append_keeps_the_published_columns_and_types(project):
    add(project, "a", "zip,kg,note\n01234,0.5,x\n")
    project.configure(export={"mode": "append"}, source={"new_columns": "ignore"}).run()
    add(project, "b", "kg,zip,extra\n2,98765,1\n")
    project.run()
    assert project.table().to_pydict() == {
        "zip": ["01234", "98765"],
        "kg": [0.5, 2],
        "note": ["x", None],
    }


def test_the_last_run_is_forgotten_on_refit_and_when_the_config_renames(project):
    add(project, "a", "a,b\n1,2\n")
    project.configure(source={"missing_columns": "fail"}).run()
    add(project, "a", "a\n3\n")
    with pytest.raises(InputError, match="lacks `b`, which the last published run had"):
        project.run()
    project.run(refit=True)
    project.configure(source={"names": ["z"]}).run()
    assert project.table().to_pydict() == {"z": [3]}


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("n > 3 and (5 >= N and s = 'a')", [("n", ">", 3), ("n", "<=", 5), ("s", "==", "a")]),
        ("n between -2 and 4", [("n", ">=", -2), ("n", "<=", 4)]),
        ("n in (7, -1, 3)", [("n", ">=", -1), ("n", "<=", 7)]),
        ("d < date '2024-01-31' and x <> 0.5", [("d", "<", "2024-01-31"), ("x", "!=", 0.5)]),
        ("n > 3 or n < 1", []),
        ("not n > 3 and n not in (1) and n not between 1 and 2", []),
        ("n < 1.00000000000000000001 and n + 1 > 3 and n > x and n = null and s = 1", []),
    ],
)
def test_only_what_a_condition_implies_is_pushed_down(condition, expected):
    schema = pa.schema({"n": pa.int32(), "s": pa.string(), "d": pa.date32(), "x": pa.float64()})
    assert [
        (p.column, p.op, p.value) for p in implied_by(expr.parse(condition), schema)
    ] == expected


@pytest.fixture
def reads(monkeypatch):
    """The columns and the number of rows of each read of a Parquet partition."""
    seen, read = [], ColumnarReader.__call__

    def spy(reader, backend, names):
        frame = read(reader, backend, names)
        seen.append((list(names), frame.rows))
        return frame

    monkeypatch.setattr(ColumnarReader, "__call__", spy)
    return seen


@pytest.fixture
def filtered(project):
    data = {"n": range(30), "x": [None, *range(29)], "unused": ["u"] * 30}
    write_parquet(project.root / "data" / "a.parquet", data, row_group_size=10)
    steps = [{"op": "filter", "where": "n >= 25"}, {"op": "select", "columns": ["n"]}]
    return project.configure(transform=steps)


@pytest.mark.in_process
def test_a_run_reads_only_the_columns_and_row_groups_that_it_needs(filtered, reads):
    filtered.run()
    assert filtered.column("n") == [25, 26, 27, 28, 29]
    assert reads
    assert all(each == (["n"], 10) for each in reads)


def test_pushdown_hides_nothing_from_the_gate(filtered):
    with pytest.raises(QualityError, match="not_be_null"):
        filtered.configure(validate={"expectations": [NOT_NULL]}).run()
    filtered.configure(validate={"on_failure": "quarantine"}).run()
    (row,) = pq.read_table(filtered.output / "_spillflow" / "quarantine").to_pylist()
    assert (row["n"], row["unused"]) == (0, "u")


def test_a_filter_after_another_step_is_not_pushed_down(filtered):
    clip = {"op": "clip", "columns": ["n"], "min_value": 25}
    filtered.configure(transform=[clip, *filtered.sections["transform"]]).run()
    assert len(filtered.table()) == 30

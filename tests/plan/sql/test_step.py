"""The `sql` step among other steps, in a pipeline and in Python."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spillflow
from spillflow import Dataset, Workflow, ops
from spillflow.core.errors import ConfigError, QualityError
from spillflow.pipeline.plan import Idle
from tests.project import CATEGORIFY, NOT_NULL
from tests.support import run_steps

ROWS = {"x": [3, 1, 2, 4], "c": [*"pqpr"]}
NAMES = pa.table({"c": [*"pq"], "name": ["pea", "queue"]})
TOTALS = "SELECT name, sum(x) AS total FROM {} JOIN names USING (c) GROUP BY ALL ORDER BY name"
EXPECTED = {"name": ["pea", "queue"], "total": [5, 1]}


def sql(query, **options):
    return {"op": "sql", "query": query, **options}


def with_names(project, *steps):
    pq.write_table(NAMES, project.root / "names.parquet")
    project.add("a", **ROWS)
    return project.configure(sources={"names": {"path": "names.parquet"}}, transform=list(steps))


def without_source(project, query):
    del project.sections["source"]
    return with_names(project, sql(query)).configure(sources={"rows": {"path": "data"}})


def test_a_query_reads_the_rows_so_far_and_the_sources(project):
    with_names(project, {"op": "filter", "where": "x < 4"}, sql(TOTALS.format("input"))).run()
    assert project.table().to_pydict() == EXPECTED


def test_a_recursive_query_runs_among_fitted_steps(project):
    step = "SELECT x - 1, name FROM r JOIN names ON r.c = names.c OR r.c = name WHERE x > 1"
    query = f"WITH RECURSIVE r AS (SELECT x, c FROM input UNION {step}) FROM r ORDER BY ALL"
    with_names(project, sql(query), {"op": "normalize_min_max", "columns": ["x"]}).run()
    assert project.column("c") == ["pea", "q", "p", "pea", "p", "r"]
    assert project.column("x") == pytest.approx([0, 0, 1 / 3, 1 / 3, 2 / 3, 1])


def test_source_may_be_left_out(project):
    without_source(project, TOTALS.format("rows")).run()
    assert project.table().to_pydict() == EXPECTED
    assert isinstance(project.plan(), Idle)
    project.add("b", x=[10], c=["q"])
    project.run()
    assert project.column("total") == [5, 11]


@pytest.mark.parametrize(
    "section", [{"export": {"mode": "append"}}, {"validate": {"expectations": [NOT_NULL]}}]
)
def test_but_not_where_one_table_is_meant(cpu_project, section):
    with pytest.raises(ConfigError, match="Name that table as `source`"):
        without_source(cpu_project, "FROM rows").configure(**section).plan()


def test_a_wrong_query_is_placed_in_the_file_too(cpu_project):
    with pytest.raises(
        ConfigError, match=r"(?s)pipeline.yaml:\d+.*transform.0.query.*`nam`.*column 8"
    ):
        without_source(cpu_project, "SELECT nam FROM names").plan().check()


def test_a_query_that_would_lose_the_rows_so_far_is_refused(cpu_project):
    with pytest.raises(ConfigError, match="does not read `input`"):
        with_names(cpu_project, sql("FROM names")).plan().check()


def test_a_change_to_the_query_s_file_runs_the_pipeline_again(cpu_project):
    file = cpu_project.root / "top.sql"
    with pytest.raises(ConfigError, match=r"top\.sql"):
        with_names(cpu_project, {"op": "sql", "file": "top.sql"}).plan()
    for function, value in [("max", 4), ("min", 1)]:
        file.write_text(f"SELECT {function}(x) AS x FROM input; -- the end\n")
        cpu_project.run()
        assert cpu_project.column("x") == [value]


def test_the_gate_sees_rows_that_the_query_would_not(project):
    with_names(project, sql("FROM input WHERE x > 1")).add("b", x=[None, 0], c=[*"pq"])
    with pytest.raises(QualityError):
        project.configure(validate={"expectations": [NOT_NULL]}).run()


def test_steps_are_fitted_before_and_after_a_query_and_load_again(project):
    twice = "SELECT a.c, a.x + b.x AS x FROM input a JOIN input b USING (c) ORDER BY x"
    scale = {"op": "normalize_min_max", "columns": ["x"]}
    with_names(project, CATEGORIFY, sql(twice), scale).run()
    assert project.column("x") == pytest.approx([0, 2 / 6, 3 / 6, 3 / 6, 4 / 6, 1])
    loaded = Workflow.load(project.output, sources={"names": NAMES})
    assert loaded.transform(pa.table(ROWS)).equals(project.table())


@pytest.mark.parametrize(
    "step",
    [
        {"op": "deduplicate", "columns": ["c"]},
        {"op": "train_valid_split", "valid_fraction": 0.5},
        {"op": "difference_lag", "columns": ["x"], "partition_cols": "c"},
        {"op": "aggregate", "aggregates": {"x": "first(x)"}},
        {"op": "target_encoding", "columns": ["c"], "target": "x"},
    ],
    ids=lambda step: step["op"],
)
def test_a_step_that_depends_on_the_order_asks_for_order_by(executor, step):
    with pytest.raises(ConfigError, match="Give that query an ORDER BY"):
        run_steps(executor, [sql("FROM input"), step], ROWS)
    by_query = run_steps(executor, [sql("FROM input ORDER BY x"), step], ROWS)
    assert by_query.equals(
        run_steps(executor, [sql("FROM input"), {"op": "sort", "by": "x"}, step], ROWS)
    )


def test_query_takes_datasets_frames_paths_and_other_queries(backend_name, tmp_path):
    (tmp_path / "rows.csv").write_text("x,c\n3,p\n1,q\n2,p\n4,r\n")
    rows = Dataset(tmp_path / "rows.csv", cpu=backend_name == "cpu")
    totals = spillflow.query(TOTALS.format("rows"), rows=rows, names=NAMES.to_pandas())
    assert totals.schema.column_names == ["name", "total"]
    assert totals.to_arrow().to_pydict() == EXPECTED
    best = spillflow.query("SELECT nvl(max(total), 0) AS n FROM sql", "spark", sql=totals)
    best.to_parquet(tmp_path / "best")
    assert spillflow.query("FROM best", best=tmp_path / "best").num_rows == 1
    assert pq.read_table(tmp_path / "best").to_pydict() == {"n": [5]}


def test_a_graph_takes_a_query_too():
    workflow = Workflow(
        ["x", "c"] >> ops.Sql("SELECT c, max(x) AS x FROM input GROUP BY c ORDER BY c")
    )
    assert workflow.transform(pa.table(ROWS)).to_pydict() == {"c": [*"pqr"], "x": [3, 1, 4]}

"""The graph steps among other steps, in YAML and in Python."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from spillflow import Dataset, Workflow, ops
from spillflow.config.layers import bundled_path
from spillflow.core.errors import ConfigError, InputError
from tests.graph.support import Oracle
from tests.project import cluster_for
from tests.sources.support import write
from tests.support import plan_steps, run_steps, whole_table_steps

LINKS = pa.table({"src": [7, 1, 2, 9], "dst": [8, 2, 3, None], "note": list("wxyz")})
COMPONENTS = {"op": "connected_components", "null_ids": "skip"}
BANNER = "%%MatrixMarket matrix coordinate pattern "


def test_later_steps_join_to_the_vertices(executor):
    steps = [
        COMPONENTS,
        {"op": "join", "source": "people", "on": "vertex", "right_on": "id"},
        {"op": "aggregate", "by": "component", "aggregates": {"age": "sum(age)"}},
    ]
    people = {"id": [1, 3, 8], "age": [10, 20, 40]}
    found = run_steps(executor, steps, LINKS, parts=2, sources={"people": people})
    assert found.to_pydict() == {"component": [1, 7], "age": [30, 40]}


def test_values_join_back_onto_the_edges(executor):
    steps = [
        {**COMPONENTS, "join_to": "dst"},
        {**COMPONENTS, "op": "bfs", "start": 1, "join_to": ["src", "dst"], "name": "hops"},
    ]
    assert run_steps(executor, steps, LINKS, parts=3).to_pydict() == {
        **LINKS.to_pydict(),
        "component": [7, 1, 1, None],
        "src_hops": [None, 0, 1, None],
        "dst_hops": [None, 1, 2, None],
    }


def test_edges_and_vertices_from_further_sources(executor):
    step = {**COMPONENTS, "edges": "links", "vertices": "all", "join_to": "user"}
    clicks = {"user": pa.array([3, 5, None, 6, 3], pa.int16())}
    found = run_steps(
        executor, [step], clicks, parts=2, sources={"links": LINKS, "all": {"v": [5]}}
    )
    assert found["component"].to_pylist() == [1, 5, None, None, 1]


def test_only_a_graph_of_the_rows_themselves_is_partial_in_an_append():
    steps = [{"op": "pagerank", "edges": "links", "join_to": "src"}, {"op": "louvain"}]
    plan = plan_steps(steps, LINKS.schema, {"links": LINKS.schema})
    assert whole_table_steps(plan) == [(1, "louvain")]


def test_the_gate_and_the_matrix_both_shape_the_graph(project):
    write(project.root / "data" / "g.mtx", BANNER + "symmetric\n5 5 3\n2 1\n3 2\n4 3\n")
    below_four = {"column": "src", "max_value": 3}
    project.configure(
        validate={
            "on_failure": "quarantine",
            "expectations": [{"type": "expect_column_values_to_be_between", "kwargs": below_four}],
        },
        transform=[{"op": "filter", "where": "src > 0"}, {"op": "bfs", "start": 1}],
    ).run()
    expected = {"vertex": [1, 2, 3, 4, 5], "distance": [0, 1, 2, None, None]}
    assert project.table().to_pydict() == expected


def test_a_matrix_that_is_not_square(project):
    write(project.root / "data" / "g.mtx", BANNER + "general\n2 3 2\n1 1\n2 3\n")
    with pytest.raises(InputError, match=r'2 rows and 3 columns.*\{dst: "dst \+ 2"\}'):
        project.configure(transform=[COMPONENTS]).run()
    apart = {"op": "derive", "expressions": {"dst": "dst + 2"}}
    project.configure(transform=[apart, COMPONENTS]).run()
    assert project.table().to_pydict() == {"vertex": [1, 2, 3, 5], "component": [1, 2, 1, 2]}


def test_python(backend_name, tmp_path):
    def dataset(source):
        return Dataset(source, cpu=backend_name == "cpu")

    path = write(tmp_path / "g.mtx", BANNER + "symmetric\n3 3 1\n2 1\n")
    ranks = Workflow(["src", "dst"] >> ops.PageRank()).fit_transform(dataset(path)).to_arrow()
    assert ranks.column_names == ["vertex", "pagerank"]
    np.testing.assert_allclose(ranks["pagerank"], np.array([1, 1, 0.15]) / 2.15, rtol=1e-8)

    graph = (["user"] >> ops.BFS(edges=path, start=1, join_to="user")) + ["label"]
    rows = dataset(pa.table({"user": [3, 2], "label": ["a", "b"]}))
    Workflow(graph).fit(rows).save(tmp_path / "saved")
    found = Workflow.load(tmp_path / "saved").transform(rows).to_arrow()
    assert found.to_pydict() == {"user": [3, 2], "distance": [None, 1], "label": ["a", "b"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "scr"}, "transform.0.source: .*`scr`.*Did you mean `src`"),
        ({"target": "note"}, "transform.0.target: `note` is string, and .* other ids are int64"),
        ({"target": "weight"}, "`weight` is float64, and the id of a vertex is an integer or"),
        ({"target": "huge"}, "`huge` is uint64"),
        ({"target": "src"}, "should be different columns"),
        ({"join_to": "src", "name": "note"}, "a second column named `note`"),
        ({"edges": "links"}, "with `edges`, `join_to` should name"),
        ({"vertices": "nodes"}, "transform.0.vertices: `nodes` is not under `sources`"),
        ({"iterations": 3, "tolerance": 0.1}, "either `iterations`, or"),
        ({"damping": 1.0}, "less than 1"),
        ({"op": "bfs", "start": "a"}, "transform.0.start: 'a' cannot be a vertex"),
    ],
)
def test_refused_while_planning(options, message):
    schema = pa.schema([*LINKS.schema, ("weight", pa.float64()), ("huge", pa.uint64())])
    with pytest.raises((ConfigError, ValidationError), match=message):
        plan_steps([{"op": "pagerank", **options}], schema)


def test_a_missing_library_is_found_while_planning(cpu_project, monkeypatch):
    cpu_project.add("a", src=[1], dst=[2])
    cpu_project.configure(transform=[{"op": "louvain"}])
    monkeypatch.setitem(sys.modules, "sknetwork", None)
    monkeypatch.setitem(sys.modules, "pylibcugraph", None)
    with pytest.raises(ConfigError, match="`louvain` needs scikit-network"):
        cpu_project.plan()
    with pytest.raises(ConfigError, match=r"pip install 'spillflow\[cugraph-cu13\]'"):
        ops.Louvain().require_installed("gpu")


def test_the_example(project):
    project.file = bundled_path("pipelines", "airports.yaml")
    cluster = cluster_for(project.executor.backend)
    project.run(overrides={"export.path": str(project.output), "cluster": cluster})
    found = project.table().to_pydict()
    flights = pq.read_table(bundled_path("data", "nycflights13", "flights_2013_01.parquet"))
    edges = pa.table({"src": flights["tailnum"], "dst": flights["dest"]}).drop_null()
    oracle = Oracle(edges, directed=False)
    places = np.searchsorted(oracle.ids, found["dest"])
    assert sum(found["flights"]) == len(edges)
    np.testing.assert_allclose(found["pagerank"], oracle.pagerank()[places], rtol=1e-6)
    assert found["hops"] == np.array(oracle.distances("ORD"))[places].tolist()

"""Pipelines over public graphs, against LDBC's official answers and those of other libraries."""

import json

import numpy as np
import pyarrow.csv
import pytest

from spillflow.config.source import SourceConfig
from spillflow.sources import open_source
from tests.graph.support import Oracle

UNREACHABLE = 2**63 - 1
FILES = [
    "karate.mtx",
    "netscience.mtx",
    "email-Eu-core.csv",
    "CA-GrQc.txt",
    "bio-celegans-dir.edges",
    "web-frwikinews-head.edges",
]


@pytest.mark.parametrize(
    ("graph", "answer", "step"),
    [
        ("example-directed", "BFS", {"op": "bfs", "start": 1}),
        ("example-directed", "PR", {"op": "pagerank", "iterations": 2}),
        ("example-directed", "WCC", {"op": "connected_components"}),
        ("example-undirected", "BFS", {"op": "bfs", "start": 2}),
        ("example-undirected", "PR", {"op": "pagerank", "iterations": 2}),
        ("example-undirected", "WCC", {"op": "connected_components"}),
        ("bfs-dir", "output", {"op": "bfs", "start": 1}),
        ("pr-dir", "output", {"op": "pagerank", "iterations": 14}),
        ("wcc-dir", "output", {"op": "connected_components"}),
    ],
)
def test_graphalytics(project, shared, graph, answer, step):
    stem = shared / "data" / "graphalytics" / graph
    project.configure(
        source={"path": f"{stem}.e"},
        sources={"all": {"path": f"{stem}.v"}},
        transform=[{**step, "directed": "undirected" not in graph, "vertices": "all"}],
    ).run()
    vertices, values = project.table().to_pydict().values()
    expected = np.loadtxt(f"{stem}-{answer}")
    assert vertices == expected[:, 0].tolist()
    values = [UNREACHABLE if value is None else value for value in values]
    np.testing.assert_allclose(np.array(values, float), expected[:, 1], rtol=1e-4)


def described(shared, name):
    folder = shared / "data" / "graphs"
    source = {"path": str(folder / name), **({"format": "edges"} if name.endswith("csv") else {})}
    return source, json.loads((folder / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", FILES)
def test_ranks_distances_and_components(project, shared, name):
    source, facts = described(shared, name)
    # A symmetric Matrix Market file says for itself that it is undirected.
    directed = {} if name.endswith("mtx") else {"directed": facts["directed"]}
    more = {"edges": "links", "join_to": "vertex", **directed}
    project.executor.cache_size = 2**24
    project.configure(
        source={**source, "part_size": "200kB"},
        sources={"links": source},
        transform=[
            {"op": "pagerank", **directed},
            {"op": "bfs", "start": facts["bfs_source"], "name": "bfs_distance", **more},
            {"op": "connected_components", **more},
        ],
    ).run()
    found, expected = project.table(), pyarrow.csv.read_csv(f"{source['path']}.expected.csv")
    assert project.manifest()["rows"]["read"] == facts["data_lines"]
    assert found.drop(["pagerank"]).to_pydict() == expected.drop(["pagerank"]).to_pydict()
    np.testing.assert_allclose(found["pagerank"], expected["pagerank"], rtol=1e-5)


@pytest.mark.parametrize("name", FILES)
def test_louvain_reaches_the_modularity_of_other_libraries(project, shared, name):
    if project.executor.backend == "gpu":
        pytest.importorskip("pylibcugraph")
    source, facts = described(shared, name)
    project.configure(source=source, transform=[{"op": "louvain"}]).run()
    edges = (
        open_source(SourceConfig(**source)).open(project.executor).table.to_arrow(project.executor)
    )
    assert project.table().num_rows == facts["vertices"]
    assert round(Oracle(edges).modularity(project.table()), 4) >= facts["louvain_modularity_min"]

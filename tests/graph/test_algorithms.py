"""The graph steps, against answers worked out by hand and by SciPy."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from spillflow.backend.graph import NO_MINIMUM, graph_kernels
from spillflow.core.errors import InputError, SpillflowError
from spillflow.graph.build import build
from spillflow.graph.pagerank import PageRankProgram, pagerank
from spillflow.graph.vertices import EdgeColumns, EdgeList, EdgeWeights
from tests.graph.support import Oracle, random_edges
from tests.support import assert_tables_equal, partitioned, run_steps

# a -> b -> c -> a, c -> d, and apart from those x -> y. One edge is there twice.
SMALL = {"src": list("cabxca"), "dst": list("abcydb")}
STEPS = [
    {"op": "pagerank", "iterations": 6},
    {"op": "bfs", "start": 0},
    {"op": "connected_components"},
]


def run(executor, edges, parts=1, **step):
    return run_steps(executor, [step], edges, parts=parts)


def test_kernels(backend):
    def column(*values, kind="int32"):
        return backend.column(pa.array(values, kind))

    kernels, offsets = graph_kernels(backend), column(0, 0, 2, 2, 9, 9)
    positions, floats = column(2, 1, *[0, 1, 2] * 2, 0), column(1, 10, 100, kind="float64")
    assert kernels.fold("sum", offsets, floats, positions).to_list() == [0, 110, 0, 223, 0]
    lowest = kernels.fold("min", column(0, 2, 2, 3), column(7, 5, 6), None)
    assert lowest.to_list() == [5, NO_MINIMUM, 6]
    assert kernels.fold("sum", column(0), floats, column()).to_list() == []
    assert kernels.tally(positions, 4).to_list() == [3, 3, 3, 0]


@pytest.mark.parametrize(
    ("how", "kind", "fold"),
    [("sum", "float32", np.sum), ("sum", "float64", np.sum), ("min", "int32", np.min)],
)
def test_a_run_of_any_length_folds_the_same_wherever_it_lies(backend, how, kind, fold):
    random = np.random.default_rng(0)
    values = random.uniform(0, 1e6, 100_000).astype(kind)
    runs = [random.integers(len(values), size=length) for length in [*range(1, 300), 5000] * 4]

    def folded(runs):
        offsets = np.cumsum([0, *map(len, runs)], dtype="int32")
        columns = offsets, values, np.concatenate(runs, dtype="int32")
        return graph_kernels(backend).fold(how, *(backend.column(pa.array(c)) for c in columns))

    found, order = folded(runs), random.permutation(len(runs))
    assert found.type == (pa.int32() if how == "min" else pa.float64())
    error = 1e-5 if kind == "float32" else 1e-13
    assert found.to_list() == pytest.approx([fold(values[run]) for run in runs], rel=error)
    assert folded([runs[i] for i in order]).to_list() == np.take(found.to_list(), order).tolist()


def test_one_iteration_of_pagerank(executor):
    result = run(executor, SMALL, op="pagerank", iterations=1, damping=0.5)
    # Each gets 1/12 from jumps, and 1/36 from the dangling d and y.
    ranks = [1 / 9 + received / 12 for received in (0.5, 1, 1, 0.5, 0, 1)]
    assert_tables_equal(result, {"vertex": list("abcdxy"), "pagerank": ranks}, 1e-15)


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-7), ("float32", 1e-4)])
@pytest.mark.parametrize("weight", [None, "w"])
def test_pagerank_with_weights_and_in_float32(executor, directed, dtype, error, weight):
    edges = random_edges(4)
    weights = np.random.default_rng(4).choice([0, 0.01, 1, 250], len(edges))
    oracle = Oracle(edges, directed, weights if weight else None)
    edges = edges.append_column("w", [weights])
    ranks = run(executor, edges, 3, op="pagerank", directed=directed, weight=weight, dtype=dtype)
    assert ranks["pagerank"].type == pa.type_for_alias(dtype)
    np.testing.assert_allclose(ranks["pagerank"], oracle.pagerank(), rtol=error * 10)


def test_a_skipped_edge_takes_its_weight_with_it(executor):
    edges = {"src": [1, None, 1], "dst": [2, 2, 3], "w": [1, -5, 3]}
    options = {"weight": "w", "null_ids": "skip", "iterations": 1, "damping": 0.5}
    ranks = [5 / 18 + received / 6 for received in (0, 0.25, 0.75)]
    result = run(executor, edges, op="pagerank", **options)
    assert_tables_equal(result, {"vertex": [1, 2, 3], "pagerank": ranks}, 1e-15)


@pytest.mark.parametrize("bad", [None, -1.0, float("nan"), float("inf"), 1e300])
def test_a_weight_that_shares_nothing_out_is_refused(executor, bad):
    edges = {"src": [1, 2], "dst": [2, 1], "w": [1.0, bad]}
    with pytest.raises(InputError, match="`w` has a weight that is null, negative or not a finite"):
        run(executor, edges, op="pagerank", weight="w", dtype="float32")


@pytest.mark.parametrize(
    ("dtype", "usable", "extreme"),
    [("float32", 1e25, 1e38), ("float32", 1e-25, 1e-37), ("float64", 1e290, 1e308)],
)
def test_weights_of_any_scale_give_the_same_ranks_or_an_error(executor, dtype, usable, extreme):
    def ranks(scale):
        edges = {"src": [1, 1, 2], "dst": [2, 3, 1], "w": [scale, 1.5 * scale, scale]}
        return run(executor, edges, op="pagerank", weight="w", dtype=dtype, iterations=5)

    assert_tables_equal(ranks(usable), ranks(1.0), 1e-6)
    with pytest.raises(InputError, match=f"edges add up to .* in {dtype} PageRank needs a sum"):
        ranks(extreme)


def test_text_is_no_weight(executor):
    with pytest.raises(SpillflowError, match="`src` is string, and a weight is a number"):
        run(executor, SMALL, op="pagerank", weight="src")


@pytest.mark.parametrize(
    ("options", "distances"),
    [
        ({"start": "b"}, [2, 0, 1, 2, None, None]),
        ({"start": "d"}, [None, None, None, 0, None, None]),
        ({"start": "d", "directed": False}, [2, 2, 1, 0, None, None]),
        ({"start": ["a", "x"], "max_depth": 2}, [0, 1, 2, None, 0, 1]),
    ],
)
def test_bfs(executor, options, distances):
    result = run(executor, SMALL, op="bfs", **options)
    assert_tables_equal(result, {"vertex": list("abcdxy"), "distance": distances})


@pytest.mark.parametrize(("seed", "directed"), [(1, True), (2, False), (3, True)])
def test_equal_to_scipy(executor, seed, directed):
    edges = random_edges(seed)
    if seed == 3:
        edges = edges.cast(pa.schema({"src": pa.string(), "dst": pa.string()}))
    executor.cache_size = 2**20
    oracle, start = Oracle(edges, directed), edges["src"][0].as_py()
    ranks = run(executor, edges, 3, op="pagerank", directed=directed, tolerance=1e-13)
    assert ranks["vertex"].to_pylist() == oracle.ids.tolist()
    np.testing.assert_allclose(ranks["pagerank"], oracle.pagerank(), rtol=1e-9)
    found = run(executor, edges, 3, op="bfs", directed=directed, start=start)
    assert found["distance"].to_pylist() == oracle.distances(start)
    found = run(executor, edges, 3, op="connected_components", directed=directed)
    assert found["component"].to_pylist() == oracle.components()


@pytest.mark.parametrize("step", [*STEPS, {"op": "louvain"}], ids=lambda step: step["op"])
def test_partitions_and_row_order_change_no_bit(executor, step):
    if step["op"] == "louvain" and executor.backend == "gpu":
        pytest.importorskip("pylibcugraph")
    edges = random_edges(4)
    edges = pa.concat_tables([edges, pa.table({"src": [0], "dst": edges["src"][:1]})])
    whole = run(executor, edges, **step)
    executor.part_size = 2**12
    assert run(executor, edges[::-1], 5, **step).equals(whole)


@pytest.mark.in_process
@pytest.mark.parametrize("weights", [None, EdgeWeights("w", pa.float64())])
def test_blocks_are_joined_where_there_is_room_and_give_the_same_ranks(executor, weights):
    edges = random_edges(4).cast(pa.schema({"src": pa.int64(), "dst": pa.int64()}))
    edges = edges.append_column("w", [np.arange(len(edges)) % 3])
    ends = EdgeColumns("src", "dst", pa.int64(), directed=True, weights=weights)

    def blocks_and_ranks(room):
        executor.cache_size = room
        graph = build(executor, EdgeList(partitioned(edges, 5), ends))
        (ranks,) = executor.compute([pagerank(graph, PageRankProgram(0.85, 3, None))], "")
        return len(graph.blocks), ranks.to_arrow()

    (several, expected), (one, found) = blocks_and_ranks(0), blocks_and_ranks(2**30)
    assert (several, one, found) == (5, 1, expected)


def test_a_long_path(executor):
    order = np.random.default_rng(5).permutation(200)
    edges = {"src": order[:-1], "dst": order[1:]}
    found = run(executor, edges, op="bfs", start=int(order[0]))
    assert found["distance"].to_pylist() == np.argsort(order).tolist()
    assert set(run(executor, edges, 2, op="connected_components")["component"].to_pylist()) == {0}


def test_ids_of_different_widths_and_at_their_limits(executor):
    edges = {"src": pa.array([-128, 5], pa.int8()), "dst": [2**63 - 1, -(2**63)]}
    expected = {"vertex": [-(2**63), -128, 5, 2**63 - 1], "component": [-(2**63), -128] * 2}
    assert_tables_equal(run(executor, edges, 4, op="connected_components"), expected)


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step["op"])
def test_no_edges_give_no_rows(executor, step):
    steps = [{"op": "filter", "where": "src < 0"}, step]
    assert run_steps(executor, steps, {"src": [1], "dst": [2]}).num_rows == 0


def test_null_ids(executor):
    edges = {"src": [1, None, 4], "dst": [2, 3, None]}
    with pytest.raises(InputError, match=r"`src` has nulls.*null_ids: skip"):
        run(executor, edges, op="pagerank")
    found = run(executor, edges, op="connected_components", null_ids="skip")
    assert found.to_pydict() == {"vertex": [1, 2], "component": [1, 1]}


def test_failures_name_their_cause(executor):
    with pytest.raises(InputError, match="`start` is 'q', which is no vertex"):
        run(executor, SMALL, op="bfs", start=["a", "q"])
    with pytest.raises(SpillflowError, match="did not converge: in iteration 3 "):
        run(executor, SMALL, op="pagerank", max_iterations=3)


class TestLouvain:
    @pytest.fixture(autouse=True)
    def _library(self, executor):
        if executor.backend == "gpu":
            pytest.importorskip("pylibcugraph")

    def test_cliques_in_a_ring(self, executor):
        cliques = [range(first, first + 5) for first in range(0, 20, 5)]
        pairs = [pair for each in cliques for pair in itertools.combinations(each, 2)]
        pairs += [(4, 5), (9, 10), (14, 15), (19, 0), (77, 77)]
        edges = dict(zip(["src", "dst"], zip(*pairs, strict=True), strict=True))
        found = run(executor, edges, 2, op="louvain")
        assert found["community"].to_pylist() == [*(v // 5 * 5 for v in range(20)), 77]
        coarse = run(executor, edges, op="louvain", resolution=0.01)
        assert len(coarse["community"].unique()) < 5

    def test_loops_alone_join_nothing(self, executor):
        found = run(executor, {"src": ["a", "b"], "dst": ["a", "b"]}, op="louvain")
        assert found["community"].to_pylist() == ["a", "b"]

    @pytest.mark.in_process
    def test_a_graph_too_large_is_refused(self, executor):
        executor.cache_size = 2**12
        with pytest.raises(InputError, match=r"too large for `louvain`.* of 8.00 kiB"):
            run(executor, random_edges(1), op="louvain")

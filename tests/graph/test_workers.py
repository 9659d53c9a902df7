"""Where a graph's data lies and moves: among workers, and through the spill store."""

import pickle

import numpy as np
import pytest
from distributed import Client, LocalCluster

from spillflow.engine import Executor
from spillflow.graph.build import build
from spillflow.graph.pagerank import PageRankProgram, pagerank
from spillflow.graph.pregel import VALUE
from spillflow.graph.vertices import EdgeColumns, EdgeList
from spillflow.memory import spillable
from tests.graph.support import random_edges
from tests.memory.conftest import make_store  # noqa: F401
from tests.support import partitioned, run_steps

RULE = PageRankProgram(0.85, 3, None)


def built(executor, edges, parts):
    ends = EdgeColumns("src", "dst", edges["src"].type, directed=True)
    return build(executor, EdgeList(partitioned(edges, parts), ends))


def ranks_of(graph):
    (frame,) = graph.executor.compute([pagerank(graph, RULE)], "")
    return frame[VALUE].to_list()


def test_every_worker_keeps_blocks_and_nothing_large_reaches_this_process(monkeypatch):
    edges, sizes = random_edges(1, 2000, 20_000), []
    options = {"processes": False, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=3, protocol="tcp", host="127.0.0.1", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        gather = client.gather

        async def weighed(futures, **options):
            results = await gather(futures, **options)
            sizes.append(len(pickle.dumps(results)))
            return results

        monkeypatch.setattr(client, "gather", weighed)
        graph = built(Executor("cpu", client, cache_size=2**30), edges, 4)
        ranks = pagerank(graph, RULE)
        assert 0 < max(sizes) < 500
        holders = client.who_has([task.future for task in graph.blocks]).values()
        assert len(graph.blocks) == 6
        assert {worker for each in holders for worker in each} == set(client.nthreads())
        (frame,) = graph.executor.compute([ranks], "")
    assert frame[VALUE].to_list() == ranks_of(built(Executor("cpu"), edges, 1))


@pytest.mark.parametrize(
    "step", [{"op": "pagerank", "iterations": 3}, {"op": "connected_components"}]
)
def test_a_graph_larger_than_the_device(executor, make_store, step):  # noqa: F811
    chance = np.random.default_rng(2)
    edges = {"src": chance.integers(0, 9000, 120_000), "dst": chance.integers(0, 9000, 120_000)}
    resident = run_steps(executor, [step], edges)
    store = make_store(executor.backend, device_limit=2**17)
    store.start()
    assert run_steps(executor, [step], edges, parts=4).equals(resident)
    assert spillable.current_store().metrics.take()["device"]["bytes_out"] > 120_000 * 4

"""How many tasks and graphs some work takes on a cluster, where each costs a round trip."""

import operator
import threading
from functools import partial

import pyarrow as pa
import pytest

import spillflow
from spillflow.backend.cpu.backend import CpuBackend
from spillflow.engine import Executor
from spillflow.engine.derived import persist, unchanged
from spillflow.sources.frames.arrow import ArrowSource
from tests.cluster.support import threaded_client


@pytest.fixture(scope="module")
def client():
    with threaded_client() as made:
        yield made


def tasks_run(client):
    (worker,) = client.cluster.workers.values()
    return worker.state.executed_count


def call(function, _, *inputs):
    return function(*inputs)


def test_a_chain_is_one_task_but_what_is_shared_runs_once(client):
    executor, before = Executor("cpu", client), tasks_run(client)
    shared = executor.task("b", partial(call, abs), executor.task("a", partial(call, lambda: -3)))
    ends = [executor.task("c", partial(call, each), shared) for each in (operator.neg, str)]
    assert executor.compute(ends, "") == [-3, "3"]
    assert tasks_run(client) - before == 3
    assert executor.compute([shared], "") == [3]


def test_what_starts_on_use_is_held_from_then_on(client):
    executor, before = Executor("cpu", client), tasks_run(client)
    side = executor.start_on_use(executor.task("side", partial(call, lambda: 2)))
    for function, expected in ((operator.neg, -2), (str, "2")):
        assert executor.compute([executor.task("use", partial(call, function), side)], "") == [
            expected
        ]
    assert tasks_run(client) - before == 3


def test_a_persisted_table_knows_its_sizes_from_one_task_a_partition(client):
    executor, before = Executor("cpu", client), tasks_run(client)
    table = ArrowSource(pa.table({"x": range(10)}), 2).open(executor).table
    held = persist(executor, table.schema, table.map(executor, "read", unchanged, ["x"]), "")
    assert [(p.first_row, p.rows, p.nbytes) for p in held.parts] == [(0, 5, 40), (5, 5, 40)]
    assert tasks_run(client) - before == 2


def test_branches_of_a_query_wait_side_by_side(client, monkeypatch):
    waits, both_wait, wait = [], threading.Event(), Executor.wait

    def counting(self, held, label):
        waits.append(label)
        if len(waits) > 1:
            both_wait.set()
        wait(self, held, label)
        waits.pop()

    monkeypatch.setattr(Executor, "wait", counting)
    # Each task begins with this call, so none is done before its branch waits for it.
    monkeypatch.setattr(CpuBackend, "synchronize", lambda _: both_wait.wait(2))
    rows = spillflow.Dataset(pa.table({"x": range(10)}), client=client)
    sql = "FROM (SELECT sum(x)::INT a FROM t), (SELECT max(x) b FROM t WHERE x < 5)"
    assert spillflow.query(sql, t=rows).to_arrow().to_pylist() == [{"a": 45, "b": 4}]
    assert both_wait.is_set()


def test_a_table_without_columns_keeps_its_row_on_the_workers(client):
    rows = spillflow.Dataset(pa.table({"x": range(10)}), client=client)
    sql = "SELECT x FROM t WHERE x = (SELECT max(x) FROM t)"
    assert spillflow.query(sql, t=rows).to_arrow().to_pylist() == [{"x": 9}]


def test_few_groups_are_merged_once_and_with_the_first_graph_that_reads_them(client):
    executor = Executor("cpu", client)
    rows = spillflow.Dataset(pa.table({"k": [1, 2, 1, 2, 1, 3]}), npartitions=3)
    counts = spillflow.query("SELECT k, count(*) n FROM t GROUP BY k", t=rows)
    before = tasks_run(client)
    table = counts.source.open(executor).table
    assert tasks_run(client) - before == 3
    for _ in range(2):
        assert table.to_arrow(executor).sort_by("k").to_pydict() == {"k": [1, 2, 3], "n": [3, 2, 1]}
    assert tasks_run(client) - before == 3 + 1 + 2


@pytest.mark.parametrize("by", ["", "GROUP BY ROLLUP (k)"])
def test_the_one_group_of_no_rows_counts_though_none_was_expected(client, by):
    rows = spillflow.Dataset(pa.table({"k": range(6)}), npartitions=3, client=client)
    total = f"SELECT count(DISTINCT k) n FROM t WHERE k < 0 {by}"
    sql = f"SELECT n, row_number() OVER () i FROM ({total} UNION ALL {total}) ORDER BY i LIMIT 5"
    assert spillflow.query(sql, t=rows).to_arrow().to_pydict() == {"n": [0, 0], "i": [1, 2]}

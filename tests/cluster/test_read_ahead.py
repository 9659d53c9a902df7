"""A worker with threads to spare reads a join's large tables while the steps before it run."""

import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import get_worker

from spillflow import Dataset, query
from spillflow.core.errors import InputError
from spillflow.engine import Executor, Partition, Table
from spillflow.engine.read_ahead import read_ahead
from spillflow.sources.columnar.reader import ColumnarReader
from tests.cluster.support import running, threaded_client
from tests.cluster.test_prefetch import joining, stages
from tests.project import cluster_for
from tests.support import assert_tables_equal

SELF_JOIN = """SELECT a.n, b.n AS next, name FROM big a JOIN big b ON b.n = a.n + 1
    JOIN small ON small.k = a.k ORDER BY a.n"""


@pytest.fixture(scope="module")
def client():
    with threaded_client() as made:
        yield made


@pytest.fixture
def reads(monkeypatch):
    """The file and first row of each partition that a worker in this process decodes."""
    found, read = [], ColumnarReader.__call__

    def spy(self, *arguments):
        if threading.current_thread() is not threading.main_thread():  # where the planner samples
            found.extend((run.pieces[0].file.path, run.pieces[0].start) for run in self.runs)
        return read(self, *arguments)

    monkeypatch.setattr(ColumnarReader, "__call__", spy)
    return found


def run(folder, client, **options):
    big = pa.table({"n": range(1000), "k": [n % 7 for n in range(1000)]})
    pq.write_table(big, folder / "big.parquet", 100)
    pq.write_table(pa.table({"k": [3], "name": ["three"]}), folder / "small.parquet")
    tables = {
        name: Dataset(folder / f"{name}.parquet", part_size=2000, cpu=True)
        for name in ("big", "small")
    }
    executor = Executor("cpu", client, part_size=2000, threads=4, **options)
    found = query(SELF_JOIN, **tables).source.open(executor).table.to_arrow(executor)
    assert found.to_pylist() == [{"n": n, "next": n + 1, "name": "three"} for n in range(3, 999, 7)]


def test_a_table_that_two_steps_read_is_decoded_once(client, tmp_path, reads):
    run(tmp_path, client, cache_size=10**6)
    assert len(reads) == len(set(reads)) == 11


def test_nothing_is_read_ahead_that_the_workers_could_not_hold(client, tmp_path, reads):
    run(tmp_path, client, cache_size=10**4)
    assert len(reads) > len(set(reads))


def read_slowly(backend, _):
    time.sleep(0.02)
    worker = get_worker()
    worker.most_at_once.append(sum(task.key.startswith("read") for task in worker.state.executing))
    return backend.frame(pa.table({"n": [1]}))


def test_two_threads_stay_free(client):
    client.cluster.workers[0].most_at_once = most = []
    executor = Executor("cpu", client, threads=4)
    table = Table(pa.schema({"n": pa.int64()}), [Partition(read_slowly, n, 1, 8) for n in range(9)])
    held, tasks = read_ahead(executor, {"t": table})
    executor.persist(tasks, "")
    assert held["t"].to_arrow(executor).num_rows == len(most) == 9
    assert max(most) <= 2


@pytest.fixture(scope="module")
def roomy(backend_name, tmp_path_factory):
    more = {"cpu_workers": 1} if backend_name == "cpu" else {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPILLFLOW_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        with running(**cluster_for(backend_name), threads_per_worker=4, **more) as executor:
            executor.cache_size, executor.part_size = 10**9, 200
            yield executor


STEPS = [
    {"op": "join", "source": "shops", "on": "shop", "how": "inner"},
    {"op": "join", "source": "towns", "on": "town"},
]


def test_a_read_that_failed_ahead_of_its_step_is_tried_again(roomy, tmp_path):
    alone = joining(tmp_path / "alone", Executor("cpu"), STEPS)
    alone.run()
    project = joining(tmp_path / "ahead", roomy, STEPS)
    with stages(project) as run:
        file, away = tmp_path / "ahead/shops.parquet", tmp_path / "away"
        file.rename(away)
        run.ingest()
        run.validate()
        with pytest.raises(InputError, match=r"shops\.parquet"):
            run.transform()
        while any(each.status == "pending" for each in list(roomy.client.futures.values())):
            time.sleep(0.01)  # a read that is still failing would fail the retry too
        away.rename(file)
        run.transform()
        run.export()
    assert_tables_equal(project.table(), alone.table())

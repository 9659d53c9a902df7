"""Workers at their memory limit: a run ends, and names the setting."""

import os
import time

import numpy as np
import psutil
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster

import spillflow
from spillflow import ops
from spillflow.core.errors import SpillflowError
from spillflow.engine import Executor, futures, reduce, watchdog
from spillflow.memory.pressure import OutOfMemoryError
from spillflow.pipeline.retries import is_transient
from tests.cluster.support import running
from tests.project import Project
from tests.support import assert_tables_equal, run_steps

LIMIT = 600 * 10**6
USUAL_SECONDS_PAUSED = watchdog.SECONDS_PAUSED


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(watchdog, "SECONDS_PAUSED", 0.3)
    monkeypatch.setattr(futures, "SECONDS_BETWEEN_CHECKS", 0.05)


@pytest.fixture
def client():
    """Two workers in this process, whose memory `report_memory` decides."""
    options = {"processes": False, "dashboard_address": "127.0.0.1:0", "memory_limit": LIMIT}
    with (
        pytest.MonkeyPatch.context() as patch,
        LocalCluster(
            n_workers=0, threads_per_worker=1, host="127.0.0.1", protocol="tcp", **options
        ) as cluster,
    ):
        patch.setattr(
            type(cluster.scheduler.monitor), "get_process_memory", lambda m: getattr(m, "told", 0)
        )
        cluster.scale(2)
        with Client(cluster, set_as_default=False) as made:
            made.wait_for_workers(2)
            yield made


def report_memory(client, share, count=2):
    workers = list(client.cluster.workers.values())[:count]
    for worker in workers:
        worker.monitor.told = int(share * LIMIT)
    while any((worker.status.name == "paused") != (share > 0.8) for worker in workers):
        time.sleep(0.02)
    return [worker.address for worker in workers]


def test_the_python_api_ends_on_a_client_whose_workers_are_paused(client):
    report_memory(client, 0.85)
    workflow = spillflow.Workflow(["x"] >> ops.Normalize(), client)
    with pytest.raises(SpillflowError, match=r"is paused.*`cluster.memory_limit`"):
        workflow.fit(pa.table({"x": [1.0, 2.0]}))


def test_one_paused_worker_ends_only_a_run_that_waits_for_it(client):
    executor = Executor("cpu", client)
    (paused,) = report_memory(client, 0.85, count=1)
    assert executor.compute([executor.task("slow", lambda _: time.sleep(1))], "") == [None]
    stuck = client.submit(int, workers=[paused])
    with pytest.raises(SpillflowError, match=f"{paused} is paused"):
        list(futures.as_completed(client, [stuck]))
    with pytest.raises(SpillflowError, match=f"{paused} is paused"):
        futures.gather(client, [stuck])
    report_memory(client, 0.1)
    assert futures.gather(client, [stuck]) == [0]


@pytest.mark.parametrize("tasks", [3, 128])
def test_large_partial_results_are_merged_in_groups_to_the_same_answer(client, monkeypatch, tasks):
    monkeypatch.setattr(reduce, "_MOST_FINISHING_TASKS", tasks)
    rng = np.random.default_rng(0)
    data = pa.table({f"c{i}": rng.integers(0, 10**i, 20_000) for i in range(1, 7)})
    steps = [{"op": "categorify", "columns": ["c*"]}]
    grouped, found = reduce._grouped, []
    monkeypatch.setattr(reduce, "_grouped", lambda *a: found.append(grouped(*a)) or found[-1])
    result = run_steps(Executor("cpu", client, cache_size=10**6), steps, data, parts=10)
    assert 1 < len(found[0]) < 6
    assert_tables_equal(result, run_steps(Executor("cpu"), steps, data))


def test_inputs_beyond_the_limit_of_a_worker_without_a_store_name_the_setting(client):
    executor = Executor("cpu", client)
    large = executor.start_on_use(executor.task("large", lambda _: Heavy()))
    with pytest.raises(SpillflowError, match=r"worth of input.*`cluster.memory_limit`"):
        executor.compute([executor.task("use", lambda *_: None, large)], "")


class Heavy:
    def __sizeof__(self):
        return 2 * LIMIT


def fill_memory(share, *_):
    held = vars(psutil).setdefault("model", [])
    while psutil.Process().memory_info().rss < share * LIMIT:
        held.append(b"x" * 5_000_000)
    time.sleep(0.3 if share < 0.95 else 60)


@pytest.mark.ops
@pytest.mark.parametrize("spill", ["tiered", "dask", "cudf"])
def test_a_worker_that_holds_what_it_cannot_spill_ends_the_run(spill):
    with running(
        gpus=0, cpu_workers=1, threads_per_worker=1, memory_limit=LIMIT, spill=spill
    ) as executor:
        tasks = [executor.task("load", lambda _: fill_memory(0.86)) for _ in range(8)]
        with pytest.raises(SpillflowError, match=r"is paused.*`cluster.memory_limit`"):
            executor.compute(tasks, "")


@pytest.mark.ops
def test_a_worker_that_is_killed_for_memory_again_and_again_ends_the_run():
    with running(gpus=0, cpu_workers=1, threads_per_worker=1, memory_limit=LIMIT) as executor:
        tasks = [executor.task("load", lambda _: fill_memory(1.0)) for _ in range(50)]
        with pytest.raises(OutOfMemoryError, match=r"again and again.*`cluster.memory_limit`"):
            executor.compute(tasks, "")


@pytest.mark.ops
def test_a_task_that_crashes_its_workers_is_named_and_worth_a_retry():
    with running(gpus=0, cpu_workers=1) as executor:
        with pytest.raises(SpillflowError, match=r"4 workers .* `crash`.*memory_limit") as raised:
            executor.compute([executor.task("crash", lambda _: os._exit(1))], "")
        assert is_transient(raised.value)


@pytest.mark.ops
def test_vocabularies_larger_than_the_memory_limit_are_fitted_and_applied(tmp_path, monkeypatch):
    # A worker that spills this much may pause for a moment, and then go on.
    monkeypatch.setattr(watchdog, "SECONDS_PAUSED", USUAL_SECONDS_PAUSED)
    rows, names = 50_000, [f"c{i}" for i in range(14)]
    keys = pa.array([f"{i:0240}" for i in range(4 * rows)])
    with running(gpus=0, cpu_workers=1, memory_limit=LIMIT) as executor:
        project = Project(tmp_path, executor)
        for part in range(4):
            project.add(part, **dict.fromkeys(names, keys.slice(part * rows, rows)))
        summary = project.configure(transform=[{"op": "categorify", "columns": names}]).run()
        assert not summary.warnings
    assert project.manifest()["spill"]["disk"]["peak_bytes"] > LIMIT / 2
    for column in project.table().columns:
        np.testing.assert_array_equal(column.to_numpy(), np.arange(4 * rows) + 3)

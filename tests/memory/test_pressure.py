"""Pipelines on a device that is far too small for them."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster

from spillflow.cluster.stores import install_worker_stores
from spillflow.engine import Executor, shards
from spillflow.engine.state import Tables
from spillflow.memory import spillable
from spillflow.memory.pressure import OutOfMemoryError, retry_on_oom
from spillflow.memory.settings import StoreSettings
from spillflow.ops import LogOp, vocabulary
from tests.matrix.conftest import Matrices
from tests.memory.stand_in import StandInPlugin
from tests.project import CATEGORIFY, NOT_NULL, Project
from tests.support import assert_tables_equal, fit_steps, partitioned, run_steps

MIB = 2**20


@pytest.fixture(autouse=True)
def _one_task_at_a_time(monkeypatch):
    monkeypatch.setattr(Executor, "_local_scheduler", "sync")


def skewed(text):
    rng = np.random.default_rng(0)
    values = pa.array(rng.zipf(1.05, 120_000) % 10**6, mask=rng.random(120_000) < 0.01)
    return pa.table({"c": values.cast(pa.string()) if text else values})


@pytest.mark.parametrize(
    ("text", "options"), [(False, {}), (True, {"max_size": 30_000}), (False, {"freq_threshold": 2})]
)
def test_a_vocabulary_larger_than_the_device_is_sharded(
    executor, make_store, tmp_path, text, options
):
    data, steps = skewed(text), [{**CATEGORIFY, **options}]
    expected = run_steps(Executor("cpu"), steps, data)
    store = make_store(executor.backend, device_limit=MIB + MIB // 2)
    fitted = fit_steps(executor, steps, data, parts=10)
    assert_tables_equal(fitted.transform(partitioned(data, 3)).to_arrow(executor), expected)
    assert store.metrics.take()["host"]["bytes_in"] > 0

    fitted.save(tmp_path / "state")
    assert len(list((tmp_path / "state").glob("vocabulary*"))) > 1
    for _ in ("with a store", "without one"):
        loaded = fitted.loaded(tmp_path / "state")
        assert_tables_equal(loaded.transform(partitioned(data)).to_arrow(executor), expected)
        spillable.install_store(None)

    def inverse(backend, state):
        rows = backend.column(expected["c"]).arithmetic("-", 3)
        return vocabulary.values_at(state.tables, rows)[0].to_arrow()

    (values,) = executor.compute(
        [executor.task("inverse", inverse, *loaded.state.tables.values())], ""
    )
    known = expected["c"].to_numpy() > 2
    assert values.filter(known).equals(data["c"].filter(known))
    assert values.null_count == (~known).sum()


@pytest.mark.parametrize(
    "step",
    [
        {"op": "fill_median"},
        {"op": "data_stats"},
        {"op": "target_encoding", "target": "y"},
        {"op": "join_groupby", "cont_cols": ["y"], "stats": ["count", "std", "max"]},
    ],
    ids=lambda step: step["op"],
)
def test_statistics_by_key_larger_than_the_device_are_sharded(
    executor, make_store, tmp_path, monkeypatch, step
):
    data = skewed(text=False).append_column("y", pa.array(np.arange(120_000) % 7))
    steps, roomy = [{**step, "columns": ["c"]}], Executor("cpu")
    whole = fit_steps(roomy, steps, data)
    expected = whole.transform(partitioned(data)).to_arrow(roomy)
    regroup, counts = shards._regroup, []
    monkeypatch.setattr(shards, "_regroup", lambda *a: counts.append(a[2]) or regroup(*a))
    make_store(executor.backend, device_limit=MIB + MIB // 2)
    fitted = fit_steps(executor, steps, data, parts=10)
    assert max(counts) > 4
    assert_tables_equal(fitted.transform(partitioned(data, 3)).to_arrow(executor), expected)
    if step["op"] == "data_stats":
        (found,), (wanted,) = fitted.state.params.values(), whole.state.params.values()
        assert found["figures"] == pytest.approx(wanted["figures"])

    fitted.save(tmp_path / "state")
    spillable.install_store(None)
    loaded = fitted.loaded(tmp_path / "state")
    assert_tables_equal(loaded.transform(partitioned(data)).to_arrow(executor), expected)


def test_repeated_values_larger_than_the_device_are_probed_in_pieces(
    project, make_store, monkeypatch
):
    values = np.random.default_rng(0).integers(0, 200_000, 240_000)
    for i, part in enumerate(np.split(values, 6)):
        project.add(i, x=part)
    unique = {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "x"}}
    project.configure(
        source={"part_size": "330kB"},
        validate={"on_failure": "quarantine", "expectations": [unique]},
    )
    in_pieces, counts = Tables.in_pieces, []
    monkeypatch.setattr(Tables, "in_pieces", lambda *a: counts.append(len(a[1])) or in_pieces(*a))
    make_store(project.executor.backend, device_limit=MIB + MIB // 2)
    project.executor.part_size = 330_000
    project.run()
    assert max(counts) > 1
    assert project.column("x") == values[np.bincount(values)[values] == 1].tolist()


def test_a_pipeline_that_shuffles_gives_the_same_rows_and_reports_its_tiers(
    project, make_store, tmp_path_factory
):
    def run(each):
        rng = np.random.default_rng(0)
        for part in range(6):
            each.add(
                part, x=rng.permutation(40_000) + 40_000 * part, c=rng.integers(0, 9000, 40_000)
            )
        unique = {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "x"}}
        each.configure(
            source={"part_size": "700kB"},
            validate={"expectations": [NOT_NULL, unique]},
            transform=[CATEGORIFY, {"op": "sort", "by": ["c", "x"]}],
        ).run()
        return each.table()

    expected = run(Project(tmp_path_factory.mktemp("roomy")))
    make_store(
        project.executor.backend, device_limit=2 * MIB, host_limit=2 * MIB, prefetch_depth=MIB
    ).start()
    project.executor.cache_size, project.executor.part_size = 2**30, 700_000
    assert_tables_equal(run(project), expected)
    spill = project.manifest()["spill"]
    assert all(
        spill[tier]["bytes_in"] and spill[tier]["seconds"] for tier in ("device", "host", "disk")
    )
    assert spill["host"]["peak_bytes"] <= 2 * MIB
    assert "<td>disk</td>" in next(project.root.rglob("report.html")).read_text()


def test_arrays_larger_than_the_device_spill_between_iterations(executor, make_store, tmp_path):
    a, b = np.random.default_rng(0).random((2, 8192, 64))
    project = Matrices(tmp_path, executor).arrays(A=a, B=b).configure(source={"part_size": "1MB"})
    make_store(executor.backend, device_limit=2 * MIB, host_limit=4 * MIB)
    executor.cache_size = 2**30
    project.assign("B", "A + B / mean(B, axis=0)", iterations=3).run()
    for _ in range(3):
        b = a + b / b.mean(axis=0)
    np.testing.assert_allclose(project.result("B"), b, rtol=1e-12)
    assert all(project.manifest()["spill"][tier]["bytes_out"] for tier in ("host", "disk"))


def test_a_task_that_runs_out_of_memory_is_tried_again_alone():
    other_running, may_finish, seen = threading.Event(), threading.Event(), []

    def other():
        other_running.set()
        may_finish.wait()
        seen.append("other done")

    def attempt():
        seen.append("attempt")
        if len(seen) == 1:
            threading.Timer(0.05, may_finish.set).start()
            raise MemoryError
        return "fits"

    thread = threading.Thread(target=retry_on_oom, args=(other, print))
    thread.start()
    other_running.wait()
    assert (retry_on_oom(attempt, print), seen) == ("fits", ["attempt", "other done", "attempt"])
    thread.join()


def test_fewer_tasks_run_together_once_memory_has_run_out():
    running, failures, crowded = set(), [], threading.Barrier(4)

    def task(number):
        def attempt():
            running.add(number)
            try:
                if number < 4 and number not in failures:
                    crowded.wait()
                time.sleep(0.002)
                if len(running) > 2:
                    failures.append(number)
                    raise MemoryError
                return number
            finally:
                running.remove(number)

        return retry_on_oom(attempt, print)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(task, range(60))) == list(range(60))
    assert 1 <= len(failures) <= 6


@pytest.mark.parametrize("most_rows", [3000, 0])
def test_partitions_are_split_before_a_run_gives_up(project, monkeypatch, most_rows):
    apply = LogOp.apply

    def cramped(self, frame, state):
        if frame.rows > most_rows:
            raise MemoryError("std::bad_alloc: no room")
        return apply(self, frame, state)

    monkeypatch.setattr(LogOp, "apply", cramped)
    project.configure(
        validate={"on_failure": "quarantine", "expectations": [NOT_NULL]},
        transform=[{"op": "log", "columns": "y"}],
    ).add("a", x=[None, *range(10_000)], y=[0] * 10_001)
    if most_rows:
        assert "partitions were split" in json.dumps(project.run().warnings)
        assert project.column("x") == list(range(10_000))
    else:
        key = "rmm_maximum_pool_size" if project.executor.backend == "gpu" else "memory_limit"
        with pytest.raises(OutOfMemoryError, match=rf"\(no room\).*`cluster.{key}`"):
            project.run()
        assert not project.output.exists()


@pytest.mark.ops
def test_workers_that_were_started_elsewhere_get_stores_and_trade_partitions(tmp_path):
    steps = [CATEGORIFY, {"op": "sort", "by": ["c"]}]
    data = skewed(text=False)
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.register_plugin(StandInPlugin(StoreSettings(MIB // 4, MIB, prefetch_depth=MIB)))
        executor = Executor("cpu", client, part_size=200_000)
        result = run_steps(executor, steps, data, parts=8)
        assert executor.spill_usage()["host"]["bytes_out"] > 0
        install_worker_stores(client, None)
        assert not any(client.run(lambda: bool(spillable.current_store())).values())
    assert_tables_equal(result, run_steps(Executor("cpu"), steps, data))

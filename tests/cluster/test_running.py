"""Real clusters: a LocalCUDACluster on the GPU, and a LocalCluster on the CPU."""

import contextlib
import dataclasses
import importlib
import os
import sys
import time

import numpy as np
import psutil
import pytest

from spillflow.backend import Frame, get_backend
from spillflow.core.errors import ConfigError, InputError
from spillflow.engine import Executor, Table
from spillflow.engine.reduce import PartialResults
from spillflow.memory.spillable import make_spillable, take_usage, unspill
from spillflow.runtime.warm_up import warm_up
from tests.cluster.support import busy_project, running
from tests.project import CATEGORIFY, Project, cluster_for
from tests.servers import free_port
from tests.sinks.test_layout import write_by_key
from tests.support import assert_tables_equal, partitioned


def test_a_cluster_gives_what_one_cpu_process_gives(workers, tmp_path):
    spread = busy_project(tmp_path / "spread", workers).configure(source={"part_size": "50kB"})
    alone = busy_project(tmp_path / "alone", Executor("cpu"))
    rows = spread.run().rows
    assert rows == alone.run().rows
    assert 22 < rows.quarantined < rows.read
    assert len(spread.manifest()["files"]) > 12
    assert_tables_equal(spread.table(), alone.table(), 1e-12)


def test_each_folder_is_gathered_into_one_file_across_workers(workers, tmp_path):
    assert write_by_key(workers, tmp_path, ["a", "b", "c"] * 9000, 6) == dict.fromkeys("abc", 1)


def test_partitions_stay_on_the_workers_as_frames_of_their_backend(workers):
    table = partitioned({"x": range(100_000)}, 4).cached(workers, "")
    futures = [part.source.future for part in table.parts]
    kinds = workers.client.gather(workers.client.map(lambda f: unspill(f).backend.name, futures))
    assert set(kinds) == {workers.backend}
    if workers.backend == "gpu":
        # What tasks were still using is spilled by a background thread.
        spilled, deadline = 0, time.monotonic() + 30
        while spilled < 600_000 and time.monotonic() < deadline:
            spilled += workers.spill_usage().get("host", {}).get("bytes_in", 0)
        assert spilled >= 600_000


def test_partitions_make_a_dask_collection(executor):
    collection = partitioned({"x": range(10)}, 3).to_ddf(executor)
    assert (collection.npartitions, collection.x.sum().compute(scheduler="sync")) == (3, 45)
    assert ("dask_cudf" in type(collection).__module__) == (executor.backend == "gpu")


def test_a_worker_s_error_reaches_the_caller_as_it_is(workers, tmp_path):
    project = Project(tmp_path, workers).configure(transform=[{"op": "normalize", "columns": "x"}])
    project.add("a", x=[1.0, np.inf])
    with pytest.raises(InputError, match="`x` holds infinite"):
        project.run()


def test_everything_listens_on_loopback(workers):
    pids = [os.getpid(), *workers.client.run(os.getpid).values()]
    sockets = [each for pid in pids for each in psutil.Process(pid).net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_workers_never_import_prefect_or_great_expectations(workers, tmp_path):
    busy_project(tmp_path / "project", workers).run()

    def heavy():
        return sorted({"prefect", "great_expectations"} & sys.modules.keys())

    assert not any(workers.client.run(heavy).values())


def test_holding_a_result_imports_nothing_here(workers, tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("class Result: ...")
    monkeypatch.syspath_prepend(tmp_path)

    def make(_):
        sys.path.append(str(tmp_path))
        return importlib.import_module("slow_to_import").Result()

    held = workers.persist([workers.task("make", make)], "")
    name = workers.task("name", lambda _, result: type(result).__module__, *held)
    assert workers.compute([name], "") == ["slow_to_import"]
    assert "slow_to_import" not in sys.modules


def test_a_running_cluster_is_joined_by_address_unless_settings_conflict(workers):
    address = workers.client.scheduler.address
    with running(address=address) as joined:
        assert joined.backend == workers.backend
        assert partitioned({"x": [1, 2]}, 2).to_arrow(joined)["x"].to_pylist() == [1, 2]
    with (
        pytest.raises(ConfigError, match=r"gpus: Is 5, but the cluster at"),
        running(address=address, gpus=5),
    ):
        pass


def test_an_address_where_nothing_answers(monkeypatch):
    monkeypatch.setattr("spillflow.cluster.attach._CONNECT_SECONDS", 1)
    with (
        pytest.raises(ConfigError, match="No scheduler answers"),
        running(address=f"tcp://127.0.0.1:{free_port()}"),
    ):
        pass


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "resource"),
    [
        ({"rmm_pool_size": "512MB", "rmm_maximum_pool_size": 0.05}, "PoolMemoryResource"),
        ({"rmm_async": True, "rmm_maximum_pool_size": "1GB"}, "LimitingResourceAdaptor"),
        ({"rmm_managed_memory": True, "rmm_maximum_pool_size": "1GB"}, "ManagedMemoryResource"),
    ],
)
def test_each_allocator_runs_a_pipeline(tmp_path, settings, resource):
    def resources():
        import rmm

        chain = [rmm.mr.get_current_device_resource()]
        while hasattr(chain[-1], "get_upstream"):
            chain.append(chain[-1].get_upstream())
        return [type(each).__name__ for each in chain]

    with running(gpus=[0], **settings) as executor:
        project = Project(tmp_path, executor).configure(transform=[CATEGORIFY])
        project.add("a", c=["b", "a", "b"])
        assert (project.run().backend, project.column("c")) == ("gpu", [3, 4, 3])
        assert resource in next(iter(executor.client.run(resources).values()))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings", [{"spill": "dask"}, {"spill": "cudf"}, {"harvest_devices": [0]}], ids=str
)
def test_each_way_of_spilling_gives_the_same_rows(tmp_path, settings):
    alone = busy_project(tmp_path / "alone", Executor("cpu"))
    alone.run()
    with running(**cluster_for("gpu"), device_memory_limit="100kB", **settings) as executor:
        executor.cache_size = 10**9
        spilling = busy_project(tmp_path / "spilling", executor)
        spilling.configure(source={"part_size": "300kB"}).run()
    assert_tables_equal(spilling.table(), alone.table(), 1e-12)
    if settings.get("spill") == "cudf":  # by cuDF's own statistics
        assert spilling.manifest()["spill"]["host"]["bytes_in"] > 100_000
    assert ("peer" in spilling.manifest()["spill"]) == ("harvest_devices" in settings)


def fill_cudf_s_store():
    import rmm

    backend, used, handles, hoard = get_backend("gpu"), [], [], []
    for count in (4, 8):
        handles += [make_spillable(counting(backend, None)) for _ in range(count)]
        used.append(take_usage().get("host", {}).get("bytes_in", 0) // 8_000_000)
    with contextlib.suppress(MemoryError):
        while True:
            hoard.append(rmm.DeviceBuffer(size=6_000_000))
    for room in range(4):  # for none, one or two copies
        with contextlib.suppress(MemoryError):
            unspill(handles[room])
        hoard.pop()
    hoard.clear()
    return used, [unspill(handle)["x"].sum() for handle in handles]


@pytest.mark.gpu
def test_cudf_spills_only_past_the_limit_and_a_failed_fetch_loses_nothing():
    sizes = {"rmm_maximum_pool_size": "256MiB", "device_memory_limit": "60MB"}
    with running(gpus=1, spill="cudf", **sizes) as executor:
        (found,) = executor.client.run(fill_cudf_s_store).values()
    assert found == ([0, 6], [499_999_500_000] * 12)


def large_and_tiny_piece(backend):
    return PartialResults([counting(backend, None), Frame(backend, {"x": backend.arange(0, 3)})])


@pytest.mark.gpu
def test_what_cudf_has_spilled_is_not_fetched_to_be_spilled_again():
    sizes = {"rmm_maximum_pool_size": "256MiB", "device_memory_limit": "30MB"}
    with running(gpus=1, spill="cudf", **sizes) as executor:
        cuts = executor.persist([executor.task("cut", large_and_tiny_piece) for _ in range(12)], "")
        moved = executor.spill_usage()["host"]
        sums = [
            executor.task("sum", lambda _, c: [c[i]["x"].sum() for i in (0, 1)], c) for c in cuts
        ]
        assert executor.compute(sums, "") == [[499_999_500_000, 3]] * 12
    assert moved["bytes_in"] >= 9 * 8_000_000
    assert not moved.get("bytes_out")


@pytest.mark.gpu
def test_a_failed_allocation_spills(tmp_path):
    """The store may hold the whole pool, so only RMM's callback can make room."""
    sizes = {"rmm_maximum_pool_size": "256MiB", "device_memory_limit": "256MiB"}
    with running(gpus=1, pre_eviction=False, **sizes) as executor:
        executor.cache_size = 10**10
        table = partitioned({"x": np.arange(1_000_000)}, 1)
        table = Table(table.schema, [dataclasses.replace(table.parts[0], source=counting)] * 80)
        totals = table.cached(executor, "").map(executor, "sum", lambda f: f["x"].sum(), ["x"])
        assert executor.compute(totals, "") == [499_999_500_000] * 80
        assert executor.spill_usage()["host"]["peak_bytes"] > 300e6


def counting(backend, _):
    return Frame(backend, {"x": backend.arange(0, 1_000_000)})


def test_the_warm_up_runs_on_a_worker(workers):
    assert set(workers.client.run(warm_up, workers.backend).values()) == {9}

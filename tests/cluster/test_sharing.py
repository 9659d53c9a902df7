"""Several workers on one GPU."""

import os
import types

import pytest

from spillflow.cluster import attach
from spillflow.cluster.provision import provision_cluster
from spillflow.cluster.spec import estimate_cluster, size_cluster
from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.engine import Executor
from tests.cluster.support import busy_project, running
from tests.support import assert_tables_equal

GIB = 2**30


@pytest.mark.parametrize(
    "settings", [{}, {"rmm_async": True}, {"rmm_pool_size": 0.95}, {"rmm_maximum_pool_size": 0.5}]
)
def test_workers_together_stay_within_the_gpu_and_the_host(three_gpus, settings):
    alone = size_cluster(ClusterConfig(**settings), three_gpus[:2])
    spec = size_cluster(ClusterConfig(workers_per_gpu=3, **settings), three_gpus[:2])
    budget = spec.budget
    assert (spec.workers, spec.remark) == (6, "2 x Stand-in, 3 workers on each")
    assert budget.device_limit < budget.maximum_pool_size <= three_gpus[0].free / 3
    assert (budget.pool_size or 0) <= budget.maximum_pool_size
    assert budget.maximum_pool_size % 256 == 0
    shared = spec.store.device_limit, spec.store.host_limit, budget.host_limit
    whole = alone.store.device_limit, alone.store.host_limit, alone.budget.host_limit
    assert [3 * size for size in shared] == pytest.approx(whole, rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers_per_gpu": 2, "rmm_pool_size": "50GiB"}, r"is 40\.00 GiB.*each of the 2 workers"),
        ({"workers_per_gpu": 100}, "workers_per_gpu: Leaves each worker 819"),
    ],
)
def test_shares_that_cannot_be_met(three_gpus, settings, message):
    with pytest.raises(ConfigError, match=message):
        estimate_cluster(ClusterConfig(**settings))


@pytest.mark.usefixtures("dask_cuda", "three_gpus")
def test_each_gpu_gets_its_workers_and_is_locked_once():
    config = ClusterConfig(gpus=[2, 0], workers_per_gpu=2, harvest_devices=[1])
    with provision_cluster(config, 0, print) as provided:
        specs = provided.target.worker_spec.values()
        seen = sorted(spec["options"]["env"]["CUDA_VISIBLE_DEVICES"] for spec in specs)
        assert seen == ["0,2,1", "0,2,1", "2,0,1", "2,0,1"]
        assert provided.target.options["rmm_maximum_pool_size"] == 27 * GIB
        with provision_cluster(ClusterConfig(gpus=1), 0, print) as spare:
            assert [gpu.index for gpu in spare.claim.gpus] == [1]
            assert len(spare.target.worker_spec) == 1
        with (
            pytest.raises(SpillflowError, match="waiting for a GPU"),
            provision_cluster(ClusterConfig(gpus=[2], workers_per_gpu=2), 0, print),
        ):
            pass


def two_workers(limit=None, cap=None):
    gpu = {"uuid": "GPU-0abc", "name": "Stand-in", "total": 80 * GIB, "limit": limit, "cap": cap}
    worker = {"version": attach.__version__, "threads": 2, "host_limit": GIB, "gpu": gpu}
    return types.SimpleNamespace(
        nthreads=lambda: {"a": 2, "b": 2},
        run=lambda _: {"a": worker, "b": worker},
        get_metadata=lambda _, default: default,
    )


@pytest.mark.parametrize("limit", [None, 2 * GIB, 64 * GIB])
def test_a_running_cluster_s_capped_pool_holds_the_store_and_the_tasks(limit):
    spec = attach.inspect_cluster(two_workers(limit, cap=4 * GIB), "there", ClusterConfig())
    assert spec.store.device_limit + 2 * 2 * spec.budget.part_size < 4 * GIB


def test_a_running_cluster_s_gpus_are_counted_and_not_its_workers():
    client = two_workers()
    spec = attach.inspect_cluster(client, "there", ClusterConfig(gpus=1, workers_per_gpu=2))
    assert (spec.workers, spec.remark) == (2, "1 x Stand-in at there")
    assert 2 * spec.store.device_limit < 40 * GIB
    for key, value, has in (("gpus", 2, 1), ("workers_per_gpu", 3, 2)):
        with pytest.raises(ConfigError, match=f"{key}: Is {value}, but .* has {has}"):
            attach.inspect_cluster(client, "there", ClusterConfig(**{key: value}))


@pytest.mark.gpu
@pytest.mark.parametrize("limit", [None, "100kB"])
def test_two_workers_on_one_gpu_give_what_the_cpu_gives(tmp_path, limit):
    alone = busy_project(tmp_path / "alone", Executor("cpu"))
    alone.run()
    sizes = {"rmm_maximum_pool_size": "2GB", "device_memory_limit": limit}
    with running(gpus=1, workers_per_gpu=2, **sizes) as executor:
        executor.cache_size = 10**9
        shared = busy_project(tmp_path / "shared", executor)
        shared.configure(source={"part_size": "50kB"}).run()
        devices = executor.client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
        tasks = executor.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert (len(devices), len(set(devices.values()))) == (2, 1)
    assert all(tasks.values())
    assert_tables_equal(shared.table(), alone.table(), 1e-12)

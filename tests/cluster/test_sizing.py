import dataclasses
import threading

import msgpack
import pytest
from pydantic import TypeAdapter

from spillflow.cluster import devices
from spillflow.cluster.devices import resolve_gpu_request
from spillflow.cluster.reservation import reserve_gpus
from spillflow.cluster.spec import ClusterSpec, estimate_cluster, size_cluster
from spillflow.cluster.start import start_cluster
from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.memory.budget import gpu_budget

GIB = 2**30


def claim(gpus, timeout=0, say=print):
    return reserve_gpus(resolve_gpu_request(ClusterConfig(gpus=gpus)), timeout, say)


@pytest.mark.parametrize(
    ("visible", "gpus", "expected"),
    [
        (None, "auto", [0, 1, 2]),
        (None, 2, [0, 1]),
        (None, ["GPU-2abc", 0], [2, 0]),
        ("2,1", "auto", [2, 1]),
        ("2,1", [1], [1]),
        ("GPU-1,7,0", "auto", [1]),
        ("", "auto", []),
        (None, 0, []),
    ],
)
def test_device_choice_respects_cuda_visible_devices(
    three_gpus, monkeypatch, visible, gpus, expected
):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with claim(gpus) as held:
        assert [gpu.index for gpu in held.gpus] == expected


@pytest.mark.parametrize(
    ("gpus", "message"),
    [(2, "has 1 GPUs under CUDA_VISIBLE_DEVICES. Set it to at most 1"), ([1], "no device 1 among")],
)
def test_gpus_that_are_not_there_are_an_error(three_gpus, monkeypatch, gpus, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    with pytest.raises(ConfigError, match=message):
        estimate_cluster(ClusterConfig(gpus=gpus))


def test_auto_says_why_it_takes_the_cpu(monkeypatch):
    monkeypatch.setattr(devices, "installed_gpus", list)
    assert estimate_cluster(ClusterConfig()).describe().startswith("CPU (no GPU was found")


def test_a_gpu_without_rapids_is_no_silent_fallback(three_gpus, monkeypatch):
    monkeypatch.setattr(devices, "has_rapids", lambda: False)
    with pytest.raises(ConfigError, match=r"cuDF and dask-cuda are not installed.*extra"):
        estimate_cluster(ClusterConfig())


@pytest.mark.parametrize("free", [3 * GIB, 15 * GIB, 140 * GIB])
@pytest.mark.parametrize(("spill", "staying"), [("tiered", 0.666), ("dask", 1)])
def test_defaults_follow_free_memory_and_leave_room_for_tasks(free, spill, staying):
    budget = gpu_budget(ClusterConfig(spill=spill), 1, 16, 64 * GIB, free)
    assert budget.cache_size < budget.device_limit < budget.pool_size < free
    assert staying * budget.device_limit + 4 * budget.threads * budget.part_size <= 0.9 * free


def test_a_capped_pool_scales_everything_down():
    budget = gpu_budget(ClusterConfig(rmm_maximum_pool_size="8GiB"), 1, 16, 64 * GIB, 80 * GIB)
    assert budget.pool_size == budget.maximum_pool_size == 8 * GIB
    assert 0.666 * budget.device_limit + 4 * budget.threads * budget.part_size <= 8 * GIB


@pytest.mark.parametrize(
    "settings",
    [
        {"rmm_pool_size": "100GiB"},
        {"rmm_pool_size": 0.5, "rmm_maximum_pool_size": 0.4},
        {"device_memory_limit": "9GiB", "rmm_maximum_pool_size": "8GiB"},
        {"memory_limit": "1PB"},
    ],
)
def test_more_memory_than_there_is(three_gpus, settings):
    with pytest.raises(ConfigError, match=rf"cluster\.{next(iter(settings))}: Asks for"):
        estimate_cluster(ClusterConfig(**settings))


@pytest.mark.usefixtures("dask_cuda")
def test_settings_reach_dask_cuda(three_gpus, tmp_path):
    config = ClusterConfig(
        rmm_pool_size=0.5,
        device_memory_limit="20GiB",
        protocol="ucx",
        enable_nvlink=True,
        enable_infiniband=True,
        spill_directory=str(tmp_path / "spill"),
    )
    with start_cluster(config, size_cluster(config, three_gpus[1:]), three_gpus[1:]) as given:
        expected = {
            "rmm_pool_size": 30 * GIB,
            "device_memory_limit": 20 * GIB,
            "protocol": "ucx",
            "enable_nvlink": True,
            "enable_infiniband": True,
            "local_directory": str(tmp_path / "spill"),
            "host": "127.0.0.1",
        }
        assert {key: given.options[key] for key in expected} == expected
        assert (given.cuda_visible_devices, len(given.worker_spec)) == ([1, 2], 2)


@pytest.mark.usefixtures("dask_cuda")
@pytest.mark.parametrize(
    ("settings", "is_async", "reserved"),
    [
        ({}, True, 48 * GIB),
        ({"rmm_async": True}, True, None),
        ({"rmm_async": False}, False, 48 * GIB),
        ({"rmm_pool_size": "1GiB"}, False, GIB),
        ({"rmm_maximum_pool_size": "2GiB"}, False, 2 * GIB),
        ({"rmm_managed_memory": True}, False, 48 * GIB),
        ({"workers_per_gpu": 2}, False, 24 * GIB),
        ({"protocol": "ucx"}, False, 48 * GIB),
        ({"harvest_devices": [2]}, False, 48 * GIB),
    ],
)
def test_cuda_s_allocator_is_the_default_unless_a_setting_needs_the_pool(
    three_gpus, settings, is_async, reserved
):
    config, gpus = ClusterConfig(**settings), three_gpus[:1]
    with start_cluster(config, size_cluster(config, gpus), gpus) as given:
        pool = given.worker_spec[0]["options"]["plugins"][-1]
        assert (given.options["rmm_async"], pool.initial_pool_size) == (is_async, reserved)
        assert given.options["rmm_pool_size"] == (None if is_async else reserved)


def test_runs_take_different_gpus_and_time_out_when_too_few_are_left(three_gpus):
    with claim(2) as first:
        with pytest.raises(SpillflowError, match=r"waiting for a GPU that process \d+"), claim(2):
            pass
        with claim(1) as second:
            assert [gpu.index for gpu in [*first.gpus, *second.gpus]] == [0, 1, 2]


def test_a_run_queues_until_the_gpus_are_free(three_gpus):
    waiting, got = threading.Event(), []

    def second():
        with claim(3, timeout=60, say=lambda _: waiting.set()) as held:
            got.append(len(held.gpus))

    with claim(1):
        thread = threading.Thread(target=second)
        thread.start()
        assert waiting.wait(60)
        assert not got
    thread.join()
    assert got == [3]


def test_a_run_is_sent_to_the_warm_cluster_that_holds_its_gpus(three_gpus):
    with claim(2) as warm:
        warm.advertise("tcp://127.0.0.1:1")
        with claim("auto") as everything, claim(1) as spare:
            assert (everything.address, spare.address) == ("tcp://127.0.0.1:1", None)
    with claim("auto") as later:
        assert (later.address, len(later.gpus)) == (None, 3)


def test_a_gpu_cluster_s_spec_survives_the_scheduler_s_metadata(three_gpus):
    config = ClusterConfig(harvest_devices=[2], host_spill_limit="1GiB", prefetch_depth=0)
    spec = size_cluster(config, three_gpus[:1])
    assert (spec.store.lenders, spec.store.host_limit) == (("GPU-2abc",), GIB)
    sent = msgpack.loads(msgpack.dumps(dataclasses.asdict(spec)))
    assert TypeAdapter(ClusterSpec).validate_python(sent) == spec

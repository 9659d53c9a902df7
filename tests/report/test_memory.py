"""Memory samples, and the charts that are drawn from them."""

import itertools
import threading

import numpy as np
import pytest
from distributed import Client

from spillflow.engine import Executor
from spillflow.report import charts, memory

GIB = 2**30


def test_a_long_run_keeps_few_samples_and_its_peak():
    ticks = itertools.count()
    sampler = memory.Sampler(lambda: {"used": 99 if next(ticks) == 7 else 1})
    for _ in range(5000):
        sampler.take()
    assert len(sampler.samples) < 600
    assert max(usage["used"] for _, usage in sampler.samples) == 99


def test_a_workers_spill_shows_and_sampling_ends():
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with Client(dashboard_address=None, **options) as client:
        watch = memory.MemoryMonitor(Executor("cpu", client))
        held = client.submit(np.random.default_rng(0).bytes, 2**20)
        held.result()
        client.run(lambda dask_worker: dask_worker.data.evict())
        (samples,) = watch.stop()
    assert samples[0][1][memory.DISK_SPILL] == 0
    assert samples[-1][1][memory.DISK_SPILL] >= 2**20
    assert "spillflow-memory" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.gpu
def test_each_tier_of_the_gpu_store_is_read(tmp_path):
    import cupy
    from dask_cuda.device_host_file import DeviceHostFile

    store = DeviceHostFile(str(tmp_path), device_memory_limit=3 * 2**19, memory_limit=3 * 2**19)
    for key in "abc":
        store[key] = cupy.random.random(2**17)
    usage = memory.store_usage(store)
    for tier in (memory.GPU_DATA, memory.HOST_SPILL, memory.DISK_SPILL):
        assert usage[tier] == pytest.approx(2**20, rel=0.1)


def test_workers_are_added_up_on_one_clock():
    def usage(gpu, spill):
        return {memory.GPU_DATA: gpu * GIB, memory.HOST_SPILL: spill * GIB}

    first = [(0, usage(0, 0)), (5, usage(6, 0)), (10, usage(0, 1))]
    second = [(0, usage(0, 0)), (10, usage(4, 2))]
    gpu, host = charts.memory_panels([first, second], 10)
    assert gpu.lines == [(memory.GPU_DATA, "8 GiB", "0.00,100.00 50.00,0.00 100.00,50.00")]
    assert [tick.label for tick in gpu.ticks] == ["0", "2 GiB", "4 GiB", "6 GiB", "8 GiB"]
    assert host.lines[0].peak == "3 GiB"


@pytest.mark.parametrize(("seconds", "last"), [(0.01, "0.01 s"), (5.3, "5 s"), (4000, "60 min")])
def test_time_axes_have_round_marks(seconds, last):
    assert charts.time_ticks(seconds)[-1].label == last

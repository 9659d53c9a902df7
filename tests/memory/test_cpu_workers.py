"""The store of a CPU worker, whose memory is too small for the fitted state."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spillflow.config.cluster import ClusterConfig
from spillflow.engine import Executor, reduce
from spillflow.memory import spillable
from spillflow.memory.budget import cpu_budget, cpu_store_settings
from spillflow.memory.host import HostDriver
from spillflow.memory.spillable import take_usage
from spillflow.memory.store import TieredStore
from spillflow.memory.worker_data import WorkerData
from tests.support import assert_tables_equal, fit_steps, partitioned, run_steps

MIB = 2**20


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setattr(Executor, "_local_scheduler", "sync")

    def make(limit, shard_size=MIB):
        settings = cpu_store_settings(ClusterConfig(), cpu_budget(ClusterConfig(), 1, 1, 2**30))
        small = dataclasses.replace(settings, device_limit=limit, shard_size=shard_size)
        spillable.install_store(TieredStore(HostDriver(), small, str(tmp_path)))
        return spillable.current_store()

    yield make
    spillable.install_store(None)


@pytest.mark.parametrize("limit", [10**8, 10**9, 4 * 10**9, 10**11])
@pytest.mark.parametrize("cores", [1, 8, 64])
def test_tasks_and_held_data_stay_under_the_limit_at_which_dask_pauses(limit, cores):
    budget = cpu_budget(ClusterConfig(), 1, cores, limit)
    held = cpu_store_settings(ClusterConfig(), budget).device_limit
    assert budget.cache_size <= held
    assert held + 4 * budget.threads * budget.part_size <= 0.7 * limit
    assert budget.threads == 1 or limit / budget.threads > 256 * MIB
    assert budget.threads == cores or limit / cores < 512 * MIB


def test_other_spill_settings_leave_the_spilling_to_dask():
    config = ClusterConfig(spill="dask")
    assert cpu_store_settings(config, cpu_budget(config, 1, 1, 2**30)) is None


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("shard_size", [MIB // 8, MIB])
def test_vocabularies_that_do_not_fit_together_are_applied_one_at_a_time(
    install, tmp_path, monkeypatch, text, shard_size
):
    monkeypatch.setattr(reduce, "_MOST_FINISHING_TASKS", 5 if text else 128)
    rng = np.random.default_rng(0)
    columns = {f"c{i}": pa.array(rng.integers(0, 10**5, 20_000)) for i in range(12)}
    data = pa.table({n: c.cast(pa.string()) if text else c for n, c in columns.items()})
    steps, executor = [{"op": "categorify", "columns": ["c*"]}], Executor("cpu")
    expected = run_steps(executor, steps, data)
    install(MIB, shard_size)
    fitted = fit_steps(executor, steps, data, parts=3)
    fitted.save(tmp_path / "state")
    for each in (fitted, fitted.loaded(tmp_path / "state")):
        take_usage()
        assert_tables_equal(each.transform(partitioned(data, 3)).to_arrow(executor), expected)
        usage = take_usage()
        # The vocabularies come to more than 3 MiB.
        assert usage["disk"]["bytes_out"] > 3 * MIB
        assert usage["host"]["peak_bytes"] < 2 * MIB


def test_room_for_indexes_is_limited_and_comes_back(install):
    class Owner:
        pass

    store, first, second = install(4 * MIB), Owner(), Owner()
    assert spillable.reserve(first, 2 * MIB)
    assert not spillable.reserve(second, MIB)
    del first
    assert spillable.reserve(second, MIB)
    assert store.device_used == MIB


@pytest.mark.parametrize("value", [np.arange(50_000), pd.Series(range(50_000), dtype=object)])
def test_dask_spills_through_the_store_and_never_sees_a_handle(install, value):
    store, own = install(8 * MIB), {}
    data = WorkerData(own)
    with spillable.pin_scope():
        data.update(large=spillable.make_spillable(value), small=spillable.make_spillable(1))
    assert (own, len(data)) == ({"small": 1}, 2)
    assert data.evict() > 0
    assert (store.device_used, data.evict()) == (0, -1)
    assert data.spilled_total.disk > 0
    assert list(spillable.unspill(data["large"])) == list(value)
    del data["large"]
    store.sweep()
    assert (list(data), data.spilled_total.disk) == (["small"], 0)

"""The host tier gives way before Dask would pause its worker."""

import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

from spillflow.memory import tiers
from spillflow.memory.settings import StoreSettings
from spillflow.memory.spillable import current_store, make_spillable, pin_scope, unspill
from tests.memory.stand_in import StandInPlugin

MIB = 2**20


def add(value, size):
    with pin_scope():
        return make_spillable(np.full(size, value, np.uint8))


def test_it_stops_growing_and_shrinks_as_the_process_needs(make_store, monkeypatch):
    monkeypatch.setattr(tiers, "_SLAB", MIB)
    store, others = make_store(device_limit=1, process_limit=20 * MIB), [8 * MIB]
    arena = store.placement.host.arena
    monkeypatch.setattr(tiers, "process_memory", lambda: others[0] + arena.size)
    handles = [add(i, MIB) for i in range(10)]
    store.make_room(2**40)
    assert store.placement.used() == {"peer": 0, "host": 6 * MIB, "disk": 4 * MIB}
    others[0] = 13 * MIB
    store.placement.shrink_host()
    assert (arena.size, store.placement.used()["disk"]) == (2 * MIB, 8 * MIB)
    assert [set(unspill(handle)) for handle in handles] == [{i} for i in range(10)]


def spill_much(dask_worker):
    dask_worker.kept = [add(i, 16 * MIB) for i in range(64)]
    return current_store().placement.used()


@pytest.mark.ops
def test_spilling_within_the_limit_pauses_no_worker(tmp_path):
    options = {"memory_limit": 1024 * MIB, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        LocalCluster(n_workers=1, local_directory=str(tmp_path), **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        settings = StoreSettings(MIB, 1024 * MIB, process_limit=1024 * MIB)
        client.register_plugin(StandInPlugin(settings))
        (used,) = client.run(spill_much).values()
        time.sleep(0.5)  # Dask looks ten times a second
        (status,) = client.run(lambda dask_worker: dask_worker.status.name).values()
    assert status == "running"
    assert used["host"] > 0
    assert used["disk"] > 0

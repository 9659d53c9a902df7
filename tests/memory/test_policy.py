"""Which object goes where, and when. Background steps are taken by hand."""

import numpy as np
import pyarrow as pa
import pytest

from spillflow.backend import get_backend
from spillflow.memory.spillable import make_spillable, pin_scope, unspill

MIB = 2**20


def add(count, size=MIB):
    handles = []
    for i in range(count):
        with pin_scope():
            handles.append(make_spillable(np.full(size, i, np.uint8)))
    return handles


def places(handles):
    return [
        "+".join(["device"] * (h.entry.value is not None) + sorted(h.entry.blocks)) for h in handles
    ]


def assert_intact(handles):
    assert [set(np.unique(unspill(handle))) for handle in handles] == [
        {i} for i in range(len(handles))
    ]


def moved(store):
    return {tier: counts["bytes_in"] // MIB for tier, counts in store.metrics.take().items()}


def test_the_oldest_go_furthest_down(make_store):
    make_store(device_limit=2 * MIB, host_limit=2 * MIB)
    handles = add(6)
    assert places(handles) == ["disk", "disk", "host", "host", "device", "device"]
    assert_intact(handles)


def test_what_a_task_uses_or_will_use_stays(make_store):
    store = make_store(device_limit=3 * MIB)
    handles = add(3)
    store.hint_upcoming([handles[1].entry])
    with pin_scope():
        unspill(handles[0])
        unspill(handles[2])
    with pin_scope():
        unspill(handles[0])
        more = add(2)
    assert places([*handles, *more]) == ["device", "device", "host", "host", "device"]


def test_lenders_with_the_best_link_take_turns_and_keep_their_reserve(make_store):
    store = make_store(
        device_limit=1,
        lenders=("far", "a", "b", "busy"),
        harvest_limit=2 * MIB,
        harvest_reserve=MIB,
    )
    store.placement._ranks[store.placement.peers[0]] = 1
    store.driver.free["busy"] = 2 * MIB  # lending a slab would take it under the reserve
    handles = add(8)
    lenders = [next(iter(handle.entry.blocks.values())).tier.lender for handle in handles[:7]]
    assert lenders[:2] == ["a", "b"]
    assert (sorted(lenders[:4]), lenders[4:]) == (["a", "a", "b", "b"], ["far", "far", None])
    assert_intact(handles)


@pytest.mark.parametrize("write_back", [True, False])
def test_a_lender_under_its_reserve_gets_everything_back(
    make_store, backend, lender, monkeypatch, write_back
):
    store = make_store(
        backend.name, 1, lenders=(lender,), harvest_reserve=MIB, write_back=write_back
    )
    with pin_scope():
        handles = [make_spillable(backend.frame(_counting(i))) for i in range(3)]
    store.make_room(2**40)
    for step in store.steps():
        step()
    assert places(handles) == ["host+peer" if write_back else "peer"] * 3
    store.metrics.take()
    monkeypatch.setattr(store.driver, "lender_free", lambda _: 0)
    store.reclaim()
    assert places(handles) == ["host"] * 3
    assert moved(store).get("host", 0) == (0 if write_back else 3)
    assert not store.placement.peers[0].arena._slabs
    assert [unspill(handle)["x"].min_max()[0] for handle in handles] == [0, 1, 2]


def _counting(start, size=MIB):
    return pa.table({"x": np.arange(start, start + size // 8)})


@pytest.mark.parametrize(("enabled", "held"), [(True, 8), (False, 10)])
def test_pre_eviction_keeps_headroom(make_store, enabled, held):
    store = make_store(device_limit=10 * MIB, pre_eviction=enabled)
    handles = add(10)
    for step in store.steps():
        step()
    assert places(handles).count("device") == held


@pytest.mark.parametrize(("enabled", "tiers"), [(True, {"peer", "host"}), (False, {"peer"})])
def test_parallel_fetch_uses_both_copies(make_store, backend, lender, enabled, tiers):
    store = make_store(backend.name, 1, lenders=(lender,), parallel_fetch=enabled)
    table = _counting(0, 8 * MIB)
    with pin_scope():
        handle = make_spillable(backend.frame(table))
    store.make_room(2**40)
    store.write_back()
    store.metrics.take()
    assert unspill(handle).to_arrow().equals(table)
    assert {tier for tier, counts in store.metrics.take().items() if counts["bytes_out"]} == tiers


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"prefetch_depth": 0}, ["host"] * 5),
        (
            {"prefetch_depth": 2 * MIB, "multi_path_prefetch": False},
            ["device+host"] * 2 + ["host"] * 3,
        ),
        ({"prefetch_depth": 2 * MIB}, ["device+host"] * 2 + ["host+peer"] * 2 + ["host"]),
    ],
)
def test_prefetch_goes_as_deep_as_it_is_told(make_store, settings, expected):
    store = make_store(device_limit=8 * MIB, lenders=("a",), harvest_reserve=1, **settings)
    store.driver.free["a"] = 0
    handles = add(5)
    store.make_room(2**40)
    del store.driver.free["a"]
    store.hint_upcoming([handle.entry for handle in handles])
    for step in store.steps():
        step()
    assert places(handles) == expected
    assert_intact(handles)


@pytest.mark.parametrize(("enabled", "transfers"), [(True, 1), (False, 50)])
def test_small_buffers_travel_as_one(make_store, monkeypatch, enabled, transfers):
    store, backend, seen = make_store(large_transfers=enabled), get_backend("cpu"), []
    columns = {str(i): backend.arange(i, 1000) for i in range(50)}
    monkeypatch.setattr(store.driver, "copy", lambda by_path: seen.extend(by_path[None]))
    with pin_scope():
        handle = make_spillable(backend.frame(_counting(0, 8000)).select([]).assign(columns))
    store.make_room(1)
    assert (places([handle]), len(seen)) == (["host"], transfers)

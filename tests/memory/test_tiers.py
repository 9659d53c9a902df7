"""One contract for every tier, on the stand-in and on the GPU."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from spillflow.backend.rows import positions
from spillflow.cluster.devices import visible_gpus
from spillflow.memory.arena import PAGE, Arena
from spillflow.memory.spillable import make_spillable, pin_scope, unspill
from spillflow.memory.tiers import SpillDiskFullError
from tests.memory.support import ROWS, spilled, varied
from tests.support import assert_tables_equal

MIB = 2**20


@pytest.fixture(params=["peer", "host", "pageable host", "disk"])
def store(request, make_store, backend_name, lender):
    """A store that spills all that it can, to that tier."""
    settings = {
        "peer": {"lenders": (lender,), "harvest_limit": 64 * MIB, "write_back": False},
        "host": {},
        "pageable host": {"large_transfers": False},
        "disk": {"host_limit": 0},
    }[request.param]
    made = make_store(backend_name, device_limit=1, **settings)
    made.tier = request.param.split()[-1]
    return made


@pytest.mark.parametrize("native", [False, True], ids=["frame", "native"])
def test_a_frame_comes_back_the_same(store, backend, native):
    table = varied()
    frame = backend.frame(table)
    handle = spilled(store, backend.to_native(frame) if native else frame)
    assert (handle.entry.value, list(handle.entry.blocks)) == (None, [store.tier])
    for _ in range(2):
        back = unspill(handle)
        assert_tables_equal(
            (backend.from_native(back, table.schema) if native else back).to_arrow(), table
        )
        store.make_room(2**40)
    usage = store.metrics.take()[store.tier]
    assert usage["bytes_out"] == 2 * usage["bytes_in"], "an unchanged copy is written only once"


def test_pieces_of_a_frame_come_back_the_same(store, backend):
    table = varied()
    pieces = backend.pieces(backend.frame(table), positions(backend, ROWS), [0, ROWS // 2, ROWS])
    handles = [spilled(store, piece) for piece in pieces]
    assert [handle.entry.value for handle in handles] == [None, None]
    assert_tables_equal(backend.concat(list(map(unspill, handles))).to_arrow(), table)


def test_an_array_larger_than_any_buffer_on_the_way_comes_back_the_same(store, backend_name):
    arrays = pytest.importorskip("cupy") if backend_name == "gpu" else np
    values = arrays.arange(5_000_000, dtype="float64").reshape(-1, 100)
    handle = spilled(store, values)
    assert handle.entry.value is None
    assert bool((unspill(handle) == values).all())


def test_many_small_columns_come_back_the_same(store, backend):
    table = pa.table({f"c{i}": np.arange(30_001) + i for i in range(100)})
    assert unspill(spilled(store, backend.frame(table))).to_arrow().equals(table)


def test_forgetting_frees_the_space(store, backend):
    handle = spilled(store, backend.frame(varied()))
    assert store.placement.used()[store.tier] > 0
    del handle
    store.sweep()
    assert (store.device_used, sum(store.placement.used().values())) == (0, 0)


def test_threads_and_background_work_lose_nothing(store, backend):
    store.start()

    def churn(seed):
        backend.synchronize()
        rng, held = random.Random(seed), {}
        for _ in range(40):
            start = rng.randrange(10**6)
            with pin_scope():
                held[start] = make_spillable(
                    backend.frame(pa.table({"x": np.arange(start, start + 30_000)}))
                )
                start = rng.choice(list(held))
                assert unspill(held[start])["x"].min_max() == (start, start + 29_999)
                if rng.random() < 0.5:
                    del held[start]
        return len(held)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(churn, range(4)))
    assert store.metrics.take()[store.tier]["bytes_out"] > 0


@pytest.mark.parametrize("how", ["limit", "disk"])
def test_a_full_disk_is_named_and_loses_nothing(make_store, backend, tmp_path, how):
    store = make_store(
        backend.name, device_limit=MIB, host_limit=0, disk_limit=PAGE if how == "limit" else None
    )
    if how == "disk":
        with open("/dev/full", "wb") as full:
            os.dup2(full.fileno(), store.placement.disk._file)
    with pin_scope():
        first = make_spillable(backend.frame(pa.table({"x": np.arange(100_000)})))
    with (
        pytest.raises(SpillDiskFullError, match=rf"{tmp_path} is full .*`cluster.spill_directory`"),
        pin_scope(),
    ):
        make_spillable(backend.frame(pa.table({"x": np.arange(100_000)})))
    assert unspill(first)["x"].sum() == 4_999_950_000


def test_spill_files_have_no_name_that_a_crash_could_leave(make_store, tmp_path):
    store = make_store(device_limit=1, host_limit=0)
    handle = spilled(store, np.arange(100_000))
    assert os.fstat(store.placement.disk._file).st_size >= 800_000
    assert not list(tmp_path.iterdir())
    del handle
    store.sweep()
    assert os.fstat(store.placement.disk._file).st_size == 0


def test_an_arena_never_hands_out_a_byte_twice_or_crosses_a_slab():
    rng, slabs, size = random.Random(0), iter(range(8)), 16 * PAGE
    arena, blocks = Arena(size, 8 * size, lambda n: (next(slabs) * n, None)), []
    for _ in range(500):
        wanted = rng.randrange(1, 30) * PAGE
        spans = arena.allocate(wanted)
        assert (spans is None) == (sum(s.size for b in blocks for s in b) + wanted > arena.limit)
        blocks.append(spans) if spans else arena.free(blocks.pop(rng.randrange(len(blocks))))
        pages = [p for b in blocks for s in b for p in range(s.address, s.address + s.size, PAGE)]
        assert len(pages) == len(set(pages)) == arena.used // PAGE
        assert all(s.address // size == (s.address + s.size - 1) // size for s in spans or ())


@pytest.mark.gpu
@pytest.mark.parametrize("write_back", [True, False])
def test_a_second_gpu_lends_and_gets_its_memory_back(make_store, monkeypatch, write_back):
    if len(visible_gpus()) < 2:
        pytest.skip("needs two GPUs")
    from spillflow.backend import get_backend

    other, table = visible_gpus()[1].uuid, varied()
    store = make_store("gpu", 1, lenders=(other,), harvest_reserve=MIB, write_back=write_back)
    handle = spilled(store, get_backend("gpu").frame(table))
    lent = store.driver.lender_free(other)
    assert_tables_equal(unspill(handle).to_arrow(), table)
    store.make_room(2**40)
    with monkeypatch.context() as patch:
        patch.setattr(store.driver, "lender_free", lambda _: 0)
        store.reclaim()
    assert store.driver.lender_free(other) > lent
    assert_tables_equal(unspill(handle).to_arrow(), table)

"""Sending what a GPU's store holds to another worker, through Dask's own messages."""

import gc
import threading

import pyarrow as pa
import pytest
from distributed.protocol import dumps, loads, to_serialize

from spillflow.backend import get_backend
from spillflow.backend.rows import positions
from spillflow.engine.reduce import PartialResults
from spillflow.memory import spillable
from spillflow.memory.pressure import retry_on_oom
from spillflow.memory.spillable import SpillableHandle, make_spillable, pin_scope, unspill
from tests.memory.support import spilled, varied
from tests.support import assert_tables_equal

TCP, UCX = ("dask", "pickle"), ("cuda", "dask", "pickle")
MIB = 2**20


def message(value, serializers):
    return dumps({"data": to_serialize(value)}, serializers, "raise", frame_split_size=100_000)


def received(frames):
    """The host's frames arrive as copies, and the sender's memory is then free for other use."""
    return loads([bytearray(f) if isinstance(f, memoryview) else f for f in frames])["data"]


@pytest.mark.parametrize("serializers", [TCP, UCX], ids=["tcp", "ucx"])
@pytest.mark.parametrize("host_limit", [0, 64 * MIB])
def test_frames_pieces_and_bundles_arrive_whole(make_store, backend, serializers, host_limit):
    store, table = make_store(backend.name, device_limit=1, host_limit=host_limit), varied()
    frame = backend.frame(table)
    order = positions(backend, len(table))
    with pin_scope():
        pieces = PartialResults([*backend.pieces(frame, order, [0, 0, 5, len(table)]), 7])
        bundle = make_spillable(pieces)
    native = spilled(store, backend.to_native(frame))
    bundle, native = (received(message(each, serializers)) for each in (bundle, native))
    assert isinstance(native, SpillableHandle)
    assert_tables_equal(backend.from_native(unspill(native), table.schema).to_arrow(), table)
    *frames, number = (unspill(bundle)[i] for i in range(4))
    assert_tables_equal(backend.concat(frames).to_arrow(), table)
    assert number == 7


@pytest.mark.parametrize("serializers", [TCP, UCX], ids=["tcp", "ucx"])
def test_a_transfer_waits_for_the_memory_that_tasks_have_taken(
    make_store, backend, serializers, monkeypatch
):
    store = make_store(backend.name)
    with pin_scope():
        handle = make_spillable(backend.frame(varied()))
    allocate, running, refused = store.driver.allocate, threading.Event(), threading.Event()

    def allocate_unless_running(size):
        if running.is_set():
            refused.set()
            raise MemoryError
        return allocate(size)

    def task():
        running.set()
        refused.wait(10)
        running.clear()

    monkeypatch.setattr(store.driver, "allocate", allocate_unless_running)
    thread = threading.Thread(target=retry_on_oom, args=(task, print))
    thread.start()
    running.wait()
    arrived = received(message(handle, serializers))
    thread.join()
    assert refused.is_set()
    assert_tables_equal(unspill(arrived).to_arrow(), varied())


def test_over_ucx_no_row_touches_the_host(make_store, backend):
    store, table = make_store(backend.name), pa.table({"x": range(100_000)})
    with pin_scope():
        handle = make_spillable(PartialResults([backend.frame(table)] * 2))
    frames = message(handle, UCX)
    assert sum(len(frame) for frame in frames if isinstance(frame, bytes | memoryview)) < 16_000
    assert store.metrics.sent_from_device >= 2 * 800_000
    assert store.placement.host.arena.size == 0


def test_over_tcp_pinned_memory_is_lent_until_the_message_is_gone(make_store, backend):
    store = make_store(backend.name)
    with pin_scope():
        handle = make_spillable(backend.frame(varied()))
    frames = message(handle, TCP)
    store.sweep()
    assert store.placement.used()["host"] > 0
    del frames
    gc.collect()
    store.sweep()
    assert (store.placement.used()["host"], store.metrics.sent_from_device) == (0, 0)


def test_a_process_without_a_store_receives_the_object_itself(make_store, backend):
    make_store(backend.name)
    with pin_scope():
        handle = make_spillable(backend.frame(varied()))
    frames = message(handle, TCP)
    spillable.install_store(None)
    assert_tables_equal(received(frames).to_arrow(), varied())


@pytest.mark.gpu
def test_over_ucx_a_piece_is_sent_from_where_it_lies(make_store):
    make_store("gpu")
    gpu, table = get_backend("gpu"), pa.table({"x": range(100_000), "text": ["a", None] * 50_000})
    with pin_scope():
        (piece,) = gpu.pieces(gpu.frame(table), positions(gpu, len(table)), [0, len(table)])
        frames = message(make_spillable(piece), UCX)
    assert any(frame is piece.buffer for frame in frames)
    assert_tables_equal(unspill(received(frames)).to_arrow(), table)

"""How tasks use their worker's store.

Dask holds a `SpillableHandle` in place of a task's result, and a task fetches its inputs on its own
thread. So no transfer blocks the event loop, and the store knows which objects are in use. Where
there is no store, `make_spillable` and `unspill` hand their argument back.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from dask.sizeof import sizeof
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize
from distributed.protocol.serialize import dask_deserialize, dask_serialize, deserialize, serialize

from spillflow.memory import wire
from spillflow.memory.metrics import Usage
from spillflow.memory.pressure import retry_between_tasks
from spillflow.memory.store import SMALLEST, TieredStore

_SHARDS_TO_THE_LIMIT = 16
_SHARDS_MERGED_WHOLE = 4
_installed: list[TieredStore] = []
_foreign: list[ForeignStore] = []
_pinned: ContextVar[list[SpillableHandle] | None] = ContextVar("spillflow_pinned", default=None)


class ForeignStore(Protocol):
    """Another library's spilling, which takes the results of a worker that has no store of ours."""

    def takes(self, value: Any) -> bool: ...
    def put(self, value: Any) -> Any: ...
    def pin(self, entry: Any) -> Any: ...
    def unpin(self, entry: Any) -> None: ...
    def discard(self, entry: Any) -> None: ...
    def take_usage(self) -> Usage: ...


def install_foreign_store(store: ForeignStore) -> None:
    """Makes `store` this process's, for good."""
    _foreign[:] = [store]


def install_store(store: TieredStore | None) -> None:
    """Makes `store` this process's, and closes the one before."""
    while _installed:
        _installed.pop().close()
    _installed.extend([store] if store else [])


@contextmanager
def lent(store: TieredStore) -> Iterator[None]:
    """Makes `store` this process's for the block, and leaves it open."""
    _installed.append(store)
    try:
        yield
    finally:
        _installed.remove(store)


def current_store() -> TieredStore | None:
    """This process's store."""
    return _installed[0] if _installed else None


class SpillableHandle:
    """Stands for an object in the store, which is freed when this is."""

    def __init__(self, store: TieredStore | ForeignStore, value: Any, weight: int) -> None:
        self.store, self.weight = store, weight
        self.entry = store.put(value)
        weakref.finalize(self, store.discard, self.entry).atexit = False

    def __sizeof__(self) -> int:
        return self.weight

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (self.get_unpinned(),)

    def get_unpinned(self) -> Any:
        """The object, for sending elsewhere. The store may no longer count it."""
        value = self.store.pin(self.entry)
        self.store.unpin(self.entry)
        return value


@contextmanager
def pin_scope(enabled: bool = True) -> Iterator[None]:
    """What this block makes spillable or unspills stays on the device until the block ends."""
    store = current_store()
    if store is None or not enabled:
        yield
        return
    pinned: list[SpillableHandle] = []
    token = _pinned.set(pinned)
    try:
        yield
    finally:
        _pinned.reset(token)
        store.driver.synchronize()
        while pinned:
            store.unpin(pinned.pop().entry)


@contextmanager
def nested_pin_scope() -> Iterator[None]:
    """A shorter scope within a task, for working through more data than the device holds."""
    with pin_scope(_pinned.get() is not None):
        yield


def make_spillable(value: Any) -> Any:
    """Puts a result that holds much device memory in the store, and gives its handle."""
    store, pinned = current_store(), _pinned.get()
    if store is None and _foreign and _foreign[0].takes(value) and sizeof(value) >= SMALLEST:
        return SpillableHandle(_foreign[0], value, sizeof(value))
    if store is None or pinned is None or isinstance(value, SpillableHandle):
        return value
    weight = sizeof(value)
    if weight < SMALLEST or not (store.driver.device_bytes(value) or hasattr(value, "frames")):
        return value
    pinned.append(SpillableHandle(store, value, weight))
    return pinned[-1]


def unspill(value: Any) -> Any:
    """The object behind a `SpillableHandle`, back on the device. Other values pass through."""
    if not isinstance(value, SpillableHandle):
        return value
    pinned = _pinned.get()
    if pinned is None:
        return value.get_unpinned()
    held = value.store.pin(value.entry)
    pinned.append(value)
    return held


def has_any_store() -> bool:
    """Whether `make_spillable` does anything in this process."""
    return bool(_installed or _foreign)


def has_host_store() -> bool:
    """Whether this is a CPU worker that has a store."""
    store = current_store()
    return store is not None and store.settings.on_host


def reserve(owner: object, size: int) -> bool:
    """Whether `owner` may hold so many bytes that cannot spill. They count while it lives."""
    store = current_store()
    if store is None:
        return True
    if (entry := store.reserve(size)) is not None:
        weakref.finalize(owner, store.discard, entry).atexit = False
    return entry is not None


def shard_count(size: int) -> int:
    """In how many pieces a task should work through a state of that size."""
    store = current_store()
    if store is None or _pinned.get() is None:
        return 1
    if (shard := store.settings.shard_size) is None:
        shard = store.settings.device_limit // _SHARDS_TO_THE_LIMIT
        if size <= _SHARDS_MERGED_WHOLE * shard:
            return 1
    return max(1, -(-size // shard))


def _adopt(value: Any) -> Any:
    with pin_scope():
        return make_spillable(value)


def _send(on_device: bool, handle: SpillableHandle) -> tuple[wire.Header, list[Any]]:
    store, parts = handle.store, list[SpillableHandle]()
    if not isinstance(store, TieredStore) or store.settings.on_host:  # Dask sends these itself
        inner, frames = serialize(handle.get_unpinned(), ("dask", "pickle"), on_error="raise")
        return {"inner": inner}, frames

    def refer(value: Any) -> int | None:
        if not isinstance(value, SpillableHandle):
            return None
        parts.append(value)
        return len(parts) - 1

    def dump() -> tuple[wire.Header, list[Any]]:
        parts.clear()
        store.driver.synchronize()
        value = store.pin(handle.entry)
        try:
            return wire.dump(store, value, on_device, refer)
        finally:
            store.unpin(handle.entry)

    header, frames = retry_between_tasks(dump)
    header |= {"frames": len(frames), "parts": []}
    for part in parts:
        described, more = _send(on_device, part)
        header["parts"].append((described, len(more)))
        frames += more
    return header, frames


def _receive(header: wire.Header, frames: Sequence[Any]) -> Any:
    if "inner" in header:
        return _adopt(deserialize(header["inner"], frames))
    parts, start = [], header["frames"]
    for described, count in header["parts"]:
        parts.append(_receive(described, frames[start : start + count]))
        start += count
    own = frames[: header["frames"]]
    return _adopt(retry_between_tasks(lambda: wire.load(current_store(), header, own, parts)))


# Dask takes the first only where the protocol can carry device memory.
cuda_serialize.register(SpillableHandle, lambda handle: _send(True, handle))
dask_serialize.register(SpillableHandle, lambda handle: _send(False, handle))
cuda_deserialize.register(SpillableHandle, _receive)
dask_deserialize.register(SpillableHandle, _receive)


def take_usage() -> Usage:
    """This worker's counts since the last call."""
    if (store := current_store()) is None:
        return _foreign[0].take_usage() if _foreign else {}
    usage = store.metrics.take()
    if has_host_store() and "device" in usage:
        usage["host"] = usage.pop("device")
    return usage

"""How tasks use their worker's store.

Dask holds a `Kept` in place of a task's result, and a task fetches its inputs on its own thread.
So no transfer blocks the event loop, and the store knows which objects are in use. Where there
is no store, `keep` and `use` hand their argument back.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from dask.sizeof import sizeof
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize
from distributed.protocol.serialize import dask_deserialize, dask_serialize, deserialize, serialize

from spillflow.memory.ledger import Usage
from spillflow.memory.store import SMALLEST, TieredStore

_SHARDS_TO_THE_LIMIT = 16
_SHARDS_MERGED_WHOLE = 4
_installed: list[TieredStore] = []
_pinned: ContextVar[list[Kept] | None] = ContextVar("spillflow_pinned", default=None)


def install(store: TieredStore | None) -> None:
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


def installed() -> TieredStore | None:
    """This process's store."""
    return _installed[0] if _installed else None


class Kept:
    """Stands for an object in the store, which is freed when this is."""

    def __init__(self, store: TieredStore, value: Any, weight: int) -> None:
        self.store, self.weight = store, weight
        self.entry = store.put(value)
        weakref.finalize(self, store.forget, self.entry).atexit = False

    def __sizeof__(self) -> int:
        return self.weight

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (self.taken_out(),)

    def taken_out(self) -> Any:
        """The object, for sending elsewhere. The store may no longer count it."""
        value = self.store.pin(self.entry)
        self.store.unpin(self.entry)
        return value


@contextmanager
def scope(enabled: bool = True) -> Iterator[None]:
    """What is kept or used in this block stays on the device until the block ends."""
    store = installed()
    if store is None or not enabled:
        yield
        return
    pinned: list[Kept] = []
    token = _pinned.set(pinned)
    try:
        yield
    finally:
        _pinned.reset(token)
        store.driver.synchronize()
        while pinned:
            store.unpin(pinned.pop().entry)


@contextmanager
def briefly() -> Iterator[None]:
    """A shorter scope within a task, for working through more data than the device holds."""
    with scope(_pinned.get() is not None):
        yield


def keep(value: Any) -> Any:
    """Hands a result that holds much device memory to the store, and gives its `Kept`."""
    store, pinned = installed(), _pinned.get()
    if store is None or pinned is None or isinstance(value, Kept):
        return value
    weight = sizeof(value)
    if weight < SMALLEST or not (store.driver.weigh(value) or hasattr(value, "frames")):
        return value
    pinned.append(Kept(store, value, weight))
    return pinned[-1]


def use(value: Any) -> Any:
    """The object that a `Kept` stands for."""
    if not isinstance(value, Kept):
        return value
    pinned = _pinned.get()
    if pinned is None:
        return value.taken_out()
    held = value.store.pin(value.entry)
    pinned.append(value)
    return held


def on_host() -> bool:
    """Whether this is a CPU worker that has a store."""
    store = installed()
    return store is not None and store.settings.on_host


def reserve(owner: object, size: int) -> bool:
    """Whether `owner` may hold so many bytes that cannot spill. They count while it lives."""
    store = installed()
    if store is None:
        return True
    if (entry := store.reserve(size)) is not None:
        weakref.finalize(owner, store.forget, entry).atexit = False
    return entry is not None


def shard_count(size: int) -> int:
    """In how many pieces a task should work through a state of that size."""
    store = installed()
    if store is None or _pinned.get() is None:
        return 1
    if (shard := store.settings.shard_size) is None:
        shard = store.settings.device_limit // _SHARDS_TO_THE_LIMIT
        if size <= _SHARDS_MERGED_WHOLE * shard:
            return 1
    return max(1, -(-size // shard))


def _adopt(value: Any) -> Any:
    with scope():
        return keep(value)


def _send(serializers: tuple[str, ...], kept: Kept) -> tuple[dict[str, Any], list[Any]]:
    header, frames = serialize(kept.taken_out(), serializers, on_error="raise")
    return {"inner": header}, frames


def _receive(header: dict[str, Any], frames: list[Any]) -> Any:
    return _adopt(deserialize(header["inner"], frames))


# Under UCX, a cuDF frame then goes from GPU to GPU without passing through the host.
cuda_serialize.register(Kept, lambda kept: _send(("cuda", "dask", "pickle"), kept))
dask_serialize.register(Kept, lambda kept: _send(("dask", "pickle"), kept))
cuda_deserialize.register(Kept, _receive)
dask_deserialize.register(Kept, _receive)


def take_usage() -> Usage:
    """This worker's counts since the last call."""
    store = installed()
    usage = {} if store is None else store.ledger.take()
    if on_host() and "device" in usage:
        usage["host"] = usage.pop("device")
    return usage

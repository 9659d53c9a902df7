"""How an object in a GPU's store goes to another worker: as one buffer, and a recipe.

Over UCX the buffer stays on the device. Over TCP it is sent from the store's pinned memory.
"""

import ctypes
import io
import pickle
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spillflow.memory.driver import SerializedObject
from spillflow.memory.spans import Span, copies, image_size, window
from spillflow.memory.store import TieredStore

Header = dict[str, Any]


class _Lease:
    """Memory that frames point into, and which is given back once the last of them is gone."""


def dump(
    store: TieredStore, value: Any, on_device: bool, refer: Callable[[Any], int | None]
) -> tuple[Header, list[Any]]:
    """Copies a pinned `value` into frames. `refer` numbers the parts that are sent on their own."""
    image = store.driver.serialize(value)
    recipe = io.BytesIO()
    pickler = pickle.Pickler(recipe, pickle.HIGHEST_PROTOCOL)
    pickler.persistent_id = refer  # type: ignore[method-assign]
    pickler.dump((type(store.driver), image.rebuild))
    size = image_size(image.spans)
    frames = (_on_device if on_device else _on_host)(store, image, size) if size else []
    return {"size": size, "on_device": on_device}, [recipe.getvalue(), *frames]


def _on_device(store: TieredStore, image: SerializedObject, size: int) -> list[Any]:
    if (buffer := image.buffer) is None:
        address, buffer = store.driver.allocate(size)
        store.driver.gather(list(copies([Span(0, address, size)], image.spans)))
    store.metrics.record_sent_from_device(size)
    return [buffer]


def _on_host(store: TieredStore, image: SerializedObject, size: int) -> list[Any]:
    lease, placement = _Lease(), store.placement
    block = placement.borrow_host(size)
    weakref.finalize(lease, placement.give_back, block).atexit = False
    placement.transfer.write(image, block)
    views = [
        (ctypes.c_char * span.size).from_address(span.address)
        for span in window(block.spans, 0, size)
    ]
    for view in views:
        view.lease = lease  # type: ignore[attr-defined]
    return [memoryview(view).cast("B") for view in views]


def load(
    store: TieredStore | None, header: Header, frames: Sequence[Any], parts: Sequence[Any]
) -> Any:
    """The object that `dump` was given, on this process's device. `parts` are those it numbered."""
    unpickler = pickle.Unpickler(io.BytesIO(frames[0]))
    unpickler.persistent_load = parts.__getitem__  # type: ignore[method-assign]
    (make_driver, rebuild), size = unpickler.load(), header["size"]
    driver = make_driver() if store is None else store.driver
    driver.synchronize()
    if header["on_device"] and size:
        return rebuild(frames[1])
    address, buffer = driver.allocate(size)
    spans, offset = [], 0
    for frame in frames[1:]:
        array = np.frombuffer(frame, np.uint8)
        spans.append(Span(offset, array.ctypes.data, array.size))
        offset += array.size
    driver.copy({None: copies([Span(0, address, size)], spans)})
    return rebuild(buffer)

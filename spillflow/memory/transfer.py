"""Moving one object's bytes between the device and the tiers."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from spillflow.memory.driver import MemoryDriver, SerializedObject
from spillflow.memory.metrics import SpillMetrics
from spillflow.memory.spans import Span, aligned, copies, image_size, window
from spillflow.memory.tiers import Block, DiskTier

_STAGING = 16 * 2**20
_SMALL_BUFFER = 2**20  # below this, a transfer's fixed cost shows in its speed
_WORTH_TWO_PATHS = 4 * 2**20


@dataclass(eq=False)
class StoreEntry:
    """An object in the store: on the device as `value`, in tiers as `blocks`, or both.

    The object never changes, so any copy is as good as another. `transfer_lock` is held by whoever
    reads, adds or frees blocks. `pins` counts the tasks that are using `value`.
    """

    value: Any
    size: int
    pins: int = 0
    dead: bool = False
    image_size: int = 0
    rebuild: Callable[[Any], Any] | None = None
    blocks: dict[str, Block] = field(default_factory=dict)
    transfer_lock: threading.Lock = field(default_factory=threading.Lock)


class TierTransfer:
    """Each method blocks until its bytes have arrived.

    The caller holds `StoreEntry.transfer_lock`.
    """

    def __init__(
        self, driver: MemoryDriver, metrics: SpillMetrics, packs: bool, uses_two_paths: bool
    ) -> None:
        self._driver, self._metrics, self._uses_two_paths = driver, metrics, uses_two_paths
        # Taken now, because spilling must work when the device has no memory left.
        self._staging = driver.allocate(_STAGING) if packs else None
        self._staging_lock = threading.Lock()

    def store(self, image: SerializedObject, block: Block) -> None:
        """From the device to a tier."""
        with self._metrics.record_transfer({"device": image_size(image.spans)}, block.tier.name):
            self.write(image, block)

    def write(self, image: SerializedObject, block: Block) -> None:
        """`store`, without counting it as a spill."""
        spans, size = image.spans, image_size(image.spans)
        if self._staging is None or len(spans) == 1 or size >= len(spans) * _SMALL_BUFFER:
            block.tier.write(block, spans)
            return
        for start in range(0, size, _STAGING):
            staged = [Span(start, self._staging[0], min(_STAGING, size - start))]
            with self._staging_lock:
                self._driver.gather(list(copies(staged, spans)))
                block.tier.write(block, staged)

    def relay(self, source: Block, target: Block, size: int) -> None:
        """From one tier to another."""
        with self._metrics.record_transfer({source.tier.name: size}, target.tier.name):
            if isinstance(target.tier, DiskTier):
                target.tier.write(target, window(source.spans, 0, size))
            else:
                path = source.tier.lender or target.tier.lender
                self._driver.copy({path: copies(window(target.spans, 0, size), source.spans)})

    def fetch(self, entry: StoreEntry) -> Any:
        """Back to one buffer on the device, from the nearest copy. Raises `MemoryError`."""
        size = entry.image_size
        address, buffer = self._driver.allocate(size)
        whole: Sequence[Span] = [Span(0, address, size)]
        peer, host = entry.blocks.get("peer"), entry.blocks.get("host")
        if peer and host and self._uses_two_paths and size >= _WORTH_TWO_PATHS:
            # The peer's link is the faster, so it carries the larger share.
            cut = aligned(size * 3 // 4)
            with self._metrics.record_transfer({"peer": cut, "host": size - cut}, "device"):
                self._driver.copy(
                    {
                        peer.tier.lender: copies(window(whole, 0, cut), peer.spans),
                        None: copies(window(whole, cut, size), host.spans),
                    }
                )
        else:
            block = peer or host or entry.blocks["disk"]
            with self._metrics.record_transfer({block.tier.name: size}, "device"):
                block.tier.read(block, whole)
        assert entry.rebuild is not None
        value = entry.rebuild(buffer)
        self._driver.synchronize()
        return value

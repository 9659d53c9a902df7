"""What the store needs of the hardware."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spillflow.memory.arena import Slab
from spillflow.memory.spans import Copy, Span


@dataclass(frozen=True)
class SerializedObject:
    """An object's image: where its device bytes lie, and how to rebuild it around them.

    `rebuild` is given a buffer from `MemoryDriver.allocate` that holds the image. It keeps no
    reference to the old device memory, and can be pickled. `owners` keeps alive any memory that the
    object itself does not. `buffer` is set if one such buffer holds the image already.
    """

    spans: Sequence[Span]
    rebuild: Callable[[Any], Any]
    owners: Any = None
    buffer: Any = None


class MemoryDriver(ABC):
    """Any thread may call these. Those that copy return when the bytes have arrived."""

    @abstractmethod
    def device_bytes(self, value: Any) -> int:
        """The bytes that `value` holds on the device, less any `SpillableHandle` inside it."""

    @abstractmethod
    def serialize(self, value: Any) -> SerializedObject:
        """The image of a frame, an array, or any picklable object that holds some."""

    @abstractmethod
    def allocate(self, size: int) -> Slab:
        """Memory on the worker's own device. Raises `MemoryError`."""

    @abstractmethod
    def host_memory(self, size: int, pinned: bool) -> Slab:
        """Memory on the host."""

    @abstractmethod
    def lender_memory(self, lender: str, size: int) -> Slab | None:
        """Memory on another device, if it can be had."""

    @abstractmethod
    def lender_free(self, lender: str) -> int:
        """How much memory another device has free."""

    @abstractmethod
    def link_rank(self, lender: str) -> int:
        """Lower for a faster link between this device and that one."""

    @abstractmethod
    def copy(self, by_path: Mapping[str | None, Iterable[Copy]]) -> None:
        """Transfers, side by side for each path: a lender's link, or `None` for our own."""

    @abstractmethod
    def gather(self, transfers: Sequence[Copy]) -> None:
        """Many small transfers within our own device, as one operation."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for the work that this thread has queued on the device."""

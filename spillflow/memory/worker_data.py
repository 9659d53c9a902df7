"""Where a CPU worker keeps its tasks' results, once it has a store."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from distributed.spill import SpilledSize

from spillflow.core.errors import SpillflowError
from spillflow.memory.host import release_free_memory
from spillflow.memory.spillable import SpillableHandle, current_store


class WorkerData(MutableMapping[Any, Any]):
    """Dask's own mapping, less each `SpillableHandle`: Dask would fetch those to spill.

    Dask calls `evict` on its event loop while the process is over its spill threshold.
    """

    def __init__(self, own: MutableMapping[Any, Any]) -> None:
        self._own: Any = own
        self.others: dict[Any, SpillableHandle] = {}

    def __getitem__(self, key: Any) -> Any:
        return self.others[key] if key in self.others else self._own[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if key in self:
            del self[key]
        (self.others if isinstance(value, SpillableHandle) else self._own)[key] = value

    def __delitem__(self, key: Any) -> None:
        del (self.others if key in self.others else self._own)[key]

    def __contains__(self, key: object) -> bool:
        return key in self.others or key in self._own

    def __iter__(self) -> Iterator[Any]:
        return iter([*self.others, *self._own])

    def __len__(self) -> int:
        return len(self.others) + len(self._own)

    @property
    def fast(self) -> bool:
        """Whether `evict` is worth a call. It always is, for what the allocators keep."""
        return True

    @property
    def spilled_total(self) -> SpilledSize:
        """The bytes on disk, for Dask's dashboard."""
        store = current_store()
        size = store.placement.used()["disk"] if store else 0
        return SpilledSize(size, size) + getattr(self._own, "spilled_total", SpilledSize(0, 0))

    def evict(self) -> int:
        """Spills one object that no task is using. Gives its size, or -1 if there is none."""
        store = current_store()
        try:
            size = store.evict() if store else 0
        except (SpillflowError, MemoryError, OSError):
            size = 0  # a task that needs the room will meet the same error, and report it
        if not size:
            size = self._own.evict() if getattr(self._own, "fast", None) else -1
        release_free_memory()
        return size

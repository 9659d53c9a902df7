"""The tiered store: what stays on the device, and the threads that work ahead of the tasks."""

import collections
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from spillflow.core.errors import SpillflowError
from spillflow.memory.driver import MemoryDriver
from spillflow.memory.metrics import SpillMetrics
from spillflow.memory.placement import PlacementPolicy, try_lock_entry
from spillflow.memory.settings import StoreSettings
from spillflow.memory.transfer import StoreEntry

SMALLEST = 64 * 1024
"""An object below this size is not worth spilling."""

_HEADROOM = 0.2
_MOST_RESERVED = 0.5
_EVICTORS = 3  # pinning new host memory is slow, but threads can do it side by side
_POLL_SECONDS = 0.1
_MOMENT = 0.005
_logger = logging.getLogger("spillflow")


class TieredStore:
    """Keeps at most `device_limit` bytes on the device, apart from what tasks are using.

    `put` and `pin` may block while they spill or fetch, so tasks call them, never the event loop.
    `discard` and `hint_upcoming` never block. `_lock` guards only the counts and is never held for
    a copy.
    """

    def __init__(self, driver: MemoryDriver, settings: StoreSettings, folder: str) -> None:
        self.driver, self.settings, self.metrics = driver, settings, SpillMetrics()
        self.placement = PlacementPolicy(driver, settings, folder, self.metrics)
        self.device_used = 0
        self._lock = threading.Lock()
        self._resident: dict[StoreEntry, None] = {}  # least recently used first
        self._leaving: dict[int, int] = {}  # the bytes that each thread is spilling
        self._reservations: set[StoreEntry] = set()
        self._reserved = 0
        self._dead: collections.deque[StoreEntry] = collections.deque()
        self._expected: Sequence[StoreEntry] = ()
        self._closed = False
        self._wakers: list[threading.Event] = []
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        """Starts the background threads. Without them, `steps` can be taken by hand."""
        for step in self.steps():
            waker = threading.Event()
            thread = threading.Thread(target=self._repeat, args=(step, waker), daemon=True)
            self._wakers.append(waker)
            self._threads.append(thread)
            thread.start()

    def close(self) -> None:
        """Stops them."""
        self._closed = True
        self._wake()
        for thread in self._threads:
            thread.join()

    def steps(self) -> list[Callable[[], None]]:
        """What each background thread repeats."""
        settings, steps = self.settings, [self.sweep]
        steps += [self.pre_evict] * (_EVICTORS if settings.pre_eviction else 0)
        steps += [self.placement.shrink_host] * bool(settings.process_limit)
        steps += [self.prefetch] * bool(settings.prefetch_depth)
        if settings.lenders:
            steps += [self.reclaim] + [self.write_back] * settings.write_back
            steps += [self.stage] * bool(settings.prefetch_depth and settings.multi_path_prefetch)
        return steps

    # What tasks call

    def put(self, value: Any) -> StoreEntry:
        """Adds an object, pinned, and spills others if the device is then over its limit."""
        entry = StoreEntry(value, self.driver.device_bytes(value), pins=1)
        try:
            self._arrived(entry, value)
        except BaseException:
            self.discard(entry)
            raise
        return entry

    def reserve(self, size: int) -> StoreEntry | None:
        """Counts memory that cannot spill, until `discard`. None if that would take too much."""
        entry = StoreEntry(None, size, pins=1)
        self.sweep()
        with self._lock:
            if self._reserved + size > self.settings.device_limit * _MOST_RESERVED:
                return None
            self._reservations.add(entry)
            self._reserved += size
            self.device_used += size
        return entry

    def pin(self, entry: StoreEntry) -> Any:
        """The object, which stays on the device until `unpin`."""
        with self._lock:
            entry.pins += 1
            if entry in self._resident:
                self._resident[entry] = self._resident.pop(entry)
            if (value := entry.value) is not None:
                return value
        try:
            with entry.transfer_lock:
                return self._bring_back(entry)
        except BaseException:
            self.unpin(entry)
            raise

    def unpin(self, entry: StoreEntry) -> None:
        """The caller's kernels must have finished with the object."""
        with self._lock:
            entry.pins -= 1

    def discard(self, entry: StoreEntry) -> None:
        """The object will not be asked for again. Safe in a finalizer, since it takes no lock."""
        entry.dead, entry.value = True, None
        self._dead.append(entry)

    def hint_upcoming(self, entries: Sequence[StoreEntry]) -> None:
        """What the next tasks will need, soonest first."""
        self._expected = entries
        if any(entry.value is None for entry in entries):
            self._wake()

    def make_room(self, size: int) -> bool:
        """After a failed allocation: spills that much, and says whether anything was freed."""
        freed = 0
        while freed < size and (more := self.evict()):
            freed += more
        if not freed and self._leaving and threading.get_ident() not in self._leaving:
            time.sleep(_MOMENT)  # another thread is about to free some
            return True
        return bool(freed)

    def evict(self) -> int:
        """Spills the least recently used object that no task is using. Gives its size, or 0."""
        return self._evict_one(0)

    # What the background threads repeat

    def sweep(self) -> None:
        """Frees the blocks of forgotten objects."""
        self.placement.free_returned()
        for _ in range(len(self._dead)):
            try:
                entry = self._dead.popleft()
            except IndexError:
                return
            with try_lock_entry(entry) as idle:
                if not idle:
                    self._dead.append(entry)
                    continue
                self._left(entry)
                entry.value = entry.rebuild = None
                for name in list(entry.blocks):
                    self.placement.drop(entry, name)

    def pre_evict(self) -> None:
        """Keeps headroom under the limit, so that tasks rarely wait to spill."""
        self._evict_down_to(int(self.settings.device_limit * (1 - _HEADROOM)))

    def prefetch(self) -> None:
        """Brings back the first `prefetch_depth` bytes of what is expected, while there is room."""
        for entry in self._ahead(0):
            with try_lock_entry(entry) as idle:
                room = self.device_used + entry.size <= self.settings.device_limit
                if idle and room and not entry.dead:
                    self._bring_back(entry)

    def stage(self) -> None:
        """Meanwhile, moves the next `prefetch_depth` bytes from the host to a peer."""
        for entry in self._ahead(1):
            with try_lock_entry(entry) as idle:
                if idle and entry.value is None:
                    self.placement.stage(entry)

    def write_back(self) -> None:
        """Copies borrowed blocks on to the host."""
        for peer in self.placement.peers:
            for entry in self.placement.entries_in(peer):
                with try_lock_entry(entry) as idle:
                    if idle and not entry.dead:
                        self.placement.write_back(entry)

    def reclaim(self) -> None:
        """Returns the memory of any lender that has fallen under its reserve."""
        for peer in self.placement.peers:
            self.placement.reclaim(peer)

    # Within

    def _ahead(self, stretch: int) -> Iterator[StoreEntry]:
        """The spilled entries that start within that stretch of `prefetch_depth` bytes."""
        distance = 0
        for entry in self._expected:
            if distance // self.settings.prefetch_depth == stretch and entry.value is None:
                yield entry
            distance += entry.size

    def _bring_back(self, entry: StoreEntry) -> Any:
        if (value := entry.value) is None:
            value = self.placement.transfer.fetch(entry)
            self._arrived(entry, value)
        return value

    def _arrived(self, entry: StoreEntry, value: Any) -> None:
        self.sweep()
        with self._lock:
            entry.value = value
            if entry.size >= SMALLEST:
                self._resident[entry] = None
                self.device_used += entry.size
        self.metrics.record_usage("device", self.device_used)
        if self.device_used > self.settings.device_limit * (1 - _HEADROOM):
            self._wake()
            self._evict_down_to(self.settings.device_limit)

    def _left(self, entry: StoreEntry) -> None:
        with self._lock:
            if self._resident.pop(entry, True) is None:
                self.device_used -= entry.size
            elif entry in self._reservations:
                self._reservations.remove(entry)
                self._reserved -= entry.size
                self.device_used -= entry.size

    def _evict_down_to(self, level: int) -> None:
        while self._evict_one(level):
            continue

    def _evict_one(self, level: int) -> int:
        """Spills the least recently used object that no task is using. Gives its size."""
        self.sweep()
        with self._lock:
            if self.device_used - sum(self._leaving.values()) <= level:
                return 0
            entry = self._take_victim()
            if entry is None:
                return 0
            thread = threading.get_ident()
            self._leaving[thread] = self._leaving.get(thread, 0) + entry.size
        try:
            if (value := entry.value) is not None:
                self.placement.spill(entry, value)
            with self._lock:
                if not entry.pins:
                    entry.value = None
                    del self._resident[entry]
                    self.device_used -= entry.size
        finally:
            with self._lock:
                self._leaving[thread] -= entry.size
                if not self._leaving[thread]:
                    del self._leaving[thread]
            entry.transfer_lock.release()
        return entry.size

    def _take_victim(self) -> StoreEntry | None:
        soon = set(self._expected)
        for spare_those in (soon, ()):
            for entry in self._resident:
                if (
                    not entry.pins
                    and entry not in spare_those
                    and entry.transfer_lock.acquire(False)
                ):
                    return entry
        return None

    def _wake(self) -> None:
        for waker in self._wakers:
            waker.set()

    def _repeat(self, step: Callable[[], None], waker: threading.Event) -> None:
        self.driver.synchronize()
        while not self._closed:
            waker.wait(_POLL_SECONDS)
            waker.clear()
            try:
                # A task that needs the room will meet the same error, and report it.
                with contextlib.suppress(MemoryError, SpillflowError):
                    step()
            except Exception:
                _logger.exception("A background step of the spill store failed.")

"""Handing out space from large slabs, which are slow to get and so are kept."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from spillflow.memory.spans import Span, aligned

PAGE = 4096

Slab = tuple[int, Any]
"""An address, and the object that keeps the memory there alive."""


class Arena:
    """A block may be scattered over several extents, so free space is never lost to gaps.

    `grow` gives a new slab, or `None` if there is to be none. It is slow, and is called without
    the lock so that threads can grow the arena side by side. No other call blocks.
    """

    def __init__(self, slab_size: int, limit: int, grow: Callable[[int], Slab | None]) -> None:
        self._slab_size = max(PAGE, min(slab_size, limit) // PAGE * PAGE)
        self._most_slabs = limit // self._slab_size
        self._grow = grow
        self._lock = threading.Lock()
        self._slabs: dict[int, Any] = {}
        self._growing = 0
        self._sizes: dict[int, int] = {}  # of free extents, by their start
        self._starts: dict[int, int] = {}  # of free extents, by their end
        self.used = 0

    @property
    def limit(self) -> int:
        """The most that it can ever hand out."""
        return self._most_slabs * self._slab_size

    @property
    def size(self) -> int:
        """The bytes of its slabs, used or not."""
        return len(self._slabs) * self._slab_size

    @property
    def growing(self) -> int:
        """The bytes of the slabs that are being made."""
        return self._growing * self._slab_size

    def allocate(self, size: int) -> list[Span] | None:
        """Spans for an image of that size, or `None` if there is no room."""
        size = aligned(size, PAGE)
        while True:
            with self._lock:
                if self.size - self.used >= size:
                    return self._take(size)
                if (
                    self.used + size > self.limit
                    or len(self._slabs) + self._growing >= self._most_slabs
                ):
                    return None
                self._growing += 1
            slab = None
            try:
                slab = self._grow(self._slab_size)
            finally:
                with self._lock:
                    self._growing -= 1
                    if slab is not None:
                        self._slabs[slab[0]] = slab[1]
                        self._put(slab[0], self._slab_size)
            if slab is None:
                return None

    def free(self, spans: Sequence[Span]) -> None:
        """Takes back what `allocate` gave."""
        with self._lock:
            for span in spans:
                self._put(span.address, span.size)
                self.used -= span.size

    def release(self) -> bool:
        """Drops every slab, unless some space is still in use."""
        with self._lock:
            if not self.used:
                for each in (self._slabs, self._sizes, self._starts):
                    each.clear()
            return not self.used

    def trim(self) -> None:
        """Drops the slabs of which nothing is in use."""
        with self._lock:
            idle = [start for start in self._slabs if self._sizes.get(start) == self._slab_size]
            for start in idle:
                del self._sizes[start], self._starts[start + self._slab_size]
            dropped = [self._slabs.pop(start) for start in idle]
        dropped.clear()  # slow, and so outside the lock

    def _take(self, size: int) -> list[Span]:
        spans, offset = [], 0
        while offset < size:
            start, room = self._sizes.popitem()
            del self._starts[start + room]
            taken = min(room, size - offset)
            if taken < room:
                self._put(start + taken, room - taken)
            spans.append(Span(offset, start, taken))
            offset += taken
        self.used += size
        return spans

    def _put(self, start: int, size: int) -> None:
        # Slabs may be neighbours in the address space, but one transfer cannot span two.
        if start not in self._slabs and start in self._starts:
            start = self._starts.pop(start)
            size += self._sizes.pop(start)
        if start + size not in self._slabs and start + size in self._sizes:
            size += self._sizes.pop(start + size)
        self._sizes[start] = size
        self._starts[start + size] = start

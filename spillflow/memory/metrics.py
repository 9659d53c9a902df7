"""Bytes, time and peak use for each tier."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

Usage = dict[str, dict[str, float]]
"""By tier: `bytes_in`, `bytes_out`, `seconds` spent moving them, and `peak_bytes`."""


class SpillMetrics:
    """Counts for one worker. Any thread may add to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tiers: Usage = {}
        self.sent_from_device = 0

    def _of(self, tier: str) -> dict[str, float]:
        zero = {"bytes_in": 0, "bytes_out": 0, "seconds": 0.0, "peak_bytes": 0}
        return self._tiers.setdefault(tier, zero)

    @contextmanager
    def record_transfer(self, sources: Mapping[str, int], target: str) -> Iterator[None]:
        """Spans a transfer of so many bytes from each source. A failed one is not counted."""
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
        with self._lock:
            for source, size in sources.items():
                self._of(source)["bytes_out"] += size
                self._of(target)["bytes_in"] += size
            for tier in {*sources, target}:
                self._of(tier)["seconds"] += seconds

    def record_usage(self, tier: str, size: int) -> None:
        """Notes how much a tier holds now."""
        with self._lock:
            self._of(tier)["peak_bytes"] = max(self._of(tier)["peak_bytes"], size)

    def record_sent_from_device(self, size: int) -> None:
        """Counts bytes that go to another worker without touching the host."""
        with self._lock:
            self.sent_from_device += size

    def take(self) -> Usage:
        """The counts so far, which then start again."""
        with self._lock:
            tiers, self._tiers = self._tiers, {}
        return tiers


def sum_metrics(usages: Iterable[Usage]) -> Usage:
    """The sum over several workers."""
    total: Usage = {}
    for usage in usages:
        for tier, counts in usage.items():
            before = total.get(tier, {})
            total[tier] = {name: round(before.get(name, 0) + n, 3) for name, n in counts.items()}
    return total

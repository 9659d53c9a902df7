"""Overlapping the waits of many small reads and writes."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

SWITCH_SECONDS = 0.0005
"""How long a thread may keep the interpreter from an event loop, where Python allows 5 ms."""

_THREADS = 16
_QUICK_SECONDS = 0.0005
_PATIENCE_SECONDS = 0.002


def thread_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, on threads. The first failure, in order, is raised."""
    if len(items) < 2:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def thread_map_if_slow(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`thread_map` that starts no threads while the calls are too quick to gain from any."""
    results: list[R] = []
    due = time.perf_counter() + _PATIENCE_SECONDS
    for item in items:
        if time.perf_counter() > due + len(results) * _QUICK_SECONDS:
            break
        results.append(function(item))
    return results + thread_map(function, items[len(results) :])

"""Overlapping the waits of many small reads and writes."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

SWITCH_SECONDS = 0.0005
"""How long a thread may keep the interpreter from an event loop, where Python allows 5 ms."""

_THREADS = 16
_QUICK_SECONDS = 0.001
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


def map_meanwhile(function: Callable[[T], R], items: Sequence[T]) -> Callable[[], list[R]]:
    """Begins on one thread, since more would fight the caller for the interpreter.

    Calling the result does what is left, and gives all results.
    """
    needed, pool = threading.Event(), ThreadPoolExecutor(1, "spillflow-meanwhile")
    in_time = itertools.takewhile(lambda _: not needed.is_set(), items)
    begun = pool.submit(lambda: list(map(function, in_time)))
    pool.shutdown(wait=False)

    def finish() -> list[R]:
        needed.set()
        done = begun.result()
        return done + thread_map_if_slow(function, items[len(done) :])

    return finish

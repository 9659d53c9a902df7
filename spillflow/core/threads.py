"""Overlapping the waits of many small reads and writes."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 16


def thread_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, on threads. The first failure, in order, is raised."""
    if len(items) < 2:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)

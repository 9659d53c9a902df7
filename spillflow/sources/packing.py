"""Cutting a run of things into partitions of even size."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def pack(
    items: Sequence[T], size_of: Callable[[T], float], most: float, least: int = 1
) -> list[list[T]]:
    """Runs of consecutive items, none larger than `most` unless one item is, and about even.

    There are at `least` so many, if the items allow.
    """
    sizes = [size_of(item) for item in items]
    left = sum(sizes)
    count = max(least, _runs_needed(sizes, most))
    runs: list[list[T]] = []
    filled = aim = 0.0
    for item, size in zip(items, sizes, strict=True):
        if not runs or filled + size > most or (filled + size / 2 > aim and len(runs) < count):
            aim = left / max(1, count - len(runs))
            runs.append([])
            filled = 0
        runs[-1].append(item)
        filled += size
        left -= size
    return runs


def _runs_needed(sizes: Sequence[float], most: float) -> int:
    count, filled = 0, math.inf
    for size in sizes:
        count, filled = (count + 1, size) if filled + size > most else (count, filled + size)
    return count


def even_ranges(total: int, count: int) -> list[range]:
    """`range(total)` in at most `count` parts, none empty."""
    count = min(total, count)
    return [range(total * i // count, total * (i + 1) // count) for i in range(count)]

"""Mergeable statistics that both operators and expectations use."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from spillflow.backend import Column, Frame

COUNT = "count"


class Moments(NamedTuple):
    """How many values there are, their mean, and their summed squared distance from it."""

    size: int = 0
    mean: float = 0.0
    spread: float = 0.0

    @classmethod
    def of(cls, column: Column) -> "Moments":
        """The moments of the values that are neither null nor NaN."""
        return cls.of_each([column])[0]

    @classmethod
    def of_each(cls, columns: Sequence[Column]) -> list["Moments"]:
        """`of` each of one or more columns."""
        return [cls(s.size, s.mean, s.spread) for s in columns[0].backend.summarize(columns)]

    @classmethod
    def merge(cls, parts: Sequence["Moments"]) -> "Moments":
        """The moments of all the parts' values together."""
        total = cls()
        for part in parts:
            size = total.size + part.size
            if not total.size or not part.size:
                total = total if total.size else part
            elif not (math.isfinite(total.mean) and math.isfinite(part.mean)):
                total = cls(size, total.mean + part.mean, math.nan)
            else:
                gap = part.mean - total.mean
                between = gap * gap * total.size * part.size / size
                mean = total.mean + gap * part.size / size
                total = cls(size, mean, total.spread + part.spread + between)
        return total

    @property
    def std(self) -> float | None:
        """The sample standard deviation, which takes two values."""
        return math.sqrt(self.spread / (self.size - 1)) if self.size > 1 else None


def count_values(keys: Frame) -> Frame:
    """The distinct rows of `keys`, null included, and how often each occurs as `COUNT`."""
    return keys.backend.aggregate(keys, {COUNT: (keys[keys.names[0]], "size")})


def merge_counts(parts: Sequence[Frame]) -> Frame:
    """Adds up results of `count_values`."""
    backend = parts[0].backend
    stacked = backend.concat(parts)
    keys = stacked.select(name for name in stacked.names if name != COUNT)
    return backend.aggregate(keys, {COUNT: (stacked[COUNT], "sum")})

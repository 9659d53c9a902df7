"""Metrics of a column's numbers. Quantiles are exact, and no worker holds the column."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from spillflow.backend import Backend, Column
from spillflow.backend.summary import ColumnSummary
from spillflow.engine.statistics import Moments
from spillflow.quality.base import MetricDomain, RowMetric, Steps, request_metric
from spillflow.quality.values import to_physical
from spillflow.quality.view import PartitionView

INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")
SAMPLES = 4096
"""How many of its sorted values a partition tells of. About 2 in this many are looked at again."""

_Array = np.ndarray[Any, Any]


def merge_summaries(parts: Sequence[ColumnSummary]) -> ColumnSummary:
    """The summary of all the parts' values together."""
    moments = Moments.merge([Moments(*part[:3]) for part in parts])
    measured = [part for part in parts if part.lowest is not None]
    return ColumnSummary(
        *moments,
        sum(part.total for part in parts),
        min((part.lowest for part in measured), default=None),
        max((part.highest for part in measured), default=None),
    )


def std_of(summary: ColumnSummary) -> float | None:
    """The sample standard deviation, if there is one."""
    std = Moments(*summary[:3]).std
    return None if std is None or math.isnan(std) else std


@dataclass(frozen=True)
class RowCount(RowMetric):
    """How many rows there are."""

    def partial(self, view: PartitionView) -> int:
        return view.rows

    def merge(self, partials: Sequence[int]) -> int:
        return sum(partials)


@dataclass(frozen=True)
class Summarize(RowMetric):
    """The column's `ColumnSummary`."""

    def summary_columns(self) -> Sequence[str]:
        return self.scope.columns

    def partial(self, view: PartitionView) -> ColumnSummary:
        return view.summary(self.column)

    def merge(self, partials: Sequence[ColumnSummary]) -> ColumnSummary:
        return merge_summaries(partials)


@dataclass(frozen=True)
class MinMax(RowMetric):
    """The lowest and highest text or decimal, which a summary does not give exactly; or nothing."""

    def partial(self, view: PartitionView) -> list[Any]:
        return [value for value in view[self.column].min_max() if value is not None]

    def merge(self, partials: Sequence[list[Any]]) -> list[Any]:
        ends = sorted(value for each in partials for value in each)
        return [ends[0], ends[-1]] if ends else []


def numbers(view: PartitionView, name: str) -> Column:
    """The column's physical values without the missing ones, and decimals as float64."""
    values = to_physical(view.present(name))
    return values.cast(pa.float64()) if pa.types.is_decimal(values.type) else values


def quantiles(scope: MetricDomain, shares: Sequence[float], how: str) -> Steps[list[Any]]:
    """pandas' quantiles of the physical values; `None`s if there are no values.

    One pass brackets each wanted rank between two sampled values. Unless those are equal, a
    second collects the few values between them.
    """
    size, brackets = yield from request_metric(_Bracket(scope, tuple(shares)))
    if not size:
        return [None] * len(shares)
    ranked = {rank: low for rank, (low, _) in brackets.items()}
    unsettled = [_Rank(scope, rank, *ends) for rank, ends in brackets.items() if ends[0] != ends[1]]
    if unsettled:
        ranked.update(zip((each.rank for each in unsettled), (yield unsettled), strict=True))
    return [_interpolate(ranked, share * (size - 1), how) for share in shares]


def _interpolate(ranked: dict[int, Any], position: float, how: str) -> Any:
    low, high = ranked[math.floor(position)], ranked[math.ceil(position)]
    if how in ("lower", "higher", "nearest"):
        return {"lower": low, "higher": high, "nearest": ranked[round(position)]}[how]
    if low == high:
        return low
    share = position % 1
    return (low + high) / 2 if how == "midpoint" else low + (high - low) * share


@dataclass(frozen=True)
class _Bracket(RowMetric):
    """The number of values, and for each rank that is needed two values that enclose it."""

    shares: tuple[float, ...]

    def partial(self, view: PartitionView) -> list[tuple[_Array, _Array]]:
        return view.shared(("samples", self.column), lambda: _sample(numbers(view, self.column)))

    def merge(self, partials: Sequence[list[Any]]) -> list[Any]:
        return [sample for each in partials for sample in each]

    def finish(self, backend: Backend, merged: list[Any]) -> tuple[int, dict[int, Any]]:
        if not merged:
            return 0, {}
        values, weights = (np.concatenate(arrays) for arrays in zip(*merged, strict=True))
        order = np.argsort(values)
        values, at_least = values[order], np.cumsum(weights[order])
        # Below any value, each partition may have this many that its samples do not account for.
        slack = sum(int(gaps.max()) - 1 for _, gaps in merged)
        size = int(at_least[-1])
        ranks = {f(share * (size - 1)) for share in self.shares for f in (math.floor, math.ceil)}
        places = {rank: np.searchsorted(at_least, [rank + 1 - slack, rank + 1]) for rank in ranks}
        return size, {rank: values[ends].tolist() for rank, ends in places.items()}


def _sample(values: Column) -> list[tuple[_Array, _Array]]:
    """Evenly spaced sorted values, and how many values each one is past the one before."""
    if not len(values):
        return []
    backend = values.backend
    ranks = np.unique(np.linspace(0, len(values) - 1, SAMPLES).round().astype(np.int32))
    chosen = backend.sort_order([values]).take(backend.column(pa.array(ranks)))
    return [(values.take(chosen).to_arrow().to_numpy(), np.diff(ranks, prepend=-1))]


@dataclass(frozen=True)
class _Rank(RowMetric):
    """The value at `rank`, from 0, which is known to lie from `low` to `high`."""

    rank: int
    low: Any
    high: Any

    def partial(self, view: PartitionView) -> tuple[int, _Array]:
        values = view.shared(("numbers", self.column), lambda: numbers(view, self.column))
        above = values.compare(">", self.low)
        between = values.filter(above & values.compare("<", self.high))
        return len(values) - above.sum(), between.to_arrow().to_numpy()

    def merge(self, partials: Sequence[tuple[int, _Array]]) -> tuple[int, _Array]:
        return sum(each[0] for each in partials), np.concatenate([each[1] for each in partials])

    def finish(self, backend: Backend, merged: tuple[int, _Array]) -> Any:
        place, between = self.rank - merged[0], merged[1]
        if 0 <= place < len(between):
            return np.partition(between, place)[place].item()
        return self.low if place < 0 else self.high

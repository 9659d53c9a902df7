"""Metrics of distinct values. Values come and go in their `key_of` form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.engine.shards import Shards, concat_shards, map_shards, shards_of
from spillflow.engine.state import State, Tables
from spillflow.engine.statistics import COUNT
from spillflow.quality.base import EXAMPLES, ValueCountsMetric
from spillflow.quality.values import key_of
from spillflow.quality.view import PartitionView

KEY = "key0"
"""The first key column of a frame of counts."""

MOST_TIES_SHOWN = 1000


def key_frame(view: PartitionView, names: Sequence[str]) -> Frame:
    """Those columns, as they are counted."""
    return Frame(view.backend, {f"key{i}": key_of(view.frame[n]) for i, n in enumerate(names)})


def keys_of(counts: Frame) -> list[Column]:
    """The key columns of a frame of counts."""
    return [column for name, column in counts.columns.items() if name != COUNT]


def without_null(counts: Frame) -> Frame:
    """The counts of one column, less that of its missing values."""
    return counts.filter(counts[KEY].is_valid()) if counts[KEY].null_count else counts


def lowest(keys: Column, count: int) -> list[Any]:
    """The lowest `count` values, in rising order."""
    return keys.take(keys.backend.sort_order([keys]).slice(0, count)).to_list() if len(keys) else []


def _among(keys: Column, members: Sequence[Any]) -> Column:
    return keys.is_in(pa.array(members, keys.type))


@dataclass(frozen=True)
class Distinct(ValueCountsMetric):
    """How many distinct values there are, and how many values."""

    def partial(self, counts: Frame, index: int) -> tuple[int, int]:
        counts = without_null(counts)
        return counts.rows, counts[COUNT].sum()

    def merge(self, partials: Sequence[tuple[int, int]]) -> tuple[int, int]:
        return sum(each[0] for each in partials), sum(each[1] for each in partials)


class Overlap(NamedTuple):
    """The members that occur, how many other distinct values do, and the lowest of those."""

    found: set[Any]
    others: int
    examples: list[Any]


@dataclass(frozen=True)
class SetOverlap(ValueCountsMetric):
    """The `Overlap` of the distinct values with a set."""

    members: tuple[Any, ...]

    def partial(self, counts: Frame, index: int) -> Overlap:
        keys = without_null(counts)[KEY]
        inside = _among(keys, self.members)
        others = keys.filter(~inside)
        return Overlap(set(keys.filter(inside).to_list()), len(others), lowest(others, EXAMPLES))

    def merge(self, partials: Sequence[Overlap]) -> Overlap:
        return Overlap(
            {value for each in partials for value in each.found},
            sum(each.others for each in partials),
            sorted(value for each in partials for value in each.examples)[:EXAMPLES],
        )


class Modes(NamedTuple):
    """The highest count, the lowest values that have it, and whether any such is in a set."""

    often: int = 0
    values: Sequence[Any] = ()
    in_set: bool = False


@dataclass(frozen=True)
class MostCommon(ValueCountsMetric):
    """The `Modes`."""

    members: tuple[Any, ...]

    def partial(self, counts: Frame, index: int) -> Modes:
        counts = without_null(counts)
        if not counts.rows:
            return Modes()
        _, most = counts[COUNT].min_max()
        modes = counts[KEY].filter(counts[COUNT].compare("==", most))
        return Modes(most, lowest(modes, MOST_TIES_SHOWN), bool(_among(modes, self.members).sum()))

    def merge(self, partials: Sequence[Modes]) -> Modes:
        most = max(each.often for each in partials)
        best = [each for each in partials if each.often == most]
        values = sorted(value for each in best for value in each.values)[:MOST_TIES_SHOWN]
        return Modes(most, values, any(each.in_set for each in best))


@dataclass(frozen=True)
class Frequencies(ValueCountsMetric):
    """Each value's count, or `None` if there are more distinct values than `limit`."""

    limit: int

    def partial(self, counts: Frame, index: int) -> dict[Any, int] | None:
        counts = without_null(counts)
        if counts.rows > self.limit:
            return None
        return dict(zip(counts[KEY].to_list(), counts[COUNT].to_list(), strict=True))

    def merge(self, partials: Sequence[Any]) -> dict[Any, int] | None:
        if None in partials or sum(map(len, partials)) > self.limit:
            return None
        return {value: count for each in partials for value, count in each.items()}


@dataclass(frozen=True)
class DuplicateKeys(ValueCountsMetric):
    """The keys that occur more than once, as the table `keys`, and their `size`."""

    is_persisted = True

    def partial(self, counts: Frame, index: int) -> Frame:
        counts = without_null(counts) if len(self.scope.columns) == 1 else counts
        keys = counts.select(name for name in counts.names if name != COUNT)
        return keys.filter(counts[COUNT].compare(">", 1))

    def merge(self, partials: Sequence[Frame | Shards]) -> Frame | Shards:
        return concat_shards(partials)

    def finish(self, backend: Backend, merged: Frame | Shards) -> State:
        pieces = shards_of(merged)
        size = sum(map_shards(pieces, lambda keys: keys.rows))
        return State({"size": size}, Tables.in_pieces("keys", pieces))

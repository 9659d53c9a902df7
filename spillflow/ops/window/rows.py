"""Rows in a window's order, with their partitions and their groups of peers."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.rows import POSITION, exact_keys, null_safe_equal, positions, run_numbers
from spillflow.expr.calendar import to_ticks
from spillflow.expr.types import is_instant

WEIGHT = "rows"
"""In a digest: how many rows each row stands for."""
HIDDEN_GROUPS = "groups"
"""In a digest: how many groups of peers begin among those rows, after the first row."""


class SortKey(NamedTuple):
    """One term of an ORDER BY. `name` is the column that holds its values."""

    name: str
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True)
class Ordering:
    """The PARTITION BY and ORDER BY of a window."""

    partition: tuple[str, ...]
    order: tuple[SortKey, ...]

    @property
    def keys(self) -> list[SortKey]:
        """What the rows are sorted by."""
        return [*map(SortKey, self.partition), *self.order]

    def sort_order(self, frame: Frame) -> Column:
        """The positions that sort a frame. Ties keep their order."""
        if not self.keys:
            return positions(frame.backend, frame.rows)
        return sort_order([(frame[key.name], key) for key in self.keys])


def sort_order(keys: Sequence[tuple[Column, SortKey]]) -> Column:
    """A stable sort, on integers without nulls where the keys allow it, which is fastest."""
    columns, descending = [], []
    for column, key in keys:
        if is_instant(column.type) or pa.types.is_duration(column.type):
            column = to_ticks(column)
        elif pa.types.is_boolean(column.type):
            column = column.cast(pa.int8())
        is_integer = pa.types.is_integer(column.type)
        if column.null_count and (is_integer or key.nulls_first):
            columns.append(column.is_null().cast(pa.int8()))
            descending.append(key.nulls_first)
            column = column.fill_null(column.min_max()[0] or 0) if is_integer else column
        parts = exact_keys(column)
        columns += parts
        descending += [key.descending] * len(parts)
    return columns[0].backend.sort_order(columns, descending)


def with_leading_zero(running: Column) -> Column:
    """A running total as the total before each position, the one past the end included."""
    return running.backend.concat_columns([running.backend.full(0, 1, running.type), running])


class Runs:
    """Stretches of neighbouring rows. `begins` is true at the first row of each."""

    def __init__(self, begins: Column) -> None:
        self.begins = begins

    @functools.cached_property
    def number(self) -> Column:
        """The number of each row's run, from 0."""
        return run_numbers(self.begins)

    @functools.cached_property
    def edges(self) -> Column:
        """Where each run starts, and then where the last one stops."""
        backend, rows = self.begins.backend, len(self.begins)
        starts = positions(backend, rows).filter(self.begins)
        return backend.concat_columns([starts, backend.full(rows, 1, POSITION)])

    @functools.cached_property
    def start(self) -> Column:
        """The position of the first row of each row's run."""
        return self.edges.take(self.number)

    @functools.cached_property
    def stop(self) -> Column:
        """The position after the last row of each row's run."""
        return self.edges.slice(1, len(self.edges)).take(self.number)


class SortedRows:
    """A frame that is in the order of `ordering`. `own` is the span that is no digest."""

    def __init__(
        self, frame: Frame, ordering: Ordering, own: tuple[int, int] | None = None
    ) -> None:
        self._own = own
        self.frame, self.ordering = frame, ordering
        self.backend, self.count = frame.backend, frame.rows

    def own(self, column: Column) -> Column:
        """Of a value for each row, those of the rows whose results are wanted."""
        return column if self._own is None else column.slice(*self._own)

    @functools.cached_property
    def index(self) -> Column:
        """Each row's position."""
        return positions(self.backend, self.count)

    @functools.cached_property
    def partitions(self) -> Runs:
        """The rows that are equal in PARTITION BY."""
        return self._runs(self.index.compare("==", 0), self.ordering.partition)

    @functools.cached_property
    def peers(self) -> Runs:
        """The rows of a partition that are equal in ORDER BY."""
        return self._runs(self.partitions.begins, [key.name for key in self.ordering.order])

    def rows_between(self, start: Column, stop: Column) -> Column:
        """How many of the table's rows lie from each `start` up to each `stop`, as int64."""
        if WEIGHT not in self.frame.columns:
            return stop.arithmetic("-", start).cast(pa.int64())
        return self._rows_before.take(stop).arithmetic("-", self._rows_before.take(start))

    def groups_between(self, start: Column, stop: Column) -> Column:
        """How many groups of peers begin from each `start` up to each `stop`, as int64."""
        return self._groups_before.take(stop).arithmetic("-", self._groups_before.take(start))

    @functools.cached_property
    def _rows_before(self) -> Column:
        return with_leading_zero(self.frame[WEIGHT].cumulative_sum())

    @functools.cached_property
    def _groups_before(self) -> Column:
        groups = self.peers.begins.cast(pa.int64())
        if HIDDEN_GROUPS in self.frame.columns:
            groups = groups.arithmetic("+", self.frame[HIDDEN_GROUPS])
        return with_leading_zero(groups.cumulative_sum())

    def _runs(self, begins: Column, names: Sequence[str]) -> Runs:
        if not names or self.count < 2:
            return Runs(begins)
        keys = (part for name in names for part in exact_keys(self.frame[name]))
        same = functools.reduce(operator.and_, map(_equals_previous, keys))
        return Runs(begins | self.backend.concat_columns([begins.slice(0, 1), ~same]))


def _equals_previous(key: Column) -> Column:
    earlier, later = key.slice(0, len(key) - 1), key.slice(1, len(key))
    return null_safe_equal(earlier, later) if key.null_count else earlier.compare("==", later)

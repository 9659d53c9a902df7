"""What a window function is, and those that rank rows or pick another row's value."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.rows import POSITION, positions, repeat_rows
from spillflow.expr.casts import convert
from spillflow.ops.window.frames import Ranges, WindowFrame
from spillflow.ops.window.rows import SortedRows, with_leading_zero

_FLOAT = pa.float64()


class Function(ABC):
    """A window function. It gives each row a state, and works on the states of sorted rows.

    Rows that lie on other workers take part as digests, in which one state stands for many rows.
    """

    @property
    def earlier(self) -> Mapping[str, Function]:
        """Functions in the same order whose results `states` reads, under those names."""
        return {}

    def states(self, inputs: Frame) -> dict[str, Column]:
        """Each row's state."""
        return {}

    def digested(self, states: Frame, ranges: Ranges) -> Frame:
        """One state for the rows of each span of a digest."""
        return states.take(ranges.start)

    def singled_out(self, states: Frame, cuts: Column) -> Column:
        """The rows that a digest must keep as they are, if frames may start or stop at `cuts`."""
        return cuts.slice(0, 0)

    @abstractmethod
    def result(self, rows: SortedRows, states: Frame) -> Column:
        """The function's value in each of the `own` rows."""


@dataclass
class Framed(Function):
    """A function of the rows in each row's frame."""

    frame: WindowFrame


@dataclass
class Ranking(Function):
    """A function of a row's place in its partition."""

    formula: Callable[[SortedRows], Column]

    def result(self, rows: SortedRows, states: Frame) -> Column:
        return rows.own(self.formula(rows))


def _rows_before(rows: SortedRows, position: Column) -> Column:
    return rows.rows_between(rows.partitions.start, position)


def row_number(rows: SortedRows) -> Column:
    """From 1."""
    return _rows_before(rows, rows.index).arithmetic("+", 1)


def rank(rows: SortedRows) -> Column:
    """The `row_number` of the first peer."""
    return _rows_before(rows, rows.peers.start).arithmetic("+", 1)


def dense_rank(rows: SortedRows) -> Column:
    """The number of the group of peers, from 1."""
    return rows.groups_between(rows.partitions.start, rows.peers.stop)


def percent_rank(rows: SortedRows) -> Column:
    """The share of the other rows that come before the first peer."""
    others = _rows_before(rows, rows.partitions.stop).arithmetic("-", 1).clip(1, None)
    return _rows_before(rows, rows.peers.start).cast(_FLOAT).arithmetic("/", others.cast(_FLOAT))


def cume_dist(rows: SortedRows) -> Column:
    """The share of the rows up to the last peer."""
    size = _rows_before(rows, rows.partitions.stop).cast(_FLOAT)
    return _rows_before(rows, rows.peers.stop).cast(_FLOAT).arithmetic("/", size)


def ntile(buckets: int, rows: SortedRows) -> Column:
    """The bucket, from 1. The first buckets have one row more than the others."""
    place, size = _rows_before(rows, rows.index), _rows_before(rows, rows.partitions.stop)
    small, larger = size.arithmetic("//", buckets), size.arithmetic("%", buckets)
    large = small.arithmetic("+", 1)
    among_small = place.arithmetic("-", larger).arithmetic("//", small.clip(1, None))
    is_early = place.compare("<", larger.arithmetic("*", large))
    return place.arithmetic("//", large).where(is_early, among_small).arithmetic("+", 1)


def distinct_values(rows: SortedRows) -> Column:
    """How many values a partition has, if it is ordered by them with nulls first."""
    start, (key,) = rows.partitions.start, rows.ordering.order
    has_null = rows.frame[key.name].is_null().take(start).cast(pa.int64())
    return rows.groups_between(start, rows.partitions.stop).arithmetic("-", has_null)


@dataclass
class Pick(Framed):
    """The `value` of the frame's row `number`, counted from 1, or from the end if negative.

    Only rows in which the column `eligible` is true count. Without such a row it is `default`.
    """

    number: int
    value: str
    eligible: str | None = None
    default: str | None = None

    def states(self, inputs: Frame) -> dict[str, Column]:
        states = {"value": inputs[self.value]}
        if self.eligible:
            states["eligible"] = convert(inputs[self.eligible], pa.bool_()).fill_null(False)
        if self.default:
            states["default"] = convert(inputs[self.default], inputs[self.value].type)
        return states

    def singled_out(self, states: Frame, cuts: Column) -> Column:
        eligible = _Eligible(states)
        near, wanted = eligible.before(cuts), min(abs(self.number), eligible.count)
        # Cuts that lie close together share most of their rows, and list each only once.
        if self.number > 0:
            first = near
            limit = near.backend.concat_columns(
                [near.slice(1, len(near)), near.backend.full(eligible.count, 1, POSITION)]
            )
            counts = limit.arithmetic("-", near).clip(None, wanted)
        else:
            counts = near.arithmetic("-", with_leading_zero(near).slice(0, len(near)))
            counts = counts.clip(None, wanted)
            first = near.arithmetic("-", counts)
        owners, steps = repeat_rows(counts)
        return eligible.position(first.take(owners).arithmetic("+", steps))

    def result(self, rows: SortedRows, states: Frame) -> Column:
        eligible, chosen = _Eligible(states), None
        skip = rows.backend.full(min(abs(self.number) - 1, rows.count), rows.count, POSITION)
        for piece in self.frame.ranges(rows)[:: 1 if self.number > 0 else -1]:
            start, stop = eligible.before(piece.start), eligible.before(piece.stop)
            size = stop.arithmetic("-", start)
            if self.number > 0:
                found = start.arithmetic("+", skip)
            else:
                found = stop.arithmetic("-", skip).arithmetic("-", 1)
            found = found.where(skip.compare("<", size))
            chosen = found if chosen is None else chosen.fill_null(found)
            skip = skip.arithmetic("-", size)
        assert chosen is not None
        values = states["value"].take(eligible.position(chosen))
        if self.default:
            values = values.where(chosen.is_valid(), states["default"])
        return rows.own(values)


class _Eligible:
    """Translates between positions among all rows and among the eligible ones."""

    def __init__(self, states: Frame) -> None:
        self._mask = states.columns.get("eligible")
        self.count = states.rows
        if self._mask is not None:
            self._before = with_leading_zero(self._mask.cast(POSITION).cumulative_sum())
            self._positions = positions(states.backend, states.rows).filter(self._mask)
            self.count = len(self._positions)

    def before(self, position: Column) -> Column:
        return position if self._mask is None else self._before.take(position)

    def position(self, number: Column) -> Column:
        return number if self._mask is None else self._positions.take(number)

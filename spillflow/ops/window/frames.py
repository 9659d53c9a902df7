"""A window's frame: from which row to which it reaches, for each row."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column, Frame
from spillflow.backend.rows import POSITION, positions
from spillflow.expr import Expression
from spillflow.expr.calendar import to_ticks
from spillflow.expr.casts import convert
from spillflow.expr.evaluator import Node
from spillflow.expr.types import common_type, is_instant
from spillflow.ops.window.rows import Runs, SortedRows, SortKey, sort_order

Unit = Literal["rows", "range", "groups"]
Exclusion = Literal["no others", "current row", "group", "ties"]


class Ranges(NamedTuple):
    """Spans of positions, from `start` up to `stop`, which is never less.

    With `within`, each starts where one of those runs does, and ends inside it.
    """

    start: Column
    stop: Column
    within: Runs | None = None


@dataclass(frozen=True)
class Bound:
    """One end of a frame.

    `side` is -1 for PRECEDING, 0 for CURRENT ROW and 1 for FOLLOWING. `offset` counts rows or
    groups, or is the SQL of a distance in a RANGE. It is `None` for UNBOUNDED.
    """

    side: int
    offset: int | Node | None = None

    @property
    def is_unbounded(self) -> bool:
        """Whether it is an end of the partition."""
        return bool(self.side) and self.offset is None


FIRST, CURRENT, LAST = Bound(-1), Bound(0), Bound(1)


@dataclass(frozen=True)
class WindowFrame:
    """`unit BETWEEN start AND end EXCLUDE exclude`."""

    unit: Unit = "range"
    start: Bound = FIRST
    end: Bound = CURRENT
    exclude: Exclusion = "no others"

    @property
    def is_whole_partition(self) -> bool:
        """Whether all rows of a partition have all of it as their frame."""
        return self.start.is_unbounded and self.end.is_unbounded and self.exclude == "no others"

    def ranges(self, rows: SortedRows) -> list[Ranges]:
        """Each row's frame, in order: one span, or the pieces that EXCLUDE leaves of it."""
        start = locate(rows, self.unit, self.start, is_end=False)
        stop = locate(rows, self.unit, self.end, is_end=True)
        if self.start.side > 0 or self.end.side < 0 or self.start.side == self.end.side:
            stop = _clamp(stop, start, None)
        if self.exclude == "no others":
            return [Ranges(start, stop, rows.partitions if self.start.is_unbounded else None)]
        own = [_clamp(each, start, stop) for each in (rows.index, rows.index.arithmetic("+", 1))]
        gap = own
        if self.exclude != "current row":
            gap = [_clamp(each, start, stop) for each in (rows.peers.start, rows.peers.stop)]
        kept = [Ranges(own[0], own[1])] if self.exclude == "ties" else []
        return [Ranges(start, gap[0]), *kept, Ranges(gap[1], stop)]

    def reach(self, rows: SortedRows, side: int) -> Column:
        """The positions at which the frame of a row that lies outside `rows` may start or stop.

        With `side` -1 that row comes after these, and looks back. Ends of partitions and of the
        outermost groups of peers are not listed.
        """
        found = [rows.backend.full(None, 0, POSITION)]
        for bound in (self.start, self.end):
            if bound.side != side or bound.is_unbounded:
                continue
            limits = locate(rows, self.unit, bound, is_end=side > 0, with_margin=True)
            (limit,) = limits.slice(
                *((0, 1) if side > 0 else (rows.count - 1, rows.count))
            ).to_list()
            edges = positions(rows.backend, rows.count) if self.unit == "rows" else rows.peers.edges
            found.append(edges.filter(edges.compare("<=" if side > 0 else ">=", limit)))
        return rows.backend.concat_columns(found)


def locate(
    rows: SortedRows, unit: Unit, bound: Bound, is_end: bool, with_margin: bool = False
) -> Column:
    """For each row, the position at which a frame with that bound starts or stops."""
    partitions = rows.partitions
    if bound.is_unbounded:
        return partitions.start if bound.side < 0 else partitions.stop
    if not bound.side:
        if unit == "rows":
            return rows.index.arithmetic("+", 1) if is_end else rows.index
        return rows.peers.stop if is_end else rows.peers.start
    if not isinstance(bound.offset, int):
        return _search(rows, _moved_keys(rows, bound, with_margin), is_end)
    step = bound.side * min(bound.offset, rows.count) + is_end
    if unit == "rows":
        place = rows.index.arithmetic("+", step)
    else:
        edges = rows.peers.edges
        place = edges.take(rows.peers.number.arithmetic("+", step).clip(0, len(edges) - 1))
    if bound.side < 0:
        return _clamp(place, partitions.start, None)
    return _clamp(place, None, partitions.stop)


def _clamp(values: Column, lowest: Column | None, highest: Column | None) -> Column:
    if lowest is not None:
        values = values.where(values.compare(">=", lowest), lowest)
    return values if highest is None else values.where(values.compare("<=", highest), highest)


def _moved_keys(rows: SortedRows, bound: Bound, with_margin: bool) -> Column:
    """Each row's ORDER BY value, moved by the bound's distance."""
    (key,) = rows.ordering.order
    move = exp.Add if (bound.side > 0) != key.descending else exp.Sub
    offset: Node = bound.offset
    tree = move(this=exp.column("key"), expression=offset.copy())
    if with_margin and any(unit in offset.sql().lower() for unit in ("mon", "quarter", "year")):
        # A month before 31 March at 01:00 is earlier than a month before 30 March at 23:00.
        day = exp.Interval(this=exp.Literal.number(1), unit=exp.var("DAY"))
        tree = move(this=tree, expression=day)
    return Expression(tree).evaluate(Frame(rows.backend, {"key": rows.frame[key.name]}))


def _search(rows: SortedRows, wanted: Column, is_end: bool) -> Column:
    """Where each wanted value sorts in its row's partition: after its equals if `is_end`."""
    (key,) = rows.ordering.order
    backend, kind = rows.backend, common_type(rows.frame[key.name].type, wanted.type)
    pair = [convert(rows.frame[key.name], kind), convert(wanted, kind)]
    if is_instant(kind) or pa.types.is_duration(kind):
        pair = list(map(to_ticks, pair))
    if (packed := _packed(rows, key, pair)) is not None:
        return backend.numbers.count_up_to(packed[0], packed[1].arithmetic("-", int(not is_end)))
    # A stable sort of both leaves whichever comes first here ahead of its equals.
    both = backend.concat_columns(pair if is_end else pair[::-1])
    partition = backend.concat_columns([rows.partitions.number] * 2)
    order = sort_order([(partition, SortKey("")), (both, key)])
    passed = order.compare("<" if is_end else ">=", rows.count).cast(POSITION).cumulative_sum()
    first = rows.count if is_end else 0
    return passed.take(backend.numbers.inverse(order).slice(first, first + rows.count))


def _packed(rows: SortedRows, key: SortKey, pair: list[Column]) -> list[Column] | None:
    """Partition and value as one ascending integer, if they fit in one."""
    if pair[0].type != pa.int64() or pair[0].null_count == rows.count:
        return None
    ends = [end for column in pair for end in column.min_max()]
    lowest, highest = min(ends), max(ends)
    span = highest - lowest + 2
    if span * len(rows.partitions.edges) >= 2**63:
        return None
    base = rows.partitions.number.cast(pa.int64()).arithmetic("*", span)
    places = (
        each.arithmetic("-", highest).function("negate")
        if key.descending
        else each.arithmetic("-", lowest)
        for each in pair
    )
    null = -1 if key.nulls_first else span - 1
    return [place.fill_null(null).arithmetic("+", base) for place in places]

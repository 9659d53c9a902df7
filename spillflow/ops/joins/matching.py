"""Joining one partition of the left table with the right rows that it can match."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from spillflow.backend import Column, Frame, Lookup
from spillflow.backend.rows import (
    POSITION,
    count_each_position,
    positions,
    repeat_rows,
    run_offsets,
    run_starts,
)
from spillflow.backend.search import SortedGroups
from spillflow.core.errors import InputError
from spillflow.engine.state import Tables
from spillflow.engine.table import ROWS
from spillflow.expr import parse
from spillflow.expr.casts import convert
from spillflow.expr.types import common_type
from spillflow.ops.joins.condition import Comparison, JoinCondition

How = Literal["inner", "left", "right", "full", "semi", "anti", "mark"]

_PAIRS_AT_A_TIME = {"cpu": 2**21, "gpu": 2**24}
_FEW_ROWS_A_KEY = 8


@dataclass(frozen=True)
class JoinSpec:
    """A `mark` join adds, as the column `mark`, whether a row has a match.

    `too_many` is the error for a left row with several matches, if that is one.
    """

    how: How
    condition: JoinCondition
    mark: str | None = None
    too_many: str | None = None

    @property
    def only_tests(self) -> bool:
        """Whether all that counts is that some right row matches."""
        return self.how in ("semi", "anti", "mark")


@dataclass(frozen=True)
class _KeyIndex:
    """Numbers the distinct keys. `groups` has each row's number, unless that is its position."""

    lookup: Lookup
    groups: Column | None
    counts: Column

    @classmethod
    def of(cls, keys: Sequence[Column]) -> Self:
        backend, named = keys[0].backend, {str(i): key for i, key in enumerate(keys)}
        distinct = backend.aggregate(Frame(backend, named), {"count": (keys[0], "size")})
        if distinct.rows == len(keys[0]):
            return cls(backend.lookup(keys), None, distinct["count"].slice(0, 0))
        lookup = backend.lookup([distinct[name] for name in named])
        index = cls(lookup, lookup.find(keys), distinct["count"].cast_unchecked(POSITION))
        backend.synchronize()
        return index


@dataclass(frozen=True)
class _Ranges:
    """Candidate pairs: for each row of one table, `counts` of `order`, from `starts` on."""

    order: Column
    starts: Column
    counts: Column
    for_right_rows: bool = False

    @classmethod
    def between(cls, order: Column, starts: Column, stops: Column, right: bool = False) -> Self:
        return cls(order, starts, stops.arithmetic("-", starts).fill_null(0).clip(0, None), right)

    def pairs(self, whole: bool = False) -> Iterator[tuple[Column, Column]]:
        """Left and right positions, a bounded number at a time unless `whole`."""
        edges = [0, len(self.counts)] if whole else self._edges()
        for start, stop in itertools.pairwise(edges):
            owners, copies = repeat_rows(self.counts.slice(start, stop))
            owners = owners.arithmetic("+", start) if start else owners
            others = self.order.take(self.starts.take(owners).arithmetic("+", copies))
            yield (others, owners) if self.for_right_rows else (owners, others)

    def _edges(self) -> list[int]:
        backend, rows = self.counts.backend, len(self.counts)
        most = _PAIRS_AT_A_TIME[backend.name]
        if (total := self.counts.sum()) <= most:
            return [0, rows]
        marks = backend.arange(1, total // most).arithmetic("*", most)
        cuts = backend.numbers.count_up_to(self.counts.cast(marks.type).cumulative_sum(), marks)
        return sorted({0, *cuts.to_list(), rows})


class Matcher:
    """Finds the matches of a frame's rows. Indexes stay with `side`, for the next partition."""

    def __init__(self, spec: JoinSpec, left: Frame, side: Tables) -> None:
        self.spec, self.left, self.right, self._side = spec, left, side[ROWS], side
        self._condition, self._backend = spec.condition, left.backend
        self._index: _KeyIndex | None = None
        if self.right.rows and left.rows:
            self._index = side.derived("keys", self._build_index)
            self._groups = self._index.lookup.find(self._condition.key_columns("left", left))
        else:
            self._groups = left.backend.full(-1, left.rows, POSITION)

    def _build_index(self) -> _KeyIndex:
        return _KeyIndex.of(self._condition.key_columns("right", self.right))

    def joined(self, columns: Sequence[str]) -> Frame:
        """Rows keep the left table's order, and one row's matches keep the right table's."""
        how = self.spec.how
        result = self.left.select(name for name in columns if name in self.left.columns)
        if self.spec.only_tests:
            matched = self._has_match()
            if self.spec.mark is not None:
                return result.assign({self.spec.mark: matched})
            return result.filter(matched if how == "semi" else ~matched)
        if (found := self._only_match()) is None:
            owners, found = self._padded_pairs() if how == "left" else self.pairs()
            if self.spec.too_many and run_starts([owners]).sum() < len(owners):
                raise InputError(self.spec.too_many)
            result = result.take(owners, in_bounds=True)
        elif how == "inner" and (matched := found.compare(">=", 0)).sum() < len(found):
            *kept, found = self._backend.filter([*result.columns.values(), found], matched)
            result = Frame(self._backend, dict(zip(result.names, kept, strict=True)), len(found))
        added = self.right.select(name for name in columns if name in self.right.columns)
        return result.assign(added.take(found, in_bounds=how == "inner").columns)

    def pairs(self) -> tuple[Column, Column]:
        """The left and right positions of all matches in order, or of one a row if that will do."""
        if (found := self._only_match()) is not None:
            matched = found.compare(">=", 0)
            return positions(self._backend, len(found)).filter(matched), found.filter(matched)
        if self._condition.residual is None:
            return next(self._of_equal_keys().pairs(whole=True))
        narrowed = self._by_inequalities()
        kept = [
            self._meeting_residual(*pair)
            for ranges in narrowed or [self._of_equal_keys()]
            for pair in ranges.pairs()
        ]
        owners, others = (self._backend.concat_columns(each) for each in zip(*kept, strict=True))
        if not narrowed:
            return owners, others
        order = self._backend.sort_order([owners, others])
        return owners.take(order), others.take(order)

    def _only_match(self) -> Column | None:
        """Each row's match or -1, where no row can have several."""
        if self._index is None:
            return self._groups
        if self._condition.nearest is not None:
            return self._nearest(self._condition.nearest)
        if self._index.groups is not None:
            return None
        if self._condition.residual is None:
            return self._groups
        matched = self._groups.compare(">=", 0)
        owners = positions(self._backend, self.left.rows).filter(matched)
        holds = self._residual_holds(owners, self._groups.filter(matched))
        places = matched.cast(POSITION).cumulative_sum().arithmetic("-", 1)
        return self._groups.where(holds.take(places), -1)

    def _has_match(self) -> Column:
        found = self._groups if self._condition.is_only_keys else self._only_match()
        if found is not None:
            return found.compare(">=", 0)
        return count_each_position(self.pairs()[0], self.left.rows).compare(">", 0)

    def _padded_pairs(self) -> tuple[Column, Column]:
        """`pairs`, and a null for each row without a match."""
        matched, others = self.pairs()
        counts = count_each_position(matched, self.left.rows)
        owners, copies = repeat_rows(counts.clip(1, None))
        starts = run_offsets(counts).where(counts.compare(">", 0))
        return owners, others.take(starts.take(owners).arithmetic("+", copies))

    def _residual_holds(self, owners: Column, others: Column) -> Column:
        condition = parse(self._condition.residual or "")
        read = condition.columns([*self.left.names, *self.right.names])
        left, right = (f.select(n for n in read if n in f.columns) for f in (self.left, self.right))
        left, right = left.take(owners, in_bounds=True), right.take(others, in_bounds=True)
        return condition.mask(left.assign(right.columns))

    def _meeting_residual(self, owners: Column, others: Column) -> tuple[Column, Column]:
        holds = self._residual_holds(owners, others)
        owners, others = owners.filter(holds), others.filter(holds)
        if not self.spec.only_tests:
            return owners, others
        order = self._backend.sort_order([owners])
        order = order.filter(run_starts([owners.take(order)]))
        return owners.take(order), others.take(order)

    @property
    def _right_groups(self) -> Column:
        assert self._index is not None
        groups = self._index.groups
        return positions(self._backend, self.right.rows) if groups is None else groups

    def _of_equal_keys(self) -> _Ranges:
        assert self._index is not None
        counts = self._index.counts

        def build() -> list[Column]:
            runs = [self._backend.sort_order([self._right_groups]), run_offsets(counts)]
            self._backend.synchronize()
            return runs

        order, starts = self._side.derived("runs", build)
        starts, counts = self._backend.take([starts, counts], self._groups)
        return _Ranges(order, starts, counts.fill_null(0))

    def _sorted_right(self, by: Comparison, kind: object = None) -> SortedGroups:
        def build() -> SortedGroups:
            values = convert(by.values("right", self.right), kind or by.type)
            made = SortedGroups.of(self._right_groups, values)
            self._backend.synchronize()
            return made

        return self._side.derived("sorted", build)

    def _nearest(self, by: Comparison) -> Column:
        rights, groups = self._sorted_right(by), self._groups
        places = rights.place(groups, by.values("left", self.left), after=by.op in (">=", "<"))
        if by.op in (">=", ">"):
            places = places.arithmetic("-", 1)
            inside = places.compare(">=", rights.start(groups))
        else:
            inside = places.compare("<", rights.stop(groups))
        return rights.order.take(places.where(inside)).fill_null(-1)

    def _by_inequalities(self) -> list[_Ranges]:
        """Candidates that hold all matches, each once, found by binary search."""
        assert self._index is not None
        given, groups = self._condition.inequalities, self._groups
        if not given or self.right.rows <= _FEW_ROWS_A_KEY * len(self._index.counts):
            return []
        lower = [each for each in given if each.op in ("<", "<=")]
        upper = [each for each in given if each.op in (">", ">=")]
        both = [(a, b) for a in lower for b in upper if common_type(a.type, b.type) is not None]
        if both:
            # Two bounds on one value say the most.
            return self._overlapping(*max(both, key=_share_a_side))
        by = given[0]
        rights = self._sorted_right(by)
        places = rights.place(groups, by.values("left", self.left), after=not lower)
        ends = (places, rights.stop(groups)) if lower else (rights.start(groups), places)
        return [_Ranges.between(rights.order, *ends)]

    def _overlapping(self, lower: Comparison, upper: Comparison) -> list[_Ranges]:
        """Two intervals overlap only if one of them starts within the other.

        The left one runs from `lower.left` to `upper.left`, and the right one from `upper.right`
        to `lower.right`. Either may be a point.
        """
        kind, groups = common_type(lower.type, upper.type), self._groups
        start, end = (convert(each.values("left", self.left), kind) for each in (lower, upper))
        rights = self._sorted_right(upper, kind)
        ends = rights.place(groups, start, after=False), rights.place(groups, end, after=True)
        found = [_Ranges.between(rights.order, *ends)]
        if lower.right != upper.right:
            lefts, own = SortedGroups.of(groups, start), self._right_groups
            bounds = (convert(each.values("right", self.right), kind) for each in (upper, lower))
            first, last = (lefts.place(own, bound, after=True) for bound in bounds)
            found.append(_Ranges.between(lefts.order, first, last, right=True))
        return found


def _share_a_side(pair: tuple[Comparison, Comparison]) -> bool:
    return pair[0].left == pair[1].left or pair[0].right == pair[1].right

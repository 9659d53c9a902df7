"""Aggregating many spans of one column at once, in time that hardly grows with their length."""

import functools
import math
from collections.abc import Callable

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.rows import POSITION, positions
from spillflow.expr import decimals
from spillflow.ops.window.frames import Ranges
from spillflow.ops.window.rows import with_leading_zero

Combine = Callable[[Frame, Frame], Frame]
"""Merges the states of earlier rows with those of later ones. A row of nulls stands for no rows."""

_FLOAT, _INT = pa.float64(), pa.int64()
_LEAST_EXPONENT = -1074


def exact_totals(values: Column, ranges: Ranges) -> Column:
    """The sum of the integers or decimals in each span, which wraps. Null counts as 0."""
    before = with_leading_zero(values.fill_null(0).cumulative_sum())
    later, earlier = before.take(ranges.stop), before.take(ranges.start)
    if pa.types.is_decimal(values.type):
        return decimals.wrapping(later, "-", earlier)
    return later.arithmetic("-", earlier)


def float_totals(values: Column, ranges: Ranges) -> Column:
    """The sum of the float64 values in each span, on which no value outside it has any effect.

    A difference of running totals would lose small values after a large one. So the floats are
    split, largest bits first, into whole multiples of powers of two, and those add up exactly.
    """
    values = values.fill_null(0)
    finite = values.function("abs").compare("<", math.inf)
    all_finite = finite.sum() == len(values)
    rest = values if all_finite else values.where(finite, 0)
    bits, parts = 62 - len(values).bit_length(), []
    while largest := max(abs(end or 0) for end in rest.min_max()):
        unit = math.ldexp(1, max(math.frexp(largest)[1] - bits, _LEAST_EXPONENT))
        whole = rest.arithmetic("/", unit).cast_unchecked(_INT)
        rest = rest.arithmetic("-", whole.cast_unchecked(_FLOAT).arithmetic("*", unit))
        parts.append(exact_totals(whole, ranges).cast_unchecked(_FLOAT).arithmetic("*", unit))
    zero = values.backend.full(0, len(ranges.start), _FLOAT)
    total = functools.reduce(lambda small, large: small.arithmetic("+", large), parts[::-1], zero)
    if all_finite:
        return total
    # NaN counts as both infinities, whose sum it is.
    for infinity, is_other in (
        (math.inf, values.compare("<", math.inf)),
        (-math.inf, values.compare(">", -math.inf)),
    ):
        none = exact_totals((~is_other).cast(POSITION), ranges).compare("==", 0)
        total = total.where(none, total.arithmetic("+", infinity))
    return total


def fold(states: Frame, ranges: Ranges, combine: Combine) -> Frame:
    """The merged states of each span."""
    if ranges.within is None:
        return _by_segment_tree(states, ranges, combine)
    last = ranges.stop.arithmetic("-", 1).where(ranges.stop.compare(">", ranges.start))
    return _scan(states, ranges.within.begins, combine).take(last)


def _is_odd(values: Column) -> Column:
    return values.arithmetic("%", 2).compare("==", 1)


def _by_segment_tree(level: Frame, ranges: Ranges, combine: Combine) -> Frame:
    start, stop = ranges.start, ranges.stop
    left = right = level.take(level.backend.full(None, len(start), POSITION))
    while (is_open := start.compare("<", stop)).sum():
        left = combine(left, level.take(start.where(is_open & _is_odd(start))))
        right = combine(level.take(stop.arithmetic("-", 1).where(is_open & _is_odd(stop))), right)
        start, stop = start.arithmetic("+", 1).arithmetic("//", 2), stop.arithmetic("//", 2)
        evens = positions(level.backend, level.rows // 2).arithmetic("*", 2)
        level = combine(level.take(evens), level.take(evens.arithmetic("+", 1)))
    return combine(left, right)


def _scan(states: Frame, begins: Column, combine: Combine) -> Frame:
    """Each row's state merged with the earlier ones of its run, by a scan of pairs of rows."""
    backend, rows = states.backend, states.rows
    if begins.sum() == rows:
        return states
    pair = positions(backend, rows - rows // 2)
    evens = pair.arithmetic("*", 2)
    paired = evens.slice(0, rows // 2)
    odds = paired.arithmetic("+", 1)
    even_begins, odd_begins = begins.take(evens), begins.take(odds)
    pairs = combine(states.take(paired.where(~odd_begins)), states.take(odds))
    at_odds = _scan(pairs, even_begins.slice(0, rows // 2) | odd_begins, combine)
    earlier = at_odds.take(pair.arithmetic("-", 1).where(~even_begins))
    at_evens = combine(earlier, states.take(evens))
    index = positions(backend, rows)
    place = index.arithmetic("%", 2).arithmetic("*", at_evens.rows)
    return backend.concat([at_evens, at_odds]).take(
        place.arithmetic("+", index.arithmetic("//", 2))
    )

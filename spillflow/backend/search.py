"""Binary search among sorted values of any flat type, written once for both backends."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from spillflow.backend.column import Column
from spillflow.backend.rows import POSITION, exact_keys, positions, run_numbers, run_starts

_GROUP_STRIDE = 1 << 32


def count_up_to(ascending: Column, values: Column, inclusive: bool = True) -> Column:
    """How many of `ascending`, which are distinct and not null, are at most or below each value.

    NaN is highest, and null gives null.
    """
    backend, kind = ascending.backend, ascending.type
    if not len(ascending) or not len(values):
        return backend.full(0, len(values), POSITION).with_nulls_of(values)
    if pa.types.is_temporal(kind):
        stored = pa.int32() if kind.bit_width == 32 else pa.int64()
        ascending, values = (backend.numbers.reinterpret(c, stored) for c in (ascending, values))
    if not pa.types.is_integer(ascending.type):
        return _by_joint_sort(ascending, values, inclusive).with_nulls_of(values)
    counts = backend.numbers.count_up_to(ascending, values)
    if inclusive:
        return counts
    is_there = ascending.take(counts.arithmetic("-", 1)).compare("==", values)
    return counts.arithmetic("-", is_there.fill_null(False).cast(POSITION))


def _by_joint_sort(ascending: Column, values: Column, inclusive: bool) -> Column:
    """The sort is stable, so the column that comes first wins the ties."""
    backend = ascending.backend
    both = backend.concat_columns([ascending, values] if inclusive else [values, ascending])
    order = backend.sort_order(exact_keys(both))
    first = len(ascending) if inclusive else 0
    is_value = order.compare(">=", first) & order.compare("<", first + len(values))
    passed = (~is_value).cast(POSITION).cumulative_sum()
    return passed.filter(is_value).take(backend.sort_order([order.filter(is_value)]))


@dataclass(frozen=True)
class SortedGroups:
    """Rows in order of a group's number and then of a value, for searching within a group.

    `order` has the rows' positions. Those with a null value or a negative group are left out.
    """

    order: Column
    distinct: Column
    codes: Column

    @classmethod
    def of(cls, groups: Column, values: Column) -> Self:
        """Sorts the rows. Ties keep their order."""
        backend = groups.backend
        usable = groups.compare(">=", 0) & values.is_valid()
        order = positions(backend, len(groups)).filter(usable)
        order = order.take(backend.sort_order(exact_keys(values.take(order))))
        values = values.take(order)
        begins = run_starts(exact_keys(values))
        groups = groups.take(order)
        codes = _codes(groups, run_numbers(begins).arithmetic("+", 1))
        by_group = backend.sort_order([groups])
        return cls(order.take(by_group), values.filter(begins), codes.take(by_group))

    def place(self, groups: Column, values: Column, after: bool) -> Column:
        """Where in `order` each value would go in its group: before its equals, or `after` them."""
        return self._count(groups, count_up_to(self.distinct, values, after))

    def start(self, groups: Column) -> Column:
        """Where in `order` each of these groups begins."""
        return self._count(groups, groups.backend.full(0, len(groups), POSITION))

    def stop(self, groups: Column) -> Column:
        """Where in `order` each of these groups has ended."""
        return self.start(groups.arithmetic("+", 1))

    def _count(self, groups: Column, ranks: Column) -> Column:
        if not len(self.codes) or not len(groups):
            return groups.backend.full(0, len(groups), POSITION).with_nulls_of(ranks)
        return groups.backend.numbers.count_up_to(self.codes, _codes(groups, ranks))


def _codes(groups: Column, ranks: Column) -> Column:
    """A group and a value's rank among all distinct ones, as one number that sorts like both."""
    scaled = groups.cast(pa.int64()).arithmetic("*", _GROUP_STRIDE)
    return scaled.arithmetic("+", ranks.cast(pa.int64()))

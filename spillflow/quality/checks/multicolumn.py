"""Checks of several values in one row."""

import functools
import itertools

import pyarrow as pa

from spillflow.backend import Column
from spillflow.core.errors import ConfigError, under_config_key
from spillflow.quality.base import evaluates
from spillflow.quality.rows import ColumnsCheck, any_of
from spillflow.quality.values import (
    Threshold,
    compare,
    float_type,
    in_precision_of,
    is_numeric,
    key_of,
    member,
    physical_type,
    require_comparable,
)
from spillflow.quality.view import PartitionView


def _same(left: Column, right: Column) -> Column:
    """Where the values are equal, or both missing."""
    equal = compare(left, "==", right)
    return equal.fill_null(left.is_null() & right.is_null()) if equal.null_count else equal


class _Flat(ColumnsCheck):
    def bind(self, schema: pa.Schema) -> None:
        self.require_flat()

    def values(self, view: PartitionView) -> list[Column]:
        return [view[name] for name in self.scope.columns]


@evaluates("expect_column_pair_values_to_be_equal")
class PairEqual(_Flat):
    """The two values are equal. A missing value equals nothing."""

    def violations(self, view: PartitionView) -> Column | None:
        first, second = self.values(view)
        return compare(first, "!=", second).fill_null(True)


@evaluates("expect_column_pair_values_a_to_be_greater_than_b")
class PairGreater(_Flat):
    """The first value is above the second, or with `or_equal` not below it."""

    def bind(self, schema: pa.Schema) -> None:
        require_comparable(schema, *self.scope.columns)

    def violations(self, view: PartitionView) -> Column | None:
        first, second = self.values(view)
        return compare(first, "<" if self.kwargs["or_equal"] else "<=", second).fill_null(True)


@evaluates("expect_column_pair_values_to_be_in_set")
class PairInSet(_Flat):
    """The two values are one of the pairs, in which null stands for a missing value."""

    def bind(self, schema: pa.Schema) -> None:
        super().bind(schema)
        pairs = set()
        for pair in self.kwargs["value_pairs_set"]:
            if len(pair) != 2:
                raise ConfigError(f"{pair} is not a pair.", ("kwargs", "value_pairs_set"))
            typed = zip(pair, self.types, strict=True)
            held = tuple(None if value is None else member(value, kind) for value, kind in typed)
            if held.count(None) == list(pair).count(None):
                pairs.add(held)
        self._members = [
            pa.array([pair[i] for pair in pairs], physical_type(kind))
            for i, kind in enumerate(self.types)
        ]

    def violations(self, view: PartitionView) -> Column | None:
        if not len(self._members[0]):
            return view.backend.full(True, view.rows, pa.bool_())
        lookup = view.backend.lookup([view.backend.column(each) for each in self._members])
        return lookup.find([key_of(each) for each in self.values(view)]).compare("<", 0)


@evaluates("expect_multicolumn_sum_to_equal")
class SumEquals(_Flat):
    """The row's values add up to exactly that total."""

    def bind(self, schema: pa.Schema) -> None:
        self.require(is_numeric, "numbers")
        kinds, total = set(self.types), self.kwargs["sum_total"]
        if any(map(pa.types.is_floating, kinds)):
            self._sum_type = float_type(kinds)
            total = in_precision_of(total, self._sum_type)
        elif pa.uint64() in kinds or any(map(pa.types.is_decimal, kinds)):
            self._sum_type = pa.decimal128(37, max(getattr(kind, "scale", 0) for kind in kinds))
        else:
            self._sum_type = pa.int64()
        with under_config_key("kwargs", "sum_total"):
            self._differs = Threshold.of("!=", total, self._sum_type)

    def violations(self, view: PartitionView) -> Column | None:
        kind = self._sum_type

        def add(total: Column, term: Column) -> Column:
            # Arrow widens a sum of decimals by a digit, and the cast takes that back.
            return total.arithmetic("+", term).cast(kind)

        terms = (c.cast(pa.int8()) if c.type == pa.bool_() else c for c in self.values(view))
        total = functools.reduce(add, (term.cast(kind) for term in terms))
        return self._differs.mask(total).fill_null(True)


@evaluates("expect_multicolumn_values_to_be_equal")
class AllEqual(_Flat):
    """The row's values are all equal, or all missing."""

    def violations(self, view: PartitionView) -> Column | None:
        first, *others = self.values(view)
        return any_of(~_same(first, other) for other in others)


@evaluates("expect_select_column_values_to_be_unique_within_record")
class UniqueWithinRecord(_Flat):
    """No two of the row's values are equal, or both missing."""

    def violations(self, view: PartitionView) -> Column | None:
        return any_of(_same(*pair) for pair in itertools.combinations(self.values(view), 2))

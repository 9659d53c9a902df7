"""Checks of each value on its own. A column's summary often settles them without a mask."""

import bisect
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.column import Comparison
from spillflow.core.errors import ConfigError, under_config_key
from spillflow.quality.base import evaluates
from spillflow.quality.rows import RowCheck, any_of
from spillflow.quality.values import Threshold, key_of, literal, members
from spillflow.quality.view import PartitionView


@evaluates("expect_column_values_to_not_be_null")
class NotNull(RowCheck):
    """No value is null or NaN."""

    checks_nulls = True

    def count(self, view: PartitionView) -> int:
        return view.missing(self.column)

    def violations(self, view: PartitionView) -> Column | None:
        return view[self.column].is_null() if self.count(view) else None


@evaluates("expect_column_values_to_be_null")
class Null(RowCheck):
    """Each value is null or NaN."""

    checks_nulls = True

    def count(self, view: PartitionView) -> int:
        return view.rows - view.missing(self.column)

    def violations(self, view: PartitionView) -> Column | None:
        return view[self.column].is_valid() if self.count(view) else None


def beyond_bounds(kwargs: Mapping[str, Any], kind: pa.DataType) -> list[Threshold]:
    """The tests of which a value outside an expectation's bounds passes one."""
    below: Comparison = "<=" if kwargs.get("strict_min") else "<"
    above: Comparison = ">=" if kwargs.get("strict_max") else ">"
    tests, positions = [], []
    for name, op in (("min_value", below), ("max_value", above)):
        if kwargs.get(name) is not None:
            with under_config_key("kwargs", name):
                tests.append(Threshold.of(op, kwargs[name], kind))
                positions.append(literal(kwargs[name], kind))
    if not tests:
        raise ConfigError("Give `min_value`, `max_value` or both.", ("kwargs",))
    if positions != sorted(positions):
        raise ConfigError("This is above `max_value`.", ("kwargs", "min_value"))
    return tests


@evaluates("expect_column_values_to_be_between")
class Between(RowCheck):
    """Each number, date or time lies within the bounds."""

    reads_summary = True

    def bind(self, schema: pa.Schema) -> None:
        self._tests = beyond_bounds(self.kwargs, self.type)

    def violations(self, view: PartitionView) -> Column | None:
        summary = view.summary(self.column)
        tests = [test for test in self._tests if not test.excluded_by(summary)]
        return any_of(test.mask(view.frame[self.column]) for test in tests) if tests else None


@evaluates("expect_column_values_to_be_in_set")
class InSet(RowCheck):
    """Each value is in the set."""

    reads_summary = True

    def bind(self, schema: pa.Schema) -> None:
        self.require_flat()
        self._members = members(self.kwargs["value_set"] or (), self.type)
        self._integers = (
            self._members.to_pylist() if pa.types.is_integer(self._members.type) else []
        )

    def _span(self, view: PartitionView) -> tuple[int, int] | None:
        """How many members lie in an integer column's range, and how many integers do."""
        if not self._integers:
            return None
        summary = view.summary(self.column)
        start = bisect.bisect_left(self._integers, summary.lowest)
        stop = bisect.bisect_right(self._integers, summary.highest)
        return stop - start, summary.highest - summary.lowest + 1

    def _inside(self, view: PartitionView) -> Column:
        return key_of(view.frame[self.column]).is_in(self._members)

    def violations(self, view: PartitionView) -> Column | None:
        span = self._span(view)
        if self.kwargs["value_set"] is None or (span and span[0] == span[1]):
            return None
        return ~self._inside(view)


@evaluates("expect_column_values_to_not_be_in_set")
class NotInSet(InSet):
    """No value is in the set."""

    def violations(self, view: PartitionView) -> Column | None:
        span = self._span(view)
        return None if span and not span[0] else self._inside(view)

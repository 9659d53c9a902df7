"""Checks of one figure for a whole column."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import pyarrow as pa

from spillflow.core.errors import ConfigError, under_config_key
from spillflow.quality.base import Check, CheckResult, Steps, evaluates, request_metric
from spillflow.quality.statistics import (
    INTERPOLATIONS,
    MinMax,
    RowCount,
    Summarize,
    quantiles,
    std_of,
)
from spillflow.quality.values import from_physical, in_precision_of, is_numeric, literal

_MOMENT = pa.timestamp("us")


def _is_ordered(kind: pa.DataType) -> bool:
    return is_numeric(kind) or bool(pa.types.is_temporal(kind))


def _position(bound: Any, kind: pa.DataType) -> Any:
    """A bound on a figure of that type. Python compares integers and floats exactly."""
    if bound is None or (is_numeric(kind) and isinstance(bound, int | float)):
        return bound
    return literal(bound, kind)


class Bounded(Check):
    """A figure lies within `min_value` and `max_value`. One that does not exist fails."""

    def figure_type(self) -> pa.DataType:
        """The type whose physical values the figure is among."""
        return pa.float64()

    def bind(self, schema: pa.Schema) -> None:
        self._bounds = []
        for name in ("min_value", "max_value"):
            with under_config_key("kwargs", name):
                self._bounds.append(_position(self.kwargs.get(name), self.figure_type()))

    @abstractmethod
    def observe(self) -> Steps[Any]:
        """The figure, or `None`."""

    def evaluate(self) -> Steps[CheckResult]:
        figure = yield from self.observe()
        if figure is None or figure != figure:
            return CheckResult(False, {"observed_value": None})
        observed = from_physical(figure, self.figure_type())
        return CheckResult(self.within(figure), {"observed_value": observed})

    def within(self, figure: Any) -> bool:
        """Whether it lies within the bounds."""
        figure, low, high = (self.as_compared(each) for each in (figure, *self._bounds))
        strict = self.kwargs.get
        above = low is None or (figure > low if strict("strict_min") else figure >= low)
        below = high is None or (figure < high if strict("strict_max") else figure <= high)
        return bool(above and below)

    def as_compared(self, number: Any) -> Any:
        """The figure or a bound, in the precision in which they are compared."""
        return number


class _OfValues(Bounded):
    """pandas gives such a figure of a float32 column as a float32."""

    def as_compared(self, number: Any) -> Any:
        return in_precision_of(number, self.type)


class _Typical(_OfValues):
    """A figure of the column's own kind: a number, a date or a time."""

    def figure_type(self) -> pa.DataType:
        return self.type

    def bind(self, schema: pa.Schema) -> None:
        self.require(_is_ordered, "numbers, dates or times")
        super().bind(schema)


@evaluates("expect_column_mean_to_be_between")
class Mean(_Typical):
    """The mean lies within the bounds."""

    def observe(self) -> Steps[Any]:
        summary = yield from request_metric(Summarize(self.scope))
        if not summary.size:
            return None
        # An exact total gives the same mean to the last digit, however the rows are partitioned.
        return summary.total / summary.size if isinstance(summary.total, int) else summary.mean


@evaluates("expect_column_median_to_be_between")
class Median(_Typical):
    """The exact median lies within the bounds."""

    def observe(self) -> Steps[Any]:
        (median,) = yield from quantiles(self.scope, [0.5], "midpoint")
        return median


@evaluates("expect_column_min_to_be_between")
class Min(_Typical):
    """The lowest value lies within the bounds. The lowest text is read as a date."""

    end: ClassVar[int] = 0

    def figure_type(self) -> pa.DataType:
        return _MOMENT if self.type == pa.string() else self.type

    def bind(self, schema: pa.Schema) -> None:
        (Bounded if self.type == pa.string() else _Typical).bind(self, schema)

    def observe(self) -> Steps[Any]:
        if pa.types.is_decimal(self.type):
            ends = yield from request_metric(MinMax(self.scope))
            return float(ends[self.end]) if ends else None
        summary = yield from request_metric(Summarize(self.scope))
        return (summary.lowest, summary.highest)[self.end]

    def evaluate(self) -> Steps[CheckResult]:
        if self.type != pa.string():
            return (yield from super().evaluate())
        ends = yield from request_metric(MinMax(self.scope))
        text, passed = ends[self.end] if ends else None, bool(ends) and self._bounds == [None] * 2
        with contextlib.suppress(ConfigError):
            passed = passed or self.within(literal(text, _MOMENT))
        return CheckResult(passed, {"observed_value": text})


@evaluates("expect_column_max_to_be_between")
class Max(Min):
    """The highest value lies within the bounds. The highest text is read as a date."""

    end = 1


class _OfNumbers(_OfValues):
    def bind(self, schema: pa.Schema) -> None:
        self.require(is_numeric, "numbers")
        super().bind(schema)


@evaluates("expect_column_sum_to_be_between")
class Sum(_OfNumbers):
    """The sum lies within the bounds. A sum of integers is exact, and cannot overflow."""

    def observe(self) -> Steps[Any]:
        return (yield from request_metric(Summarize(self.scope))).total


@evaluates("expect_column_stdev_to_be_between")
class Stdev(_OfNumbers):
    """The sample standard deviation lies within the bounds."""

    def observe(self) -> Steps[Any]:
        return std_of((yield from request_metric(Summarize(self.scope))))


@evaluates("expect_column_proportion_of_non_null_values_to_be_between")
class NonNullShare(Bounded):
    """The share of values that are neither null nor NaN lies within the bounds."""

    def observe(self) -> Steps[Any]:
        rows, summary = yield [RowCount(self.scope), Summarize(self.scope)]
        return summary.size / rows if rows else 0


@evaluates("expect_column_quantile_values_to_be_between")
class Quantiles(Check):
    """Each exact quantile lies in its range. `allow_relative_error` names an interpolation."""

    def bind(self, schema: pa.Schema) -> None:
        self.require(_is_ordered, "numbers, dates or times")
        self._how = self.kwargs["allow_relative_error"] or "nearest"
        if self._how not in INTERPOLATIONS:
            problem = (
                f"Quantiles are exact, so this is false or one of {', '.join(INTERPOLATIONS)}."
            )
            raise ConfigError(problem, ("kwargs", "allow_relative_error"))
        wanted: Mapping[str, Any] = self.kwargs["quantile_ranges"]
        self._shares = list(wanted["quantiles"])
        with under_config_key("kwargs", "quantile_ranges"):
            ranges = wanted["value_ranges"]
            if len(ranges) != len(self._shares) or not all(0 <= q <= 1 for q in self._shares):
                raise ConfigError("Give quantiles from 0 to 1, and a range for each.")
            self._ranges = [[_position(end, self.type) for end in ends] for ends in ranges]

    def evaluate(self) -> Steps[CheckResult]:
        found = yield from quantiles(self.scope, self._shares, self._how)
        passed = [self._near(value, *ends) for value, ends in zip(found, self._ranges, strict=True)]
        values = [from_physical(value, self.type) for value in found]
        observed = {"quantiles": self._shares, "values": values}
        result = {"observed_value": observed, "details": {"success_details": passed}}
        return CheckResult(all(passed), result)

    def _near(self, value: Any, low: Any, high: Any) -> bool:
        """Great Expectations lets a quantile miss its range by 0.01 % of the bound."""
        if value is None:
            return False
        inside = (low is None or low <= value) and (high is None or value <= high)
        ends = (end for end in (low, high) if end is not None and math.isfinite(end))
        return bool(inside or any(abs(value - end) <= 1e-8 + 1e-4 * abs(end) for end in ends))

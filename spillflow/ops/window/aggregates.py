"""Aggregates over a window's frame. They follow the `aggregate` step in types and in errors."""

import functools
import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.column import Comparison
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import is_number, type_name
from spillflow.expr import decimals, parse
from spillflow.expr.casts import convert
from spillflow.expr.comparisons import compare
from spillflow.expr.elements import joined, listed
from spillflow.expr.types import MOST_DIGITS
from spillflow.ops.aggregation.reducers import of_each_list
from spillflow.ops.window.folds import exact_totals, float_totals, fold
from spillflow.ops.window.frames import Ranges
from spillflow.ops.window.functions import Framed, Function, Ranking, row_number
from spillflow.ops.window.rows import SortedRows

_is = pa.types
_FLOAT, _INT = pa.float64(), pa.int64()


@dataclass
class Aggregate(Framed):
    """A function of the merged states of a frame's rows. `value` is the column of its argument."""

    value: str

    @abstractmethod
    def combine(self, earlier: Frame, later: Frame) -> Frame:
        """The states of two spans as one."""

    @abstractmethod
    def finish(self, merged: Frame) -> Column:
        """The result for each merged state."""

    def merge(self, states: Frame, ranges: Ranges) -> Frame:
        """The state of each span."""
        return fold(states, ranges, self.combine)

    def digested(self, states: Frame, ranges: Ranges) -> Frame:
        return self.merge(states, ranges)

    def result(self, rows: SortedRows, states: Frame) -> Column:
        if not self.frame.is_whole_partition:
            pieces = (
                self.merge(states, Ranges(rows.own(start), rows.own(stop), within))
                for start, stop, within in self.frame.ranges(rows)
            )
            return self.finish(functools.reduce(self.combine, pieces))
        number, edges = rows.own(rows.partitions.number), rows.partitions.edges
        first, last = number.min_max() if len(number) else (0, -1)
        starts, stops = edges.slice(first, last + 1), edges.slice(first + 1, last + 2)
        merged = self.merge(states, Ranges(starts, stops, rows.partitions))
        return self.finish(merged).take(number.arithmetic("-", first))


def _numbers(values: Column) -> Column:
    if _is.is_boolean(values.type):
        return values.cast(pa.int8())
    if not is_number(values.type) and not _is.is_null(values.type):
        raise ConfigError(f"Its argument is {type_name(values.type)}, where a number is needed.")
    return values.cast(_FLOAT) if _is.is_null(values.type) else values


class Additive(Aggregate):
    """An aggregate whose states are added up."""

    def merge(self, states: Frame, ranges: Ranges) -> Frame:
        totals = {
            name: (float_totals if column.type == _FLOAT else exact_totals)(column, ranges)
            for name, column in states.columns.items()
        }
        return Frame(states.backend, totals)

    def combine(self, earlier: Frame, later: Frame) -> Frame:
        totals = {
            name: decimals.wrapping(column, "+", later[name])
            if _is.is_decimal(column.type)
            else column.arithmetic("+", later[name])
            for name, column in earlier.columns.items()
        }
        return Frame(earlier.backend, totals)


def _ones(values: Column) -> Column:
    return values.is_valid().cast(_INT)


def _if_any(result: Column, merged: Frame) -> Column:
    return result.where(merged["count"].compare(">", 0))


class Count(Additive):
    """The values that are not null."""

    def states(self, inputs: Frame) -> dict[str, Column]:
        return {"count": _ones(inputs[self.value])}

    def finish(self, merged: Frame) -> Column:
        return merged["count"]


class Sum(Additive):
    """An exact sum wraps, which its `estimate` in floats shows."""

    def states(self, inputs: Frame) -> dict[str, Column]:
        values = _numbers(inputs[self.value])
        kind = values.type
        if _is.is_floating(kind):
            return {"count": _ones(values), "sum": values.cast(_FLOAT)}
        if _is.is_decimal(kind):
            wide = values.backend.numbers.reinterpret(
                values, pa.decimal128(MOST_DIGITS, kind.scale)
            )
        else:
            wide = values.cast(pa.uint64() if _is.is_unsigned_integer(kind) else _INT)
        return {"count": _ones(values), "sum": wide, "estimate": _unscaled_floats(values)}

    def merge(self, states: Frame, ranges: Ranges) -> Frame:
        if "estimate" in states.columns:
            largest = max(abs(end or 0) for end in states["estimate"].min_max())
            if largest * states.rows < _wrap_distance(states["sum"]):
                merged = super().merge(states.select(["count", "sum"]), ranges)
                return merged.assign({"estimate": _unscaled_floats(merged["sum"])})
        return super().merge(states, ranges)

    def finish(self, merged: Frame) -> Column:
        total = merged["sum"]
        if "estimate" in merged.columns:
            estimate, limit = merged["estimate"], _wrap_distance(total)
            if max(abs(end or 0) for end in estimate.min_max()) >= limit:
                gap = estimate.arithmetic("-", _unscaled_floats(total)).function("abs")
                is_decimal = _is.is_decimal(total.type)
                if gap.compare(">", limit).sum() or (is_decimal and (~decimals.fits(total)).sum()):
                    wider = "DOUBLE" if is_decimal else "DOUBLE or DECIMAL"
                    raise InputError(
                        f"A window's sum of {self.value} overflows {type_name(total.type)}. "
                        f"Cast it to {wider}."
                    )
        return _if_any(total, merged)


def _wrap_distance(total: Column) -> float:
    """A size below which a sum fits, and which is less than the error of one that has wrapped."""
    return math.ldexp(1, total.type.bit_width - 2)


def _unscaled_floats(values: Column) -> Column:
    if _is.is_decimal(values.type):
        values = values.backend.numbers.reinterpret(values, pa.decimal128(MOST_DIGITS, 0))
    return values.cast_unchecked(_FLOAT)


class Mean(Additive):
    """Decimals are added without their point, so that the only rounding is in the division."""

    def states(self, inputs: Frame) -> dict[str, Column]:
        values = _numbers(inputs[self.value])
        scale = 10.0**values.type.scale if _is.is_decimal(values.type) else 1.0
        counts = _ones(values).cast(_FLOAT).arithmetic("*", scale) if scale > 1 else _ones(values)
        return {"count": counts, "sum": _unscaled_floats(values)}

    def finish(self, merged: Frame) -> Column:
        return _if_any(merged["sum"].arithmetic("/", merged["count"].cast(_FLOAT)), merged)


@dataclass
class Truth(Additive):
    """`bool_or` if `sought` is true, and `bool_and` if it is false."""

    sought: bool

    def states(self, inputs: Frame) -> dict[str, Column]:
        values = inputs[self.value]
        if values.type not in (pa.bool_(), pa.null()):
            raise ConfigError(f"Its argument is {type_name(values.type)}, where bool is needed.")
        values = values.cast(pa.bool_())
        return {"count": _ones(values), "found": (values if self.sought else ~values).cast(_INT)}

    def finish(self, merged: Frame) -> Column:
        return _if_any(merged["found"].compare(">" if self.sought else "==", 0), merged)


@dataclass
class Extreme(Aggregate):
    """The `value` of the first row whose `key` is `better` than all others: `min`, `arg_max`...

    Rows whose value is null count only `with_nulls`.
    """

    key: str
    better: Comparison
    with_nulls: bool = False

    def states(self, inputs: Frame) -> dict[str, Column]:
        key, value = inputs[self.key], inputs[self.value]
        compare(key.slice(0, 0), self.better, key.slice(0, 0))  # refuses what has no order
        if self.key == self.value:
            return {"key": key}
        key = key if self.with_nulls else key.with_nulls_of(value)
        return {"key": key, "value": value.with_nulls_of(key)}

    def combine(self, earlier: Frame, later: Frame) -> Frame:
        wins = compare(later["key"], self.better, earlier["key"]) | earlier["key"].is_null()
        return later.assign({n: later[n].where(wins, earlier[n]) for n in later.names})

    def finish(self, merged: Frame) -> Column:
        return merged["key" if self.key == self.value else "value"]


@dataclass
class Moment(Aggregate):
    """Variances, or covariances with `other`, from sums of products of distances from the means.

    Those do not cancel, as sums of squares do. `statistic` is the function's name in SQL.
    """

    other: str | None
    statistic: str

    @property
    def _products(self) -> list[str]:
        return ["xx"] if self.other is None else ["xx", "xy", "yy"]

    def states(self, inputs: Frame) -> dict[str, Column]:
        x = convert(_numbers(inputs[self.value]), _FLOAT)
        means = {"x": x}
        if self.other is not None:
            y = convert(_numbers(inputs[self.other]), _FLOAT)
            means = {"x": x.with_nulls_of(y), "y": y.with_nulls_of(x)}
        zero = {name: column.arithmetic("-", column) for name, column in means.items()}
        products = {a + b: zero[a].arithmetic("*", zero[b]) for a, b in map(tuple, self._products)}
        count = inputs.backend.full(1, inputs.rows, _FLOAT).with_nulls_of(means["x"])
        return {"count": count, **means, **products}

    def combine(self, earlier: Frame, later: Frame) -> Frame:
        merged = {"count": earlier["count"].arithmetic("+", later["count"])}
        share = later["count"].arithmetic("/", merged["count"])
        gaps = {n: later[n].arithmetic("-", earlier[n]) for n in "xy" if n in later.columns}
        for name, gap in gaps.items():
            merged[name] = earlier[name].arithmetic("+", gap.arithmetic("*", share))
        weight = share.arithmetic("*", earlier["count"])
        for name in self._products:
            between = gaps[name[0]].arithmetic("*", gaps[name[1]]).arithmetic("*", weight)
            merged[name] = earlier[name].arithmetic("+", later[name]).arithmetic("+", between)
        return later.assign(
            {n: c.fill_null(earlier[n]).fill_null(later[n]) for n, c in merged.items()}
        )

    def finish(self, merged: Frame) -> Column:
        if self.statistic == "corr":
            roots = merged["xx"].function("sqrt").arithmetic("*", merged["yy"].function("sqrt"))
            return (
                merged["xy"]
                .arithmetic("/", roots)
                .where(roots.compare("!=", 0), math.nan)
                .with_nulls_of(roots)
            )
        freedom = merged["count"].arithmetic("-", int(self.statistic.endswith("_samp")))
        spread = merged["xx" if self.other is None else "xy"]
        result = spread.arithmetic("/", freedom.where(freedom.compare(">", 0)))
        return result.function("sqrt") if self.statistic.startswith("stddev") else result


@dataclass
class Collect(Aggregate):
    """The values of the `eligible` rows as a list, or with a `separator`, as text."""

    eligible: str
    separator: str | None

    def states(self, inputs: Frame) -> dict[str, Column]:
        wanted = convert(inputs[self.eligible], pa.bool_())
        return {"values": listed([inputs[self.value]]).where(wanted)}

    def combine(self, earlier: Frame, later: Frame) -> Frame:
        pair = [earlier["values"], later["values"]]
        both = joined(pair).where(pair[0].is_valid() | pair[1].is_valid())
        return later.assign({"values": both})

    def digested(self, states: Frame, ranges: Ranges) -> Frame:
        frame = self.frame
        if frame.unit == "rows" and not (frame.start.is_unbounded or frame.end.is_unbounded):
            # No such frame reaches a stretch of several rows, whose values need not be kept.
            return states.take(ranges.start)
        return self.merge(states, ranges)

    def finish(self, merged: Frame) -> Column:
        lists = merged["values"]
        return lists if self.separator is None else lists.backend.text.join(lists, self.separator)


@dataclass
class OfValues(Collect):
    """A quantile or the `count` of distinct values, from a list of the frame's."""

    statistic: str
    fraction: float

    def finish(self, merged: Frame) -> Column:
        lists = merged["values"]
        if self.statistic == "count":
            return parse('coalesce(list_unique("values"), 0)').evaluate(merged)
        if pa.types.is_nested(kind := lists.type.value_type):
            raise ConfigError(f"Its argument is {type_name(kind)}, which cannot be sorted.")
        if self.statistic == "quantile_cont":
            lists = lists.with_elements(_numbers(lists.elements()))
        return of_each_list(self.statistic, lists, self.fraction)


@dataclass
class Quantile(Aggregate):
    """A quantile of a whole partition that is ordered by `value`, with nulls last.

    Once each row knows its place, the one or two that decide it are handed to all others.
    """

    fraction: Fraction
    continuous: bool

    @property
    def earlier(self) -> Mapping[str, Function]:
        return {
            "place": Ranking(row_number),
            f"count of {self.value}": Count(self.frame, self.value),
        }

    def states(self, inputs: Frame) -> dict[str, Column]:
        values, place, count = inputs[self.value], *(inputs[name] for name in self.earlier)
        above, below = self.fraction.as_integer_ratio()
        if not self.continuous:
            wanted = count.arithmetic("*", above).arithmetic("+", below - 1).arithmetic("//", below)
            return {"low": values.where(place.compare("==", wanted.clip(1, None)))}
        values = convert(_numbers(values), _FLOAT)
        scaled = count.arithmetic("-", 1).clip(0, None).arithmetic("*", above)
        low, excess = (
            scaled.arithmetic("//", below).arithmetic("+", 1),
            scaled.arithmetic("%", below),
        )
        return {
            "low": values.where(place.compare("==", low)),
            "high": values.where(place.compare("==", low.arithmetic("+", 1))),
            "share": excess.cast(_FLOAT).arithmetic("/", below),
        }

    def combine(self, earlier: Frame, later: Frame) -> Frame:
        return later.assign({name: earlier[name].fill_null(later[name]) for name in later.names})

    def finish(self, merged: Frame) -> Column:
        if not self.continuous:
            return merged["low"]
        low, high, share = merged["low"], merged["high"], merged["share"]
        rest = share.function("negate").arithmetic("+", 1)
        between = low.arithmetic("*", rest).arithmetic("+", high.arithmetic("*", share))
        return between.where(share.compare(">", 0) & low.compare("!=", high), low)

"""Row-wise checks that depend on the other rows. Earlier passes learn what they need."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.column import Comparison
from spillflow.core.errors import ConfigError
from spillflow.memory.spillable import nested_pin_scope
from spillflow.quality.base import CheckResult, RowMetric, Steps, evaluates, request_metric
from spillflow.quality.counts import DuplicateKeys, key_frame, keys_of
from spillflow.quality.rows import ColumnsCheck, CountUnexpected, RowCheck, expand_mask
from spillflow.quality.statistics import Summarize, quantiles, std_of
from spillflow.quality.values import is_numeric, to_physical
from spillflow.quality.view import PartitionView


class _MultiPassCheck(RowCheck):
    """Until it has learned something, it finds no row unexpected."""

    compares_rows = True
    learned: Any = None

    def with_learned(self, learned: Any) -> Self:
        taught = copy.copy(self)
        taught.learned = learned
        return taught

    def evaluate_with(self, learned: Any) -> Steps[CheckResult]:
        return RowCheck.evaluate(self.with_learned(learned))


@evaluates("expect_column_values_to_be_unique")
class Unique(_MultiPassCheck):
    """No value occurs twice in the whole table. Every copy of one that does is unexpected."""

    def bind(self, schema: pa.Schema) -> None:
        self.require_flat()

    def evaluate(self) -> Steps[CheckResult]:
        repeated, tally = yield [DuplicateKeys(self.scope), CountUnexpected(self.scope, self)]
        if repeated.params["size"]:
            return (yield from self.evaluate_with(repeated.key))
        return (yield from self.conclude(tally))

    def violations(self, view: PartitionView) -> Column | None:
        if self.learned is None:
            return None
        tables, backend = view.persisted[self.learned].tables, view.backend
        keys = keys_of(key_frame(view, self.scope.columns))
        if len(tables.by_name) == 1:
            lookup = tables.derived("index", lambda: backend.lookup(keys_of(tables["keys"])))
            return lookup.find(keys).compare(">=", 0)
        # An index for every piece would not fit, so each is built for this probe alone.
        found = backend.full(False, view.rows, pa.bool_())
        for name in tables.by_name:
            with nested_pin_scope():
                if (piece := tables[name]).rows:
                    found = found | backend.lookup(keys_of(piece)).find(keys).compare(">=", 0)
        return found


@evaluates("expect_compound_columns_to_be_unique")
class CompoundUnique(Unique, ColumnsCheck):
    """No combination of values occurs twice in the whole table. Missing values are equal."""


@dataclass(frozen=True)
class _Last(RowMetric):
    """Each partition's last physical value, or `None`."""

    def partial(self, view: PartitionView) -> list[Any]:
        values = to_physical(view.present(self.column))
        return values.slice(len(values) - 1, len(values)).to_list() if len(values) else [None]

    def merge(self, partials: Sequence[list[Any]]) -> list[Any]:
        return [value for each in partials for value in each]


@evaluates("expect_column_values_to_be_increasing")
class Increasing(_MultiPassCheck):
    """No value is below the one before it, in the order of the files and their rows."""

    wrong_way: ClassVar[tuple[Comparison, Comparison]] = ("<", "<=")

    def bind(self, schema: pa.Schema) -> None:
        self.require_flat()

    def evaluate(self) -> Steps[CheckResult]:
        before = [None]
        for last in (yield from request_metric(_Last(self.scope))):
            before.append(before[-1] if last is None else last)
        return (yield from self.evaluate_with(before))

    def violations(self, view: PartitionView) -> Column | None:
        backend, column = view.backend, view[self.column]
        values = to_physical(view.present(self.column))
        carried = backend.full(self.learned[view.index], 1, values.type)
        previous = backend.concat_columns([carried, values.slice(0, len(values) - 1)])
        wrong = values.compare(self.wrong_way[bool(self.kwargs["strictly"])], previous)
        return expand_mask(wrong, column.is_valid()) if column.null_count else wrong


@evaluates("expect_column_values_to_be_decreasing")
class Decreasing(Increasing):
    """No value is above the one before it, in the order of the files and their rows."""

    wrong_way = (">", ">=")


class _Window(_MultiPassCheck):
    reads_summary = True

    def bind(self, schema: pa.Schema) -> None:
        self.require(is_numeric, "numbers")

    def floats(self, view: PartitionView) -> Column:
        return view.frame[self.column].cast(pa.float64())

    def extremes(self, view: PartitionView) -> tuple[float, float]:
        summary = view.summary(self.column)
        return float(summary.lowest), float(summary.highest)


@evaluates("expect_column_value_z_scores_to_be_less_than")
class ZScores(_Window):
    """Each value's distance from the whole column's mean, in standard deviations, is less."""

    def evaluate(self) -> Steps[CheckResult]:
        summary = yield from request_metric(Summarize(self.scope))
        std = std_of(summary)
        return (yield from self.evaluate_with((summary.mean, std) if std else None))

    def violations(self, view: PartitionView) -> Column | None:
        if self.learned is None:
            return None
        (mean, std), both = self.learned, self.kwargs["double_sided"]
        limit = abs(self.kwargs["threshold"]) if both else self.kwargs["threshold"]
        ends = [(end - mean) / std for end in self.extremes(view)]
        if max(map(abs, ends) if both else ends) < limit:
            return None
        scores = self.floats(view).arithmetic("-", mean).arithmetic("/", std)
        return (scores.function("abs") if both else scores).compare(">=", limit)


@evaluates("expect_column_values_to_not_be_outliers")
class NotOutliers(_Window):
    """Each value is near enough to the whole column's quartiles (`iqr`) or mean (`std`)."""

    def bind(self, schema: pa.Schema) -> None:
        super().bind(schema)
        if self.kwargs["method"] not in ("iqr", "std"):
            raise ConfigError("This should be `iqr` or `std`.", ("kwargs", "method"))

    def evaluate(self) -> Steps[CheckResult]:
        if self.kwargs["method"] == "iqr":
            low, high = yield from quantiles(self.scope, [0.25, 0.75], "linear")
            spread = None if low is None else high - low
        else:
            summary = yield from request_metric(Summarize(self.scope))
            low, high, spread = summary.mean, summary.mean, std_of(summary)
        if spread is None or not math.isfinite(spread):
            return (yield from self.evaluate_with(None))
        return (yield from self.evaluate_with((low, high, spread * self.kwargs["multiplier"])))

    def violations(self, view: PartitionView) -> Column | None:
        if self.learned is None:
            return None
        (low, high, reach), (lowest, highest) = self.learned, self.extremes(view)
        if self.kwargs["method"] == "std" and reach > 0:
            if max(highest - low, low - lowest) < reach:
                return None
            return self.floats(view).arithmetic("-", low).function("abs").compare(">=", reach)
        if low - reach <= lowest and highest <= high + reach:
            return None
        values = self.floats(view)
        return values.compare("<", low - reach) | values.compare(">", high + reach)

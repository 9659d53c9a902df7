"""Checks of a column's distinct values."""

from collections.abc import Sequence
from typing import Any, ClassVar

import pyarrow as pa

from spillflow.quality.base import EXAMPLES, Check, CheckResult, Steps, evaluates, request_metric
from spillflow.quality.checks.aggregates import Bounded
from spillflow.quality.counts import Distinct, MostCommon, SetOverlap
from spillflow.quality.values import from_physical, member, members


def from_keys(keys: Sequence[Any], kind: pa.DataType) -> list[Any]:
    """Counted values, as values of the column's own type."""
    return [bool(key) if kind == pa.bool_() else from_physical(key, kind) for key in keys]


@evaluates("expect_column_unique_value_count_to_be_between")
class DistinctCount(Bounded):
    """The exact number of distinct values lies within the bounds."""

    def bind(self, schema: pa.Schema) -> None:
        self.require_flat()
        super().bind(schema)

    def observe(self) -> Steps[Any]:
        distinct, _ = yield from request_metric(Distinct(self.scope))
        return distinct


@evaluates("expect_column_proportion_of_unique_values_to_be_between")
class DistinctShare(DistinctCount):
    """The number of distinct values, as a share of all values, lies within the bounds."""

    def observe(self) -> Steps[Any]:
        distinct, values = yield from request_metric(Distinct(self.scope))
        return distinct / values if values else 0


class _WithSet(Check):
    def bind(self, schema: pa.Schema) -> None:
        self.require_flat()
        self.wanted = list(self.kwargs["value_set"] or ())
        self.members = tuple(members(self.wanted, self.type).to_pylist())


@evaluates("expect_column_distinct_values_to_equal_set")
class DistinctEqualSet(_WithSet):
    """The distinct values are exactly those of the set."""

    forbids_others: ClassVar[bool] = True
    requires_all: ClassVar[bool] = True

    def evaluate(self) -> Steps[CheckResult]:
        overlap = yield from request_metric(SetOverlap(self.scope, self.members))
        result: dict[str, Any] = {"observed_value": None}
        if self.forbids_others:
            result["unexpected_count"] = overlap.others
            result["partial_unexpected_list"] = from_keys(overlap.examples, self.type)
        if self.requires_all:
            absent = (each for each in self.wanted if member(each, self.type) not in overlap.found)
            missing = list(dict.fromkeys(absent))
            result["missing_count"] = len(missing)
            result["partial_missing_list"] = missing[:EXAMPLES]
        return CheckResult(
            not (result.get("unexpected_count") or result.get("missing_count")), result
        )


@evaluates("expect_column_distinct_values_to_be_in_set")
class DistinctInSet(DistinctEqualSet):
    """Each distinct value is in the set."""

    requires_all = False


@evaluates("expect_column_distinct_values_to_contain_set")
class DistinctContainSet(DistinctEqualSet):
    """Each member of the set occurs."""

    forbids_others = False


@evaluates("expect_column_most_common_value_to_be_in_set")
class MostCommonInSet(_WithSet):
    """The most common value is in the set. A tie fails, unless `ties_okay`."""

    def evaluate(self) -> Steps[CheckResult]:
        modes = yield from request_metric(MostCommon(self.scope, self.members))
        passed = modes.in_set and (bool(self.kwargs["ties_okay"]) or len(modes.values) == 1)
        return CheckResult(passed, {"observed_value": from_keys(modes.values, self.type)})

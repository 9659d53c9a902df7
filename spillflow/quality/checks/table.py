"""Checks of the table's size and its columns' names."""

import itertools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from spillflow.quality.base import Check, CheckResult, Steps, evaluates, request_metric
from spillflow.quality.checks.aggregates import Bounded
from spillflow.quality.statistics import RowCount


class TableCheck(Check):
    """A check that reads no column's values."""

    @staticmethod
    def columns_in(kwargs: Mapping[str, Any]) -> Sequence[str]:
        return ()

    def bind(self, schema: pa.Schema) -> None:
        super().bind(schema)
        self.names: list[str] = schema.names


@evaluates("expect_table_row_count_to_be_between")
class RowCountBetween(TableCheck, Bounded):
    """The number of rows lies within the bounds."""

    def observe(self) -> Steps[Any]:
        return request_metric(RowCount(self.scope))


@evaluates("expect_table_row_count_to_equal")
class RowCountEquals(RowCountBetween):
    """There are exactly that many rows."""

    def within(self, figure: Any) -> bool:
        return bool(figure == self.kwargs["value"])


@evaluates("expect_table_column_count_to_be_between")
class ColumnCountBetween(TableCheck, Bounded):
    """The number of columns lies within the bounds."""

    def observe(self) -> Steps[Any]:
        yield from ()
        return len(self.names)


@evaluates("expect_table_column_count_to_equal")
class ColumnCountEquals(ColumnCountBetween):
    """There are exactly that many columns."""

    def within(self, figure: Any) -> bool:
        return bool(figure == self.kwargs["value"])


class _OfNames(TableCheck):
    @abstractmethod
    def judge(self) -> CheckResult:
        """The verdict, which takes no rows."""

    def evaluate(self) -> Steps[CheckResult]:
        yield from ()
        return self.judge()


@evaluates("expect_column_to_exist")
class ColumnExists(_OfNames):
    """The column exists, and stands at `column_index` if that is given."""

    def judge(self) -> CheckResult:
        index = self.kwargs.get("column_index")
        allowed = self.names if index is None else self.names[index:][:1]
        return CheckResult(self.kwargs["column"] in allowed, {})


@evaluates("expect_table_columns_to_match_ordered_list")
class ColumnsMatchList(_OfNames):
    """The columns are those, in that order."""

    def judge(self) -> CheckResult:
        expected = self.kwargs["column_list"]
        pairs = itertools.zip_longest(self.names if expected is None else expected, self.names)
        mismatched = [
            {"Expected Column Position": position, "Expected": wanted, "Found": found}
            for position, (wanted, found) in enumerate(pairs)
            if wanted != found
        ]
        details = {"details": {"mismatched": mismatched}} if mismatched else {}
        return CheckResult(not mismatched, {"observed_value": self.names, **details})


@evaluates("expect_table_columns_to_match_set")
class ColumnsMatchSet(_OfNames):
    """The columns are those, in any order; without `exact_match`, there may be more."""

    def judge(self) -> CheckResult:
        expected, found = set(self.kwargs["column_set"] or ()), set(self.names)
        differences = {"unexpected": sorted(found - expected), "missing": sorted(expected - found)}
        mismatched = {kind: names for kind, names in differences.items() if names}
        details = {"details": {"mismatched": mismatched}} if mismatched else {}
        passed = not (mismatched if self.kwargs["exact_match"] else differences["missing"])
        return CheckResult(passed, {"observed_value": sorted(found), **details})


class Unevaluable(_OfNames):
    """Stands for an expectation whose column is absent, which fails."""

    def __init__(self, reason: str) -> None:
        super().__init__({}, pa.schema([]))
        self.reason = reason

    def judge(self) -> CheckResult:
        return CheckResult(False, {"details": {"error": self.reason}})

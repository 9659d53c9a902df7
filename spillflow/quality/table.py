"""Checks of a whole column or of the whole table."""

import itertools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from spillflow.backend import Frame
from spillflow.engine.state import State
from spillflow.engine.statistics import Moments
from spillflow.ops.schema import ColumnSchema
from spillflow.quality.base import Check, Verdict, evaluates, within


@evaluates("expect_column_mean_to_be_between")
class MeanBetween(Check):
    """The mean of the values lies within the bounds."""

    def __init__(self, kwargs: Mapping[str, Any], schema: pa.Schema) -> None:
        super().__init__(kwargs, schema)
        self.columns = [kwargs["column"]]
        ColumnSchema(kwargs["column"], schema.field(kwargs["column"]).type).require_numbers()

    def partial(self, frame: Frame, state: State | None) -> Moments:
        return Moments.of(frame[self.columns[0]].leaves())

    def merge(self, partials: Sequence[Moments]) -> Moments:
        return Moments.merge(partials)

    def judge(self, merged: Moments) -> Verdict:
        mean = merged.mean if merged.size else None
        return within(mean, self.kwargs), {"observed_value": mean}


class TableCheck(Check):
    """A check that needs only the column names and the row count."""

    def __init__(self, kwargs: Mapping[str, Any], schema: pa.Schema) -> None:
        super().__init__(kwargs, schema)
        self.names: list[str] = schema.names

    def partial(self, frame: Frame, state: State | None) -> int:
        return frame.rows

    def merge(self, partials: Sequence[int]) -> int:
        return sum(partials)

    @abstractmethod
    def judge(self, merged: int) -> Verdict:
        """The verdict, given the row count."""


@evaluates("expect_table_row_count_to_be_between")
class RowCountBetween(TableCheck):
    """The number of rows lies within the bounds."""

    def judge(self, merged: int) -> Verdict:
        return within(merged, self.kwargs), {"observed_value": merged}


@evaluates("expect_table_row_count_to_equal")
class RowCountEquals(TableCheck):
    """There are exactly that many rows."""

    def judge(self, merged: int) -> Verdict:
        return merged == self.kwargs["value"], {"observed_value": merged}


@evaluates("expect_table_column_count_to_be_between")
class ColumnCountBetween(TableCheck):
    """The number of columns lies within the bounds."""

    def judge(self, merged: int) -> Verdict:
        return within(len(self.names), self.kwargs), {"observed_value": len(self.names)}


@evaluates("expect_table_column_count_to_equal")
class ColumnCountEquals(TableCheck):
    """There are exactly that many columns."""

    def judge(self, merged: int) -> Verdict:
        return len(self.names) == self.kwargs["value"], {"observed_value": len(self.names)}


@evaluates("expect_column_to_exist")
class ColumnExists(TableCheck):
    """The column exists, and stands at `column_index` if that is given."""

    def judge(self, merged: int) -> Verdict:
        index = self.kwargs.get("column_index")
        return self.kwargs["column"] in (
            self.names if index is None else self.names[index:][:1]
        ), {}


@evaluates("expect_table_columns_to_match_ordered_list")
class ColumnsMatchList(TableCheck):
    """The columns are those, in that order."""

    def judge(self, merged: int) -> Verdict:
        expected = self.kwargs["column_list"]
        pairs = itertools.zip_longest(self.names if expected is None else expected, self.names)
        mismatched = [
            {"Expected Column Position": position, "Expected": wanted, "Found": found}
            for position, (wanted, found) in enumerate(pairs)
            if wanted != found
        ]
        details = {"details": {"mismatched": mismatched}} if mismatched else {}
        return not mismatched, {"observed_value": self.names, **details}


@evaluates("expect_table_columns_to_match_set")
class ColumnsMatchSet(TableCheck):
    """The columns are those, in any order; without `exact_match`, there may be more."""

    def judge(self, merged: int) -> Verdict:
        expected, found = set(self.kwargs["column_set"] or ()), set(self.names)
        differences = {"unexpected": sorted(found - expected), "missing": sorted(expected - found)}
        mismatched = {kind: names for kind, names in differences.items() if names}
        details = {"details": {"mismatched": mismatched}} if mismatched else {}
        passed = not (mismatched if self.kwargs["exact_match"] else differences["missing"])
        return passed, {"observed_value": sorted(found), **details}

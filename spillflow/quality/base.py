"""Checks: expectations in a form that workers can evaluate, partition by partition."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.engine import ROW
from spillflow.engine.state import State

EXAMPLES = 20
"""How many unexpected values a result shows, as in Great Expectations."""

Verdict = tuple[bool, dict[str, Any]]
"""Success, and the `result` in Great Expectations' form."""


class Check(ABC):
    """One expectation, bound to a schema. Raises `ConfigError` if it cannot be evaluated on it."""

    columns: Sequence[str] = ()

    def __init__(self, kwargs: Mapping[str, Any], schema: pa.Schema) -> None:
        self.kwargs = dict(kwargs)

    @abstractmethod
    def partial(self, frame: Frame, state: State | None) -> Any:
        """What one partition contributes, as a small host value."""

    @abstractmethod
    def merge(self, partials: Sequence[Any]) -> Any:
        """One contribution from several, which come in row order."""

    @abstractmethod
    def judge(self, merged: Any) -> Verdict:
        """The verdict, from the contribution of all rows."""


@dataclass(frozen=True)
class RowTally:
    """Counts for a row-wise check, and the first unexpected values with their row numbers."""

    rows: int
    missing: int
    unexpected: int
    values: Sequence[Any] = ()
    row_numbers: Sequence[int] = ()


class RowCheck(Check):
    """A check that each row passes or breaks. Rows whose value is missing are not judged."""

    judges_missing: ClassVar[bool] = False

    def __init__(self, kwargs: Mapping[str, Any], schema: pa.Schema) -> None:
        super().__init__(kwargs, schema)
        self.columns = [kwargs["column"]]
        self.type = schema.field(kwargs["column"]).type

    @abstractmethod
    def breaks(self, values: Column, state: State | None) -> Column | None:
        """True for the rows that break the check, or `None` if it is plain that none does."""

    def values(self, frame: Frame) -> Column:
        """The column that is judged, in which NaN counts as missing."""
        return frame[self.columns[0]].nan_to_null()

    def unexpected(self, values: Column, state: State | None) -> Column | None:
        """`breaks`, without calling it where there is nothing to judge."""
        if values.null_count == len(values) and not self.judges_missing:
            return None
        return self.breaks(values, state)

    def partial(self, frame: Frame, state: State | None) -> RowTally:
        values = self.values(frame)
        mask = self.unexpected(values, state)
        count = 0 if mask is None else mask.sum()
        if mask is None or not count:
            return RowTally(frame.rows, values.null_count, 0)
        first = Frame(frame.backend, {"value": values, ROW: frame[ROW]}).filter(mask)
        first = first.slice(0, EXAMPLES)
        examples = first["value"].to_list(), first[ROW].to_list()
        return RowTally(frame.rows, values.null_count, count, *examples)

    def merge(self, partials: Sequence[RowTally]) -> RowTally:
        return RowTally(
            sum(tally.rows for tally in partials),
            sum(tally.missing for tally in partials),
            sum(tally.unexpected for tally in partials),
            [value for tally in partials for value in tally.values][:EXAMPLES],
            [number for tally in partials for number in tally.row_numbers][:EXAMPLES],
        )

    def judge(self, merged: RowTally) -> Verdict:
        judged = merged.rows if self.judges_missing else merged.rows - merged.missing
        result = {
            "element_count": merged.rows,
            "unexpected_count": merged.unexpected,
            "unexpected_percent": _percent(merged.unexpected, judged),
            "partial_unexpected_list": list(merged.values),
            "partial_unexpected_index_list": list(merged.row_numbers),
        }
        if not self.judges_missing:
            result["missing_count"] = merged.missing
            result["missing_percent"] = _percent(merged.missing, merged.rows)
            result["unexpected_percent_total"] = _percent(merged.unexpected, merged.rows)
            result["unexpected_percent_nonmissing"] = result["unexpected_percent"]
        passed = not judged or (judged - merged.unexpected) / judged >= self.kwargs["mostly"]
        return passed, result


class SurveyedCheck(RowCheck):
    """A row-wise check that needs an earlier pass over all rows, whose outcome is its `state`."""

    @abstractmethod
    def survey(self, frame: Frame) -> Any:
        """What one partition contributes to that pass."""

    @abstractmethod
    def merge_surveys(self, partials: Sequence[Any]) -> Any:
        """One contribution from several."""

    @abstractmethod
    def conclude(self, backend: Backend, merged: Any) -> State:
        """The state, from the contribution of all rows."""


def _percent(part: int, whole: int) -> float | None:
    return part / whole * 100 if whole else None


def within(value: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether an observed value lies within an expectation's bounds."""
    if value is None:
        return False
    lowest, highest = kwargs.get("min_value"), kwargs.get("max_value")
    above = lowest is None or (value > lowest if kwargs.get("strict_min") else value >= lowest)
    below = highest is None or (value < highest if kwargs.get("strict_max") else value <= highest)
    return bool(above and below)


CHECKS: dict[str, type[Check]] = {}
"""The check for each supported type of expectation."""

_CheckClass = TypeVar("_CheckClass", bound=type[Check])


def evaluates(expectation_type: str) -> Callable[[_CheckClass], _CheckClass]:
    """Class decorator that enters a check in `CHECKS`."""

    def enter(check: _CheckClass) -> _CheckClass:
        CHECKS[expectation_type] = check
        return check

    return enter

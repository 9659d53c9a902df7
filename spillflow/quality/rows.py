"""What the checks that each row passes or breaks have in common."""

import functools
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.rows import run_numbers
from spillflow.engine import ROW
from spillflow.quality.base import EXAMPLES, Check, CheckResult, RowMetric, Steps, request_metric
from spillflow.quality.values import to_python
from spillflow.quality.view import PartitionView

Example = tuple[int, Any]
"""An unexpected value, after its row's number."""


def any_of(masks: Iterable[Column]) -> Column:
    """Where any of one or more masks is true."""
    return functools.reduce(lambda left, right: left | right, masks)


def expand_mask(mask: Column, chosen: Column) -> Column:
    """A mask of the rows that `chosen` kept, as a mask of all rows."""
    return mask.take(run_numbers(chosen)) & chosen


class UnexpectedCounts(NamedTuple):
    """`found` has the first partitions with unexpected rows, and how many each has."""

    rows: int
    skipped: int
    unexpected: int
    found: Sequence[tuple[int, int]]
    examples: Sequence[Example]


class RowCheck(Check):
    """A check that each row passes or breaks. Rows whose value is missing are not judged.

    It is pickled to the workers, with whatever earlier passes have taught it.
    """

    checks_nulls: ClassVar[bool] = False
    reads_summary: ClassVar[bool] = False

    @abstractmethod
    def violations(self, view: PartitionView) -> Column | None:
        """True for the unexpected rows, or `None` if it is plain that there are none."""

    def skipped(self, view: PartitionView) -> int:
        """How many rows are not judged."""
        return 0 if self.checks_nulls else view.missing(self.column)

    def unexpected(self, view: PartitionView) -> Column | None:
        """`violations`, without calling it where there is nothing to judge."""
        return None if self.skipped(view) == view.rows else self.violations(view)

    def count(self, view: PartitionView) -> int:
        """How many rows are unexpected."""
        mask = self.unexpected(view)
        return 0 if mask is None else int(mask.sum())

    def show(self, values: Sequence[Any]) -> Any:
        """An unexpected row's values, in the form that the result lists."""
        return values[0]

    def examples(self, view: PartitionView) -> list[Example]:
        """The first unexpected rows."""
        mask = self.unexpected(view)
        if mask is None:
            return []
        columns = [view.frame[ROW], *(view[name] for name in self.scope.columns)]
        first = Frame(view.backend, {str(i): each for i, each in enumerate(columns)})
        first = first.filter(mask).slice(0, EXAMPLES)
        rows = zip(*(to_python(each.to_arrow()) for each in first.columns.values()), strict=True)
        return [(number, self.show(values)) for number, *values in rows]

    def evaluate(self) -> Steps[CheckResult]:
        return (
            yield from self.conclude((yield from request_metric(CountUnexpected(self.scope, self))))
        )

    def conclude(self, tally: UnexpectedCounts) -> Steps[CheckResult]:
        """The verdict. Only the partitions that hold the first unexpected rows give examples."""
        wanted, covered = [], 0
        for index, count in tally.found:
            if index and covered < EXAMPLES:
                wanted.append(index)
            covered += count
        examples = list(tally.examples)
        if wanted:
            examples += yield from request_metric(_Examples(self.scope, self, frozenset(wanted)))
        judged = tally.rows - tally.skipped
        result = {
            "element_count": tally.rows,
            "unexpected_count": tally.unexpected,
            "unexpected_percent": _percent(tally.unexpected, judged),
            "partial_unexpected_list": [value for _, value in examples[:EXAMPLES]],
            "partial_unexpected_index_list": [number for number, _ in examples[:EXAMPLES]],
        }
        if not self.checks_nulls:
            result["missing_count"] = tally.skipped
            result["missing_percent"] = _percent(tally.skipped, tally.rows)
            result["unexpected_percent_total"] = _percent(tally.unexpected, tally.rows)
            result["unexpected_percent_nonmissing"] = result["unexpected_percent"]
        passed = not judged or (judged - tally.unexpected) / judged >= self.kwargs["mostly"]
        return CheckResult(passed, result, self if tally.unexpected else None)


def _percent(part: int, whole: int) -> float | None:
    return part / whole * 100 if whole else None


class ColumnsCheck(RowCheck):
    """A row-wise check of several columns. `ignore_row_if` says which rows are not judged."""

    @staticmethod
    def columns_in(kwargs: Mapping[str, Any]) -> Sequence[str]:
        if "column_A" in kwargs:
            return [kwargs["column_A"], kwargs["column_B"]]
        return list(kwargs["column_list"])

    def _ignored(self, view: PartitionView) -> Column | None:
        rule, names = self.kwargs.get("ignore_row_if", "never"), self.scope.columns
        gaps = [name for name in names if view.missing(name)]
        if rule in ("either_value_is_missing", "any_value_is_missing") and gaps:
            return view.shared(("any null", names), lambda: any_of(view[n].is_null() for n in gaps))
        if rule in ("both_values_are_missing", "all_values_are_missing") and gaps == list(names):
            return view.shared(
                ("all null", names), lambda: ~any_of(view[n].is_valid() for n in gaps)
            )
        return None

    def skipped(self, view: PartitionView) -> int:
        ignored = self._ignored(view)
        return 0 if ignored is None else int(ignored.sum())

    def unexpected(self, view: PartitionView) -> Column | None:
        mask, ignored = self.violations(view) if view.rows else None, self._ignored(view)
        return mask if mask is None or ignored is None else mask & ~ignored

    def show(self, values: Sequence[Any]) -> Any:
        if "column_A" in self.kwargs:
            return list(values)
        return dict(zip(self.scope.columns, values, strict=True))


@dataclass(frozen=True)
class CountUnexpected(RowMetric):
    """A check's `UnexpectedCounts`, with examples from the first partition."""

    check: RowCheck

    def summary_columns(self) -> Sequence[str]:
        typed = zip(self.scope.columns, self.check.types, strict=True)
        return [n for n, kind in typed if self.check.reads_summary or pa.types.is_floating(kind)]

    def partial(self, view: PartitionView) -> UnexpectedCounts:
        count = self.check.count(view)
        examples = self.check.examples(view) if count and not view.index else []
        found = [(view.index, count)] if count else []
        return UnexpectedCounts(view.rows, self.check.skipped(view), count, found, examples)

    def merge(self, partials: Sequence[UnexpectedCounts]) -> UnexpectedCounts:
        return UnexpectedCounts(
            sum(tally.rows for tally in partials),
            sum(tally.skipped for tally in partials),
            sum(tally.unexpected for tally in partials),
            [each for tally in partials for each in tally.found][:EXAMPLES],
            partials[0].examples,
        )


@dataclass(frozen=True)
class _Examples(RowMetric):
    check: RowCheck
    partitions: frozenset[int]

    def needs_partition(self, index: int) -> bool:
        return index in self.partitions

    def partial(self, view: PartitionView) -> list[Example]:
        return self.check.examples(view) if self.needs_partition(view.index) else []

    def merge(self, partials: Sequence[list[Example]]) -> list[Example]:
        return [example for each in partials for example in each][:EXAMPLES]

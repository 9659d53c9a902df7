"""Drift checks: expectations whose bounds come from the last published run's source."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.backend import Frame
from spillflow.config.base import expand_columns
from spillflow.config.validate import DriftConfig, ExpectationConfig, ValidateConfig
from spillflow.core.errors import ConfigError, under_config_key
from spillflow.core.formats import SIDE_SUFFIX
from spillflow.core.types import type_name
from spillflow.engine.handover import WorkerPath, from_workers, to_workers
from spillflow.engine.statistics import COUNT, count_values
from spillflow.quality.base import (
    EXAMPLES,
    Check,
    CheckResult,
    MetricDomain,
    Steps,
    ValueCountsMetric,
    request_metric,
)
from spillflow.quality.checks.distinct import from_keys
from spillflow.quality.counts import KEY, lowest, without_null
from spillflow.quality.findings import describe_result
from spillflow.quality.gx import parse_expectation
from spillflow.quality.gx_process import call_gx
from spillflow.quality.profile import ColumnProfile, Profile, figure
from spillflow.quality.suite import CompiledExpectation, compile_expectation
from spillflow.quality.values import common_type, is_comparable, is_numeric

CATEGORIES_FOLDER = "categories"


@dataclass(frozen=True)
class Drift:
    """One drift check, of one column or of the row count."""

    config: DriftConfig
    column: str | None

    @property
    def label(self) -> str:
        """Its name in messages."""
        return f"drift: {self.config.check}" + ("" if self.column is None else f"({self.column})")

    def remember(self, schema: pa.Schema, folder: Path) -> list[Steps[None]]:
        """The work that leaves in `folder` what the next run needs, beyond the profile."""
        if self.config.check != "unseen" or self.column is None:
            return []
        return [_save_values(schema.field(self.column), _categories(folder, self.column))]

    def against(
        self, schema: pa.Schema, last: Profile | None, folder: Path
    ) -> CompiledExpectation | None:
        """The rule, unless the run that left `last` and `folder` has nothing to compare with."""
        if last is None:
            return None
        if self.column is None:
            reach = round(last.rows * self.config.max_change, 6)
            counts = max(0, math.ceil(last.rows - reach)), math.floor(last.rows + reach)
            return self._between("table_row_count", counts, last.rows, schema)
        before = next((column for column in last.columns if column.name == self.column), None)
        if before is None or not last.rows:
            return None
        if self.config.check == "unseen":
            return self._unseen(schema, _categories(folder, self.column))
        if self.config.check == "mean":
            return self._mean(before, schema)
        share, change = before.missing / last.rows, self.config.max_change
        # The slack keeps a change of exactly `max_change` from failing by rounding.
        bounds = max(0.0, 1 - share - change - 1e-12), min(1.0, 1 - share + change + 1e-12)
        name = "column_proportion_of_non_null_values"
        return self._between(name, bounds, share, schema, lambda present: 1 - present)

    def _mean(self, before: ColumnProfile, schema: pa.Schema) -> CompiledExpectation | None:
        unit = before.std if self.config.in_stds else before.mean
        if before.mean is None or unit is None:
            return None
        reach = abs(unit) * self.config.max_change + abs(before.mean) * 1e-12
        bounds = before.mean - reach, before.mean + reach
        return self._between("column_mean", bounds, before.mean, schema)

    def _between(
        self,
        name: str,
        bounds: tuple[float, float],
        before: float,
        schema: pa.Schema,
        shown: Callable[[float], float] = lambda observed: observed,
    ) -> CompiledExpectation:
        kwargs: dict[str, Any] = {"min_value": bounds[0], "max_value": bounds[1]}
        entry = ExpectationConfig(
            type=f"expect_{name}_to_be_between",
            kwargs=kwargs if self.column is None else {"column": self.column, **kwargs},
            severity=self.config.severity,
            meta={"drift": self.config.check, "last_run": before},
        )

        def explain(verdict: CheckResult) -> str:
            observed = verdict.result["observed_value"]
            now = "no value" if observed is None else figure(shown(observed))
            return f"{now} now, and {figure(before)} in the last published run"

        return dataclasses.replace(
            compile_expectation(entry, schema), label=self.label, explain=explain
        )

    def _unseen(self, schema: pa.Schema, folder: Path) -> CompiledExpectation | None:
        there = to_workers(folder)
        files = tuple(there / path.name for path in sorted(folder.glob(f"*{SIDE_SUFFIX}")))
        if not files:
            return None
        kwargs = {"column": self.column, "mostly": max(0.0, 1 - self.config.max_change)}
        described = {
            # The set itself may hold millions of values, so the result only tells of it.
            "value_set": ["the values of the last published run"],
            "severity": self.config.severity,
            "meta": {"drift": "unseen"},
        }
        expectation = call_gx(
            parse_expectation, "expect_column_values_to_be_in_set", kwargs, described
        )
        check = _Seen(
            {"column": self.column, "files": files, "most": self.config.max_change}, schema
        )
        return CompiledExpectation(expectation, check, self.label, explain=_explain_unseen)


def compile_drift(config: ValidateConfig, schema: pa.Schema) -> list[Drift]:
    """Raises `ConfigError` for a column that is absent, or whose type does not fit the check."""
    drifts = []
    for index, each in enumerate(config.drift):
        with under_config_key("validate", "drift", index, "columns"):
            columns = expand_columns(each.columns, schema.names)
            for name in columns:
                kind = schema.field(name).type
                unfit = {"mean": not is_numeric(kind), "unseen": not is_comparable(kind)}
                if unfit.get(each.check):
                    problem = f"`{name}` is {type_name(kind)}, which has no `{each.check}` check."
                    raise ConfigError(f"{problem} Leave it out.")
        drifts += [Drift(each, name) for name in columns] or [Drift(each, None)]
    return drifts


def _categories(folder: Path, column: str) -> Path:
    return folder / CATEGORIES_FOLDER / hashlib.sha256(column.encode()).hexdigest()[:16]


def _save_values(column: pa.Field, folder: Path) -> Steps[None]:
    with from_workers(folder) as there:
        yield from request_metric(_Save(MetricDomain((column.name,)), column.type, there))


def _typed(counts: Frame, kind: pa.DataType) -> Frame:
    """Counted dates and times get their type back, so that another unit compares equal."""
    keys = counts[KEY]
    keys = keys.backend.numbers.reinterpret(keys, kind) if pa.types.is_temporal(kind) else keys
    return Frame(counts.backend, {KEY: keys})


@dataclass(frozen=True)
class _Save(ValueCountsMetric):
    """Writes the distinct values to `folder`."""

    kind: pa.DataType
    folder: WorkerPath

    def partial(self, counts: Frame, index: int) -> None:
        with (self.folder / f"values-{index:06}{SIDE_SUFFIX}").open("wb") as sink:
            counts.backend.write_parquet(_typed(without_null(counts), self.kind), sink, "zstd")

    def merge(self, partials: Sequence[None]) -> None:
        return None


@dataclass(frozen=True)
class _Unseen(ValueCountsMetric):
    """How many rows and values there are, how many values are not in `files`, and the lowest."""

    kind: pa.DataType
    files: tuple[WorkerPath, ...]

    def partial(self, counts: Frame, index: int) -> tuple[int, int, int, list[Any]]:
        rows, backend, unseen = counts[COUNT].sum(), counts.backend, without_null(counts)
        values = unseen[COUNT].sum()
        for path in self.files:
            with path.open("rb") as file:
                known = backend.column(pq.read_table(file)[KEY])
            keys = _typed(unseen, self.kind)[KEY]
            kind = common_type(known.type, keys.type)
            if kind is not None and len(known) and len(keys):
                # A wider type can make two values equal, and an index takes each only once.
                distinct = count_values(Frame(backend, {KEY: known.cast(kind)}))[KEY]
                found = backend.lookup([distinct]).find([keys.cast(kind)])
                unseen = unseen.filter(found.compare("<", 0))
        return rows, values, unseen[COUNT].sum(), lowest(unseen[KEY], EXAMPLES)

    def merge(self, partials: Sequence[Any]) -> tuple[int, int, int, list[Any]]:
        rows, values, unseen, examples = zip(*partials, strict=True)
        return (
            sum(rows),
            sum(values),
            sum(unseen),
            sorted(v for e in examples for v in e)[:EXAMPLES],
        )


class _Seen(Check):
    def evaluate(self) -> Steps[CheckResult]:
        metric = _Unseen(self.scope, self.type, self.kwargs["files"])
        rows, values, unseen, examples = yield from request_metric(metric)
        share = unseen / values if values else 0.0
        result = {
            "element_count": rows,
            "missing_count": rows - values,
            "unexpected_count": unseen,
            "unexpected_percent": share * 100,
            "partial_unexpected_list": from_keys(examples, self.type),
        }
        return CheckResult(share <= self.kwargs["most"], result)


def _explain_unseen(verdict: CheckResult) -> str:
    share = verdict.result["unexpected_percent"] / 100
    return f"{share:.2%} of values are new: {describe_result(verdict)}"

"""A profile of each column, for the report and for the next run's drift checks."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from spillflow.backend import Backend, get_backend
from spillflow.backend.summary import ColumnSummary
from spillflow.config.validate import ValidateConfig
from spillflow.core.formats import read_versioned
from spillflow.core.types import is_number, type_name
from spillflow.engine import Table, Task
from spillflow.quality.base import MetricDomain, RowMetric, Steps, request_metric
from spillflow.quality.findings import format_value
from spillflow.quality.statistics import merge_summaries, std_of
from spillflow.quality.values import from_physical, is_numeric, physical_type, to_python
from spillflow.quality.view import PartitionView

FORMAT_VERSION = 1
PROFILE_FILE = "profile.json"
FIRST_ROWS = 10_000

_SMALL_BYTES = 2**24
_PARTITIONS_SAMPLED = 4
_ROWS_SAMPLED = 2000
_BINS = 24
_COMMON_VALUES = 3


class ColumnProfile(BaseModel):
    """`histogram` and `common` tell of a sample. The other figures cover every row."""

    name: str
    type: str
    missing: int
    lowest: str | None = None
    highest: str | None = None
    mean: float | None = None
    std: float | None = None
    histogram: list[int] = []
    """Counts in equal bins, from the sample's lowest value to its highest."""
    common: list[tuple[str, float]] = []
    """The most common values, and each one's share."""


class Profile(BaseModel):
    """The source's rows, before any were quarantined."""

    format_version: int = FORMAT_VERSION
    rows: int
    sampled: int
    columns: list[ColumnProfile]

    @classmethod
    def load(cls, folder: Path) -> "Profile | None":
        """The profile that a run left in `folder`, if it left one."""
        path = folder / PROFILE_FILE
        return cls.model_validate(read_versioned(path, FORMAT_VERSION)) if path.exists() else None

    def save(self, folder: Path) -> None:
        """Leaves it in `folder`."""
        (folder / PROFILE_FILE).write_text(self.model_dump_json(indent=1))


def demands_every_row(config: ValidateConfig) -> bool:
    """Whether the profile is worth a pass of its own."""
    return bool(config.drift) or (config.profile and "profile" in config.model_fields_set)


def comes_cheaply(table: Table, checked: Collection[str] | None) -> bool:
    """Whether profiling every row reads little more than a pass over the `checked` columns does.

    `None` stands for no pass.
    """
    if table.nbytes <= _SMALL_BYTES:
        return True
    held = all(isinstance(part.source, Task) for part in table.parts)
    return checked is not None and (held or set(table.schema.names) <= set(checked))


def profile_of(rows: pa.Table) -> Profile:
    """That of a few rows in this process."""
    backend, names = get_backend("cpu"), rows.column_names
    metric = _Profile(MetricDomain(tuple(names)), tuple(rows.schema.types), frozenset([0]))
    return metric.finish(backend, metric.partial(PartitionView(backend.frame(rows), 0, names)))


def profile(table: Table) -> Steps[Profile]:
    """It shares the checks' first pass, and their summaries."""
    spaced = np.linspace(0, len(table.parts) - 1, _PARTITIONS_SAMPLED).round().astype(int)
    scope = MetricDomain(tuple(table.schema.names))
    return request_metric(_Profile(scope, tuple(table.schema.types), frozenset(spaced.tolist())))


class _Partial(NamedTuple):
    rows: int
    summaries: Sequence[ColumnSummary]
    samples: list[pa.Table]


@dataclass(frozen=True)
class _Profile(RowMetric):
    types: tuple[pa.DataType, ...]
    sampled: frozenset[int]

    def summary_columns(self) -> Sequence[str]:
        return self.scope.columns

    def partial(self, view: PartitionView) -> _Partial:
        samples, typed = [], zip(self.scope.columns, self.types, strict=True)
        flat = [name for name, kind in typed if not pa.types.is_nested(kind)]
        if view.index in self.sampled and view.rows and flat:
            size = min(view.rows, _ROWS_SAMPLED // len(self.sampled))
            rows = np.random.default_rng(view.index).choice(view.rows, size, replace=False)
            positions = view.backend.column(pa.array(rows, pa.int32()))
            samples.append(view.frame.select(flat).take(positions).to_arrow())
        return _Partial(view.rows, [view.summary(name) for name in self.scope.columns], samples)

    def merge(self, partials: Sequence[_Partial]) -> _Partial:
        by_column = zip(*(each.summaries for each in partials), strict=True)
        return _Partial(
            sum(each.rows for each in partials),
            [merge_summaries(summaries) for summaries in by_column],
            [sample for each in partials for sample in each.samples],
        )

    def finish(self, backend: Backend, merged: _Partial) -> Profile:
        sample = pa.concat_tables(merged.samples) if merged.samples else pa.table({})
        columns, sampled = [], set(sample.column_names)
        for name, kind, summary in zip(
            self.scope.columns, self.types, merged.summaries, strict=True
        ):
            column = _column(name, kind, merged.rows, summary)
            if name in sampled:
                _add_shape(column, sample[name].combine_chunks().drop_null())
            columns.append(column)
        return Profile(rows=merged.rows, sampled=len(sample), columns=columns)


def _column(name: str, kind: pa.DataType, rows: int, summary: ColumnSummary) -> ColumnProfile:
    column = ColumnProfile(name=name, type=type_name(kind), missing=rows - summary.size)
    if summary.lowest is not None:
        ends = (from_physical(end, kind) for end in (summary.lowest, summary.highest))
        column.lowest, column.highest = map(figure, ends)
        if is_numeric(kind) and math.isfinite(summary.mean):
            std = std_of(summary)
            column.mean, column.std = summary.mean, None if std == math.inf else std
    return column


def _add_shape(column: ColumnProfile, values: pa.Array) -> None:
    kind = values.type
    if is_number(kind) or pa.types.is_temporal(kind):
        stored = values if is_number(kind) else values.view(physical_type(kind))
        # Halves, so that the distance between any two is finite.
        numbers = stored.cast(pa.float64(), safe=False).to_numpy() / 2
        if len(numbers := numbers[np.isfinite(numbers)]):
            places = (numbers - numbers.min()) / (np.ptp(numbers) or 1)
            bins = _BINS
            if pa.types.is_integer(stored.type) and (whole := np.ptp(numbers) * 2 + 1) < 2 * _BINS:
                bins = int(whole)  # or some bins would hold one integer more than others
            column.histogram = np.histogram(places, bins, (0, 1))[0].tolist()
    else:
        counts = Counter(to_python(values)).most_common(_COMMON_VALUES)
        column.common = [(format_value(value), count / len(values)) for value, count in counts]


def figure(value: Any) -> str:
    """A number or a date, for reading."""
    return f"{value:.6g}" if isinstance(value, float) else str(value)

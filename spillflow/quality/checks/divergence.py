"""KL divergence. The workers count, and Great Expectations does the arithmetic on the counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spillflow.backend import Frame
from spillflow.core.errors import ConfigError, InputError
from spillflow.engine.statistics import COUNT, count_values
from spillflow.quality.base import Check, CheckResult, RowMetric, Steps, evaluates, request_metric
from spillflow.quality.checks.distinct import from_keys
from spillflow.quality.counts import Frequencies
from spillflow.quality.gx import judge_metrics
from spillflow.quality.gx_process import call_gx
from spillflow.quality.statistics import numbers
from spillflow.quality.values import is_numeric
from spillflow.quality.view import PartitionView

MOST_CATEGORIES = 100_000
_TYPE = "expect_column_kl_divergence_to_be_less_than"
_ARGUMENTS = (
    *("column", "partition_object", "threshold"),
    *("internal_weight_holdout", "tail_weight_holdout", "bucketize_data"),
)


@dataclass(frozen=True)
class _Histogram(RowMetric):
    """How many values lie below the edges, in each bin, and above. The last bin is closed."""

    edges: tuple[float, ...]

    def partial(self, view: PartitionView) -> np.ndarray[Any, Any]:
        backend, counts = view.backend, np.zeros(len(self.edges) + 1, np.int64)
        values = numbers(view, self.column).cast(pa.float64())
        if len(values):
            edges = backend.column(pa.array(self.edges, pa.float64()))
            bins = count_values(Frame(backend, {"bin": backend.numbers.count_up_to(edges, values)}))
            counts[bins["bin"].to_list()] = bins[COUNT].to_list()
            counts[-2:] += np.array([1, -1]) * values.compare("==", self.edges[-1]).sum()
        return counts

    def merge(self, partials: Sequence[Any]) -> Any:
        return np.sum(partials, axis=0)


@evaluates(_TYPE)
class Divergence(Check):
    """The values' distribution is near that of `partition_object`, by bins or by categories."""

    def bind(self, schema: pa.Schema) -> None:
        key, expected = ("kwargs", "partition_object"), self.kwargs["partition_object"]
        if not expected:
            raise ConfigError("Without this, the column would be compared with itself.", key)
        self._edges = None if "values" in expected else tuple(expected.get("bins", ()))
        try:
            if self._edges is None:
                self.require_flat()
                self._judge(_categorical(dict.fromkeys(expected["values"], 1)))
            else:
                self.require(is_numeric, "numbers")
                self._judge(_binned(np.ones(len(self._edges) + 1, np.int64)))
        except ConfigError:
            raise
        except (ValueError, TypeError, IndexError) as error:
            raise ConfigError(f"Great Expectations refuses this: {error}", key) from None

    def evaluate(self) -> Steps[CheckResult]:
        if self._edges is not None:
            return self._judge(
                _binned((yield from request_metric(_Histogram(self.scope, self._edges))))
            )
        counts = yield from request_metric(Frequencies(self.scope, MOST_CATEGORIES))
        if counts is None:
            raise InputError(
                f"`{self.column}` has more than {MOST_CATEGORIES:,} distinct values, which is too "
                "many for a KL divergence by categories. Use `bins`, or another expectation."
            )
        keys = sorted(counts)
        named = zip(from_keys(keys, self.type), (counts[key] for key in keys), strict=True)
        return self._judge(_categorical(dict(named)))

    def _judge(self, metrics: dict[str, Any]) -> CheckResult:
        kwargs = {name: self.kwargs[name] for name in _ARGUMENTS}
        return CheckResult(*call_gx(judge_metrics, _TYPE, kwargs, metrics))


def _categorical(counts: Mapping[Any, int]) -> dict[str, Any]:
    series = pd.Series(counts, name="count", dtype="int64")
    return {"column.value_counts": series, "column_values.nonnull.count": series.sum()}


def _binned(counts: np.ndarray[Any, Any]) -> dict[str, Any]:
    return {
        "column.histogram": counts[1:-1],
        "below_partition": counts[0],
        "above_partition": counts[-1],
        "column_values.nonnull.count": counts.sum(),
    }

"""Column summaries with NumPy."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from spillflow.backend.column import Column
from spillflow.backend.cpu.column import as_integers, values_of
from spillflow.backend.summary import ColumnSummary, is_measurable


def summarize(column: Column) -> ColumnSummary:
    """One column's part of `Backend.summarize`."""
    if not is_measurable(column.type):
        return ColumnSummary(len(column) - column.null_count)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    values = as_integers(values_of(column)).drop_null().to_numpy()
    if values.dtype.kind == "f":
        values = values[~np.isnan(values)]
    if not (size := len(values)):
        return ColumnSummary()
    lowest, highest = values.min().item() + 0, values.max().item() + 0
    with np.errstate(invalid="ignore", over="ignore"):
        total = _total(values, max(-lowest, highest))
        rough = total / size
        if not math.isfinite(rough):
            return ColumnSummary(size, rough, math.nan, total, lowest, highest)
        distances = np.subtract(values, rough, dtype=np.float64)
        drift = float(distances.sum())
        squares = float(np.square(distances, out=distances).sum())
    spread = max(0.0, squares - drift * (drift / size))
    return ColumnSummary(size, rough + drift / size, spread, total, lowest, highest)


def _total(values: np.ndarray[Any, Any], largest: float) -> int | float:
    if values.dtype.kind == "f":
        return float(values.sum(dtype=np.float64))
    if int(largest) * len(values) < 2**63:
        return int(values.sum(dtype=np.int64))
    return (int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum())

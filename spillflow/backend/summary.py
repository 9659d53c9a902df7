"""What one look at a column tells of its values."""

from typing import Any, NamedTuple

import pyarrow as pa


class ColumnSummary(NamedTuple):
    """Of the values that are neither null nor NaN. The first three fields are their `Moments`.

    Booleans count as 0 and 1, decimals as float64, and dates and times as the integers that store
    them. Of text, bytes and nested values only `size` is known.
    """

    size: int = 0
    mean: float = 0.0
    spread: float = 0.0
    """The summed squared distance from the mean; NaN if the mean is not finite."""
    total: int | float = 0
    """Exact for integers, however large."""
    lowest: Any = None
    """Like `highest`, never -0.0, so that neither depends on the order of the values."""
    highest: Any = None


def is_measurable(kind: pa.DataType) -> bool:
    """Whether a `ColumnSummary` of this type has more than a size."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_temporal)
    return any(test(kind) for test in tests) or bool(pa.types.is_decimal128(kind))

"""A check for each expectation. Importing this package fills `CHECKS`."""

from spillflow.quality.checks import (
    aggregates,
    column_values,
    cross_row,
    distinct,
    divergence,
    dtypes,
    multicolumn,
    table,
    text,
)

__all__ = [
    "aggregates",
    "column_values",
    "cross_row",
    "distinct",
    "divergence",
    "dtypes",
    "multicolumn",
    "table",
    "text",
]

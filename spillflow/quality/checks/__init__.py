"""A check for each expectation. Importing this package fills `CHECKS`."""

from spillflow.quality.checks import (
    across,
    aggregates,
    columns,
    distinct,
    divergence,
    dtypes,
    single,
    table,
    text,
)

__all__ = [
    "across",
    "aggregates",
    "columns",
    "distinct",
    "divergence",
    "dtypes",
    "single",
    "table",
    "text",
]

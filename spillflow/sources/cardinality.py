"""Estimating how many distinct values a column has, from its first rows."""

import weakref

import pyarrow as pa
import pyarrow.compute as pc

from spillflow.sources.base import Source

SAMPLE_ROWS = 4096


def estimate_distinct(sample: pa.ChunkedArray, rows: int) -> int:
    """For a column of so many rows that begins with `sample`, by Haas and Stokes' estimator.

    That takes a random sample. Equal values often lie together, as the lines of an order do, so a
    run of them counts as one draw. Null is no value.
    """
    if pa.types.is_nested(sample.type) or sample.null_count == len(sample):
        return rows
    values = sample.drop_null()
    changes = pc.not_equal(values[1:], values[:-1])
    draws = pa.chunked_array([*values[:1].chunks, *values[1:].filter(changes).chunks], values.type)
    counts = pc.value_counts(draws).field("counts").to_numpy()
    size, once = len(draws), int((counts == 1).sum())
    return round(size * len(counts) / (size - once + once * len(sample) / rows))


class ColumnStatistics:
    """Asks a source for as long as that lives. A fitted workflow keeps its plan, not its rows."""

    def __init__(self, source: Source | None = None) -> None:
        self._source = None if source is None else weakref.ref(source)

    def __reduce__(self) -> tuple[object, ...]:
        return ColumnStatistics, ()

    def distinct_values(self, column: str) -> int | None:
        """`Source.distinct_values`."""
        source = None if self._source is None else self._source()
        return None if source is None else source.distinct_values(column)

"""Estimates of a column's distinct values."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow.config.source import SourceConfig
from spillflow.sources import open_source
from spillflow.sources.cardinality import SAMPLE_ROWS, estimate_distinct

ROWS = np.arange(100_000)


@pytest.mark.parametrize(
    "values",
    [
        ROWS,
        ROWS // 4,
        ROWS % 7,
        (ROWS // 50 % 3).astype(str),
        np.random.default_rng(0).integers(0, 5000, len(ROWS)),
    ],
)
def test_unique_sorted_cyclic_and_shuffled_columns(values):
    sample = pa.chunked_array([values[:100], values[100:SAMPLE_ROWS]])
    assert estimate_distinct(sample, len(values)) == pytest.approx(len(set(values)), rel=0.2)


@pytest.mark.parametrize("sample", [[], [None, None], [[1], [1]]])
def test_a_sample_that_tells_nothing_counts_every_row(sample):
    assert estimate_distinct(pa.chunked_array([pa.array(sample)]), 10) == 10


def test_files_count_stored_columns_and_those_of_their_folders(tmp_path):
    rows = pa.table({"id": ROWS, "size": ROWS % 4, "day": ROWS % 3})
    pq.write_to_dataset(rows, tmp_path, ["day"])
    source = open_source(SourceConfig(path=str(tmp_path)))
    assert list(map(source.distinct_values, rows.column_names)) == [len(ROWS), 4, 3]

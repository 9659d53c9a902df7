"""Each expectation through Great Expectations on pandas, and through Spillflow."""

import functools

import numpy as np
import pyarrow as pa
import pytest

from spillflow.quality.base import CHECKS
from tests.quality.support import expect, reference, verdicts

CASES = [
    expect("column_values_to_not_be_null", "x", mostly=0.8),
    expect("column_values_to_be_between", "x", min_value=2, max_value=7, strict_max=True),
    expect("column_values_to_be_in_set", "s", value_set=["a", "b"]),
    expect("column_values_to_match_regex", "s", regex="^[ab]"),
    expect("column_values_to_be_unique", "x"),
    expect("column_mean_to_be_between", "x", min_value=4),
    expect("column_to_exist", "x", column_index=1),
    expect("table_row_count_to_be_between", min_value=1),
    expect("table_row_count_to_equal", value=60),
    expect("table_column_count_to_be_between", max_value=1),
    expect("table_column_count_to_equal", value=2),
    expect("table_columns_to_match_ordered_list", column_list=["s", "x"]),
    expect("table_columns_to_match_set", column_set=["s"], exact_match=False),
]


@functools.cache
def sample():
    random = np.random.default_rng(0)
    x = np.where(random.random(60) < 0.1, np.nan, random.integers(0, 40, 60) / 4)
    columns = {"x": x, "s": random.choice(["a", "b", "ca"], 60)}
    data = pa.table({k: pa.array(v, mask=random.random(60) < 0.1) for k, v in columns.items()})
    return data, reference(CASES, data)


def test_every_check_has_a_case():
    assert {case["type"] for case in CASES} == set(CHECKS)


@pytest.mark.parametrize("parts", [1, 7])
def test_results_agree(executor, parts):
    data, expected = sample()
    for found, wanted in zip(verdicts(executor, CASES, data, parts), expected, strict=True):
        assert found[0] == wanted.success
        for key in ("unexpected_count", "element_count", "observed_value"):
            assert found[1].get(key) == pytest.approx(wanted.result.get(key))

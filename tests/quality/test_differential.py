"""Each expectation through Great Expectations on pandas, and through Spillflow."""

import datetime as dt
import functools
import math
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from spillflow.quality import statistics
from spillflow.quality.base import CHECKS
from spillflow.quality.gx import expectation_classes
from spillflow.quality.rows import RowCheck
from spillflow.quality.runner import CheckRunner
from spillflow.quality.suite import NEEDS_A_DATABASE
from tests.quality.support import assert_agrees, expect, reference, rules_for
from tests.support import partitioned

START = dt.datetime(2024, 3, 1)
WORDS = ["a", "b", "ab", "Zoë", "", "12", "a b"]
DOCUMENTS = ['{"n": 1}', '{"n": "x"}', "[]", "3"]
SPELLINGS = ["2024-03-01", "1 May 2020", "2024-13-01", "{", "null", "soon"]
QUARTILES = {"quantiles": [0, 0.25, 0.5, 0.9, 1], "value_ranges": [[-9, 3], *[[0, None]] * 4]}
BINS = {"bins": [-2, 0, 2.5, 5], "weights": [0.2, 0.3, 0.3], "tail_weights": [0.1, 0.1]}
SHARES = {"values": ["a", "b", "never"], "weights": [0.5, 0.3, 0.2]}
WHEN_A = {"type": "comparison", "column": {"name": "s"}, "operator": "!=", "parameter": "a"}


def pair(name, first, second, **kwargs):
    return expect(f"column_pair_values_{name}", column_A=first, column_B=second, **kwargs)


def of_numbers(column):
    return [
        expect("column_values_to_not_be_null", column, mostly=0.8),
        expect("column_values_to_be_null", column, mostly=0.1),
        expect("column_values_to_be_between", column, min_value=-1, max_value=4.5, mostly=0.5),
        expect("column_values_to_be_between", column, min_value=0, strict_min=True),
        expect("column_values_to_be_between", column, max_value=3, strict_max=True),
        expect("column_values_to_be_between", column, min_value=-1e30, max_value=1e30),
        expect("column_values_to_be_in_set", column, value_set=[0, 1, 2.5, 3.0, "4", None]),
        expect("column_values_to_not_be_in_set", column, value_set=[0, 2.5, 99], mostly=0.9),
        expect("column_values_to_be_unique", column, mostly=0.1),
        expect("column_values_to_be_increasing", column, mostly=0.5),
        expect("column_values_to_be_decreasing", column, strictly=True),
        expect("column_value_z_scores_to_be_less_than", column, threshold=1.1, double_sided=True),
        expect("column_value_z_scores_to_be_less_than", column, threshold=0.6, double_sided=False),
        expect("column_values_to_not_be_outliers", column, multiplier=0.3),
        expect("column_values_to_not_be_outliers", column, method="std", multiplier=1.2),
        expect("column_mean_to_be_between", column, min_value=1),
        expect("column_median_to_be_between", column, max_value=2, strict_max=True),
        expect("column_min_to_be_between", column, min_value=-3, strict_min=True),
        expect("column_max_to_be_between", column, max_value=7),
        expect("column_sum_to_be_between", column, min_value=0, max_value=100),
        expect("column_stdev_to_be_between", column, max_value=3),
        expect("column_proportion_of_non_null_values_to_be_between", column, min_value=0.85),
        expect("column_proportion_of_unique_values_to_be_between", column, max_value=0.3),
        expect("column_unique_value_count_to_be_between", column, min_value=1, max_value=11),
        expect("column_distinct_values_to_be_in_set", column, value_set=list(range(-3, 8))),
        expect("column_distinct_values_to_contain_set", column, value_set=[1, 2.25]),
        expect("column_distinct_values_to_equal_set", column, value_set=list(range(-3, 8))),
        expect("column_most_common_value_to_be_in_set", column, value_set=[0, 1], ties_okay=True),
        expect("column_quantile_values_to_be_between", column, quantile_ranges=QUARTILES),
        expect("column_kl_divergence_to_be_less_than", column, partition_object=BINS, threshold=1),
    ]


NUMBERS = [*of_numbers("x"), *of_numbers("n")]
TEXT = [
    expect("column_values_to_be_in_set", "s", value_set=["a", "Zoë", 12]),
    expect("column_values_to_be_unique", "s"),
    expect("column_values_to_be_increasing", "s"),
    expect("column_value_lengths_to_be_between", "s", min_value=1, max_value=3, strict_max=True),
    expect("column_value_lengths_to_equal", "s", value=3),
    expect("column_values_to_match_regex", "s", regex="^[ab]", mostly=0.5),
    expect("column_values_to_not_match_regex", "s", regex=r"\d|ë"),
    expect("column_values_to_match_regex_list", "s", regex_list=["a", "b"], match_on="all"),
    expect("column_values_to_match_regex_list", "s", regex_list=["a", "^Z"]),
    expect("column_values_to_not_match_regex_list", "s", regex_list=[" ", "^$"]),
    expect("column_most_common_value_to_be_in_set", "s", value_set=WORDS),
    expect("column_distinct_values_to_equal_set", "s", value_set=["a", "b", "c"]),
    expect("column_values_to_be_json_parseable", "spelled"),
    expect("column_values_to_be_dateutil_parseable", "spelled"),
    expect("column_values_to_match_strftime_format", "spelled", strftime_format="%Y-%m-%d"),
    expect(
        "column_values_to_match_json_schema",
        "document",
        json_schema={"type": "object", "properties": {"n": {"type": "integer"}}},
    ),
    expect(
        "column_kl_divergence_to_be_less_than",
        "s",
        partition_object=SHARES,
        threshold=2,
        tail_weight_holdout=0.2,
    ),
]
COLUMNS = [
    pair("to_be_equal", "n", "m", mostly=0.05),
    pair("to_be_equal", "n", "x", ignore_row_if="neither"),
    pair("a_to_be_greater_than_b", "x", "n", ignore_row_if="either_value_is_missing"),
    pair("a_to_be_greater_than_b", "n", "m", or_equal=True),
    pair("to_be_in_set", "s", "m", value_pairs_set=[["a", 1], ["b", None], ["ab", 0], [None, 2]]),
    expect("compound_columns_to_be_unique", column_list=["s", "m"]),
    expect(
        "compound_columns_to_be_unique",
        column_list=["x", "m"],
        ignore_row_if="any_value_is_missing",
    ),
    expect("multicolumn_sum_to_equal", column_list=["n", "m"], sum_total=3),
    expect("multicolumn_sum_to_equal", column_list=["n", "x"], sum_total=3, ignore_row_if="never"),
    expect("multicolumn_values_to_be_equal", column_list=["n", "m"], ignore_row_if="never"),
    expect("select_column_values_to_be_unique_within_record", column_list=["n", "m", "x"]),
]
TABLE = [
    expect("column_to_exist", "x", column_index=0),
    expect("column_to_exist", "absent"),
    expect("table_row_count_to_be_between", min_value=1),
    expect("table_row_count_to_equal", value=90),
    expect("table_column_count_to_be_between", max_value=1),
    expect("table_column_count_to_equal", value=12),
    expect("table_columns_to_match_ordered_list", column_list=["s", "x"]),
    expect("table_columns_to_match_set", column_set=["s"], exact_match=False),
    expect("column_type_to_be", "x", type_="float64"),
    expect("column_values_to_be_of_type", "s", type_="str"),
    expect("column_values_to_be_of_type", "x", type_="int64"),
    expect("column_values_to_be_of_type", "price", type_="str"),
    expect("column_values_to_be_in_type_list", "single", type_list=["int8", "float32"]),
]
OTHER_TYPES = [
    expect("column_values_to_be_between", "at", min_value=START, max_value="2024-03-02T06:00:00"),
    expect("column_values_to_be_between", "day", min_value="2024-03-03", strict_min=True),
    expect("column_values_to_be_between", "single", max_value=0.3),
    expect("column_values_to_be_between", "price", min_value=0.5, max_value=1.25),
    expect("column_values_to_be_in_set", "flag", value_set=[True]),
    expect("column_values_to_not_be_in_set", "at", value_set=["2024-03-01T06:00:00"]),
    expect("column_values_to_be_unique", "price"),
    expect("column_values_to_be_increasing", "at", strictly=True),
    expect("column_values_to_match_regex", "id", regex="1$"),
    expect("column_value_lengths_to_equal", "single", value=3),
    expect("column_values_to_be_in_set", "id", value_set=list(range(90))),
    expect("column_values_to_be_unique", "id"),
    expect("column_values_to_not_be_null", "at"),
    expect("column_max_to_be_between", "at", max_value="2024-03-03T00:00:00"),
    expect("column_median_to_be_between", "at", min_value=START),
    expect("column_mean_to_be_between", "flag", min_value=0.5),
    expect("column_distinct_values_to_contain_set", "day", value_set=["2024-03-02", "2020-01-01"]),
    expect("column_most_common_value_to_be_in_set", "id", value_set=[5]),
    *(
        expect(
            "column_quantile_values_to_be_between",
            "x",
            quantile_ranges=QUARTILES,
            allow_relative_error=how,
        )
        for how in ("linear", "lower", "higher", "midpoint")
    ),
]
CONDITIONAL = [
    case | {"kwargs": case["kwargs"] | {"row_condition": WHEN_A}}
    for case in [*of_numbers("x")[::2], *COLUMNS[::3], TEXT[5], TABLE[2]]
]
CASES = [*NUMBERS, *TEXT, *COLUMNS, *TABLE, *OTHER_TYPES, *CONDITIONAL]


def generate(seed, rows=90, null_share=0.15):
    random = np.random.default_rng(seed)
    steps = random.integers(0, 12, rows).tolist()
    columns = {
        "x": random.choice([*np.arange(-4, 30) / 4, -0.0, 40.0, math.nan, math.nan], rows),
        "n": pa.array(random.integers(-3, 8, rows), pa.int32()),
        "m": pa.array(random.integers(0, 3, rows), pa.uint8()),
        "s": pa.array(random.choice(WORDS, rows), pa.string()),
        "spelled": pa.array(random.choice(SPELLINGS, rows), pa.string()),
        "document": pa.array(random.choice(DOCUMENTS, rows), pa.string()),
        "at": pa.array([START + dt.timedelta(hours=6 * n) for n in steps], pa.timestamp("us")),
        "day": pa.array([START.date() + dt.timedelta(n) for n in steps], pa.date32()),
        "single": pa.array(random.integers(0, 9, rows) / 10, pa.float32()),
        "price": pa.array([Decimal(n) / 4 for n in steps], pa.decimal128(9, 2)),
        "flag": pa.array(random.random(rows) < 0.5),
    }
    for name, values in columns.items():
        # The run of nulls leaves one of seven partitions without values.
        gaps = (random.random(rows) < null_share) | (
            (np.arange(rows) // 15 == 2) & bool(null_share)
        )
        columns[name] = pa.array(values).take(pa.array(np.arange(rows), mask=gaps))
    return pa.table({**columns, "id": random.permutation(rows)})


SAMPLES = {
    "nulls and NaN": (generate(1), CASES),
    "complete": (generate(2, null_share=0), [*of_numbers("n"), *COLUMNS]),
    "all null": (generate(3, null_share=1), [*of_numbers("x"), *TEXT, *COLUMNS]),
    "one row": (generate(4, rows=1, null_share=0), of_numbers("n")),
    "no rows": (generate(5, rows=0), [*of_numbers("x"), *TEXT, *COLUMNS, *TABLE]),
}


@functools.cache
def prepared(sample):
    data, cases = SAMPLES[sample]
    return data, cases, rules_for(cases, data), reference(cases, data)


def test_every_core_expectation_has_a_case_or_needs_a_database():
    classes = expectation_classes().items()
    core = {name for name, each in classes if each.__module__.startswith("great_expectations.")}
    assert {case["type"] for case in CASES} == set(CHECKS) == core - set(NEEDS_A_DATABASE)


@pytest.mark.parametrize("parts", [1, 7])
@pytest.mark.parametrize("sample", SAMPLES)
def test_results_agree(executor, monkeypatch, sample, parts):
    data, cases, rules, expected = prepared(sample)
    if parts > 1:
        # So small that counts are exchanged among buckets, and quantiles take a second pass.
        monkeypatch.setattr(executor, "part_size", 300)
        monkeypatch.setattr(statistics, "SAMPLES", 4)
    found = CheckRunner(partitioned(data, parts), executor).run([r.check.evaluate() for r in rules])
    for case, verdict, wanted in zip(cases, found, expected, strict=True):
        assert_agrees(verdict, wanted, case)
    on_host = ("`spelled`", "`document`", "`single`")
    assert all(any(name in note for name in on_host) for note in executor.notes())


def test_workers_get_nothing_of_great_expectations():
    checks = [rule.check for rule in prepared("nulls and NaN")[2]]
    assert b"great_expectations" not in pickle.dumps([c for c in checks if isinstance(c, RowCheck)])

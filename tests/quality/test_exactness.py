"""Cases that pandas rounds or cannot run, and tables larger than the differential test's."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from spillflow.core.errors import InputError, SpillflowError
from spillflow.quality import statistics
from spillflow.quality.checks import divergence
from tests.quality.support import expect, verdicts

BIG = 2**62
NOON = dt.datetime(2024, 7, 1, 12)


def unexpected(executor, expectation, data):
    (verdict,) = verdicts(executor, [expectation], data, parts=2)
    return verdict.result["partial_unexpected_index_list"]


@pytest.mark.parametrize(
    ("values", "bounds", "rows"),
    [
        (pa.array([BIG, BIG + 1, None]), {"max_value": BIG}, [1]),
        (pa.array([0, 255], pa.uint8()), {"min_value": -5, "max_value": 254.5}, [1]),
        (pa.array([-128, 127], pa.int8()), {"min_value": 128}, [0, 1]),
        (pa.array([2**64 - 1, 1], pa.uint64()), {"max_value": 2**64 - 2}, [0]),
        (pa.array([Decimal("0.10"), Decimal("0.31")]), {"min_value": 0.1, "max_value": 0.305}, [1]),
        (pa.array([math.inf, -math.inf, 0]), {"max_value": math.inf, "strict_max": True}, [0]),
        (pa.array([NOON], pa.timestamp("s", "Asia/Tokyo")), {"max_value": "2024-07-01T20:00"}, [0]),
        (pa.array([NOON], pa.timestamp("ns", "UTC")), {"max_value": "2024-07-01T13:00+02:00"}, [0]),
        (pa.array([0, 1], pa.timestamp("ns")), {"max_value": "1970-01-01"}, [1]),
        (pa.array([0, 2**60], pa.timestamp("us")), {"max_value": "2030-01-01"}, [1]),
        (pa.array([NOON.date()]), {"min_value": "2024-07-01T00:00:01"}, [0]),
        (pa.nulls(2), {"min_value": 1}, []),
    ],
)
def test_bounds_are_exact(executor, values, bounds, rows):
    between = expect("column_values_to_be_between", "x", **bounds)
    assert unexpected(executor, between, {"x": values}) == rows


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([BIG + 1, 5]), pa.array([BIG, 5], pa.uint64())),
        (pa.array([Decimal("1.01"), Decimal("1.00")]), pa.array([True, True])),
        (pa.array([NOON, NOON], pa.timestamp("ms")), pa.array([NOON.date(), dt.date(2025, 1, 1)])),
        (pa.array([2, 1], pa.duration("s")), pa.array([1999, 1000], pa.duration("ms"))),
    ],
)
def test_columns_of_different_types_are_compared_exactly(executor, first, second):
    greater = expect("column_pair_values_a_to_be_greater_than_b", column_A="a", column_B="b")
    assert unexpected(executor, greater, {"a": first, "b": second}) == [1]


def test_decimals_add_up_exactly(executor):
    data = {"a": [Decimal("0.1"), Decimal("0.2")], "b": [Decimal("0.20"), Decimal("0.20")]}
    total = expect("multicolumn_sum_to_equal", column_list=["a", "b"], sum_total=0.3)
    assert unexpected(executor, total, data) == [1]


def test_sums_and_extremes(executor):
    data = {
        "n": [BIG, BIG, BIG, 1],
        "price": [Decimal("0.3"), None, Decimal("0.7"), None],
        "day": ["2024-01-02", None, "2024-03-04", "2024-02-01"],
    }
    cases = [
        expect("column_sum_to_be_between", "n", min_value=3 * BIG + 1),
        expect("column_min_to_be_between", "price", min_value=0.3, max_value=0.3),
        expect("column_max_to_be_between", "day", max_value="2024-03-01"),
        expect("column_min_to_be_between", "day", max_value="2024-03-01"),
    ]
    assert [
        (v.success, v.result["observed_value"]) for v in verdicts(executor, cases, data, 3)
    ] == [
        (True, 3 * BIG + 1),
        (True, 0.3),
        (False, "2024-03-04"),
        (True, "2024-01-02"),
    ]


@pytest.mark.parametrize("shape", ["spread", "sorted", "ties", "infinite"])
def test_quantiles_are_exact_although_partitions_are_sampled(executor, monkeypatch, shape):
    monkeypatch.setattr(statistics, "SAMPLES", 16)
    values = np.random.default_rng(0).lognormal(0, 2, 5001)
    values = {
        "spread": values,
        "sorted": np.sort(values),
        "ties": values.astype(np.int64),
        "infinite": np.where(values > 20, np.inf, values),
    }[shape]
    shares = np.linspace(0, 1, 21).tolist()
    ranges = {"quantiles": shares, "value_ranges": [[None, None]] * len(shares)}
    case = expect("column_quantile_values_to_be_between", "x", quantile_ranges=ranges)
    (verdict,) = verdicts(executor, [case], {"x": values}, parts=11)
    assert verdict.result["observed_value"]["values"] == np.sort(values)[::250].tolist()


def test_one_duplicate_is_found_among_many_buckets(executor):
    executor.part_size = 4000
    ids = [*map(str, range(5000)), "17"]
    cases = [
        expect("column_values_to_be_unique", "id"),
        expect("column_unique_value_count_to_be_between", "id", min_value=5000, max_value=5000),
        expect("column_most_common_value_to_be_in_set", "id", value_set=["17"]),
    ]
    unique, *others = verdicts(executor, cases, {"id": ids}, parts=9)
    assert unique.result["partial_unexpected_index_list"] == [17, 5000]
    assert all(verdict.success for verdict in others)


def test_checks_share_one_pass_and_one_summary(executor, backend, monkeypatch):
    calls, summarize = [], type(backend).summarize

    def counted(self, columns):
        calls.append(len(columns))
        return summarize(self, columns)

    monkeypatch.setattr(type(backend), "summarize", counted)
    cases = [
        expect("column_values_to_be_between", "*", min_value=0),
        expect("column_values_to_be_in_set", "*", value_set=[1, 2, 3]),
        expect("column_mean_to_be_between", "*", min_value=0),
        expect("column_stdev_to_be_between", "*", min_value=0),
    ]
    found = verdicts(executor, cases, {"a": [1, 2, 3, 1], "b": [1.0, 2, 3, 1]}, parts=2)
    assert [verdict.success for verdict in found] == [True] * 8
    assert calls == [2, 2]


def test_a_regex_that_cudf_lacks_runs_on_the_host_and_says_so(executor):
    doubled = expect("column_values_to_match_regex", "s", regex=r"(.)\1")
    assert unexpected(executor, doubled, {"s": ["aa", "ab", None]}) == [1]
    assert len(executor.notes()) == (executor.backend == "gpu")


def test_json_schema(executor):
    data = {"s": ["1", "{", '"a"']}
    integers = expect("column_values_to_match_json_schema", "s", json_schema={"type": "integer"})
    assert unexpected(executor, integers, data) == [1, 2]
    elsewhere = expect("column_values_to_match_json_schema", "s", json_schema={"$ref": "b.json"})
    with pytest.raises(SpillflowError, match=r"refers to `b\.json`"):
        unexpected(executor, elsewhere, data)
    assert len(executor.notes()) == (executor.backend == "gpu")


def test_nulls_do_not_change_a_type(executor):
    data = {"n": [1, None], "tags": [["a"], None], "day": [NOON.date(), None]}
    cases = [
        expect("column_values_to_be_of_type", "n", type_="int64"),
        expect("column_values_to_be_of_type", "day", type_="object"),
        expect("column_values_to_be_in_type_list", "tags", type_list=["str"]),
        expect("column_values_to_be_null", "tags", mostly=0.5),
    ]
    found = verdicts(executor, cases, data)
    assert [verdict.success for verdict in found] == [True, True, False, True]
    assert found[2].result["partial_unexpected_list"] == [["a"]]


def test_a_divergence_over_too_many_categories_is_an_error(executor, monkeypatch):
    monkeypatch.setattr(divergence, "MOST_CATEGORIES", 2)
    shares = {"values": [1], "weights": [1]}
    case = expect("column_kl_divergence_to_be_less_than", "x", partition_object=shares, threshold=1)
    with pytest.raises(InputError, match="more than 2 distinct values"):
        verdicts(executor, [case], {"x": [1, 2, 3]})

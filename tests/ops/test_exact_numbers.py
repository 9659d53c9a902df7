"""Sums that overflow are errors, and keys match only what is equal, however the rows are cut."""

import math
from decimal import Decimal

import pyarrow as pa
import pytest

from spillflow.core.errors import InputError
from tests.support import run_steps

WIDE, MOST = pa.decimal128(38, 2), Decimal("9" * 36 + ".99")
LEAST = MOST.copy_negate()
SUMS = {
    "aggregate": {"op": "aggregate", "aggregates": {"total": "sum(v)"}},
    "by key": {"op": "aggregate", "by": ["k"], "aggregates": {"total": "sum(v)", "m": "avg(v)"}},
    "of rows": {"op": "aggregate", "aggregates": {"total": "sum(v)", "m": "median(v)"}},
    "groupby": {"op": "groupby", "groupby_cols": ["k"], "aggs": {"v": ["sum"]}},
    "join_groupby": {"op": "join_groupby", "columns": ["k"], "cont_cols": ["v"], "stats": ["sum"]},
}
TOO_MUCH = {
    "39 digits": pa.array([MOST, Decimal("0.01"), None], WIDE),
    "below": pa.array([LEAST, LEAST], WIDE),
    "wraps to a value that fits": pa.array([MOST] * 3, WIDE),
    "int64": pa.array([2**62] * 4, pa.int64()),
    "int64 below": pa.array([-(2**63), -1], pa.int64()),
    "uint64": pa.array([2**64 - 1, 1], pa.uint64()),
}


@pytest.mark.parametrize("parts", [1, 4])
@pytest.mark.parametrize("values", TOO_MUCH)
@pytest.mark.parametrize("step", SUMS)
def test_a_sum_that_overflows_is_an_error(executor, step, values, parts):
    rows = {"k": [1] * len(TOO_MUCH[values]), "v": TOO_MUCH[values]}
    with pytest.raises(InputError, match=r"The sum of .*v.* overflows"):
        run_steps(executor, [SUMS[step]], rows, parts=parts)


@pytest.mark.parametrize("parts", [1, 2, 7])
@pytest.mark.parametrize(
    ("values", "total"),
    [
        (pa.array([MOST] * 3 + [LEAST] * 2, WIDE), MOST),
        (pa.array([2**63 - 1] * 3 + [-(2**63)] * 3 + [None], pa.int64()), -3),
        (pa.array([2**63, 2**63 - 1], pa.uint64()), 2**64 - 1),
        (pa.array([2**31 - 1] * 3, pa.int32()), 3 * (2**31 - 1)),
        (pa.array([None, None], WIDE), None),
    ],
    ids=["decimal", "int64", "uint64", "int32", "nulls"],
)
def test_a_sum_that_fits_in_the_end_is_exact(executor, values, total, parts):
    found = run_steps(executor, [SUMS["aggregate"]], {"v": values}, parts=parts)
    assert found["total"].to_pylist() == [total]


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("zeros", [[0.0, -0.0], [-0.0, 0.0]], ids=str)
def test_the_lowest_and_highest_zero_do_not_depend_on_order(executor, zeros, parts):
    step = {"op": "aggregate", "aggregates": {"low": "min(v)", "high": "max(v)"}}
    found = run_steps(executor, [step], {"v": zeros}, parts=parts)
    assert repr(found.to_pylist()) == repr([{"low": 0.0, "high": 0.0}])


def decimals(kind, *values):
    return pa.array([Decimal(value) for value in values], kind)


# Exact keys, floats, and which float each key is equal to.
KEYS = {
    "int64": (
        pa.array([5, 2**53 + 1, 2**53, 2**63 - 1]),
        pa.array([5.0, 2.0**53, 2.0**63]),
        [0, None, 1, None],
    ),
    "float32": (
        pa.array([2**24 + 1, 0, -(2**24)], pa.int32()),
        pa.array([2.0**24, -0.0, -(2.0**24)], pa.float32()),
        [None, 1, 2],
    ),
    "uint64": (
        pa.array([2**64 - 1, 2**63], pa.uint64()),
        pa.array([2.0**64, 2.0**63, math.nan]),
        [None, 1],
    ),
    "decimal": (
        decimals(WIDE, "0.10", 2**53 + 1, 2**53 + 2, f"{2**53}.25"),
        pa.array([0.1, 2.0**53, 2.0**53 + 2]),
        [0, None, 2, None],
    ),
}


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize(
    "step",
    [
        {"op": "join", "source": "other", "on": ["k"]},
        {"op": "join", "source": "other", "on": ["k"], "broadcast_limit": 1},
        {"op": "join_external", "df_ext": "other", "on": ["k"]},
    ],
    ids=["broadcast", "shuffled", "external"],
)
def test_an_exact_key_does_not_match_the_float_that_it_rounds_to(executor, step, keys):
    exact, floats, matches = KEYS[keys]
    reverse = [matches.index(i) if i in matches else None for i in range(len(floats))]
    for left, right, wanted in ((exact, floats, matches), (floats, exact, reverse)):
        other = {"other": {"k": right, "row": list(range(len(right)))}}
        found = run_steps(executor, [step], {"k": left}, parts=2, sources=other)
        assert found["row"].to_pylist() == wanted

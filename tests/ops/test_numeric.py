import math

import numpy as np
import pyarrow as pa
import pytest

from spillflow.core.errors import ConfigError, InputError
from tests.support import assert_tables_equal, run_steps

NAN = math.nan


def one(executor, op, values, parts=1, **options):
    step = {"op": op, "columns": "x", **options}
    return run_steps(executor, [step], {"x": values}, parts=parts)


def test_fill_missing_fills_null_and_nan_and_flags_them(executor):
    result = one(executor, "fill_missing", [1.0, None, NAN], fill_val=-1, add_binary_cols=True)
    assert_tables_equal(result, {"x": [1.0, -1.0, -1.0], "x_filled": [False, True, True]})


@pytest.mark.parametrize(
    ("values", "fill", "expected"),
    [
        ([2**60 + 1, None], 0, [2**60 + 1, 0]),
        (["", None], "?", ["", "?"]),
        ([[1, None], None, []], 7, [[1, 7], None, []]),
    ],
)
def test_fill_missing_keeps_the_type(executor, values, fill, expected):
    assert_tables_equal(one(executor, "fill_missing", values, fill_val=fill), {"x": expected})


@pytest.mark.parametrize(("values", "fill"), [([1], 0.5), (["a"], 0), (pa.array([1], "int8"), 300)])
def test_fill_missing_refuses_a_value_that_the_column_cannot_hold(executor, values, fill):
    with pytest.raises(ConfigError, match=r"transform\.0\.fill_val: Column `x` is .* cannot hold"):
        one(executor, "fill_missing", values, fill_val=fill)


def test_clip(executor):
    result = one(executor, "clip", [-1.0, 0.5, 9.0, None, NAN], min_value=0, max_value=1)
    assert_tables_equal(result, {"x": [0.0, 0.5, 1.0, None, NAN]})


def test_clip_ignores_a_bound_beyond_the_type(executor):
    result = one(executor, "clip", pa.array([0, 200], "uint8"), min_value=-5, max_value=100)
    assert_tables_equal(result, {"x": pa.array([0, 100], "uint8")})


@pytest.mark.parametrize("options", [{}, {"min_value": 2, "max_value": 1}])
def test_clip_needs_sound_bounds(executor, options):
    with pytest.raises(ValueError, match="min_value"):
        one(executor, "clip", [1], **options)


def test_log(executor):
    expected = pa.array([0.0, math.log(10), -math.inf, NAN, None], "float32")
    assert_tables_equal(one(executor, "log", [0, 9, -1, -2, None]), {"x": expected})


def test_numeric_steps_refuse_text(executor):
    with pytest.raises(ConfigError, match="`x` is string, and this step needs numbers"):
        one(executor, "log", ["1"])


@pytest.mark.parametrize("parts", [1, 3, 20])
def test_normalize_uses_the_sample_deviation_and_skips_missing_values(executor, parts):
    result = one(executor, "normalize", [1.0, None, 2.0, NAN, 3.0], parts, out_dtype="float32")
    assert_tables_equal(result, {"x": pa.array([-1, None, 0, NAN, 1], "float32")})


@pytest.mark.parametrize("parts", [1, 7])
def test_normalize_is_stable_for_large_values_with_little_spread(executor, parts):
    noise = np.random.default_rng(0).integers(0, 100, 1000)
    expected = (noise - noise.mean()) / noise.std(ddof=1)
    assert_tables_equal(one(executor, "normalize", noise + 10**12, parts), {"x": expected}, 1e-4)


@pytest.mark.parametrize("values", [[0.1] * 1001, [5.0], [None, 0.3]])
def test_normalize_only_centres_a_column_without_spread(executor, values):
    expected = [None if value is None else 0.0 for value in values]
    assert_tables_equal(one(executor, "normalize", values, parts=3), {"x": expected})


def test_normalize_uses_all_elements_of_lists(executor):
    result = one(executor, "normalize", [[1, 2], [], None, [3]], parts=2)
    assert_tables_equal(result, {"x": [[-1.0, 0.0], [], None, [1.0]]})


def test_normalize_names_a_column_with_infinite_values(executor):
    with pytest.raises(InputError, match="`x` holds infinite"):
        one(executor, "normalize", [1.0, -math.inf], parts=2)

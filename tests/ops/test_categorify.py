import math
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

from spillflow.core.errors import ConfigError, InputError
from tests.support import assert_tables_equal, run_steps

TRAIN = {"x": ["b", "c", "c", "c", "a", "d", "d", None]}
LATER = {"x": ["a", "b", "c", "d", "new", None]}


def ids(executor, train=TRAIN, later=LATER, columns="x", parts=2, **options):
    step = {"op": "categorify", "columns": columns, **options}
    return run_steps(executor, [step], train, later, parts).to_pydict()


@pytest.mark.parametrize("parts", [1, 3, 70])
def test_ids_follow_falling_count_then_rising_value(executor, parts):
    assert ids(executor, parts=parts) == {"x": [5, 6, 3, 4, 2, 1]}


@pytest.mark.parametrize("make", [int, str, float, lambda n: n * 2**53 + 1])
def test_agrees_with_a_plain_count(executor, make):
    rng = random.Random(1)
    values = [None if rng.random() < 0.1 else make(int(rng.gauss(0, 60))) for _ in range(3000)]
    counts = Counter(value for value in values if value is not None)
    ranked = {v: i for i, v in enumerate(sorted(counts, key=lambda v: (-counts[v], v)), 3)}
    assert ids(executor, {"x": values}, None, parts=11)["x"] == [ranked.get(v, 1) for v in values]


def test_nan_is_null_but_its_text_and_the_empty_string_are_values(executor):
    assert ids(executor, {"x": [math.nan, 0.0, -0.0, 1.0]}, None)["x"] == [1, 3, 3, 4]
    assert ids(executor, {"x": ["NaN", ""]}, None)["x"] == [4, 3]


@pytest.mark.parametrize("kind", [pa.string(), pa.null()])
def test_a_column_of_nulls(executor, kind):
    assert ids(executor, {"x": pa.nulls(3, kind)}, None)["x"] == [1, 1, 1]


@pytest.mark.parametrize(
    "options",
    [{"freq_threshold": 2}, {"freq_threshold": {"x": 2}}, {"max_size": 5}, {"max_size": {"x": 5}}],
)
def test_pruned_values_count_as_unseen(executor, options):
    assert ids(executor, **options)["x"] == [2, 2, 3, 4, 2, 1]


def test_unseen_values_share_buckets_by_hash(executor):
    a, b, new = (2 + xxhash.xxh64_intdigest(text) % 5 for text in (b"a", b"b", b"new"))
    assert ids(executor, num_buckets=5, max_size=9)["x"] == [a, b, 7, 8, new, 1]


def test_a_joint_group_shares_one_vocabulary(executor):
    train = {"a": pa.array([1, 2], "int8"), "b": [2, 300]}
    assert ids(executor, train, None, [["a", "b"]]) == {"a": [4, 3], "b": [3, 5]}


def test_a_combo_encodes_tuples(executor):
    train = {"a": ["x", "x", None, None, "x"], "b": [1, 1, None, 1, None]}
    later = {"a": ["x", None, None, "x", "y"], "b": [1, None, 1, None, 1]}
    result = ids(executor, train, later, [["a", "b"]], encode_type="combo")
    assert result == {**later, "a_b": [3, 1, 5, 4, 2]}


def test_lists_are_encoded_by_element(executor):
    train = {"x": [["a", "b"], None, [], ["b", None]]}
    assert ids(executor, train, None)["x"] == [[4, 3], None, [], [3, 1]]


def test_a_given_vocabulary_keeps_its_order(executor, tmp_path):
    pq.write_table(pa.table({"v": ["d", None, "a"]}), tmp_path / "v.parquet")
    for given in (["d", None, "a"], str(tmp_path / "v.parquet")):
        assert ids(executor, vocabs={"x": given})["x"] == [4, 2, 2, 3, 2, 1]
    assert ids(executor, vocabs={"x": ["a"]}, num_buckets=3)["x"][0] == 5


def test_a_single_table_gives_each_column_its_own_ids(executor):
    train = {"a": ["p", "q", None], "b": [7, 7, 7]}
    later = {"a": ["q", "?", None], "b": [7, 8, None]}
    result = ids(executor, train, later, ["a", "b"], single_table=True)
    assert result == {"a": [4, 2, 1], "b": [8, 7, 6]}


def test_later_data_may_be_wider_than_the_fitted_data(executor):
    train = {"x": pa.array([5, 5, 6], "int8")}
    assert ids(executor, train, {"x": [6, 5 + 256]})["x"] == [4, 2]
    with pytest.raises(InputError, match="fitted on int8 values, and now holds string"):
        ids(executor, train, {"x": ["6"]})


def test_dtype(executor):
    step = {"op": "categorify", "columns": "x", "dtype": "int8"}
    result = run_steps(executor, [step], {"x": range(125)})
    assert_tables_equal(result, {"x": pa.array(range(3, 128), "int8")})
    with pytest.raises(InputError, match="needs ids up to 128, which int8 cannot hold"):
        run_steps(executor, [step], {"x": range(126)})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_size": 4, "num_buckets": 3}, ConfigError, "at least 5 for `x`"),
        ({"max_size": {"xx": 9}}, ConfigError, "Did you mean `x`"),
        ({"freq_threshold": {}}, ConfigError, "no entry for `x`"),
        ({"freq_threshold": 2, "max_size": 9}, ValueError, "not both"),
        ({"num_buckets": 0}, ValueError, "greater than 0"),
        ({"vocabs": {"x": ["a", "a"]}}, InputError, "repeats a value"),
        ({"vocabs": {"x": [1]}}, InputError, "cannot be read as string"),
    ],
)
def test_bad_options(executor, options, error, message):
    with pytest.raises(error, match=message):
        ids(executor, **options)

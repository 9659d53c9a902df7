"""NVTabular's operators on small inputs, in one partition and in several."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import xxhash

from spillflow.core.errors import ConfigError, InputError
from tests.support import assert_tables_equal, fit_steps, partitioned, run_steps


@pytest.fixture(params=[1, 4])
def run(request, executor):
    executor.part_size = 2**30 if request.param == 1 else 40

    def run(op, data, apply_to=None, sources=None, **options):
        step = {"op": op, **options}
        return run_steps(executor, [step], data, apply_to, request.param, sources)

    return run


def test_min_max(run):
    train = {"a": [2, None, 4, 6], "same": [3.0] * 4}
    result = run("normalize_min_max", train, {"a": [None, 8], "same": [3.0, 5.0]}, columns="*")
    assert_tables_equal(result, {"a": [None, 1.5], "same": [0.0, 2.0]})
    with pytest.raises(InputError, match="no finite range"):
        run("normalize_min_max", {"a": [1.0, math.inf]}, columns="a")


def test_the_median_is_exact_and_the_type_stays(run):
    big, cents = 2**60, pa.decimal128(5, 2)
    data = {
        "x": [9.0, 1.0, math.nan, 2.0, 100.0],
        "n": [big + 1, big + 4, None, big, big + 9],
        "m": pa.array([Decimal("0.01"), Decimal("0.04"), None, None, None], cents),
        "none": pa.nulls(5, pa.float64()),
    }
    filled = run("fill_median", data, columns="*", add_binary_cols=True).to_pylist()[2]
    assert [filled[name] for name in data] == [5.5, big + 2, Decimal("0.02"), None]
    assert filled["x_filled"]


def test_bucketize(run):
    data = {"n": [2**53, 2**53 + 1, None, -5], "x": [[0.5, math.nan], [], None, [-1.0]]}
    bounds = {"n": [-math.inf, -4.5, 2**53 + 1, 1e30], "x": [0, 0.5]}
    result = run("bucketize", data, columns="*", boundaries=bounds)
    assert result.to_pydict() == {"n": [2, 3, 4, 1], "x": [[2, 2], [], None, [0]]}


def test_a_reduced_type_never_wraps(run):
    train = {"a": [-128, None, 127], "b": [0, 1, 128], "x": [0.5] * 3, "s": ["a"] * 3}
    result = run("reduce_dtype_size", train, columns="*")
    assert result.schema.types == [pa.int8(), pa.int16(), pa.float32(), pa.string()]
    assert result.to_pydict() == train
    with pytest.raises(InputError, match="`a` holds 128, which does not fit in int8"):
        run("reduce_dtype_size", train, {**train, "a": [0, 0, 128]}, columns="*")


def test_hashes_are_xxh64_whatever_the_width(run):
    data = {"s": ["né", None], "wide": [[-7], []], "narrow": pa.array([-7, None], pa.int8())}
    text = xxhash.xxh64_intdigest("né".encode()) % 1000
    number = xxhash.xxh64_intdigest((-7).to_bytes(8, "little", signed=True)) % 1000
    result = run("hash_bucket", data, columns="*", num_buckets=1000)
    assert result.to_pydict() == {"s": [text, 0], "wide": [[number], []], "narrow": [number, 0]}


def test_a_cross_is_neither_symmetric_nor_merged_with_another(run):
    data = {"a": [1, 2, 3, 4], "b": [2, 1, 3, 4], "c": [0] * 4}
    result = run("hashed_cross", data, columns=[["a", "b"], ["a", "c"]], num_buckets=2**20)
    assert result.column_names[3:] == ["a_X_b", "a_X_c"]
    assert len(set(result["a_X_b"].to_pylist())) == 4


def test_join_groupby(run):
    train = {"k": ["a", "a", None, "a", "b"], "v": [2**60 + 1, None, 5, 2**60 + 2, None]}
    new = {"k": ["a", None, "b", "unseen"], "v": [0] * 4}
    options = {"columns": "k", "cont_cols": "v", "stats": ["count", "sum", "max"]}
    assert run("join_groupby", train, new, **options).drop_columns(["k", "v"]).to_pydict() == {
        "k_count": [3, 1, 1, None],
        "k_v_sum": [2**61 + 3, 5, 0, None],
        "k_v_max": [2**60 + 2, 5, None, None],
    }
    assert run("join_groupby", train, columns="k")["k_count"].to_pylist() == [3, 3, 1, 3, 1]


@pytest.mark.parametrize("seed", [None, 5])
def test_fitted_rows_leave_out_their_fold_and_new_rows_do_not(run, seed):
    rng = np.random.default_rng(0)
    keys = pa.array(rng.integers(0, 5, 300), mask=rng.random(300) < 0.1)
    data = {"k": keys, "y": pa.array(rng.random(300), mask=rng.random(300) < 0.1)}
    options = {"columns": "k", "target": "y", "kfold": 4, "fold_seed": seed, "drop_folds": False}
    rows = run("target_encoding", data, **options).to_pandas()
    assert rows["__fold__"].value_counts().between(55, 95).all()

    def encoded(*by):
        groups = rows.groupby(list(by), dropna=False)["y"]
        return groups.transform("sum"), groups.transform("count")

    (total, count), (own_total, own_count) = encoded("k"), encoded("k", "__fold__")
    prior = 20 * rows["y"].mean()
    expected = (total - own_total + prior) / (count - own_count + 20)
    np.testing.assert_allclose(rows["TE_k_y"], expected, rtol=1e-6)
    other = run("target_encoding", data, data, **options)
    np.testing.assert_allclose(other["TE_k_y"], (total + prior) / (count + 20), rtol=1e-6)
    assert other["__fold__"].null_count == 300


def test_groupby_sees_all_partitions(run):
    data = {
        "k": [2, 1, None, 2, 1, 2],
        "t": [3, 1, 0, 1, 1, 2],
        "v": [1.0, None, 9.0, 2.0, 4.0, 6.0],
    }
    aggs = {"v": ["list", "first", "median", "nunique", "sum"]}
    assert run("groupby", data, groupby_cols="k", sort_cols="t", aggs=aggs).to_pydict() == {
        "k": [1, 2],
        "v_list": [[None, 4.0], [2.0, 6.0, 1.0]],
        "v_first": [None, 2.0],
        "v_median": [4.0, 2.0],
        "v_nunique": [1, 3],
        "v_sum": [4.0, 9.0],
    }


def test_lags_reach_across_several_partitions(run):
    data = {
        "k": ["a", "a", "a", "a", None, None],
        "n": [2**60 + i * i for i in range(6)],
        "t": [dt.datetime(2020, 1, 1, 0, i) for i in range(6)],
    }
    result = run("difference_lag", data, columns=["n", "t"], partition_cols="k", shift=[3, -1])
    assert result["n_difference_lag_3"].to_pylist() == [None, None, None, 9, None, None]
    assert result["n_difference_lag_-1"].to_pylist() == [-1, -3, -5, None, None, None]
    assert result["t_difference_lag_3"][3].as_py() == 180


@pytest.mark.parametrize(
    ("start", "end", "length"),
    [(2, None, 2), (1, 3, 2), (-2, None, 2), (-3, -1, 2), (-3, 2, 2), (1, -1, None), (3, 1, 0)],
)
def test_list_slice(run, start, end, length):
    lists = [[], ["a"], None, ["a", None, "c"], list("abcde")]
    bounds = slice(0, start) if start > 0 and end is None else slice(start, end)
    options = {"columns": "v", "start": start, "end": end}
    cut = [v if v is None else v[bounds] for v in lists]
    assert run("list_slice", {"v": lists}, **options)["v"].to_pylist() == cut
    if length is not None:
        padded = run("list_slice", {"v": lists}, **options, pad=True, pad_value="-")["v"]
        assert padded.to_pylist() == [v if v is None else [*v, "-", "-"][:length] for v in cut]


def test_join_external_matches_null_and_keeps_integers(run):
    other = {"key": [1, None, 1, 1], "big": [2**60 + 1, 2, 2**60 + 1, 3]}
    options = {"df_ext": "e", "on": "k", "on_ext": "key", "drop_duplicates_ext": True}
    assert run(
        "join_external", {"k": [None, 7, 1]}, sources={"e": other}, **options
    ).to_pydict() == {
        "k": [None, 7, 1, 1],
        "key": [None, None, 1, 1],
        "big": [2, None, 2**60 + 1, 3],
    }


@pytest.mark.parametrize("metric", ["inner", "cosine", "tfidf"])
def test_column_similarity(run, metric):
    matrix = np.array([[1.0, 0, 2], [0, 0, 0], [3, 4, 0], [0, 1, 1]])
    row, col = matrix.nonzero()
    sources = {"f": {"row": row, "col": col, "value": matrix[row, col]}}
    if metric == "tfidf":
        matrix = matrix * np.log(4 / (matrix != 0).sum(0))
    if metric != "inner":
        matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-30)
    options = {"columns": [["a", "b"]], "left_features": "f", "metric": metric, "sources": sources}
    result = run("column_similarity", {"a": [0, 1, 3, None], "b": [2, 2, 3, 0]}, **options)
    expected = [matrix[0] @ matrix[2], 0.0, matrix[3] @ matrix[3], None]
    assert_tables_equal(result.select(["a_b_sim"]), {"a_b_sim": expected}, 1e-12)
    with pytest.raises(InputError, match="`b` holds 4, and the matrix has 4 rows"):
        run("column_similarity", {"a": [0], "b": [4]}, **options)


def test_what_fitting_finds_reaches_the_schema(executor):
    data = {"one": ["a"] * 3, "two": ["a", "b", "a"], "v": [[1], [1, 2, 3], None], "x": [1.0] * 3}
    steps = [
        {"op": "categorify", "columns": ["one", "two"]},
        {"op": "drop_low_cardinality"},
        {"op": "value_count", "columns": "v"},
        {"op": "tag_as_item_id", "columns": "two"},
    ]
    fitted = fit_steps(executor, steps, data, parts=3)
    schema = fitted.plan.output_schema
    assert fitted.transform(partitioned(data)).to_arrow(executor).column_names == ["two", "v", "x"]
    assert schema["v"].properties["value_count"] == {"min": 1, "max": 3}
    assert schema["two"].tags == {"categorical", "item", "id"}


SPLIT = {"op": "train_valid_split", "valid_fraction": 0.25, "seed": 3}


@pytest.mark.parametrize("parts", [1, 3])
def test_steps_after_a_split_learn_from_training_rows_only(executor, parts):
    data = {"x": np.arange(800.0), "c": np.arange(800), "k": np.arange(800) % 2}
    steps = [
        SPLIT,
        {"op": "target_encoding", "columns": "k", "target": "x", "p_smooth": 0},
        {"op": "derive", "expressions": {"raw": "x"}},
        {"op": "sort", "by": "k"},
        {"op": "normalize", "columns": "x"},
        {"op": "categorify", "columns": "c"},
    ]
    rows = run_steps(executor, steps, data, parts=parts).to_pandas()
    train, valid = rows[rows["split"] == "train"], rows[rows["split"] == "valid"]
    assert 160 < len(valid) < 240
    assert (train["x"].mean(), train["x"].std()) == pytest.approx((0, 1))
    assert (valid["c"] == 2).all()
    means = train.groupby("k")["raw"].mean()
    np.testing.assert_allclose(valid["TE_k_x"], valid["k"].map(means), rtol=1e-6)
    assert train["TE_k_x"].nunique() == 6


def test_a_split_by_time_or_by_key(run):
    data = {"t": [dt.datetime(2020, 1, day) for day in (3, 1, 2)]}
    result = run("train_valid_split", data, time_column="t", valid_from=dt.date(2020, 1, 2))
    assert result["split"].to_pylist() == ["valid", "train", "valid"]
    users = run("train_valid_split", {"u": np.arange(90) % 30}, by="u", valid_fraction=0.5)
    assert users.group_by(["u", "split"]).aggregate([]).num_rows == 30
    assert len(users["split"].unique()) == 2
    with pytest.raises(InputError, match="`t` has nulls"):
        run("train_valid_split", {"t": [1, None]}, time_column="t", valid_from=1)


def test_a_split_follows_rows_into_groups_only_as_a_key(executor):
    def steps(by):
        grouping = {"op": "aggregate", "by": by, "aggregates": {"t": "sum(x)"}}
        return [SPLIT, grouping, {"op": "normalize_min_max", "columns": "t"}]

    data = {"k": np.arange(200) % 5, "x": np.arange(200.0)}
    rows = run_steps(executor, steps(["split", "k"]), data).to_pandas()
    assert tuple(rows[rows["split"] == "train"]["t"].agg(["min", "max"])) == (0, 1)
    with pytest.raises(ConfigError, match="grouped without the split's column"):
        fit_steps(executor, steps(["k"]), data)


def test_fitting_before_a_split_is_refused(executor):
    with pytest.raises(ConfigError, match="`normalize` comes before `train_valid_split`"):
        fit_steps(executor, [{"op": "normalize", "columns": "x"}, SPLIT], {"x": [1.0]})

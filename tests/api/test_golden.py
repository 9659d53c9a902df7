"""NVTabular's recorded outputs, for the graphs in `../shared/nvtabular/golden`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from spillflow import Dataset, Tags, Workflow, ops
from spillflow.core.types import leaf_type
from tests.support import assert_tables_equal

GOLDEN = Path(__file__).parents[3] / "shared" / "nvtabular" / "golden"
pytestmark = [
    pytest.mark.usefixtures("shared"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


def read_json(name):
    return json.loads((GOLDEN / name).read_text()) if GOLDEN.is_dir() else {}


CASES, NOTES = read_json("cases.json"), read_json("notes.json")
EXACT = [name for name, note in NOTES.items() if note["status"] == "exact"]


@pytest.fixture(scope="module")
def given(shared):
    frames = {n: pd.read_parquet(GOLDEN / f"{n}.parquet") for n in ("ext", "ext_key", "ext_dup")}
    entries = pd.read_parquet(GOLDEN / "features.parquet")
    features = scipy.sparse.csr_matrix((entries["value"], (entries["row"], entries["col"])))
    vocab = pd.read_parquet(GOLDEN / "vocab.parquet")
    return {"ops": ops, "Tags": Tags, "features": features, "vocab": vocab, **frames}


@pytest.fixture(scope="module")
def train(shared):
    return pq.read_table(GOLDEN / "train.parquet")


@pytest.fixture(scope="module")
def valid(shared):
    return pq.read_table(GOLDEN / "valid.parquet")


@pytest.fixture(params=[1, 5], ids=["whole", "partitioned"])
def run(request, backend_name, given, train, valid):
    """Gives a case's output and its fitted workflow."""
    many = request.param > 1
    options = {"cpu": backend_name == "cpu", "npartitions": request.param}
    options["part_size"] = 1500 if many else None

    def run(name):
        graph = eval(CASES.get(name) or NOTES[name]["expression"], dict(given))
        workflow = Workflow(graph).fit(Dataset(train, **options))
        return workflow.transform(Dataset(valid, **options)).to_arrow(), workflow

    return run


def golden(name):
    return pq.read_table(GOLDEN / f"{name}.parquet")


def assert_matches(result, expected, loose=(), rtol=1e-9):
    """By name. NVTabular has NaN for null, floats for nullable integers, and int64 in lists."""
    assert sorted(result.column_names) == sorted(expected.column_names)
    for name in expected.column_names:
        found, wanted = result[name], expected[name]
        was_integer = pa.types.is_integer(found.type) and (found.null_count or name in loose)
        if was_integer or (
            pa.types.is_list(found.type) and pa.types.is_integer(leaf_type(found.type))
        ):
            wanted = wanted.cast(found.type)
        if pa.types.is_floating(found.type):
            found, wanted = (side.fill_null(np.nan) for side in (found, wanted))
        if pa.types.is_large_string(wanted.type):
            wanted = wanted.cast(pa.string())
        narrow = leaf_type(found.type) == pa.float32() or name == "x2"
        assert_tables_equal(pa.table({name: found}), {name: wanted}, 2e-6 if narrow else rtol)


@pytest.mark.parametrize("name", EXACT)
def test_exact_cases(name, run, backend_name):
    if name == "list_slice_pad_lists" and backend_name == "gpu":
        pytest.skip("only pandas can map `list` over a column")
    result, workflow = run(name)
    rtol = 2e-6 if name == "chain_criteo" else 1e-9  # NVTabular normalized it in float32
    assert_matches(result, golden(name), ("ts", "c4-first", "c4-last"), rtol)
    assert result.schema == workflow.output_schema.to_arrow()
    for column, recorded in NOTES[name].get("schema", {}).items():
        found = workflow.output_schema[column]
        assert sorted(found.tags) == recorded["tags"]
        if name == "categorify_combo_mixed" and column == "g1":
            assert found.properties["domain"] == {"min": 0, "max": 6, "name": "g1"}
            continue
        properties = {"value_count": {"min": 0, "max": None}, **found.properties}
        for key in recorded.keys() - {"tags"}:
            assert properties[key] == recorded[key]


def test_data_stats(train, backend_name):
    stats = ops.DataStats()
    Workflow(["x1", "x3", "c4"] >> stats).fit(
        Dataset(train, npartitions=3, cpu=backend_name == "cpu")
    )
    for column, recorded in NOTES["data_stats"]["stats"].items():
        assert stats.output[column] == pytest.approx(recorded)


@pytest.mark.parametrize(
    ("name", "buckets"), [("categorify_buckets_freq", 4), ("categorify_buckets_max_size", 5)]
)
def test_pruned_values_have_one_bucket_each(name, buckets, run, valid):
    result, expected = run(name)[0].to_pandas(), golden(name).to_pandas()
    for column in expected:
        hashed = expected[column].between(2, 1 + buckets)
        assert result[column][~hashed].equals(expected[column][~hashed])
        assert result[column][hashed].between(2, 1 + buckets).all()
        assert (result[column].groupby(valid[column].to_pandas()).nunique() == 1).all()


def test_ties_stay_in_their_band(run, train, valid):
    result, expected = run("categorify_ties")[0]["c_tail"], golden("categorify_ties")["c_tail"]
    counts = [-1, -2, -3, *train["c_tail"].to_pandas().value_counts()]
    assert [counts[i] for i in result.to_pylist()] == [counts[i] for i in expected.to_pylist()]


def test_a_single_table_gives_each_column_its_own_ids(run):
    result, workflow = run("categorify_single_table")
    first, second = (workflow.output_schema[name].properties["domain"] for name in ("g1", "g2"))
    assert second["min"] == first["max"] + 1
    for name, domain in (("g1", first), ("g2", second)):
        assert all(domain["min"] < value <= domain["max"] for value in result[name].to_pylist())


def test_a_given_vocabulary_starts_after_the_buckets(run, given, valid):
    ids = {value: 5 + i for i, value in enumerate(given["vocab"]["c1"])} | {None: 1}
    found = run("categorify_vocabs_buckets")[0]["c1"].to_pylist()
    for value, code in zip(valid["c1"].to_pylist(), found, strict=True):
        assert code == ids[value] if value in ids else 2 <= code <= 4


def by_key(train, valid, key, value, statistics):
    groups = train.to_pandas().groupby(key, dropna=False)[value].agg(statistics).reset_index()
    return valid.select([key]).to_pandas().merge(groups, how="left", on=key)


@pytest.mark.parametrize(
    ("name", "column", "key", "target", "smooth", "mean"),
    [
        ("te_null_keys", "TE_c1_label", "c1", "label", 5, None),
        ("te_null_keys", "TE_c3_label", "c3", "label", 5, None),
        ("te_null_target", "TE_c4_x1", "c4", "x1", 20, None),
        ("te_kfold_modulo", "TE_c4_label", "c4", "label", 20, None),
        ("te_kfold_seeded", "TE_c4_label", "c4", "label", 20, None),
        ("te_target_mean", "TE_c4_label", "c4", "label", 20, 0.5),
        ("te_out_col", "te", "c4", "label", 20, None),
    ],
)
def test_new_rows_get_the_full_target_statistics(
    name, column, key, target, smooth, mean, run, train, valid
):
    mean = mean or train[target].to_pandas().mean()
    rows = by_key(train, valid, key, target, ["sum", "count"]).fillna({"sum": 0, "count": 0})
    expected = (rows["sum"] + smooth * mean) / (rows["count"] + smooth)
    np.testing.assert_allclose(run(name)[0][column], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "key", "value", "columns"),
    [
        ("join_groupby_null_values", "c5", "x1", {"mean": "c5_x1_mean", "std": "c5_x1_std"}),
        ("join_groupby_null_keys", "g2", "x4", {"size": "g2_count", "mean": "g2_x4_mean"}),
        ("join_groupby_count_unseen", "c4", "x4", {"size": "c4_count"}),
    ],
)
def test_group_statistics_with_nulls(name, key, value, columns, run, train, valid):
    result, expected = run(name)[0].to_pandas(), by_key(train, valid, key, value, list(columns))
    for statistic, column in columns.items():
        np.testing.assert_allclose(result[column], expected[statistic], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "column", "keys", "buckets"),
    [("hash_bucket", "c1", ["c1"], 16), ("hashed_cross", "c1_X_c4", ["c1", "c4"], 32)],
)
def test_equal_values_hash_alike(name, column, keys, buckets, run, valid):
    result = run(name)[0]
    assert result.schema.equals(golden(name).select(result.column_names).schema)
    codes = result[column].to_pandas()
    assert codes.between(0, buckets - 1).all()
    assert codes.nunique() > buckets / 2
    assert (codes.groupby([valid[k].to_pandas() for k in keys], dropna=False).nunique() == 1).all()


def test_the_other_defects_are_gone(run, valid):
    assert set(run("minmax_constant")[0]["x_const"].to_pylist()) == {0.0}
    items = valid["items"].to_pylist()
    assert run("list_slice_pad")[0]["items"].to_pylist() == [[*v, 0, 0, 0, 0][:4] for v in items]
    assert [len(v) for v in run("hash_bucket_list")[0]["items"].to_pylist()] == [*map(len, items)]
    assert_matches(run("graph_subtract")[0], golden("graph_subtract_node"))
    groups = run("groupby_descending")[0].to_pydict()
    assert groups["c4_list"] == golden("groupby_descending")["c4_list"].to_pylist()
    assert groups["c4_first"] == [values[0] for values in groups["c4_list"]]
    assert groups["c4_last"] == [values[-1] for values in groups["c4_list"]]

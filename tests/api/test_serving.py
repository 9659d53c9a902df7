"""A request gets the answer that its row gets in a batch."""

import copy
import datetime as dt
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from spillflow import Dataset, Workflow, ops
from spillflow.api.serving import index, program
from spillflow.core.errors import ConfigError, InputError
from spillflow.engine import Executor
from tests.support import assert_tables_equal

NAN, INF = float("nan"), float("inf")
TRAIN = pa.table(
    {
        "text": ["a", "b", "a", None, "é", "a", "", "x,y"],
        "int": [10, 20, 10, 30, None, 10, -5, 2**40],
        "small": pa.array([0, 1, 2, 1, 0, 2, 1, None], pa.int8()),
        "huge": pa.array([0, 1, 2**63, 2**64 - 1, 1, 1, None, 5], pa.uint64()),
        "float": [1.0, 3.5, None, -0.0, 2.0, NAN, 1.0, 0.1],
        "single": pa.array([0.1, 0.2, 0.1, None, 7.0, NAN, -0.5, 3.0], pa.float32()),
        "flag": [True, False, None, True, True, False, True, True],
        "words": [["x"], [], ["x", "y", "z"], None, ["y", None], ["x"], ["z"], ["x"]],
        "counts": [[1], [], [1, 2, 3, 4], None, [5, None], [1], [2], [3]],
        "day": [dt.date(2020, 1, n) for n in (1, 2, 1, 3, 1, 2, 4)] + [None],
        "money": [Decimal(n) / 4 for n in (1, 2, 3, 1, 5, 7, 9)] + [None],
        "label": [1, 0, 0, 1, 1, 0, 1, 0],
    }
)
NEW = {
    "text": ["zz", None, "A"],
    "int": [-1, 0, -(2**35)],
    "small": [-128, 127, None],
    "huge": [7, None, 2**63 + 1],
    "float": [-1.0, 1e300, -INF],
    "single": [-7.25, INF, 0.3],
    "flag": [None, False, True],
    "words": [["new", "x"], None, []],
    "counts": [[9] * 6, [None], []],
    "day": [dt.date(1999, 1, 1), None, None],
    "money": [Decimal("0.10"), None, None],
    "label": [None] * 3,
}
ROWS = pa.concat_tables([TRAIN, pa.table(NEW, TRAIN.schema)])
NUMBERS = ["int", "small", "huge", "float", "single", "flag", "counts", "money"]
KEYS = ["text", "int", "small", "huge", "float", "single", "flag", "day", "money"]
SIDE = pa.table({"int": [10, 20, None], "brand": ["p", "q", "r"], "text": ["a", "b", None]})
STATS = ["count", "sum", "mean", "std", "min"]
CLIPPED = ["small", "label"] >> ops.Clip(0, 2)
FEATURES = scipy.sparse.csr_matrix([[1, 0], [1, 2], [0, 3]])

GRAPHS = {
    "bucketize": NUMBERS >> ops.Bucketize([-0.5, 0.1, 1, 10.5, 2**63]),
    "cast": ["int", "small", "huge", "money", "flag", "counts"] >> ops.Cast("float32"),
    "cast narrower": ["int", "small", "flag", "single"] >> ops.Cast("uint8", strict=False),
    "cast to text": ["int", "float", "day"] >> ops.Cast("string"),
    "categorify": [*KEYS, "words", "counts"] >> ops.Categorify(),
    "categorify buckets": [*KEYS, "words"] >> ops.Categorify(2, num_buckets=7, single_table=True),
    "categorify joint": [["text", "words"], ["int", "small"]] >> ops.Categorify(dtype="int16"),
    "categorify combo": [["text", "float", "flag"], ["small", "int"]]
    >> ops.Categorify(encode_type="combo", num_buckets=5),
    "categorify given": ["text"] >> ops.Categorify(vocabs={"text": ["zz", "a"]}),
    "clip": (["int", "small", "huge", "counts"] >> ops.Clip(-1000, 15))
    + (["float", "single", "money"] >> ops.Clip(0.1, 3)),
    "column_similarity": [CLIPPED["small"] + CLIPPED["label"]] >> ops.ColumnSimilarity(FEATURES),
    "data_stats": ["text", "float", "day"] >> ops.DataStats(),
    "derive": ["int", "text"] >> ops.Derive({"n": "int / 3 + length(text)", "m": "n > 4"}),
    "dropna": ["float", "text"] >> ops.Dropna(),
    "explode": ["words"] >> ops.Explode(),
    "fill_median": NUMBERS >> ops.FillMedian(add_binary_cols=True),
    "fill_missing": (["float", "single"] >> ops.FillMissing(0.1, True))
    + (["int", "flag", "counts"] >> ops.FillMissing())
    + (["text", "words"] >> ops.FillMissing("?")),
    "filter": ["int", "text"] >> ops.Filter("int > 0") >> ops.Categorify(),
    "filter by function": ["int"] >> ops.Filter(lambda frame: frame["int"] > 0),
    "hash_bucket": [*KEYS, "words", "counts"] >> ops.HashBucket(1009),
    "hashed_cross": [["text", "int", "single"], ["flag", "huge"]] >> ops.HashedCross(2**31),
    "join": ["int"] >> ops.Join(SIDE, on="int"),
    "join inner": ["int", "text"] >> ops.Join(SIDE, on=["int", "text"], how="inner"),
    "join repeating": ["int"] >> ops.Join(pa.concat_tables([SIDE] * 2), on="int"),
    "join anti": ["int"] >> ops.Join(SIDE, on="int", how="anti"),
    "join asof": ["int"] >> ops.Join(SIDE, on="int", how="asof"),
    "join_external": ["text"] >> ops.JoinExternal(SIDE, on="text"),
    "join_groupby": [*KEYS, ["text", "float"]] >> ops.JoinGroupby(["label", "single"], STATS),
    "lambda": ["int", "single"] >> ops.LambdaOp(lambda c, f: c * f["small"], dependency="small"),
    "list_slice": (["words"] >> ops.ListSlice(-2, pad=True, pad_value=""))
    + (["counts"] >> ops.ListSlice(2, pad=True))
    + (["counts"] >> ops.ListSlice(1, -1) >> ops.Rename(name="inner")),
    "log": NUMBERS >> ops.LogOp(),
    "normalize": (NUMBERS >> ops.Normalize())
    + (NUMBERS >> ops.Normalize("float32") >> ops.Rename(postfix="32")),
    "normalize_min_max": NUMBERS >> ops.NormalizeMinMax(),
    "reduce_dtype_size": ["int", "small", "single", "text"] >> ops.ReduceDtypeSize(),
    "split": ["text"] >> ops.Split(","),
    "target_encoding": [*KEYS, ["text", "small"]] >> ops.TargetEncoding("label", drop_folds=False),
    "train_valid_split": ["text"] >> ops.TrainValidSplit(0.5, by="text") >> ops.Categorify(),
    "value_count": ["counts", "int"] >> ops.ValueCount(),
}


def fitted(graph, rows=TRAIN):
    return Workflow(graph).fit(Dataset(rows, cpu=True))


def forbid_tasks(monkeypatch):
    monkeypatch.setattr(Executor, "task", lambda *_: pytest.fail("a request made a task"))


@pytest.mark.parametrize("name", GRAPHS)
def test_a_request_gets_the_batchs_answer_without_a_task(name, backend_name, monkeypatch):
    workflow = fitted(GRAPHS[name])
    expected = workflow.transform(Dataset(ROWS, cpu=backend_name == "cpu")).to_arrow()
    workflow.transform(ROWS.to_pylist()[:1])
    forbid_tasks(monkeypatch)
    singly = [each for row in ROWS.to_pylist() for each in workflow.transform([row])]
    for served in (
        pa.Table.from_pylist(singly, expected.schema),
        pa.table(workflow.transform(ROWS.to_pydict()), expected.schema),
        workflow.transform(ROWS),
    ):
        assert_tables_equal(served, expected, rtol=2e-7 if backend_name == "gpu" else 0)
    if backend_name == "cpu":
        assert repr(singly) == repr(expected.to_pylist())


def test_every_row_wise_operator_is_tried():
    row_wise = {name for name, kind in ops.REGISTRY.items() if issubclass(kind, ops.Operator)}
    own = {name for name in row_wise if ops.REGISTRY[name].__module__.startswith("spillflow.")}
    assert own - GRAPHS.keys() == {"python"}


def test_a_pipelines_steps_serve_and_its_label_may_be_absent(cpu_project):
    (cpu_project.root / "serving_steps.py").write_text("def twice(rows):\n    return rows * 2\n")
    cpu_project.add("a", c=["a", "b", "a", "a"], x=[1, 2, 3, 4], label=[0, 1, 0, 1])
    steps = [
        {"op": "train_valid_split", "time_column": "x", "valid_from": 4},
        {"op": "categorify", "columns": ["c"]},
        {"op": "python", "function": "serving_steps:twice", "columns": ["x"]},
    ]
    cpu_project.configure(transform=steps).run()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(cpu_project.root)
        workflow = Workflow.load(cpu_project.output)
        assert (
            workflow.transform({"c": "b", "x": 2, "label": 1}) == cpu_project.table().to_pylist()[1]
        )
        assert workflow.transform({"c": "b", "x": 9}) == {"c": 4, "x": 18, "split": "valid"}
        forbid_tasks(patch)
        assert workflow.transform(pd.DataFrame({"c": ["b"], "x": [9]}))["c"].tolist() == [4]
    del sys.modules["serving_steps"]


def test_a_side_source_goes_through_its_own_steps_once(cpu_project, monkeypatch):
    (side := cpu_project.root / "side.csv").write_text("c,n\na,1\na,2\nb,5\n")
    totals = [{"op": "aggregate", "by": "c", "aggregates": {"total": "sum(n)"}}]
    cpu_project.add("a", c=["a", "b"], label=[0, 1])
    cpu_project.configure(
        sources={"side": {"path": "side.csv", "transform": totals}},
        transform=[{"op": "join", "source": "side", "on": "c"}],
    ).run()
    workflow = Workflow.load(cpu_project.output, sources={"side": side}).remove_inputs("label")
    assert workflow.transform({"c": "a"}) == {"c": "a", "total": 3}
    forbid_tasks(monkeypatch)
    assert workflow.transform({"c": "z"}) == {"c": "z", "total": None}


@pytest.mark.parametrize("name", ["categorify", "join_groupby", "join_external"])
def test_large_vocabularies_are_searched_to_the_same_answer(name, monkeypatch):
    expected = fitted(GRAPHS[name]).transform(ROWS)
    monkeypatch.setattr(index, "LARGEST_DICT", 1)
    assert_tables_equal(fitted(GRAPHS[name]).transform(ROWS), expected)


def test_common_steps_take_no_arrow_call(monkeypatch):
    graph = (["text", "words", "int"] >> ops.Categorify()) + (
        ["float", "small"] >> ops.FillMedian() >> ops.Clip(0) >> ops.LogOp() >> ops.Normalize()
    )
    workflow = fitted(graph)
    monkeypatch.setattr(program, "_frame", lambda *_: pytest.fail("a step went through Arrow"))
    assert workflow.transform(ROWS.to_pylist()[0])["words"] == [3]


@pytest.fixture(scope="module")
def serving():
    return fitted((["text", "int"] >> ops.Categorify()) + (["float"] >> ops.FillMissing(0.25)))


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ({"text": NAN, "int": NAN, "float": NAN}, {"text": 1, "int": 1, "float": 0.25}),
        ({"text": None, "int": None, "float": None}, {"text": 1, "int": 1, "float": 0.25}),
        ({"text": pd.NA, "int": 10.0, "float": 3}, {"text": 1, "int": 3, "float": 3.0}),
        ({"text": "a", "int": 10.5, "float": 1.0}, {"text": 3, "int": 2, "float": 1.0}),
        (
            {"text": np.str_("a"), "int": np.int8(10), "float": np.float32(0.5), "other": 1},
            {"text": 3, "int": 3, "float": 0.5},
        ),
    ],
)
def test_values_are_read_with_the_fitted_types(serving, sent, expected):
    assert repr(serving.transform(sent)) == repr(expected)
    assert serving.transform(pd.DataFrame([sent])).to_dict("records") == [expected]


def test_columns_may_be_arrays_and_a_list_may_be_empty(serving):
    sent = {"text": pd.Series(["a", None]), "int": np.array([10, 7]), "float": pa.array([1, None])}
    assert serving.transform(sent) == {"text": [3, 1], "int": [3, 2], "float": [1.0, 0.25]}
    assert serving.transform([]) == []


def test_a_row_of_lists_is_told_from_columns_of_them():
    workflow = fitted(["words"] >> ops.Categorify())
    assert workflow.transform({"words": ["x", None]}) == {"words": [3, 1]}
    assert workflow.transform({"words": [None, ["x"]]}) == {"words": [None, [3]]}


def test_dates_may_be_text():
    assert fitted(["day"] >> ops.Categorify()).transform({"day": "2020-01-01"}) == {"day": 3}


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({"text": 7, "int": 1, "float": 1.0}, "`text` was fitted on string values, and is 7"),
        ({"text": "a", "int": "1", "float": 1.0}, "`int` was fitted on int64 values, and is '1'"),
        ({"text": "a", "int": 2**70, "float": 1.0}, "`int` was fitted on int64"),
        ({"text": "a", "int": 1, "float": [1.0]}, "`float` was fitted on float64"),
        ({"text": "a", "int": 1, "flaot": 1.0}, "`float`. Did you mean `flaot`"),
        ({"text": "\ud800", "int": 1, "float": 1.0}, "`text` was fitted on string"),
        ({}, "needs the column `text`"),
        ({"text": ["a"], "int": [1, 2], "float": [1.0]}, "differ in length"),
        ({"text": ["a"], "int": 1, "float": [1.0]}, "`int` is one value"),
        ([{"text": "a", "int": 1, "float": 1.0}, {"text": "a", "int": 1}], "Row 1 has no `float`"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(serving, sent, message):
    with pytest.raises((InputError, ConfigError), match=message):
        serving.transform(sent)


def test_a_value_that_a_step_refuses_fails_as_in_a_batch():
    with pytest.raises(InputError, match="does not fit in int8"):
        fitted(["label"] >> ops.ReduceDtypeSize()).transform({"label": 300})
    with pytest.raises(InputError, match="make 0 rows"):
        fitted(GRAPHS["filter"]).transform({"int": -1, "text": "a"})


def test_a_step_that_looks_at_other_rows_sees_those_of_the_request():
    workflow = fitted(["text", "int"] >> ops.Groupby("text", aggs={"int": "list"}))
    sent = [{"text": "a", "int": 1}, {"text": "a", "int": 2}]
    assert workflow.transform(sent) == [{"text": "a", "int_list": [1, 2]}]


def test_fitting_again_changes_the_answers_and_a_served_workflow_can_be_copied():
    workflow = fitted(["text"] >> ops.Categorify())
    assert workflow.transform({"text": "b"}) == {"text": 5}
    assert copy.deepcopy(workflow).transform({"text": "b"}) == {"text": 5}
    workflow.fit(Dataset(pa.table({"text": ["b"]}), cpu=True))
    assert workflow.transform({"text": "b"}) == {"text": 3}


@pytest.mark.parametrize("name", ["categorify", "derive", "join repeating"])
def test_threads_share_a_workflow_from_its_first_request(name):
    requests = [[row] for row in ROWS.to_pylist()] * 4
    expected = list(map(fitted(GRAPHS[name]).transform, requests))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fitted(GRAPHS[name]).transform, requests)) == expected

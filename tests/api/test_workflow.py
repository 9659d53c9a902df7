import gc
import json
import subprocess
import sys
import weakref
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, get_task_stream

from spillflow import ColumnSelector, Dataset, Subgraph, Tags, Workflow, get_embedding_sizes, ops
from spillflow.core.errors import ConfigError, InputError, SpillflowError
from tests.support import assert_tables_equal

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DATA = pa.table(
    {
        "user": ["a", "b", "a", None, "c", "a"],
        "item": [10, 20, 10, 30, 20, 10],
        "price": [1.0, 3.0, None, 7.0, 2.0, 4.0],
        "tags": [["x"], [], ["x", "y"], None, ["y"], ["x"]],
        "label": [1, 0, 0, 1, 1, 0],
    }
)
ITEMS = pd.DataFrame({"item": [10, 20], "brand": ["p", "q"]})


@pytest.fixture
def data(backend_name):
    return Dataset(DATA, npartitions=3, cpu=backend_name == "cpu")


def output(graph, data):
    return Workflow(graph).fit_transform(data).to_arrow().to_pydict()


def test_only_what_a_graph_names_flows_on(data):
    filled = ["price", "item"] >> ops.FillMissing()
    graph = ["label"] + ("user" >> ops.Categorify()) + (filled - "item") + filled["item"]
    assert output(graph, data) == {
        "label": [1, 0, 0, 1, 1, 0],
        "user": [3, 4, 3, 1, 5, 3],
        "price": [1.0, 3.0, 0.0, 7.0, 2.0, 4.0],
        "item": [10, 20, 10, 30, 20, 10],
    }


def test_tags_select_columns_and_give_embedding_sizes(data):
    tagged = (["user"] >> ops.TagAsUserID()) + (["tags"] >> ops.AddTags("user")) + ["price"]
    workflow = Workflow(tagged[Tags.USER] >> ops.Categorify()).fit(data)
    assert workflow.input_schema.column_names == ["user", "tags"]
    assert workflow.output_schema.select_by_tag(Tags.ID).column_names == ["user"]
    assert workflow.output_dtypes == {"user": pa.int64(), "tags": pa.list_(pa.int64())}
    assert get_embedding_sizes(workflow) == ({"user": (6, 16)}, {"tags": (5, 16)})
    again = ColumnSelector(tags=[Tags.ID]) >> ops.Rename(postfix="_id")
    assert list(output(again, workflow.transform(data))) == ["user_id"]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ((["price"] >> ops.Dropna()) + ["label"], "goes through Dropna and another does not"),
        ((["item"] >> ops.Sort("item")) + ["label"], "goes through Sort"),
        ((["price"] >> ops.LogOp()) + ["price"], "both give a column `price`"),
        (["prize"] >> ops.LogOp(), "Did you mean `price`"),
        (["user"] >> ops.LogOp(), "LogOp: Column `user` is string"),
        (["item"] >> ops.Groupby("item") >> ops.TargetEncoding("label"), "from before `groupby`"),
        (["item"] >> ops.AddTags(["categorical", "continuous"]), "exclude one another"),
    ],
)
def test_mistakes_are_refused_without_data(graph, message):
    with pytest.raises(ConfigError, match=message):
        Workflow(graph).fit_schema(DATA.schema)


def test_a_left_join_aligns_with_other_branches_unless_it_repeats_rows(data):
    result = output((["item"] >> ops.JoinExternal(ITEMS, on="item")) + ["label"], data)
    assert result["brand"] == ["p", "q", "p", None, "q", "p"]
    assert result["label"] == DATA["label"].to_pylist()
    with pytest.raises(InputError, match="repeats values of item"):
        output((["item"] >> ops.JoinExternal(pd.concat([ITEMS] * 2), on="item")) + ["label"], data)


def test_arguments_go_by_position_and_tuning_ones_are_ignored():
    assert ops.Categorify(5, out_path="x", on_host=False) == ops.Categorify(freq_threshold=5)
    assert ops.HashedCross({("a", "b"): np.int64(4)}).num_buckets == {"a_X_b": 4}
    with pytest.raises(ValueError, match="start_index"):
        ops.Categorify(start_index=1)
    with pytest.raises(TypeError, match="by position"):
        ops.Clip(0, 1, 2)


def test_target_encoding_knows_the_fitted_rows_and_needs_no_label_for_others(data, backend_name):
    target = ["label"] >> ops.Cast("float32")
    workflow = Workflow(
        (["item"] >> ops.TargetEncoding(target, fold_seed=None, p_smooth=0)) + ["label"]
    )
    workflow.fit(data)
    same_rows = Dataset(DATA, cpu=backend_name == "cpu")
    out_of_fold = [0.0, 0.5, 1.0, 0.5, 0.5, 1.0]
    assert workflow.transform(same_rows).to_arrow()["TE_item_label"].to_pylist() == out_of_fold
    new = pa.table({"item": [30, 99]})
    with pytest.raises(ConfigError, match="needs the column `label`"):
        workflow.transform(new)
    assert workflow.remove_inputs(["label"]).transform(new).to_pydict() == {
        "TE_item_label": [1, 0.5]
    }


def test_one_frame_comes_back_as_the_same_kind(data, backend):
    workflow = Workflow(["user", "item"] >> ops.Categorify()).fit(data)
    served = workflow.transform(pd.DataFrame({"user": ["c"], "item": [None]}, index=[7]))
    assert served.to_dict("index") == {7: {"user": 5, "item": 1}}
    native = backend.to_native(backend.frame(DATA))
    result = workflow.transform(native)
    assert type(result) is type(native)
    assert result["item"].to_numpy().tolist() == [3, 4, 3, 5, 4, 3]


def test_transform_needs_fit_only_where_something_is_learned(data):
    assert Workflow(["item"] >> ops.Clip(max_value=9)).transform(data).head(1)["item"][0] == 9
    workflow = Workflow(["price"] >> ops.Normalize()).fit(data)
    workflow.clear_stats()
    with pytest.raises(ConfigError, match="Normalize has not been fitted"):
        workflow.transform(data)


def test_categorify_has_an_inverse(data):
    combo = [["user", "item"]] >> ops.Categorify(encode_type="combo")
    ids = (
        ["user", "tags"]
        >> ops.Categorify(single_table=True, num_buckets=2)
        >> ops.Rename(postfix="_id")
    )
    workflow = Workflow(ids + combo + ["label"]).fit(data)
    restored = workflow.inverse_transform(workflow.transform(data)).to_arrow()
    expected = DATA.select(["user", "tags", "user", "item", "label"])
    assert_tables_equal(
        restored, expected.rename_columns(["user_id", "tags_id", "user", "item", "label"])
    )
    reserved = workflow.inverse_transform(pa.table({"user_id": [0, 1, 2, 3, 4, 99]}))
    assert reserved["user_id"].to_pylist() == [None] * 4 + ["a", None]


def test_functions_get_the_backends_own_frames(data, backend_name):
    library = "cudf" if backend_name == "gpu" else "pandas"
    seen = set()

    def share(column, frame):
        seen.add(type(frame).__module__.split(".")[0])
        return column / frame["item"]

    graph = (["label"] >> ops.LambdaOp(share, dependency="item")) + (
        ColumnSelector("item") >> (lambda column: column > 10) >> ops.FillMissing(False)
    )
    result = output(graph >> ops.Filter(lambda frame: frame[frame["label"] > 0]), data)
    assert result == {"label": [0.1, 1 / 30, 0.05], "item": [False, True, True]}
    assert seen == {library}


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (ops.LambdaOp(lambda column: column.head(1)), "one value for each row"),
        (ops.LambdaOp(lambda column: column * 99, dtype="int8"), "should be int8"),
        (ops.LambdaOp(lambda column: column.nonsense), "raised AttributeError"),
        (ops.Filter(lambda frame: frame.reset_index(drop=True)), "keep the index"),
        (ops.Filter(lambda frame: frame["item"]), "not a mask"),
    ],
)
def test_a_function_that_misbehaves_is_named(data, operator, message):
    with pytest.raises(SpillflowError, match=message):
        output(["item"] >> operator, data)


def test_a_saved_workflow_is_whole_wherever_it_moves(data, tmp_path):
    pq.write_table(pa.table(ITEMS), tmp_path / "items.parquet")
    joined = ["item", "user"] >> ops.JoinExternal(tmp_path / "items.parquet", on="item")
    graph = (
        Subgraph("ids", joined["brand", "user"] >> ops.Categorify() >> ops.ReduceDtypeSize())
        + (["item"] >> ops.TargetEncoding("label"))
        + (["price"] >> ops.LambdaOp(abs) >> ops.Bucketize([2, float("inf")]))
    )
    workflow = Workflow(graph).fit(data)
    expected = workflow.transform(data).to_arrow()
    workflow.save(tmp_path / "saved")
    workflow.save(tmp_path / "saved")
    (tmp_path / "items.parquet").unlink()
    folder = (tmp_path / "saved").rename(tmp_path / "moved")

    assert {file.suffix for file in folder.rglob("*.*")} == {".json", ".parq", ".parquet"}
    loaded = Workflow.load(folder)
    assert loaded.output_schema == workflow.output_schema
    assert_tables_equal(loaded.transform(Dataset(DATA, cpu=True)).to_arrow(), expected)
    assert_tables_equal(loaded.transform(data).to_arrow(), expected)
    assert_tables_equal(loaded.get_subworkflow("ids").transform(DATA), expected.select([0, 1]))

    state = json.loads((folder / "state.json").read_text())
    (folder / "state.json").write_text(json.dumps({**state, "format_version": 99}))
    with pytest.raises(InputError, match="Upgrade Spillflow"):
        Workflow.load(folder)


def test_a_lambda_is_saved_and_loaded_only_with_allow_pickle(data, tmp_path):
    step = 10
    graph = ["item"] >> ops.LambdaOp(lambda column: column // step) >> ops.Categorify()
    workflow = Workflow(graph >> ops.Rename(lambda name: name.upper())).fit(data)
    with pytest.raises(ConfigError, match="allow_pickle"):
        workflow.save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())
    workflow.save(tmp_path / "saved", allow_pickle=True)
    with pytest.raises(ConfigError, match="allow_pickle"):
        Workflow.load(tmp_path / "saved")
    assert Workflow.load(tmp_path / "saved", allow_pickle=True).transform({"item": 25}) == {
        "ITEM": 4
    }
    (tmp_path / "saved" / "operators.pkl").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be loaded"):
        Workflow.load(tmp_path / "saved", allow_pickle=True)


def test_allow_pickle_writes_none_where_names_will_do(data, tmp_path):
    Workflow(["item"] >> ops.LambdaOp(abs)).fit(data).save(tmp_path, allow_pickle=True)
    assert Workflow.load(tmp_path).transform({"item": -2}) == {"item": 2}


def test_a_sum_of_nodes_in_a_list_is_a_group(data):
    clipped = ["item"] >> ops.Clip(max_value=20)
    graph = [clipped, clipped + "label"] >> ops.Categorify(encode_type="combo")
    assert output(graph, data) == {"item": [3, 4, 3, 4, 4, 3], "item_label": [5, 6, 3, 4, 4, 3]}


def test_a_function_that_was_fitted_on_integers_is_not_rounded_later():
    def halved(column):
        return column // 2 if (column % 2 == 0).all() else column / 2

    workflow = Workflow(["n"] >> ops.LambdaOp(lambda c: halved(c.astype("int64"))))
    workflow.fit(Dataset(pa.table({"n": [2, 4]}), cpu=True))
    with pytest.raises(InputError, match="now gives fractions"):
        workflow.transform(pa.table({"n": [3]}))


def test_keys_that_pandas_made_floats_find_their_integers(data, backend_name):
    workflow = Workflow(["item"] >> ops.Categorify()).fit(data)
    other = Dataset(pd.DataFrame({"item": [20, np.nan, 10.5]}), cpu=backend_name == "cpu")
    assert workflow.transform(other).to_arrow()["item"].to_pylist() == [4, 1, 2]


def test_the_current_client_does_the_work_and_the_state_outlives_it(tmp_path):
    workflow = Workflow(["user"] >> ops.Categorify())
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with Client(**options, dashboard_address=None), get_task_stream() as stream:
        result = workflow.fit_transform(Dataset(DATA, npartitions=3))
        result.to_parquet(tmp_path / "out", out_files_per_proc=2)
        assert result.to_ddf()["user"].sum().compute() == 19
    assert {"fit", "write"} <= {
        task["key"].split("-")[0] for task in stream.data if isinstance(task["key"], str)
    }
    assert len(list((tmp_path / "out").glob("*.parquet"))) == 4
    assert_tables_equal(workflow.transform(DATA), pq.read_table(tmp_path / "out"))


def test_importing_is_light_and_the_api_needs_no_prefect():
    script = (
        "import sys, spillflow; spillflow.Workflow; assert 'pyarrow' not in sys.modules; "
        "spillflow.Dataset; spillflow.Workflow([]); "
        "assert not {'prefect', 'cudf', 'great_expectations'} & set(sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode
        == 0
    )


def test_a_fitted_workflow_neither_keeps_nor_pickles_its_rows():
    rows = Dataset(pa.table({"x": range(100_000)}), cpu=True)
    workflow, source = Workflow(["x"] >> ops.Normalize()).fit(rows), weakref.ref(rows.source)
    assert len(cloudpickle.dumps(workflow)) < 50_000
    del rows
    gc.collect()
    assert source() is None

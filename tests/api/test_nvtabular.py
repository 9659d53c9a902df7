"""The drop-in's own habits. What it shares with Spillflow is tested there."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import spillflow
import spillflow.nvtabular as nvt
from spillflow.api.nvtabular import protobuf
from spillflow.errors import ConfigError, InputError
from spillflow.nvtabular import ColumnSchema, ColumnSelector, Schema, Tags, ops
from spillflow.nvtabular.loader.torch import DLDataLoader, TorchAsyncItr

ROWS = pd.DataFrame(
    {
        "session": [1, 2, 1, 3, 2, 1],
        "item": ["é", "b", "é", "c", "é", "b"],
        "time": [86400 * day for day in (5, 6, 7, 9, 8, 6)],
        "price": [0.5, 1.5, np.nan, 2.5, 4.0, 1.0],
    }
)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cpu(backend_name):
    return backend_name == "cpu"


def rows_of(dataset):
    return dataset.to_arrow().to_pydict()


def sessions():
    """The shape of Transformers4Rec's scripts."""
    item = ["item"] >> ops.Categorify(out_path="stats", dtype=np.int32) >> ops.TagAsItemID()
    price = ["price"] >> ops.FillMissing() >> ops.LogOp()
    grouped = item + price + ["session", "time"] >> ops.Groupby(
        groupby_cols=["session"],
        sort_cols=["time"],
        aggs={"item": ["list", "count"], "price": ["list"], "time": ["first"]},
        name_sep="-",
    )
    day = (
        grouped["time-first"]
        >> ops.LambdaOp(lambda col: (col - col.min()) // 86400 + 1)
        >> ops.Rename(f=lambda _: "day")
        >> ops.AddMetadata(tags=["Categorical"])
    )
    graph = (
        (grouped["session"] >> ops.AddMetadata(tags=[Tags.SESSION_ID]))
        + (grouped["item-list"] >> ops.ListSlice(-2, pad=True))
        + (grouped["price-list"] >> ops.ListSlice(-5))
        + grouped["item-count"]
        + day
    )
    return nvt.Workflow(graph >> ops.Filter(f=lambda df: df["item-count"] % 3 != 1))


def test_a_session_script_runs_from_a_frame_to_batches(cpu):
    workflow = sessions()
    workflow.fit_transform(nvt.Dataset(ROWS, cpu=cpu)).to_parquet("out")
    assert pd.read_parquet("out/part_0.parquet")["day"].tolist() == [1, 2]
    read = nvt.Dataset("out", engine="parquet", cpu=cpu)
    assert read.schema.select_by_tag(Tags.SESSION_ID).column_names == ["session"]
    read.schema = read.schema.select_by_name(["item-list", "price-list", "day"])
    batches = TorchAsyncItr(read, labels=["day"], batch_size=2, framework="numpy")
    ((labels, features),) = DLDataLoader(batches, batch_size=None, collate_fn=reversed)
    assert features["item-list"].tolist() == [[4, 3], [4, 3]]
    assert (features["price-list__offsets"].tolist(), labels.tolist()) == ([0, 3, 5], [1, 2])
    assert "Groupby" in workflow.graph.output_node.graph.source


@pytest.mark.parametrize("kept", [".merlin/schema.json", "schema.pbtxt"])
def test_either_schema_file_gives_back_the_tags_and_properties(kept):
    workflow = sessions()
    workflow.fit_transform(nvt.Dataset(ROWS, cpu=True)).to_parquet("out")
    for name in {".merlin/schema.json", "schema.pbtxt", "_contents.json"} - {kept}:
        Path("out", name).unlink()
    assert nvt.Dataset("out/*.parquet").schema == workflow.output_schema
    Path("out", kept).write_text("feature {\n name: ")
    with pytest.raises(InputError, match="is not a schema"):
        nvt.Dataset("out")


def test_a_struct_has_protobufs_bytes():
    fields = {"a": 1.0, "b": [True, None, "é" * 100], "c": {}}
    assert protobuf.pack_struct({"a": 1.0}).hex() == "0a0e0a0161120911000000000000f03f"
    text = protobuf.to_text({"value": protobuf.pack_struct(fields)})
    assert protobuf.unpack_struct(protobuf.from_text(text)["value"][0]) == fields


def test_the_files_beside_the_data_list_it(cpu):
    nvt.Dataset(ROWS, npartitions=2, cpu=cpu).to_parquet("out", cats=["item"], labels="price")
    assert json.loads(Path("out/_metadata.json").read_text()) == {
        "file_stats": [{"file_name": f"part_{i}.parquet", "num_rows": 3} for i in (0, 1)],
        "cats": [{"col_name": "item", "index": 1}],
        "conts": [],
        "labels": [{"col_name": "price", "index": 3}],
    }
    assert Path("out/_file_list.txt").read_text() == "2\nout/part_0.parquet\nout/part_1.parquet\n"
    assert pq.read_metadata("out/_metadata").row_group(1).column(0).file_path == "part_1.parquet"


def test_other_files_in_the_folder_stay_and_earlier_parts_go():
    workflow = nvt.Workflow(["item"] >> ops.Categorify()).fit(ROWS)
    nvt.Dataset(ROWS, npartitions=3).to_parquet("out")
    workflow.save("out/workflow")
    nvt.Dataset(ROWS[:2]).to_parquet("out", output_files=["all"])
    assert [file.name for file in Path("out").glob("*.parquet")] == ["all.parquet"]
    assert nvt.Workflow.load("out/workflow").transform({"item": "b"}) == {"item": 4}
    with pytest.raises(ConfigError, match="holds a dataset"):
        workflow.save("out")
    assert nvt.Dataset("out/*.parquet").num_rows == 2


def test_hive_folders_are_read_back_with_their_tags(cpu):
    nvt.Dataset(ROWS, cpu=cpu).to_parquet("out", partition_on=["session"], labels=["price"])
    assert Path("out/session=3/part.0.parquet").is_file()
    read = nvt.Dataset("out", engine="parquet", cpu=cpu)
    assert sorted(rows_of(read)["session"]) == sorted(ROWS["session"])
    assert read.schema["price"].tags == {Tags.TARGET}


def test_criteos_text_becomes_a_file_for_each_day(cpu):
    Path("day_0").write_text("1\t0000001f\n0\t\n1\tFFFFFFFF\n")
    Path("day_1").write_text("0\t1e5\n")
    options = {"engine": "csv", "sep": "\t", "names": ["y", "C"], "cpu": cpu}
    days = nvt.Dataset(["day_0", "day_1"], dtypes={"y": np.int32, "C": "hex"}, **options)
    nvt.Workflow(["C", "y"] >> ops.Clip(-1)).transform(days).to_parquet("out", preserve_files=True)
    assert [pq.read_table(f"out/day_{n}.parquet")["C"].to_pylist() for n in (0, 1)] == [
        [31, None, -1],
        [0x1E5],
    ]
    with pytest.raises(ConfigError, match="preserve_files"):
        days.shuffle_by_keys("y").to_parquet("out", preserve_files=True)
    Path("day_1").write_text("0\t12g4\n")
    with pytest.raises(InputError, match="`C` holds '12g4'"):
        nvt.Dataset("day_1", dtypes={"C": "hex"}, **options).to_arrow()


def test_a_csv_header_is_a_line_number():
    Path("rows.csv").write_text("title\na,b\n1,2\n")
    assert rows_of(nvt.Dataset("rows.csv", header=1)) == {"a": [1], "b": [2]}


def test_rows_are_repartitioned_and_persisted(cpu):
    ROWS.to_parquet("rows.parquet")
    held = nvt.Dataset("rows.parquet", cpu=cpu).repartition(npartitions=3).persist()
    Path("rows.parquet").unlink()
    assert [len(part) for part in held.to_iter()] == [2, 2, 2]
    assert rows_of(held)["time"] == ROWS["time"].tolist()
    assert len(held.tail(1)) == 1


def test_frames_are_plain_pandas():
    data = nvt.Dataset(ROWS, npartitions=2, cpu=True)
    same = nvt.Workflow(list(ROWS))
    for frame in (data.compute(), data.head(9), data.to_ddf().compute(), same.transform(ROWS)):
        pd.testing.assert_frame_equal(frame.reset_index(drop=True), ROWS)


def fractions(column):
    return column.clip(1.5, 2.5) % 2


def test_a_function_gets_plain_pandas_however_the_workflow_is_loaded():
    nvt.Workflow(ColumnSelector("session") >> fractions).fit(ROWS).save("saved")
    for kind in (nvt.Workflow, spillflow.Workflow):
        assert kind.load("saved").transform({"session": [1, 3]}) == {"session": [1.5, 0.5]}


def test_a_module_is_saved_by_value(monkeypatch):
    Path("by_value.py").write_text("def double(column):\n    return column * 2\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        module = __import__("by_value")
        workflow = nvt.Workflow(["session"] >> ops.LambdaOp(module.double)).fit(ROWS)
        workflow.save("saved", modules_byvalue=[module], allow_pickle=True)
    del sys.modules["by_value"]
    assert nvt.Workflow.load("saved", allow_pickle=True).transform({"session": 2}) == {"session": 4}


class Age(ops.Operator):
    def transform(self, col_selector, df):
        df = df.sort_values("time")
        for name in col_selector.names:
            df[f"{name}_age"] = (df[name] - df.groupby("session")[name].transform("min")) / 86400
        return df

    def column_mapping(self, col_selector):
        return {f"{name}_age": [name] for name in col_selector.names}

    @property
    def dependencies(self):
        return ["session"]

    @property
    def output_dtype(self):
        return np.float32

    @property
    def output_tags(self):
        return [Tags.CONTINUOUS]


def test_a_subclass_sees_whole_groups_and_is_saved_as_a_pickle(cpu):
    data = nvt.Dataset(ROWS, npartitions=3, cpu=cpu).shuffle_by_keys("session")
    workflow = nvt.Workflow((["time"] >> ops.AddTags("time") >> Age) + ["price"]).fit(data)
    found = rows_of(workflow.transform(data))
    ages = dict(zip(found["price"], found["time_age"], strict=True))
    assert ages == {0.5: 0, 1.5: 0, None: 2, 2.5: 0, 4.0: 2, 1.0: 1}
    column = workflow.output_schema["time_age"]
    assert (column.dtype, column.tags) == (np.float32, {Tags.TIME, Tags.CONTINUOUS})
    with pytest.raises(ConfigError, match="allow_pickle"):
        workflow.save("saved")
    workflow.save("saved", allow_pickle=True)
    loaded = nvt.Workflow.load("saved", allow_pickle=True)
    assert loaded.transform(ROWS)["time_age"].tolist() == [0, 0, 2, 0, 2, 1]


def test_a_subclass_that_drops_rows_is_refused():
    class First(ops.Operator):
        def transform(self, col_selector, df):
            return df.head(1)

    with pytest.raises(InputError, match="one value for each row"):
        nvt.Workflow(["time"] >> First()).fit(ROWS)


def test_vocabularies_are_files_with_ids_as_their_index():
    encode = ops.Categorify(out_path="stats", encode_type="combo", num_buckets=2)
    workflow = nvt.Workflow(["item", ["item", "session"]] >> encode).fit(ROWS)
    assert pd.read_parquet("stats/categories/unique.item.parquet").to_dict() == {
        "item": {4: "é", 5: "b", 6: "c"},
        "item_size": {4: 3, 5: 2, 6: 1},
    }
    combo = pd.read_parquet(workflow.output_schema["item_session"].properties["cat_path"])
    assert combo.loc[4].to_dict() == {"item": "é", "session": 1, "item_session_size": 2}
    assert pd.read_parquet("stats/categories/meta.item.parquet")["offset"].tolist() == [0, 1, 2, 4]
    workflow.save("saved")
    path = nvt.Workflow.load("saved").output_schema["item"].properties["cat_path"]
    assert (path, Path(path).is_file()) == ("saved/categories/unique.item.parquet", True)


def test_a_compound_tag_needs_both_parts_only_when_it_is_alone():
    schema = Schema(
        [
            ColumnSchema("session", tags=["Session_ID"], dtype=int),
            ColumnSchema("item", tags=[Tags.ITEM_ID, "Own"], dtype=str),
            ColumnSchema("price", tags=[Tags.ITEM], dtype=np.float64),
        ]
    )
    assert schema["item"].tags == {Tags.ITEM, Tags.ID, "Own"}
    assert schema.select_by_tag(Tags.ITEM_ID).first.name == "item"
    assert len(schema.select_by_tag([Tags.ITEM_ID, "Own"])) == 3
    assert (schema.remove_by_tag(Tags.ID) + schema[["item"]]).column_names == ["price", "item"]
    assert schema.without("item").to_pandas()["dtype"].tolist() == [np.int64, np.float64]
    workflow = nvt.Workflow([Tags.ITEM_ID] >> ops.Categorify())
    assert workflow.fit(nvt.Dataset(ROWS, schema=schema)).output_dtypes == {"item": np.int64}


def test_the_machine_is_described():
    assert 0 < nvt.utils.device_mem_size("free") <= nvt.utils.device_mem_size(kind="total")
    assert type(nvt.Dataset(ROWS).compute()) is nvt.utils.get_lib().DataFrame

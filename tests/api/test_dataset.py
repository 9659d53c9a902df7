import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow import Dataset, Shuffle, Tags, Workflow, ops
from spillflow.core.errors import ConfigError, InputError
from tests.support import assert_tables_equal

DATA = pa.table({"n": range(100), "c": ["a", "b/c", None, "d"] * 25})


@pytest.fixture
def cpu(backend_name):
    return backend_name == "cpu"


def files(folder):
    return sorted(folder.rglob("*.parquet"))


def test_every_kind_of_source_gives_the_same_rows(cpu, backend, tmp_path):
    pq.write_table(DATA, tmp_path / "rows.parquet", row_group_size=10)
    DATA.to_pandas().to_csv(tmp_path / "rows.txt", sep=";", header=False, index=False)
    text = {"engine": "csv", "sep": ";", "names": ["n", "c"], "dtypes": {"n": np.int64}}
    for dataset in (
        Dataset(tmp_path / "rows.parquet", part_size=500, cpu=cpu),
        Dataset([str(tmp_path / "rows.txt")], cpu=cpu, **text),
        Dataset(DATA.to_pandas().astype({"c": "category"}), cpu=cpu),
        Dataset(backend.to_native(backend.frame(DATA)), cpu=cpu),
        Dataset(dd.from_pandas(DATA.to_pandas(), npartitions=3), cpu=cpu),
        Dataset(Dataset(DATA, npartitions=2, cpu=cpu).to_ddf(), cpu=cpu),
    ):
        assert_tables_equal(dataset.to_arrow(), DATA)


def test_ways_to_look_at_the_rows(cpu):
    rows = Dataset(DATA, npartitions=4, cpu=cpu)
    kept = Workflow(["n", "c"] >> ops.Filter("n % 10 = 0")).transform(rows)
    assert kept.num_rows == 10
    assert kept.head(4)["n"].to_numpy().tolist() == [0, 10, 20, 30]
    assert type(kept.compute()).__module__.startswith("pandas" if cpu else "cudf")
    assert [len(frame) for frame in kept.to_iter(["n"])] == [3, 2, 3, 2]


def test_shuffle_by_keys_gives_each_key_one_partition_and_keeps_its_order(cpu):
    rows = Dataset(DATA, npartitions=4, cpu=cpu).shuffle_by_keys("c")
    parts = [Dataset(frame, cpu=cpu).to_arrow() for frame in rows.to_iter()]
    assert sum(len(part["c"].unique()) for part in parts) == 4
    assert all(part["n"].to_pylist() == sorted(part["n"].to_pylist()) for part in parts)
    assert_tables_equal(pa.concat_tables(parts).sort_by("n"), DATA)
    assert Workflow(["n"] >> ops.Clip(0)).transform(rows).num_rows == 100


@pytest.mark.parametrize("partition_on", [None, "c"])
def test_tags_come_back_however_the_files_are_named(cpu, tmp_path, partition_on):
    Dataset(DATA, npartitions=2, cpu=cpu).to_parquet(
        tmp_path, labels=["n"], partition_on=partition_on
    )
    for source in (tmp_path, f"{tmp_path}/**/*.parquet", files(tmp_path), files(tmp_path)[0]):
        assert Dataset(source).schema["n"].tags == {Tags.TARGET}


@pytest.mark.parametrize("count", [1, 3, 7])
def test_the_number_of_files_is_exact(cpu, tmp_path, count):
    Dataset(DATA, npartitions=4, cpu=cpu).to_parquet(tmp_path, output_files=count)
    sizes = [pq.read_metadata(file).num_rows for file in files(tmp_path)]
    assert (len(sizes), max(sizes)) == (count, -(-100 // count))
    assert_tables_equal(pq.read_table(tmp_path), DATA)


def test_a_shuffle_is_seeded_and_of_all_rows(cpu, tmp_path):
    def written(parts, seed):
        Dataset(DATA, npartitions=parts, cpu=cpu).to_parquet(
            tmp_path, Shuffle.PER_PARTITION, seed=seed
        )
        return pq.read_table(tmp_path)["n"].to_pylist()

    order = written(4, 1)
    assert sorted(order) == list(range(100))
    assert max(order[:10]) > 25
    assert written(1, 1) == order != written(4, 2)


def test_folders_types_and_tags_are_written(cpu, tmp_path):
    options = {"partition_on": "c", "dtypes": {"n": np.int8}, "labels": ["n"]}
    Dataset(DATA, cpu=cpu).to_parquet(tmp_path, **options)
    assert len({file.parent for file in files(tmp_path)}) == 4
    read = Dataset(tmp_path, cpu=cpu)
    assert (read.schema["n"].type, read.schema["n"].tags) == (pa.int8(), {Tags.TARGET})
    assert read.to_arrow().sort_by("n").to_pydict() == DATA.to_pydict()


def test_nothing_is_lost_at_the_output_path(cpu, tmp_path):
    rows, out = Dataset(DATA, cpu=cpu), tmp_path / "out"
    rows.to_parquet(out)
    with pytest.raises(InputError, match="cannot be converted"):
        rows.to_parquet(out, dtypes={"c": "int8"})
    (out / "notes.txt").write_text("mine")
    with pytest.raises(ConfigError, match=r"holds `notes\.txt`"):
        rows.to_parquet(out)
    assert list(tmp_path.iterdir()) == [out]
    assert_tables_equal(pq.read_table(files(out)), DATA)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("rows.csv", {"delimeter": ";"}, "Did you mean `delimiter`"),
        (DATA, {"delimiter": ";"}, "`delimiter` does not apply to a Table"),
        (DATA, {"part_size": "big"}, "part_size: Is 'big'"),
    ],
)
def test_wrong_options_are_refused(source, options, message):
    with pytest.raises(ConfigError, match=message):
        Dataset(source, **options)

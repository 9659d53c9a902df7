import uuid
from functools import partial
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError, MissingInputError
from spillflow.core.urls import display_path
from spillflow.sources import list_files
from spillflow.sources.columnar.format import Fragment
from spillflow.sources.columnar.parquet import Parquet
from spillflow.sources.files import Storage
from spillflow.sources.packing import pack
from tests.sources.support import read, scanned, write, write_parquet
from tests.support import assert_tables_equal


def names(folder, *patterns):
    files = list_files(SourceConfig(path=[str(folder / pattern) for pattern in patterns]))
    return [file.path.removeprefix(f"{folder}/") for file in files]


def test_listing_is_in_natural_order_and_skips_hidden_names(tmp_path):
    shown_names = ["_day=1/c.csv", "part-2.csv", "part-10.csv"]
    for name in [*shown_names, "_SUCCESS", ".part-2.csv.crc", "_spillflow/x.csv"]:
        write(tmp_path / name, "a\n")
    assert names(tmp_path, "") == names(tmp_path, "**/*.csv") == shown_names
    assert names(tmp_path, "part-10.csv", "part-*") == ["part-10.csv", "part-2.csv"]
    assert names(tmp_path, "_spillflow") == names(tmp_path, "_sp*/*") == ["_spillflow/x.csv"]


def test_a_name_with_brackets_is_no_pattern(tmp_path):
    write(tmp_path / "a [1].csv", "a\n")
    assert names(tmp_path, "a [1].csv") == ["a [1].csv"]


def test_a_missing_path_offers_the_nearest_name(tmp_path):
    write(tmp_path / "sales" / "a.csv", "a\n")
    with pytest.raises(MissingInputError, match="Did you mean `sales`"):
        names(tmp_path, "slaes/a.csv")
    with pytest.raises(MissingInputError, match="no file matches"):
        names(tmp_path, "sales/*.parquet")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("README.md", "Hello\n", r"different kinds of file.*`\*\.csv`"),
        ("b.csv", "x,y\n1,2\n", "has no column in common"),
        ("b.csv", "3,4\n5,6\n", r"b\.csv seems to have none"),
    ],
)
def test_files_that_are_not_one_table_are_refused(tmp_path, name, content, words):
    write(tmp_path / "a.csv", "a,b\n1,2\n")
    write(tmp_path / name, content)
    with pytest.raises(InputError, match=words):
        scanned(tmp_path)


@pytest.mark.in_process
def test_urls_are_read_through_fsspec(executor, tmp_path):
    data, root = pa.table({"n": range(500)}), f"memory://{uuid.uuid4().hex}"
    parquet = write_parquet(tmp_path / "a", data, row_group_size=100).read_bytes()
    text = "n\n" + "".join(f"{n}\n" for n in range(500))
    memory = fsspec.filesystem("memory")
    memory.pipe({f"{root}/p/k=1/a": parquet, f"{root}/p/_x": b"", f"{root}/a.csv": text.encode()})
    rows = read(executor, f"{root}/p", part_size=2000)
    assert_tables_equal(rows, data.append_column("k", [[1] * 500]))
    assert_tables_equal(read(executor, f"{root}/*.csv", part_size=2000), data)
    memory.rm(root, recursive=True)
    with pytest.raises(MissingInputError):
        scanned(f"{root}/p")


def test_a_gpu_fetches_only_the_chunks_that_it_reads_from_a_remote_file(tmp_path):
    chance = np.random.default_rng(4)
    data = pa.table({name: chance.random(60_000) for name in "abc"})
    url, storage = f"memory://{uuid.uuid4().hex}", Storage({})
    content = write_parquet(tmp_path / "a", data, row_group_size=20_000).read_bytes()
    fsspec.filesystem("memory").pipe(url, content)
    (file,) = list_files(SourceConfig(path=url))
    piece = Fragment(file, range(1, 2), 20_000, 0, 20_000, True, {})
    needed = partial(Parquet(storage).needed_ranges, data.select(["b"]).schema, piece)
    with storage.local(file, needed) as path:
        assert_tables_equal(
            pq.ParquetFile(path).read_row_group(1, ["b"]), data[20_000:40_000].select(["b"])
        )
        assert Path(path).read_bytes().count(0) > 0.8 * len(content)
    assert not Path(path).exists()


def test_secrets_stay_out_of_messages_and_dumps():
    assert display_path("https://me:pw@host/a.csv?signature=abc") == "https://host/a.csv"
    source = SourceConfig(path="s3://bucket/a", storage_options={"secret": "hunter2"})
    assert "hunter2" not in repr(source) + source.model_dump_json()


def test_many_small_files_become_few_partitions(executor, tmp_path):
    for n in range(300):
        write(tmp_path / "text" / f"{n}.csv", f"n\n{n}\n")
        write_parquet(tmp_path / "columns" / f"{n}.parquet", {"n": [n]})
    for folder in ("text", "columns"):
        table = scanned(tmp_path / folder).open(executor).table
        assert len(table.parts) == 1
        assert table.to_arrow(executor)["n"].to_pylist() == list(range(300))


def test_packing_is_even_and_within_the_limit():
    assert pack([1] * 10, float, 4) == [[1] * 3, [1] * 4, [1] * 3]
    assert pack([1, 9, 1, 1], float, 4) == [[1], [9], [1, 1]]

import csv
import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from spillflow.core.errors import ConfigError, InputError
from spillflow.engine import Executor
from spillflow.sinks.file_plan import PlannedFile, in_tasks
from spillflow.sinks.write import WriteOptions, write_table
from tests.project import Project
from tests.support import partitioned

AWKWARD = ["../x", "a/b", "a b", "k=v", "100%", "é", ".", None, "a/b"]


def test_a_partition_value_stays_a_value(project):
    project.configure(export={"partition_by": ["k"]}).add("a", x=range(len(AWKWARD)), k=AWKWARD)
    project.run()
    assert project.table().sort_by("x")["k"].to_pylist() == AWKWARD
    written = list(project.root.rglob("part-*"))
    assert {path.parent.parent for path in written} == {project.output}
    assert len(written) == len(set(AWKWARD))


def test_partitions_of_several_columns_keep_row_order(project):
    day = dt.date(2025, 1, 2)
    project.add("a", x=[3, 2, 1, 0], day=[day] * 4, ok=[True, False, True, True], n=[-1] * 4)
    project.configure(export={"partition_by": ["day", "ok", "n"]}).run()
    (file,) = (project.output / "day=2025-01-02" / "ok=true" / "n=-1").iterdir()
    assert pq.ParquetFile(file).read().to_pydict() == {"x": [3, 1, 0]}


@pytest.mark.parametrize(("value", "message"), [("", "take for null"), ("x" * 300, "too long")])
def test_a_value_that_no_folder_can_hold_is_refused(cpu_project, value, message):
    cpu_project.configure(export={"partition_by": ["k"]}).add("a", x=[1], k=[value])
    with pytest.raises(InputError, match=message):
        cpu_project.run()
    assert not cpu_project.output.exists()


@pytest.mark.parametrize(
    ("export", "message"),
    [
        ({"partition_by": ["kk"]}, "Did you mean `k`"),
        ({"partition_by": ["x"]}, "`x` is float64"),
        ({"format": "csv"}, "CSV cannot hold column `l`"),
        ({"format": "csv", "compression": "snappy"}, "one of none, gzip, zstd"),
        ({"mode": "replace_partitions"}, "needs `partition_by`"),
    ],
)
def test_a_layout_that_cannot_work_is_refused_when_planning(cpu_project, export, message):
    cpu_project.configure(export=export).add("a", x=[1.0], k=["a"], l=[[1]])

    def plan():
        made = cpu_project.plan()
        made.check()

    with pytest.raises(ConfigError, match=message):
        plan()


def test_files_come_near_their_target_size(project):
    values = np.random.default_rng(0).integers(0, 2**62, 250_000)
    project.configure(export={"file_size": "200kB"}).add("a", x=values)
    project.run()
    sizes = [file["size"] for file in project.manifest()["files"]]
    assert all(150_000 < size < 260_000 for size in sizes)
    assert project.column("x") == values.tolist()


def test_small_partitions_share_files_of_the_target_size(project):
    values = np.random.default_rng(0).integers(0, 2**62, 100_000)
    project.configure(source={"part_size": "50kB"}, export={"file_size": "200kB"})
    project.add("a", x=values)
    project.run()
    assert all(150_000 < file["size"] < 260_000 for file in project.manifest()["files"])
    assert project.column("x") == values.tolist()


def write_by_key(executor, folder, keys, parts, **options):
    table = partitioned({"x": range(len(keys)), "k": keys}, parts)
    files = write_table(
        table, executor, str(folder), "p", WriteOptions(partition_by=["k"], **options)
    )
    found = {}
    for file in sorted(files.files, key=lambda file: file.path):
        rows = pq.ParquetFile(folder / file.path).read()["x"].to_pylist()
        assert len(rows) == file.rows > 0
        found.setdefault(file.partition["k"], []).append(rows)
    for key, own in found.items():
        assert [x for rows in own for x in rows] == [i for i, k in enumerate(keys) if k == key]
    assert found.keys() == set(keys)
    return {key: len(own) for key, own in found.items()}


def test_each_folder_gets_one_file_from_all_partitions(executor, tmp_path):
    keys = [*["é", None, "a", "Z"] * 50, *["late"] * 70, "a"]
    assert set(write_by_key(executor, tmp_path, keys, 7).values()) == {1}


@pytest.mark.parametrize(("most", "count"), [(10**6, 8), (900, 16)])
def test_each_thread_gets_equally_many_writes(most, count):
    files = [PlannedFile((i,), 0, [], 100) for i in range(80)]
    tasks = list(in_tasks(files, most, 8))
    assert [file for task in tasks for file in task] == files
    assert list(map(len, tasks)) == [80 // count] * count


def test_a_folder_with_most_rows_is_cut_to_fit_in_memory(backend_name, tmp_path):
    executor = Executor(backend_name, part_size=8000, cache_size=2**30)
    counts = write_by_key(executor, tmp_path, ["rare", *["usual"] * 99] * 40, 5)
    assert counts == {"rare": 1, "usual": 4}


def test_only_as_many_partitions_as_fit_are_gathered_at_once(backend_name, tmp_path):
    executor = Executor(backend_name, part_size=8000, cache_size=1)
    assert write_by_key(executor, tmp_path, ["a", "b"] * 1200, 12) == {"a": 3, "b": 3}


@pytest.mark.parametrize(
    ("kind", "compression", "suffix"),
    [
        ("parquet", "zstd", ".parquet"),
        ("arrow", None, ".arrow"),
        ("arrow", "lz4", ".arrow"),
        ("csv", None, ".csv"),
        ("csv", "gzip", ".csv.gz"),
    ],
)
def test_formats_read_back_exactly(project, kind, compression, suffix):
    rows = {"n": [2**62 + 1, None], "f": [0.1, 1e-300], "s": ['a,"b"\nc', ""], "t": ["x", None]}
    project.configure(export={"format": kind, "compression": compression}).add("a", **rows)
    warnings = project.run().warnings
    assert bool(warnings) == (kind == "csv" and project.executor.backend == "gpu")
    (file,) = project.output.glob("part-*")
    assert file.name.endswith(suffix)
    if kind == "csv":
        nulls = pa.csv.ConvertOptions(strings_can_be_null=True, quoted_strings_can_be_null=False)
        kind = ds.CsvFileFormat(pa.csv.ParseOptions(newlines_in_values=True), convert_options=nulls)
    assert ds.dataset(project.output, format=kind).to_table().to_pydict() == rows


def test_a_seeded_shuffle_is_the_same_everywhere(project, tmp_path_factory):
    def shuffled(each, seed, part_size):
        each.configure(source={"part_size": part_size}, export={"shuffle_seed": seed})
        each.add("a", x=range(1000))
        each.run()
        return each.column("x")

    order = shuffled(project, 7, "1kB")
    assert order == shuffled(Project(tmp_path_factory.mktemp("cpu")), 7, "1GB")
    assert order != shuffled(project, 8, "1kB")
    assert sorted(order) == list(range(1000)) != order


@pytest.mark.parametrize("escape", [True, None, False])
def test_text_that_a_spreadsheet_would_run_is_escaped_or_warned_of(cpu_project, escape):
    formulas = ["=1+1", "+1", "-1", "@A1", "\t=1"]
    cpu_project.add("a", text=[*formulas, "a=b", "é", "", None], number=[-5] * 9)
    warnings = (
        cpu_project.configure(export={"format": "csv", "escape_formulas": escape}).run().warnings
    )
    (file,) = cpu_project.output.glob("*.csv")
    rows = list(csv.reader(file.read_text().splitlines()))[1:]
    assert [row[0] for row in rows] == [
        *("'" * bool(escape) + f for f in formulas),
        "a=b",
        "é",
        "",
        "",
    ]
    assert {row[1] for row in rows} == {"-5"}
    assert ["`text`" in each and "escape_formulas" in each for each in warnings] == [True] * (
        escape is None
    )

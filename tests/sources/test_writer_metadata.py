"""Values that folder names and a writer's metadata hold, or change the meaning of."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pyarrow.orc as orc
import pytest

from spillflow import Dataset
from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError
from spillflow.sources import Predicate, open_source
from tests.sources.support import collect, read, scanned, took_the_host, write, write_parquet

LEGACY = {"org.apache.spark.version": "3.5.1", "org.apache.spark.legacyDateTime": ""}
INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}


@pytest.mark.parametrize(
    ("folders", "values"),
    [
        (["False", "TRUE"], [False, True]),
        (["0.5", "2.0"], [0.5, 2.0]),
        (["2025-01-02 03%3A04%3A05.5"], [dt.datetime(2025, 1, 2, 3, 4, 5, 500_000)]),
        (["2025-01-02T03%3A00%3A00Z"], [dt.datetime(2025, 1, 2, 3, tzinfo=dt.UTC)]),
        (["True", "true"], ["True", "true"]),
        (["1.2", "1.10"], ["1.2", "1.10"]),
    ],
)
def test_folder_values_get_a_type_that_keeps_them_apart(executor, tmp_path, folders, values):
    for folder in folders:
        write_parquet(tmp_path / f"k={folder}" / "a.parquet", {"n": [1]})
        write(tmp_path / f"k={folder}_$folder$", "")
    assert read(executor, tmp_path)["k"].to_pylist() == values


@pytest.mark.parametrize("keys", [pa.array(["1", "2"]), pa.array([1, None], pa.uint8())])
def test_partition_columns_are_read_back_with_their_types(project, executor, keys):
    data = pa.table({"n": [1, 2], "k": keys})
    project.add("a", n=data["n"], k=keys)
    project.configure(export={"partition_by": ["k"]}).run()
    Dataset(data, cpu=True).to_parquet(project.root / "api", partition_on="k")
    for path in ("out", "api", "out/*/*.parquet"):
        assert read(executor, project.root / path) == data


def test_a_list_keeps_the_keys_that_its_entries_lie_in(executor, tmp_path):
    paths = [write_parquet(tmp_path / f"y=2025/m={m}/a.parquet", {"n": [m]}) for m in (1, 2)]

    def names(path, **options):
        return open_source(SourceConfig(path=path), **options).schema.names

    opened = open_source(SourceConfig(path=list(map(str, paths)))).open(executor)
    assert collect(executor, opened).to_pydict() == {"n": [1, 2], "y": [2025] * 2, "m": [1, 2]}
    assert names([str(path.parent) for path in paths]) == names([str(paths[0])]) == ["n", "y", "m"]
    assert names(str(paths[0])) == ["n"]
    assert names([str(paths[0])], previous=pa.schema({"n": pa.int64()}), appending=True) == ["n"]


def test_a_named_range_index_is_a_column(executor, tmp_path):
    for name, labels in {"a": range(500, 0, -5), "b": [7, 1, 2]}.items():
        frame = pd.DataFrame({"twice": [2 * n for n in labels]}, pd.Index(labels, name="id"))
        frame.to_parquet(tmp_path / f"{name}.parquet", row_group_size=30)
    found = scanned(tmp_path, part_size=200)
    rows = collect(executor, found.open(executor)).to_pydict()
    assert rows["id"] == [n // 2 for n in rows["twice"]] == [*range(500, 0, -5), 7, 1, 2]
    assert found.head(2)["id"].to_pylist() == [500, 495]
    pruned = found.open(executor, ["id"], predicates=[Predicate("id", "==", 100)])
    assert 100 in pruned.table.to_arrow(executor)["id"].to_pylist()


def test_an_unnamed_or_outdated_range_index_is_none(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3]})
    named = pa.Table.from_pandas(frame.rename_axis("id"))
    for table in (pa.Table.from_pandas(frame), named.slice(1)):
        assert scanned(write_parquet(tmp_path / "a.parquet", table)).schema.names == ["x"]
    with pa.ipc.new_file(tmp_path / "a.arrow", named.schema) as writer:
        writer.write_table(named)
    assert scanned(tmp_path / "a.arrow").head(3)["id"].to_pylist() == [0, 1, 2]


def julian_day(year, month, day):
    """The days since 1970 of a date in the Julian calendar, by way of its Julian day number."""
    year, month = year + 4800 - (month < 3), (month + 9) % 12
    return day + (153 * month + 2) // 5 + 365 * year + year // 4 - 32083 - 2440588


@pytest.mark.parametrize("marks", [LEGACY, {"org.apache.spark.version": "2.4.8"}])
def test_julian_dates_are_the_dates_that_spark_was_given(executor, tmp_path, marks):
    old = [(y, *day) for y in (1, *range(100, 1600, 100)) for day in ((1, 1), (2, 28), (3, 1))]
    old.append((1582, 10, 4))
    recent = [dt.date(1582, 10, 15), dt.date(2025, 1, 2), None]
    days = pa.array([*(julian_day(*day) for day in old), *recent], pa.date32())
    path = write_parquet(tmp_path / "a.parquet", pa.table({"day": days}, metadata=marks))
    assert read(executor, path)["day"].to_pylist() == [*(dt.date(*day) for day in old), *recent]


@pytest.mark.parametrize("value", [dt.datetime(1500, 1, 1), [{"day": dt.date(1500, 1, 1)}]])
def test_other_julian_values_are_refused(executor, tmp_path, value):
    plain = write_parquet(tmp_path / "a.parquet", {"at": [value]})
    assert read(executor, plain)["at"].to_pylist() == [value]
    path = write_parquet(tmp_path / "b.parquet", pa.table({"at": [value]}, metadata=LEGACY))
    with pytest.raises(InputError, match=r"`at` of .*b\.parquet .* Julian calendar"):
        read(executor, path)
    executor.notes()


def test_int96_does_not_wrap_around_in_microseconds(executor, tmp_path):
    times = pa.array([0, 10**16], pa.timestamp("ms"))
    path = write_parquet(tmp_path / "a.parquet", {"at": times}, **INT96)
    with pytest.raises(InputError, match=r"microseconds cannot hold.*timestamp\[ms\]"):
        read(executor, path, dtypes={"at": "timestamp[us]"})
    assert read(executor, path, dtypes={"at": "timestamp[ms]"})["at"].chunk(0) == times
    took_the_host(executor, "int96")


def test_orc_times_past_nanoseconds_name_their_column(executor, tmp_path):
    orc.write_table(pa.table({"until": [dt.datetime(9999, 12, 31)]}), tmp_path / "a.orc")
    with pytest.raises(InputError, match=r"Cannot read .*`until` holds times outside the years"):
        read(executor, tmp_path / "a.orc")

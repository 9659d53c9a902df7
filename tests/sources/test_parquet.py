import datetime as dt
import pickle
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError, InputError
from spillflow.engine import ROW
from spillflow.sources import Predicate, open_source
from tests.sources.support import collect, read, scanned, took_the_host, write, write_parquet
from tests.support import assert_tables_equal

MOMENT = dt.datetime(2024, 2, 29, 12, 30, 1, 500_000)


def every_type():
    return pa.table(
        {
            "flag": [True, None, False],
            "small": pa.array([1, None, -128], pa.int8()),
            "big": pa.array([2**64 - 1, None, 0], pa.uint64()),
            "ratio": [0.1, float("nan"), None],
            "a.b": ["é", "", None],
            "A.B": [b"\xff\x00", None, b""],
            "money": pa.array([Decimal("1.25"), None, Decimal("-3.00")], pa.decimal128(7, 2)),
            "day": [MOMENT.date(), None, dt.date(1, 1, 1)],
            "zoned": pa.array([MOMENT, None, MOMENT], pa.timestamp("us", "Europe/Rome")),
            "wait": pa.array([1, None, 3], pa.duration("ms")),
            "nothing": pa.nulls(3),
            "tags": [["x", None], None, []],
            "point": [{"x": 1, "y": [1.5]}, None, {"x": None, "y": None}],
            "pairs": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int32())),
        }
    )


def test_types_come_back_as_written(executor, tmp_path):
    data = every_type()
    assert_tables_equal(read(executor, write_parquet(tmp_path / "a.parquet", data)), data)


def test_a_parsed_footer_serves_each_partition_until_its_file_changes(
    executor, tmp_path, monkeypatch
):
    monkeypatch.setattr("spillflow.sources.columnar.parquet._LARGE_FILE_BYTES", 0)
    pair = pa.struct([pa.field("x", pa.int32(), False), pa.field("y", pa.string(), False)])
    for rows in (1500, 1800):
        data = pa.concat_tables([every_type()] * (rows // 3)).combine_chunks()
        required = {
            "id": pa.array(range(rows)),
            "word": pa.array(map(str, range(rows))),
            "pair": pa.array([{"x": i, "y": "y" * (i % 3)} for i in range(rows)], pair),
            "ids": pa.array([[i] * (i % 3) for i in range(rows)]),
        }
        plain = data
        for name, values in required.items():
            data = data.append_column(pa.field(name, values.type, nullable=False), values)
            plain = plain.append_column(name, values)
        path = tmp_path / "a.parquet"
        pq.write_table(data, path, row_group_size=7, write_page_index=True)
        found = read(executor, path, part_size=data.nbytes // 2)
        assert_tables_equal(found, plain.cast(found.schema))


@pytest.mark.parametrize("files_a_partition", [0.5, 3])
def test_more_parsed_footers_than_are_kept(executor, tmp_path, monkeypatch, files_a_partition):
    monkeypatch.setattr("spillflow.sources.columnar.parquet._LARGE_FILE_BYTES", 0)
    if executor.backend == "gpu":
        monkeypatch.setattr("spillflow.backend.gpu.footers._MOST_FILES", 2)
    files = [pa.table({"n": range(n, 2 * n), "text": ["x" * n] * n}) for n in range(40, 46)]
    for n, data in enumerate(files):
        pq.write_table(data, tmp_path / f"{n}.parquet", row_group_size=4, write_page_index=True)
    found = read(executor, tmp_path, part_size=int(files[0].nbytes * files_a_partition))
    assert_tables_equal(found, pa.concat_tables(files))


def test_layout_types_become_plain(executor, tmp_path):
    data = {
        "large": pa.array(["a", None], pa.large_string()),
        "coded": pa.array(["a", "a"]).dictionary_encode(),
        "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.int32(), 2)),
        "seconds": pa.array([1, None], pa.timestamp("s")),
    }
    expected = {
        "large": ["a", None],
        "coded": ["a", "a"],
        "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.int32())),
        "seconds": pa.array([1000, None], pa.timestamp("ms")),
    }
    assert_tables_equal(read(executor, write_parquet(tmp_path / "a.parquet", data)), expected)


def test_what_cudf_cannot_read_is_decoded_on_the_host_and_said(executor, tmp_path):
    data = {"n": [1], "clock": [dt.time(1, 2)], "id": pa.array([b"ab"], pa.binary(2))}
    rows = read(executor, write_parquet(tmp_path / "a.parquet", data))
    assert_tables_equal(rows, {**data, "id": [b"ab"]})
    took_the_host(executor, "cuDF cannot read")


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_codecs(executor, tmp_path, codec):
    data = {"n": list(range(500)), "s": [f"v{i % 7}" for i in range(500)]}
    path = write_parquet(tmp_path / "a.parquet", data, compression=codec)
    assert_tables_equal(read(executor, path), data)


@pytest.mark.parametrize("part_size", [200, 1500, 5000, 10**6])
def test_any_part_size_gives_the_same_rows(executor, tmp_path, part_size):
    data = pa.table({"n": range(300), "tags": [[str(i)] * (i % 3) for i in range(300)]})
    write_parquet(tmp_path / "part-2.parquet", data[:130], row_group_size=50)
    write_parquet(tmp_path / "part-3.parquet", data[:0])
    write_parquet(tmp_path / "part-10.parquet", data[130:], row_group_size=1000)
    opened = scanned(tmp_path, part_size=part_size).open(executor)
    assert_tables_equal(collect(executor, opened), data)
    assert opened.file_rows == [130, 0, 170]
    assert max(part.nbytes for part in opened.table.parts) <= part_size * 1.2


def test_files_split_evenly_and_small_ones_are_joined(executor, tmp_path):
    for i in range(6):
        write_parquet(tmp_path / f"{i}.parquet", {"n": range(400)}, row_group_size=100)

    def rows_of_parts(size):
        return [p.rows for p in scanned(tmp_path, part_size=size).open(executor).table.parts]

    assert rows_of_parts(8 * 300) == [200] * 12
    assert rows_of_parts(8 * 700) == [400] * 6
    assert rows_of_parts(8 * 2100) == [1200] * 2


def test_size_of_dictionary_encoded_text_is_its_decoded_size(executor, tmp_path):
    data = pa.table({"s": ["a", "z", *["m" * 5000] * 998]})
    found = scanned(write_parquet(tmp_path / "a.parquet", data))
    assert found.decoded_bytes == pytest.approx(data.nbytes, rel=0.2)
    assert len(pickle.dumps(found.open(executor).table.parts[0].source)) < 2000


def test_columns_match_by_name_and_widen(executor, tmp_path):
    first = {"id": pa.array([1], pa.int32()), "n": [2], "at": [MOMENT.date()], "gone": ["x"]}
    second = {"at": [MOMENT], "n": [0.5], "id": [2**60], "new": [[1]]}
    write_parquet(tmp_path / "a.parquet", first)
    write_parquet(tmp_path / "b.parquet", second)
    expected = {
        "id": [1, 2**60],
        "n": [2.0, 0.5],
        "at": [dt.datetime(2024, 2, 29), MOMENT],
        "gone": ["x", None],
        "new": [None, [1]],
    }
    assert_tables_equal(read(executor, tmp_path), expected)
    with pytest.raises(InputError, match=r"a\.parquet lacks `new`, which .*b\.parquet has"):
        scanned(tmp_path, missing_columns="fail")


def test_struct_fields_match_by_name(executor, tmp_path):
    write_parquet(tmp_path / "a.parquet", {"p": [{"x": 1, "y": "a"}]})
    write_parquet(tmp_path / "b.parquet", {"p": [{"z": True, "y": "b", "x": 0.5}]})
    assert read(executor, tmp_path)["p"].to_pylist() == [
        {"x": 1.0, "y": "a", "z": None},
        {"x": 0.5, "y": "b", "z": True},
    ]
    took_the_host(executor, "converted")


def test_a_conflict_names_both_files_and_a_declared_type_settles_it(executor, tmp_path):
    write_parquet(tmp_path / "a.parquet", {"id": [7]})
    write_parquet(tmp_path / "b.parquet", {"id": ["007"]})
    with pytest.raises(InputError, match=r"`id` is int64 in .*a\.parquet but string in .*b\.parq"):
        scanned(tmp_path)
    assert_tables_equal(read(executor, tmp_path, dtypes={"id": "string"}), {"id": ["7", "007"]})
    with pytest.raises(ConfigError, match="Did you mean `id`"):
        scanned(tmp_path, dtypes={"idd": "string"})


@pytest.mark.parametrize(
    ("value", "kind", "words"),
    [
        (2**53 + 1, "float64", "lose digits"),
        (1.5, "int64", "not whole"),
        (300, "int8", "does not fit"),
        (1e300, "float32", "does not fit"),
    ],
)
def test_no_conversion_changes_a_value(executor, tmp_path, value, kind, words):
    write_parquet(tmp_path / "a.parquet", {"n": [type(value)(1)]})
    write_parquet(tmp_path / "b.parquet", {"n": [value]})
    with pytest.raises(InputError, match=rf"`n` of .*b\.parquet.*{words}"):
        read(executor, tmp_path, dtypes=kind)


def test_int96_never_wraps_around(executor, tmp_path):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    fine = {"at": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns"))}
    assert_tables_equal(read(executor, write_parquet(tmp_path / "a.pq", fine, **options)), fine)
    far = {"at": [MOMENT, dt.datetime(9999, 12, 31)]}
    path = write_parquet(tmp_path / "b.pq", far, **options)
    with pytest.raises(InputError, match=r"outside the years.*timestamp\[us\]"):
        read(executor, path)
    assert_tables_equal(read(executor, path, dtypes={"at": "timestamp[us]"}), far)
    with pytest.raises(InputError, match="outside the years"):
        read(executor, write_parquet(tmp_path / "c.pq", {"at": [far["at"]]}, **options))
    took_the_host(executor, "int96")


def test_folder_names_become_columns(executor, tmp_path):
    null = "__HIVE_DEFAULT_PARTITION__"
    for n, folder in enumerate(["y=9/code=07", "y=10/code=7", f"y={null}/code=a%2Fb"]):
        write_parquet(tmp_path / folder / "part.parquet", {"n": [n]})
    expected = {"n": [0, 1, 2], "y": [9, 10, None], "code": ["07", "7", "a/b"]}
    assert_tables_equal(read(executor, tmp_path), expected)
    assert_tables_equal(read(executor, tmp_path / "*" / "*" / "*.parquet"), expected)
    assert read(executor, tmp_path / "y=9").column_names == ["n", "code"]


@pytest.mark.parametrize(
    ("predicate", "rows"),
    [
        (Predicate("n", ">=", 25), range(20, 40)),
        (Predicate("n", "==", 10), range(10, 20)),
        (Predicate("n", "<", 10), range(10)),
        (Predicate("n", "<", 10.5), range(40)),
        (Predicate("n", ">", 99), []),
        (Predicate("half", "!=", 0), range(20, 40)),
        (Predicate("side", "==", "a"), [*range(10), *range(20, 30)]),
        (Predicate("x", ">", 5.0), range(40)),
    ],
)
def test_pruned_rows_leave_the_numbers_of_the_others(executor, tmp_path, predicate, rows):
    for half in (0, 1):
        data = {
            "n": range(20 * half, 20 * half + 20),
            "side": ["a"] * 10 + ["b"] * 10,
            "x": [1.0, float("nan")] * 10,
        }
        write_parquet(tmp_path / f"half={half}" / "a.parquet", data, row_group_size=10)
    opened = scanned(tmp_path).open(executor, ["n"], predicates=[predicate])
    tasks = opened.table.map(executor, "test", lambda frame: frame.to_arrow(), ["n", ROW])
    found = pa.concat_tables(executor.compute(tasks, "test"))
    assert found["n"].to_pylist() == found[ROW].to_pylist() == list(rows)
    assert opened.file_rows == [20, 20]


def test_policies_for_columns_that_come_and_go(executor, tmp_path):
    path = str(write_parquet(tmp_path / "a.parquet", {"id": [1], "new": [2]}))
    previous = pa.schema({"id": pa.int64(), "old": pa.string()})

    def rows(**policy):
        found = open_source(SourceConfig(path=path, **policy), previous=previous)
        return collect(executor, found.open(executor)).to_pylist()

    assert rows() == [{"id": 1, "new": 2, "old": None}]
    assert rows(new_columns="ignore") == [{"id": 1, "old": None}]
    with pytest.raises(InputError, match="has `new`, which the last published run did not"):
        rows(new_columns="fail")
    with pytest.raises(InputError, match="lacks `old`"):
        rows(missing_columns="fail")


def test_a_truncated_file_is_named(tmp_path):
    whole = write_parquet(tmp_path / "a.parquet", {"n": range(100)}).read_bytes()
    write(tmp_path / "b.parquet", whole[:-20])
    with pytest.raises(InputError, match=r"b\.parquet is truncated, corrupt or not Parquet"):
        scanned(tmp_path)


def test_a_file_that_changes_after_the_scan_is_refused(executor, tmp_path):
    opened = scanned(write_parquet(tmp_path / "a.parquet", {"n": [1]})).open(executor)
    write_parquet(tmp_path / "a.parquet", {"n": [2, 3]})
    with pytest.raises(InputError, match="changed while it was being read"):
        collect(executor, opened)


def test_a_file_without_rows_gives_one_empty_partition(executor, tmp_path):
    empty = pa.table({"n": [1], "tags": [["a"]]})[:0]
    assert_tables_equal(read(executor, write_parquet(tmp_path / "a.parquet", empty)), empty)

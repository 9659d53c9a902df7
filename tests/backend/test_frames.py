import datetime as dt
import io
import math
import pickle
import random
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from dask.sizeof import sizeof

from spillflow.backend import get_backend
from spillflow.backend.notes import notes_for, take_notes
from spillflow.backend.storage import from_storage, storage_type, to_storage
from tests.support import assert_tables_equal

MOMENT = dt.datetime(2024, 3, 10, 7, 30, tzinfo=dt.UTC)
COMMON = [
    (pa.bool_(), True),
    (pa.int8(), -3),
    (pa.uint64(), 2**64 - 1),
    (pa.float32(), 1.5),
    (pa.string(), "é"),
    (pa.date32(), dt.date(1969, 7, 20)),
    (pa.timestamp("ms"), MOMENT.replace(tzinfo=None)),
    (pa.timestamp("ns", "America/New_York"), MOMENT),
    (pa.decimal128(7, 2), Decimal("-12.34")),
    (pa.decimal128(38, 10), Decimal("1234567890123456789012345678.0123456789")),
    (pa.list_(pa.string()), ["a", None]),
    (pa.list_(pa.list_(pa.date32())), [[dt.date(2000, 1, 1)], [], None]),
    (pa.struct([("a", pa.int32()), ("b", pa.list_(pa.float64()))]), {"a": None, "b": [0.5]}),
]
RARE = [
    (pa.null(), None),
    (pa.binary(), b"\xff\x00"),
    (pa.binary(2), b"\xff\x00"),
    (pa.time64("us"), dt.time(1, 2, 3)),
    (pa.duration("ms"), dt.timedelta(days=2)),
    (pa.decimal256(50, 1), Decimal("9" * 45 + ".5")),
    (pa.map_(pa.string(), pa.binary()), [("k", b"\xfe")]),
    (pa.list_(pa.null()), [None]),
]


def sample(kind, value):
    return pa.table({"x": pa.array([value, None, value], kind)})


@pytest.mark.parametrize(("kind", "value"), COMMON + RARE, ids=str)
def test_every_type_survives_row_work_and_the_native_frame(backend, kind, value):
    table = sample(kind, value)
    frame = backend.frame(table)
    frame = backend.from_native(backend.to_native(frame), table.schema)
    frame = backend.concat([frame.slice(0, 0), frame.slice(0, 1), frame.slice(1, 3)])
    assert_tables_equal(frame.take(backend.column(pa.array([2, -1, 0]))).to_arrow(), table)
    assert backend.full(None, 2, kind).to_arrow().equals(pa.chunked_array([pa.nulls(2, kind)]))


@pytest.mark.parametrize(("kind", "value"), COMMON + RARE, ids=str)
def test_storage_loses_nothing(kind, value):
    values = pa.array([None, value, None, value], kind)[1:]
    assert to_storage(values).type == storage_type(kind)
    assert from_storage(to_storage(values), kind).equals(values)


@pytest.mark.parametrize("rows", [3, 0])
@pytest.mark.parametrize(("kind", "value"), COMMON + RARE, ids=str)
def test_parquet_reads_back_the_same(backend, tmp_path, kind, value, rows):
    table = sample(kind, value)[:rows]
    with notes_for("test"), open(tmp_path / "x.parquet", "wb") as sink:
        backend.write_parquet(backend.frame(table), sink, "snappy")
    assert_tables_equal(pq.read_table(tmp_path / "x.parquet"), table)
    on_host = backend.name == "gpu" and (kind, value) in RARE
    assert bool(take_notes("test")) == on_host


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()], ids=str)
@pytest.mark.parametrize("zeros", [[0.0, -0.0, None], [-0.0, 0.0, 1.5]], ids=str)
def test_parquet_keeps_the_sign_of_each_zero(backend, tmp_path, kind, zeros):
    flat = pa.array(zeros * 500, kind)
    lists = pa.array([zeros] * len(flat), pa.list_(kind))
    table = pa.table({"x": flat, "xs": lists, "s": pa.StructArray.from_arrays([flat], ["x"])})
    with open(tmp_path / "x.parquet", "wb") as sink:
        backend.write_parquet(backend.frame(table), sink, "snappy")
    rows = pq.read_table(tmp_path / "x.parquet").to_pylist()
    assert set(map(repr, rows)) == set(map(repr, table.to_pylist()))
    assert [repr(row["x"]) for row in rows] == [repr(zero) for zero in zeros * 500]


def test_files_written_together_each_have_their_own_rows(backend):
    money = pa.array([Decimal("-9999999999999999.99"), None, Decimal(1)] * 3, pa.decimal128(18, 2))
    table = pa.table({"money": money, "lists": [["a", None], None, []] * 3, "n": range(9)})
    shares, sinks = [table[:1], table[1:5], table[5:]], [io.BytesIO() for _ in range(3)]
    backend.write_parquet_files([backend.frame(each) for each in shares], sinks, "snappy")
    for share, sink in zip(shares, sinks, strict=True):
        assert_tables_equal(pq.read_table(sink), share)


def test_a_constant_zero_keeps_its_sign(backend):
    for zero in (0.0, -0.0, 0.0):
        assert repr(backend.full(zero, 1, pa.float64()).to_list()[0]) == repr(zero)


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "lz4", "none"])
def test_parquet_compression(backend, tmp_path, compression):
    table = pa.table({"x": [f"row {i:07}" for i in range(5000)]})
    with open(tmp_path / "x.parquet", "wb") as sink:
        backend.write_parquet(backend.frame(table), sink, compression)
    file = pq.ParquetFile(tmp_path / "x.parquet")
    assert file.read().equals(table)
    expected = "UNCOMPRESSED" if compression == "none" else compression.upper()
    assert file.metadata.row_group(0).column(0).compression.startswith(expected)
    assert ("cudf" in file.metadata.created_by.lower()) == (backend.name == "gpu")


def test_the_native_frame_is_cudf_or_pandas(backend):
    native = backend.to_native(backend.frame(pa.table({"x": [1]})))
    assert type(native).__module__.split(".")[0] == {"cpu": "pandas", "gpu": "cudf"}[backend.name]


def test_a_frame_without_columns_keeps_its_rows(backend):
    frame = backend.frame(pa.table({"x": [1, 2, 3]})).select([])
    assert backend.from_native(backend.to_native(frame), pa.schema([])).rows == 3
    assert frame.filter(backend.column(pa.array([True, False, True]))).rows == 2


@pytest.mark.parametrize(
    ("descending", "expected"), [(False, [4, 1, 5, 3, 0, 2]), (True, [0, 3, 1, 5, 4, 2])]
)
def test_sort_is_stable_with_nan_highest_and_nulls_last(backend, descending, expected):
    key = backend.column(pa.array([math.nan, 1.0, None, math.inf, -1.0, 1.0]))
    assert backend.sort_order([key], [descending]).to_list() == expected


def test_sort_by_several_keys(backend):
    counts, names = (backend.column(pa.array(v)) for v in ([1, 2, 2, 1], ["é", "b", "B", "z"]))
    assert backend.sort_order([counts, names], [True, False]).to_list() == [2, 1, 3, 0]


@pytest.mark.parametrize("longest", [7, 8, 20, 47, 60])
@pytest.mark.parametrize("descending", [False, True])
def test_many_rows_sort_by_text_as_their_bytes_do(backend, longest, descending):
    rng = random.Random(longest)
    stems = ["a" * rng.randrange(longest - 2) for _ in range(5)]
    ends = ["", "\0", "\0\0", "b", "é", "\x7fa"]
    texts = [None, "z" * longest, *(stem + end for stem in stems for end in ends)]
    table = pa.table({"text": rng.choices(texts, k=20_000), "n": rng.choices(range(9), k=20_000)})
    order = [("text", "descending" if descending else "ascending"), ("n", "ascending")]
    found = backend.sort_order(list(backend.frame(table).columns.values()), [descending, False])
    assert found.to_list() == pc.sort_indices(table, order).to_pylist()


@pytest.mark.parametrize("descending", [False, True])
def test_upper_bounds_follow_the_sort_order(backend, descending):
    table = pa.table({"text": ["b", None, "a", "b", None, "b"], "n": [1, 2, None, None, 0, 1]})
    keys, downs = list(backend.frame(table).columns.values()), [descending, False]
    ordered = backend.take(keys, backend.sort_order(keys, downs))
    expected = [2, 6, 4, 3, 5, 2] if descending else [3, 6, 1, 4, 5, 3]
    assert backend.upper_bound(ordered, keys, downs).to_list() == expected
    assert backend.upper_bound([key.slice(0, 0) for key in keys], keys, downs).to_list() == [0] * 6


@pytest.mark.parametrize(("kind", "value"), COMMON + RARE, ids=str)
@pytest.mark.parametrize(("start", "stop"), [(0, 0), (0, 1), (13, 20), (9998, 20_000)])
def test_a_few_rows_of_a_frame_do_not_keep_the_rest_in_memory(kind, value, start, stop):
    table = pa.table({"x": pa.array([value, None] * 5000, kind)})
    rows = get_backend("cpu").frame(table).slice(start, stop).to_arrow()
    assert_tables_equal(rows, table[start:stop])
    assert rows.get_total_buffer_size() <= table.get_total_buffer_size() / 100


def test_slices_of_frames_end_to_end(backend):
    table = pa.table({"text": ["a", None, "ccc", "d"], "lists": [[1], None, [], [2, None]]})
    frame = backend.frame(table)
    found = backend.concat_slices([(frame, 1, 4), (frame, 2, 2), (frame, 0, 2)])
    assert found.to_arrow().to_pylist() == table.take([1, 2, 3, 0, 1]).to_pylist()
    assert backend.concat_slices([(frame, 3, 3)]).to_arrow() == table.slice(0, 0)


def test_aggregate(backend):
    keys = backend.frame(pa.table({".k": ["a", None, "a", "b"]}))
    values = backend.column(pa.array([100, 5, 100, None], pa.int8()))
    hows = ["size", "count", "sum", "min", "max"]
    result = backend.aggregate(keys, {how: (values, how) for how in hows})
    expected = {
        ".k": ["a", "b", None],
        "size": [2, 1, 1],
        "count": [2, 0, 1],
        "sum": [200, None, 5],
        "min": pa.array([100, None, 5], pa.int8()),
        "max": pa.array([100, None, 5], pa.int8()),
    }
    assert_tables_equal(result.take(backend.sort_order([result[".k"]])).to_arrow(), expected)
    empty = backend.aggregate(keys.slice(0, 0), {how: (values.slice(0, 0), how) for how in hows})
    assert_tables_equal(empty.to_arrow(), pa.table(expected)[:0])


@pytest.mark.parametrize("groups", [1, 300, 5000])
def test_sums_of_decimals_are_exact(backend, groups):
    chance, sums = random.Random(groups), {}
    keys = [chance.randrange(groups) for _ in range(5000)]
    ends = [None, -1, 2**32 - 1, 2**64 - 1, -(2**64), 10**33, 7 - 10**33]
    cents = [chance.choice([*ends, chance.randint(-(10**20), 10**20)]) for _ in keys]
    for key, value in zip(keys, cents, strict=True):
        sums[key] = sums.get(key) if value is None else (sums.get(key) or 0) + value

    def decimals(numbers, digits):
        values = [None if n is None else Decimal(f"{n}e-2") for n in numbers]
        return pa.array(values, pa.decimal128(digits, 2))

    requests = {"sum": (backend.column(decimals(cents, 34)), "sum")}
    result = backend.aggregate(backend.frame(pa.table({"key": keys})), requests)
    expected = {"key": sorted(sums), "sum": decimals([sums[key] for key in sorted(sums)], 38)}
    assert_tables_equal(result.take(backend.sort_order([result["key"]])).to_arrow(), expected)


KEYS = {
    "int8": [(pa.int8(), range(-128, 128))],
    "int64": [(pa.int64(), [-1, 0, 2**63 - 1, -(2**63), *range(2**53, 2**53 + 300)])],
    "bool": [(pa.bool_(), [True, False])],
    "float": [(pa.float32(), [i / 4 for i in range(-50, 50)])],
    "date": [(pa.date32(), range(100))],
    "decimal": [(pa.decimal128(9, 1), [Decimal(i) / 10 for i in range(100)])],
    "text": [(pa.string(), ["", "NaN", *(f"k{i}" for i in range(200))])],
    "compound": [(pa.string(), "abc"), (pa.int32(), range(-1, 5)), (pa.bool_(), [True, False])],
}


@pytest.mark.parametrize("size", [0, 1, 150])
@pytest.mark.parametrize("nulls", [[], [None]], ids=["dense", "nulls"])
@pytest.mark.parametrize("name", KEYS)
def test_lookup_agrees_with_a_dict(backend, name, nulls, size):
    rng = random.Random(size)

    def draw(count, extra):
        return [tuple(rng.choice([*pool, *extra]) for _, pool in KEYS[name]) for _ in range(count)]

    def columns(rows):
        kinds = enumerate(kind for kind, _ in KEYS[name])
        return [backend.column(pa.array([row[i] for row in rows], kind)) for i, kind in kinds]

    positions = {key: i for i, key in enumerate(dict.fromkeys(draw(size, nulls * 10)))}
    lookups = [backend.lookup(columns(positions))]
    if backend.name == "gpu":
        from spillflow.backend.gpu.lookup import JoinLookup

        lookups.append(JoinLookup(columns(positions)))
    for lookup in lookups:
        for probes in (draw(500, [None] * 5), draw(50, []), []):
            found = lookup.find(columns(probes))
            assert found.to_arrow().type == pa.int32()
            assert found.to_list() == [positions.get(probe, -1) for probe in probes]


@pytest.mark.parametrize("rows", [0, 1, 33, 3000])
def test_counts_of_many_columns_agree_with_a_counter(backend, rows):
    rng = random.Random(rows)
    pools = [pair for pairs in KEYS.values() for pair in pairs]
    pools += [(pa.int64(), range(10**9)), (pa.string(), [None]), (pa.binary(), [b"", b"\0"])]
    arrays = [
        pa.array(
            [rng.choice(nulls or pool) if i % 3 else rng.choice(pool) for i in range(rows)], kind
        )
        for kind, pool in pools
        for nulls in ([], [None])
    ]
    counted = backend.count_each([backend.column(each) for each in arrays])
    for array, (keys, counts) in zip(arrays, counted, strict=True):
        assert (keys.type, counts.type) == (array.type, pa.int64())
        expected = Counter(array.drop_null().to_pylist())
        assert sorted(zip(keys.to_list(), counts.to_list(), strict=True)) == sorted(
            expected.items()
        )


def test_join_pairs_equal_keys_and_never_nulls(backend):
    left, right = (
        backend.column(pa.array(v)) for v in (["a", None, "b", "c"], ["b", None, "b", "a"])
    )
    pairs = zip(*(side.to_list() for side in backend.join([left], [right])), strict=True)
    assert sorted(pairs) == [(0, 3), (2, 0), (2, 2)]


def test_row_hashes_match_the_cpu_and_depend_on_column_order(backend):
    table = pa.table({"a": [1, 2, None, 1], "b": [2, 1, None, 1]})
    hashes, on_cpu = (
        where.hash_rows(list(where.frame(table).columns.values())).to_list()
        for where in (backend, get_backend("cpu"))
    )
    assert hashes == on_cpu
    assert len(set(hashes) - {None}) == 4


def test_dask_weighs_frames_so_that_it_can_spill_them(backend):
    frame = backend.frame(pa.table({"x": range(100_000)}))
    for held in (frame, backend.to_native(frame)):
        assert sizeof(held) == pytest.approx(800_000, rel=0.05)


def test_pieces_keep_every_type_and_can_be_sent(backend):
    rows = pa.table(
        {
            "number": [1.5, None, 3.0, 4.0, 5.0],
            "text": ["a", "", None, "dd", None],
            "lists": [[["x"]], None, [], [[None, "y"], []], [None]],
            "struct": [{"n": 1}, None, {"n": None}, {"n": 4}, {"n": 5}],
            "nothing": pa.nulls(5),
        }
    )
    order, bounds = pa.array([4, 2, 0, 3, 1], pa.int32()), [0, 2, 2, 3, 5]
    pieces = list(backend.pieces(backend.frame(rows), backend.column(order), bounds))
    assert [piece.rows for piece in pieces] == [2, 0, 1, 2]
    assert_tables_equal(pieces[-1].to_arrow(), rows.take([3, 1]))
    for each in (pieces, pickle.loads(pickle.dumps(pieces))):
        assert_tables_equal(backend.concat(each).to_arrow(), rows.take(order))

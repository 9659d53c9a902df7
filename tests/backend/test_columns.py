import datetime as dt
import math
import pickle
import struct
from decimal import Decimal

import pyarrow as pa
import pytest
import xxhash

from spillflow.backend import get_backend
from spillflow.core.errors import InputError

NAN = math.nan


@pytest.fixture
def column(backend):
    return lambda values, kind=None: backend.column(pa.array(values, kind))


def test_nulls(column):
    values = column([1, None, 3])
    assert values.null_count == 1
    assert values.is_null().to_list() == [False, True, False]
    assert values.is_valid().to_list() == [True, False, True]
    assert values.fill_null(7).to_list() == [1, 7, 3]
    assert values.fill_null(column([4, 5, 6])).to_list() == [1, 5, 3]
    assert column(["a", None]).fill_null("").to_list() == ["a", ""]


@pytest.mark.parametrize("values", [[1, 2, None], [1, 2, 3], ["a", "b", "c"], [[1], [2], []]])
def test_with_nulls_of(column, values):
    assert column(values).with_nulls_of(column([0, None, 0])).to_list() == [
        values[0],
        None,
        values[2],
    ]


def test_keys_have_no_nan_and_one_zero(column):
    keys = column([NAN, -0.0, None, 1.5]).as_key().to_list()
    assert keys == [None, 0.0, None, 1.5]
    assert math.copysign(1, keys[1]) == 1


@pytest.mark.parametrize(
    ("values", "source", "target", "expected"),
    [
        ([1, None, -128], pa.int64(), pa.int8(), [1, None, -128]),
        ([1.9, -1.9, None], pa.float64(), pa.int32(), [1, -1, None]),
        ([2**53 + 1], pa.int64(), pa.float64(), [2.0**53]),
        ([True, False, None], pa.bool_(), pa.float32(), [1.0, 0.0, None]),
        ([Decimal("1.25"), None], pa.decimal128(5, 2), pa.float64(), [1.25, None]),
        ([[1, None], None, []], pa.list_(pa.int8()), pa.list_(pa.float32()), [[1, None], None, []]),
        ([None, None], pa.null(), pa.string(), [None, None]),
        ([dt.date(2020, 2, 29)], pa.date32(), pa.timestamp("us"), [dt.datetime(2020, 2, 29)]),
        ([], pa.int64(), pa.int8(), []),
    ],
)
def test_cast(column, values, source, target, expected):
    result = column(values, source).cast(target)
    assert (result.to_arrow().type, result.to_list()) == (target, expected)


@pytest.mark.parametrize("value", [128, -129, 128.0, NAN, math.inf])
def test_a_narrowing_cast_never_wraps(column, value):
    with pytest.raises(InputError, match="does not fit in int8"):
        column([value]).cast(pa.int8())


@pytest.mark.parametrize(
    ("op", "expected"),
    [("+", [9, -5]), ("-", [5, -9]), ("*", [14, -14]), ("//", [3, -3]), ("%", [1, -1])],
)
def test_integer_arithmetic(column, op, expected):
    values = column([7, -7, None], pa.int16())
    assert values.arithmetic(op, 2).to_list() == [*expected, None]
    assert values.arithmetic(op, column([2, 2, 2], pa.int16())).to_arrow().type == pa.int16()


def test_unsigned_arithmetic_wraps_and_keeps_all_bits(column):
    values = column([2**64 - 1], pa.uint64())
    assert values.arithmetic("*", 3).to_list() == [2**64 - 3]
    assert values.arithmetic("%", 10).to_list() == [(2**64 - 1) % 10]


def test_float_functions(column):
    assert column([1.0, -1.0]).arithmetic("/", 0).to_list() == [math.inf, -math.inf]
    logs = column([1.0, 0.0, None, -1.0]).function("log").to_list()
    assert logs[:3] == [0.0, -math.inf, None]
    assert math.isnan(logs[3])
    for name, expected in [("abs", 2.5), ("ceil", -2), ("floor", -3), ("negate", 2.5)]:
        assert column([-2.5]).function(name).to_list() == [expected]


def test_an_operand_that_the_type_cannot_hold_is_refused(column):
    with pytest.raises(ValueError, match=r"0\.5 is not a value of type int64"):
        column([1, None]).fill_null(0.5)


def test_compare(column):
    assert column([1.0, NAN, None]).compare("<=", 1).to_list() == [True, False, None]
    assert column(["a", "Z", "é"]).compare(">", "b").to_list() == [False, False, True]
    assert column([2**53 + 1]).compare("==", 2**53).to_list() == [False]
    noon = dt.datetime(2020, 1, 1, 12, tzinfo=dt.UTC)
    times = column([noon, None], pa.timestamp("ms", "America/New_York"))
    assert times.compare(">=", noon).to_list() == [True, None]
    money = column([Decimal("1.10")], pa.decimal128(4, 2))
    assert money.compare("==", 1.1).to_list() == [True]


def test_logic_follows_sql(column):
    left, right = column([True, False, None, None]), column([None, None, True, False])
    assert (left & right).to_list() == [None, False, None, False]
    assert (left | right).to_list() == [True, None, True, None]
    assert (~left).to_list() == [False, True, None, None]


def test_where(column):
    mask = column([True, False, None])
    assert column([1, 2, 3]).where(mask).to_list() == [1, None, None]
    assert column(["a", "b", "c"]).where(mask, "x").to_list() == ["a", "x", "x"]
    assert column([1, 2, 3]).where(mask, column([7, 8, 9])).to_list() == [1, 8, 9]


def test_clip(column):
    assert column([-5, 3, None, 9]).clip(0, None).to_list() == [0, 3, None, 9]
    clipped = column([-math.inf, 9.0, NAN]).clip(None, 1).to_list()
    assert clipped[:2] == [-math.inf, 1.0]
    assert math.isnan(clipped[2])
    days = column([dt.date(2020, 1, 1), None])
    assert days.clip("2021-01-01", None).to_list() == [dt.date(2021, 1, 1), None]


def test_is_in(column):
    assert column(["a", "b", None]).is_in(pa.array(["b", "z"])).to_list() == [False, True, None]
    assert column([1, None]).is_in(pa.array([], pa.int64())).to_list() == [False, None]


def test_hash_is_xxh64_whatever_the_width(column):
    def xxh64(layout, value):
        return xxhash.xxh64_intdigest(struct.pack(layout, value))

    assert column([-3, None], pa.int8()).hash().to_list() == [xxh64("<q", -3), None]
    assert column([2**64 - 1], pa.uint64()).hash().to_list() == [xxh64("<q", -1)]
    assert column([True]).hash().to_list() == [xxh64("<q", 1)]
    assert column([dt.date(1970, 1, 3)]).hash().to_list() == [xxh64("<q", 2)]
    floats = column([1.5, -0.0, NAN], pa.float32())
    assert floats.hash().to_list() == [xxh64("<d", 1.5), xxh64("<d", 0.0), None]
    texts = ["", "é", "x" * 100]
    assert column(texts).hash().to_list() == [xxhash.xxh64_intdigest(t.encode()) for t in texts]


def test_rows(column):
    values = column(["a", "b", "c"])
    assert values.take(column([2, -1, None, 0], pa.int32())).to_list() == ["c", None, None, "a"]
    assert values.take(column([1], pa.int64())).to_list() == ["b"]
    assert column([], pa.string()).take(column([-1])).to_list() == [None]
    assert values.filter(column([True, None, False])).to_list() == ["a"]
    assert values.slice(1, 10).to_list() == ["b", "c"]
    assert values.slice(5, 10).to_list() == []


def test_reductions(column):
    assert column([3, None, -1]).min_max() == (-1, 3)
    assert column(["b", "a"]).min_max() == ("a", "b")
    assert column([None], pa.int8()).min_max() == (None, None)
    assert column([100, 100, None], pa.int8()).sum() == 200
    assert column([True, True, None, False]).sum() == 2
    assert column([2.0**24, 1.0], pa.float32()).sum() == 2**24 + 1
    assert column([], pa.float64()).sum() == 0
    assert column([1, 2, 3]).cumulative_sum().to_list() == [1, 3, 6]
    assert column([-12, None]).integers_to_text().to_list() == ["-12", None]


def test_lists(column):
    lists = column([[[9]], [[1, None], []], None, [[2]]]).slice(1, 4)
    assert lists.lengths().to_list() == [2, None, 1]
    assert lists.leaves().to_list() == [1, None, 2]
    mapped = lists.map_leaves(lambda leaves: leaves.is_null())
    assert mapped.to_list() == [[[False, True], []], None, [[False]]]
    assert lists.slice(0, 0).map_leaves(lambda leaves: leaves.is_null()).to_list() == []


def test_a_column_survives_pickling_on_its_own_backend(backend, column):
    copy = pickle.loads(pickle.dumps(column(["a", None])))
    assert (copy.backend, copy.to_list()) == (backend, ["a", None])


@pytest.mark.parametrize("value", [True, [True, None], {"a": True}], ids=str)
def test_a_slice_that_starts_inside_a_byte(backend, value):
    values = pa.array([value, None, value] * 200)
    for start, stop in [(30, 60), (7, 7 + 512)]:
        assert backend.column(values[start:stop]).to_list() == values[start:stop].to_pylist()


def test_tests_hold_the_cpu_to_the_gpu_s_terms():
    narrow, wide = (get_backend("cpu").full(1, 2, kind) for kind in (pa.int32(), pa.int64()))
    with pytest.raises(AssertionError, match="`where` would not take"):
        narrow.where(narrow.is_valid(), wide)

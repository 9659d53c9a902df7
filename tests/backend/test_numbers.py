import datetime as dt
import math
from decimal import Decimal
from typing import get_args

import numpy as np
import pyarrow as pa
import pytest

from spillflow.backend import rows
from spillflow.backend.numbers import Binary, Unary

FLOATS = [0.5, -0.75, 2.5, 0.0]


def assert_floats(column, expected):
    assert column.to_list() == pytest.approx([*expected, None], abs=1e-13, nan_ok=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", get_args(Unary) + get_args(Binary))
def test_functions_agree_with_numpy(backend, name):
    given = [-(2**40), -1, 0, 6, 12345] if name.startswith("bitwise") else FLOATS
    left, right = (backend.column(pa.array([*values, None])) for values in (given, given[::-1]))
    if name in get_args(Unary):
        assert_floats(backend.numbers.unary(name, left), getattr(np, name)(given))
    else:
        expected = getattr(np, name)(given, given[::-1])
        assert_floats(backend.numbers.binary(name, left, right), expected)


@pytest.mark.parametrize(
    ("value", "kind", "other", "expected"),
    [
        (dt.date(1970, 1, 3), pa.date32(), pa.int32(), 2),
        (dt.datetime(1970, 1, 1, 0, 0, 1), pa.timestamp("ms"), pa.int64(), 1000),
        (Decimal("1.25"), pa.decimal128(5, 2), pa.decimal128(38, 0), Decimal(125)),
    ],
)
def test_reinterpret_keeps_the_bits(backend, value, kind, other, expected):
    seen = backend.numbers.reinterpret(backend.column(pa.array([value, None], kind)), other)
    assert seen.to_list() == [expected, None]
    assert backend.numbers.reinterpret(seen, kind).to_list() == [value, None]
    assert backend.numbers.reinterpret(seen.slice(0, 0), kind).to_list() == []


def test_civil_dates(backend):
    dates = backend.column(pa.array([dt.date(2024, 2, 29), None, dt.date(1899, 12, 31)]))
    parts = [part.to_list() for part in backend.numbers.year_month_day(dates)]
    assert parts == [[2024, None, 1899], [2, None, 12], [29, None, 31]]


def test_count_up_to(backend):
    edges, values = (backend.column(pa.array(v)) for v in ([1, 3, 3], [0, 1, None, 3, 9]))
    assert backend.numbers.count_up_to(edges, values).to_list() == [0, 1, None, 3, 3]
    assert backend.numbers.count_up_to(edges.slice(0, 0), edges).to_list() == [0, 0, 0]
    assert backend.numbers.count_up_to(edges, edges.slice(0, 0)).to_list() == []


@pytest.mark.parametrize(
    ("counts", "owners", "copies"),
    [([2, 0, 1], [0, 0, 2], [0, 1, 0]), ([0], [], []), ([], [], [])],
)
def test_spread(backend, counts, owners, copies):
    made = rows.repeat_rows(backend.column(pa.array(counts, pa.int32())))
    assert [column.to_list() for column in made] == [owners, copies]


def test_runs_of_exact_keys_tell_nan_from_null(backend):
    column = backend.column(pa.array([None, None, math.nan, math.nan, 0.0, -0.0, 1.0]))
    keys = rows.exact_keys(column)
    assert rows.run_numbers(rows.run_starts(keys)).to_list() == [0, 0, 1, 1, 2, 2, 3]
    restored = rows.from_exact_keys(keys, column.type).to_list()
    assert restored == pytest.approx(column.to_list(), nan_ok=True)

"""Values at the edges, each of which is DuckDB's."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from spillflow import expr
from spillflow.core.errors import InputError

UNSIGNED = pa.array([1, 7, 2**64 - 1], pa.uint64())
MICROS = pa.array([-1500, -1400, -1, 1400, 1500], pa.timestamp("us"))
MARCH = dt.datetime(2024, 3, 1)


def evaluate(backend, text, values):
    return expr.parse(text).evaluate(backend.frame(pa.table({"v": values}))).to_list()


@pytest.mark.parametrize(
    ("text", "values", "wanted"),
    [
        ("v // 2", UNSIGNED, [0, 3, 2**63 - 1]),
        ("v // -2", UNSIGNED, [0, -3, 1 - 2**63]),
        ("(v + 1) // 3", UNSIGNED, [0, 2, 2**64 // 3]),
        ("v % 10", UNSIGNED, [1, 7, 5]),
        ("v // 2.0", UNSIGNED, [0.5, 3.5, 2.0**63]),
        ("v % -1", [-(2**63), 5], [0, 0]),
        ("v % 0.7", [Decimal("1" + "0" * 30 + ".5")], [Decimal("0.1")]),
        ("epoch_ms(v)", MICROS, [-2, -1, 0, 1, 2]),
        ("epoch_ms(v::timestamp(3)) + epoch_ms(v::timestamp(0))", MICROS, [-2, -1, 0, 1, 2]),
        ("year(make_date(v, 2, 28) + 1)", [40_000, -40_000], [40_000, -40_000]),
        ("year(v + (date '9999-12-31' + 1 - v)::int)", [MARCH.date()], [10_000]),
        ("substring(v, 2, 9223372036854775807)", ["abc"], ["bc"]),
        ("trim(v)", ["\xa0 a\u3000", "\ta\n"], ["a", "\ta\n"]),
        ("regexp_matches(v, '^\\w$')", ["a", "é", "a\n"], [True, False, False]),
        ("regexp_matches(v, '^\\pL$')", ["a", "é", "1"], [True, True, False]),
        ("regexp_matches(v, '(a)\\1(?!b)')", ["aa", "aab", "a"], [True, False, False]),
        ("regexp_matches(v, '(a+)+$')", ["aaa", "a" * 99 + "!"], [True, False]),
        ("v::bigint", ["1e18", "9007199254740993.5", "-2.5"], [10**18, 2**53 + 2, -3]),
        ("v::timestamp", ["2024-3-1", "2024/03/01 0:0", "2024-02-29 24:00:00"], [MARCH] * 3),
        (
            "epoch(v::timestamptz)",
            ["1970-01-01T01:00:00.25+01:00", "1970-01-01", "1970-1-1 0:0:1", None],
            [0.25, 0, 1, None],
        ),
        ("epoch(v::timestamptz)", ["1970-01-01 02:30+0230", "1970-01-01 00:00-00:30"], [0, 1800]),
        (
            "try_strptime(v, '%m/%d/%Y')",
            ["3/1/2024", " 03/01/2024 ", "+3/01/2024"],
            [MARCH, MARCH, None],
        ),
        ("try_strptime(v, '%Y%m%d')", ["20240301", "2024031", "202431"], [MARCH, MARCH, None]),
        (
            "try_strptime(v, '%Y年%m月 (\\%d)')",
            ["2024年3月  (\\1)", "2024年3月(\\1)"],
            [MARCH, None],
        ),
        ("strftime(strptime(v, '%S.%f'), '%f')", ["1.125", "1.000001"], ["125000", "000001"]),
    ],
)
def test_values(backend, text, values, wanted):
    assert evaluate(backend, text, values) == wanted


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("v // -1", [-(2**63)]),
        ("round(v, -1)", [Decimal("9" * 38)]),
        ("v + interval 300000 year", [MARCH]),
        ("v - interval 13 year", pa.array([-9 * 10**18], pa.timestamp("ns"))),
        ("v + interval 9999 day", pa.array([9 * 10**18], pa.timestamp("ns"))),
        ("v - timestamp '2024-01-01'", pa.array([-9 * 10**18], pa.timestamp("ns"))),
    ],
)
def test_an_overflow_is_an_error(backend, text, values):
    with pytest.raises(InputError, match="overflows"):
        evaluate(backend, text, values)


@pytest.mark.parametrize("text", ["round(v)", "round(v, 2)", "-abs(v)", "coalesce(v, 0e0)"])
def test_zero_keeps_its_sign(backend, text):
    assert repr(evaluate(backend, text, [-0.0])) == "[-0.0]"

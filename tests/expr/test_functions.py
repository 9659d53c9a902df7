"""What the generated expressions cannot compare with DuckDB, and the reference."""

import datetime as dt
import math
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
import sqlglot

from spillflow import expr
from spillflow.backend.notes import notes_for, take_notes
from spillflow.core.errors import ConfigError, InputError
from spillflow.expr.dialect import Spillflow
from spillflow.expr.reference import render

POINT = pa.struct({"x": pa.int64(), "tags": pa.list_(pa.string())})
DATA = pa.table(
    {
        "i": [7, -7, None],
        "x": [1.5, math.nan, None],
        "s": ["a.b.c", "oNE two", None],
        "l": [[1, 2], [7, None], None],
        "p": pa.array([{"x": 1, "tags": ["a"]}, None, {"x": None, "tags": None}], POINT),
        "p.x": ["own", "own", "own"],
        "j": ['{"a": {"b": "Deep"}, "n": [1, 2]}', '{"a": 1}', None],
        "d": [dt.date(2024, 1, 31), dt.date(2023, 12, 31), None],
        "t": [dt.datetime(2024, 3, 31, 2, 30), dt.datetime(2024, 10, 27, 2, 30), None],
        "z": pa.array([1711848600, 1729989000, None], pa.timestamp("s", "UTC")),
    }
)


def evaluate(backend, text):
    expression = expr.Expression(sqlglot.parse_one(text, read=Spillflow))
    with notes_for("functions"):
        column = expression.evaluate(backend.frame(DATA))
    take_notes("functions")
    assert column.type == expression.type(DATA.schema)
    return column.to_list()


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("p.x", ["own"] * 3),
        ("(p).x", [1, None, None]),
        ("P.Tags[1]", ["a", None, None]),
        (
            "coalesce(p, {'x': 0})",
            [{"x": x, "tags": t} for x, t in [(1, ["a"]), (0, None), (None, None)]],
        ),
        ("case when i < 0 then [[p], null] end", [None, [[None], None], None]),
        ("list_transform(l, x -> 2 * x + i)", [[9, 11], [7, None], None]),
        ("list_distinct([3, i, 3, 1])", [[3, 7, 1], [3, -7, 1], [3, 1]]),
        ("i = any(l)", [False, None, None]),
        ("abs(i) = any(l)", [False, True, None]),
        ("i > all(l)", [True, False, None]),
        ("array_to_string(l, s)", ["1a.b.c2", "7", None]),
        ("pmod(i, 3)", [1, 2, None]),
        ("nanvl(x, 0)", [1.5, 0, None]),
        ("ieee_divide(i, 0)", [math.inf, -math.inf, None]),
        ("iff(i > 9, error('large'), i)", [7, -7, None]),
        ("initcap(s)", ["A.B.C", "One Two", None]),
        ("substring_index(s, '.', 2)", ["a.b", "oNE two", None]),
        ("substring_index(s, '.', -1)", ["c", "oNE two", None]),
        ("lower(j -> 'a' ->> 'b')", ["deep", None, None]),
        ("json_array_length(j -> 'n')", [2, None, None]),
        ("(j -> 'n')::int[]", [[1, 2], None, None]),
        ("hour(time_bucket(interval 1 day, z, 'Europe/Paris'))", [23, 22, None]),
        ("hour(time_bucket(interval 1 day, t, '2020-01-01 05:00'))", [5, 5, None]),
        ("day(time_bucket(interval 2 day, t, d))", [31, 26, None]),
        ("repeat('a', 99) like '%a%a%a%a%a%a%a%a%a%a%a%a' || s", [False, False, None]),
    ],
)
def test_values(backend, text, wanted):
    assert evaluate(backend, text) == wanted


TRANSLATED = {
    "spark": """date_sub(d, i); months_between(d, t); date_format(t, 'yyyy-MM-dd EEE MMM hh a')
from_unixtime(i); to_utc_timestamp(t, 'Europe/Paris'); next_day(d, 'MO'); initcap(s); size(l)
get_json_object(j, '$.a.b'); split(s, '[.]'); sha2(s, 256); nvl2(s, 1, 2); locate('b', s, 2)
sort_array(l); array_remove(l, 1); timestampdiff(hour, d, t); format_string('%d', i)""",
    "snowflake": """dateadd(month, i, d); datediff(week, d, t); div0(x, i); decode(i, 7, 'a', 'b')
convert_timezone('UTC', 'Europe/Paris', t); parse_json(j):n[0]::int; array_contains(1, l)
regexp_substr(s, '[a-z]+'); regexp_count(s, 'b'); split_part(s, '.', 2); strtok(s, '.', 2)
date_from_parts(2024, i, 1); time_slice(t, 15, 'minute'); add_months(d, 1); ceil(i, 1)""",
    "bigquery": """date_diff(d, date(t), week); date_trunc(d, week); date(z, 'Europe/Paris')
timestamp_trunc(z, day, 'Europe/Paris'); unix_micros(z); format_date('%b %Y %F', d); length(s)
parse_date('%Y%m%d', '20240229'); safe_divide(i, 0); json_value(j, '$.a.b'); to_hex(sha256(s))
json_extract_array(j, '$.n'); regexp_extract(s, r'(\\w)\\.'); generate_date_array(d, d + 2)""",
}


@pytest.mark.parametrize("dialect", TRANSLATED)
def test_functions_of_other_dialects_give_what_their_translation_does(backend, dialect):
    database = duckdb.connect()
    database.execute("SET TimeZone = 'UTC'")
    database.register("data", DATA)
    for original in TRANSLATED[dialect].replace("\n", "; ").split("; "):
        (text,) = sqlglot.transpile(original, read=dialect, write="duckdb")
        wanted = pa.table(database.sql(f"SELECT {text} FROM data")).column(0).to_pylist()
        assert repr(list(map(_plain, evaluate(backend, text)))) == repr(
            list(map(_plain, wanted))
        ), text


def _plain(value):
    if isinstance(value, dt.datetime):
        return value.isoformat()
    return float(value) if isinstance(value, int) else value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p.y", "no field `y`"),
        ("j.a", "write `->> 'a'`"),
        ("{'a': 1, 'A': 2}", "two fields named"),
        ("[s, l]", "is needed"),
        ("list_sum(p.tags)", "a list of numbers"),
        ("list_sort([p])", "lists of plain values"),
        ("j -> '$..a'", "is no JSON path"),
        ("regexp_extract(s, '(a)', 2)", "has no group 2"),
        ("regexp_replace(s, 'a(?=b)', '')", "no look-arounds"),
        ("regexp_replace(s, 'a', '\\1')", "a backslash should stand"),
        ("z at time zone 'Europe/Pariss'", "Did you mean `Europe/Paris`"),
        ("z at time zone '../../etc/passwd'", "no time zone"),
        ("interval 1 month", "differ in length"),
        ("d + interval 'soon'", "should be an interval"),
        ("printf('%d %d', i)", "for each value"),
        ("format('{0.real}', i)", "for each value"),
        ("current_date", "Write the value out"),
        ("pmod(s, 2)", "stands for"),
    ],
)
def test_mistakes_are_refused_without_data(text, message):
    with pytest.raises(ConfigError, match=message):
        expr.Expression(sqlglot.parse_one(text, read=Spillflow)).type(DATA.schema)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s ->> 'a'", "'a.b.c' is not JSON"),
        ("s::json", "'a.b.c' is not JSON"),
        ("(j -> 'a')::int[]", "is no array"),
        ("z at time zone s", "no time zone"),
        ("if(i < 0, error('below zero: ' || i), i)", "below zero: -7"),
        ("list_sum([i, 9223372036854775807])", "overflows int64"),
        ("range(i, 9999999999)", "more values than a partition holds"),
        ("repeat(s, 999999999)", "over 2 GiB"),
        ("time_bucket(interval (i) day, t)", "more than zero"),
        ("unhex(s)", "cannot decode"),
    ],
)
def test_values_that_a_function_cannot_take_are_errors(backend, text, message):
    with pytest.raises(InputError, match=message):
        evaluate(backend, text)


def test_nested_columns_survive_what_moves_rows(backend):
    values = pa.array([[{"x": 1, "tags": ["a", None]}, None], None, []], pa.list_(POINT))
    for array in (values, values.flatten().take([0, 1, 0])):
        column, (a, b, c) = backend.column(array), array.to_pylist()
        mask = backend.column(pa.array([False, None, True]))
        assert column.take(backend.column(pa.array([2, None, 0], pa.int32()))).to_list() == [
            c,
            None,
            a,
        ]
        assert column.filter(mask).to_list() == [c]
        assert column.where(mask).to_list() == [None, None, c]
        assert column.fill_null(backend.concat_columns([column.slice(0, 1)] * 3)).to_list() == [
            a,
            a,
            c,
        ]
        assert backend.concat_columns([column.slice(1, 3), column]).to_list() == [b, c, a, b, c]


def test_the_reference_is_not_stale():
    page = Path(__file__).parents[2] / "docs/functions.md"
    assert page.read_text() == render(), "run `make docs`"

"""Functions whose arguments the generated expressions do not have, against DuckDB."""

import datetime as dt
import random

import duckdb
import pyarrow as pa
import pytest

from spillflow import expr
from spillflow.backend.notes import notes_for, take_notes
from spillflow.core.errors import ConfigError

DATA = pa.table(
    {
        "i": [1, 2, None, 0],
        "s": ["a", "é b+/", None, "b"],
        "t": [dt.datetime(2024, 3, 1, 9, 5, 1, 250), dt.datetime(1960, 1, 1, 23), None, None],
        "c": pa.array([dt.time(8, 30), dt.time(0), None, dt.time(23, 59, 59)], pa.time32("s")),
        "m": pa.array([{"a": 1, "b": None}, {}, None, {"b": 4}], pa.map_(pa.string(), pa.int64())),
        "j": ['{"a": [{"n": 1}, {"n": "x"}, 3], "b": {"c": 2}}', "{}", None, '{"a": 1, "b": null}'],
    }
)


def assert_like_duckdb(backend, text, rows):
    with notes_for("like"):
        found = expr.parse(text).evaluate(backend.frame(rows)).to_list()
    take_notes("like")
    assert found == duckdb.from_arrow(rows).select(text).to_arrow_table()[0].to_pylist()


@pytest.mark.parametrize(
    "text",
    [
        *("t::TIME", "c::TIME::TEXT", "t::TEXT::TIME", "try_cast(s AS TIME)", "TIME '9:30:01.25'"),
        *("t::TIME BETWEEN '09:00' AND TIME '17:30'", "t::TIME > c", "minute(c)", "epoch(t::TIME)"),
        *("m['a']", "m[s]", "map_keys(m)", "map_values(m)", "map_entries(m)", "cardinality(m)"),
        *("map_contains(m, 'b')", "map_extract(m, 'b')", "MAP {'a': 1, 'b': i}[s]"),
        *("(MAP {1: 'x', 2: s})[i]", "element_at(MAP {1: 'x'}, i)"),
        *("json_object('i', i, 'b', j -> 'b', 'o', json_object())", "json_array(s, i > 1, [t])"),
        """from_json(j, '{"a": [{"n": "INT"}], "b": {"c": "TEXT"}}')""",
        *(
            "(j -> 'b')::STRUCT(c INT)",
            "url_encode(s)",
            "url_decode('%C3%A9+')",
            "strip_accents(s)",
        ),
        *("try(s::INT)", "cast_to_type('7', i)", "t::DATE + c::TIME", "bit_length(s)"),
        *("round_even(i + 0.5, 0)", "round_even(i / 8, 2)", "round_even(i * 5, -1)"),
        *("list_first([i, 7])", "list_last([7, i])", "array_length([i], 1)"),
        *("array_pop_front([i, 7])", "array_pop_back([i, 7])"),
        "[p.v + 1 FOR p IN [{'v': i}, {'v': 7}] IF p.v > 1]",
    ],
)
def test_values(backend, text):
    assert_like_duckdb(backend, text, DATA)


@pytest.mark.parametrize("places", [1, 2, 4, 9])
def test_a_float_is_rounded_from_its_exact_value(backend, places):
    chance = random.Random(places)
    halves = [(chance.randint(-(10**7), 10**7) * 10 + 5) / 10 ** (places + 1) for _ in range(500)]
    rows = pa.table({"x": [*halves, 257.705, 0.125, -0.125, 1e300, None]})
    assert_like_duckdb(backend, f"round(x, {places})", rows)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("MAP {'a': 1}", "can only be looked into"),
        ("try(1 // i)", "around a cast"),
        ("by_type(i, 'BIGINT', 1)", "and one more"),
        ("by_type(i, '(', 1, 2)", "no regular expression"),
        ("i::DECIMAL(a, 1)", "no cast to"),
        ("floor()", "needs an argument"),
        ("map_keys(s)", "where a map is needed"),
        ("year(c)", "where a date or timestamp is needed"),
        ("from_json(j, '[]')", "names of types"),
        ("json_object(s, 1)", "should be a constant"),
    ],
)
def test_refusals(text, said):
    with pytest.raises(ConfigError, match=said):
        expr.parse(text).type(DATA.schema)

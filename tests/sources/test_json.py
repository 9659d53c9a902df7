import datetime as dt
import gzip
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow.core.errors import InputError
from spillflow.sources.text import source as text_source
from tests.sources.support import collect, read, scanned, took_the_host, write
from tests.support import assert_tables_equal

ROWS = [
    {"id": 2**53 + 1, "é": 'a"\n☃😀', "x": 0.1 + 0.2, "ok": True, "p": {"a": [1.5], "b": "null"}},
    {"id": None, "é": "", "x": 3, "ok": None, "p": {"a": [], "b": "2024-01-31"}},
    {"id": -5, "é": None, "x": None, "ok": False, "p": None},
]


def lines(rows, end="\n", **options):
    return "".join(json.dumps(row, **options) + end for row in rows)


@pytest.fixture(autouse=True)
def tiny_sample(monkeypatch):
    """Leaves all but the first row for the workers to find."""
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 1)


@pytest.mark.parametrize(
    "text",
    [
        lines(ROWS),
        lines(ROWS, "\r\n", ensure_ascii=False).rstrip(),
        "\ufeff" + lines(ROWS) + "\n \n",
        lines(ROWS[:1], ensure_ascii=False) + lines(ROWS[1:], sort_keys=True),
    ],
    ids=["clean", "crlf", "bom", "other keys"],
)
@pytest.mark.parametrize("part_size", [100, 10**6])
def test_regular_lines_are_decoded_by_the_backend(executor, tmp_path, text, part_size):
    rows = read(executor, write(tmp_path / "data", text), part_size=part_size)
    assert_tables_equal(rows, pa.Table.from_pylist(ROWS))


@pytest.mark.parametrize(
    "content",
    [
        lines(ROWS, "\r"),
        lines(ROWS, "\n  \n"),
        gzip.compress(lines(ROWS).encode("utf-16"), mtime=0),
    ],
    ids=["cr", "blank lines", "gzip"],
)
def test_other_ways_of_saving(executor, tmp_path, content):
    rows = read(executor, write(tmp_path / "a.jsonl", content))
    assert_tables_equal(rows, pa.Table.from_pylist(ROWS))
    took_the_host(executor, "on the host")


@pytest.mark.parametrize(
    ("values", "expected", "on_host"),
    [
        (["1", "2.5", "NaN", "-Infinity"], [1, 2.5, float("nan"), float("-inf")], False),
        (["1", str(2**63)], pa.array([1, 2**63], pa.uint64()), False),
        (["null", "null"], pa.nulls(2), False),
        (["[]", "[null]", "null"], pa.array([[], [None], None], pa.list_(pa.null())), False),
        (["[]", "[[1],null]", "[[]]"], [[], [[1], None], [[]]], False),
        (['{"a":1}', '{"b":[{"c":"x"}]}'], [{"a": 1}, {"b": [{"c": "x"}]}], False),
        (['[{"a":1},null,{}]', "[]"], [[{"a": 1}, None, {"a": None}], []], False),
        (["[1,null]", "null", "[]", "[null]"], [[1, None], None, [], [None]], False),
        (
            ['{"a":{"b":[]}}', '{"a":null}', "{}", '{"a":{}}', '{"a":{"b":[0.5]}}'],
            [{"a": {"b": []}}, {"a": None}, {"a": None}, {"a": {"b": None}}, {"a": {"b": [0.5]}}],
            False,
        ),
        (['"2024-01-31"', '"1"'], ["2024-01-31", "1"], False),
        (["0.50", str(2**53 + 1)], ["0.50", str(2**53 + 1)], False),
        (["1", str(2**64)], ["1", str(2**64)], False),
        (["1.5", "1e999"], ["1.5", "1e999"], True),
        (["7", '"007"', "true"], ["7", "007", "true"], False),
        (['"a"', "7"], ["a", "7"], False),
        (["7", '"8"'], ["7", "8"], False),
        (["7", "true"], ["7", "true"], False),
        (["{}", "null"], ["{}", None], True),
    ],
)
def test_types_widen_over_all_rows(executor, tmp_path, values, expected, on_host):
    path = write(tmp_path / "a.jsonl", "".join(f'{{"v": {value}}}\n' for value in values))
    for part_size in (8, 10**6):
        assert_tables_equal(read(executor, path, part_size=part_size), {"v": expected})
    if on_host:
        took_the_host(executor, "on the host")


def test_keys_are_united_across_files(executor, tmp_path):
    write(tmp_path / "a.jsonl", lines([{"a": 1}, {}]))
    write(tmp_path / "b.jsonl", "")
    write(tmp_path / "c.jsonl", lines([{"a": 2}, {"b": "x", "a": 3}]))
    opened = scanned(tmp_path).open(executor)
    expected = {"a": [1, None, 2, 3], "b": [None, None, None, "x"]}
    assert_tables_equal(collect(executor, opened), expected)
    assert opened.file_rows == [2, 0, 2]


def test_a_conflict_names_both_files_and_text_settles_it(executor, tmp_path):
    write(tmp_path / "a.jsonl", lines([{"v": {"x": [1.50]}}]))
    write(tmp_path / "b.jsonl", lines([{"v": {"x": 2}}]))
    with pytest.raises(InputError, match=r"`v\.x` is a list in .*a\.jsonl but .* in .*b\.jsonl"):
        scanned(tmp_path)
    rows = read(executor, tmp_path, dtypes={"v": "string"})
    assert rows["v"].to_pylist() == ['{"x":[1.5]}', '{"x":2}']
    took_the_host(executor, "on the host")


def test_strings_that_look_typed_stay_text_and_the_guess_says_so(tmp_path):
    found = scanned(write(tmp_path / "a.jsonl", lines([{"n": "1", "d": "2024-01-31", "s": "x"}])))
    assert found.schema.types == [pa.string()] * 3
    assert found.guesses[0].startswith("`n`, `d`: like numbers or dates")


def test_declared_types(executor, tmp_path):
    text = '{"n":1,"d":"2024-01-31","m":1.10,"s":"5","l":[1]}\n{"n":2,"m":"2","s":6}\n'
    dtypes = {"n": "int8", "d": "date", "m": "decimal(4,2)", "s": "int64", "l": "list<float32>"}
    expected = {
        "n": pa.array([1, 2], pa.int8()),
        "d": [dt.date(2024, 1, 31), None],
        "m": pa.array([Decimal("1.10"), 2], pa.decimal128(4, 2)),
        "s": [5, 6],
        "l": pa.array([[1], None], pa.list_(pa.float32())),
    }
    assert_tables_equal(read(executor, write(tmp_path / "a.jsonl", text), dtypes=dtypes), expected)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"n": 2', "is not JSON"),
        (b'{"n": 2} {"n": 3}', "is not JSON"),
        (b'{"n": 2,}', "is not JSON"),
        (b"null", "is not a JSON object"),
        (b'{"n": 2, "n": 3}', "has the key `n` twice"),
        (b'{"s": "\xff"}', "is not valid Unicode"),
        (b'{"s": "\\udc00"}', "is not valid Unicode"),
        (b'{"n": 300}', "which is declared int8"),
        (b'{"x":' + b"[" * 40 + b"]" * 40 + b"}", "nested deeper than the limit"),
        (b'{"x":' + b"[" * 100_000, "nested deeper than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_line_fails_the_run_or_is_quarantined(executor, tmp_path, line, words):
    path = write(tmp_path / "a.jsonl", '{"n": 1, "s": "é"}\n'.encode() + line + b'\n{"n": 4}\n')
    with pytest.raises(InputError, match=rf"a\.jsonl, line 2: .*{words}"):
        read(executor, path, dtypes={"n": "int8"})
    found = scanned(path, dtypes={"n": "int8"}, on_malformed="quarantine")
    opened = found.open(executor, quarantine=str(tmp_path / "aside"))
    assert collect(executor, opened)["n"].to_pylist() == [1, 4]
    (row,) = pq.read_table(tmp_path / "aside").to_pylist()
    assert (row["_line"], row["_raw"]) == (2, line.decode(errors="backslashreplace"))
    took_the_host(executor, "on the host")

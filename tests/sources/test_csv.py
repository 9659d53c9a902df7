import bz2
import datetime as dt
import gzip
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError, InputError
from spillflow.engine import ROW
from spillflow.sources import Predicate, open_source
from spillflow.sources.text import blocks, window
from spillflow.sources.text import source as text_source
from tests.sources.support import collect, read, scanned, took_the_host, write
from tests.support import assert_tables_equal

CLEAN = (
    'id,name,day,amount\n1,José,2024-01-31,1234.5\n2,"Lee, ""A""",2024-02-01,\n3,,2024-03-04,7\n'
)
ROWS = {
    "id": [1, 2, 3],
    "name": ["José", 'Lee, "A"', None],
    "day": [dt.date(2024, 1, 31), dt.date(2024, 2, 1), dt.date(2024, 3, 4)],
    "amount": [1234.5, None, 7],
}
SEMICOLONS = CLEAN.replace(",", ";").replace("Lee;", "Lee,")
SAVED_AS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last break": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n2", "\n\n  \n2") + "\n\n",
    "bom": "\ufeff" + CLEAN,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "pipes": SEMICOLONS.replace(";", "|"),
    "german": SEMICOLONS.replace("1234.5", "1.234,5"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,,\nExported,2024-05-01,,\n,,,\n" + CLEAN,
    "comments": '# a, b, c, d\n# "quoted"\n' + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "separator after the header": CLEAN.replace("amount", "amount,"),
    "separator after the rows": CLEAN.replace("\n", ",\n").replace("amount,", "amount"),
    "separator rows below": CLEAN + ",,,\n,,,\n",
    "spaces after separators": SEMICOLONS.replace(";", ", "),
    "padded header": CLEAN.replace("id,name", "id ,name "),
    "all quoted": '"id","name","day","amount"\n"1","José","2024-01-31","1,234.5"\n'
    '"2","Lee, ""A""","2024-02-01",""\n"3","","2024-03-04","7"\n',
}
WRAPPED = {
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-be": CLEAN.encode("utf-16-be"),
    "cp1252": CLEAN.encode("latin-1"),
    "gzip": gzip.compress(CLEAN[:30].encode(), mtime=0) + gzip.compress(CLEAN[30:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.fixture
def tiny_sample(monkeypatch):
    """Leaves all but the first rows for the workers to find."""
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 20)


@pytest.mark.parametrize("way", SAVED_AS)
def test_the_usual_ways_of_saving_give_the_same_rows(executor, tmp_path, way):
    path = write(tmp_path / "a.csv", SAVED_AS[way])
    assert_tables_equal(read(executor, path), ROWS)
    assert_tables_equal(read(executor, path, part_size=60), ROWS)


@pytest.mark.parametrize("way", WRAPPED)
def test_encodings_and_compression(executor, tmp_path, way):
    path = write(tmp_path / "data", WRAPPED[way])
    assert_tables_equal(read(executor, path), ROWS)
    assert_tables_equal(read(executor, path, part_size=60), ROWS)
    took_the_host(executor, way)


def test_an_uncertain_encoding_is_refused_until_it_is_named(executor, tmp_path):
    cities = [("cp1251", "Москва"), ("shift_jis", "東京")]
    cities += [("cp1250", "Zażółć gęślą jaźń")]
    for encoding, city in cities:
        path = write(tmp_path / "a.csv", f"n,city\n1,{city}\n".encode(encoding))
        with pytest.raises(InputError, match=r"encoding is uncertain\. Set `encoding`"):
            scanned(path)
        assert read(executor, path, encoding=encoding)["city"].to_pylist() == [city]
    took_the_host(executor, "converted to UTF-8")


@pytest.mark.parametrize("text", ["São João", "MÜNCHEN", "£5", "25°C", "¿Qué?", "“Größe”"])
def test_a_little_western_european_text_is_enough(tmp_path, text):
    found = scanned(write(tmp_path / "a.csv", f"n,s\n1,{text}\n".encode("cp1252")))
    assert found.head(1)["s"].to_pylist() == [text]
    assert any("cp1252, assumed" in guess for guess in found.guesses)


def test_an_encoding_that_fits_as_well_as_the_guess_is_named(tmp_path):
    text = "n,city\n1," + "Gdańsk Wrocław Poznań Białystok Częstochowa " * 14
    found = scanned(write(tmp_path / "a.csv", text.encode("cp1250")))
    assert any("cp1250 fits as well" in guess for guess in found.guesses)


def test_a_file_without_a_header(executor, tmp_path):
    path = write(tmp_path / "a.tsv", "0\t\t68fd1e64\t\n1\t-5\t00417302\t9727dd16\n")
    expected = {"y": [0, 1], "n": [None, -5], "a": ["68fd1e64", "00417302"]}
    expected["b"] = [None, "9727dd16"]
    assert_tables_equal(read(executor, path, names=list(expected)), expected)
    assert read(executor, path).column_names == [f"column_{i}" for i in range(4)]
    with pytest.raises(ConfigError, match=r"there are 2 names, but the rows of .* have 4 fields"):
        scanned(path, names=["y", "n"])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a,b\nx,y\n", {}, {"a": ["x"], "b": ["y"]}),
        ("a,b\nx,y\n", {"header": False}, {"column_0": ["a", "x"], "column_1": ["b", "y"]}),
        ("a,b\n1,2\n", {"names": ["x", "y"]}, {"x": [1], "y": [2]}),
        ("a,a,\n1,2,3\n", {}, {"a": [1], "a_2": [2], "column_2": [3]}),
        (",a\n0,x\n", {}, {"column_0": [0], "a": ["x"]}),
        ("land,2020,2021\nx,5,6\n", {}, {"land": ["x"], "2020": [5], "2021": [6]}),
        ("1 2\n3 4\n", {}, {"column_0": [1, 3], "column_1": [2, 4]}),
        ("name\nAnn Lee\n\na|b\n\n", {}, {"name": ["Ann Lee", None, "a|b"]}),
        ('a,b\n5" pipe,""\n', {}, {"a": ['5" pipe'], "b": [""]}),
        ("a,b\n\"x,'y'\n", {"quote": ""}, {"a": ['"x'], "b": ["'y'"]}),
        ('a,b\n x ," y" \n', {"trim": True}, {"a": ["x"], "b": [" y"]}),
        ("a,b\n-9,?\n1,\n", {"null_values": [-9, "?"]}, {"a": [None, 1], "b": pa.nulls(2, "utf8")}),
        ("x,y\na,b\n1,2\n", {"skip_lines": 1}, {"a": [1], "b": [2]}),
        ("a,b\n,\n1,2\n", {}, {"a": [None, 1], "b": [None, 2]}),
        ("a,b\n,\n1,2\n", {"skip_empty_rows": True}, {"a": [1], "b": [2]}),
        ("a,b\n1,2\n,\n", {"skip_empty_rows": False}, {"a": [1, None], "b": [2, None]}),
        ("a;b\n1.234;0,5\n", {}, {"a": [1234], "b": [0.5]}),
        ("a;b\n555 123;0,5\n", {}, {"a": ["555 123"], "b": [0.5]}),
        ("a;b\n555 123;1 000,5\n", {}, {"a": [555123], "b": [1000.5]}),
        ('a, b, c\n1, x,"y"\n', {}, {"a": [1], "b": ["x"], "c": ["y"]}),
        ("a,b\n1.234,x\n", {}, {"a": [1.234], "b": ["x"]}),
        ("a,b\n", {}, {"a": pa.nulls(0, "utf8"), "b": pa.nulls(0, "utf8")}),
    ],
)
def test_headers_and_options(executor, tmp_path, text, options, expected):
    assert_tables_equal(read(executor, write(tmp_path / "a.csv", text), **options), expected)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("x,1\nTotal,1", "`Total` may be a total"),
        ("x,$-1.5\ny,$2", "a.csv is not a plain number"),
        ("x,1\ny,?", "add it to `null_values`"),
        ("x,1\ny,NA", "`NA` is null"),
        ("x,01\ny,2", "leading zeros"),
        ("x,1.234", "decimal point"),
        ("x,1\n,\n", "left out: 1 in all"),
    ],
)
def test_guesses_tell_why_a_column_is_read_as_it_is(tmp_path, rows, words):
    assert words in "\n".join(scanned(write(tmp_path / "a.csv", f"a,b\n{rows}")).guesses)


def test_files_match_by_name_and_count_their_own_rows(executor, tmp_path):
    texts = ["", "a,b", "a,b\r1,2\r", "a,b\n3,4", "a,b\n5,6\n7,8\n", "c;a\nx;9\n"]
    for i, text in enumerate(texts):
        write(tmp_path / f"k={i}" / "part.csv", text)
    opened = scanned(tmp_path).open(executor)
    expected = {"a": [1, 3, 5, 7, 9], "b": [2, 4, 6, 8, None], "c": [*[None] * 4, "x"]}
    assert_tables_equal(collect(executor, opened), {**expected, "k": [2, 3, 4, 4, 5]})
    assert (opened.file_rows, len(opened.table.parts)) == ([0, 0, 1, 1, 2, 1], 1)

    table = scanned(tmp_path).open(executor, ["a"], predicates=[Predicate("k", "!=", 3)]).table
    tasks = table.map(executor, "test", lambda frame: frame.to_arrow(), ["a", ROW])
    found = pa.concat_tables(executor.compute(tasks, "test"))
    assert_tables_equal(found, {"a": [1, 5, 7, 9], ROW: [0, 2, 3, 4]})


@pytest.mark.usefixtures("tiny_sample")
@pytest.mark.parametrize("part_size", [400, 10**6])
def test_a_guess_widens_when_a_later_row_needs_it(executor, tmp_path, part_size):
    lines = ["kg,bay,late,", *(f"{n},{n},," for n in range(60)), "0.5,007,true,x"]
    found = scanned(write(tmp_path / "a.csv", "\n".join(lines)), part_size=part_size)
    assert found.provisional
    assert found.schema.types == [pa.int64(), pa.int64(), pa.string()]
    opened = found.open(executor)
    expected = {
        "kg": [*range(60), 0.5],
        "bay": [*map(str, range(60)), "007"],
        "late": [*[None] * 60, True],
        "column_3": [*[None] * 60, "x"],
    }
    assert_tables_equal(collect(executor, opened), expected)
    assert any("`bay`: text" in guess and "`007`" in guess for guess in opened.guesses)


def test_an_append_keeps_to_the_types_that_were_published(executor, tmp_path):
    source = SourceConfig(path=str(write(tmp_path / "a.csv", "zip,kg,day\n123,2,\n")))
    previous = pa.schema({"zip": pa.string(), "kg": pa.float64(), "day": pa.date32()})
    rows = collect(executor, open_source(source, previous=previous, appending=True).open(executor))
    assert rows.schema == previous
    assert rows.to_pylist() == [{"zip": "123", "kg": 2.0, "day": None}]


FLAWED = (
    b'Title\r\n\r\nn,note\r\n1,"two\r\nlines"\r\n2,fine fine fine\r\n3\r\n4,a,b\r\n5,"a"b\r\n'
    b'x,bad\r\n6,\xff\r\n7,\xc3\xa9\xc3\xa9\r\n8,"open\r\n9,z'
)


@pytest.mark.usefixtures("tiny_sample")
@pytest.mark.parametrize("part_size", [40, 10**6])
def test_malformed_rows_fail_the_run_or_are_quarantined(executor, tmp_path, part_size):
    path = write(tmp_path / "a.csv", FLAWED)
    options = {"dtypes": {"n": "int64"}, "part_size": part_size}
    with pytest.raises(InputError, match=r"a\.csv, line 7: the row `3` has 1 field instead of 2"):
        read(executor, path, **options)

    found = scanned(path, on_malformed="quarantine", **options)
    opened = found.open(executor, quarantine=str(tmp_path / "aside"))
    assert collect(executor, opened)["n"].to_pylist() == [1, 2, 7]
    aside = pq.read_table(sorted((tmp_path / "aside").glob("malformed-*.parq"))).to_pylist()
    assert opened.malformed_rows == len(aside)
    assert {row["_file"] for row in aside} == {str(path)}
    assert [(row["_line"], row["_raw"], *row["_failed"]) for row in aside] == [
        (7, "3", "has 1 field instead of 2"),
        (8, "4,a,b", "has 3 fields instead of 2"),
        (9, '5,"a"b', "has text after a closing quote"),
        (10, "x,bad", "has `x` for `n`, which is declared int64"),
        (11, "6,\\xff", "has bytes that its encoding does not define"),
        (13, '8,"open\r\n9,z', "opens a quote that never closes"),
    ]
    with pytest.raises(InputError, match="line 7"):
        found.open(executor)


def test_an_open_quote_does_not_run_into_the_next_file(executor, tmp_path):
    write(tmp_path / "in" / "a.csv", 'n,s\n1,x\n2,"open\n')
    write(tmp_path / "in" / "b.csv", 'n,s\n3,5"\n4,y\n')
    found = scanned(tmp_path / "in", on_malformed="quarantine")
    opened = found.open(executor, quarantine=str(tmp_path / "aside"))
    assert collect(executor, opened)["n"].to_pylist() == [1, 3, 4]
    assert (opened.file_rows, opened.malformed_rows) == ([1, 2], 1)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (WRAPPED["gzip"][:-12], "truncated, corrupt or not gzip"),
        (WRAPPED["zstd"][:-5], "truncated, corrupt or not zstd"),
        (WRAPPED["utf-16"][:-1], "truncated, or not in the encoding utf-16"),
        (b"\xd0\xcf\x11\xe0....", "Excel workbook"),
        (bytes(range(256)), "is not text"),
        (b"", "is empty"),
        (b"a,b\n1,2,3\n4,5,6\n", "line 2: .* has 3 fields instead of 2"),
        (b"a,b,c\nx,y\nz,w\n", "line 2: .* has 2 fields instead of 3"),
        (b"," * 20_000 + b"a\n", "20,001 columns. The limit is 20,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files_are_named(tmp_path, content, words):
    with pytest.raises(InputError, match=rf"a\.csv.*{words}"):
        scanned(write(tmp_path / "a.csv", content))


@pytest.mark.usefixtures("tiny_sample")
@pytest.mark.parametrize("opening", ["", '"\n'])
def test_a_row_past_the_limit_is_refused(executor, tmp_path, monkeypatch, opening):
    for module in (blocks, window):
        monkeypatch.setattr(module, "MOST_RECORD_BYTES", 2**14)
    long = opening + ("x" * 99 + opening[1:]) * 3000
    path = write(tmp_path / "a.csv", "a,b\n" + "1,2\n" * 20 + f"3,{long}\n4,5\n")
    with pytest.raises(InputError, match="a row longer than the limit"):
        read(executor, path, part_size=200_000)

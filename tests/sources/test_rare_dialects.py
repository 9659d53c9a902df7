"""Zip archives, long delimiters, and JSON that is not one object a line."""

import gzip
import io
import json
import zipfile
from decimal import Decimal

import pyarrow as pa
import pytest

from spillflow.core.errors import InputError
from spillflow.sources.text.rewriting import JsonDocuments, LongDelimiter
from tests.sources.support import collect, read, scanned, took_the_host, write

CSV = "id,kg\n" + "".join(f"{i},{i}.5\n" for i in range(500))
OBJECTS = [{"id": i, "note": f'é}}{{ "{i}",\n]', "tags": [i, 2]} for i in range(40)]


def zipped(**members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return packed.getvalue()


def in_pieces(rewriting, data, size):
    rewrite = rewriting.rewriter("a", "utf-8")
    return b"".join(
        [*(rewrite(data[i : i + size]) for i in range(0, len(data), size)), rewrite(b"")]
    )


def test_a_zip_of_one_file_is_read_as_that_file(executor, tmp_path):
    members = {"data/": "", "data/a.csv": CSV, "__MACOSX/data/._a.csv": "\0\5"}
    rows = read(executor, write(tmp_path / "a.zip", zipped(**members)), part_size=2000)
    assert rows.to_pydict() == {"id": list(range(500)), "kg": [i + 0.5 for i in range(500)]}
    took_the_host(executor, "compressed with zip")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(a=CSV, b=CSV), "zip archive of 2 files, such as `a`, `b`"),
        (zipped(**{"folder/": ""}), "zip archive of 0 files"),
        (zipped(**{"[Content_Types].xml": "", "xl/book.xml": ""}), "Excel workbook"),
        (zipped(a=CSV)[:-30], "truncated, corrupt or not zip"),
        (zipped(a=CSV)[:99] + bytes(40) + zipped(a=CSV)[139:], "truncated, corrupt or not zip"),
    ],
    ids=["several", "empty", "workbook", "cut", "damaged"],
)
def test_any_other_zip_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        scanned(write(tmp_path / "a.zip", content))


def delimited(path, delimiter, **options):
    return scanned(path, delimiter=delimiter, **options)


@pytest.mark.parametrize(
    ("mark", "encoding"), [("::", "utf-8"), ("|~|", "utf-16"), ("¦", "cp1252")]
)
def test_a_long_delimiter_separates_fields_outside_quotes(executor, tmp_path, mark, encoding):
    lines = [["id", f'"a{mark}b"', "c"], *([str(i), f'"x{mark}""y"""', "p: q"] for i in range(99))]
    text = "".join(mark.join(line) + "\r\n" for line in lines)
    source = delimited(
        write(tmp_path / "a.dat", text.encode(encoding)), mark, encoding=encoding, part_size=999
    )
    opened = source.open(executor)
    wanted = {"id": list(range(99)), f"a{mark}b": [f'x{mark}"y"'] * 99, "c": ["p: q"] * 99}
    assert collect(executor, opened).to_pydict() == wanted
    assert any("on the host" in guess for guess in opened.guesses)
    executor.notes()


@pytest.mark.parametrize(
    ("text", "message"),
    [("a::b\n1::2\n3::4::5\n6::7\n", "line 3: the row `3::4::5`"), ("a::\x1f\n", "0x1F")],
)
def test_errors_with_a_long_delimiter_show_the_files_own_text(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        delimited(write(tmp_path / "a.dat", text), "::")


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_rewriting_does_not_depend_on_where_the_stream_is_cut(size):
    text = b"a:::b::::c:\n::d:"
    assert in_pieces(LongDelimiter("::"), text, size) == text.replace(b"::", b"\x1f")
    array = b'\xef\xbb\xbf [12.5e+3,{"a":\r\n"]"} , [1],true]\n[]{"b":1}'
    lines = b'12.5e+3\n{"a":  "]"}\n[1]\ntrue\n{"b":1}\n'
    assert in_pieces(JsonDocuments(), array, size) == lines


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps(OBJECTS, ensure_ascii=False).encode()),
        ("a.json", json.dumps(OBJECTS, indent=2, ensure_ascii=False).encode("utf-16")),
        ("a.json.gz", gzip.compress("".join(map(json.dumps, OBJECTS)).encode())),
        ("a.json", "\r\n".join(json.dumps(each, indent=1) for each in OBJECTS).encode("utf-8-sig")),
        ("export", json.dumps(OBJECTS, indent=2).encode()),
    ],
    ids=["array", "indented", "joined", "indented objects", "unnamed"],
)
def test_json_objects_need_no_line_each(executor, tmp_path, name, content):
    path = write(tmp_path / name, content)
    assert read(executor, path, part_size=999).to_pylist() == OBJECTS
    assert any("split on the host" in guess for guess in scanned(path).guesses)
    if name.endswith(".gz") or content.startswith(b"\xff\xfe"):
        took_the_host(executor, "inflated", "converted to UTF-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a":1},\n{"a":2}', "line 2, is not JSON: The array is not closed"),
        ('[{"a":1},\n\n{"a":', "line 3, is not JSON: Expecting value"),
        ('[{"a":1}\n{"a":2}]', "line 2, is not JSON: Expecting ','"),
        ('[{"a":1},]', "line 1, is not JSON: A comma follows"),
        ('[{"a":1},7]', "line 2: the row `7` is not a JSON object"),
    ],
)
def test_a_broken_array_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        scanned(write(tmp_path / "a.json", text))


def test_a_declared_decimal_takes_exponents_that_it_holds_exactly(executor, tmp_path):
    values = ["2.5", "1E-8", "0E-10", "", "-1.25e+2", "0E+30", "1E-8", "120e-9"]
    text = "n,fee\n" + "".join(f"1,{value}\n" for value in values)
    options = {"dtypes": {"fee": "decimal(11,8)"}}
    fees = read(executor, write(tmp_path / "a.csv", text), **options)["fee"]
    assert fees.type == pa.decimal128(11, 8)
    assert fees.to_pylist() == [Decimal(value) if value else None for value in values]
    took_the_host(executor, "exponents")
    for value in ("1E-9", "1E3", "1E"):
        with pytest.raises(InputError, match=f"`{value}` for `fee`"):
            scanned(write(tmp_path / "b.csv", f"{text}1,{value}\n"), **options)

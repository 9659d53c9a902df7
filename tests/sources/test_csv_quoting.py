"""Files without quoting, and files with backslash escapes."""

import csv
import gzip
import io
import random

import pytest

from spillflow.core.errors import InputError
from spillflow.sources.text import encoding
from spillflow.sources.text import source as text_source
from tests.sources.support import read, scanned, took_the_host, write

PIECES = ["a", "é", "n", "N", "\\", "\\\\", ",", "\t", '"', '""', "\n", "\r\n", " "]


def tsv(*titles):
    return "id\ttitle\tyear\n" + "".join(f"{i}\t{t}\t1999\n" for i, t in enumerate(titles))


@pytest.mark.parametrize(
    "titles",
    [
        ['"Big" Fish', "Jaws", '"Up"'],
        ["Jaws, 2", '"Open', "Up, too", "Heat"],
        ['"Up"', '7" b', "Heat"],
    ],
)
def test_quotes_that_enclose_no_field_are_text(executor, tmp_path, titles):
    path = write(tmp_path / "a.tsv", tsv(*titles))
    assert read(executor, path, part_size=60)["title"].to_pylist() == titles


def test_a_quote_that_is_set_is_not_turned_off(tmp_path):
    with pytest.raises(InputError, match="text after a closing quote"):
        scanned(write(tmp_path / "a.tsv", tsv('"Big" Fish', "Jaws")), quote='"')


@pytest.mark.parametrize("before", [0, 500])
def test_stray_quotes_do_not_join_rows(executor, tmp_path, monkeypatch, before):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 100)
    monkeypatch.setattr(encoding, "_HEAD_BYTES", 1000)
    titles = [*["Heat"] * before, '"Open', "Jaws", '7"']
    path = write(tmp_path / "a.tsv", tsv(*titles))
    with pytest.raises(InputError, match=rf"line {before + 2}: .* each look like a row"):
        read(executor, path)
    assert read(executor, path, quote="")["title"].to_pylist() == titles
    assert len(read(executor, path, quote='"')) == before + 1


def test_quotes_that_join_rows_between_commas_are_reported(executor, tmp_path):
    opened = scanned(write(tmp_path / "a.csv", 'id,to\n1,"Main St\nRome, Italy"\n')).open(executor)
    assert opened.file_rows == [1]
    assert any("quotes join lines" in guess for guess in opened.guesses)


def test_a_tsv_that_needs_its_quotes_is_trusted_with_them(executor, tmp_path):
    path = write(tmp_path / "a.tsv", 'id\tcode\n1\t"a\nb"\n2\t"if x:\n\tpass"\n')
    assert read(executor, path)["code"].to_pylist() == ["a\nb", "if x:\n\tpass"]


def test_one_broken_row_does_not_turn_quoting_off(tmp_path):
    with pytest.raises(InputError, match="line 3"):
        scanned(write(tmp_path / "a.tsv", tsv('"a ""b"""', '"c" d')))


def test_sparks_escapes(executor, tmp_path):
    rows = [r'1,"a \"b\", c"', r"2,C:\new", r'3,"\\\"\""', r'4,""', r'5,"x""y\\"']
    path = write(tmp_path / "a.csv", "\n".join(["id,note", *rows]))
    with pytest.raises(InputError, match="set `escape"):
        scanned(path)
    notes = ['a "b", c', r"C:\new", '\\""', "", 'x"y\\']
    assert read(executor, path, escape="\\")["note"].to_pylist() == notes


def test_the_escapes_of_a_dump(executor, tmp_path):
    written = [r"\N", r"a\tb\r\nc", r"\\N", r"d:\\new\\", '"whole"']
    path = write(tmp_path / "a.tsv", "".join(f"{i}\t{n}\n" for i, n in enumerate(written)))
    with pytest.raises(InputError, match="escapes of a database dump"):
        scanned(path)
    notes = [None, "a\tb\r\nc", r"\N", "d:\\new\\", '"whole"']
    assert read(executor, path, escape="\\")["column_1"].to_pylist() == notes
    assert read(executor, path, escape="", quote="")["column_1"].to_pylist() == written


def test_escapes_past_the_sample_are_noticed(executor, tmp_path, monkeypatch):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 20)
    found = scanned(write(tmp_path / "a.tsv", tsv(*["Heat"] * 9, r"\N", r"a\nb")), part_size=60)
    with pytest.raises(InputError, match="escapes of a database dump"):
        found.open(executor)


@pytest.mark.parametrize("titles", [[r"C:\News\temp"], [r"\\nas\temp\data"], [r"a\nb", "c\\"]])
def test_other_backslashes_are_text(executor, tmp_path, titles):
    assert read(executor, write(tmp_path / "a.tsv", tsv(*titles)))["title"].to_pylist() == titles


def test_a_bare_escaped_null_is_null_in_text_too(executor, tmp_path):
    path = write(tmp_path / "a.csv", 'id,name\n1,\\N\n2,"\\N"\n3,NA\n')
    assert read(executor, path)["name"].to_pylist() == [None, r"\N", "NA"]
    assert read(executor, path, null_values=[])["name"].to_pylist() == [r"\N", r"\N", "NA"]


@pytest.mark.parametrize("seed", range(8))
def test_any_block_size_gives_the_rows_that_were_escaped(executor, tmp_path, seed):
    chance, out, delimiter = random.Random(seed), io.StringIO(), ",\t"[seed // 4]
    rows = [
        [str(n), *("".join(chance.choices(PIECES, k=chance.randint(0, 7))) for _ in range(2))]
        for n in range(20)
    ]
    quoting = csv.QUOTE_NONE if seed % 2 else csv.QUOTE_MINIMAL
    writer = csv.writer(
        out, delimiter=delimiter, escapechar="\\", doublequote=False, quoting=quoting
    )
    writer.writerows([["n", "a", "b"], *rows])
    text, compressed = out.getvalue().encode(), seed % 3 == 0
    path = write(tmp_path / "a", gzip.compress(text) if compressed else text)
    options = {"dtypes": "string", "null_values": [], "delimiter": delimiter, "escape": "\\"}
    for size in (chance.randint(60, 160), 10**6):
        found = read(executor, path, part_size=size, header=True, **options).to_pylist()
        assert [list(row.values()) for row in found] == rows, size
    if compressed:
        took_the_host(executor, "inflated")


def test_lines_are_counted_across_escaped_breaks(executor, tmp_path, monkeypatch):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 4)
    path = write(tmp_path / "a.tsv", "id\tnote\n" + "1\ta\\\nb\n" * 9 + "2\n")
    with pytest.raises(InputError, match="line 20: the row `2`"):
        read(executor, path, escape="\\", part_size=60)

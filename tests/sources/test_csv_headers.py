"""Which rows of a CSV file are headers, and which are data."""

import pytest

from spillflow import Dataset
from spillflow.core.errors import InputError
from spillflow.sources.text import source as text_source
from tests.sources.support import collect, read, scanned, write


def rows_of(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("ant,red,big\nbee,red,small\ncod,blue,big\n", ("ant", "red", "big")),
        ("ant,NULL\nbee,1.5\ncod,2\n", ("ant", None)),
        ("ant,a@x.org\nbee,b@y.org\ncod,c@z.org\n", ("ant", "a@x.org")),
        ("ant,$1.50\nbee,$2\ncod,$3\n", ("ant", "$1.50")),
        ("AB-101,ant\nAB-102,bee\nC-330,cod\n", ("AB-101", "ant")),
        ("1,?\n2,5\n3,6\n", (1, "?")),
    ],
)
def test_a_first_row_like_the_others_is_data(executor, tmp_path, text, first):
    found = rows_of(read(executor, write(tmp_path / "a.csv", text)))
    assert (len(found), found[0]) == (3, first)


@pytest.mark.parametrize(
    "text",
    [
        "ant,\nbee,1.5\ncod,2\n",
        "ant,red\nbee,red\ncod,blue\n",
        "on\noff\non\n",
        "1,none,2.5\n2,3,4\n3,4,5\n",
    ],
)
def test_a_first_row_that_could_be_either_needs_the_option(executor, tmp_path, text):
    path = write(tmp_path / "a.csv", text)
    with pytest.raises(InputError, match=r"line 1: .* may be a header or data.* Set `header`"):
        scanned(path)
    assert [len(read(executor, path, header=header)) for header in (True, False)] == [2, 3]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("word,kind\na,x\nword,x\nb,y\nc,y\nd,x\n", ["word", "kind"]),
        (",name\n0,ant\n1,bee\n", ["column_0", "name"]),
        ("0,1,label\n5,6,7\n", ["0", "1", "label"]),
        ("region,NA,EU\nx,1,2\n", ["region", "NA", "EU"]),
        ("shop,09:00,10:00\nx,1,2\n", ["shop", "09:00", "10:00"]),
    ],
)
def test_unusual_headers_are_headers(tmp_path, text, names):
    assert scanned(write(tmp_path / "a.csv", text)).schema.names == names


@pytest.mark.parametrize("part_size", [60, 10**6])
@pytest.mark.parametrize(
    ("header", "row", "values"),
    [
        ("id,kg", "1,2.5", (1, 2.5)),
        ('\ufeff"id","kg"', "1,2.5", (1, 2.5)),
        ("name,kind", "ant,kind2", ("ant", "kind2")),
        ("id", "1", (1,)),
    ],
)
def test_the_headers_of_joined_files_are_no_rows(
    executor, tmp_path, monkeypatch, part_size, header, row, values
):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 30)
    path = write(tmp_path / "a.csv", (f"{header}\n" + f"{row}\n" * 3) * 5)
    opened = scanned(path, part_size=part_size).open(executor)
    assert rows_of(collect(executor, opened)) == [values] * 15
    assert "rows that repeat the header are left out: 4 in all" in opened.guesses


def test_a_joined_file_with_other_columns_first_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 4: .* is a header with the columns in another"):
        scanned(write(tmp_path / "a.csv", "id,kg\n1,20\n2,30\nkg,id\n40,3\n"))


def test_a_row_equal_to_a_header_of_numbers_is_data(executor, tmp_path):
    assert rows_of(read(executor, write(tmp_path / "a.csv", "0,1\n0,1\n"), header=True)) == [(0, 1)]


@pytest.mark.parametrize(
    "text",
    [
        '"legs" "kg"\n"ant" 6 0.5\n"cod" 0 4\n',
        '"legs","kg"\n"ant",6,0.5\n"cod",0,4\n',
        "legs\tkg\nant\t6\t0.5\ncod\t0\t4\n",
    ],
)
def test_row_names_as_r_writes_them(executor, tmp_path, text):
    path = write(tmp_path / "a.txt", text)
    expected = {"column_0": ["ant", "cod"], "legs": [6, 0], "kg": [0.5, 4]}
    assert read(executor, path).to_pydict() == expected
    assert read(executor, path, names=["a", "b", "c"])["a"].to_pylist() == ["ant", "cod"]


@pytest.mark.parametrize(
    "columns",
    [
        {"id": [1, None, None], "note": ["a", None, None]},
        {"id": [None, 1, None, None]},
        {"zip": ["10", "20", "zip"], "note": ["", "NA", "note"]},
    ],
)
def test_a_csv_output_is_read_back_as_it_was(project, executor, columns):
    project.add("a", **columns)
    project.configure(export={"format": "csv"}).run()
    assert read(executor, project.output).to_pydict() == columns


def test_arrows_csv_keeps_its_last_rows_of_nulls(tmp_path):
    path = write(tmp_path / "a.csv", '"id","note"\n1,"a"\n,\n\n')
    assert Dataset(path, cpu=True).to_arrow().to_pydict() == {"id": [1, None], "note": ["a", None]}


@pytest.mark.parametrize("part_size", [200, 10**6])
@pytest.mark.parametrize("sampled", [20, 2**18])
def test_the_value_that_keeps_numbers_text_is_given_with_its_line(
    executor, tmp_path, monkeypatch, sampled, part_size
):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", sampled)
    rows = ["kg,note", *["1.5,x"] * 5, '2,"two\nlines"', *["1.5,x"] * 250]
    write(tmp_path / "a.csv", "\n".join(rows))
    path = write(tmp_path / "b.csv", "\r\n".join([*rows, "1..5,x", "2,x"]))
    guesses = scanned(tmp_path, part_size=part_size).open(executor).guesses
    assert any("`kg`" in guess and f"`1..5` on line 259 of {path}" in guess for guess in guesses)

"""Edge lists and Matrix Market files."""

import gzip
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow.core.errors import ConfigError, InputError
from tests.sources.support import read, scanned, took_the_host, write

SNAP = "# Directed graph\r\n# Nodes: 3 Edges: 3\r\n# FromNodeId\tToNodeId\r\n1\t2\r\n2\t3\r\n"
REAL = "%%MatrixMarket matrix coordinate real general\n% a remark\n\n3 3 2\n"


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("g.txt", SNAP + "3\t1", {"src": [1, 2, 3], "dst": [2, 3, 1]}),
        ("g.edges", "% sym\n1 2 0.5\n", {"src": [1], "dst": [2], "column_2": [0.5]}),
        ("g.edges", "1, 2\n#3,4\n\n5,6\n", {"src": [1, 5], "dst": [2, 6]}),
        ("g.edges", "from to\n1 2\n", {"from": [1], "to": [2]}),
        ("g.edges", "1 2\n3 NA\n", {"src": ["1", "3"], "dst": ["2", "NA"]}),
        ("g.edges", "1.5 1.50\n", {"src": ["1.5"], "dst": ["1.50"]}),
        ("g.edges", '007 "é\n', {"src": ["007"], "dst": ['"é']}),
        ("g.edges", "% remark\n" * 9000 + "1 2\n", {"src": [1], "dst": [2]}),
        ("g.edges", "% no edges\n", {"src": [], "dst": []}),
        ("g.dat", REAL + "1 2 3\n 3  1 1e2 \n", {"src": [1, 3], "dst": [2, 1], "weight": [3, 100]}),
        ("g.mtx", REAL.replace("3 2", "3 0"), {"src": [], "dst": [], "weight": []}),
    ],
    ids=lambda value: value[-12:] if isinstance(value, str) else "",
)
def test_files(executor, tmp_path, name, text, columns):
    assert read(executor, write(tmp_path / name, text)).to_pydict() == columns


def test_options(executor, tmp_path):
    path = write(tmp_path / "g.csv", "New York\tBoston\n")
    rows = read(executor, path, format="edges", delimiter="tab", names=["a", "b"])
    assert rows.to_pydict() == {"a": ["New York"], "b": ["Boston"]}
    path = write(tmp_path / "g.mtx", REAL + "1 2 3\n3 1 4\n")
    assert read(executor, path).schema.types == [pa.int64(), pa.int64(), pa.float64()]
    assert read(executor, path, dtypes="int32").schema.types == [pa.int32()] * 3
    with pytest.raises(ConfigError, match=r"source.names: Has 2 names.* 3 fields"):
        scanned(path, names=["a", "b"])


def test_any_spacing_in_any_partitions(executor, tmp_path):
    chance, lines, edges = random.Random(1), [], []
    for _ in range(150):
        edges.append({"src": chance.randrange(999), "dst": chance.randrange(999)})
        pad, gap, end = (chance.choice(["", " ", "\t", " \t "]) for _ in range(3))
        lines.append(f"{pad}{edges[-1]['src']}{gap or ' '}{edges[-1]['dst']}{end}")
        lines += chance.choice([[], [], [""], ["  "], ["# 1 2"], [" %x y"], ["#" * 99]])
    text = "".join(line + chance.choice(["\n", "\r\n"]) for line in lines)
    assert read(executor, write(tmp_path / "g.edges", text), part_size=300).to_pylist() == edges
    path = write(tmp_path / "g.edges.gz", gzip.compress(text.encode()))
    assert read(executor, path).to_pylist() == edges
    took_the_host(executor, "gzip")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.txt", SNAP, "line 2: 3 edges are announced, and the file ends after 2"),
        ("g.txt", SNAP + "3", "line 6: the row `3` has 1 field instead of 2"),
        ("g.edges", "% x\n1\n", "line 2: `1` has one field"),
        ("g.mtx", REAL + "1 2 3\n", "line 4: 2 entries are announced, and the file has 1. It is"),
        ("g.mtx", REAL, "line 4: 2 entries are announced, and the file has 0"),
        ("g.mtx", REAL + "1 2 3\n" * 3, "line 4: 2 entries are announced, and the file has 3"),
        ("g.mtx", REAL + "1 2 3\n2 1", "line 6: the row `2 1` has 2 fields instead of 3"),
        ("g.mtx", REAL + "1 2 3\n0 1 1\n", "line 6: .* `0` for `src`, which is an index from 1 to"),
        ("g.mtx", REAL + "1 4 3\n1 1 1\n", "line 5: .* `4` for `dst`"),
        ("g.mtx", REAL + "1 2 x\n1 1 1\n", "line 5: .* `x` for `weight`"),
        ("g.mtx", REAL.replace("3 3 2", "3 3"), "line 4: `3 3` should be the numbers of rows"),
        ("g.mtx", REAL.replace("3 3 2\n", ""), "ends at line 3, before the line with its size"),
        ("g.mtx", REAL.replace("coordinate", "array"), "line 1: .* a dense matrix"),
        ("g.mtx", REAL.replace("general", "symmetric").replace("3 3", "3 4"), "line 4: .* square"),
        ("g.mtx", "1 2\n", "line 1: `1 2` is no banner"),
        ("g.mtx", "", "line 1: `` is no banner"),
    ],
    ids=lambda value: value[-12:],
)
def test_bad_files_are_named_with_the_line(executor, tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name},? {message}"):
        read(executor, write(tmp_path / name, text))


def test_damage_beyond_the_sample(executor, tmp_path):
    head, row = REAL.replace("3 3 2", "3 3 9000"), "1 2 " + "0" * 30 + "\n"
    found = scanned(write(tmp_path / "short.mtx", head + row * 8999))
    with pytest.raises(InputError, match="9,000 entries are announced, and the file has 8,999"):
        found.open(executor)
    path = write(tmp_path / "bad.mtx", head + row * 8999 + "9 1 1\n")
    with pytest.raises(InputError, match=r"bad\.mtx, line 9004: the row `9 1 1`"):
        read(executor, path, part_size=2**18)
    opened = scanned(path, on_malformed="quarantine").open(executor, None, str(tmp_path / "aside"))
    assert (opened.file_rows, opened.malformed_rows) == ([8999], 1)
    assert pq.read_table(tmp_path / "aside")["_line"].to_pylist() == [9004]


def test_the_advice_for_a_shortened_snap_file_works(executor, tmp_path):
    assert len(read(executor, write(tmp_path / "g.txt", SNAP), skip_lines=2, format="edges")) == 2


def test_a_snap_file_may_be_split(executor, tmp_path):
    write(tmp_path / "part-1.txt", SNAP)
    write(tmp_path / "part-2.txt", "3\t1\n")
    assert read(executor, tmp_path)["src"].to_pylist() == [1, 2, 3]


def test_several_matrices_must_be_alike(tmp_path):
    write(tmp_path / "a.mtx", REAL)
    write(tmp_path / "b.mtx", REAL.replace("3 3", "4 4"))
    with pytest.raises(InputError, match="not parts of one matrix"):
        scanned(tmp_path)

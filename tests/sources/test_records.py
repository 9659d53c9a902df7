"""The record splitter against Python's `csv`, on seeded random text."""

import csv
import io
import random

import pytest

from spillflow.sources.text.records import Punctuation, Records
from tests.sources.support import read, write

PIECES = ["a", "bé", ",", '"', '""', "\n", "\r\n", "\r", " ", ',"', '",', '"\n']


def split(backend, text):
    """Each record's fields, or `None` if the text breaks the grammar."""
    records = Records(backend, text.encode(), Punctuation())
    if records.unclosed or len(records.strays):
        return None
    widths = records.widths.to_list()
    every_field = backend.arange(0, sum(widths)).cast(records.widths.type)
    (texts,) = records.texts(every_field, [0], keep_bare=True, keep_quoted=True)
    fields = iter(texts.to_list())
    return [[next(fields) for _ in range(width)] for width in widths]


def test_any_text_splits_as_in_python(backend):
    chance, outcomes = random.Random(1), []
    for _ in range(400):
        text = "".join(chance.choices(PIECES, k=chance.randint(1, 14)))
        try:
            expected = [row or [""] for row in csv.reader(io.StringIO(text, ""), strict=True)]
        except csv.Error:
            expected = None
        assert split(backend, text) == expected, repr(text)
        outcomes.append(expected is None)
    assert 50 < sum(outcomes) < 350


def test_long_runs_of_quotes_in_long_fields(backend):
    rows = [['"' * n + "x" * 2000 + '"' * n] for n in range(1, 6)]
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    assert split(backend, out.getvalue()) == rows


@pytest.mark.parametrize("seed", range(6))
def test_any_block_size_gives_the_rows_that_were_written(executor, tmp_path, seed):
    chance = random.Random(seed)
    rows = [
        [str(n), *("".join(chance.choices(PIECES, k=chance.randint(0, 9))) for _ in range(2))]
        for n in range(25)
    ]
    line_end = chance.choice(["\n", "\r\n", "\r"])
    text = "n,a,b" + line_end
    for row in rows:
        out = io.StringIO()
        csv.writer(out).writerow(row)
        text += out.getvalue().removesuffix("\r\n") + line_end
    path = write(tmp_path / "a.csv", text.removesuffix(line_end) if seed % 2 else text)
    options = {"dtypes": "string", "null_values": [], "delimiter": ",", "header": True}
    for size in (chance.randint(60, 160), chance.randint(300, 900), 10**6):
        found = read(executor, path, part_size=size, **options).to_pylist()
        assert [list(row.values()) for row in found] == rows, size

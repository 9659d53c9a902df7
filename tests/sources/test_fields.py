"""The kernels that cut text into columns, against Python and against their plain forms."""

import itertools
import random
import re

import pyarrow as pa
import pytest

from spillflow.backend.parsing import PLAIN_INTEGER, Fields, ParsingKernels, parsing_kernels
from spillflow.core.errors import InputError
from spillflow.core.types import integer_range
from spillflow.sources.text.content import FileRange, as_column

SPELLINGS = ["", '""', "a", '"a"', "é" * 40, '"x,y"', "7"]
ODD_NUMBERS = ["", "-", "-0", "+1", "01", "1.0", " 1", "1 ", "1e3", "--1", "\u0663", "1-", "9" * 16]
LIMITS = [sign * 2**bits + gap for bits in (7, 8, 31, 32) for sign in (1, -1) for gap in (-1, 0)]


@pytest.mark.parametrize(("rows", "width"), [(0, 2), (1, 1), (32, 3), (257, 2), (700, 70)])
@pytest.mark.parametrize("quote", ["", '"'])
def test_fields_become_columns(backend, rows, width, quote):
    kernels, chance = parsing_kernels(backend), random.Random(rows)
    cells = [chance.choice(SPELLINGS) if i % width != 1 else "" for i in range(rows * width)]
    edges = list(itertools.accumulate((len(cell.encode()) + 1 for cell in cells), initial=0))
    starts, stops, firsts = (
        backend.column(pa.array(each, pa.int32()))
        for each in (edges[:-1], [edge - 1 for edge in edges[1:]], range(0, len(cells), width))
    )
    data, indices = as_column(backend, "|".join([*cells, ""]).encode()), range(width)[::-1]
    for keep_bare, keep_quoted in itertools.product([False, True], repeat=2):

        def text_of(cell, keep=(keep_bare, keep_quoted)):
            quoted = bool(quote) and cell.startswith(quote)
            text = cell[1:-1] if quoted else cell
            return text if text or keep[quoted] else None

        fields = Fields(data, starts, stops, quote, keep_bare, keep_quoted)
        expected = [list(map(text_of, cells[index::width])) for index in indices]
        for cut in (type(kernels).texts, ParsingKernels.texts):
            found = list(cut(kernels, fields, firsts, indices))
            assert [column.to_list() for column in found] == expected
            assert [column.null_count for column in found] == [e.count(None) for e in expected]


@pytest.mark.parametrize("kind", [pa.int8(), pa.uint8(), pa.int32(), pa.int64(), pa.uint64()])
def test_only_plain_integers_that_fit_are_parsed(backend, kind):
    kernels, (lowest, highest) = parsing_kernels(backend), integer_range(kind)
    for text in [*ODD_NUMBERS, *map(str, [*LIMITS, 0, -1, 10**15 - 1, 1 - 10**15]), None]:
        column = backend.column(pa.array(["5", None] * 150 + [text]))
        plain = text is None or (
            re.fullmatch(PLAIN_INTEGER, text) and lowest <= int(text) <= highest
        )
        for parse in (type(kernels).plain_integers, ParsingKernels.plain_integers):
            found = parse(kernels, column, kind)
            assert (found is not None) == bool(plain), text
            if plain:
                assert (found.type, found.to_list()) == (
                    kind,
                    [5, None] * 150 + [text and int(text)],
                )


@pytest.mark.parametrize("size", [0, 1, 4, 1027])
def test_bytes_are_found_among_a_few(backend, size):
    values, wanted = [i * 37 % 256 for i in range(size)], bytes([0, 37, 74, 255])
    found = parsing_kernels(backend).is_any_of(backend.column(pa.array(values, pa.uint8())), wanted)
    assert found.to_list() == [value in wanted for value in values]


def test_text_goes_from_its_file_to_the_backend(backend, tmp_path):
    path, data = tmp_path / "a.csv", random.Random(0).randbytes(2**25 + 100)
    path.write_bytes(data)
    unread = FileRange(str(path), 7, len(data) - 9)
    loaded = as_column(backend, unread).to_arrow().to_numpy().tobytes()
    assert loaded == bytes(unread) == data[7:-2]
    path.write_bytes(data[:100])
    for read in (bytes, lambda each: as_column(backend, each)):
        with pytest.raises(InputError, match="changed while it was being read"):
            read(unread)

"""Text that differs only at or after a NUL is different text to every step."""

import pyarrow as pa
import pytest
import xxhash

from tests.support import run_steps

WORDS = ["", "\0", "\0\0", "a", "a\0", "a\0b", "a\0c", "é\0"]
ROWS = {"word": WORDS[::-1] * 2}


def test_hashes_take_every_byte(backend):
    hashes = backend.column(pa.array(WORDS)).hash()
    assert hashes.to_list() == [xxhash.xxh64_intdigest(word.encode()) for word in WORDS]


@pytest.mark.parametrize("parts", [1, 3])
def test_groups_and_their_order(executor, parts):
    step = {"op": "aggregate", "by": ["word"], "aggregates": {"n": "count(*)", "m": "max(word)"}}
    found = run_steps(executor, [step], ROWS, parts=parts)
    assert found.to_pydict() == {"word": WORDS, "n": [2] * len(WORDS), "m": WORDS}


def test_joins(executor):
    other = {"other": {"word": WORDS[1::2], "same": WORDS[1::2]}}
    found = run_steps(
        executor, [{"op": "join", "source": "other", "on": ["word"]}], ROWS, sources=other
    )
    assert found["same"].to_pylist() == [w if w in WORDS[1::2] else None for w in ROWS["word"]]


def test_vocabularies(executor):
    found = run_steps(executor, [{"op": "categorify", "columns": ["word"]}], ROWS, {"word": WORDS})
    ids = found["word"].to_pylist()
    assert ids == list(range(ids[0], ids[0] + len(WORDS)))

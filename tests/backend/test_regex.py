import random
import re

import pyarrow as pa
import pytest

from spillflow.backend.notes import notes_for, take_notes
from spillflow.backend.regex import for_cudf

ASCII = [
    "",
    "a",
    "ab",
    "abc\n",
    "\nabc",
    "A-1",
    "12",
    "1 2",
    "a.b",
    "[x]",
    "\\",
    "N123AB",
    "k^",
    "\t",
]
UNICODE = [*ASCII, "\u0663", "é", "É", "\u212a", "a\u00a0b", "\U0001f600", "日本"]
TRANSLATED = [
    "",
    "a",
    "^a$",
    "^abc$",
    r"^abc\Z",
    r"^\d+$",
    r"^\w+$",
    r"\s",
    r"^\S*$",
    r"[^a-z]",
    r"^.$",
    r"(?s)^.abc",
    r"(?i)^[é]|k",
    r"(?a)^\w+$",
    r"^(a|ab|)$",
    r"^a$|^12$",
    r"^N\d{1,5}[A-Z]{0,2}$",
    r"^(?:ab?)+c??$",
    r"[\[\]\\^-]",
    r"a\.b",
    r"^a{0}b|(?P<x>1{1,})",
    "\U0001f600|[一-龥]{2}",
]
ON_HOST = [r"\bab\b", r"a(?=b)", r"(a)\1", r"(?m)^abc$", r"(a*)*b", r"a$b?"]


def expected(pattern, texts):
    return [re.search(pattern, text) is not None for text in texts]


@pytest.mark.parametrize("texts", [ASCII, UNICODE], ids=["ascii", "unicode"])
@pytest.mark.parametrize("pattern", TRANSLATED + ON_HOST)
def test_search_agrees_with_python(backend, pattern, texts):
    with notes_for("test"):
        found = backend.column(pa.array([*texts, None])).search(pattern)
    assert found.to_list() == [*expected(pattern, texts), None]
    assert bool(take_notes("test")) == (backend.name == "gpu" and pattern in ON_HOST)


@pytest.mark.parametrize("pattern", TRANSLATED)
def test_the_translation_means_the_same_to_python(pattern):
    assert expected(for_cudf(pattern), UNICODE) == expected(pattern, UNICODE)
    assert expected(for_cudf(pattern, ascii_only=True), ASCII) == expected(pattern, ASCII)


def test_random_classes_agree_with_python(backend):
    rng = random.Random(0)
    texts = [chr(point) for point in range(1, 128)]
    column = backend.column(pa.array(texts))
    for _ in range(200):
        low, high, single = *sorted(rng.sample(texts, 2)), rng.choice(texts)
        pattern = f"[{rng.choice(['', '^'])}{re.escape(low)}-{re.escape(high)}{re.escape(single)}]"
        assert column.search(pattern).to_list() == expected(pattern, texts), pattern

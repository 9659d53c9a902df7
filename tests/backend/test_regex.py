import random
import re

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spillflow.backend import patterns, re2
from spillflow.backend.notes import notes_for, take_notes
from spillflow.backend.regex import for_cudf, for_re2
from spillflow.core.errors import ConfigError, InputError

pytestmark = pytest.mark.filterwarnings("ignore:Possible nested set")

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
ASCII += ["\0", "a\0b", "\x1c", "\v", "aA", "ab ab"]
UNICODE += [*ASCII[-6:], "e\u0301", "éab", "\u0131", "\u00b2"]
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
    r"a\x00|^\0$",
    r"(?i)^i$",
    r"^(?a:\w)$",
    "[[:alpha:]]|a{e<1}",
    r"^a{0}b|(?P<x>1{1,})",
    "\U0001f600|[一-龥]{2}",
]
ON_HOST = [r"\bab\b", r"a(?=b)", r"(a)\1", r"(?m)^abc$", r"(a*)*b", r"a$b?"]
ON_HOST += [r"\B", r"(?<![a-z])b", r"(?i)(a)\1", r"^(a)?(?(1)b|\d)", r"(?>a*)a", r"a*+b", r"(?!)"]
ON_HOST += [r"(?m)^$", r"^(?=(\w+?))\1$", r"e\b", r"(?a:\b)ab", r"a{0,1200}b", r"(?:a{200}){200}|k"]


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


@pytest.mark.parametrize("pattern", TRANSLATED + ON_HOST)
def test_the_engine_that_backtracks_agrees_with_python(pattern):
    assert list(map(patterns.TimedSearch(pattern), UNICODE)) == expected(pattern, UNICODE)


@pytest.mark.parametrize("pattern", ["(a+)+$", "^(a|aa)*$", r"^(\w*)*$", "(.*a){12}$"])
def test_patterns_that_would_backtrack_take_linear_time(backend, pattern, monkeypatch):
    monkeypatch.setattr(patterns, "TIME_LIMIT", 0)
    texts = ["a" * 20, "a" * 3000 + "!", "é" + "a" * 3000 + "!"]
    assert for_re2(pattern) is not None
    with notes_for("test"):
        assert backend.column(pa.array(texts)).search(pattern).to_list() == [True, False, False]
    take_notes("test")
    assert list(map(patterns.TimedSearch(pattern), texts)) == [True, False, False]


def test_a_pattern_that_must_backtrack_has_a_time_limit(backend, monkeypatch):
    monkeypatch.setattr(patterns, "TIME_LIMIT", 0.05)
    pattern = r"^(a|aa)+\1(?=b)"
    with pytest.raises(InputError, match=re.escape(pattern) + ".* at the value 'aaaa"):
        backend.column(pa.array(["aab", "a" * 90])).search(pattern)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a(", "no regex"),
        ("a{99999999999}", "no regex"),
        ("(" * 900 + ")" * 900, "too deeply"),
        ("((a{999}){999}){999}", "too often"),
    ],
    ids=["open", "count", "deep", "large"],
)
def test_what_is_no_regex_is_refused(pattern, message):
    with pytest.raises(ConfigError, match=message):
        patterns.require_valid(pattern)


IN_RE2 = ["", "^abc$", r"^\w+\z", r"\s", r"^\pL+$", r"[][:digit:]]", r"(?i)\x{e9}"]
IN_RE2 += [r"(?s)^.a", r"^(?P<x>a|b){1,2}?$", "a{,2}", r"\0", "^*a"]
ONLY_IN_RE2 = [r"\bab", "(?m)^abc$", r"\Qa.b\E", "a(?i)a"]


@pytest.mark.parametrize("texts", [ASCII, UNICODE], ids=["ascii", "unicode"])
@pytest.mark.parametrize("pattern", IN_RE2 + ONLY_IN_RE2)
def test_re2_patterns_keep_their_meaning(backend, pattern, texts):
    wanted = pc.match_substring_regex(pa.array(texts), pattern).to_pylist()
    with notes_for("test"):
        assert backend.text.search_re2(backend.column(pa.array(texts)), pattern).to_list() == wanted
    on_host = pattern in ONLY_IN_RE2 or pattern == "^*a"
    assert bool(take_notes("test")) == (backend.name == "gpu" and on_host)
    translated = re2.to_python(pattern, ascii_only=texts is ASCII)
    assert (translated is None) == (pattern in ONLY_IN_RE2)
    if translated is not None:
        assert expected(translated, texts) == wanted
        assert (for_cudf(translated, texts is ASCII) is None) == on_host


def test_random_classes_agree_with_python(backend):
    rng = random.Random(0)
    texts = [chr(point) for point in range(1, 128)]
    column = backend.column(pa.array(texts))
    for _ in range(200):
        low, high, single = *sorted(rng.sample(texts, 2)), rng.choice(texts)
        pattern = f"[{rng.choice(['', '^'])}{re.escape(low)}-{re.escape(high)}{re.escape(single)}]"
        assert column.search(pattern).to_list() == expected(pattern, texts), pattern

"""Extracting and replacing with a regex gives DuckDB's text, and mostly without the host."""

import random
import re

import duckdb
import pyarrow as pa
import pytest

from spillflow.backend import re2
from spillflow.backend.notes import notes_for, take_notes
from spillflow.backend.regex import for_cudf_in_place

USUAL = [
    (r"\s+", [" "]),
    (r"[^a-z0-9]", [""]),
    (r"^(\w+)@(.+?)\.(?:com|org)$", [2, "/", 1, "0"]),
    (r"(?i)É+", ["<", 0, ">"]),
    (r"(\d{2,3})-(\d+)", [2, 1]),
]
TEXTS = [None, "", "ann@x.y.com", "a  b\tc\n", "Éé 1234-56 78-9", "\0a"]


def in_duckdb(call, texts, *arguments):
    query = f"SELECT {call} FROM (SELECT unnest($1::TEXT[]) AS s)"
    return [value for (value,) in duckdb.execute(query, [texts, *arguments]).fetchall()]


def differences(backend, texts, pattern, new):
    column, kernels = backend.column(pa.array(texts, pa.string())), backend.text
    template = "".join(p if isinstance(p, str) else rf"\{p}" for p in new)
    group = max(re2.groups_in(new), default=0)
    found = {
        "first": kernels.replace_re2(column, pattern, new, False),
        "every": kernels.replace_re2(column, pattern, new, True),
        "extract": kernels.extract_re2(column, pattern, group),
    }
    wanted = {
        "first": in_duckdb("regexp_replace(s, $2, $3)", texts, pattern, template),
        "every": in_duckdb("regexp_replace(s, $2, $3, 'g')", texts, pattern, template),
        "extract": in_duckdb(f"regexp_extract(s, $2, {group})", texts, pattern),
    }
    return [
        (name, pattern, new, text, own, theirs)
        for name in found
        for text, own, theirs in zip(texts, found[name].to_list(), wanted[name], strict=True)
        if own != theirs
    ][:1]


@pytest.mark.parametrize(("pattern", "new"), USUAL)
@pytest.mark.parametrize("texts", [TEXTS, TEXTS[:4], [None]])
def test_usual_patterns_need_no_host(backend, pattern, new, texts):
    with notes_for("usual"):
        assert differences(backend, texts, pattern, new) == []
    assert take_notes("usual") == []


def drawn_pattern(rng, depth=2):
    def item():
        inner = rng.choice(["a", "b", "c", "é", ".", "[ab]", "[^a]", r"\s"])
        if depth and rng.random() < 0.3:
            branches = "|".join(drawn_pattern(rng, depth - 1) for _ in range(rng.choice([1, 1, 2])))
            inner = rng.choice(["(", "(", "(?:"]) + branches + ")"
        return inner + rng.choice([*[""] * 7, "*", "+", "?", "*?", "+?", "??", "{2}", "{1,3}?"])

    items = "".join(item() for _ in range(rng.randint(1, 3)))
    return "^" * (rng.random() < 0.08) + items + "$" * (rng.random() < 0.08)


def drawn_cases(seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices("aabbc \né"[: 7 + seed % 2], k=n % 9)) for n in range(60)]
    for _ in range(60):
        pattern = drawn_pattern(rng)
        groups = range(min(re2.count_groups(pattern), 3) + 1)
        yield texts, pattern, ["<", *rng.sample(groups, rng.randint(0, min(2, len(groups)))), ">"]


@pytest.mark.parametrize("seed", range(4))
def test_generated_patterns(backend, seed):
    with notes_for("drawn"):
        wrong = [each for case in drawn_cases(seed) for each in differences(backend, *case)]
    take_notes("drawn")
    assert wrong == []


def test_what_is_written_for_cudf_has_the_same_matches_in_python():
    written = 0
    for texts, pattern, new in drawn_cases(0):
        python = re2.to_python(pattern, True, tuple(re2.groups_in(new)))
        if own := for_cudf_in_place(python, True):
            written += 1
            for text in texts:
                spans = ([found.regs for found in re.finditer(p, text)] for p in (python, own))
                assert next(spans) == next(spans), (pattern, text)
    assert written > 20

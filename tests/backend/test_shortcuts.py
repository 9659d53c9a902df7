"""The shortcuts for constants, ASCII text and literal searches give the usual answers."""

import pickle
import random
import re
from decimal import Decimal

import pyarrow as pa
import pytest

from spillflow.backend import get_backend
from spillflow.backend.cpu import bytes as byte_kernels

CPU = get_backend("cpu")


def texts(alphabet):
    """A slice of an array, whose nulls keep their bytes."""
    rng = random.Random(1)
    words = pa.array(["".join(rng.choices(alphabet, k=rng.randrange(9))) for _ in range(2000)])
    valid = pa.array([rng.random() > 0.1 for _ in words]).buffers()[1]
    return pa.Array.from_buffers(pa.string(), len(words), [valid, *words.buffers()[1:]])[3:-3]


@pytest.mark.parametrize("alphabet", ["abc ", "abé "])
def test_text_kernels(alphabet, monkeypatch):
    monkeypatch.setattr(byte_kernels, "_BLOCK", 64)
    values = texts(alphabet)
    column, kernels = CPU.column(values), CPU.text

    def check(found, function):
        assert found.to_list() == [None if s is None else function(s) for s in values.to_pylist()]

    check(kernels.length(column), len)
    check(kernels.change_case(column, True), str.upper)
    check(kernels.cut(column, 2, 5), lambda s: s[2:5])
    check(kernels.cut(column, 6, 2**31 - 1), lambda s: s[6:])
    for characters in (" ", "é ", "x", "ã"):
        check(kernels.strip(column, characters, "both"), lambda s, c=characters: s.strip(c))
    for regex in (
        "aba",
        "abé",
        "aab?a",
        "ab a*",
        "b.aab+",
        "aaa|b",
        "abb+?a$",
        "ab{0} a",
        "a.*?aba",
    ):
        check(kernels.search_re2(column, regex), lambda s, r=regex: bool(re.search(r, s)))
    for like in ("%aba%", "%aab%b_", "ab _%", "%béa%"):
        regex = like.replace("%", ".*").replace("_", ".")
        check(kernels.like(column, like), lambda s, r=regex: bool(re.fullmatch(r, s)))


@pytest.mark.parametrize("odd", ["0x1F", "+-1", "1.0", "", "-", " 1", "9" * 19])
def test_only_decimal_digits_are_integers(odd):
    assert CPU.text.to_integers(CPU.column(pa.array(["-07", odd]))).to_list() == [-7, None]


@pytest.mark.parametrize("value", [3, None])
@pytest.mark.parametrize("made", [False, True])
def test_a_constant_acts_as_the_full_column(backend, value, made):
    kind = pa.int64()
    constant = backend.full(value, 3, kind) if made else backend.full(value, 1, kind).repeated(3)
    full = backend.column(pa.array([value] * 3, kind))
    other, mask = (
        backend.column(pa.array([1, None, 5])),
        backend.column(pa.array([True, None, False])),
    )
    stamps = backend.column(pa.array([3, None, 4], pa.timestamp("s")))
    for use in (
        lambda c: c.arithmetic("-", other),
        lambda c: other.arithmetic("%", c),
        lambda c: c.arithmetic("*", c).arithmetic("+", c),
        lambda c: c.compare("<", 4) & c.compare(">", other),
        lambda c: c.where(mask, other),
        lambda c: other.where(c.compare("==", 3), c),
        lambda c: c.where(c.compare("==", 3), 9),
        lambda c: c.where(mask),
        lambda c: c.fill_null(other),
        lambda c: other.fill_null(c),
        lambda c: c.cast(pa.int8()).filter(mask),
        lambda c: backend.numbers.reinterpret(c, pa.timestamp("s")).compare("==", stamps),
        lambda c: pickle.loads(pickle.dumps(c)),
    ):
        assert use(constant).to_arrow() == use(full).to_arrow()
    assert (constant.min_max(), constant.null_count) == (full.min_max(), full.null_count)


def test_a_running_total_of_decimals_carries_between_words(backend):
    numbers = [2**64 - 1, 1, -(2**65), -1, 10**37, 5]
    column = backend.column(pa.array([0, *map(Decimal, numbers)], pa.decimal128(38))).slice(1, 7)
    assert column.cumulative_sum().to_list() == [sum(numbers[: i + 1]) for i in range(6)]

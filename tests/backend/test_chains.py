"""Steps with a constant operand, which the GPU fuses, against steps with a column of it."""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from spillflow.backend import get_backend
from spillflow.core.types import integer_range

INTEGERS = [pa.type_for_alias(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [pa.float32(), pa.float64()]
ODD_FLOATS = [0.0, -0.0, 1e-42, -1e-45, 5e-324, 3e38, math.inf, -math.inf, math.nan]


def draw(rng, kind):
    if kind in FLOATS:
        return rng.choice(ODD_FLOATS) if rng.random() < 0.2 else rng.uniform(-100, 100)
    lowest, highest = integer_range(kind)
    small = rng.randint(max(lowest, -9), 9)
    return rng.choice([small, small, lowest, highest, rng.randint(lowest, highest)])


def one_step(rng, kind):
    """A step in two forms: with a constant, and with a column for which there is no shortcut."""
    value = draw(rng, kind)

    def repeated(column):
        return column.backend.full(value, len(column), kind)

    divisions = ["/"] if kind in FLOATS else ["//", "%"] * (value not in (0, -1))
    name = rng.choice(["+", "-", "*", *divisions, "fill", "<", ">"])
    if name == "fill":
        return lambda c: c.fill_null(value), lambda c: c.fill_null(repeated(c))
    if name in ("<", ">"):
        return (
            lambda c: c.clip(*((value, None) if name == "<" else (None, value))),
            lambda c: c.where((~c.compare(name, repeated(c))).fill_null(True), repeated(c)),
        )
    return lambda c: c.arithmetic(name, value), lambda c: c.arithmetic(name, repeated(c))


def spelled(column):
    return list(map(repr, column.to_list()))


@pytest.mark.parametrize("kind", [*INTEGERS, *FLOATS], ids=str)
def test_many_steps_give_what_single_ones_do(backend, kind):
    rng = random.Random(str(kind))
    for length in (*[1, 2, 3] * 5, 16, 17, 40):
        values = [None if rng.random() < 0.2 else draw(rng, kind) for _ in range(70)]
        fused = plain = backend.column(pa.array(values, kind))
        for _ in range(length):
            with_constant, with_column = one_step(rng, kind)
            fused, plain = with_constant(fused), with_column(plain)
        assert (len(fused), fused.null_count) == (70, plain.null_count)
        assert spelled(fused) == spelled(plain)


@pytest.mark.parametrize("kind", [*INTEGERS, *FLOATS], ids=str)
def test_casts_round_as_numpy_does(backend, kind):
    rng = random.Random(1)
    values = [draw(rng, kind) for _ in range(60)]
    if kind == pa.int64():
        values.append(2**62 + 2**38 + 1)  # a float64 on the way would round it down
    source = pa.array(values, kind)
    for to in [*INTEGERS, *FLOATS]:
        lowest, highest = (-math.inf, math.inf) if to in FLOATS else integer_range(to)
        fitting = source.filter([lowest <= value <= highest for value in source.to_pylist()])
        with np.errstate(over="ignore"):
            expected = fitting.to_numpy().astype(to.to_pandas_dtype())
        assert spelled(backend.column(fitting).cast(to)) == list(map(repr, expected.tolist()))


def test_a_logarithm_between_casts(backend):
    def steps(each):
        column = each.column(pa.array([None, -5, 0, 1, 7, 2**31 - 1], pa.int32()))
        wide = column.fill_null(3).clip(0, None).cast(pa.float64())
        return wide.arithmetic("+", 1).function("log").cast(pa.float32()).to_list()

    assert steps(backend) == steps(get_backend("cpu"))


def test_branches_and_other_threads_see_their_own_values(backend):
    stem = backend.arange(0, 100_000).arithmetic("*", 2)
    branch = stem.arithmetic("+", 1)
    backend.synchronize()

    def totals(_):
        backend.synchronize()
        return stem.sum(), branch.sum()

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(totals, range(8))) == {(99_999 * 100_000, 100_000**2)}

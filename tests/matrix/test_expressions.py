"""Expressions in blocks, against NumPy on whole arrays."""

import contextlib
import ctypes
import random as python_random
import shutil
import subprocess
from functools import partial

import numpy as np
import pytest

from spillflow.backend.arrays import ArrayBackend, get_array_backend
from spillflow.backend.formula_source import statements
from spillflow.config.matrix import MatrixConfig
from spillflow.core.errors import ConfigError
from spillflow.matrix.blocks import BlockedArray, block_task, spans
from spillflow.matrix.evaluate import evaluate
from spillflow.matrix.expression import ArraySpec, parse
from spillflow.matrix.passes import lower, passes_in
from spillflow.matrix.program import Assignment, Program
from spillflow.matrix.schedule import assign_all

N, M, K = 37, 6, 2
SHAPES = {
    "A": (N, M),
    "B": (N, M),
    "C": (M, K),
    "D": (N, K),
    "S": (M, M),
    "y": (N,),
    "w": (M,),
    "row": (1, M),
    "column": (N, 1),
    "s": (),
}
VALUES = {
    name: np.random.default_rng(i).uniform(0.5, 1.5, shape)
    for i, (name, shape) in enumerate(SHAPES.items())
}
SPECS = {name: ArraySpec(shape, "float64") for name, shape in SHAPES.items()}
TALL = N * M * 8
CONFIG = MatrixConfig.model_validate({"source": {"arrays": {"A": "a"}}, "export": {"path": "b"}})

EXPRESSIONS = [
    "D @ C.T + A + B",
    "A",
    "-A / 3 + 2 ** B - A ** 2 * s",
    "maximum(A - 1, 0) + minimum(B, w) * tanh(row) - sqrt(abs(column - 1))",
    "exp(-log(A))",
    "A.T @ A",
    "A.T @ (A @ w - y)",
    "y @ A",
    "y @ y",
    "(C @ D.T).T",
    "A @ (S @ S.T + 1)",
    "A @ (A.T @ D)",
    "(A - mean(A, axis=0)) / sqrt(mean((A - mean(A, 0)) ** 2, axis=0))",
    "A / sum(A, axis=-1, keepdims=True)",
    "sum(A, axis=0, keepdims=True)",
    "sum(A.T * y, axis=1)",
    "sum(A.T)",
    "mean(D @ C.T, keepdims=True) + s",
    "(A.T / (A @ w)).T",
    "column @ row",
    "column * column.T",
    "S.T",
]


def numpy_answer(text, values=VALUES):
    with np.errstate(all="ignore"):
        return np.asarray(eval(text, {**vars(np), **values}))


def in_blocks(text, executor, height, limit, values=VALUES):
    specs = {name: ArraySpec(value.shape, value.dtype.name) for name, value in values.items()}
    node = lower(parse(text, specs), limit)
    sources = {
        name: BlockedArray(
            specs[name],
            height,
            [
                partial(lambda host, arrays: arrays.put(host), value[rows] if value.ndim else value)
                for rows in spans(specs[name].rows, height)
            ],
        )
        for name, value in values.items()
    }
    program = Program(CONFIG, specs, [Assignment("out", node, 1)], {}, ["out"])
    heights = {each.value: height for each in passes_in(node)}
    parts = assign_all(program, sources, heights, executor)["out"].parts
    fetch = lambda arrays, given: arrays.fetch(given[0])  # noqa: E731
    blocks = executor.compute([block_task(executor, "get", fetch, {0: p}) for p in parts], "")
    result = np.concatenate(blocks) if node.shape else blocks[0]
    assert ArraySpec(result.shape, result.dtype.name) == node.spec
    return result


@pytest.mark.parametrize("height", [2, 64])
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_no_tall_matrix_need_be_whole(text, height, executor):
    result = in_blocks(text, executor, height, limit=TALL - 1)
    np.testing.assert_allclose(result, numpy_answer(text), rtol=1e-11, atol=1e-13, strict=True)


def random_expression(choose, depth):
    if not depth:
        return choose(list(SHAPES))
    a, b = (random_expression(choose, choose(range(depth))) for _ in "ab")
    axis = choose(["", ", axis=0", ", axis=-1"]) + choose(["", "", ", keepdims=True"])
    forms = f"({a} + {b})", f"({a} / {b})", f"({a} @ {b})", f"({a} @ {b}.T)", f"({a}).T"
    return choose([*forms, f"maximum({a}, {b})", f"sum({a}{axis})", f"mean({a}{axis})"])


def test_random_expressions_agree_with_numpy_or_are_refused_by_both(executor):
    choose, compared = python_random.Random(0).choice, 0
    for _ in range(300):
        text = random_expression(choose, 4)
        try:
            expected = numpy_answer(text)
        except (ValueError, TypeError):
            with pytest.raises(ConfigError):
                parse(text, SPECS)
            continue
        # NumPy lets a scalar have an axis.
        with contextlib.suppress(ConfigError) if "axis" in text else contextlib.nullcontext():
            result = in_blocks(text, executor, choose([4, 16]), limit=10**6)
            np.testing.assert_allclose(result, expected, rtol=1e-11, err_msg=text, strict=True)
            compared += 1
    assert compared > 75


def test_float32_stays_narrow_and_its_sums_do_not_depend_on_the_blocks(executor):
    values = {"A": np.full((70_000, 2), 0.1, np.float32), "w": np.ones(2)}
    for height in (2**13, 2**17):
        result = in_blocks("mean(A * 2.5, axis=0)", executor, height, 100, values)
        np.testing.assert_allclose(result, np.float32([0.25, 0.25]), rtol=1e-6, strict=True)
    assert in_blocks("A + w", executor, 2**17, 100, values).dtype == np.float64


def test_nan_and_infinity_are_as_in_numpy(executor):
    x = np.array([np.nan, np.inf, -1.0, 0.0, 1e308])
    values = {"x": x, "z": x[::-1].copy()}
    for text in ("maximum(x, z)", "minimum(x, z)", "log(x)", "x / 0", "x * 10", "x ** 0.3"):
        result = in_blocks(text, executor, 2, 100, values)
        np.testing.assert_allclose(result, numpy_answer(text, values), rtol=1e-13, err_msg=text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A + D", "`A` is 37 x 6 and `D` is 37 x 2, which do not broadcast"),
        ("D @ C + A", "`D` is 37 x 2 and `C` is 6 x 2, so their inner dimensions differ"),
        ("2 @ A", "a scalar is multiplied with `\\*`"),
        ("a + B", "No array is named `a`. Did you mean `A`?"),
        ("sqr(A)", "Did you mean `sqrt`?"),
        ("maximum(A)", "takes two arguments"),
        ("sum(y, axis=1)", "has no axis 1"),
        ("sum(A, dtype=1)", "should have the form"),
        ("sum(A, 0, axis=1)", "should have the form"),
        ("A +", "Cannot be read"),
        ("", "Cannot be read"),
        ("1 + 2", "Names no array"),
        ("A * (1 / 0)", "not a finite number"),
        ("A * 9 ** 9 ** 9", "not a finite number"),
        ("A * 1" + "0" * 400, "not a finite number"),
        ("A[0]", "is not allowed"),
        ("A.__class__", "is not allowed"),
        ("np.exp(A)", "is not allowed"),
        ("A ^ 2", "is not allowed"),
        ("-" * 100 + "A", "nested more than"),
        ("A + " * 1000 + "A", "Split it into steps"),
        ("A @ B.T", "would need all of `B.T`, which is 6 x 37 .*source.broadcast_limit"),
        ("A.T", "would need all of `A`"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ConfigError, match=message):
        lower(parse(text, SPECS), TALL - 1)


class CompiledOnTheHost(ArrayBackend):
    """Fuses as a GPU does, and runs the kernel's source through the host's compiler."""

    thin = 4

    def __init__(self, folder):
        self.folder, self.kernels = folder, 0

    def elementwise(self, formula, operands, dtype):
        self.kernels += 1
        stacked = np.array(np.broadcast_arrays(*operands), np.float64, order="C")
        loads = "".join(f"double x{k} = in[{k} * n + i];" for k in range(len(operands)))
        source = (
            '#include <math.h>\nextern "C" void run(double *in, double *result, long n) {'
            f"for (long i = 0; i < n; i++) {{ {loads} double &out = result[i];"
            f"{statements(formula, 'double')} }} }}"
        )
        library = self.folder / f"{self.kernels}.so"
        command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", library]
        subprocess.run(command, input=source.encode(), check=True)
        result = np.empty(stacked.shape[1:])
        ctypes.CDLL(library).run(stacked.ctypes, result.ctypes, ctypes.c_long(result.size))
        return result


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_fused_kernels_source_computes_the_same(tmp_path):
    values = {name: VALUES[name].copy() for name in "ABCD"}
    values["A"][0, 0] = values["B"][1, 1] = np.nan
    text = "D @ C.T - -1e-3 * maximum(A, B) / minimum(-B, A ** 2)"
    text += " + tanh(sqrt(abs(log(exp(A ** 1.5)))))"
    (body,) = lower(parse(text, SPECS), TALL).args
    given = values | dict.fromkeys(passes_in(body), values["C"])
    fusing = CompiledOnTheHost(tmp_path)
    result = evaluate(body, fusing, given, slice(0, N))
    np.testing.assert_allclose(result, numpy_answer(text, values), rtol=1e-13)
    assert fusing.kernels == 1


def test_an_array_larger_than_the_staging_buffers_goes_and_returns(backend):
    arrays, host = get_array_backend(backend.name), np.arange(7_000_001, dtype=np.float64)
    with arrays.working():
        assert np.array_equal(arrays.fetch(arrays.put(host) * 2), host * 2)

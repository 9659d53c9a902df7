"""The gate's checks of an array: shape, finiteness and range."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from spillflow.backend.arrays import Array, ArrayBackend
from spillflow.config.matrix import ArrayCheck
from spillflow.engine import Executor
from spillflow.matrix.blocks import BlockedArray, block_task
from spillflow.matrix.expression import format_shape
from spillflow.quality.gate import ExpectationOutcome, GateReport

_MOST_EXAMPLES = 5


class _Test(NamedTuple):
    kind: str
    bound: float = 0

    def __str__(self) -> str:
        return self.kind if self.kind == "finite" else f"{self.kind} {self.bound!r}"


class _Found(NamedTuple):
    """How many elements of a block fail a test, and the first of them."""

    failing: int
    example: str = ""


def _tests(check: ArrayCheck) -> list[_Test]:
    bounds = {"at least": check.min, "at most": check.max}
    limits = [_Test(kind, bound) for kind, bound in bounds.items() if bound is not None]
    return [_Test("finite")] * check.finite + limits


def _shape_text(shape: Sequence[int | None]) -> str:
    return " x ".join("any" if n is None else f"{n:,}" for n in shape) or "scalar"


def labels(check: ArrayCheck, of_output: bool = False) -> list[str]:
    """A name for each thing that the check asks."""
    shape = [] if check.shape is None else [_shape_text(check.shape)]
    return [f"{'output ' * of_output}{check.array} is {each}" for each in [*shape, *_tests(check)]]


def run_checks(
    checks: Sequence[ArrayCheck],
    arrays: Mapping[str, BlockedArray],
    executor: Executor,
    blocking: bool,
    of_output: bool,
) -> GateReport:
    """One pass over each array, however many checks name it."""
    tests: dict[str, list[_Test]] = {}
    for check in checks:
        tests[check.array] = list(dict.fromkeys([*tests.get(check.array, ()), *_tests(check)]))
    tasks = [
        (name, block_task(executor, "check", partial(_examine, name, own, rows), {name: part}))
        for name, own in tests.items()
        for rows, part in zip(arrays[name].spans, arrays[name].parts, strict=True)
        if own
    ]
    found: dict[tuple[str, _Test], list[_Found]] = {}
    answers = executor.compute([task for _, task in tasks], "Checking")
    for (name, _), answer in zip(tasks, answers, strict=True):
        for test, each in zip(tests[name], answer, strict=True):
            found.setdefault((name, test), []).append(each)
    report = GateReport()
    for check in checks:
        verdicts = _verdicts(check, arrays[check.array].spec.shape, found)
        names = labels(check, of_output)
        for label, (success, finding, examples) in zip(names, verdicts, strict=True):
            report.outcomes.append(
                ExpectationOutcome(
                    expectation=label,
                    success=success,
                    blocking=blocking and not success and check.severity == "critical",
                    finding=finding,
                    severity=check.severity,
                    examples=examples,
                )
            )
    return report


def _verdicts(
    check: ArrayCheck, shape: tuple[int, ...], found: Mapping[tuple[str, _Test], Sequence[_Found]]
) -> Iterator[tuple[bool, str, list[str]]]:
    if check.shape is not None:
        lengths = (wanted in (None, n) for wanted, n in zip(check.shape, shape, strict=False))
        yield len(shape) == len(check.shape) and all(lengths), f"observed {format_shape(shape)}", []
    for test in _tests(check):
        blocks = found[check.array, test]
        count = sum(each.failing for each in blocks)
        examples = [each.example for each in blocks if each.failing][:_MOST_EXAMPLES]
        first = f", first {examples[0]}" if examples else ""
        yield not count, f"{count:,} of {math.prod(shape):,} values unexpected{first}", examples


def _examine(
    name: str, tests: Sequence[_Test], rows: slice, arrays: ArrayBackend, values: dict[str, Array]
) -> list[_Found]:
    xp, block, found = arrays.xp, values[name], []
    for test in tests:
        if test.kind == "finite":
            failing = ~xp.isfinite(block)
        else:
            # The bound is rounded to the array's type, so a float32 0.1 is at most 0.1.
            failing = block < test.bound if test.kind == "at least" else block > test.bound
        # CuPy ships these three reductions. Others, such as `count_nonzero`, are slow to compile.
        flags = xp.asarray(failing).reshape(-1).view(np.uint8)
        if not flags.size or not flags.max():
            found.append(_Found(0))
            continue
        count = int(flags.astype(np.int64).sum())
        index = [int(i) for i in np.unravel_index(int(flags.argmax()), block.shape)]
        value = block[tuple(index)].item()
        place = [i + rows.start * (axis == 0) for axis, i in enumerate(index)]
        found.append(_Found(count, f"{name}{place or ''} = {block.dtype.type(value)!s}"))
    return found

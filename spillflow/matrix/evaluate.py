"""The body of a pass, on one block."""

import functools
from collections.abc import Mapping

import numpy as np

from spillflow.backend.arrays import Array, ArrayBackend, Formula
from spillflow.matrix.expression import UFUNCS, Node
from spillflow.matrix.passes import PASSES

Values = Mapping[str | Node, Array]
"""The block of each array by its name, and the result of each pass."""

_MOST_OPERANDS = 32  # a kernel's parameters have a limited size


def evaluate(body: Node, arrays: ArrayBackend, values: Values, rows: slice) -> Array:
    """A C-ordered array that shares its memory with nothing, so that spilling it frees that."""
    result = _Block(arrays, values, rows).value(body)
    fresh = body.op in UFUNCS or body.op in ("@", "sum")
    return (arrays.xp.asarray if fresh else arrays.xp.array)(result, order="C")


class _Block:
    def __init__(self, arrays: ArrayBackend, values: Values, rows: slice) -> None:
        self._arrays, self._values, self._rows = arrays, values, rows

    def value(self, node: Node) -> Array:
        if node.op == "rows":
            return self._values[node.value]
        if node.op in PASSES:
            return self._values[node]
        if node.op in UFUNCS or self._is_thin(node):
            operands: list[Array] = []
            formula = self._formula(node, operands)
            return self._arrays.elementwise(formula, operands, np.dtype(node.spec.dtype))
        first = self.value(node.args[0])
        if node.op == "T":
            return first.T
        if node.op == "cut":
            return first[:, self._rows] if node.value else first[self._rows]
        if node.op == "@":
            return first @ self.value(node.args[1])
        return self._arrays.total(first, *node.value).astype(node.spec.dtype, copy=False)

    def _is_thin(self, node: Node) -> bool:
        matrices = node.op == "@" and all(len(each.shape) == 2 for each in node.args)
        return matrices and 0 < node.args[1].shape[0] <= self._arrays.thin

    def _formula(self, node: Node, operands: list[Array]) -> Formula:
        """Takes in as much of the expression as one kernel can compute."""
        if node.op != "@":
            return Formula(node.op, tuple(self._argument(each, operands) for each in node.args))
        left, right = map(self.value, node.args)
        terms = []
        for k in range(len(right)):
            terms.append(Formula("multiply", (len(operands), len(operands) + 1)))
            operands += [left[:, k : k + 1], right[k : k + 1]]
        return functools.reduce(lambda *both: Formula("add", both), terms)

    def _argument(self, node: Node, operands: list[Array]) -> Formula | int | float:
        if node.op == "number":
            return float(node.value)
        if (node.op in UFUNCS or self._is_thin(node)) and len(operands) < _MOST_OPERANDS:
            return self._formula(node, operands)
        operands.append(self.value(node))
        return len(operands) - 1

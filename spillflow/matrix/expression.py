"""The grammar of matrix expressions, and the shape and type of each part.

Python's parser reads the text. Nothing in it is run: only the forms below are taken.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spillflow.core.errors import ConfigError, suggest

UNKNOWN = -1
"""The number of rows of a text table, until the workers have counted them."""

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
}
_FUNCTIONS = {"abs": 1, "exp": 1, "log": 1, "sqrt": 1, "tanh": 1, "minimum": 2, "maximum": 2}
_REDUCTIONS = ("sum", "mean")
UFUNCS = frozenset([*_OPERATORS.values(), *_FUNCTIONS, "negative"])
_MOST_CHARACTERS = 2000
_MOST_LEVELS = 64


class ArraySpec(NamedTuple):
    """An array's shape and type."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def rows(self) -> int:
        """The length of the first dimension. A scalar is one row."""
        return self.shape[0] if self.shape else 1

    @property
    def nbytes(self) -> int:
        """The size of the values."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        return f"{format_shape(self.shape)} {self.dtype}"


def format_shape(shape: tuple[int, ...]) -> str:
    """A shape for a message."""
    return " x ".join("?" if n == UNKNOWN else f"{n:,}" for n in shape) or "scalar"


@dataclass(frozen=True)
class Node:
    """A part of an expression.

    `op` is one of `UFUNCS`, `T`, `@`, `sum`, whose `value` is its axis and whether to keep that,
    `name` or `number`. The module `passes` adds more.
    """

    op: str
    args: tuple[Node, ...]
    spec: ArraySpec
    value: Any = None
    text: str = field(default="", compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole result."""
        return self.spec.shape

    def walk(self) -> Iterator[Node]:
        """This node and all below it."""
        yield self
        for each in self.args:
            yield from each.walk()

    def reads(self, name: str) -> bool:
        """Whether the result depends on that array."""
        return any(each.value == name for each in self.walk())


def parse(text: str, arrays: Mapping[str, ArraySpec]) -> Node:
    """Raises `ConfigError` for anything outside the grammar, and for shapes that do not fit."""
    if len(text) > _MOST_CHARACTERS:
        raise ConfigError(f"Has more than {_MOST_CHARACTERS:,} characters. Split it into steps.")
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval")
    except (SyntaxError, ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot be read: {getattr(error, 'msg', error)}.") from None
    if _levels(tree.body) > _MOST_LEVELS:
        raise ConfigError(f"Is nested more than {_MOST_LEVELS} deep. Split it into steps.")
    node = _build(tree.body, arrays)
    if node.op == "number":
        raise ConfigError("Names no array. A source with `shape` and `fill` gives a constant one.")
    return node


def _levels(tree: ast.AST) -> int:
    level, count = [tree], 0
    while level:
        level, count = [each for part in level for each in ast.iter_child_nodes(part)], count + 1
    return count


def _build(tree: ast.expr, arrays: Mapping[str, ArraySpec]) -> Node:
    text = ast.unparse(tree)
    match tree:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return _number(number, text)
        case ast.Name(id=name):
            if name not in arrays:
                raise ConfigError(f"No array is named `{name}`. {suggest(name, arrays)}")
            return Node("name", (), arrays[name], name, text)
        case ast.Attribute(value=inner, attr="T"):
            node = _build(inner, arrays)
            flipped = ArraySpec(node.shape[::-1], node.spec.dtype)
            return Node("T", (node,), flipped, text=text) if len(node.shape) == 2 else node
        case ast.UnaryOp(op=ast.UAdd(), operand=inner):
            return _build(inner, arrays)
        case ast.UnaryOp(op=ast.USub(), operand=inner):
            return _elementwise("negative", (_build(inner, arrays),), text)
        case ast.BinOp(left=left, op=ast.MatMult(), right=right):
            return _product(_build(left, arrays), _build(right, arrays), text)
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            both = _build(left, arrays), _build(right, arrays)
            return _elementwise(_OPERATORS[type(operator)], both, text)
        case ast.Call(func=ast.Name(id=name)):
            return _call(name, tree, arrays, text)
    raise ConfigError(
        f"`{text}` is not allowed. An expression has arrays, numbers, + - * / ** @, `.T`, and the "
        f"functions {', '.join([*_FUNCTIONS, *_REDUCTIONS])}."
    )


def _number(number: float, text: str) -> Node:
    if not abs(number) <= float(np.finfo(float).max):
        raise ConfigError(f"`{text}` is not a finite number.")
    return Node("number", (), ArraySpec((), "float32"), float(number), text)


def _dtype(args: tuple[Node, ...]) -> str:
    return "float64" if any(each.spec.dtype == "float64" for each in args) else "float32"


def _mismatch(text: str, args: tuple[Node, ...], why: str) -> ConfigError:
    shapes = " and ".join(f"`{each.text}` is {format_shape(each.shape)}" for each in args)
    return ConfigError(f"In `{text}`, {shapes}, {why}.")


def _elementwise(ufunc: str, args: tuple[Node, ...], text: str) -> Node:
    if all(each.op == "number" for each in args):
        with np.errstate(all="ignore"):
            return _number(float(getattr(np, ufunc)(*(each.value for each in args))), text)
    shape = []
    for back in range(max(len(each.shape) for each in args), 0, -1):
        lengths = {each.shape[-back] for each in args if len(each.shape) >= back} - {1}
        if len(lengths - {UNKNOWN}) > 1:
            raise _mismatch(text, args, "which do not broadcast together")
        shape.append(max(lengths, default=1))
    return Node(ufunc, args, ArraySpec(tuple(shape), _dtype(args)), text=text)


def _product(left: Node, right: Node, text: str) -> Node:
    args = left, right
    if not left.shape or not right.shape:
        raise _mismatch(text, args, "but a scalar is multiplied with `*`")
    if len({left.shape[-1], right.shape[0]} - {UNKNOWN}) > 1:
        raise _mismatch(text, args, "so their inner dimensions differ")
    return Node("@", args, ArraySpec(left.shape[:-1] + right.shape[1:], _dtype(args)), text=text)


def _call(name: str, call: ast.Call, arrays: Mapping[str, ArraySpec], text: str) -> Node:
    if name in _REDUCTIONS:
        return _reduction(name, call, arrays, text)
    if name not in _FUNCTIONS:
        known = [*_FUNCTIONS, *_REDUCTIONS]
        raise ConfigError(f"No function is named `{name}`. {suggest(name, known)}")
    if call.keywords or len(call.args) != _FUNCTIONS[name]:
        wanted = "one argument" if _FUNCTIONS[name] == 1 else "two arguments"
        raise ConfigError(f"In `{text}`, `{name}` takes {wanted}.")
    return _elementwise(name, tuple(_build(each, arrays) for each in call.args), text)


def _reduction(name: str, call: ast.Call, arrays: Mapping[str, ArraySpec], text: str) -> Node:
    usage = ConfigError(f"`{text}` should have the form `{name}(A, axis=0, keepdims=True)`.")
    given = [("axis", each) for each in call.args[1:]] + [(k.arg, k.value) for k in call.keywords]
    try:
        options = {key: ast.literal_eval(value) for key, value in given}
    except (ValueError, TypeError):
        raise usage from None
    repeated = len(options) < len(given)
    axis, keep = options.pop("axis", None), options.pop("keepdims", False)
    if not call.args or repeated or options or type(axis) not in (int, type(None)):
        raise usage
    if not isinstance(keep, bool):
        raise usage
    node = _build(call.args[0], arrays)
    if axis is not None and not -len(node.shape) <= axis < len(node.shape):
        raise _mismatch(text, (node,), f"which has no axis {axis}")
    if not node.shape:
        return node
    axis = None if axis is None or len(node.shape) == 1 else axis % 2
    summed = [axis in (None, i) for i in range(len(node.shape))]
    pairs = list(zip(node.shape, summed, strict=True))
    shape = tuple(1 if gone else n for n, gone in pairs if keep or not gone)
    total = Node("sum", (node,), ArraySpec(shape, node.spec.dtype), (axis, keep), text)
    count = math.prod(n for n, gone in pairs if gone)
    return total if name == "sum" else _elementwise("divide", (total, _number(count, "")), text)

"""Rewriting an expression as passes over blocks, so that no large array is ever whole.

A pass evaluates its one argument, the body, for each block of `value` rows. A `stack` puts the
results end to end, and a `total` adds them up. Within a body, `rows` is that block of the named
array, another pass stands for its whole result, and `cut` is that block of a whole result along
the axis `value`.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

from dask.utils import format_bytes

from spillflow.core.errors import ConfigError
from spillflow.matrix.expression import UFUNCS, Node, format_shape

PASSES = ("stack", "total")


def lower(node: Node, limit: int) -> Node:
    """The `stack` whose blocks are the result's. Only arrays up to `limit` bytes may be whole."""
    lowering = _Lowering(limit)
    body = lowering.sliced(node, 0) if node.shape else lowering.whole(node)
    if isinstance(body, _TooLarge):
        needed = body.node
        raise ConfigError(
            f"Every worker would need all of `{needed.text}`, which is "
            f"{format_shape(needed.shape)} ({format_bytes(needed.spec.nbytes)}). Large arrays are "
            "split by rows: write the expression so that it needs only some rows of each at a "
            f"time, or raise `source.broadcast_limit` from {format_bytes(limit)}."
        )
    return Node("stack", (body,), node.spec, node.spec.rows, node.text)


def own_nodes(body: Node) -> Iterator[Node]:
    """What a task sees of a body: the passes in it, but not what is inside those."""
    yield body
    for each in () if body.op in PASSES else body.args:
        yield from own_nodes(each)


def passes_in(node: Node) -> list[Node]:
    """Each pass once, outermost first."""
    return list(dict.fromkeys(each for each in node.walk() if each.op in PASSES))


def row_inputs(each: Node) -> dict[str, Node]:
    """The arrays whose blocks a pass reads itself."""
    return {node.value: node for node in own_nodes(each.args[0]) if node.op == "rows"}


def bytes_per_row(each: Node) -> int:
    """About what a task of this pass holds for each row: its inputs, and its largest result."""
    sizes = (node.spec.nbytes for node in own_nodes(each.args[0]) if node.op not in PASSES)
    held = sum(node.spec.nbytes for node in row_inputs(each).values()) + max(sizes, default=0)
    return int(held // max(1, each.value))


@dataclasses.dataclass(frozen=True)
class _TooLarge:
    node: Node


_Lowered = Node | _TooLarge


def _over(node: Node, *args: _Lowered) -> _Lowered:
    """`node` with these arguments, unless one of them cannot be had."""
    nodes = tuple(each for each in args if isinstance(each, Node))
    failures = (each for each in args if isinstance(each, _TooLarge))
    return next(failures, None) or dataclasses.replace(node, args=nodes)


def _first_possible(ways: Sequence[tuple[int, Callable[[], _Lowered]]]) -> _Lowered:
    """Each way comes with the length that it splits, and the longest is tried first."""
    failures = []
    for _, way in sorted(ways, key=lambda each: -each[0]):
        if isinstance(lowered := way(), Node):
            return lowered
        failures.append(lowered)
    return failures[0]


def _summed_axes(node: Node) -> list[int]:
    """The axes of its first argument that a product or a sum adds over."""
    axes = range(len(node.args[0].shape))
    if node.op == "@":
        return [axes[-1]]
    return [axis for axis in axes if node.value[0] in (None, axis)]


def _summed_length(node: Node) -> int:
    return max(node.args[0].shape[axis] for axis in _summed_axes(node))


class _Lowering:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.sliced = functools.cache(self._sliced)
        self.whole = functools.cache(self._whole)

    def _sliced(self, node: Node, axis: int) -> _Lowered:
        """What gives one block of `node` along that axis."""
        if node.op == "name":
            return dataclasses.replace(node, op="rows") if axis == 0 else self._cut(node, axis)
        if node.op == "T":
            return _over(node, self.sliced(node.args[0], 1 - axis))
        if node.op in UFUNCS:
            return _over(node, *(self._broadcast(each, node, axis) for each in node.args))
        ways = [(_summed_length(node), lambda: self._cut(node, axis))]
        return _first_possible([*self._unsummed(node, axis), *ways])

    def _broadcast(self, part: Node, node: Node, axis: int) -> _Lowered:
        own = axis - len(node.shape) + len(part.shape)
        spans = own >= 0 and part.shape[own] == node.shape[axis]
        return self.sliced(part, own) if spans else self.whole(part)

    def _cut(self, node: Node, axis: int) -> _Lowered:
        return _over(Node("cut", (), node.spec, axis), self.whole(node))

    def _unsummed(self, node: Node, axis: int) -> list[tuple[int, Callable[[], _Lowered]]]:
        """The way, if any, to get a block of a product or sum from blocks of an argument."""
        first, last = node.args[0], node.args[-1]

        def way() -> _Lowered:
            if node.op == "sum":
                return _over(node, self.sliced(first, 1 - node.value[0]))
            if axis == 0 and len(first.shape) == 2:
                return _over(node, self.sliced(first, 0), self.whole(last))
            return _over(node, self.whole(first), self.sliced(last, 1))

        kept = node.op == "@" or node.value not in ((None, False), (None, True), (axis, True))
        return [(node.shape[axis], way)] if node.shape and kept else []

    def _whole(self, node: Node) -> _Lowered:
        """What gives all of `node` to each task."""
        if node.op == "number":
            return node
        if node.shape and node.spec.nbytes > self._limit:
            return _TooLarge(node)
        if node.op == "T":
            return _over(node, self.whole(node.args[0]))
        stack = Node("stack", (), node.spec, node.spec.rows)
        if node.op == "name":
            return _over(stack, dataclasses.replace(node, op="rows"))
        if node.op in UFUNCS:
            once = Node("total", (), node.spec, 1)
            return _over(once, _over(node, *map(self.whole, node.args)))
        ways: list[tuple[int, Callable[[], _Lowered]]] = [
            (node.args[0].shape[axis], functools.partial(self._total, node, axis))
            for axis in _summed_axes(node)
        ]
        for length, way in self._unsummed(node, 0):
            ways.append((length, functools.partial(lambda body: _over(stack, body()), way)))
        return _first_possible(ways)

    def _total(self, node: Node, axis: int) -> _Lowered:
        first, *others = node.args
        body = _over(node, self.sliced(first, axis), *(self.sliced(each, 0) for each in others))
        return _over(Node("total", (), node.spec, first.shape[axis]), body)

"""What can be told of an SQL condition without its rows."""

import functools
import math
from collections.abc import Iterable, Iterator

from sqlglot import exp

from spillflow.expr.evaluator import Node

_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE)
# The customary guesses of a planner that has no statistics.
_SHARES: dict[type, float] = {
    **dict.fromkeys((exp.EQ, exp.NullSafeEQ, exp.Is), 0.1),
    **dict.fromkeys((exp.NEQ, exp.NullSafeNEQ), 0.9),
    **dict.fromkeys((exp.Like, exp.ILike, exp.RegexpLike, exp.Contains, exp.StartsWith), 0.15),
    exp.Between: 0.25,
}
_NEVER_FAILING = (
    *_SHARES,
    *_ORDERINGS,
    *(exp.Column, exp.Identifier, exp.Paren, exp.And, exp.Or, exp.Not, exp.In, exp.Coalesce),
    *(exp.TryCast, exp.Substring, exp.Upper, exp.Lower, exp.Length, exp.Trim, exp.EndsWith),
    *(exp.Year, exp.Month, exp.Day, exp.Extract),
)


def conjuncts(tree: Node) -> Iterator[Node]:
    """The parts that AND joins, in order."""
    return _operands(tree, exp.And)


def disjuncts(tree: Node) -> Iterator[Node]:
    """The parts that OR joins, in order."""
    return _operands(tree, exp.Or)


def _operands(tree: Node, connective: type[exp.Connector]) -> Iterator[Node]:
    pending = [tree]
    while pending:
        node = without_parentheses(pending.pop())
        if isinstance(node, connective):
            pending += [node.expression, node.this]
        else:
            yield node


def without_parentheses(node: Node) -> Node:
    """What any parentheses around the node enclose."""
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def all_of(parts: Iterable[Node]) -> Node:
    """The AND of copies of one or more conditions."""
    return _connected(parts, exp.And)


def any_of(parts: Iterable[Node]) -> Node:
    """The OR of copies of one or more conditions."""
    return _connected(parts, exp.Or)


def _connected(parts: Iterable[Node], connective: type[exp.Connector]) -> Node:
    copies = [part.copy() for part in parts]
    if len(copies) > 1:
        copies = [exp.Paren(this=c) if isinstance(c, exp.Connector) else c for c in copies]
    return functools.reduce(lambda one, other: connective(this=one, expression=other), copies)


def selectivity(tree: Node) -> float:
    """A guess at the share of the rows that meet the condition."""
    node = without_parentheses(tree)
    if isinstance(node, exp.And):
        return math.prod(map(selectivity, conjuncts(node)))
    if isinstance(node, exp.Or):
        return 1 - math.prod(1 - selectivity(each) for each in disjuncts(node))
    if isinstance(node, exp.Not):
        return 1 - selectivity(node.this)
    if isinstance(node, exp.In):
        return min(0.5, _SHARES[exp.EQ] * len(node.expressions))
    share = _SHARES.get(type(node), 0.5)
    return 1 - share if node.args.get("negate") else share


def cannot_fail(tree: Node) -> bool:
    """Whether no row can make it raise, as a cast or an overflow can."""
    return all(
        isinstance(node, _NEVER_FAILING) or not node.find(exp.Column)
        for node in tree.walk(prune=lambda node: not isinstance(node, _NEVER_FAILING))
    )


def parts_of_row(node: Node) -> list[Node]:
    """Those of `(a, b)`, or else the node alone."""
    if not isinstance(node, exp.Tuple):
        return [node]
    return [part for each in node.expressions for part in parts_of_row(each)]


def order_terms(key: Node, descending: bool) -> list[Node]:
    """The terms that sort by a key. Within a row such as `(a, b)`, null is highest."""
    nulls_first = descending and isinstance(key, exp.Tuple)
    return [
        exp.Ordered(this=part.copy(), desc=descending, nulls_first=nulls_first)
        for part in parts_of_row(key)
    ]

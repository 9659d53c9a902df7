"""The comparisons that a filter's condition implies, which a source can skip data by."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from sqlglot import exp

from spillflow.backend.column import Comparison
from spillflow.expr import Expression
from spillflow.expr.evaluator import Node, resolve
from spillflow.ops.conditions import conjuncts
from spillflow.sources import Predicate

# Each comparison, and the same with its sides exchanged.
_COMPARISONS: dict[type, tuple[Comparison, Comparison]] = {
    exp.EQ: ("==", "=="),
    exp.NEQ: ("!=", "!="),
    exp.LT: ("<", ">"),
    exp.LTE: ("<=", ">="),
    exp.GT: (">", "<"),
    exp.GTE: (">=", "<="),
}


def implied_by(condition: Expression, schema: pa.Schema) -> list[Predicate]:
    """Comparisons of a column with a literal that hold wherever the condition is true."""
    return [each for part in conjuncts(condition.tree) for each in _predicates(part, schema)]


def _predicates(part: Node, schema: pa.Schema) -> Iterator[Predicate]:
    for column, op, literal in _comparisons(part):
        name = resolve(column, schema.names)
        if (value := _value(literal, schema.field(name).type)) is not None:
            yield Predicate(name, op, value)


def _comparisons(node: Node) -> Iterator[tuple[Node, Comparison, Node]]:
    if type(node) in _COMPARISONS:
        sides = (node.this, node.expression), (node.expression, node.this)
        for (left, right), op in zip(sides, _COMPARISONS[type(node)], strict=True):
            if isinstance(left, exp.Column):
                yield left, op, right
    elif isinstance(node.this, exp.Column):
        if isinstance(node, exp.Between) and not node.args.get("symmetric"):
            yield node.this, ">=", node.args["low"]
            yield node.this, "<=", node.args["high"]
        elif isinstance(node, exp.In) and (ends := _ends(node.expressions)):
            yield node.this, ">=", ends[0]
            yield node.this, "<=", ends[1]


def _ends(literals: Sequence[Node]) -> tuple[Node, Node] | None:
    """The lowest and highest of a list of integers."""
    if not literals or not all(literal.is_int for literal in literals):
        return None
    ordered = sorted(literals, key=lambda literal: int(literal.to_py()))
    return ordered[0], ordered[-1]


def _value(literal: Node, kind: pa.DataType) -> Any:
    """The literal, if SQL compares it with such a column in the column's own type."""
    if isinstance(literal, exp.Cast) and literal.to.is_type("date") and pa.types.is_date(kind):
        literal = literal.this
    if literal.is_string:
        dated = pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and kind.tz is None)
        return literal.this if dated or pa.types.is_string(kind) else None
    if literal.is_number and kind == pa.float64():
        return float(literal.to_py())
    if literal.is_int and pa.types.is_integer(kind):
        return int(literal.to_py())
    return literal.this if isinstance(literal, exp.Boolean) and pa.types.is_boolean(kind) else None

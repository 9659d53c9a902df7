"""A `join` step whose order nothing needs becomes a filter and a join that can be moved."""

import pyarrow as pa
from sqlglot import exp

from spillflow.ops.join import Join
from spillflow.plan.algebra import filtered, joined
from spillflow.plan.nodes import Alias, ColumnRef, Node, Relational, content_id, transform
from spillflow.plan.terms import bound, column


def split_joins(root: Node) -> Node:
    """The plan with such steps in the form that a query's joins have."""
    return transform(root, _split)


def _split(node: Node, inputs: tuple[Node, ...]) -> Node:
    if not (isinstance(node, Relational) and isinstance(step := node.operator, Join)):
        return node.on(*inputs)
    own, source = {ref.column.name: ref for ref in node.reads}, node.sides[step.source]
    pairs = [(own[a], source[b]) for a, b in zip(step.on, step.right_keys, strict=True)]
    how = step.how
    if node.ordered or node.one_to_one or step.broadcast_limit or how in ("right", "full", "asof"):
        return node.on(*inputs)
    if not all(_compare_alike(a.column.type, b.column.type) for a, b in pairs):
        return node.on(*inputs)
    where = [bound(step.expression, list(source.values()))] if step.expression else []
    keys = {ColumnRef(b.column, content_id(node.id, "key", i)): b for i, (_, b) in enumerate(pairs)}
    behind = step.joined_columns(node.side_schemas[step.source])
    added = {ref: source[behind[ref.column.name]] for ref in node.adds}
    right = Alias((filtered(inputs[1], node.step, where),), node.id, keys | added)
    terms = [
        exp.EQ(this=column(left), expression=column(key))
        for (left, _), key in zip(pairs, keys, strict=True)
    ]
    return joined(inputs[0], right, node.step, how, terms, ordered=False)


def _compare_alike(one: pa.DataType, other: pa.DataType) -> bool:
    """SQL's `=` rounds an integer to meet a float, and the step does not."""
    return bool(one == other or not (pa.types.is_floating(one) or pa.types.is_floating(other)))

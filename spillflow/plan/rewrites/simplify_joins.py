"""Joins that come to less than they say: none at all, or an anti-join."""

from sqlglot import exp

from spillflow.ops.aggregate import Aggregate
from spillflow.ops.algebra import ConditionJoin
from spillflow.ops.conditions import without_parentheses
from spillflow.plan.algebra import condition_of, filtered, rejoined
from spillflow.plan.nodes import (
    Alias,
    Apply,
    Node,
    Relational,
    Shared,
    Values,
    by_id,
    transform,
    walk,
)
from spillflow.plan.rewrites.prune_columns import prune_columns
from spillflow.plan.terms import Term, ref_of, refs_in


def simplify_joins(root: Node) -> Node:
    """Comes after `push_filters`, which leaves a test for null just above its left join."""
    root = transform(root, _without_unit_joins)
    if not any(map(_tests_for_no_match, walk(root))):
        return root
    return transform(prune_columns(root), _as_anti_join)


def _plain_join(node: Node, *kinds: str) -> bool:
    operator = node.operator if isinstance(node, Relational) else None
    return isinstance(operator, ConditionJoin) and operator.how in kinds and not operator.as_of


def _without_unit_joins(node: Node, inputs: tuple[Node, ...]) -> Node:
    """A scalar subquery that reads no outer column is joined to one row without columns."""
    node = node.on(*inputs)
    if isinstance(node, Relational) and _plain_join(node, "inner", "left"):
        left, right = inputs
        if _is_unit(right) and not condition_of(node):
            return left
        if _is_unit(left) and _has_one_row(right) and not condition_of(node):
            return right
    return node


def _is_unit(node: Node) -> bool:
    return isinstance(node, Values) and _has_one_row(node) and not node.refs


def _has_one_row(node: Node) -> bool:
    while isinstance(node, Alias | Apply | Shared):
        node = node.input
    if isinstance(node, Relational) and isinstance(node.operator, Aggregate):
        return not node.operator.by and node.operator.grouping_sets is None
    return isinstance(node, Values) and node.table.num_rows == 1


def _tests_for_no_match(node: Node) -> list[Term]:
    """The conjuncts of a filter over a left join that are true of just the rows without a match."""
    if not isinstance(node, Relational) or node.predicate is None:
        return []
    join = node.input
    if not (isinstance(join, Relational) and _plain_join(join, "left")):
        return []
    assert isinstance(join.operator, ConditionJoin)
    equalities = (each for each in condition_of(join) if isinstance(each, exp.EQ))
    sides = (ref_of(side) for each in equalities for side in (each.this, each.expression))
    keys = by_id(filter(None, sides)).keys() & by_id(join.inputs[1].columns)
    tests = [term for term in condition_of(node) if _null_tested(term) in keys]
    return [] if join.operator.too_many else tests


def _null_tested(term: Term) -> str | None:
    is_test = isinstance(term, exp.Is) and isinstance(term.expression, exp.Null)
    ref = ref_of(without_parentheses(term.this)) if is_test else None
    return ref.id if ref and not term.args.get("negate") else None


def _as_anti_join(node: Node, inputs: tuple[Node, ...]) -> Node:
    """Only if nothing else reads the right table's columns, which would all be null."""
    node = node.on(*inputs)
    if not (tests := _tests_for_no_match(node)):
        return node
    join = node.input
    assert isinstance(node, Relational)
    assert isinstance(join, Relational)
    left, right = join.inputs
    others = [term for term in condition_of(node) if term not in tests]
    if by_id(right.columns).keys() & {*refs_in(*others), *by_id(node.columns)}:
        return node
    return filtered(rejoined(join, left, right, condition_of(join), "anti"), node.step, others)

"""Making relational nodes from terms, for the SQL front end and for the rewrites."""

from collections.abc import Mapping, Sequence

from spillflow.ops.algebra import RIGHT, ConditionJoin
from spillflow.ops.base import TableOperator
from spillflow.ops.conditions import all_of, conjuncts
from spillflow.ops.joins.matching import How
from spillflow.ops.rows import Filter
from spillflow.plan.nodes import ColumnRef, Node, Relational, Scope, by_id, content_id
from spillflow.plan.terms import Names, Term, bound, refs_in


def relational(
    inputs: Sequence[Node],
    step: int,
    operator: TableOperator,
    reads: Sequence[ColumnRef] = (),
    adds: Sequence[ColumnRef] = (),
    sides: Mapping[str, Scope] | None = None,
    ordered: bool = True,
    expected_rows: float | None = None,
) -> Relational:
    """A node for an operator whose options use the names that these columns have."""
    further = [ref for scope in (sides or {}).values() for ref in scope.values()]
    ids = [[ref.id for ref in refs] for refs in (reads, adds, further)]
    return Relational(
        tuple(inputs),
        content_id(operator.op, operator.options(), ids),
        step,
        operator,
        [ref.column.name for ref in reads],
        tuple(reads),
        tuple(adds),
        None if operator.carries_columns else (),
        frozenset(ref.column.name for ref in adds),
        sides or {},
        ordered=ordered,
        expected_rows=expected_rows,
    )


def filtered(node: Node, step: int, terms: Sequence[Term]) -> Node:
    """The rows that meet all the terms."""
    if not terms:
        return node
    names = Names()
    operator = Filter(where=names.spell(all_of(terms)))
    return relational([node], step, operator, list(names.refs.values()))


def joined(
    left: Node,
    right: Node,
    step: int,
    how: How,
    terms: Sequence[Term] = (),
    *,
    as_of: bool = False,
    mark: ColumnRef | None = None,
    too_many: str | None = None,
    ordered: bool = True,
    expected_rows: float | None = None,
) -> Relational:
    """A `ConditionJoin` on all the terms. The right table's columns keep their ids."""
    names, offered = Names(), by_id(right.columns)
    reads = [names.of(ref) for ref in refs_in(*terms).values() if ref.id not in offered]
    scope = {ref.column.name: ref for ref in map(names.of, offered.values())}
    adds = [names.of(mark)] if mark else [] if how in ("semi", "anti") else [*scope.values()]
    operator = ConditionJoin(
        how=how,
        condition=names.spell(all_of(terms)) if terms else None,
        as_of=as_of,
        mark=adds[0].column.name if mark else None,
        too_many=too_many,
    )
    sides = {RIGHT: scope}
    return relational([left, right], step, operator, reads, adds, sides, ordered, expected_rows)


def rejoined(
    join: Relational, left: Node, right: Node, terms: Sequence[Term], how: How | None = None
) -> Relational:
    """A `ConditionJoin` like that one, of other tables or on other terms."""
    operator = join.operator
    assert isinstance(operator, ConditionJoin)
    return joined(
        left,
        right,
        join.step,
        how or operator.how,
        terms,
        as_of=operator.as_of,
        mark=join.adds[0] if operator.mark else None,
        too_many=operator.too_many,
        ordered=join.ordered,
        expected_rows=join.expected_rows,
    )


def condition_of(node: Relational) -> list[Term]:
    """The conjuncts of a filter's or a `ConditionJoin`'s condition."""
    if (condition := node.operator.expression) is None:
        return []
    refs = [*node.reads, *node.sides.get(RIGHT, {}).values()]
    return list(conjuncts(bound(condition, refs)))

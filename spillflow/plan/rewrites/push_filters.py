"""Filter pushdown: each conjunct of a filter runs before the work that it does not need.

None passes a gate, or a node that is read twice, as are the rows that something is fitted on. One
that could fail on some row passes no earlier step that may have dropped that row.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from sqlglot import exp

from spillflow.ops.aggregate import Aggregate
from spillflow.ops.algebra import RIGHT, ConditionJoin, UnionAll
from spillflow.ops.conditions import cannot_fail, without_parentheses
from spillflow.ops.joins.matching import How
from spillflow.ops.sort import Sort
from spillflow.plan.algebra import condition_of, filtered, rejoined
from spillflow.plan.nodes import (
    Alias,
    Apply,
    ColumnRef,
    Node,
    Relational,
    Shared,
    reader_counts,
    walk,
)
from spillflow.plan.terms import Term, ref_of, refs_in, substituted

_NULL_REJECTING = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Like, exp.ILike)


@dataclass(frozen=True, eq=False)
class _Conjunct:
    """`siblings` counts the conjuncts of `origin`, as long as this one is as it was there."""

    term: Term
    ids: frozenset[str]
    is_safe: bool
    origin: Relational
    siblings: int

    @classmethod
    def all_of(cls, node: Relational) -> list[Self]:
        terms = condition_of(node)
        count = len(terms) if node.predicate else 0
        return [cls(t, frozenset(refs_in(t)), cannot_fail(t), node, count) for t in terms]

    def over(self, refs: Mapping[str, ColumnRef]) -> Self:
        term = substituted(self.term, refs)
        return dataclasses.replace(self, term=term, ids=frozenset(refs_in(term)), siblings=0)

    def may_see_rows_dropped_by(self, step: int) -> bool:
        return self.is_safe or self.origin.step == step


_Moved = Mapping[int, _Conjunct]
"""A conjunct as each of a node's inputs takes it, by their positions. Empty if it stays."""

_CONDITION = -1
"""The position that stands for a join's own condition."""


def push_filters(root: Node) -> Node:
    """The plan with its filters as early as they can be."""
    readers, nodes = reader_counts(root), walk(root)
    edges: dict[tuple[Node, int], list[_Conjunct]] = defaultdict(list)
    edge_above: dict[Node, tuple[Node, int]] = {}
    joins: dict[Node, How] = {}
    for node in reversed(nodes):
        arriving = edges.pop(edge_above[node], []) if readers[node] == 1 else []
        edge_above.update((each, (node, i)) for i, each in enumerate(node.inputs))
        if isinstance(node, Relational) and node.predicate is not None:
            edges[node, 0] = [*_Conjunct.all_of(node), *arriving]
            continue
        if isinstance(node, Relational) and isinstance(node.operator, ConditionJoin):
            joins[node] = how = _narrowest_kind(node, node.operator, arriving)
            for each in _Conjunct.all_of(node):
                edges[node, _place_of_own(node, how, each)].append(each)
        move = _rule(node, joins.get(node)) if arriving else None
        stayed_steps: set[int] = set()
        for each in arriving:
            may_overtake = all(map(each.may_see_rows_dropped_by, stayed_steps))
            moved = move(each) if move and may_overtake else {}
            for position, taken in moved.items():
                edges[node, position].append(taken)
            if not moved:
                edges[edge_above[node]].append(each)
                stayed_steps.add(each.origin.step)

    new: dict[Node, Node] = {}
    for node in nodes:
        inputs = [_with_filters(new[each], edges[node, i]) for i, each in enumerate(node.inputs)]
        if isinstance(node, Relational) and node.predicate is not None:
            new[node] = inputs[0]
        elif isinstance(node, Relational) and node in joins:
            terms = [each.term for each in edges[node, _CONDITION]]
            new[node] = rejoined(node, inputs[0], inputs[1], terms, joins[node])
        else:
            new[node] = node.on(*inputs)
    return new[root]


def _with_filters(node: Node, conjuncts: Sequence[_Conjunct]) -> Node:
    """Within a step, those that cannot fail come first: they may be there to guard the others."""
    for step, group in itertools.groupby(conjuncts, lambda each: each.origin.step):
        own = list(group)
        for is_safe in (True, False):
            chosen = [each for each in own if each.is_safe is is_safe]
            if chosen and all(
                e.origin is chosen[0].origin and e.siblings == len(chosen) for e in chosen
            ):
                node = dataclasses.replace(chosen[0].origin, inputs=(node,), carried=None)
            else:
                node = filtered(node, step, [each.term for each in chosen])
    return node


def _rule(node: Node, how: How | None) -> Callable[[_Conjunct], _Moved] | None:
    """What becomes of a conjunct that reaches the node."""
    made = {ref.id for ref in node.added}
    if isinstance(node, Apply | Shared):
        return lambda each: {0: each} if made.isdisjoint(each.ids) else {}
    if isinstance(node, Alias):
        behind = {ref.id: source for ref, source in node.sources.items()}
        return lambda each: {0: each.over(behind)}
    if not isinstance(node, Relational):
        return None
    operator, step = node.operator, node.step
    if how is not None:
        return lambda each: _through_join(node, how, each)
    if isinstance(operator, UnionAll):
        scopes = [{ref.column.name: ref for ref in node.reads}, *node.sides.values()]
        return lambda each: _into_each(node, scopes, each)
    if isinstance(operator, Aggregate) and operator.by and operator.grouping_sets is None:
        keys = {ref.column.name: ref for ref in node.reads if ref.column.name in operator.by}
        return lambda each: _into_each(node, [keys], each)
    drops_rows = not operator.keeps_rows and not isinstance(operator, Sort)
    if isinstance(operator, Sort):
        passes = operator.limit is None
    else:
        passes = operator.relation in ("join", "unnest") and not operator.reads_other_rows

    def through(each: _Conjunct) -> _Moved:
        allowed = each.may_see_rows_dropped_by(step) or not drops_rows
        return {0: each} if allowed and made.isdisjoint(each.ids) else {}

    return through if passes else None


def _into_each(
    node: Relational, scopes: Sequence[Mapping[str, ColumnRef]], each: _Conjunct
) -> _Moved:
    """For a node whose columns are those of the same names and types in each of its inputs."""
    wanted = [ref for ref in node.adds if ref.id in each.ids]
    for scope, ref in itertools.product(scopes, wanted):
        name = ref.column.name
        if name not in scope or scope[name].column.type != ref.column.type:
            return {}
    return {
        position: each.over({ref.id: scope[ref.column.name] for ref in wanted})
        for position, scope in enumerate(scopes)
    }


def _right_ids(join: Relational) -> set[str]:
    return {ref.id for ref in (*join.sides[RIGHT].values(), *join.adds)}


def _through_join(join: Relational, how: How, each: _Conjunct) -> _Moved:
    operator = join.operator
    assert isinstance(operator, ConditionJoin)
    right = _right_ids(join)
    is_safe = each.may_see_rows_dropped_by(join.step)
    if right.isdisjoint(each.ids):
        return (
            {0: each}
            if how in ("left", "mark") or (is_safe and how not in ("right", "full"))
            else {}
        )
    if operator.as_of or not is_safe:
        return {}
    if each.ids <= right and how in ("inner", "right"):
        return {1: each}
    return {_CONDITION: each} if how == "inner" else {}


def _place_of_own(join: Relational, how: How, each: _Conjunct) -> int:
    """A conjunct about one table filters that, unless its rows are kept without a match too."""
    right = _right_ids(join)
    if right.isdisjoint(each.ids) and how in ("inner", "semi", "right"):
        return 0
    return 1 if each.ids <= right and how not in ("right", "full") else _CONDITION


def _narrowest_kind(join: Relational, operator: ConditionJoin, above: Sequence[_Conjunct]) -> How:
    """A left join is an inner one if a filter above it drops the rows without a match."""
    if operator.how != "left" or operator.as_of or operator.too_many:
        return operator.how
    right = _right_ids(join)
    rejected = (ref for each in above for ref in _rejects_nulls_of(each.term))
    return "inner" if any(ref and ref.id in right for ref in rejected) else "left"


def _rejects_nulls_of(term: Term) -> list[ColumnRef | None]:
    node = without_parentheses(term)
    if isinstance(node, _NULL_REJECTING):
        return [ref_of(node.this), ref_of(node.expression)]
    return [ref_of(node.this)] if isinstance(node, exp.Between | exp.In) else []

"""GROUP BY, and the aggregate calls of a SELECT."""

import itertools
from collections.abc import Hashable, Sequence

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.expr.expression import quoted
from spillflow.ops.aggregate import GroupingSets
from spillflow.ops.aggregation.calls import is_aggregate, is_count
from spillflow.ops.aggregation.grouping import SET_NUMBER
from spillflow.ops.base import Shape
from spillflow.ops.conditions import without_parentheses
from spillflow.plan.algebra import joined, relational
from spillflow.plan.nodes import ColumnRef, by_id
from spillflow.plan.sql.errors import error_at, errors_at, refuse_clauses, unsupported
from spillflow.plan.sql.scope import Scope, label
from spillflow.plan.sql.subqueries import same_keys, without_subqueries
from spillflow.plan.terms import (
    Names,
    Term,
    column,
    fingerprint,
    outside_subqueries,
    refs_in,
    replaced,
    template,
)

_MOST_SETS = 4096


def has_aggregate(term: Term) -> bool:
    """Whether it has a call that needs the rows grouped."""
    return any(map(is_aggregate, outside_subqueries(term)))


def by_position(tree: Term, selected: Sequence[Term], clause: str) -> Term | None:
    """The selected term that a number in GROUP BY or ORDER BY stands for."""
    if not (isinstance(tree, exp.Literal) and tree.is_int):
        return None
    if not 1 <= int(tree.name) <= len(selected):
        raise error_at(tree, f"A number in {clause} should be from 1 to {len(selected)}.")
    return selected[int(tree.name) - 1]


def grouping_sets(scope: Scope, group: Term | None, selected: Sequence[Term]) -> list[list[Term]]:
    """The lists of keys that a GROUP BY stands for: one, unless it has ROLLUP or the like."""
    if group is None:
        return [[]]
    refuse_clauses(group, "expressions", "all", "rollup", "cube", "grouping_sets")
    if group.args.get("all"):
        others = (exp.Window, exp.Explode)
        plain = [t for t in selected if not (has_aggregate(t) or t.find(*others))]
        return [[term for term in plain if refs_in(term)]]

    def sets(node: Term) -> list[list[Term]]:
        if isinstance(node, exp.GroupingSets):
            return [each for member in node.expressions for each in sets(member)]
        if isinstance(node, exp.Rollup):
            members = node.expressions
            return [e for n in range(len(members), -1, -1) for e in product(members[:n])]
        if isinstance(node, exp.Cube):
            return _product([[*sets(member), []] for member in node.expressions], node)
        if isinstance(node := without_parentheses(node), exp.Tuple):
            return product(node.expressions)
        return [[by_position(node, selected, "GROUP BY") or scope.bind(node)]]

    def product(members: Sequence[Term]) -> list[list[Term]]:
        return _product(list(map(sets, members)), group)

    listed = [
        e
        for key in ("expressions", "rollup", "cube", "grouping_sets")
        for e in group.args.get(key) or ()
    ]
    if not listed:
        raise error_at(group, "GROUP BY needs a key.")
    if (last := listed[-1]).key in ("rollup", "cube") and not last.expressions:  # WITH ROLLUP
        listed = [type(last)(expressions=[each.copy() for each in listed[:-1]])]
    return product(listed)


def _product(choices: Sequence[Sequence[list[Term]]], node: Term) -> list[list[Term]]:
    combinations = list(itertools.islice(itertools.product(*choices), _MOST_SETS + 1))
    if len(combinations) > _MOST_SETS:
        raise error_at(node, f"There are more than {_MOST_SETS} grouping sets.")
    return [[key for keys in each for key in keys] for each in combinations]


def aggregate(scope: Scope, sets: Sequence[Sequence[Term]], terms: Sequence[Term]) -> list[Term]:
    """Groups the scope's rows, and gives the terms over the groups' keys and aggregates."""
    keys = {fingerprint(key): key for each in sets for key in each}
    for key in keys.values():
        if has_aggregate(key) or key.find(exp.Window):
            raise error_at(key, "A key of GROUP BY cannot have an aggregate or a window.")
    calls = {fingerprint(call): call for term in terms for call in _calls(term)}
    for call in calls.values():
        if (read := refs_in(call).keys()) and read <= by_id(scope.keys).keys():
            raise unsupported(call, "An aggregate of only an outer query's columns")
    arguments = [without_subqueries(scope, each) for each in calls.values()]
    computed = scope.computed([without_subqueries(scope, key) for key in keys.values()])
    key_refs = dict(zip(keys, computed, strict=True))
    listed = [[*scope.keys, *(key_refs[fingerprint(key)] for key in each)] for each in sets]
    if scope.keys and len(sets) > 1 and not all(sets):
        raise unsupported(
            next(iter(keys.values()), exp.Null()), "A correlated subquery's grand total"
        )
    results = dict(zip(calls, _group(scope, listed, key_refs, arguments), strict=True))
    if scope.keys and not keys:
        results = _for_every_outer_value(scope, results, calls)
    results |= {mark: column(ref) for mark, ref in key_refs.items()}
    kinds = {type(without_parentheses(each)) for each in (*keys.values(), *calls.values())} | {
        exp.Column
    }

    def change(node: Term) -> Term | None:
        if type(node) not in kinds - {exp.Literal} or (mark := fingerprint(node)) not in results:
            return None
        # A window's function may be spelled like one of the aggregates.
        return results[mark].copy() if mark not in calls or is_aggregate(node) else None

    scope.ordered = False
    return [replaced(term, change) for term in terms]


def _calls(term: Term) -> list[Term]:
    found: list[Term] = []

    def collect(node: Term) -> Term | None:
        if is_aggregate(node):
            found.append(node.copy())
            return exp.Null()
        return None

    replaced(term, collect)
    return found


def _group(
    scope: Scope,
    sets: Sequence[Sequence[ColumnRef]],
    key_refs: dict[Hashable, ColumnRef],
    calls: Sequence[Term],
) -> list[Term]:
    """Keys keep their ids, so that a term which reads only keys needs no change."""
    names = Names()
    keys = list(map(names.of, by_id(ref for each in sets for ref in each).values()))
    by = [ref.column.name for ref in keys]
    listed = (
        [[names.of(ref).column.name for ref in each] for each in sets] if len(sets) > 1 else None
    )
    texts = []
    for call in calls:
        with errors_at(call):
            is_id = isinstance(call, exp.Grouping)
            texts.append(_grouping_id(call, sets, key_refs) if is_id else names.spell(call))
    aggregates = {names.unused(label(call)): text for call, text in zip(calls, texts, strict=True)}

    def shape(chosen: dict[str, str]) -> tuple[GroupingSets, Shape]:
        operator = GroupingSets(by=by, aggregates=chosen, sets=listed)
        return operator, operator.shape([], names.schema, {})

    try:
        operator, found = shape(aggregates)
    except ConfigError:
        for call, each in zip(calls, aggregates.items(), strict=True):
            with errors_at(call):
                shape(dict([each]))
        raise
    available = {ref.column.name: ref for ref in names.refs.values()}
    made = [ColumnRef(each, scope.context.new_id()) for each in found.adds[len(keys) :]]
    reads = [available[name] for name in found.reads]
    scope.node = relational([scope.rows], scope.context.step, operator, reads, [*keys, *made])
    return list(map(column, made))


def _grouping_id(
    call: Term, sets: Sequence[Sequence[ColumnRef]], key_refs: dict[Hashable, ColumnRef]
) -> str:
    """GROUPING has a bit for each argument, which is set where the rows are not grouped by that."""
    for each in call.expressions:
        if fingerprint(each) not in key_refs:
            raise error_at(each, "An argument of GROUPING should be a key of GROUP BY.")
    ids = [key_refs[fingerprint(each)].id for each in reversed(call.expressions)]
    values = [sum(1 << i for i, id in enumerate(ids) if id not in by_id(each)) for each in sets]
    branches = " ".join(f"WHEN {number} THEN {value}" for number, value in enumerate(values))
    return f"(CASE {quoted(SET_NUMBER)} {branches} END)::BIGINT" if len(sets) > 1 else "0::BIGINT"


def _for_every_outer_value(
    scope: Scope, results: dict[Hashable, Term], calls: dict[Hashable, Term]
) -> dict[Hashable, Term]:
    """Without GROUP BY, even outer values that select no row have one, in which counts are 0."""
    domain = scope.outer.domain() if scope.outer else None
    assert domain is not None
    terms = same_keys(domain.keys, scope.keys)
    scope.node = joined(domain.node, scope.rows, scope.context.step, "left", terms)
    counts = {m: template("coalesce(x, 0)", x=results[m]) for m in calls if is_count(calls[m])}
    outer = {
        fingerprint(column(a)): column(b) for a, b in zip(scope.keys, domain.keys, strict=True)
    }
    scope.keys = domain.keys
    return results | counts | outer

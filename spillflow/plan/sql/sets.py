"""UNION, INTERSECT and EXCEPT."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from spillflow.core.types import is_number, type_name
from spillflow.expr.types import common_type, is_instant
from spillflow.ops.algebra import UnionAll
from spillflow.ops.joins.matching import How
from spillflow.plan.algebra import joined, relational
from spillflow.plan.nodes import ColumnRef
from spillflow.plan.sql.errors import error_at, errors_at
from spillflow.plan.sql.ordering import row_number
from spillflow.plan.sql.scope import Context, Correlation, Field, Rows, Scope, named
from spillflow.plan.sql.subqueries import same_keys
from spillflow.plan.terms import Names, Term, column, ref_of

ENDINGS = ("with_", "order", "limit", "offset")


def type_of_column(kinds: Sequence[tuple[pa.DataType, Term]]) -> pa.DataType:
    """The type in which values of these types meet. Each comes with its place."""
    found = pa.null()
    for kind, node in kinds:
        wider = common_type(found, kind)
        if pa.string() in (found, kind) and all(map(_has_text_form, (found, kind))):
            wider = pa.string()
        if wider is None:
            problem = f"{type_name(kind)} meets {type_name(found)} in one column. Use CAST."
            raise error_at(node, problem)
        found = wider
    return found


def _has_text_form(kind: pa.DataType) -> bool:
    return is_number(kind) or is_instant(kind) or kind in (pa.string(), pa.bool_())


def set_operation(query: Term, context: Context, outer: Correlation | None) -> Rows:
    """A run of UNIONs of one kind is one node, however long it is."""
    queries, kind = (
        [query.expression],
        (type(query), query.args.get("distinct"), query.args.get("by_name")),
    )
    first = query.this
    while isinstance(query, exp.Union) and _continues(first, kind):
        queries.append(first.expression)
        first = first.this
    queries = [first, *reversed(queries)]
    branches = [context.lower(each, context, outer) for each in queries]
    names, columns = _aligned(branches, queries, bool(query.args.get("by_name")))
    kinds = [
        type_of_column([(ref.column.type, q) for ref, q in zip(refs, queries, strict=True) if ref])
        for refs in zip(*columns, strict=True)
    ]
    with errors_at(query.expression):
        if isinstance(query, exp.Union):
            rows = union(context, branches, names, columns, kinds)
            return distinct(context, rows) if query.args.get("distinct") else rows
        left, right = (
            union(context, [b], names, [c], kinds) for b, c in zip(branches, columns, strict=True)
        )
        return _matching(context, left, right, query)


def _continues(query: Term, kind: tuple[object, ...]) -> bool:
    own = type(query), query.args.get("distinct"), query.args.get("by_name")
    return own == kind and not any(query.args.get(name) for name in ENDINGS)


def _aligned(
    branches: Sequence[Rows], queries: Sequence[Term], by_name: bool
) -> tuple[list[str], list[list[ColumnRef | None]]]:
    """The result's names, and each branch's column for each, followed by its keys."""
    names = [each.name for each in branches[0].fields]
    if not by_name:
        for rows, query in zip(branches, queries, strict=True):
            if len(rows.fields) != len(names):
                problem = (
                    f"This query has {len(rows.fields)} columns, and the first has {len(names)}."
                )
                raise error_at(query, problem)
        return names, [[*(each.ref for each in rows.fields), *rows.keys] for rows in branches]
    for rows in branches[1:]:
        names += [each.name for each in rows.fields if not named(names, each.name)]
    found = (
        [Scope.find(q, n, rows.fields) for n in names]
        for rows, q in zip(branches, queries, strict=True)
    )
    return names, [
        [*(f.ref if f else None for f in own), *rows.keys]
        for own, rows in zip(found, branches, strict=True)
    ]


def union(
    context: Context,
    branches: Sequence[Rows],
    names: Sequence[str],
    columns: Sequence[Sequence[ColumnRef | None]],
    kinds: Sequence[pa.DataType],
) -> Rows:
    """The branches end to end, with those of their columns in these types."""
    unique = Names()
    labels = [unique.unused(name) for name in (*names, *["outer"] * len(branches[0].keys))]
    first, *others = (
        {name: ref.named(name) for name, ref in zip(labels, own, strict=True) if ref}
        for own in columns
    )
    adds = [context.new_ref(name, kind) for name, kind in zip(labels, kinds, strict=True)]
    sides = {str(number): scope for number, scope in enumerate(others, 2)}
    inputs = [each.node for each in branches]
    node = relational(inputs, context.step, UnionAll(), list(first.values()), adds, sides)
    fields = [Field(name, ref) for name, ref in zip(names, adds, strict=False)]
    return Rows(node, fields, False, adds[len(names) :])


def _all_columns(rows: Rows) -> list[ColumnRef]:
    return [*(each.ref for each in rows.fields), *rows.keys]


def distinct(context: Context, rows: Rows) -> Rows:
    """Each row once."""
    return dataclasses.replace(rows, node=context.distinct(rows.node, _all_columns(rows)))


def _matching(context: Context, left: Rows, right: Rows, query: Term) -> Rows:
    """INTERSECT or EXCEPT. With ALL, each copy of a row is numbered, and matches one copy."""
    nodes, keys = [], []
    for rows in (left, right):
        scope, own = Scope.over(dataclasses.replace(rows, keys=()), context), _all_columns(rows)
        if not query.args.get("distinct"):
            own += filter(None, [ref_of(row_number(scope, list(map(column, own)), []))])
        nodes.append(scope.rows)
        keys.append(own)
    if query.args.get("distinct"):
        nodes[0] = distinct(context, left).node
    how: How = "semi" if isinstance(query, exp.Intersect) else "anti"
    return dataclasses.replace(
        left, node=joined(nodes[0], nodes[1], context.step, how, same_keys(*keys))
    )

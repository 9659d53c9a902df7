"""Recursive CTEs."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import get_backend
from spillflow.expr.casts import convert
from spillflow.ops.algebra import Recursion
from spillflow.plan.algebra import joined, relational
from spillflow.plan.nodes import ColumnRef, Recurring, Shared
from spillflow.plan.sql.errors import error_at, errors_at, refuse_clauses
from spillflow.plan.sql.scope import Context, Field, Rows
from spillflow.plan.sql.sets import distinct, union
from spillflow.plan.sql.subqueries import same_keys
from spillflow.plan.sql.tables import with_alias
from spillflow.plan.terms import Term


def is_recursive(definition: Term) -> bool:
    """Whether a CTE is a UNION whose last query reads the CTE itself."""
    query, name = definition.this.unnest(), definition.alias.casefold()
    if not (definition.parent.args.get("recursive") and isinstance(query, exp.Union)):
        return False
    return any(table.name.casefold() == name for table in query.expression.find_all(exp.Table))


def lower_recursion(definition: Term, context: Context) -> Rows:
    """The columns have the first query's types, or where that has only NULL, the last one's."""
    query, key = definition.this.unnest(), context.new_id()
    refuse_clauses(definition, "this", "alias", "materialized")
    refuse_clauses(query, "this", "expression", "distinct")
    first = context.lower(query.this, context, None)
    names = [each.name for each in with_alias(first.fields, definition.args["alias"])]

    def recurring(kinds: Sequence[pa.DataType], all_rounds: bool = False) -> Rows:
        refs = tuple(map(context.new_ref, names, kinds))
        node = Recurring((), key, refs, all_rounds, first.node.rows)
        return Rows(Shared((node,)), list(map(Field, names, refs)))

    def next_round(kinds: Sequence[pa.DataType]) -> Rows:
        own, name = recurring(kinds), definition.alias
        tables = {n: t for n, t in context.tables.items() if n.casefold() != name.casefold()}
        inner = dataclasses.replace(context, tables={**tables, name: lambda: own})
        rows = context.lower(query.expression, inner, None)
        if len(rows.fields) != len(names):
            problem = f"This query has {len(rows.fields)} columns, and the first has {len(names)}."
            raise error_at(query.expression, problem)
        return rows

    kinds = _types(first)
    if pa.null() in kinds:
        pairs = zip(kinds, _types(next_round(kinds)), strict=True)
        kinds = [later if own == pa.null() else own for own, later in pairs]
    with errors_at(query.expression):
        first, step = (_cast(context, each, names, kinds) for each in (first, next_round(kinds)))
        if query.args.get("distinct"):
            first, step = distinct(context, first), distinct(context, step)
            known = recurring(kinds, all_rounds=True)
            terms = same_keys(_refs(step), _refs(known))
            node = joined(step.node, known.node, context.step, "anti", terms)
            step = dataclasses.replace(step, node=node)
    adds = [context.new_ref(ref.column.name, ref.column.type) for ref in _refs(first)]
    sides = {"next": {ref.column.name: ref for ref in _refs(step)}}
    operator = Recursion(key=key, name=definition.alias)
    node = relational([first.node, step.node], context.step, operator, _refs(first), adds, sides)
    return Rows(node, list(map(Field, names, adds)))


def _refs(rows: Rows) -> list[ColumnRef]:
    return [each.ref for each in rows.fields]


def _types(rows: Rows) -> list[pa.DataType]:
    return [ref.column.type for ref in _refs(rows)]


def _cast(context: Context, rows: Rows, names: Sequence[str], kinds: Sequence[pa.DataType]) -> Rows:
    for own, kind in zip(_types(rows), kinds, strict=True):
        convert(get_backend("cpu").full(None, 0, own), kind)  # refuses what no value could do
    return union(context, [rows], names, [_refs(rows)], kinds)

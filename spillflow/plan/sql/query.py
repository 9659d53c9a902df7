"""Whole queries: WITH, set operations and VALUES, and the way in from the planner."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Frame, get_backend
from spillflow.core.errors import InputError
from spillflow.core.types import is_number, type_name
from spillflow.expr import Expression
from spillflow.expr.casts import convert
from spillflow.expr.types import common_type, is_instant
from spillflow.ops.algebra import UnionAll
from spillflow.ops.joins.matching import How
from spillflow.plan.algebra import joined, relational
from spillflow.plan.nodes import Alias, ColumnRef, Node, Shared, Values, content_id
from spillflow.plan.nodes import Scope as Columns
from spillflow.plan.sql.errors import error_at, errors_at, refuse_clauses, unsupported
from spillflow.plan.sql.grouping import by_position
from spillflow.plan.sql.ordering import order_and_limit, row_number, sort_keys
from spillflow.plan.sql.scope import Context, Correlation, Field, Rows, Scope, checked_type, named
from spillflow.plan.sql.select import lower_select
from spillflow.plan.sql.statement import Statement
from spillflow.plan.sql.subqueries import same_keys, without_subqueries
from spillflow.plan.sql.tables import read_tables, with_alias
from spillflow.plan.terms import Names, Term, column, ref_of

_ENDINGS = ("with_", "order", "limit", "offset")


def lower_statement(
    statement: Statement, tables: Mapping[str, tuple[Node, Columns]], seed: str, step: int
) -> Alias:
    """The node of the query's result. `seed` sets its ids apart from all others in the plan."""

    def table(node: Node, columns: Columns) -> Callable[[], Rows]:
        shared = Shared((node,))
        return lambda: Rows(shared, [Field(name, ref) for name, ref in columns.items()])

    given = {name: table(*each) for name, each in tables.items()}
    with statement.located():
        rows = _lower(statement.tree, Context(seed, step, given, _lower, read_tables), None)
    sources = {
        ColumnRef(f.ref.column.named(f.name), content_id(seed, f.name)): f.ref for f in rows.fields
    }
    return Alias((rows.node,), seed, sources, any_order=not rows.ordered)


def _lower(query: Term, context: Context, outer: Correlation | None) -> Rows:
    if query.args.get("with_"):
        context = _with_common_tables(query.args["with_"], context)
    if isinstance(query, exp.Select):
        return lower_select(Scope(context, outer), query)
    if isinstance(query, exp.Subquery):
        refuse_clauses(query, "this", "alias", *_ENDINGS)
        rows = _lower(query.this, context, outer)
    elif isinstance(query, exp.SetOperation):
        refuse_clauses(query, "this", "expression", "distinct", "by_name", *_ENDINGS)
        rows = _set_operation(query, context, outer)
    elif isinstance(query, exp.Values):
        refuse_clauses(query, "expressions", "alias", *_ENDINGS)
        rows = _values(query, Scope(context, outer))
    else:
        raise unsupported(query)
    scope = _scope_over(rows, context)
    selected = [column(each.ref) for each in rows.fields]

    def bind(tree: Term) -> Term:
        if isinstance(tree, exp.Column):  # A table's name is of no use here, and is let pass.
            tree = exp.column(tree.this.copy())
        term = by_position(tree, selected, "ORDER BY") or scope.bind(tree)
        return without_subqueries(scope, term)

    order_and_limit(scope, query, sort_keys(query, selected, bind))
    return Rows(scope.rows, rows.fields, scope.ordered, rows.keys)


def _scope_over(rows: Rows, context: Context) -> Scope:
    scope = Scope(context)
    scope.node, scope.fields = rows.node, list(rows.fields)
    scope.ordered, scope.keys = rows.ordered, rows.keys
    return scope


def _with_common_tables(clause: Term, context: Context) -> Context:
    """Each CTE sees those before it, and is lowered when it is first read."""
    for each in clause.expressions:
        own = (
            t for t in each.this.find_all(exp.Table) if t.name.casefold() == each.alias.casefold()
        )
        if clause.args.get("recursive") and (use := next(own, None)):
            raise unsupported(use, "A recursive CTE")
        others = {n: t for n, t in context.tables.items() if n.casefold() != each.alias.casefold()}
        table = functools.cache(functools.partial(_common_table, each, context))
        context = dataclasses.replace(context, tables={**others, each.alias: table})
    return context


def _common_table(definition: Term, context: Context) -> Rows:
    rows = _lower(definition.this, context, None)
    return Rows(
        Shared((rows.node,)), with_alias(rows.fields, definition.args["alias"]), rows.ordered
    )


def _values(query: Term, scope: Scope) -> Rows:
    rows = [
        each.expressions if isinstance(each, exp.Tuple) else [each] for each in query.expressions
    ]
    for row, given in zip(rows, query.expressions, strict=True):
        if len(row) != len(rows[0]):
            raise error_at(
                given, f"This row has {len(row)} values, and the first has {len(rows[0])}."
            )
    host, arrays = get_backend("cpu"), []
    for cells in zip(*rows, strict=True):
        for found in filter(None, (cell.find(exp.Column, exp.Query) for cell in cells)):
            raise error_at(found, "VALUES takes constants only.")
        kind = _common_type([(checked_type(cell), cell) for cell in cells if not cell.is_string])
        if kind == pa.null() and any(cell.is_string for cell in cells):
            kind = pa.string()
        try:
            values = [
                convert(Expression(c.copy()).evaluate(Frame(host, {}, 1)), kind) for c in cells
            ]
        except InputError as error:
            raise error_at(cells[0], str(error)) from None
        arrays.append(host.concat_columns(values).to_arrow())
    refs = [scope.context.new_ref(f"col{i}", each.type) for i, each in enumerate(arrays)]
    node: Node = Values((), pa.table(arrays, [ref.id for ref in refs]), tuple(refs))
    if scope.node is not None:
        node = joined(scope.node, node, scope.context.step, "inner")
    return Rows(node, [Field(ref.column.name, ref) for ref in refs], not scope.keys, scope.keys)


def _common_type(kinds: Sequence[tuple[pa.DataType, Term]]) -> pa.DataType:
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


def _set_operation(query: Term, context: Context, outer: Correlation | None) -> Rows:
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
    branches = [_lower(each, context, outer) for each in queries]
    names, columns = _aligned(branches, queries, bool(query.args.get("by_name")))
    kinds = [
        _common_type([(ref.column.type, q) for ref, q in zip(refs, queries, strict=True) if ref])
        for refs in zip(*columns, strict=True)
    ]
    with errors_at(query.expression):
        if isinstance(query, exp.Union):
            rows = _union(context, branches, names, columns, kinds)
            return _distinct(context, rows) if query.args.get("distinct") else rows
        left, right = (
            _union(context, [b], names, [c], kinds) for b, c in zip(branches, columns, strict=True)
        )
        return _matching(context, left, right, query)


def _continues(query: Term, kind: tuple[object, ...]) -> bool:
    own = type(query), query.args.get("distinct"), query.args.get("by_name")
    return own == kind and not any(query.args.get(name) for name in _ENDINGS)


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


def _union(
    context: Context,
    branches: Sequence[Rows],
    names: Sequence[str],
    columns: Sequence[Sequence[ColumnRef | None]],
    kinds: Sequence[pa.DataType],
) -> Rows:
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


def _distinct(context: Context, rows: Rows) -> Rows:
    return dataclasses.replace(rows, node=context.distinct(rows.node, _all_columns(rows)))


def _matching(context: Context, left: Rows, right: Rows, query: Term) -> Rows:
    """INTERSECT or EXCEPT. With ALL, each copy of a row is numbered, and matches one copy."""
    nodes, keys = [], []
    for rows in (left, right):
        scope, own = _scope_over(dataclasses.replace(rows, keys=()), context), _all_columns(rows)
        if not query.args.get("distinct"):
            own += filter(None, [ref_of(row_number(scope, list(map(column, own)), []))])
        nodes.append(scope.rows)
        keys.append(own)
    if query.args.get("distinct"):
        nodes[0] = _distinct(context, left).node
    how: How = "semi" if isinstance(query, exp.Intersect) else "anti"
    return dataclasses.replace(
        left, node=joined(nodes[0], nodes[1], context.step, how, same_keys(*keys))
    )

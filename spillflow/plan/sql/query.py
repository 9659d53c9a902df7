"""Whole queries: WITH and VALUES, and the way in from the planner."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Frame, get_backend
from spillflow.core.errors import InputError
from spillflow.expr import Expression
from spillflow.expr.casts import convert
from spillflow.plan.algebra import joined
from spillflow.plan.nodes import Alias, ColumnRef, Node, Shared, Values, content_id
from spillflow.plan.nodes import Scope as Columns
from spillflow.plan.sql.errors import error_at, refuse_clauses, unsupported
from spillflow.plan.sql.grouping import by_position
from spillflow.plan.sql.ordering import order_and_limit, sort_keys
from spillflow.plan.sql.recursion import is_recursive, lower_recursion
from spillflow.plan.sql.scope import Context, Correlation, Field, Rows, Scope, checked_type
from spillflow.plan.sql.select import lower_select
from spillflow.plan.sql.sets import ENDINGS, set_operation, type_of_column
from spillflow.plan.sql.statement import Statement
from spillflow.plan.sql.subqueries import without_subqueries
from spillflow.plan.sql.tables import read_tables, with_alias
from spillflow.plan.terms import Term, column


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
        refuse_clauses(query, "this", "alias", *ENDINGS)
        rows = _lower(query.this, context, outer)
    elif isinstance(query, exp.SetOperation):
        refuse_clauses(query, "this", "expression", "distinct", "by_name", *ENDINGS)
        rows = set_operation(query, context, outer)
    elif isinstance(query, exp.Values):
        refuse_clauses(query, "expressions", "alias", *ENDINGS)
        rows = _values(query, Scope(context, outer))
    else:
        raise unsupported(query)
    scope = Scope.over(rows, context)
    selected = [column(each.ref) for each in rows.fields]

    def bind(tree: Term) -> Term:
        if isinstance(tree, exp.Column):  # A table's name is of no use here, and is let pass.
            tree = exp.column(tree.this.copy())
        term = by_position(tree, selected, "ORDER BY") or scope.bind(tree)
        return without_subqueries(scope, term)

    order_and_limit(scope, query, sort_keys(query, selected, bind))
    return Rows(scope.rows, rows.fields, scope.ordered, rows.keys)


def _with_common_tables(clause: Term, context: Context) -> Context:
    """Each CTE sees those before it, and is lowered when it is first read."""
    for each in clause.expressions:
        others = {n: t for n, t in context.tables.items() if n.casefold() != each.alias.casefold()}
        table = functools.cache(functools.partial(_common_table, each, context))
        context = dataclasses.replace(context, tables={**others, each.alias: table})
    return context


def _common_table(definition: Term, context: Context) -> Rows:
    if is_recursive(definition):
        rows = lower_recursion(definition, context)
    else:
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
        kind = type_of_column([(checked_type(cell), cell) for cell in cells if not cell.is_string])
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

"""Subqueries in expressions, each of which becomes a join."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from spillflow.ops.aggregate import GroupingSets
from spillflow.ops.aggregation.calls import is_aggregate
from spillflow.ops.conditions import all_of, any_of, conjuncts, without_parentheses
from spillflow.ops.joins.matching import How
from spillflow.plan.algebra import filtered, joined
from spillflow.plan.nodes import ColumnRef, Node, Shared, Values
from spillflow.plan.sql.conditions import simplified
from spillflow.plan.sql.errors import error_at, unsupported
from spillflow.plan.sql.scope import Correlation, OuterReference, Rows, Scope, checked_type
from spillflow.plan.terms import (
    Names,
    Term,
    column,
    is_query,
    outside_subqueries,
    refs_in,
    replaced,
    template,
)

_OPPOSITES = {
    exp.EQ: exp.NEQ,
    exp.NEQ: exp.EQ,
    exp.LT: exp.GTE,
    exp.LTE: exp.GT,
    exp.GT: exp.LTE,
    exp.GTE: exp.LT,
}
# Whether `x` compares so with any of some values, given the lowest and the highest.
_WITH_ANY: dict[type, str] = {
    exp.NEQ: "x <> lowest OR x <> highest",
    exp.LT: "x < highest",
    exp.LTE: "x <= highest",
    exp.GT: "x > lowest",
    exp.GTE: "x >= lowest",
}
_TOO_MANY = (
    "A subquery that stands for one value gave several rows. Aggregate them, or add LIMIT 1."
)


def no_columns(rows: int = 1) -> Node:
    """A table of only rows, such as the one that a SELECT without FROM reads."""
    return Values((), pa.table({"": pa.nulls(rows)}).select([]), ())


def has_subquery(term: Term) -> bool:
    """Whether there is one in it."""
    return any(map(is_query, outside_subqueries(term)))


def correlated(scope: Scope, query: Term) -> tuple[Rows, Sequence[ColumnRef]]:
    """The rows of a query that may read the scope's columns, and those behind its `keys`."""
    correlation = Correlation(scope)
    while True:
        try:
            rows = scope.context.lower(query, scope.context, correlation)
        except OuterReference as outer:
            if outer.correlation is not correlation:
                raise
            _require_usable(scope, outer)
            correlation = Correlation(scope, [*correlation.refs, outer.ref])
        else:
            scope.node = correlation.rows
            return rows, correlation.refs


def _require_usable(scope: Scope, outer: OuterReference) -> None:
    term = column(outer.ref)
    term.meta.update(outer.node.parts[0].meta)
    scope.checked_type(term)


def same_keys(outer: Sequence[ColumnRef], own: Sequence[ColumnRef]) -> list[Term]:
    """The terms on which a correlated query's rows are joined with those that they are for."""
    pairs = zip(outer, own, strict=True)
    return [exp.NullSafeEQ(this=column(a), expression=column(b)) for a, b in pairs]


def keep_where(scope: Scope, condition: Term) -> None:
    """Filters the scope's rows. Conjuncts without a subquery come first, to leave those less."""
    parts, step = simplified(condition), scope.context.step
    _filter(scope, [each for each in parts if not has_subquery(each)])
    for part in filter(has_subquery, parts):
        negated = isinstance(part, exp.Not)
        test = without_parentheses(part.this) if negated else part
        if isinstance(test, exp.Exists):
            _join_if_exists(scope, test.this, "anti" if negated else "semi")
        elif isinstance(test, exp.In) and test.args.get("query") and not negated:
            _join_if_exists(scope, test.args["query"], "semi", _operands(scope, test.this))
        else:
            term = without_subqueries(scope, part)
            require_condition(scope, term)
            scope.node = filtered(scope.rows, step, [term])


def _filter(scope: Scope, terms: Sequence[Term]) -> None:
    for term in terms:
        require_condition(scope, term)
    scope.node = filtered(scope.rows, scope.context.step, terms)


def require_condition(scope: Scope | None, term: Term) -> None:
    """Raises unless the term is true or false. With a scope, also unless that has its columns."""
    for node in outside_subqueries(term):
        if isinstance(node, exp.Window) or is_aggregate(node):
            clause = "QUALIFY" if isinstance(node, exp.Window) else "HAVING"
            raise error_at(
                node, f"This cannot be tested before the rows are grouped. Use {clause}."
            )
    (scope.checked_type if scope else checked_type)(template("NOT x", x=term))


def without_subqueries(scope: Scope, term: Term) -> Term:
    """The term over columns that joins add to the scope's rows."""

    def change(node: Term) -> Term | None:
        if isinstance(node, exp.Exists):
            return _join_if_exists(scope, node.this, "mark")
        if isinstance(node, exp.In) and node.args.get("query"):
            return _compared_with_any(scope, node.this, exp.EQ, node.args["query"])
        quantifier = node.args.get("expression")
        if type(node) in _OPPOSITES and isinstance(quantifier, exp.Any | exp.All):
            if is_query(quantifier.this) and isinstance(quantifier, exp.Any):
                return _compared_with_any(scope, node.this, type(node), quantifier.this)
            if is_query(quantifier.this):
                some = _compared_with_any(scope, node.this, _OPPOSITES[type(node)], quantifier.this)
                return template("(NOT x)", x=some)
        if is_query(node) and isinstance(node.parent, exp.Any | exp.All):
            raise unsupported(node.parent)
        return _scalar(scope, node) if is_query(node) else None

    return replaced(term, change) if has_subquery(term) else term


def _operands(scope: Scope, tree: Term) -> list[Term]:
    node = without_parentheses(tree)
    terms = node.expressions if isinstance(node, exp.Tuple) else [node]
    terms = [without_subqueries(scope, each) for each in terms]
    for each in terms:
        scope.checked_type(each)
    return terms


def _require_columns(query: Term, found: int, wanted: int) -> None:
    if found != wanted:
        raise error_at(
            query, f"The subquery should give {wanted} column{'s' * (wanted > 1)}, not {found}."
        )


def _join(
    scope: Scope, right: Node, how: How, terms: Sequence[Term], too_many: str | None = None
) -> Term:
    """For a `mark` join, gives the mark."""
    for term in terms:
        require_condition(None, term)
    mark = scope.context.new_ref("exists", pa.bool_()) if how == "mark" else None
    scope.node = joined(
        scope.rows, right, scope.context.step, how, terms, mark=mark, too_many=too_many
    )
    scope.ordered = False
    return mark and column(mark)


def _equalities(operands: Sequence[Term], values: Sequence[Term]) -> list[Term]:
    return [template("x = y", x=x, y=y) for x, y in zip(operands, values, strict=True)]


def _join_if_exists(scope: Scope, query: Term, how: How, operands: Sequence[Term] = ()) -> Term:
    """Joins with the subquery's rows, or with those of them that equal the operands."""
    if (pulled_up := _pulled_up(scope, query, bool(operands))) is not None:
        node, terms, values = pulled_up
    else:
        rows, outer = correlated(scope, query)
        node, terms = rows.node, same_keys(outer, rows.keys)
        values = [column(each.ref) for each in rows.fields]
    if operands:
        _require_columns(query, len(values), len(operands))
        terms = [*terms, *_equalities(operands, values)]
    return _join(scope, node, how, terms)


def _pulled_up(
    scope: Scope, query: Term, needs_values: bool
) -> tuple[Node, list[Term], list[Term]] | None:
    """A plain SELECT that reads outer columns only in WHERE needs no domain.

    Gives its rows, the conjuncts that read outer columns, for the join to test, and its values.
    """
    while isinstance(query, exp.Subquery) and not any(
        v for k, v in query.args.items() if k != "this"
    ):
        query = query.this
    clauses = {name for name, given in query.args.items() if given}
    if not isinstance(query, exp.Select) or clauses - {"expressions", "from_", "joins", "where"}:
        return None
    parts = [node for each in query.expressions for node in outside_subqueries(each)]
    complex_kinds = (exp.Window, exp.Explode, exp.Query, *[exp.Star] * needs_values)
    if "where" not in clauses or any(
        isinstance(n, complex_kinds) or is_aggregate(n) for n in parts
    ):
        return None
    inner = Scope(scope.context, correlation := Correlation(scope))
    try:
        scope.context.read_tables(inner, query)
        values = [inner.bind(each.unalias()) for each in query.expressions if not each.is_star]
        inner.aliases = {
            e.alias: inner.bind(e.this) for e in query.expressions if isinstance(e, exp.Alias)
        }
        own, lifted = [], []
        for part in conjuncts(query.args["where"].this):
            try:
                own.append(inner.bind(part))
            except OuterReference as outer:
                if outer.correlation is not correlation or has_subquery(part):
                    raise
                inner.reads_outer_rows = True
                lifted += simplified(inner.bind(part))
                inner.reads_outer_rows = False
        if own:
            keep_where(inner, all_of(own))
    except OuterReference as outer:
        if outer.correlation is not correlation:
            raise
        return None
    available = {ref.id for node in (scope.rows, inner.rows) for ref in node.columns}
    return (inner.rows, lifted, values) if refs_in(*lifted).keys() <= available else None


def _scalar(scope: Scope, query: Term) -> Term:
    rows, outer = correlated(scope, query)
    _require_columns(query, len(rows.fields), 1)
    if outer:
        _join(scope, rows.node, "left", same_keys(outer, rows.keys), _TOO_MANY)
    else:
        # With exactly one row it is a table like any other, which join ordering can place.
        step = scope.context.step
        one = joined(no_columns(), rows.node, step, "left", too_many=_TOO_MANY)
        _join(scope, one, "inner", [])
    return column(rows.fields[0].ref)


def _compared_with_any(scope: Scope, operand: Term, comparison: type, query: Term) -> Term:
    """True if some row compares so. Otherwise null if some comparison is null, and else false."""
    operands, context = _operands(scope, operand), scope.context
    rows, outer = correlated(scope, query)
    _require_columns(query, len(rows.fields), len(operands))
    rows = dataclasses.replace(rows, node=Shared((rows.node,)))
    if len(operands) > 1 and comparison is not exp.EQ:
        raise unsupported(query, "Comparing several columns with ANY or ALL of a subquery's rows")
    if comparison is exp.EQ:
        use = context.aliased(rows)
        equal = _equalities(operands, [column(each.ref) for each in use.fields])
        found = _join(scope, use.node, "mark", [*same_keys(outer, use.keys), *equal])
    if len(operands) > 1:
        unknown = any_of(_may_equal(scope, operands, rows, outer, side) for side in (0, 1))
    else:
        summary = _summarize(
            scope, context.aliased(rows), outer, with_ends=comparison is not exp.EQ
        )
        if comparison is not exp.EQ:
            found = template(_WITH_ANY[comparison], x=operands[0], **summary)
        unknown = template("total > 0 AND (x IS NULL OR valid < total)", x=operands[0], **summary)
    return template("CASE WHEN a THEN true WHEN b THEN NULL ELSE false END", a=found, b=unknown)


def _summarize(
    scope: Scope, rows: Rows, outer: Sequence[ColumnRef], with_ends: bool
) -> dict[str, Term]:
    """Joins the scope's rows with a few aggregates of the subquery's one column."""
    inner, names = Scope(scope.context), Names(["total", "valid", "lowest", "highest"])
    inner.node, value = rows.node, names.spell(column(rows.fields[0].ref))
    aggregates = {"total": "count(*)", "valid": f"count({value})"}
    aggregates |= {"lowest": f"min({value})", "highest": f"max({value})"} if with_ends else {}
    keys = [names.of(ref).column.name for ref in rows.keys]
    made = inner.apply(
        GroupingSets(by=keys, aggregates=aggregates), names, column(rows.fields[0].ref)
    )
    _join(scope, inner.rows, "left" if outer else "inner", same_keys(outer, made[: len(keys)]))
    return {ref.column.name: column(ref) for ref in made[len(keys) :]}


def _may_equal(
    scope: Scope, operands: Sequence[Term], rows: Rows, outer: Sequence[ColumnRef], side: int
) -> Term:
    """Whether nulls on one side leave open that some row equals the operands.

    That they have a null is a key of the join, so that no other rows are compared.
    """
    use = scope.context.aliased(rows)
    inner, values = Scope(scope.context), [column(each.ref) for each in use.fields]
    inner.node = use.node
    has_null = any_of(template("x IS NULL", x=each) for each in (operands, values)[side])
    (always,) = (inner, scope)[side].computed([exp.true()])
    terms = [template("x IS NOT false", x=each) for each in _equalities(operands, values)]
    terms += [*same_keys(outer, use.keys), *_equalities([has_null], [column(always)])]
    return _join(scope, inner.rows, "mark", terms)

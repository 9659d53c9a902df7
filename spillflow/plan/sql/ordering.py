"""ORDER BY, LIMIT and OFFSET."""

from collections.abc import Callable, Sequence

import pyarrow as pa
from sqlglot import exp

from spillflow.expr.evaluator import fold_constant
from spillflow.ops.algebra import Limit
from spillflow.ops.sort import Sort
from spillflow.plan.algebra import filtered
from spillflow.plan.sql.errors import error_at, errors_at, unsupported
from spillflow.plan.sql.scope import Scope, checked_type
from spillflow.plan.sql.windows import without_windows
from spillflow.plan.terms import Names, Term, template

_MOST_ROWS_OF_A_TOP = 1_000_000


def sort_keys(query: Term, selected: Sequence[Term], bind: Callable[[Term], Term]) -> list[Term]:
    """The query's ORDER BY, as `Ordered` terms."""
    keys = []
    for each in query.args["order"].expressions if query.args.get("order") else ():
        is_all = isinstance(each.this, exp.Var) and each.this.name.upper() == "ALL"
        options = {name: each.args.get(name) for name in ("desc", "nulls_first")}
        terms = selected if is_all else [bind(each.this)]
        keys += [exp.Ordered(this=term.copy(), **options) for term in terms]
    return keys


def row_number(scope: Scope, partition: Sequence[Term], order: Sequence[Term]) -> Term:
    """A column that numbers the rows of each partition from 1."""
    return _numbered(scope, exp.RowNumber(), partition, order)


def _numbered(scope: Scope, by: Term, partition: Sequence[Term], order: Sequence[Term]) -> Term:
    call = exp.Window(this=by, partition_by=[each.copy() for each in partition], over="OVER")
    call.set("order", exp.Order(expressions=[each.copy() for each in order]) if order else None)
    return without_windows(scope, [call])[0]


def order_and_limit(scope: Scope, query: Term, order: Sequence[Term]) -> None:
    """Sorts and cuts the scope's rows. A correlated query is cut for each outer value."""
    limit = query.args.get("limit")
    count, offset = _count(limit), _count(query.args.get("offset")) or 0
    stop = None if count is None else offset + count
    if count and _has_option(limit, "with_ties"):
        if not order:
            raise error_at(limit, "WITH TIES needs ORDER BY.")
        _keep(scope, template(f"x <= {stop}", x=_numbered(scope, exp.Rank(), [], order)))
        count = stop = None
    if scope.keys:
        if offset or stop is not None:
            text = f"x > {offset}" + (f" AND x <= {stop}" if stop is not None else "")
            _keep(scope, template(text, x=row_number(scope, [], order)))
        return
    top = stop if order and stop and stop <= _MOST_ROWS_OF_A_TOP else None
    if order:
        _sort(scope, order, top)
    if offset or (stop is not None and top is None):
        scope.apply(Limit(count=count, offset=offset), Names(), query)


def _keep(scope: Scope, condition: Term) -> None:
    scope.node = filtered(scope.rows, scope.context.step, [condition])


def _has_option(limit: Term, name: str) -> bool:
    options = limit.args.get("limit_options")
    return bool(options and options.args.get(name))


def _sort(scope: Scope, order: Sequence[Term], limit: int | None) -> None:
    terms, downs = [], []
    for each in order:
        if each.args.get("nulls_first"):
            terms.append(template("x IS NULL", x=each.this))
            downs.append(True)
        terms.append(each.this)
        downs.append(bool(each.args.get("desc")))
    names, keys = Names(), dict[str, bool]()
    for ref, down in zip(scope.computed(terms), downs, strict=True):
        keys.setdefault(names.of(ref).column.name, down)
    scope.apply(Sort(by=list(keys), descending=list(keys.values()), limit=limit), names, order[0])
    scope.ordered = True


def _count(clause: Term | None) -> int | None:
    if clause is None:
        return None
    if _has_option(clause, "percent"):
        raise unsupported(clause, "A limit in percent")
    node = clause.args.get("expression") or clause.args.get("count") or exp.Literal.number(1)
    if isinstance(node, exp.Column | exp.Var) and node.name.upper() == "ALL":
        return None
    if not node.find(exp.Column, exp.Query):
        checked_type(node)
        with errors_at(node):
            value: int | None = fold_constant(node, pa.int64()).to_list()[0]
        if value is None or value >= 0:
            return value
    raise error_at(node, "LIMIT and OFFSET take a constant that is not negative.")

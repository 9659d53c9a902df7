"""DuckDB's short forms of queries, as the standard ones that they stand for."""

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.expr.evaluator import to_sql
from spillflow.plan.terms import Term

_ROWS, _VALUE = "array rows", "array value"


def without_shorthands(tree: Term) -> Term:
    """Changes the tree, and gives its root."""
    for node in reversed(list(tree.find_all(exp.Pivot, exp.Array))):
        if isinstance(node, exp.Pivot) and node.this:
            written = _pivot_after_table(node)
        elif len(node.expressions) == 1 and isinstance(node.expressions[0], exp.UNWRAPPED_QUERIES):
            written = _list_of_rows(node.expressions[0])
        else:
            continue
        tree = written if node is tree else tree
        node.replace(written)
    return tree


def _pivot_after_table(short: Term) -> Term:
    """`PIVOT t ON k IN (1, 2) USING sum(x)`, or `UNPIVOT t ON a, b INTO NAME k VALUE x`."""
    table, into = short.this, short.args.get("into")
    if short.unpivot:
        name = into.this if into else exp.column("name")
        fields = [exp.In(this=name, expressions=short.expressions)]
        measures = into.expressions if into else [exp.column("value")]
    else:
        fields, measures = (
            short.expressions,
            short.args.get("using") or [exp.Count(this=exp.Star())],
        )
    given = {name: short.args.get(name) for name in ("group", "unpivot")}
    table.append("pivots", exp.Pivot(expressions=measures, fields=fields, **given))
    select = exp.Select(expressions=[exp.Star()], from_=exp.From(this=table))
    select.set("with_", short.args.get("with_"))
    return select


def _list_of_rows(query: Term) -> Term:
    """`ARRAY(SELECT ...)`. Its sort keys become further columns, by which the list is ordered."""
    if len(query.selects) != 1 or query.is_star:
        raise ConfigError(f"The query in {to_sql(query.parent)} should select one expression.")
    names, order = [_VALUE], []
    for term in query.args["order"].expressions if query.args.get("order") else ():
        key, own = term.this, query.selects[0].alias.casefold()
        is_value = key.is_int or (isinstance(key, exp.Column) and key.sql().casefold() == own)
        is_value |= not isinstance(query, exp.Select) or isinstance(key, exp.Var)
        if not is_value:
            names.append(f"{_VALUE} {len(names)}")
            query.append("expressions", key.copy())
        order.append(term.copy())
        order[-1].set("this", exp.column(_VALUE if is_value else names[-1], quoted=True))
    table, *columns = (exp.to_identifier(each, quoted=True) for each in (_ROWS, *names))
    rows = exp.Subquery(this=query, alias=exp.TableAlias(this=table, columns=columns))
    value = exp.column(_VALUE, quoted=True)
    values = exp.ArrayAgg(this=exp.Order(this=value, expressions=order) if order else value)
    listed = exp.Coalesce(this=values, expressions=[exp.Array(expressions=[])])
    return exp.Subquery(this=exp.Select(expressions=[listed], from_=exp.From(this=rows)))

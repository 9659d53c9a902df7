"""DuckDB's short forms of queries, as the standard ones that they stand for."""

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.expr.evaluator import arguments, function_name, to_sql
from spillflow.ops.conditions import order_terms, parts_of_row
from spillflow.plan.terms import Term, template

_ROWS, _VALUE = "array rows", "array value"


def without_shorthands(tree: Term) -> Term:
    """Changes the tree, and gives its root."""
    for node in reversed(list(tree.walk())):
        if (written := _written_out(node)) is not None:
            tree = written if node is tree else tree
            node.replace(written)
        elif isinstance(node, exp.Order | exp.Window):
            _open_rows(node)
    return tree


def _written_out(node: Term) -> Term | None:
    if isinstance(node, exp.Pivot) and node.this:
        return _pivot_after_table(node)
    if isinstance(node, exp.Array) and len(node.expressions) == 1:
        is_query = isinstance(node.expressions[0], exp.UNWRAPPED_QUERIES)
        return _list_of_rows(node.expressions[0]) if is_query else None
    if isinstance(node, exp.Distinct) and isinstance(node.parent, exp.LogicalAnd | exp.LogicalOr):
        return node.expressions[0] if len(node.expressions) == 1 else None
    if isinstance(node, exp.GroupingId):
        return exp.Grouping(expressions=node.expressions or _keys_around(node))
    if function_name(node) == "generate_subscripts":
        subject, dimension = arguments(node, 2)
        if dimension == exp.Literal.number(1):
            return template("unnest(generate_series(1, len(l)))", l=subject)
    if isinstance(node.parent, exp.JSONKeyValue | exp.JSONArray) and _is_json_group(node):
        return template("json(a)", a=node)  # or it would be text by the time that it is nested
    if isinstance(node.parent, exp.From | exp.Join) and node.arg_key == "this":
        return _unnested_values(node)
    return None


def _is_json_group(node: Term) -> bool:
    call = node.this if isinstance(node, exp.Filter) else node
    return function_name(call) in ("json_group_array", "json_group_object")


def _keys_around(call: Term) -> list[Term]:
    """Without arguments, `grouping_id` is of every key."""

    def keys(node: Term) -> list[Term]:
        is_set = isinstance(node, exp.Group | exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple)
        return [k for each in node.iter_expressions() for k in keys(each)] if is_set else [node]

    group = call.parent_select and call.parent_select.args.get("group")
    return [key.copy() for key in dict.fromkeys(k.unnest() for k in keys(group))] if group else []


def _open_rows(clause: Term) -> None:
    """A key such as `(a, b)` is one for each part."""
    if isinstance(clause, exp.Window):
        keys = clause.args.get("partition_by") or []
        clause.set("partition_by", [part for key in keys for part in parts_of_row(key)] or None)
    elif any(isinstance(each.this, exp.Tuple) for each in clause.expressions):
        terms: list[Term] = []
        for each in clause.expressions:
            is_row = isinstance(each.this, exp.Tuple)
            terms += order_terms(each.this, bool(each.args.get("desc"))) if is_row else [each]
        clause.set("expressions", terms)


def _unnested_values(table: Term) -> Term | None:
    """VALUES that read columns are a list for each of their own columns."""
    values, alias = table, table.args.get("alias")
    while isinstance(values, exp.Lateral | exp.Subquery):
        values, alias = values.this, alias or values.this.args.get("alias")
    if not (isinstance(values, exp.Values) and values.find(exp.Column, exp.Query)):
        return None
    rows = [row.expressions for row in values.expressions]
    if len(set(map(len, rows))) > 1:
        return None
    lists = [exp.Array(expressions=list(cells)) for cells in zip(*rows, strict=True)]
    given = alias.columns if alias else []
    names = [*given, *(exp.to_identifier(f"col{i}") for i in range(len(given), len(lists)))]
    name = alias.this if alias else exp.to_identifier("valueslist")
    return exp.Unnest(expressions=lists, alias=exp.TableAlias(this=name, columns=names))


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

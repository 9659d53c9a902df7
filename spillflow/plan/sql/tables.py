"""FROM: tables, and the joins between them."""

import dataclasses
from collections.abc import Iterator, Sequence

import pyarrow as pa
from sqlglot import exp

from spillflow.core.errors import suggest
from spillflow.ops.algebra import ConditionJoin, Unnest
from spillflow.ops.conditions import all_of, without_parentheses
from spillflow.ops.joins.matching import How
from spillflow.plan.algebra import joined
from spillflow.plan.nodes import ColumnRef, Node, schema_of
from spillflow.plan.sql.conditions import simplified
from spillflow.plan.sql.errors import (
    QueryError,
    error_at,
    errors_at,
    refuse_clauses,
    unsupported,
)
from spillflow.plan.sql.pivots import pivoted
from spillflow.plan.sql.scope import Field, Rows, Scope, named
from spillflow.plan.sql.subqueries import (
    correlated,
    has_subquery,
    keep_where,
    no_columns,
    require_condition,
    same_keys,
    without_subqueries,
)
from spillflow.plan.terms import Names, Term, column, field_of, is_query, template

_ONLY_NAMED = "A query reads only the tables that it is given, and no file or URL."
_SIDES: dict[str, How] = {"": "inner", "LEFT": "left", "RIGHT": "right", "FULL": "full"}
_KINDS: dict[str, How] = {"SEMI": "semi", "ANTI": "anti"}


def read_tables(scope: Scope, select: Term) -> None:
    """Gives the scope the rows and columns of the SELECT's FROM."""
    if select.args.get("from_"):
        _read_list(scope, select.args["from_"].this, select.args.get("joins") or [])
    elif scope.node is None:
        scope.node = no_columns()


def _read_list(scope: Scope, first: Term, joins: Sequence[Term]) -> None:
    """A comma binds less tightly than JOIN, which shows where a join keeps right rows."""
    if nested := first.args.get("joins"):  # In parentheses, or where FROM comes first.
        first, joins = first.copy(), [*nested, *joins]
        first.set("joins", None)
    for table, own in _between_commas(first, joins):
        if scope.node is not None and any(each.side in ("RIGHT", "FULL") for each in own):
            _cross(scope, _apart(scope, table, own))
            continue
        start = len(scope.fields)
        for join in (exp.Join(this=table.copy()), *own):
            _join(scope, join, start)


def _between_commas(first: Term, joins: Sequence[Term]) -> Iterator[tuple[Term, list[Term]]]:
    table, own = first, []
    for join in joins:
        if any(given for name, given in join.args.items() if name != "this"):
            own.append(join)
        else:
            yield table, own
            table, own = join.this, []
    yield table, own


def _apart(scope: Scope, first: Term, joins: Sequence[Term]) -> Rows:
    inner = Scope(scope.context)
    _read_list(inner, first, joins)
    return Rows(inner.rows, inner.fields)


def _cross(scope: Scope, rows: Rows) -> None:
    scope.node = joined(scope.rows, rows.node, scope.context.step, "inner")
    scope.fields += rows.fields
    scope.ordered = False


def _join(scope: Scope, join: Term, start: int) -> None:
    """`start` is the first of the scope's fields that USING may name."""
    refuse_clauses(join, "this", "on", "using", "side", "kind", "method")
    if join.method not in ("", "NATURAL", "ASOF"):
        raise unsupported(join.this, f"A {join.method} join")
    table, alias = join.this, join.this.args.get("alias")
    if isinstance(table, exp.Lateral):
        table, alias = table.this, alias or table.this.args.get("alias")
    how = _KINDS.get(join.kind) or _SIDES[join.side]
    if isinstance(table, exp.Unnest) or isinstance(table.this, exp.GenerateSeries):
        _unnest(scope, table, alias, join, how)
        return
    if pivots := table.args.get("pivots"):
        alias = pivots[-1].args.get("alias")
    rows, terms = _table(scope, table)
    rows = dataclasses.replace(rows, fields=with_alias(rows.fields, alias, _own_name(table)))
    if terms and how in ("right", "full"):
        raise unsupported(
            table, f"A {join.side} join with a subquery that reads the tables before it"
        )
    if scope.node is None:
        scope.node, scope.fields, scope.ordered = rows.node, list(rows.fields), rows.ordered
        return
    _refuse_second_name(scope, rows, alias or table)
    left, pairs = scope.fields, _using(scope.fields[start:], rows.fields, join)
    terms += [template("a = b", a=column(a.ref), b=column(b.ref)) for a, b in pairs]
    if pairs and join.method == "ASOF":
        terms[-1] = template("a >= b", a=terms[-1].this, b=terms[-1].expression)
    scope.fields = [*left, *rows.fields]
    if join.args.get("on"):
        terms += simplified(scope.bind(join.args["on"]))
    later = [each for each in terms if has_subquery(each)] if how == "inner" else []
    terms = [each for each in terms if not any(each is other for other in later)]
    right, terms = _with_subqueries(scope, rows, terms)
    _add_join(scope, right, how, terms, join)
    scope.fields = left if how in _KINDS.values() else _merged(scope, pairs, how)
    if later:
        keep_where(scope, all_of(later))


def _with_subqueries(scope: Scope, rows: Rows, terms: Sequence[Term]) -> tuple[Node, list[Term]]:
    """A subquery in an outer join's condition is computed on the table whose columns it reads."""
    right = Scope(scope.context)
    right.node, right.fields = rows.node, list(rows.fields)
    both, scope.fields = scope.fields, scope.fields[: len(scope.fields) - len(rows.fields)]

    def on_either(term: Term) -> Term:
        before, errors = scope.node, []
        for side in (scope, right):
            try:
                return without_subqueries(side, term)
            except QueryError as error:
                scope.node = before
                errors.append(error)
        if errors[0].problem == errors[1].problem:
            raise errors[0]
        hint = "In an outer join's condition, a subquery can read only one of the two tables."
        raise error_at(errors[0].node, f"{errors[0].problem} {hint}")

    terms = [on_either(each) if has_subquery(each) else each for each in terms]
    scope.fields = both
    return right.rows, terms


def _add_join(scope: Scope, right: Node, how: How, terms: Sequence[Term], join: Term) -> None:
    for term in terms:
        require_condition(None, term)
    as_of = join.method == "ASOF"
    if as_of and how in ("right", "full"):
        raise unsupported(join.this, f"An ASOF {join.side} join")
    scope.node = node = joined(scope.rows, right, scope.context.step, how, terms, as_of=as_of)
    scope.ordered = False
    if as_of:
        assert isinstance(node.operator, ConditionJoin)
        left = schema_of({ref.column.name: ref for ref in node.reads})
        with errors_at(join.args.get("on") or join.this):
            node.operator.spec(left.to_arrow(), *(s.to_arrow() for s in node.side_schemas.values()))


def _table(scope: Scope, table: Term) -> tuple[Rows, list[Term]]:
    """Its rows, and the terms that join them with the scope's if they depend on those."""
    if pivots := table.args.get("pivots"):
        before = table.copy()
        before.set("pivots", before.args["pivots"][:-1])
        return pivoted(scope.context, _apart(scope, before, []), pivots[-1]), []
    inside = table.this if isinstance(table, exp.Subquery) else None
    if isinstance(inside, exp.Table) or (
        isinstance(inside, exp.Subquery) and inside.args.get("joins")
    ):
        return _apart(scope, inside, []), []
    if is_query(table):
        rows, outer = correlated(scope, table)
        return rows, same_keys(outer, rows.keys)
    if not (isinstance(table, exp.Table) and isinstance(table.this, exp.Identifier)):
        raise error_at(table, _ONLY_NAMED)
    refuse_clauses(table, "this", "alias", "db", "catalog")
    name, tables = ".".join(part.name for part in table.parts), scope.context.tables
    if not (found := named(tables, name)):
        raise error_at(table, f"No table is named `{name}`. {suggest(name, tables)} {_ONLY_NAMED}")
    return scope.context.aliased(tables[found[-1]]()), []


def _own_name(table: Term) -> str | None:
    return str(table.name) if isinstance(table, exp.Table) else None


def with_alias(fields: Sequence[Field], alias: Term | None, name: str | None = None) -> list[Field]:
    """The fields as `AS alias (columns)` names them."""
    if alias is None and name is None:
        return list(fields)
    given = [each.name for each in alias.columns] if alias else []
    shown = [each for each in fields if not each.hidden]
    if len(given) > len(shown):
        raise error_at(alias, f"{len(given)} names are given to {len(shown)} columns.")
    names = unique_names([*given, *(each.name for each in shown[len(given) :])])
    table = (alias.name if alias else "") or name
    return [Field(new, each.ref.named(new), table) for new, each in zip(names, shown, strict=True)]


def unique_names(names: Sequence[str]) -> list[str]:
    """A name that is there already gets a number, as in `a`, `a_1`."""
    taken: dict[str, None] = {}
    for name in names:
        free, number = name, 0
        while free in taken:
            free = f"{name}_{(number := number + 1)}"
        taken[free] = None
    return list(taken)


def _refuse_second_name(scope: Scope, rows: Rows, node: Term) -> None:
    for table in {each.table for each in rows.fields}:
        if table and scope.of_table(table):
            raise error_at(node, f"Two tables in FROM are named `{table}`. Give one an alias.")


def _using(left: Sequence[Field], right: Sequence[Field], join: Term) -> list[tuple[Field, Field]]:
    sides = [[each for each in fields if not each.hidden] for fields in (left, right)]
    wanted = [(each.name, each) for each in join.args.get("using") or ()]
    if join.method == "NATURAL":
        shared = (each.name for each in sides[0] if named([r.name for r in sides[1]], each.name))
        if not (wanted := [(name, join.this) for name in shared]):
            raise error_at(join.this, "The tables of this NATURAL join have no column in common.")
    pairs = []
    for name, node in wanted:
        one, other = (Scope.find(node, name, fields) for fields in sides)
        if one is None or other is None:
            side, fields = ("left", sides[0]) if one is None else ("right", sides[1])
            hint = suggest(name, (each.name for each in fields))
            raise error_at(node, f"The join's {side} table has no column `{name}`. {hint}")
        pairs.append((one, other))
    return pairs


def _merged(scope: Scope, pairs: Sequence[tuple[Field, Field]], how: How) -> list[Field]:
    """USING gives one column for two: that of the side whose rows all stay, or else either."""
    fields = scope.fields
    for one, other in pairs:
        shown = [one]
        if how in ("right", "full"):
            either = template("coalesce(a, b)", a=column(one.ref), b=column(other.ref))
            (ref,) = [other.ref] if how == "right" else scope.computed([either], [one.name])
            shown = [Field(one.name, ref), dataclasses.replace(one, hidden=True)]
        changes = {id(one): shown, id(other): [dataclasses.replace(other, hidden=True)]}
        fields = [new for each in fields for new in changes.get(id(each), [each])]
    return fields


def _unnest(scope: Scope, table: Term, alias: Term | None, join: Term, how: How) -> None:
    """The elements of lists in the rows so far are made in place, with no join."""
    condition = without_parentheses(join.args.get("on") or exp.true())
    if (
        how not in ("inner", "left")
        or join.args.get("using")
        or (how == "left" and condition != exp.true())
    ):
        raise unsupported(table, "Such a join with `unnest`, which could be put in a subquery,")
    scope.node = scope.node or no_columns()
    given = table.expressions if isinstance(table, exp.Unnest) else [table.this]
    is_inline = len(given) == 1 and isinstance(given[0], exp.Inline)
    lists = [given[0].this] if is_inline else given
    counter = table.args.get("offset") or table.args.get("ordinality")
    terms = [without_subqueries(scope, scope.bind(each)) for each in lists]
    refs = unnested(scope, terms, bool(counter), keep_empty=how == "left")
    name = "unnest" if isinstance(table, exp.Unnest) else _series_name(table.this)
    names = [*[name] * len(lists), counter.name if isinstance(counter, exp.Expr) else "ordinality"]
    fields = [Field(each, ref) for each, ref in zip(names, refs, strict=False)]
    if is_inline and pa.types.is_struct(refs[0].column.type):
        fields = with_alias([*_struct_fields(scope, refs[0]), *fields[1:]], alias, name)
    else:
        fields = with_alias(fields, alias, name)
        if alias and not alias.columns and len(lists) == 1:
            fields[0] = Field(alias.name, refs[0].named(alias.name), alias.name, synonym=name)
    scope.fields += fields
    if condition != exp.true():
        keep_where(scope, scope.bind(condition))


def _series_name(series: Term) -> str:
    return "range" if series.args.get("is_end_exclusive") else "generate_series"


def _struct_fields(scope: Scope, ref: ColumnRef) -> list[Field]:
    names = [each.name for each in ref.column.type]
    refs = scope.computed([field_of(column(ref), [name]) for name in names], names)
    return [Field(name, each) for name, each in zip(names, refs, strict=True)]


def unnested(
    scope: Scope, lists: Sequence[Term], counted: bool = False, keep_empty: bool = False
) -> list[ColumnRef]:
    """Gives each element a row. The columns have each list's elements, and then any positions."""
    names = Names(["ordinality"])
    refs = [names.of(ref) for ref in scope.computed(lists)]
    operator = Unnest(ordinality="ordinality" if counted else None, keep_empty=keep_empty)
    made = {ref.column.name: ref for ref in scope.apply(operator, names, lists[0])}
    return [made[name] for name in (*(ref.column.name for ref in refs), *["ordinality"] * counted)]

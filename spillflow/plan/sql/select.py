"""One SELECT: its clauses, in the order in which SQL applies them."""

import itertools
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from spillflow.backend import re2
from spillflow.core.errors import suggest
from spillflow.ops.conditions import without_parentheses
from spillflow.plan.nodes import ColumnRef
from spillflow.plan.sql.errors import error_at, errors_at, refuse_clauses, unsupported
from spillflow.plan.sql.grouping import aggregate, by_position, grouping_sets, has_aggregate
from spillflow.plan.sql.ordering import order_and_limit, row_number, sort_keys
from spillflow.plan.sql.partition_aggregates import without_partition_aggregates
from spillflow.plan.sql.scope import Field, Rows, Scope, checked_type, label, named
from spillflow.plan.sql.subqueries import keep_where, without_subqueries
from spillflow.plan.sql.tables import read_tables, unique_names, unnested
from spillflow.plan.sql.windows import with_named_windows, without_windows
from spillflow.plan.terms import (
    Term,
    column,
    enclosed,
    field_of,
    fingerprint,
    outside_subqueries,
    ref_of,
    refs_in,
    replaced,
    template,
    with_columns,
)

_CLAUSES = (
    *("with_", "expressions", "distinct", "from_", "joins", "where", "group", "having"),
    *("windows", "qualify", "order", "limit", "offset", "hint"),
)


def lower_select(scope: Scope, select: Term) -> Rows:
    """Its rows. Any WITH is in the scope's context already."""
    refuse_clauses(select, *_CLAUSES)
    select = with_named_windows(select)
    read_tables(scope, select)
    names, selected = _select_list(scope, select.expressions)
    if where := select.args.get("where"):
        keep_where(scope, scope.bind(where.this))

    group, distinct = select.args.get("group"), select.args.get("distinct")
    sets = grouping_sets(scope, group, selected)
    if group and group.args.get("all") and not any(sets):
        group = None
    groups = bool(group or select.args.get("having")) or any(map(has_aggregate, selected))
    keys = refs_in(*(key for each in sets for key in each)).keys() if groups else None

    def bind(tree: Term) -> Term:
        """In ORDER BY and DISTINCT ON, a bare name is first of all one of the result's."""
        if isinstance(tree, exp.Column) and not tree.table and (found := named(names, tree.name)):
            return selected[names.index(found[0])]
        return by_position(tree, selected, "ORDER BY") or scope.bind(tree, keys)

    having, qualify = (
        [scope.bind(clause.this, keys)] if (clause := select.args.get(name)) else []
        for name in ("having", "qualify")
    )
    on = distinct and distinct.args.get("on")
    clauses = [
        selected,
        sort_keys(select, selected, bind),
        [*map(bind, on.expressions)] if on else [],
        qualify,
    ]
    if groups or any(has_aggregate(term) for clause in clauses for term in clause):
        *clauses, having = _like(
            [*clauses, having], aggregate(scope, sets, _flat([*clauses, having]))
        )
    for condition in having:
        keep_where(scope, condition)
    return _project(scope, select, names, clauses)


def _flat(clauses: Sequence[Sequence[Term]]) -> list[Term]:
    return [term for clause in clauses for term in clause]


def _like(clauses: Sequence[Sequence[Term]], terms: Sequence[Term]) -> list[list[Term]]:
    """The inverse of `_flat`."""
    remaining = iter(terms)
    return [[next(remaining) for _ in clause] for clause in clauses]


def _project(
    scope: Scope, select: Term, names: Sequence[str], clauses: Sequence[Sequence[Term]]
) -> Rows:
    """What follows grouping: windows, QUALIFY, unnest, DISTINCT, ORDER BY and LIMIT."""
    terms = [without_subqueries(scope, term) for term in _flat(clauses)]
    terms = without_windows(scope, without_partition_aggregates(scope, terms))
    *clauses, qualify = _like(clauses, terms)
    for condition in qualify:
        keep_where(scope, condition)
    selected, order, distinct_on = _like(clauses, _without_unnest(scope, _flat(clauses)))
    refs = scope.computed(selected, names)
    if distinct_on:
        keep_where(scope, template("x = 1", x=row_number(scope, distinct_on, order)))
    elif select.args.get("distinct"):
        order = _over_results(order, selected, refs)
        with errors_at(selected[0]):
            scope.node = scope.context.distinct(scope.rows, [*scope.keys, *refs])
        scope.ordered = False
    order_and_limit(scope, select, order)
    refs = scope.apart(refs)
    fields = [
        Field(name, ref.named(name)) for name, ref in zip(unique_names(names), refs, strict=True)
    ]
    return Rows(scope.rows, fields, scope.ordered, scope.keys)


def _over_results(
    order: Sequence[Term], selected: Sequence[Term], refs: Sequence[ColumnRef]
) -> list[Term]:
    results = {fingerprint(term): ref for term, ref in zip(selected, refs, strict=True)}

    def change(node: Term) -> Term | None:
        if (ref := results.get(fingerprint(node))) is not None and not isinstance(
            node, exp.Literal
        ):
            return column(ref)
        if isinstance(node, exp.Column) and (ref := ref_of(node)):
            raise error_at(
                node, f"With DISTINCT, `{ref.column.name}` must be selected to sort by it."
            )
        return None

    return [replaced(term, change) for term in order]


def _without_unnest(scope: Scope, terms: Sequence[Term]) -> Sequence[Term]:
    """The lists of one level are unfolded side by side, and the innermost level first."""
    while lists := {
        fingerprint(node): node
        for term in terms
        for node in outside_subqueries(term)
        if isinstance(node, exp.Explode) and not node.this.find(exp.Explode)
    }:
        for node in lists.values():
            refuse_clauses(node, "this")
        refs = unnested(scope, [node.this for node in lists.values()])
        terms = with_columns(terms, exp.Explode, dict(zip(lists, refs, strict=True)))
    return terms


def _select_list(scope: Scope, items: Sequence[Term]) -> tuple[list[str], list[Term]]:
    """The result's names and terms. Each alias is known to the items after it."""
    names, terms = [], []
    for item in items:
        for name, term in _items(scope, item):
            names.append(name)
            terms.append(term)
        if isinstance(item, exp.Alias):
            scope.aliases[item.alias] = terms[-1]
    return names, terms


def _items(scope: Scope, item: Term) -> Iterator[tuple[str, Term]]:
    star = item.this if isinstance(item, exp.Column) else item
    if isinstance(star, exp.Star):
        yield from _starred(scope, star, _all_of(scope, item))
        return
    if chosen := next((n for n in outside_subqueries(item) if isinstance(n, exp.Columns)), None):
        yield from _for_each_column(scope, item, chosen)
        return
    if isinstance(item, exp.Explode) and not item.this.find(exp.Explode, exp.Query):
        struct = scope.bind(item.this)
        if ref_of(struct) and pa.types.is_struct(kind := checked_type(struct)):
            refuse_clauses(item, "this")
            yield from ((each.name, field_of(struct, [each.name])) for each in kind)
            return
    term, bare = scope.bind(item.unalias()), without_parentheses(item)
    if isinstance(item, exp.Alias):
        yield item.alias, term
    elif isinstance(bare, exp.Column):
        own = named([each.name for each in scope.fields], bare.name) if ref_of(term) else []
        yield (own[0] if own else bare.name), term
    else:
        yield label(item), term


def _for_each_column(scope: Scope, item: Term, chosen: Term) -> Iterator[tuple[str, Term]]:
    """An item with `COLUMNS('pattern')` or `COLUMNS(*)` is one for each column, under its name."""
    if chosen.args.get("unpack") or any(each != chosen for each in item.find_all(exp.Columns)):
        raise unsupported(item)
    if isinstance(chosen.this, exp.Star):
        columns = list(_starred(scope, chosen.this, _all_of(scope, chosen.this)))
    elif chosen.this.is_string and re2.is_valid(pattern := chosen.this.name):
        everything = _all_of(scope, chosen)
        found = pc.match_substring_regex([name for _, name, _ in everything], pattern).to_pylist()
        columns = [(name, term) for _, name, term in itertools.compress(everything, found)]
    else:
        raise error_at(chosen, "COLUMNS takes `*`, or a valid regular expression in quotes.")
    if not columns:
        raise error_at(chosen, "No column's name matches.")
    for name, term in columns:
        own = item.unalias().transform(lambda n, t=term: enclosed(t) if n == chosen else n)
        yield item.alias.replace("\\0", name) or name, scope.bind(own)


def _all_of(scope: Scope, item: Term) -> list[tuple[str | None, str, Term]]:
    """The table, name and term of each column that `*`, `table.*` or `struct.*` stands for."""
    path = [part.name for part in item.parts[:-1]] if isinstance(item, exp.Column) else []
    fields = (
        scope.of_table(path[0]) if len(path) == 1 else [e for e in scope.fields if not e.hidden]
    )
    if len(path) < 2 and fields:
        return [(each.table, each.name, column(each.ref)) for each in fields]
    if not path:
        raise error_at(item, "`*` needs a FROM.")
    if len(path) == 1 and not scope.find(item, path[0], scope.fields):
        raise scope.unknown_table(item, path[0])
    struct = scope.bind(exp.column(*reversed([part.copy() for part in item.parts[:-1]])))
    if not pa.types.is_struct(kind := checked_type(struct)):
        raise error_at(item, f"`{'.'.join(path)}` is neither a table nor a struct.")
    return [(None, each.name, field_of(struct, [each.name])) for each in kind]


def _starred(
    scope: Scope, star: Term, columns: Sequence[tuple[str | None, str, Term]]
) -> Iterator[tuple[str, Term]]:
    refuse_clauses(star, "except_", "replace", "rename")

    def places(node: Term, name: str, table: str = "") -> list[int]:
        own = {
            i: n
            for i, (t, n, _) in enumerate(columns)
            if table.casefold() in ("", (t or "").casefold())
        }
        if not (spellings := named(set(own.values()), name)):
            raise error_at(node, f"`*` has no column `{name}`. {suggest(name, own.values())}")
        return [i for i, each in own.items() if each in spellings]

    for each in star.args.get("except_") or ():
        if not isinstance(each, exp.Column):
            raise error_at(each, "EXCLUDE takes the names of columns.")
    excluded = {i for e in star.args.get("except_") or () for i in places(e, e.name, e.table)}
    values = {i: e.this for e in star.args.get("replace") or () for i in places(e, e.alias)}
    names = {
        i: e.alias
        for e in star.args.get("rename") or ()
        for i in places(e, e.this.name, e.this.table)
    }
    if len(excluded) == len(columns) and len(star.find_ancestor(exp.Select).expressions) == 1:
        raise error_at(star, "No column is left to select.")
    for i, (_, name, term) in enumerate(columns):
        if i not in excluded:
            yield names.get(i, name), scope.bind(values[i]) if i in values else term

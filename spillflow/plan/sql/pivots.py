"""PIVOT and UNPIVOT, each as the plain SELECT that it stands for."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

from sqlglot import exp

from spillflow.ops.aggregation.calls import is_aggregate
from spillflow.ops.conditions import all_of
from spillflow.plan.sql.errors import error_at, unsupported
from spillflow.plan.sql.scope import Context, Rows, label, named
from spillflow.plan.terms import Term, replaced


def pivoted(context: Context, rows: Rows, pivot: Term) -> Rows:
    """The rows of one table after the clause."""
    name, names = rows.fields[0].table or "pivoted", [each.name for each in rows.fields]
    for field in pivot.fields:
        if not isinstance(field, exp.In) or not field.expressions:
            problem = "List the values after IN: a query's columns must be known before it runs."
            raise error_at(field, problem)
    table = exp.Table(this=exp.to_identifier(name, quoted=True))
    context = dataclasses.replace(context, tables={**context.tables, name: lambda: rows})
    pivot = pivot.copy()
    for each in [each for field in pivot.fields for each in field.expressions]:
        if pivot.unpivot and (each.is_star or isinstance(each, exp.Columns)):
            chosen = context.lower(exp.select(each.copy()).from_(table.copy()), context, None)
            each.replace([exp.column(field.name, quoted=True) for field in chosen.fields])
        elif each.find(exp.Columns):
            raise unsupported(each)
    select = (_unpivot if pivot.unpivot else _pivot)(pivot, table, names)
    return context.lower(select, context, None)


def _others(names: Sequence[str], used: Iterable[Term]) -> list[Term]:
    """The columns that none of those parts reads."""
    parts = [
        part.name for node in used for each in node.find_all(exp.Column) for part in each.parts
    ]
    taken = {name for part in parts for name in named(names, part)}
    return [exp.column(name, quoted=True) for name in names if name not in taken]


def _pivot(pivot: Term, table: Term, names: Sequence[str]) -> Term:
    group = pivot.args.get("group")
    used = [*pivot.expressions, *(field.this for field in pivot.fields)]
    keys = [each.copy() for each in group.expressions] if group else _others(names, used)
    made = []
    for values in itertools.product(*(field.expressions for field in pivot.fields)):
        condition = all_of(
            [
                exp.NullSafeEQ(this=exp.paren(field.this), expression=_constant(value.unalias()))
                for field, value in zip(pivot.fields, values, strict=True)
            ]
        )
        for measure in pivot.expressions:
            parts = [value.alias or _spelled(value) for value in values]
            if measure.alias or len(pivot.expressions) > 1:
                parts.append(measure.alias or label(measure).replace("count(*)", "count_star()"))
            made.append(_only_where(measure.unalias(), condition).as_("_".join(parts), quoted=True))
    select = exp.select(*keys, *made).from_(table)
    return select.group_by(*keys) if keys else select


def _constant(value: Term) -> Term:
    """A bare word after IN is text."""
    return exp.Literal.string(value.name) if isinstance(value, exp.Column) else value.copy()


def _spelled(value: Term) -> str:
    return value.name if isinstance(value, exp.Literal | exp.Column) else label(value)


def _only_where(measure: Term, condition: Term) -> Term:
    if not any(map(is_aggregate, measure.walk())):
        raise error_at(measure, "PIVOT needs an aggregate here, such as `sum(x)` or `first(x)`.")

    def filtered(node: Term) -> Term | None:
        if not is_aggregate(node):
            return None
        own = [node.expression.this] if isinstance(node, exp.Filter) else []
        where = exp.Where(this=all_of([*own, condition]))
        return exp.Filter(this=(node.this if own else node).copy(), expression=where)

    return replaced(measure, filtered)


def _unpivot(pivot: Term, table: Term, names: Sequence[str]) -> Term:
    (field, *more), (value, *values) = pivot.fields, pivot.expressions
    if more or values or isinstance(value, exp.Tuple):
        raise unsupported(pivot, "An UNPIVOT into several columns of values")
    columns = [each.unalias() for each in field.expressions]
    labels = [
        exp.Literal.string(each.alias or (named(names, each.name) or [label(each)])[0])
        for each in field.expressions
    ]
    lists = {field.this.name: labels, value.name: [each.copy() for each in columns]}
    unfolded = (
        exp.Explode(this=exp.Array(expressions=each)).as_(name, quoted=True)
        for name, each in lists.items()
    )
    select = exp.select(*_others(names, columns), *unfolded).from_(table)
    if pivot.args.get("include_nulls"):
        return select
    is_null = exp.column(value.name, quoted=True).is_(exp.null())
    return exp.select("*").from_(select.subquery()).where(exp.not_(is_null))

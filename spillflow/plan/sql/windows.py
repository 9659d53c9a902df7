"""The window calls of a SELECT."""

import functools
from collections.abc import Sequence

from sqlglot import exp

from spillflow.core.errors import ConfigError, suggest
from spillflow.ops.window import Window
from spillflow.plan.sql.errors import error_at, errors_at
from spillflow.plan.sql.scope import Scope, label
from spillflow.plan.terms import (
    Names,
    Term,
    column,
    fingerprint,
    outside_subqueries,
    replaced,
    template,
    with_columns,
)


def with_named_windows(select: Term) -> Term:
    """The SELECT with each window of its WINDOW clause spelled out where it is used."""
    select = select.copy() if select.args.get("windows") else select
    defined: dict[str, Term] = {}

    def spell_out(window: Term) -> None:
        if (name := window.args.get("alias")) is None:
            return
        if (base := defined.get(name.name.casefold())) is None:
            raise error_at(name, f"No window is named `{name.name}`. {suggest(name.name, defined)}")
        for part, given in base.copy().args.items():
            if part in ("partition_by", "order", "spec") and not window.args.get(part):
                window.set(part, given)
        window.set("alias", None)

    for window in select.args.get("windows") or ():
        spell_out(window)
        defined[window.name.casefold()] = window
    for clause in select.iter_expressions():
        for node in (
            outside_subqueries(clause) if clause.arg_key not in ("windows", "with_") else ()
        ):
            if isinstance(node, exp.Window):
                spell_out(node)
    return select


def without_windows(scope: Scope, terms: Sequence[Term]) -> list[Term]:
    """The terms over columns that are added to the scope's rows, one for each window call."""
    terms = [replaced(term, functools.partial(_running_distinct_count, scope)) for term in terms]
    found = (node for term in terms for node in outside_subqueries(term))
    calls = {fingerprint(node): node for node in found if isinstance(node, exp.Window)}
    if not calls:
        return list(terms)
    names = Names()
    for call in calls.values():
        for node in call.find_all(exp.Column):
            scope.checked_type(node)
    texts = [names.spell(_for_each_outer_value(scope, call)) for call in calls.values()]
    expressions = {names.unused(label(c)): t for c, t in zip(calls.values(), texts, strict=True)}
    try:
        made = scope.apply(Window(expressions=expressions), names, next(iter(calls.values())))
    except ConfigError:
        for call, each in zip(calls.values(), expressions.items(), strict=True):
            with errors_at(call):
                Window(expressions=dict([each])).shape([], names.schema, {})
        raise
    return with_columns(terms, exp.Window, dict(zip(calls, made, strict=True)))


def _running_distinct_count(scope: Scope, window: Term) -> Term | None:
    """`count(DISTINCT x)` up to the current row is the count of the rows that first have an x."""
    if not (isinstance(window, exp.Window) and window.args.get("order")):
        return None
    count, frame = window.this, window.args.get("spec")
    is_distinct = isinstance(count, exp.Count) and isinstance(count.this, exp.Distinct)
    if not is_distinct or len(listed := count.this.expressions) != 1:
        return None
    if frame and (frame.text("start").upper() != "UNBOUNDED" or frame.args.get("exclude")):
        return None
    keys = [each.copy() for each in (*(window.args.get("partition_by") or ()), *listed)]
    numbered = exp.Window(
        this=exp.RowNumber(), partition_by=keys, order=window.args["order"].copy()
    )
    (number,) = without_windows(scope, [numbered])
    result = window.copy()
    result.set("this", template("count(CASE WHEN n = 1 THEN x END)", n=number, x=listed[0]))
    return result


def _for_each_outer_value(scope: Scope, call: Term) -> Term:
    call = call.copy()
    call.set("partition_by", [*map(column, scope.keys), *(call.args.get("partition_by") or ())])
    return call

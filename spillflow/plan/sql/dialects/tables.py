"""Functions that give rows, as `unnest`."""

from collections.abc import Mapping

from sqlglot import exp

from spillflow.plan.terms import Term


def unnest_as(table: Term, lists: Mapping[str, Term], outer: bool = False) -> Term:
    """What takes a table function's place in FROM: a column of each name, from the lists."""
    alias = table.args.get("alias")
    name = alias.this if alias and alias.this else exp.to_identifier(next(iter(lists)))
    if outer and isinstance(join := table.parent, exp.Join):
        join.args.update(side="LEFT", kind=None)
        join.set("on", join.args.get("on") or exp.true())
    columns = [exp.to_identifier(each, quoted=True) for each in lists]
    return exp.Unnest(
        expressions=list(lists.values()), alias=exp.TableAlias(this=name, columns=columns)
    )


def number_columns(values: Term, prefix: str) -> None:
    """Names the columns of VALUES from 1, unless its alias does."""
    holder = values.parent if isinstance(values.parent, exp.Subquery | exp.Table) else values
    alias = values.args.get("alias") or holder.args.get("alias")
    if isinstance(holder.parent, exp.From | exp.Join) and not (alias and alias.columns):
        count = len(values.expressions[0].expressions)
        names = [exp.to_identifier(f"{prefix}{i + 1}") for i in range(count)]
        name = alias.this if alias else exp.to_identifier("valueslist")
        owner = alias.parent if alias else holder
        owner.set("alias", exp.TableAlias(this=name, columns=names))

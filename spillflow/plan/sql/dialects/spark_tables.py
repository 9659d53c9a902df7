"""Where Spark SQL gets rows from: generators such as `explode`, VALUES and `range`."""

from collections.abc import Sequence

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.expr.evaluator import to_sql
from spillflow.plan.sql.dialects.rules import Rules, native
from spillflow.plan.sql.dialects.tables import number_columns
from spillflow.plan.terms import Term

RULES = Rules()


@RULES.node(exp.Values)
def _values(values: Term) -> None:
    number_columns(values, "col")


@RULES.node(exp.Table)
def _range(table: Term) -> None:
    if isinstance(table.this, exp.Anonymous) and table.this.name.lower() == "range":
        alias = table.args.get("alias") or exp.TableAlias(this=exp.to_identifier("range"))
        alias.set("columns", alias.columns or [exp.to_identifier("id")])
        table.set("alias", alias)


_GENERATORS = exp.Explode, exp.ExplodeOuter, exp.Posexplode, exp.PosexplodeOuter, exp.Stack


def _lists(generator: Term) -> dict[str, Term]:
    """By the names that Spark gives its columns."""
    if isinstance(generator, exp.Stack):
        if not generator.this.is_int or (rows := generator.this.to_py()) < 1:
            raise ConfigError(f"{to_sql(generator)} should begin with a number of rows.")
        cells = generator.expressions
        width = -(-len(cells) // rows)
        cells = [*cells, *(exp.Null() for _ in range(rows * width - len(cells)))]
        return {f"col{i}": exp.Array(expressions=cells[i::width]) for i in range(width)}
    lists = {"col": generator.this}
    if isinstance(generator, exp.Posexplode):
        lists = {"pos": native("range(0, len(a))", a=generator.this), **lists}
    if isinstance(generator, exp.ExplodeOuter):
        return {name: native("if(len(a) > 0, a, [NULL])", a=each) for name, each in lists.items()}
    return lists


def _named(generator: Term, given: Sequence[Term]) -> list[tuple[Term, Term]]:
    lists = _lists(generator)
    if given and len(given) != len(lists):
        raise ConfigError(f"{to_sql(generator)} gives {len(lists)} column{'s' * (len(lists) > 1)}.")
    return list(zip(given or map(exp.to_identifier, lists), lists.values(), strict=True))


@RULES.node(exp.Select)
def _generators(select: Term) -> None:
    """Several of them would give all pairs in Spark, and go side by side in DuckDB."""
    calls = [each for each in select.expressions if isinstance(each.unalias(), _GENERATORS)]
    calls += [e for e in select.expressions if isinstance(e, exp.Aliases) and e not in calls]
    if len(calls) > 1:
        raise ConfigError(f"{to_sql(calls[1])} is a second generator. Give each a LATERAL VIEW.")
    for item in calls:
        given = item.aliases if isinstance(item, exp.Aliases) else [item.args.get("alias")]
        generator = item.this if isinstance(item, exp.Aliases | exp.Alias) else item
        if isinstance(generator, _GENERATORS):
            named = _named(generator, list(filter(None, given)))
            item.replace([exp.Alias(this=exp.Explode(this=each), alias=n) for n, each in named])
    for view in list(select.args.get("laterals") or ()):
        if isinstance(view.this, (*_GENERATORS, exp.Inline)):
            select.append("joins", _as_join(view.pop()))


def _as_join(view: Term) -> Term:
    alias, lists = view.args.get("alias") or exp.TableAlias(), [view.this]
    if not isinstance(view.this, exp.Inline):
        named = _named(view.this, alias.columns)
        alias.set("columns", [name for name, _ in named])
        lists = [each for _, each in named]
    alias.set("this", alias.this or exp.to_identifier(f"view {view.this.sql('spark')}"))
    how = {"side": "LEFT", "on": exp.true()} if view.args.get("outer") else {"kind": "CROSS"}
    return exp.Join(this=exp.Unnest(expressions=lists, alias=alias), **how)

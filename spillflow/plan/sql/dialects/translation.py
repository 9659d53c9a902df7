"""From another dialect's text to DuckDB's."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect

from spillflow.expr.dialect import generate_sql
from spillflow.plan.sql.dialects import bigquery, common, postgres, snowflake, spark, spark_tables
from spillflow.plan.sql.dialects.rules import Rules, operand
from spillflow.plan.sql.errors import errors_at
from spillflow.plan.terms import Term

_OWN_RULES = {
    **dict.fromkeys(("spark", "spark2", "databricks"), spark.RULES | spark_tables.RULES),
    "postgres": postgres.RULES,
    "snowflake": snowflake.RULES,
    "bigquery": bigquery.RULES,
}


@functools.cache
def _rules(dialect: str) -> Rules:
    return _OWN_RULES.get(dialect, Rules()) | common.rules_for(dialect)


def parse_in(dialect: str, text: str) -> list[Term]:
    """The text's statements, in which each call that has a rule is as it was written."""
    reader = Dialect.get_or_raise(dialect)
    return list(_parser(dialect)(dialect=reader).parse(reader.tokenize(text), text))


@functools.cache
def _parser(dialect: str) -> Any:
    reader, calls = Dialect.get_or_raise(dialect), _rules(dialect).calls
    stock = reader.parser_class

    def builder(name: str, build: Callable[..., Term]) -> Callable[..., Term]:
        options = {"dialect": reader} if "dialect" in inspect.signature(build).parameters else {}

        def choose(arguments: list[Term]) -> Term:
            if (name.lower(), len(arguments)) in calls:
                return exp.Anonymous(this=name, expressions=arguments)
            return build(arguments, **options)

        return choose

    names = {name.upper() for name, _ in calls} & stock.FUNCTIONS.keys()
    ours = {name: builder(name, stock.FUNCTIONS[name]) for name in names}
    return type("Parser", (stock,), {"FUNCTIONS": stock.FUNCTIONS | ours})


def translated(tree: Term, dialect: str) -> str:
    """The query in DuckDB's SQL. Rules see the innermost nodes first, and none that a rule made."""
    holder, rules = exp.Paren(this=tree.copy()), _rules(dialect)
    for rule in rules.first:
        rule(holder)
    for node in reversed(list(holder.this.walk(bfs=False))):
        with errors_at(node):
            if (new := _rewritten(node, rules)) is not None:
                node.replace(operand(new))
    return generate_sql(holder.this.pop())


def _rewritten(node: Term, rules: Rules) -> Term | None:
    if isinstance(node, exp.Anonymous) and (
        rule := rules.calls.get((node.name.lower(), len(node.expressions)))
    ):
        return rule(*node.expressions)
    return next((new for rule in rules.of_node(node) if (new := rule(node)) is not None), None)

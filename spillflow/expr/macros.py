"""Functions that are short for other SQL."""

import functools

import sqlglot

from spillflow.backend import Column, Frame
from spillflow.core.errors import ConfigError
from spillflow.expr.evaluator import Evaluator, Node, arguments, evaluates, to_sql


def defined_as(call: str, body: str, known_as: type | None = None) -> None:
    """Registers `call`, such as `cot(a)`. `known_as` is sqlglot's class for it, if it has one.

    Each argument is evaluated once, and `body` then reads it as a column, unless it is a constant.
    """
    name, _, listed = call.removesuffix(")").partition("(")
    parameters = listed.split(", ")

    def handler(scope: Evaluator, node: Node) -> Column:
        given = dict(zip(parameters, arguments(node, len(parameters)), strict=True))
        columns = {p: scope.value(each) for p, each in given.items() if not scope.is_constant(each)}

        def bind(part: Node) -> Node:
            is_constant = isinstance(part, sqlglot.exp.Column) and part.name not in columns
            return given[part.name].copy() if is_constant else part

        tree = _parsed(body).transform(bind)
        try:
            return Evaluator(Frame(scope.backend, columns, scope.frame.rows), tree).value(tree)
        except ConfigError as error:
            raise ConfigError(f"{to_sql(node)} stands for `{body}`. {error.problem}") from None

    handler.__doc__ = f"`{call}`: Short for `{body}`."
    evaluates(known_as or name)(handler)


@functools.cache
def _parsed(body: str) -> Node:
    return sqlglot.parse_one(body, read="duckdb")

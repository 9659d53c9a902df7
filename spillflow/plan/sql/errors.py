"""Problems with a part of a query."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.expr.evaluator import to_sql
from spillflow.plan.terms import Term


class QueryError(ConfigError):
    """A problem with the part of the query that `node` is."""

    node: Term = None


def error_at(node: Term, problem: str) -> QueryError:
    """The error for a problem there."""
    error = QueryError(problem)
    error.node = node
    return error


def unsupported(node: Term, what: str | None = None) -> QueryError:
    """The error for SQL that is valid, and that no node does."""
    return error_at(node, f"{what or to_sql(node)} is not among the SQL that Spillflow runs.")


def refuse_clauses(node: Term, *allowed: str) -> None:
    """Raises if the node has any but these arguments, rather than ignore it."""
    for name, given in node.args.items():
        if given and name not in allowed:
            part = given[0] if isinstance(given, list) else given
            raise unsupported(part if isinstance(part, exp.Expr) else node)


@contextmanager
def errors_at(node: Term) -> Iterator[None]:
    """Places any error from this block that has no place yet."""
    try:
        yield
    except ConfigError as error:
        raise error if isinstance(error, QueryError) else error_at(node, error.problem) from None

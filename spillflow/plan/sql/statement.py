"""A query's text: parsing it, and saying where in it something is wrong."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

from spillflow.core.errors import ConfigError, suggest
from spillflow.expr.comprehensions import without_comprehensions
from spillflow.expr.depth import MOST_LEVELS, deep_stack
from spillflow.expr.dialect import Spillflow
from spillflow.plan.sql.dialects.translation import parse_in, translated
from spillflow.plan.sql.errors import QueryError
from spillflow.plan.sql.shorthands import without_shorthands
from spillflow.plan.terms import Term, is_query, ref_of

_NATIVE = "duckdb"
_SHOWN = 40
_ONE_QUERY = "The query should be one SELECT statement."


@dataclass(frozen=True)
class Statement:
    """`tree` is in DuckDB's dialect. `original` is that of the text, where it is in another."""

    text: str
    tree: Term
    original: Term

    @property
    def tables(self) -> list[str]:
        """The names that it reads and does not define, the outermost query's first."""
        scopes = traverse_scope(self.tree)
        found = (source for scope in reversed(scopes) for source in scope.sources.values())
        return list(dict.fromkeys(each.name for each in found if isinstance(each, exp.Table)))

    @contextmanager
    def located(self) -> Iterator[None]:
        """Adds the line and column to a `QueryError` from this block."""
        try:
            with deep_stack():
                yield
        except QueryError as error:
            raise ConfigError(error.problem + _place(self.text, self._start(error.node))) from None
        except RecursionError:
            raise _too_deep() from None

    def _start(self, node: Term) -> int | None:
        """Only names and literals know their places. A translated one is sought in the original."""
        for each in (node, *_ancestors(node)):
            placed = [part for part in each.walk() if "start" in part.meta]
            if placed and self.original is not self.tree:
                written = [p for p in self.original.walk() if "start" in p.meta and p.name]
                names = (ref.column.name if (ref := ref_of(p)) else p.name for p in placed)
                alike = ([p for p in written if p.name.casefold() == n.casefold()] for n in names)
                placed = next(filter(None, alike), [])
            if placed:
                return int(min(part.meta["start"] for part in placed))
        return None


def _ancestors(node: Term) -> Iterator[Term]:
    while (node := node.parent) is not None:
        yield node


def _place(text: str, start: int | None) -> str:
    if start is None:
        return ""
    line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
    near = text[start : start + _SHOWN].partition("\n")[0].rstrip()
    return f" See line {line}, column {column} of the query: `{near}`."


def _too_deep() -> ConfigError:
    return ConfigError(
        f"The query is nested more than {MOST_LEVELS} levels deep. Split it into steps."
    )


@functools.lru_cache(maxsize=256)
def parse_statement(text: str, dialect: str = _NATIVE) -> Statement:
    """Raises `ConfigError` unless the text is one query."""
    if dialect not in (known := [each.value for each in sqlglot.Dialects if each.value]):
        raise ConfigError(f"There is no dialect `{dialect}`. {suggest(dialect, known)}")
    try:
        with deep_stack():
            if dialect == _NATIVE:
                original = tree = _written_out(_only_query(text, dialect))
            else:
                original = _only_query(text, dialect)
                with Statement(text, original, original).located():
                    tree = _written_out(_only_query(translated(original, dialect), _NATIVE))
    except RecursionError:
        raise _too_deep() from None
    return Statement(text, tree, original)


def _written_out(tree: Term) -> Term:
    if not is_query(tree := without_shorthands(without_comprehensions(tree))):
        raise ConfigError(_ONE_QUERY)
    return tree


def _only_query(text: str, dialect: str) -> Term:
    try:
        found = sqlglot.parse(text, Spillflow) if dialect == _NATIVE else parse_in(dialect, text)
    except sqlglot.errors.ParseError as error:
        first = error.errors[0] if error.errors else None
        if first is None:
            raise ConfigError(f"The query is not valid SQL: {error}") from None
        near = first["highlight"]
        column = max(1, first["col"] - len(near) + 1)
        raise ConfigError(
            f"The query is not valid SQL at line {first['line']}, column {column}, near `{near}`."
        ) from None
    except sqlglot.errors.SqlglotError as error:
        raise ConfigError(f"The query is not valid SQL: {error}") from None
    trees = [each for each in found if each and not isinstance(each, exp.Semicolon)]
    if len(trees) != 1:
        raise ConfigError(_ONE_QUERY)
    return trees[0]

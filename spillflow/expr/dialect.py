"""DuckDB's SQL as sqlglot reads and writes it, except where that would lose the meaning."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sqlglot import ErrorLevel, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import SqlglotError
from sqlglot.generators.duckdb import DuckDBGenerator
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import Token, TokenType

from spillflow.core.errors import ConfigError

_BEFORE_ARGUMENTS = (TokenType.L_PAREN, TokenType.COMMA)
_AFTER_INDEX = (TokenType.COMMA, TokenType.R_PAREN, TokenType.ARROW, TokenType.DARROW)
# sqlglot drops the quotes of the first one's zone, and writes the second with other word breaks.
_LEFT_AS_WRITTEN = ("TIME_BUCKET", "INITCAP")


def _without(functions: Mapping[str, Any]) -> dict[str, Any]:
    return {name: build for name, build in functions.items() if name not in _LEFT_AS_WRITTEN}


class Spillflow(DuckDB):
    """The dialect to give sqlglot as `read`, or to write with."""

    class Parser(DuckDBParser):
        FUNCTIONS: ClassVar[dict[str, Any]] = _without(DuckDBParser.FUNCTIONS)
        FUNCTION_PARSERS: ClassVar[dict[str, Any]] = _without(DuckDBParser.FUNCTION_PARSERS)

    class Generator(DuckDBGenerator):
        IGNORE_RESPECT_NULLS_WINDOW_FUNCTIONS: ClassVar[Any] = (
            *DuckDBGenerator.IGNORE_RESPECT_NULLS_WINDOW_FUNCTIONS,
            *(exp.First, exp.Last),
        )

    def tokenize(self, sql: str, dialect: Any = None) -> list[Token]:
        """In `lower(j -> 'a')` the arrow is JSON's. A plus before `j` rules out a lambda."""
        tokens = super().tokenize(sql, dialect)
        for i in reversed(range(1, len(tokens) - 3)):
            before, _, arrow, path, after = (each.token_type for each in tokens[i - 1 : i + 4])
            is_text = path == TokenType.STRING and after != TokenType.DPIPE
            is_path = is_text or (path == TokenType.NUMBER and after in _AFTER_INDEX)
            if arrow == TokenType.ARROW and before in _BEFORE_ARGUMENTS and is_path:
                name = tokens[i]
                tokens.insert(
                    i, Token(TokenType.PLUS, "+", name.line, name.col, name.start, name.end)
                )
        return tokens

    def to_json_path(self, path: exp.Expr | None) -> exp.Expr | None:
        """A path stays text, since sqlglot cannot write every path that it reads."""
        return path


def generate_sql(tree: exp.Expr) -> str:
    """The tree as SQL. It may change the tree, and refuses what sqlglot would drop a part of."""
    try:
        return tree.sql(Spillflow, copy=False, unsupported_level=ErrorLevel.RAISE)
    except (SqlglotError, AttributeError) as error:  # the second for a call that lacks a part
        raise ConfigError(f"This SQL cannot be run as it is written: {error}") from None


def display_sql(tree: exp.Expr, **options: Any) -> str:
    """The tree as SQL for a name or a message."""
    return tree.sql(Spillflow, unsupported_level=ErrorLevel.IGNORE, **options)

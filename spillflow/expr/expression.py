"""Parsed expressions, as operators use them."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import sqlglot
from sqlglot import exp

from spillflow.backend import Column, Frame, get_backend
from spillflow.core.errors import ConfigError
from spillflow.core.types import leaves
from spillflow.expr import decimals
from spillflow.expr.comprehensions import without_comprehensions
from spillflow.expr.depth import MOST_LEVELS, deep_stack, levels
from spillflow.expr.dialect import Spillflow, generate_sql
from spillflow.expr.evaluator import Evaluator, Node, abbreviated_sql, resolve


@dataclass(frozen=True)
class Expression:
    """One SQL expression."""

    tree: Node

    @functools.cached_property
    def text(self) -> str:
        """The expression in a standard spelling."""
        with deep_stack():
            return generate_sql(self.tree.copy())

    def columns(self, available: Collection[str]) -> list[str]:
        """The columns that it reads. Raises `ConfigError` if one is not available."""
        return list(dict.fromkeys(resolve(node, available) for node in self._column_nodes))

    @functools.cached_property
    def _column_nodes(self) -> list[Node]:
        return list(self.tree.find_all(exp.Column, bfs=False))

    @functools.cached_property
    def _column_name(self) -> str:
        """Most keys and arguments are just a column, which takes no evaluator."""
        return self.tree.name if isinstance(self.tree, exp.Column) and not self.tree.table else ""

    @functools.cached_property
    def _casts_to_decimal(self) -> bool:
        return any(kind.is_type("decimal", "int128") for kind in self.tree.find_all(exp.DataType))

    def type(self, schema: pa.Schema) -> pa.DataType:
        """The result's type. Raises `ConfigError` for whatever can be refused without data."""
        return self.evaluate(self._no_rows(schema)).type

    def evaluate(self, frame: Frame) -> Column:
        """The value in each row.

        A literal such as 0.1 is exact, but only a decimal column or cast gives a decimal result.
        """
        if self._column_name and self._column_name in frame.columns:
            return frame[self._column_name]
        with deep_stack():
            result = Evaluator(frame, self.tree).value(self.tree)
        if pa.types.is_decimal(result.type) and not self._asks_for_decimals(frame):
            return decimals.to_floats(result)
        return result

    def mask(self, frame: Frame) -> Column:
        """Where the expression is true, without nulls."""
        with deep_stack():
            return Evaluator(frame, self.tree).typed(self.tree, pa.bool_()).fill_null(False)

    def condition_columns(self, schema: pa.Schema) -> list[str]:
        """`columns`, of an expression that must be true or false."""
        self.mask(self._no_rows(schema))
        return self.columns(schema.names)

    def _no_rows(self, schema: pa.Schema) -> Frame:
        host, names = get_backend("cpu"), self.columns(schema.names)
        return Frame(host, {name: host.full(None, 0, schema.field(name).type) for name in names}, 0)

    def _asks_for_decimals(self, frame: Frame) -> bool:
        kinds = [kind for name in self.columns(frame.names) for kind in leaves(frame[name].type)]
        if any(pa.types.is_decimal(kind) or kind == pa.uint64() for kind in kinds):
            return True
        return self._casts_to_decimal


def quoted(name: str) -> str:
    """A column's name as SQL."""
    return str(exp.column(name, quoted=True).sql(dialect="duckdb"))


@functools.lru_cache(maxsize=16_384)  # a pipeline with more would parse each at every use
def parse(text: str) -> Expression:
    """Raises `ConfigError` unless `text` is a single expression."""
    try:
        with deep_stack():
            expression = Expression(_tree_of(text))
        if levels(expression.tree) <= MOST_LEVELS:
            expression.text  # noqa: B018 - what cannot be spelled is refused here, and not later
            return expression
    except RecursionError:
        pass
    raise ConfigError(
        f"{abbreviated_sql(text)} is nested more than {MOST_LEVELS} levels deep. Compute its inner "
        "parts in a `derive` step before this one, or list the branches of one CASE."
    )


def _tree_of(text: str) -> Node:
    try:
        trees = sqlglot.parse(text, read=Spillflow)
    except sqlglot.errors.SqlglotError as error:
        if isinstance(error.__cause__, RecursionError):
            raise error.__cause__ from None
        details = getattr(error, "errors", None)
        where = f" near `{details[0]['highlight']}`" if details else ""
        raise ConfigError(f"{abbreviated_sql(text)} is not valid SQL{where}.") from None
    if len(trees) != 1 or trees[0] is None or trees[0].find(exp.Query, exp.Command, exp.Alias):
        raise ConfigError(
            f"{abbreviated_sql(text)} should be one SQL expression, such as `price * 2 > cost`."
        )
    return without_comprehensions(trees[0])

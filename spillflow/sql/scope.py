"""Walking a syntax tree over a frame, and the table of what each kind of node does."""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column, Frame, get_backend
from spillflow.backend.types import integer_range, type_name
from spillflow.errors import ConfigError, suggest
from spillflow.sql.casts import convert
from spillflow.sql.types import common_type

Node = Any
"""A node of sqlglot's tree."""

Handler = Callable[["Scope", Node], Column]

HANDLERS: dict[type | str, Handler] = {}
"""By the node's class, or by name for the functions that sqlglot does not know."""


def handles(*kinds: type | str) -> Callable[[Handler], Handler]:
    """Decorator that says which nodes a function evaluates."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def shown(node: Node) -> str:
    """A node as SQL, for a message."""
    return f"`{node.sql(dialect='duckdb')}`"


def resolve(node: Node, available: Sequence[str]) -> str:
    """The column that a node names: exactly, or else the only one that differs in case alone."""
    name = ".".join(part.name for part in node.parts)
    if name in available:
        return name
    similar = [each for each in available if each.casefold() == name.casefold()]
    if len(similar) != 1:
        raise ConfigError(f"No column is named `{name}`. {suggest(name, available)}")
    return similar[0]


def is_constant(node: Node) -> bool:
    """Whether a node has the same value in every row."""
    return node.find(exp.Column) is None


class Scope:
    """Evaluates nodes over one frame. A result's type never depends on the values."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.backend = frame.backend
        self.text = frame.backend.text

    def value(self, node: Node) -> Column:
        """The node's value in each row."""
        column = self._evaluate(node)
        return self._repeated(column) if is_constant(node) else column

    def values(self, nodes: Sequence[Node], kind: pa.DataType) -> list[Column]:
        """The nodes' values, converted to a type that SQL reaches without being asked."""
        columns = [self._evaluate(node) for node in nodes]
        for node, column in zip(nodes, columns, strict=True):
            if not node.is_string and common_type(column.type, kind) != kind:
                raise wrong_type(node, column, type_name(kind))
        return self._converted(nodes, columns, lambda _: kind)

    def typed(self, node: Node, kind: pa.DataType) -> Column:
        """`values` of one node."""
        return self.values([node], kind)[0]

    def unified(self, nodes: Sequence[Node]) -> list[Column]:
        """The nodes' values in their common type."""
        columns = [self._evaluate(node) for node in nodes]
        kind = unified_type(nodes, columns)
        return self._converted(nodes, columns, lambda _: kind)

    def operands(
        self, nodes: Sequence[Node], choose: Callable[[list[pa.DataType]], Sequence[pa.DataType]]
    ) -> list[Column]:
        """The nodes' values, in the types that `choose` picks given their own."""
        columns = [self._evaluate(node) for node in nodes]
        return self._converted(nodes, columns, choose([c.type for c in columns]).__getitem__)

    def constant(self, node: Node, kind: pa.DataType) -> Any:
        """The Python value of an argument that must be the same in every row."""
        value = _ONE_ROW.typed(node, kind).to_list()[0] if is_constant(node) else None
        if value is None:
            raise ConfigError(f"In {shown(node.parent)}, {shown(node)} should be a constant.")
        return value

    def full(self, value: Any, kind: pa.DataType) -> Column:
        """One value in every row."""
        return self.backend.full(value, self.frame.rows, kind)

    def _evaluate(self, node: Node) -> Column:
        """A constant is a column of one row on the host."""
        return _fold(node) if is_constant(node) else _handler(node)(self, node)

    def _converted(
        self, nodes: Sequence[Node], columns: Sequence[Column], kind: Callable[[int], pa.DataType]
    ) -> list[Column]:
        return [
            self._repeated(_fold(node, kind(i))) if is_constant(node) else convert(column, kind(i))
            for i, (node, column) in enumerate(zip(nodes, columns, strict=True))
        ]

    def _repeated(self, constant: Column) -> Column:
        return self.full(constant.to_list()[0], constant.type)


_ONE_ROW = Scope(Frame(get_backend("cpu"), {}, 1))
_folding = threading.RLock()


@dataclass(frozen=True)
class _Constant:
    """Compared by `spelling`, since sqlglot's own equality ignores the case of some text."""

    spelling: Hashable
    node: Node = field(compare=False)


def _spelling(part: Any) -> Hashable:
    if isinstance(part, list):
        return tuple(map(_spelling, part))
    if isinstance(part, exp.Expr):
        return type(part), *((key, _spelling(value)) for key, value in part.args.items())
    return repr(part)


def _handler(node: Node) -> Handler:
    key = node.name.lower() if isinstance(node, exp.Anonymous) else type(node)
    if key not in HANDLERS:
        raise ConfigError(f"{shown(node)} is not among the SQL that Spillflow evaluates.")
    return HANDLERS[key]


def _fold(node: Node, kind: pa.DataType | None = None) -> Column:
    """A constant's value, computed once for all partitions: a date takes hundreds of calls."""
    with _folding:
        return _folded(_Constant(_spelling(node), node), kind)


@functools.lru_cache(maxsize=4096)
def _folded(constant: _Constant, kind: pa.DataType | None) -> Column:
    if kind is None:
        return _handler(constant.node)(_ONE_ROW, constant.node)
    return convert(_folded(constant, None), kind)


def unified_type(nodes: Sequence[Node], columns: Sequence[Column]) -> pa.DataType:
    """The type in which values meet. A quoted or whole-number literal takes that of the others."""
    kind = pa.null()
    literals_last = sorted(zip(nodes, columns, strict=True), key=_literal_rank)
    for node, column in literals_last:
        if node.is_string and not pa.types.is_null(kind):
            continue
        if node.is_int and pa.types.is_integer(kind):
            lowest, highest = integer_range(kind)
            if lowest <= node.to_py() <= highest:
                continue
        wider = common_type(kind, column.type)
        if wider is None:
            raise wrong_type(node, column, type_name(kind))
        kind = wider
    return kind


def _literal_rank(pair: tuple[Node, Column]) -> int:
    return 2 if pair[0].is_string else int(pair[0].is_int)


def wrong_type(node: Node, column: Column, wanted: str) -> ConfigError:
    """The error for an argument of another type than its place takes."""
    place = f"In {shown(node.parent)}, " if node.parent else ""
    return ConfigError(
        f"{place}{shown(node)} is {type_name(column.type)}, where {wanted} is needed. Use CAST."
    )


def refuse_arguments(node: Node, *names: str) -> None:
    """Raises if the node has one of these optional arguments, rather than ignore it."""
    if any(node.args.get(name) for name in names):
        raise ConfigError(f"{shown(node)} has an argument that Spillflow does not support.")


def arguments(node: Node, count: int) -> list[Node]:
    """The arguments of a function that sqlglot does not know, and so has not counted."""
    if len(node.expressions) != count:
        raise ConfigError(f"{shown(node)} should have {count} argument{'s' * (count > 1)}.")
    return list(node.expressions)

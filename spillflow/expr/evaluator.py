"""Walking a syntax tree over a frame, and the table of what each kind of node does."""

import functools
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column, Frame, get_backend
from spillflow.core.errors import ConfigError, suggest
from spillflow.core.types import integer_range, type_name
from spillflow.expr.calendar import to_ticks
from spillflow.expr.casts import convert
from spillflow.expr.depth import CHAINED, deep_stack
from spillflow.expr.dialect import display_sql
from spillflow.expr.types import common_type

Node = Any
"""A node of sqlglot's tree."""

_Values = dict[int, tuple[Node, Column]]
"""By a node's id, which stays its own while the node is held."""

Handler = Callable[["Evaluator", Node], Column]

PARAMETER = "__spillflow_parameter__"
"""Starts the name of the column that holds a lambda's parameter."""

HANDLERS: dict[type | str, Handler] = {}
"""By the node's class, or by name for the functions that sqlglot does not know."""


def evaluates(*kinds: type | str) -> Callable[[Handler], Handler]:
    """Decorator that says which nodes a function evaluates.

    The function's docstring is its entry in the reference: SQL in backticks, and what it gives.
    """

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def to_sql(node: Node) -> str:
    """A node as SQL, for a message, without what a dialect's rules have put around its values."""
    with deep_stack():
        node = node.copy()
        for call in reversed(list(node.find_all(exp.Anonymous))):
            if function_name(call) == "by_type" and call.parent and call.expressions:
                call.replace(call.expressions[0])
        return abbreviated_sql(display_sql(node, copy=False))


def abbreviated_sql(text: str) -> str:
    """SQL for a message, without the middle if it is long."""
    return f"`{text}`" if len(text) <= 300 else f"`{text[:140]} ... {text[-140:]}`"


def resolve(node: Node, available: Collection[str]) -> str:
    """The column that a node reads: see `resolve_fields`."""
    return resolve_fields(node, available)[0]


def resolve_fields(node: Node, available: Collection[str]) -> tuple[str, list[str]]:
    """The column that a node names: exactly, or else the only one that differs in case alone.

    Where no column is named `a.b`, that is the column `a`, and the names of the fields within it.
    """
    parts = [part.name for part in node.parts]
    for count in range(len(parts), 0, -1):
        name = ".".join(parts[:count])
        if name in available:
            return name, parts[count:]
        similar = [each for each in available if each.casefold() == name.casefold()]
        if len(similar) == 1:
            return similar[0], parts[count:]
    name = ".".join(parts)
    raise ConfigError(f"No column is named `{name}`. {suggest(name, available)}")


def columns_read(node: Node, available: Collection[str]) -> list[str]:
    """The columns that a node reads, in order."""
    found = node.find_all(exp.Column, bfs=False)
    return list(dict.fromkeys(resolve(each, available) for each in found))


class Evaluator:
    """Evaluates the nodes of one tree over one frame, each once.

    A result's type never depends on the values. Constants are folded, but for those within one
    that is being folded.
    """

    def __init__(
        self, frame: Frame, tree: Node, outer: "Evaluator | None" = None, folding: bool = True
    ) -> None:
        self.frame = frame
        self.backend = frame.backend
        self.text = frame.backend.text
        self._tree, self._outer = tree, outer
        self._varying: set[int] = outer._varying if outer else _varying_nodes(tree)
        self._folding: bool = outer._folding if outer else folding
        self._known: _Values = {}

    @functools.cached_property
    def without_rows(self) -> "Evaluator":
        """A scope on the host with the same columns, in which to learn types."""
        if self._outer:
            return self._outer.without_rows
        host, columns = get_backend("cpu"), self.frame.columns
        empty = {n: host.full(None, 0, columns[n].type) for n in self.inputs(self._tree)}
        return _EmptyScope(Frame(host, empty, 0), self._tree, self)

    def only(self, mask: Column, node: Node) -> "Evaluator":
        """The scope in which to evaluate `node` for just the rows of `mask`."""
        return Evaluator(self.frame.select(self.inputs(node)).filter(mask), node, self)

    def inputs(self, node: Node) -> list[str]:
        """The columns of the frame that a node may read, lambdas' parameters among them."""
        parameters = [name for name in self.frame.columns if name.startswith(PARAMETER)]
        return [*columns_read(node, self.frame.columns), *parameters]

    def is_constant(self, node: Node) -> bool:
        """Whether a node has the same value in every row."""
        return id(node) not in self._varying

    def value(self, node: Node) -> Column:
        """The node's value in each row."""
        column = self._evaluate(node)
        return self._repeated(column) if self._folds(node) else column

    def values(self, nodes: Sequence[Node], kind: pa.DataType) -> list[Column]:
        """The nodes' values, converted to a type that SQL reaches without being asked."""
        columns = [self._evaluate(node) for node in nodes]
        for node, column in zip(nodes, columns, strict=True):
            _require(node, column, kind)
        return self._converted(nodes, columns, lambda _: kind)

    def typed(self, node: Node, kind: pa.DataType) -> Column:
        """`values` of one node."""
        return self.values([node], kind)[0]

    def converted(self, node: Node, kind: pa.DataType) -> Column:
        """A node's value, cast to any type."""
        return self.operands([node], lambda _: [kind])[0]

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

    def types(self, nodes: Sequence[Node]) -> list[pa.DataType]:
        """The types of nodes whose values are about to be asked for."""
        return [self._evaluate(node).type for node in nodes]

    def common_type(self, nodes: Sequence[Node]) -> pa.DataType:
        """The type that `unified` would give, without a look at any row."""
        return unified_type(nodes, [self.without_rows._evaluate(node) for node in nodes])

    def constant(self, node: Node, kind: pa.DataType) -> Any:
        """The Python value of an argument that must be the same in every row."""
        if self.is_constant(node):
            _require(node, fold_constant(node), kind)
            if (value := fold_constant(node, kind).to_list()[0]) is not None:
                return value
        raise ConfigError(f"In {to_sql(node.parent)}, {to_sql(node)} should be a constant.")

    def full(self, value: Any, kind: pa.DataType) -> Column:
        """One value in every row."""
        return self.backend.full(value, self.frame.rows, kind)

    def _folds(self, node: Node) -> bool:
        return self._folding and self.is_constant(node)

    def _evaluate(self, node: Node) -> Column:
        """A folded constant is a column of one row on the host."""
        if self._folds(node):
            return fold_constant(node)
        if id(node) in self._known:
            return self._known[id(node)][1]
        # A value is kept until its parent is done, which may so ask for it more than once.
        siblings, self._known = self._known, {}
        try:
            for link in reversed(self._chain(node)):
                column = self._compute(link)
                self._known = {id(link): (link, column)}
        finally:
            self._known = siblings
        siblings[id(node)] = node, column
        return column

    def _compute(self, node: Node) -> Column:
        return _handler(node)(self, node)

    def _chain(self, node: Node) -> list[Node]:
        """`a + b + c`, `a + b`: the node, and the run of operators to its left."""
        links = [node]
        while isinstance(node, CHAINED) and isinstance(node := node.this, CHAINED):
            if self._folds(node):
                break
            links.append(node)
        return links

    def _converted(
        self, nodes: Sequence[Node], columns: Sequence[Column], kind: Callable[[int], pa.DataType]
    ) -> list[Column]:
        return [
            self._repeated(fold_constant(node, kind(i)))
            if self._folds(node)
            else convert(column, kind(i))
            for i, (node, column) in enumerate(zip(nodes, columns, strict=True))
        ]

    def _repeated(self, constant: Column) -> Column:
        kind = constant.type
        if self.backend is constant.backend:
            return constant.repeated(self.frame.rows)
        if pa.types.is_nested(kind):
            return self.backend.column(constant.to_arrow()).repeated(self.frame.rows)
        if pa.types.is_temporal(kind):
            # Python's own dates end with the year 9999.
            ticks = to_ticks(constant).to_list()[0]
            stored = self.full(ticks, pa.int32() if kind.bit_width == 32 else pa.int64())
            return self.backend.numbers.reinterpret(stored, kind)
        return self.full(constant.to_list()[0], kind)


class _EmptyScope(Evaluator):
    """Keeps every value, so that a conditional asks the type of those inside it at no cost."""

    def __init__(self, frame: Frame, tree: Node, outer: Evaluator) -> None:
        super().__init__(frame, tree, outer)
        self._all: _Values = {}

    @property
    def without_rows(self) -> Evaluator:
        return self

    def only(self, mask: Column, node: Node) -> Evaluator:
        return self

    def _compute(self, node: Node) -> Column:
        if id(node) not in self._all:
            self._all[id(node)] = node, super()._compute(node)
        return self._all[id(node)][1]


def _varying_nodes(tree: Node) -> set[int]:
    """The ids of the nodes that read a column or a parameter, or that fail for any row."""
    varying: set[int] = set()
    for node in filter(_varies, tree.walk()):
        while node is not None and id(node) not in varying:
            varying.add(id(node))
            node = node.parent
    return varying


def _varies(node: Node) -> bool:
    if isinstance(node, exp.Identifier):
        is_field = isinstance(node.parent, exp.Dot) and node.arg_key == "expression"
        is_label = (
            isinstance(node.parent, exp.PropertyEQ | exp.ColumnDef) and node.arg_key == "this"
        )
        return not (is_field or is_label)
    return isinstance(node, exp.Anonymous) and node.name.lower() == "error"


def _require(node: Node, column: Column, kind: pa.DataType) -> None:
    if not node.is_string and common_type(column.type, kind) != kind:
        raise wrong_type(node, column, type_name(kind))


def _handler(node: Node) -> Handler:
    key = node.name.lower() if isinstance(node, exp.Anonymous) else type(node)
    if key in (exp.CurrentDate, exp.CurrentTimestamp, exp.Rand, exp.Uuid, "now"):
        raise ConfigError(
            f"{to_sql(node)} would differ between workers and between retries. Write the value out."
        )
    if key not in HANDLERS:
        raise ConfigError(f"{to_sql(node)} is not among the SQL that Spillflow evaluates.")
    return HANDLERS[key]


_folding = threading.RLock()


@dataclass(frozen=True)
class _Constant:
    """Compared by `spelling`, since sqlglot's own equality ignores the case of some text."""

    spelling: Hashable
    node: Node = field(compare=False)


def _spelling(tree: Node) -> Hashable:
    def outline(part: Any) -> Any:
        if isinstance(part, list):
            return tuple(map(outline, part))
        return type(part) if isinstance(part, exp.Expr) else repr(part)

    return tuple(
        (type(node), *((key, outline(part)) for key, part in node.args.items()))
        for node in tree.walk()
    )


def fold_constant(node: Node, kind: pa.DataType | None = None) -> Column:
    """A constant as one row on the host, computed once for all partitions."""
    constant = _Constant(_spelling(node), node)
    with _folding:
        return _folded(constant, kind)


@functools.lru_cache(maxsize=4096)
def _folded(constant: _Constant, kind: pa.DataType | None) -> Column:
    if kind is None:
        one_row = Frame(get_backend("cpu"), {}, 1)
        return Evaluator(one_row, constant.node, folding=False).value(constant.node)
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
    place = f"In {to_sql(node.parent)}, " if node.parent else ""
    return ConfigError(
        f"{place}{to_sql(node)} is {type_name(column.type)}, where {wanted} is needed. Use CAST."
    )


def refuse_arguments(node: Node, *names: str) -> None:
    """Raises if the node has one of these optional arguments, rather than ignore it."""
    if any(node.args.get(name) for name in names):
        raise ConfigError(f"{to_sql(node)} has an argument that Spillflow does not support.")


def function_name(node: Node) -> str:
    """A function's name as written, or sqlglot's key for one that it knows."""
    return str(node.name.lower() if isinstance(node, exp.Anonymous) else node.key)


def arguments(node: Node, count: int, optional: int = 0) -> list[Node]:
    """A function's arguments, in the order of sqlglot's node, with `None` for those left out."""
    parts = [node.args.get(key) for key in node.arg_types]
    parts = [node.expressions] if isinstance(node, exp.Anonymous) else parts
    flat = (each for part in parts for each in (part if isinstance(part, list) else [part]))
    given = [each for each in flat if isinstance(each, exp.Expr)]
    if not count <= len(given) <= count + optional:
        wanted = f"{count} to {count + optional}" if optional else str(count)
        raise ConfigError(f"{to_sql(node)} should have {wanted} argument{'s' * (wanted != '1')}.")
    return given + [None] * (count + optional - len(given))

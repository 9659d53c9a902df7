"""Graphs of operators, as `>>`, `+`, `-` and `[]` build them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from spillflow.core.errors import ConfigError
from spillflow.ops.schema import Tag

if TYPE_CHECKING:
    from spillflow.ops.base import BaseOperator

Kind = Literal["select", "group", "concat", "subtract", "apply", "subgraph"]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Some columns, and how they are made. A `select` without a parent reads the dataset.

    An `apply` has a second parent if its operator was given a node to depend on.
    """

    kind: Kind
    parents: tuple[Node, ...] = ()
    names: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    operator: BaseOperator | None = None

    @staticmethod
    def of(columns: Any, parent: Node | None = None) -> Node:
        """A node from a name, a tag, a node or a list of them.

        Inside a list, another list or a sum of nodes is a group.
        """
        parents = () if parent is None else (parent,)
        if isinstance(columns, Node):
            is_selector = columns.kind == "select" and not columns.parents
            if parent is None:
                return columns
            if not is_selector:
                raise ConfigError("`[]` takes names, tags or a ColumnSelector, and not a graph.")
            return Node("select", parents, columns.names, columns.tags)
        if isinstance(columns, Tag):
            return Node("select", parents, tags=(str(columns),))
        if isinstance(columns, str):
            return Node("select", parents, (columns,))
        if not isinstance(columns, Iterable):
            raise TypeError(f"Columns are a name, a tag, a node or a list, and not {columns!r}.")
        entries = list(columns)
        if all(isinstance(entry, str) and not isinstance(entry, Tag) for entry in entries):
            return Node("select", parents, tuple(entries))
        parts = [Node.of(entry, parent) for entry in entries]
        nested = (
            isinstance(entry, list | tuple) or (isinstance(entry, Node) and entry.kind == "concat")
            for entry in entries
        )
        return Node(
            "concat",
            tuple(Node("group", (p,)) if n else p for p, n in zip(parts, nested, strict=True)),
        )

    def __rshift__(self, operator: Any) -> Node:
        from spillflow.ops.functions import LambdaOp

        if not hasattr(operator, "applied_to"):
            if not callable(operator):
                raise TypeError(f"`>>` takes an operator or a function, and not {operator!r}.")
            operator = LambdaOp(f=operator)
        node: Node = (operator() if isinstance(operator, type) else operator).applied_to(self)
        return node

    def __add__(self, other: Any) -> Node:
        left = self.parents if self.kind == "concat" else (self,)
        return Node("concat", (*left, Node.of(other)))

    def __radd__(self, other: Any) -> Node:
        return Node.of(other) + self

    def __sub__(self, other: Any) -> Node:
        return Node("subtract", (self, Node.of(other)))

    def __rsub__(self, other: Any) -> Node:
        return Node.of(other) - self

    def __getitem__(self, columns: Any) -> Node:
        return Node.of(columns, self)

    def __repr__(self) -> str:
        label = (
            self.operator.op if self.operator else " ".join([self.kind, *self.names, *self.tags])
        )
        return f"<Node {label}>"

    @property
    def graph(self) -> Any:
        """A `graphviz.Digraph` of how these columns are made, which a notebook draws."""
        import graphviz  # type: ignore[import-untyped]

        drawing, places = graphviz.Digraph(), {node: str(i) for i, node in enumerate(self.walk())}
        for node, place in places.items():
            named = ", ".join([*node.names, *(f"tag {tag}" for tag in node.tags)])
            label = {"concat": "+", "subtract": "-"}.get(node.kind, named or node.kind)
            if node.operator is not None:
                label = getattr(node.operator, "title", type(node.operator).__name__)
            drawing.node(place, graphviz.escape(label))
            drawing.edges((places[parent], place) for parent in node.parents)
        return drawing

    def rewritten(self, change: Callable[[Node], Node]) -> Node:
        """The graph with `change` of each node, whose parents have been changed already."""
        new: dict[Node, Node] = {}
        for node in self.walk():
            parents = tuple(new[parent] for parent in node.parents)
            new[node] = change(dataclasses.replace(node, parents=parents))
        return new[self]

    def walk(self) -> list[Node]:
        """This node and those that it is made from, each once and after its parents."""
        seen: dict[Node, None] = {}
        path = [(self, iter(self.parents))]
        while path:
            node, parents = path[-1]
            if (parent := next((each for each in parents if each not in seen), None)) is None:
                seen[node] = None
                path.pop()
            else:
                path.append((parent, iter(parent.parents)))
        return list(seen)


def ColumnSelector(names: Any = (), tags: str | Iterable[str] = ()) -> Node:
    """The dataset's columns that have these names, and those that have any of these tags."""
    by_name = Node.of(names)
    wanted = tuple(map(str, [tags] if isinstance(tags, str) else tags))
    if by_name.kind == "select":
        return Node("select", by_name.parents, by_name.names, (*by_name.tags, *wanted))
    return by_name + Node("select", tags=wanted)


def Subgraph(name: str, node: Any) -> Node:
    """Names a part of a graph, for `Workflow.get_subworkflow`."""
    return Node("subgraph", (Node.of(node),), (name,))

"""From a Python graph to a program."""

import dataclasses
import functools
from collections import ChainMap
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from spillflow.config.base import expand_columns
from spillflow.core.errors import ConfigError, at
from spillflow.ops.base import (
    BaseOperator,
    Group,
    Operator,
    SchemaOperator,
    TableOperator,
    find_operator,
    flat,
    running,
)
from spillflow.ops.graph import Node
from spillflow.ops.schema import Schema
from spillflow.workflow.builder import Builder, Scope, by_name, refuse_overwriting
from spillflow.workflow.program import Params, Program, Value


@dataclass(frozen=True)
class Graph:
    """Only what an operator outputs flows on. No output may need a column of `without`."""

    root: Node
    without: frozenset[str] = frozenset()

    def compile(
        self, schema: Schema, further: Mapping[str, Schema], params: Params, fitting: bool = True
    ) -> Program:
        """The program for that source."""
        builder = Builder(schema, further, params, fitting)
        outputs = _Walk(builder).visit(self.root).values
        lost = {value.key for name, value in builder.sources.items() if name in self.without}
        for unit in builder.units.values() if lost else ():
            if any(value.key in lost for value in unit.inputs):
                lost.update(value.key for value in unit.outputs)
        return builder.program(self, {n: v for n, v in outputs.items() if v.key not in lost})

    def rewritten(self, change: Callable[[BaseOperator], BaseOperator]) -> "Graph":
        """The same graph with `change` of each operator."""
        new: dict[Node, Node] = {}
        for node in self.root.walk():
            operator = node.operator and change(node.operator)
            parents = tuple(new[parent] for parent in node.parents)
            new[node] = dataclasses.replace(node, parents=parents, operator=operator)
        return Graph(new[self.root], self.without)

    def to_json(self) -> dict[str, Any]:
        """The recipe as saved state holds it: each node after its parents."""
        places = {node: place for place, node in enumerate(self.root.walk())}
        nodes = []
        for node in places:
            record: dict[str, Any] = {
                "kind": node.kind,
                "parents": [places[parent] for parent in node.parents],
                "names": node.names,
                "tags": node.tags,
            }
            if node.operator is not None:
                record.update(op=node.operator.op, options=node.operator.options())
            nodes.append({name: item for name, item in record.items() if item})
        return {"graph": nodes, "without": sorted(self.without)}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Graph":
        """The inverse of `to_json`. It imports the functions that the graph names."""
        nodes: list[Node] = []
        for record in document["graph"]:
            operator = None
            if "op" in record:
                kind, options = find_operator(record["op"]), record.get("options", {})
                operator = kind.model_validate(options, context={"saved": True})
            parents = tuple(nodes[place] for place in record.get("parents", ()))
            names, tags = tuple(record.get("names", ())), tuple(record.get("tags", ()))
            nodes.append(Node(record["kind"], parents, names, tags, operator))
        return cls(nodes[-1], frozenset(document["without"]))


@dataclass(frozen=True)
class _Columns:
    """A node's outputs. `behind` has a bit set for each barrier that its rows have passed."""

    selection: Sequence[str | Group]
    values: Scope
    behind: int = 0

    @classmethod
    def of(cls, values: Scope, behind: int) -> "_Columns":
        return cls(list(values), values, behind)


_Visit = Generator[Node, _Columns, _Columns]
"""The work on one node. It yields each node that it needs, and is sent that one's outputs."""


class _Walk:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._seen: dict[Node, _Columns] = {}
        self._aligned = 0

    def visit(self, root: Node) -> _Columns:
        """Depth first, on a stack of its own, since a chain may be longer than Python's."""
        path = [self._begin(root)]
        answer: Any = None
        while path:
            node, visit = path[-1]
            try:
                needed = visit.send(answer)
            except StopIteration as end:
                answer = self._seen[node] = end.value
                path.pop()
            else:
                if (answer := self._seen.get(needed)) is None:
                    path.append(self._begin(needed))
        return self._seen[root]

    def _begin(self, node: Node) -> tuple[Node, _Visit]:
        return node, getattr(self, f"_{node.kind}")(node)

    def _select(self, node: Node) -> _Visit:
        parent = (yield node.parents[0]) if node.parents else _Columns([], self._builder.sources)
        names = expand_columns(node.names, parent.values)
        if node.tags:
            names += [n for n, v in parent.values.items() if v.column.tags.intersection(node.tags)]
        return _Columns.of({name: parent.values[name] for name in names}, parent.behind)

    def _subgraph(self, node: Node) -> _Visit:
        return (yield node.parents[0])

    def _group(self, node: Node) -> _Visit:
        inner = yield node.parents[0]
        return _Columns([tuple(inner.values)] if inner.values else [], inner.values, inner.behind)

    def _each(self, nodes: Iterable[Node]) -> Generator[Node, _Columns, list[_Columns]]:
        found = []
        for node in nodes:
            found.append((yield node))
        return found

    def _concat(self, node: Node) -> _Visit:
        parts = yield from self._each(node.parents)
        behind = functools.reduce(int.__or__, (part.behind for part in parts), 0)
        values: dict[str, Any] = {}
        for part in parts:
            self._align(behind & ~part.behind)
            for name, value in part.values.items():
                first = values.setdefault(name, value)
                if first.key != value.key:
                    raise ConfigError(
                        f"Two branches of the graph both give a column `{name}`. Rename one, or "
                        f"take it out with `- [{name!r}]`."
                    )
                column = first.column.tagged(*value.column.tags)
                column = column.with_properties(value.column.properties)
                values[name] = dataclasses.replace(first, column=column)
        return _Columns([entry for part in parts for entry in part.selection], values, behind)

    def _align(self, barriers: int) -> None:
        """Lets columns that have not passed these barriers stand beside columns that have."""
        new = barriers & ~self._aligned
        self._aligned |= new
        for index in (i for i in range(new.bit_length()) if new >> i & 1):
            operator = self._builder.barriers[index].operator
            if not operator.keeps_rows:
                raise ConfigError(
                    f"One branch of the graph goes through {type(operator).__name__} and another "
                    "does not, so their rows differ. Start both from that operator's output."
                )
            self._builder.align_with(index)

    def _subtract(self, node: Node) -> _Visit:
        left, right = (yield node.parents[0]), node.parents[1]
        if right.kind == "select" and not right.parents:
            names = (yield Node("select", node.parents[:1], right.names, right.tags)).values
        else:
            # Only its names count, so its work must not enter the program.
            own = self._builder
            schema = Schema(value.column for value in own.sources.values())
            scratch = Builder(schema, own.further, own.params, own.fitting)
            names = _Walk(scratch).visit(right).values
        return _Columns.of({n: v for n, v in left.values.items() if n not in names}, left.behind)

    def _apply(self, node: Node) -> _Visit:
        assert node.operator is not None
        *needed, columns = yield from self._each(reversed(node.parents))
        if not columns.values:
            return columns
        for each in needed:
            self._align(each.behind & ~columns.behind)
            columns = dataclasses.replace(columns, behind=columns.behind | each.behind)
        outputs = (yield node.parents[0].parents[0]).values if _is_subset(node.parents[0]) else {}
        with at(type(node.operator).__name__), running(node.operator):
            for operator in node.operator.in_sequence():
                columns = self._operate(operator, columns, needed, outputs)
        return columns

    def _operate(
        self, operator: BaseOperator, columns: _Columns, needed: Sequence[_Columns], near: Scope
    ) -> _Columns:
        builder, step = self._builder, len(self._seen)
        selection, behind = columns.selection, columns.behind
        extends = operator.extends
        visible = ChainMap(*cast(list[dict[str, Value]], [columns.values, near, builder.sources]))
        if isinstance(operator, SchemaOperator):
            kept = builder.relabel(step, operator, selection, columns.values)
            return _Columns.of(by_name(kept.values()), behind)
        if isinstance(operator, TableOperator):
            self._align((1 << len(builder.barriers)) - 1 & ~behind)
            made = builder.bar(step, operator, selection, visible)
            refuse_overwriting(operator, made, columns.values)
            behind |= 1 << len(builder.barriers) - 1
            extends = extends and operator.carries_columns
        else:
            assert isinstance(operator, Operator)
            extra = builder.dependencies(operator, visible)
            extra += [value for each in needed for value in each.values.values()]
            stage = behind.bit_length()
            made = builder.bind(step, operator, selection, columns.values, extra, stage)
        passed = {name: columns.values[name] for name in flat(selection)} if extends else {}
        return _Columns.of({**passed, **made}, behind)


def _is_subset(node: Node) -> bool:
    """Whether this is `other[...]`, whose other columns an operator's options may still name."""
    return node.kind == "select" and bool(node.parents)

"""From a Python graph to a plan."""

import dataclasses
import functools
from collections import ChainMap
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from spillflow.config.base import expand_columns
from spillflow.core.errors import ConfigError, under_config_key
from spillflow.ops.base import (
    BaseOperator,
    Group,
    Operator,
    SchemaOperator,
    TableOperator,
    find_operator,
    flatten_selection,
    operator_errors,
)
from spillflow.ops.graph import Node
from spillflow.ops.sql import Sql
from spillflow.plan.builder import Builder, by_name, refuse_overwriting
from spillflow.plan.nodes import ColumnRef, Scope
from spillflow.plan.plan import Params, Plan, Sources


@dataclass(frozen=True)
class Graph:
    """Only what an operator outputs flows on. No output may need a column of `without`."""

    root: Node
    without: frozenset[str] = frozenset()

    def plan(self, sources: Sources, params: Params, fitting: bool = True) -> Plan:
        """The plan for those sources. A step's number is its node's place in `to_json`."""
        builder = Builder(sources, params, fitting)
        places = {node: place for place, node in enumerate(self.root.walk())}
        outputs = _Walk(builder, places).visit(self.root).values
        lost = {ref.id for name, ref in builder.source_columns.items() if name in self.without}
        for call in builder.calls.values() if lost else ():
            if any(ref.id in lost for ref in call.inputs):
                lost.update(ref.id for ref in call.outputs)
        return builder.plan(self, {n: ref for n, ref in outputs.items() if ref.id not in lost})

    def rewritten(self, change: Callable[[BaseOperator], BaseOperator]) -> "Graph":
        """The same graph with `change` of each operator."""

        def changed(node: Node) -> Node:
            return dataclasses.replace(node, operator=node.operator and change(node.operator))

        return Graph(self.root.rewritten(changed), self.without)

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
    def from_json(cls, document: Mapping[str, Any], given: Mapping[int, BaseOperator]) -> "Graph":
        """The inverse of `to_json`. It imports the functions that the graph names.

        `given` has the operators that JSON cannot hold, by their nodes' places.
        """
        nodes: list[Node] = []
        for record in document["graph"]:
            operator = given.get(len(nodes))
            if operator is None and "op" in record:
                kind, options = find_operator(record["op"]), record.get("options", {})
                operator = kind.model_validate(options, context={"saved": True})
            parents = tuple(nodes[place] for place in record.get("parents", ()))
            names, tags = tuple(record.get("names", ())), tuple(record.get("tags", ()))
            nodes.append(Node(record["kind"], parents, names, tags, operator))
        return cls(nodes[-1], frozenset(document["without"]))


@dataclass(frozen=True)
class _Columns:
    """A node's outputs. `behind` has a bit for each table-wide step that its rows passed."""

    selection: Sequence[str | Group]
    values: Scope
    behind: int = 0

    @classmethod
    def of(cls, values: Scope, behind: int) -> "_Columns":
        return cls(list(values), values, behind)


_Visit = Generator[Node, _Columns, _Columns]
"""The work on one node. It yields each node that it needs, and is sent that one's outputs."""


class _Walk:
    def __init__(self, builder: Builder, places: Mapping[Node, int]) -> None:
        self._builder, self._places = builder, places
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
        parent = (
            (yield node.parents[0]) if node.parents else _Columns([], self._builder.source_columns)
        )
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
                if first.id != value.id:
                    raise ConfigError(
                        f"Two branches of the graph both give a column `{name}`. Rename one, or "
                        f"take it out with `- [{name!r}]`."
                    )
                column = first.column.tagged(*value.column.tags)
                column = column.with_properties(value.column.properties)
                values[name] = dataclasses.replace(first, column=column)
        return _Columns([entry for part in parts for entry in part.selection], values, behind)

    def _align(self, steps: int) -> None:
        """Lets columns that have not passed these table-wide steps stand beside those that have."""
        new = steps & ~self._aligned
        self._aligned |= new
        for index in (i for i in range(new.bit_length()) if new >> i & 1):
            self._builder.align_with(index)

    def _subtract(self, node: Node) -> _Visit:
        left, right = (yield node.parents[0]), node.parents[1]
        if right.kind == "select" and not right.parents:
            names = (yield Node("select", node.parents[:1], right.names, right.tags)).values
        else:
            # Only its names count, so its work must not enter the plan.
            own = self._builder
            scratch = Builder(own.sources, own.params, own.fitting)
            names = _Walk(scratch, self._places).visit(right).values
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
        with under_config_key(type(node.operator).__name__), operator_errors(node.operator):
            for operator in node.operator.in_sequence():
                columns = self._operate(self._places[node], operator, columns, needed, outputs)
        return columns

    def _operate(
        self,
        step: int,
        operator: BaseOperator,
        columns: _Columns,
        needed: Sequence[_Columns],
        near: Scope,
    ) -> _Columns:
        builder = self._builder
        selection, behind = columns.selection, columns.behind
        extends = operator.extends
        visible = ChainMap(
            *cast(list[dict[str, ColumnRef]], [columns.values, near, builder.source_columns])
        )
        if isinstance(operator, SchemaOperator):
            kept = builder.relabel(step, operator, selection, columns.values)
            return _Columns.of(by_name(kept.values()), behind)
        if isinstance(operator, TableOperator | Sql):
            self._align((1 << len(builder.relational)) - 1 & ~behind)
            if isinstance(operator, Sql):
                made = builder.add_query(step, operator, columns.values)
            else:
                made = builder.add_relational(step, operator, selection, visible)
                refuse_overwriting(operator, made, columns.values)
                extends = extends and operator.carries_columns
            behind |= 1 << len(builder.relational) - 1
        else:
            assert isinstance(operator, Operator)
            extra = builder.dependencies(operator, visible)
            extra += [value for each in needed for value in each.values.values()]
            depth = behind.bit_length()
            made = builder.add_row_wise(step, operator, selection, columns.values, extra, depth)
        passed = (
            {name: columns.values[name] for name in flatten_selection(selection)} if extends else {}
        )
        return _Columns.of({**passed, **made}, behind)


def _is_subset(node: Node) -> bool:
    """Whether this is `other[...]`, whose other columns an operator's options may still name."""
    return node.kind == "select" and bool(node.parents)

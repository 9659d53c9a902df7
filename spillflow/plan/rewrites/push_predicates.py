"""The comparisons that every wanted row meets go into the scans, which skip data by them."""

import dataclasses
from collections import defaultdict

import pyarrow as pa

from spillflow.ops.join import Join, JoinExternal
from spillflow.plan.nodes import (
    Alias,
    Apply,
    Gate,
    Node,
    Relational,
    Scan,
    Shared,
    reader_counts,
    transform,
    walk,
)
from spillflow.plan.predicates import implied_by
from spillflow.sources import Predicate

_Implied = dict[str, list[Predicate]]
"""By the id of the column that they are about."""


def push_predicates(root: Node) -> Node:
    """The plan with predicates on its scans. None passes a gate that checks anything."""
    readers = reader_counts(root)
    asked: dict[Node, _Implied] = {}
    found: dict[Node, tuple[Predicate, ...]] = {}
    for node in reversed(walk(root)):
        implied = asked.pop(node, {}) if readers[node] == 1 else {}
        if isinstance(node, Scan) and node.info.can_push_filters:
            found[node] = tuple(
                dataclasses.replace(each, column=ref.column.name)
                for ref in node.read
                for each in implied.get(ref.id, ())
            )
        asked.update(zip(node.inputs, _for_inputs(node, implied), strict=False))

    def with_predicates(node: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(node, Scan) and found.get(node):
            return dataclasses.replace(node, predicates=found[node])
        return node.on(*inputs)

    return transform(root, with_predicates) if any(found.values()) else root


def _for_inputs(node: Node, implied: _Implied) -> list[_Implied]:
    match node:
        case Apply() | Shared():
            return [implied]
        case Gate() if not node.has_checks:
            return [implied]
        case Alias():
            behind: _Implied = defaultdict(list)
            for ref, source in node.sources.items():
                behind[source.id] += implied.get(ref.id, ())
            return [behind]
        case Relational() if node.predicate is not None:
            refs = {ref.column.name: ref for ref in node.reads}
            schema = pa.schema([(name, ref.column.type) for name, ref in refs.items()])
            for predicate in reversed(implied_by(node.predicate, schema)):
                implied.setdefault(refs[predicate.column].id, []).insert(0, predicate)
            return [implied]
        case Relational() if isinstance(node.operator, Join | JoinExternal):
            return [implied, _for_side(node, implied)]
    return []


def _for_side(join: Relational, implied: _Implied) -> _Implied:
    """A row that loses its match gets nulls, which meet no comparison either."""
    ((name, scope),), operator = join.sides.items(), join.operator
    schema, found = join.side_schemas[name], defaultdict[str, list[Predicate]](list)
    for predicate in (
        implied_by(operator.expression, schema.to_arrow()) if operator.expression else ()
    ):
        found[scope[predicate.column].id].append(predicate)
    if isinstance(operator, Join) and operator.how == "asof":  # It would match an earlier row.
        return found
    behind = operator.joined_columns(schema)
    for ref in (ref for ref in join.adds if ref.column.name in behind):
        found[scope[behind[ref.column.name]].id] += implied.get(ref.id, ())
    return found

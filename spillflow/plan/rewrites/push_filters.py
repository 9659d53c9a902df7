"""Filter pushdown: a filter runs before the work that it does not need, and reaches the scans.

It never passes a gate that checks anything, nor a node whose rows something is fitted on.
"""

import dataclasses
from collections import Counter, defaultdict

import pyarrow as pa

from spillflow.plan.nodes import Apply, Gate, Node, Relational, Scan, lineage, transform, walk
from spillflow.plan.predicates import implied_by, only_compares
from spillflow.sources import Predicate


def push_filters(root: Node) -> Node:
    """The plan with its filters as early as they can be, and with predicates on its scans."""
    return _with_predicates(_reordered(root))


def _readers(root: Node) -> Counter[Node]:
    return Counter(each for node in walk(root) for each in node.inputs)


def _schema(node: Relational) -> pa.Schema:
    return pa.schema([(ref.column.name, ref.column.type) for ref in node.reads])


def _is_join(node: Node) -> bool:
    return isinstance(node, Relational) and node.operator.relation == "join"


def _reordered(root: Node) -> Node:
    """Filters keep their own order, since one may guard the next from rows that it cannot take."""
    readers, old = _readers(root), list(lineage(root))[::-1]
    made = {node: {ref.id for ref in node.added} for node in old}
    order: list[Node] = []
    floor = 0
    for node in old:
        place = len(order)
        if isinstance(node, Relational) and node.predicate is not None:
            reads = {ref.id for ref in node.reads}
            # A join may drop rows, on which a filter that does more than compare could fail.
            harmless = only_compares(node.predicate, _schema(node))
            while (
                place > floor
                and (isinstance(below := order[place - 1], Apply) or (harmless and _is_join(below)))
                and reads.isdisjoint(made[below])
            ):
                place -= 1
        order.insert(place, node)
        if readers[node] > 1:
            floor = len(order)
    if order == old:
        return root
    new: dict[Node, Node] = {old[0]: old[0]}
    for before, position, node in zip(old, old[1:], order[1:], strict=False):
        others = (each.on(new[each.input]) if each.inputs else each for each in node.inputs[1:])
        if isinstance(node, Relational) and node.operator.carries_columns:
            node = dataclasses.replace(node, carried=None)
        new[position] = node.on(new[before], *others)
    return new[root]


def _with_predicates(root: Node) -> Node:
    readers = _readers(root)
    found: dict[Node, list[Predicate]] = defaultdict(list)
    # What every row that matters meets, by the id of the column that it is about.
    implied: dict[str, list[Predicate]] = defaultdict(list)
    for node in lineage(root):
        if readers[node] > 1:
            implied.clear()
        if isinstance(node, Scan):
            for ref in node.read:
                found[node] += _about(ref.column.name, implied.get(ref.id, []))
        elif isinstance(node, Relational) and node.predicate is not None:
            ids = {ref.column.name: ref.id for ref in node.reads}
            for predicate in implied_by(node.predicate, _schema(node)):
                implied[ids[predicate.column]].append(predicate)
        elif isinstance(node, Relational) and _is_join(node):
            for scan in (scan for scan in node.side_scans.values() if readers[scan] == 1):
                found[scan] = _for_side(node, scan, implied)
        elif not (isinstance(node, Apply) or (isinstance(node, Gate) and not node.has_checks)):
            implied.clear()

    def with_predicates(node: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(node, Scan) and node.info.can_push_filters:
            return dataclasses.replace(node, predicates=tuple(found[node]))
        return node.on(*inputs)

    return transform(root, with_predicates) if any(found.values()) else root


def _for_side(join: Relational, scan: Scan, implied: dict[str, list[Predicate]]) -> list[Predicate]:
    """A row that loses its match gets nulls, which meet no comparison either."""
    schema, condition = scan.info.schema, join.operator.expression
    predicates = implied_by(condition, schema.to_arrow()) if condition else []
    sources = join.operator.joined_columns(schema)
    for ref in join.adds:
        predicates += _about(sources[ref.column.name], implied.get(ref.id, []))
    return predicates


def _about(column: str, predicates: list[Predicate]) -> list[Predicate]:
    return [dataclasses.replace(predicate, column=column) for predicate in predicates]

"""Rows that several nodes read are computed only as far as one of their filters wants them.

If one reader keeps `year = 2025` and the other `year = 2026`, either must hold. That is pushed
down like any filter, and the readers' own filters stay.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from spillflow.ops.conditions import all_of, any_of, cannot_fail
from spillflow.plan.algebra import condition_of, filtered
from spillflow.plan.nodes import Node, Relational, Shared, transform, walk
from spillflow.plan.rewrites.push_filters import push_filters
from spillflow.plan.terms import Term, fingerprint, refs_in


def filter_shared(root: Node) -> Node:
    """Comes after `push_filters`, which leaves each filter just above the rows that are shared."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in walk(root):
        for each in node.inputs:
            readers[each].append(node)
    implied = {
        node: terms
        for node, own in readers.items()
        if isinstance(node, Shared) and node.is_computed and len(own) > 1
        if (terms := _implied(list(map(_terms_by_columns, own))))
    }

    def change(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node not in implied:
            return node.on(*inputs)
        step = min(each.step for each in readers[node] if isinstance(each, Relational))
        return node.on(filtered(inputs[0], step, implied[node]))

    return push_filters(transform(root, change)) if implied else root


def _terms_by_columns(reader: Node) -> dict[frozenset[str], list[Term]]:
    """If it is a filter, its conjuncts that cannot fail, by the ids of the columns they read."""
    found = defaultdict(list)
    if isinstance(reader, Relational) and reader.predicate is not None:
        for term in filter(cannot_fail, condition_of(reader)):
            found[frozenset(refs_in(term))].append(term)
    return found


def _implied(filters: Sequence[Mapping[frozenset[str], list[Term]]]) -> list[Term]:
    """A term for each set of columns that all filter by, so that each can move on its own."""
    common = (ids for ids in filters[0] if ids and all(ids in each for each in filters))
    branches = ([all_of(each[ids]) for each in filters] for ids in common)
    return [any_of({fingerprint(term): term for term in own}.values()) for own in branches]

"""Order is something that a node asks of its inputs. Where none asks, none is made or kept."""

import dataclasses
import enum
from collections import defaultdict

from spillflow.ops.sort import Sort
from spillflow.plan.nodes import Alias, Apply, Branch, Fit, Gate, Node, Relational, transform, walk


class _Demand(enum.IntEnum):
    NONE = 0
    FOR_OUTPUT = 1
    FOR_VALUES = 2


def drop_order(root: Node) -> Node:
    """The plan without sorts that nothing sees, and with `ordered` only where it matters."""
    demands: dict[Node, _Demand] = defaultdict(lambda: _Demand.NONE, {root: _Demand.FOR_OUTPUT})
    for node in reversed(walk(root)):
        asked = _asks(node, demands[node])
        for each in node.tables:
            demands[each] = max(demands[each], asked)

    def marked(node: Node, inputs: tuple[Node, ...]) -> Node:
        if not isinstance(node, Relational) or demands[node]:
            return node.on(*inputs)
        if _only_sorts(node):
            return inputs[0]
        return dataclasses.replace(node, inputs=inputs, ordered=False)

    return transform(root, marked)


def _only_sorts(node: Relational) -> bool:
    return isinstance(node.operator, Sort) and node.operator.limit is None


def _asks(node: Node, own: _Demand) -> _Demand:
    match node:
        case Fit() | Branch():
            return _Demand.FOR_VALUES
        case Gate() if node.has_checks:
            return _Demand.FOR_VALUES
        case Apply() if any(call.operator.uses_rows for call in node.calls):
            return _Demand.FOR_VALUES
        case Alias() if node.any_order and own is _Demand.FOR_OUTPUT:
            return _Demand.NONE
        case Relational() if _only_sorts(node) and not own:
            return _Demand.NONE
        case Relational() if node.operator.uses_order != "no":
            return _Demand.FOR_VALUES
        case Relational() if node.operator.relation == "aggregate":
            return _Demand.NONE
    return own

"""What the workers begin on as soon as a plan's sources are open."""

from collections.abc import Mapping

from spillflow.engine import Executor, Table
from spillflow.engine.read_ahead import reading_lanes
from spillflow.plan.nodes import MAIN, Alias, Apply, Node, Relational, Scan, Shared, lineage
from spillflow.plan.plan import Plan
from spillflow.runtime.recursion import is_recursion, loop_body

_SHARE_OF_CACHE = 2 / 3  # the rest is for the joins' own results


def simple_joins(plan: Plan) -> list[Relational]:
    """The steps whose other tables each take nothing but one pass over a side source."""
    in_rounds = {each for node in filter(is_recursion, plan.relational) for each in loop_body(node)}
    joins = (node for node in plan.relational if node.inputs[1:] and node not in in_rounds)
    return [node for node in joins if all(map(_only_reads_side_sources, node.inputs[1:]))]


def worth_reading_ahead(
    plan: Plan, scanned: Mapping[str, Table], executor: Executor
) -> dict[str, Table]:
    """The sources that joins would keep waiting, if one is large and the workers can hold all.

    A small one that a simple join takes is left to that join.
    """
    small = executor.small_size
    sizes = [table.nbytes for table in scanned.values()]
    if not reading_lanes(executor) or all(len(node.tables) < 2 for node in plan.relational):
        return {}
    if max(sizes, default=0) <= small or sum(sizes) > executor.cache_size * _SHARE_OF_CACHE:
        return {}
    sides = (side for node in simple_joins(plan) for side in node.inputs[1:])
    taken = {node.name for side in sides for node in lineage(side) if isinstance(node, Scan)}
    return {
        name: table
        for name, table in scanned.items()
        if type(table) is Table and (table.nbytes > small or name not in taken)
    }


def _only_reads_side_sources(top: Node) -> bool:
    return not any(isinstance(node, Shared) and node.is_computed for node in lineage(top)) and all(
        isinstance(node, Alias | Apply | Shared)
        or (isinstance(node, Relational) and node.predicate is not None)
        or (isinstance(node, Scan) and node.name != MAIN)
        for node in lineage(top)
    )

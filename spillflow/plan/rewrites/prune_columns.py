"""Column pruning: nothing is read, computed, fitted or carried unless an output or gate uses it."""

import dataclasses
from collections import defaultdict
from typing import Any

from spillflow.ops.window import Window
from spillflow.plan.nodes import (
    Alias,
    Apply,
    Branch,
    ColumnRef,
    Fit,
    Gate,
    Node,
    Project,
    Relational,
    Scan,
    Shared,
    by_id,
    needed_calls,
    transform,
    walk,
)
from spillflow.quality.runner import columns_of

_Wanted = dict[str, ColumnRef]


def prune_columns(root: Node) -> Node:
    """Each node with only the columns that its readers want."""
    wanted: dict[Node, _Wanted] = defaultdict(dict)
    changes: dict[Node, dict[str, Any]] = {}
    for node in reversed(walk(root)):
        refs = wanted.pop(node, {})
        changes[node] = _prune(node, refs, wanted)
        if node.inputs:
            # The smaller goes into the larger, or a long plan would copy its columns at each step.
            small, large = sorted((wanted[node.input], refs), key=len)
            large.update(small)
            wanted[node.input] = large

    def rebuild(node: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(node, Apply) and not changes[node]["calls"]:
            return inputs[0]
        if (
            isinstance(node, Relational)
            and isinstance(node.operator, Window)
            and not changes[node]["adds"]
        ):
            return inputs[0]
        used = tuple(each for each in inputs if not isinstance(each, Fit) or each.calls)
        return dataclasses.replace(node, inputs=used, **changes[node])

    return transform(root, rebuild)


def _prune(node: Node, refs: _Wanted, wanted: dict[Node, _Wanted]) -> dict[str, Any]:
    """The node's new fields. `refs` goes from what is wanted of it to what it wants."""
    match node:
        case Scan():
            return {"read": tuple(ref for ref in node.read if ref.id in refs)}
        case Shared():
            return {"carried": tuple(refs.values())}
        case Branch():
            kept = by_id(r for r in node.columns if r.id in refs or r.id in node.pinned)
            refs.update(kept)
            return {"carried": tuple(kept.values())}
        case Alias():
            sources = {ref: source for ref, source in node.sources.items() if ref.id in refs}
            refs.clear()
            refs.update(by_id(sources.values()))
            return {"sources": sources}
        case Project():
            refs.clear()
            refs.update(by_id(node.outputs.values()))
        case Gate() if not node.of_output:
            checked = {*columns_of(rule.check.scope for rule in node.rules)}
            checked.update(drift.column for drift in node.drifts if drift.column is not None)
            # Rows are set aside whole.
            refs.update(
                by_id(r for r in node.columns if node.quarantines or r.column.name in checked)
            )
        case Apply():
            calls = needed_calls(node.calls, refs)
            for fit in node.inputs[1:]:
                wanted[fit].update(by_id(ref for call in calls for ref in call.outputs))
            return {"calls": calls}
        case Fit():
            calls = tuple(c for c in node.calls if any(ref.id in refs for ref in c.outputs))
            refs.clear()
            refs.update(by_id(ref for call in calls for ref in call.reads(fitting=True)))
            return {"calls": calls}
        case Relational():
            adds = tuple(ref for ref in node.adds if refs.pop(ref.id, None))
            carried, names = tuple(refs.values()), [ref.column.name for ref in adds]
            if isinstance(node.operator, Window) and not adds:
                return {"adds": adds}
            needed = set(node.operator.needed_reads([r.column.name for r in node.reads], names))
            reads = tuple(ref for ref in node.reads if ref.column.name in needed)
            refs.update(by_id(reads))
            used = node.operator.side_columns(node.side_schemas, names)
            for name, table in node.side_inputs.items():
                wanted[table].update(by_id(node.sides[name][column] for column in used[name]))
            return {"adds": adds, "carried": carried, "reads": reads}
    return {}

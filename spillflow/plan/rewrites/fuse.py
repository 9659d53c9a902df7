"""Fusion: row-wise work, gates and the statistics of one dependency level share a pass."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from spillflow.ops.base import FittedOperator
from spillflow.plan.nodes import Apply, Call, Fit, Gate, Node, by_id, needed_calls, walk


def fuse(root: Node) -> Node:
    """One `Apply` for each run of them, and one `Fit` for each level of dependency in that run."""
    fitted_on: dict[Node, list[Call]] = defaultdict(list)
    for node in walk(root):
        if isinstance(node, Fit):
            fitted_on[node.input] += node.calls
    fit_of: dict[str, Fit] = {}
    new: dict[Node, Node] = {}

    def fused(top: Node) -> Node:
        """The run of `Apply` nodes that ends at `top`, on the node below them, which is done."""
        run = [top]
        while isinstance(run[-1], Apply):
            run.append(run[-1].input)
        run.reverse()
        base = new[run[0]]
        calls = [call for node in run if isinstance(node, Apply) for call in node.calls]
        levels = _levels(calls, [call for node in run for call in fitted_on[node]])
        if levels and isinstance(base, Gate) and _can_share(base, levels[0]):
            base = dataclasses.replace(
                base, preparing=_feeding(calls, levels[0]), fitting=levels[0]
            )
        for level in levels:
            fit = Fit((_applied(base, _feeding(calls, level), fit_of),), level)
            fit_of.update((call.id, fit) for call in level)
        applied = {call.id: call for call in calls}
        return _applied(base, tuple(applied.values()), fit_of)

    for node in walk(root, lambda each: each.tables):
        if not isinstance(node, Apply):
            new[node] = node.on(*map(fused, node.inputs))
    return fused(root)


def _levels(calls: Sequence[Call], to_fit: Sequence[Call]) -> list[tuple[Call, ...]]:
    """The calls to fit, by how many passes must be over before their inputs can be computed."""
    fitted_here, passes = {call.id for call in to_fit}, dict[str, int]()

    def level(call: Call, fitting: bool) -> int:
        return max((passes.get(ref.id, 0) for ref in call.reads(fitting)), default=0)

    for call in calls:
        fitting = call.id in fitted_here
        passes.update(dict.fromkeys((r.id for r in call.outputs), level(call, fitting) + fitting))
    levels: dict[int, list[Call]] = defaultdict(list)
    for call in to_fit:
        levels[level(call, fitting=True)].append(call)
    return [tuple(levels[each]) for each in sorted(levels)]


def _feeding(calls: Sequence[Call], fitting: Sequence[Call]) -> tuple[Call, ...]:
    return needed_calls(calls, by_id(ref for call in fitting for ref in call.reads(fitting=True)))


def _applied(base: Node, calls: tuple[Call, ...], fit_of: dict[str, Fit]) -> Node:
    fits = dict.fromkeys(fit_of[call.id] for call in calls if call.id in fit_of)
    return Apply((base, *fits), calls) if calls else base


def _can_share(gate: Gate, calls: Sequence[Call]) -> bool:
    """Nothing may be learned from rows that are set aside, and a gate's answers must be small."""
    operators = (call.operator for call in calls)
    small = all(isinstance(each, FittedOperator) and each.has_small_state for each in operators)
    return small and not gate.quarantines and (gate.has_checks or gate.config.profile)

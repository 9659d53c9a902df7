"""A plan in words."""

import itertools
from collections.abc import Iterable, Sequence

from dask.utils import format_bytes

from spillflow.plan.nodes import Apply, Call, Fit, Gate, Node, Project, Relational, Scan, Write
from spillflow.plan.plan import Plan

_MOST_NAMES = 6
_LONGEST_DETAIL = 200


def explain(plan: Plan) -> list[str]:
    """A line for each node that runs: its number, its inputs, its size, and any pass of its own."""
    numbers = {node: number for number, node in enumerate(plan.nodes, 1)}
    lines = []
    for node, number in numbers.items():
        kind = (
            node.operator.relation.title() if isinstance(node, Relational) else type(node).__name__
        )
        inputs = "".join(f" #{numbers[each]}" for each in node.inputs)
        facts = [f"~{node.rows:,.0f} rows", format_bytes(node.nbytes)]
        facts += [f"pass {plan.passes[node]}"] if node in plan.passes else []
        detail = _detail(node)
        detail = detail if len(detail) <= _LONGEST_DETAIL else f"{detail[:_LONGEST_DETAIL]}..."
        lines.append(f"#{number} {kind}{inputs}: {detail}  [{', '.join(facts)}]")
    return lines


def describe_steps(plan: Plan) -> list[str]:
    """A line for each of the user's steps."""
    passes: dict[int, dict[str, None]] = {}
    for fit in plan.fits:
        for call in fit.calls:
            passes.setdefault(call.key.step, {})[str(plan.passes[fit])] = None
    return [
        f"{each.op}: {_some(each.columns)}"
        + (f" (fitted in pass {' and '.join(passes[each.step])})" if each.step in passes else "")
        for each in plan.summaries
    ]


def _detail(node: Node) -> str:
    match node:
        case Scan():
            facts = [node.info.description, f"{len(node.read)} of {len(node.info.schema)} columns"]
            facts += (f"{each.column} {each.op} {each.value!r}" for each in node.predicates)
            return ", ".join(filter(None, [node.name, *facts]))
        case Gate():
            count = len(node.rules) + len(node.drifts)
            return f"{count} check{'s' * (count > 1)}" if count else "profile"
        case Apply() | Fit():
            return _calls(node.calls)
        case Relational():
            text = (
                node.predicate.text if node.predicate else _some(r.column.name for r in node.reads)
            )
            return text if node.predicate else f"{node.operator.op}({text})"
        case Project():
            return _some(node.outputs)
    assert isinstance(node, Write)
    return node.description


def _calls(calls: Sequence[Call]) -> str:
    def text(step: list[Call]) -> str:
        if (expression := step[0].operator.expression) is not None:
            return f"{step[0].outputs[0].column.name} = {expression.text}"
        return f"{step[0].key.op}({_some(name for call in step for name in call.key.columns)})"

    steps = itertools.groupby(calls, lambda call: id(call.operator))
    return "; ".join(text(list(step)) for _, step in itertools.islice(steps, _LONGEST_DETAIL))


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed if len(listed) <= _MOST_NAMES else [*listed[:3], "...", listed[-1]])

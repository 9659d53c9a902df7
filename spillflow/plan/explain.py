"""A plan in words."""

import itertools
import re
from collections.abc import Iterable, Sequence

from dask.utils import format_bytes

from spillflow.expr import Expression
from spillflow.ops.algebra import ConditionJoin, Limit
from spillflow.plan.nodes import (
    Alias,
    Apply,
    Branch,
    Call,
    Fit,
    Gate,
    Node,
    Project,
    Recurring,
    Relational,
    Scan,
    Shared,
    Values,
    Write,
    reader_counts,
)
from spillflow.plan.plan import Plan

_MOST_NAMES = 6
_LONGEST_DETAIL = 200
_NEEDLESS_QUOTES = re.compile(r"""'[^']*'|"([A-Za-z_]\w*)"(?!")|(?:"[^"]*")+""")


def explain(plan: Plan) -> list[str]:
    """A line for each node that runs: its number, its inputs, its size, and any pass of its own."""
    readers, numbers = reader_counts(plan.root), dict[Node, int]()
    lines: list[str] = []
    for node in plan.nodes:
        if isinstance(node, Alias) or (
            isinstance(node, Shared) and not (readers[node] > 1 and node.is_computed)
        ):
            numbers[node] = numbers[node.input]
            continue
        numbers[node] = number = len(lines) + 1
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
            return _relational(node)
        case Values() | Recurring() | Shared() | Branch():
            return _some(ref.column.name for ref in node.columns)
        case Project():
            return _some(node.outputs)
    assert isinstance(node, Write)
    return node.description


def _relational(node: Relational) -> str:
    operator, reads = node.operator, _some(ref.column.name for ref in node.reads)
    if node.predicate is not None:
        return _sql(node.predicate)
    if isinstance(operator, ConditionJoin):
        kind = f"{'as-of ' * operator.as_of}{operator.how}"
        return (
            f"{kind} on {_sql(operator.expression)}"
            if operator.expression
            else f"{kind}, all pairs"
        )
    if isinstance(operator, Limit):
        return f"{'all' if operator.count is None else operator.count} rows from {operator.offset}"
    any_order = operator.relation == "aggregate" and not node.ordered
    return f"{operator.op}({reads}){', in any order' * any_order}"


def _sql(expression: Expression) -> str:
    """Without the quotes that the planner puts around every name."""
    return _NEEDLESS_QUOTES.sub(lambda found: found[1] or found[0], expression.text)


def _calls(calls: Sequence[Call]) -> str:
    def text(step: list[Call]) -> str:
        if (expression := step[0].operator.expression) is not None:
            return f"{step[0].outputs[0].column.name} = {_sql(expression)}"
        return f"{step[0].key.op}({_some(name for call in step for name in call.key.columns)})"

    steps = itertools.groupby(calls, lambda call: id(call.operator))
    return "; ".join(text(list(step)) for _, step in itertools.islice(steps, _LONGEST_DETAIL))


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed if len(listed) <= _MOST_NAMES else [*listed[:3], "...", listed[-1]])

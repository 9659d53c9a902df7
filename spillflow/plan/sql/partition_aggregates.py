"""Aggregates over whole partitions that are no window functions, as a GROUP BY and a join."""

from collections.abc import Hashable, Sequence

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.ops.aggregation.calls import is_aggregate
from spillflow.ops.window.calls import parse_call
from spillflow.plan.algebra import joined
from spillflow.plan.nodes import ColumnRef, Shared, by_id
from spillflow.plan.sql.grouping import aggregate
from spillflow.plan.sql.scope import Rows, Scope
from spillflow.plan.sql.subqueries import same_keys
from spillflow.plan.terms import (
    Names,
    Term,
    column,
    fingerprint,
    outside_subqueries,
    refs_in,
    substituted,
    with_columns,
)

# sqlglot counts these among the aggregates.
_OF_POSITIONS = (
    *(exp.Lag, exp.Lead, exp.NthValue, exp.FirstValue, exp.LastValue),
    *(exp.Rank, exp.DenseRank, exp.PercentRank, exp.CumeDist, exp.Ntile),
)


def without_partition_aggregates(scope: Scope, terms: Sequence[Term]) -> list[Term]:
    """The terms with a column for each such call. Those with one PARTITION BY share a join."""
    partitions: dict[Hashable, dict[Hashable, Term]] = {}
    for call in filter(_needs_grouping, (n for term in terms for n in outside_subqueries(term))):
        same = partitions.setdefault(fingerprint(call.args.get("partition_by") or []), {})
        same[fingerprint(call)] = call
    made: dict[Hashable, ColumnRef] = {}
    for calls in partitions.values():
        results = scope.computed(_joined_back(scope, list(calls.values())))
        made |= dict(zip(calls, results, strict=True))
    return with_columns(terms, exp.Window, made) if made else list(terms)


def _needs_grouping(node: Term) -> bool:
    if not (isinstance(node, exp.Window) and is_aggregate(node.this.copy())):
        return False
    frame = node.args.get("spec")
    if frame is None:
        is_whole = not node.args.get("order")
    else:
        ends = {frame.text(end).upper() for end in ("start", "end")}
        is_whole = ends == {"UNBOUNDED"} and not frame.args.get("exclude")
        is_whole &= not node.args.get("order") or bool(node.this.find(exp.Order))
    if not is_whole or node.this.find(exp.Window):
        return False
    try:
        parse_call(Names().spell(node))
    except ConfigError:
        return node.this.find(*_OF_POSITIONS) is None
    return node.this.find(exp.Tuple) is not None


def _joined_back(scope: Scope, calls: Sequence[Term]) -> list[Term]:
    keys = [*scope.keys, *scope.computed(calls[0].args.get("partition_by") or [])]
    functions = [call.this.copy() for call in calls]
    for node in (each for function in functions for each in function.find_all(exp.Column)):
        scope.checked_type(node)
    read, shared = by_id(keys) | refs_in(*functions), Shared((scope.rows,))
    again = scope.context.aliased(Rows(shared, [], keys=list(read.values())))
    copies, groups = dict(zip(read, again.keys, strict=True)), Scope(scope.context)
    groups.node, own = again.node, [copies[key.id] for key in keys]
    results = aggregate(
        groups, [list(map(column, own))], [substituted(each, copies) for each in functions]
    )
    scope.node = joined(shared, groups.rows, scope.context.step, "left", same_keys(keys, own))
    scope.ordered = False
    return results

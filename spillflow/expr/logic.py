"""Columns, literals, casts, comparisons, three-valued logic and conditionals."""

from decimal import Decimal

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column
from spillflow.backend.column import Comparison
from spillflow.backend.rows import run_numbers
from spillflow.core.errors import ConfigError
from spillflow.core.types import type_name
from spillflow.expr.casts import convert, try_convert
from spillflow.expr.evaluator import (
    Evaluator,
    Node,
    evaluates,
    fold_constant,
    refuse_arguments,
    resolve,
    to_sql,
)
from spillflow.expr.types import MOST_DIGITS, coarser_unit, named_type

_BOOL = pa.bool_()
_COMPARISONS: dict[type, Comparison] = {
    exp.EQ: "==",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}


@evaluates(exp.Column)
def _column(scope: Evaluator, node: Node) -> Column:
    return scope.frame[resolve(node, scope.frame.columns)]


@evaluates(exp.Paren)
def _parentheses(scope: Evaluator, node: Node) -> Column:
    return scope.value(node.this)


@evaluates(exp.Null)
def _null(scope: Evaluator, _: Node) -> Column:
    return scope.full(None, pa.null())


@evaluates(exp.Boolean)
def _boolean(scope: Evaluator, node: Node) -> Column:
    return scope.full(node.this, _BOOL)


@evaluates(exp.Literal)
def _literal(scope: Evaluator, node: Node) -> Column:
    text = node.name
    if node.is_string:
        return scope.full(text, pa.string())
    if text.isdigit() and int(text) < 2**63:
        return scope.full(int(text), pa.int32() if int(text) < 2**31 else pa.int64())
    whole, _, fraction = text.partition(".")
    if not (whole + fraction).isdigit() or len(whole + fraction) > MOST_DIGITS:
        return scope.full(float(text), pa.float64())
    return scope.full(Decimal(text), pa.decimal128(len(whole + fraction), len(fraction)))


@evaluates(exp.Cast, exp.TryCast)
def _cast(scope: Evaluator, node: Node) -> Column:
    function = try_convert if isinstance(node, exp.TryCast) else convert
    kind, value = named_type(node.args["to"]), scope.value(node.this)
    if unit := coarser_unit(node.args["to"]):
        value = function(value, pa.timestamp(unit, kind.tz))
    return function(value, kind)


def compare(left: Column, op: Comparison, right: Column) -> Column:
    """A comparison of one type, in which NaN equals NaN and is above every other number."""
    if pa.types.is_null(left.type):
        return left.cast(_BOOL)
    if pa.types.is_nested(left.type):
        raise ConfigError(f"Values of type {type_name(left.type)} cannot be compared.")
    plain = left.compare(op, right)
    if not pa.types.is_floating(left.type):
        return plain
    left_nan, right_nan = left.compare("!=", left), right.compare("!=", right)
    return left_nan.compare(op, right_nan).where(left_nan | right_nan, plain)


def _compare_nodes(scope: Evaluator, left: Node, op: Comparison, right: Node) -> Column:
    one, other = scope.unified([left, right])
    return compare(one, op, other)


@evaluates(*_COMPARISONS)
def _comparison(scope: Evaluator, node: Node) -> Column:
    return _compare_nodes(scope, node.this, _COMPARISONS[type(node)], node.expression)


@evaluates(exp.NullSafeEQ, exp.NullSafeNEQ, exp.Is)
def _is(scope: Evaluator, node: Node) -> Column:
    if isinstance(node.expression, exp.Null):
        equal = scope.value(node.this).is_null()
    else:
        left, right = scope.unified([node.this, node.expression])
        equal = compare(left, "==", right).fill_null(left.is_null() & right.is_null())
    return ~equal if isinstance(node, exp.NullSafeNEQ) or node.args.get("negate") else equal


@evaluates(exp.Between)
def _between(scope: Evaluator, node: Node) -> Column:
    refuse_arguments(node, "symmetric")
    value, low, high = scope.unified([node.this, node.args["low"], node.args["high"]])
    return compare(value, ">=", low) & compare(value, "<=", high)


@evaluates(exp.In)
def _in(scope: Evaluator, node: Node) -> Column:
    refuse_arguments(node, "query", "unnest", "field")
    nodes = [node.this, *node.expressions]
    kind = scope.common_type(nodes)
    if not all(map(scope.is_constant, node.expressions)) or not (
        pa.types.is_integer(kind) or pa.types.is_string(kind)
    ):
        value, found = _as(scope, node.this, kind), scope.full(False, _BOOL)
        for other in node.expressions:
            found = found | compare(value, "==", _as(scope, other, kind))
        return found
    listed = pa.array(
        [fold_constant(choice, kind).to_list()[0] for choice in node.expressions], kind
    )
    found = _as(scope, node.this, kind).is_in(listed.drop_null())
    return found.where(found) if listed.null_count else found


def _as(scope: Evaluator, node: Node, kind: pa.DataType) -> Column:
    return scope.operands([node], lambda _: [kind])[0]


@evaluates(exp.And, exp.Or)
def _connective(scope: Evaluator, node: Node) -> Column:
    left, right = scope.values([node.this, node.expression], _BOOL)
    return left & right if isinstance(node, exp.And) else left | right


@evaluates(exp.Not)
def _not(scope: Evaluator, node: Node) -> Column:
    return ~scope.typed(node.this, _BOOL)


def _only_where(scope: Evaluator, node: Node, mask: Column, kind: pa.DataType) -> Column:
    """A node's value in the rows of `mask`. The other rows get any value, and raise no error."""
    if scope.is_constant(node) and scope.frame.columns:
        return _as(scope, node, kind)
    if isinstance(node, exp.Column):
        column = scope.value(node)
        return column if column.type == kind else convert(column.where(mask), kind)
    return _as(scope.only(mask, node), node, kind).take(run_numbers(mask).where(mask))


@evaluates(exp.Case, exp.If)
def _case(scope: Evaluator, node: Node) -> Column:
    if isinstance(node, exp.If):
        subject, branches, default = None, [node], node.args.get("false")
    else:
        subject, branches, default = node.this, node.args["ifs"], node.args.get("default")
    default = default or exp.Null()
    kind = scope.common_type([*(branch.args["true"] for branch in branches), default])
    result, open_rows = scope.full(None, kind), scope.full(True, _BOOL)
    for branch in branches:
        test = branch.this
        if subject is not None:
            both = scope.common_type([subject, test])
            candidate = _only_where(scope, test, open_rows, both)
            holds = compare(_as(scope, subject, both), "==", candidate) & open_rows
        elif branch is branches[0]:
            holds = scope.typed(test, _BOOL)
        else:
            scope.without_rows.typed(test, _BOOL)
            holds = _only_where(scope, test, open_rows, _BOOL) & open_rows
        chosen = holds.fill_null(False)
        result = _only_where(scope, branch.args["true"], chosen, kind).where(chosen, result)
        open_rows = open_rows & ~chosen
    return _only_where(scope, default, open_rows, kind).where(open_rows, result)


@evaluates(exp.Coalesce)
def _coalesce(scope: Evaluator, node: Node) -> Column:
    kind = scope.common_type([node.this, *node.expressions])
    result = convert(scope.value(node.this), kind)
    for other in node.expressions:
        result = result.fill_null(_only_where(scope, other, result.is_null(), kind))
    return result


@evaluates(exp.Nullif)
def _null_if(scope: Evaluator, node: Node) -> Column:
    differs = _compare_nodes(scope, node.this, "!=", node.expression)
    return scope.value(node.this).where(differs.fill_null(True))


@evaluates(exp.Greatest, exp.Least)
def _extreme(scope: Evaluator, node: Node) -> Column:
    if not node.this:
        raise ConfigError(f"{to_sql(node)} needs an argument.")
    best, *others = scope.unified([node.this, *node.expressions])
    for other in others:
        better = compare(other, ">" if isinstance(node, exp.Greatest) else "<", best)
        best = other.where(better | best.is_null(), best)
    return best

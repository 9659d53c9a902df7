"""Literals, casts, three-valued logic and conditionals."""

from decimal import Decimal

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column
from spillflow.backend.rows import run_numbers
from spillflow.core.errors import ConfigError, InputError
from spillflow.expr import json
from spillflow.expr.casts import convert, try_convert
from spillflow.expr.comparisons import compare, compare_nodes
from spillflow.expr.evaluator import (
    Evaluator,
    Node,
    arguments,
    evaluates,
    to_sql,
)
from spillflow.expr.types import MOST_DIGITS, coarser_unit, named_type, sql_name

_BOOL = pa.bool_()


@evaluates(exp.Paren)
def _parentheses(scope: Evaluator, node: Node) -> Column:
    """`(a)`"""
    return scope.value(node.this)


@evaluates(exp.Null)
def _null(scope: Evaluator, _: Node) -> Column:
    """`NULL`"""
    return scope.full(None, pa.null())


@evaluates(exp.Boolean)
def _boolean(scope: Evaluator, node: Node) -> Column:
    """`TRUE`, `FALSE`"""
    return scope.full(node.this, _BOOL)


@evaluates(exp.Literal, exp.ByteString)
def _literal(scope: Evaluator, node: Node) -> Column:
    r"""`12`, `0.1`, `1e3`, `'text'`, `e'a\n'`: An integer, an exact decimal, a float, and text."""
    text = node.name
    if node.is_string or isinstance(node, exp.ByteString):
        return scope.full(text, pa.string())
    if text.isdigit() and int(text) < 2**63:
        return scope.full(int(text), pa.int32() if int(text) < 2**31 else pa.int64())
    whole, _, fraction = text.partition(".")
    if not (whole + fraction).isdigit() or len(whole + fraction) > MOST_DIGITS:
        return scope.full(float(text), pa.float64())
    return scope.full(Decimal(text), pa.decimal128(len(whole + fraction), len(fraction)))


@evaluates(exp.Cast, exp.TryCast)
def _cast(scope: Evaluator, node: Node) -> Column:
    """`CAST(a AS type)`, `a::type`, `TRY_CAST(a AS type)`: Among booleans, numbers, decimals, text,
    dates and timestamps, and lists and structs of them; from text to `BLOB`, `JSON` and `INTERVAL`;
    from text and timestamps to `TIME`, and from that to text; and from JSON to lists and structs.
    `TRY_CAST` gives null for a value that does not fit."""
    return _converted(scope, node, tolerant=isinstance(node, exp.TryCast))


def _converted(scope: Evaluator, node: Node, tolerant: bool) -> Column:
    to = node.args["to"]
    function, kind = try_convert if tolerant else convert, named_type(to)
    if to.is_type("json"):
        return json.as_json(scope, node.this, tolerant)
    if json.is_json(node.this) and not pa.types.is_string(kind):
        value = json.unpacked(scope.value(node.this), to, tolerant)
    else:
        value = scope.value(node.this)
    if unit := coarser_unit(to):
        value = function(value, pa.timestamp(unit, kind.tz))
    return function(value, kind)


@evaluates(exp.Try)
def _try(scope: Evaluator, node: Node) -> Column:
    """`try(CAST(a AS type))`: The same as `TRY_CAST`. It takes nothing but a cast."""
    if not isinstance(cast := node.this.unnest(), exp.Cast):
        raise ConfigError(f"{to_sql(node)} should be around a cast.")
    return _converted(scope, cast, tolerant=True)


@evaluates(exp.Typeof)
def _type_name(scope: Evaluator, node: Node) -> Column:
    """`typeof(a)`: The name that a cast has for the type."""
    return scope.full(sql_name(scope.common_type([node.this])), pa.string())


@evaluates("cast_to_type")
def _cast_to_type(scope: Evaluator, node: Node) -> Column:
    """`cast_to_type(a, b)`: `a` in the type of `b`."""
    value, model = arguments(node, 2)
    return scope.converted(value, scope.common_type([model]))


@evaluates("error")
def _error(scope: Evaluator, node: Node) -> Column:
    """`error(message)`: Stops the run if any row reaches it, as in a branch of a `CASE`."""
    messages = scope.typed(arguments(node, 1)[0], pa.string())
    for message in messages.filter(messages.is_valid()).slice(0, 1).to_list():
        raise InputError(message)
    return scope.full(None, pa.null())


@evaluates(exp.And, exp.Or)
def _connective(scope: Evaluator, node: Node) -> Column:
    """`a AND b`, `a OR b`: With SQL's nulls: false and null is false."""
    left, right = scope.values([node.this, node.expression], _BOOL)
    return left & right if isinstance(node, exp.And) else left | right


@evaluates(exp.Not)
def _not(scope: Evaluator, node: Node) -> Column:
    """`NOT a`"""
    return ~scope.typed(node.this, _BOOL)


def _only_where(scope: Evaluator, node: Node, mask: Column, kind: pa.DataType) -> Column:
    """A node's value in the rows of `mask`. The other rows get any value, and raise no error."""
    if scope.is_constant(node) and scope.frame.columns:
        return scope.converted(node, kind)
    if isinstance(node, exp.Column):
        column = scope.value(node)
        return column if column.type == kind else convert(column.where(mask), kind)
    return scope.only(mask, node).converted(node, kind).take(run_numbers(mask).where(mask))


@evaluates(exp.Case, exp.If, "iff")
def _case(scope: Evaluator, node: Node) -> Column:
    """`CASE WHEN test THEN a ELSE b END`, `CASE x WHEN 1 THEN a END`, `if(test, a, b)`, `iff(test,
    a, b)`: A branch fails only for the rows that reach it."""
    if isinstance(node, exp.Case):
        subject, default = node.this, node.args.get("default")
        branches = [(branch.this, branch.args["true"]) for branch in node.args["ifs"]]
    else:
        test, value, default = arguments(node, 2, 1)
        subject, branches = None, [(test, value)]
    default = default or exp.Null()
    kind = scope.common_type([*(value for _, value in branches), default])
    result, open_rows = None, scope.full(True, _BOOL)
    for test, value in branches:
        if subject is not None:
            both = scope.common_type([subject, test])
            candidate = _only_where(scope, test, open_rows, both)
            holds = compare(scope.converted(subject, both), "==", candidate) & open_rows
        elif result is None:
            holds = scope.typed(test, _BOOL)
        else:
            scope.without_rows.typed(test, _BOOL)
            holds = _only_where(scope, test, open_rows, _BOOL) & open_rows
        chosen = holds.fill_null(False)
        found = _only_where(scope, value, chosen, kind)
        open_rows = ~chosen if result is None else open_rows & ~chosen
        result = found if result is None else found.where(chosen, result)
    return _only_where(scope, default, open_rows, kind).where(open_rows, result)


@evaluates(exp.Coalesce)
def _coalesce(scope: Evaluator, node: Node) -> Column:
    """`coalesce(a, b, ...)`, `ifnull(a, b)`, `nvl(a, b)`: The first that is not null."""
    kind = scope.common_type([node.this, *node.expressions])
    result = convert(scope.value(node.this), kind)
    for other in node.expressions:
        if scope.frame.rows and not result.null_count:
            break
        result = result.fill_null(_only_where(scope, other, result.is_null(), kind))
    return result


@evaluates(exp.Nullif)
def _null_if(scope: Evaluator, node: Node) -> Column:
    """`nullif(a, b)`: Null where the two are equal, and otherwise `a`."""
    differs = compare_nodes(scope, node.this, "!=", node.expression)
    return scope.value(node.this).where(differs.fill_null(True))


@evaluates(exp.Greatest, exp.Least)
def _extreme(scope: Evaluator, node: Node) -> Column:
    """`greatest(a, b, ...)`, `least(a, b, ...)`: Nulls are skipped."""
    if not node.this:
        raise ConfigError(f"{to_sql(node)} needs an argument.")
    best, *others = scope.unified([node.this, *node.expressions])
    for other in others:
        better = compare(other, ">" if isinstance(node, exp.Greatest) else "<", best)
        best = other.where(better | best.is_null(), best)
    return best

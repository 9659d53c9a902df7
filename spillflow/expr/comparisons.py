"""Comparisons, and tests for membership."""

import functools
import operator
from collections.abc import Iterable

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column
from spillflow.backend.column import Comparison
from spillflow.core.errors import ConfigError
from spillflow.core.types import type_name
from spillflow.expr.casts import convert
from spillflow.expr.elements import Lists
from spillflow.expr.evaluator import (
    Evaluator,
    Node,
    arguments,
    evaluates,
    fold_constant,
    function_name,
    refuse_arguments,
    to_sql,
    wrong_type,
)
from spillflow.expr.types import common_type

_is = pa.types
_BOOL, _SIGN = pa.bool_(), pa.int8()
_COMPARISONS: dict[type, Comparison] = {
    exp.EQ: "==",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}


def compare(left: Column, op: Comparison, right: Column) -> Column:
    """A comparison of one type, in which NaN equals NaN and is above every other number."""
    if _is.is_null(left.type):
        return left.cast(_BOOL)
    if _is.is_nested(left.type):
        return _order(left, right).compare(op, 0).with_nulls_of(left).with_nulls_of(right)
    plain = left.compare(op, right)
    if not _is.is_floating(left.type):
        return plain
    left_nan, right_nan = left.compare("!=", left), right.compare("!=", right)
    return left_nan.compare(op, right_nan).where(left_nan | right_nan, plain)


def not_distinct(left: Column, right: Column) -> Column:
    """Whether the values are equal, or both null."""
    return compare(left, "==", right).fill_null(left.is_null() & right.is_null())


def _sign(above: Column, below: Column) -> Column:
    return above.cast(_SIGN).arithmetic("-", below.cast(_SIGN))


def _order(left: Column, right: Column) -> Column:
    """-1, 0 or 1, as within lists and structs: null equals null, and is above all else."""
    if _is.is_struct(left.type):
        fields = range(left.type.num_fields)
        order = _first_difference(_order(left.field(i), right.field(i)) for i in fields)
    elif _is.is_list(left.type):
        one, other = Lists(left), Lists(right)
        shared = one.places.compare("<", other.sizes.take(one.owners))
        facing = other.starts.take(one.owners).arithmetic("+", one.places).where(shared)
        signs = _order(one.elements, other.elements.take(facing))
        by_size = _order(one.sizes, other.sizes)
        order = one.first(signs, shared & signs.compare("!=", 0)).fill_null(by_size)
    elif _is.is_nested(left.type):
        raise ConfigError(f"Values of type {type_name(left.type)} cannot be compared.")
    else:
        order = _sign(compare(left, ">", right), compare(left, "<", right))
    return order.where(left.is_valid() & right.is_valid(), _sign(left.is_null(), right.is_null()))


def _first_difference(orders: Iterable[Column]) -> Column:
    return functools.reduce(lambda first, later: first.where(first.compare("!=", 0), later), orders)


def compare_nodes(scope: Evaluator, left: Node, op: Comparison, right: Node) -> Column:
    """`compare` in the type in which two nodes meet. Rows, such as `(a, b)`, meet part by part."""
    if isinstance(left, exp.Tuple) and isinstance(right, exp.Tuple):
        if not 0 < len(left.expressions) == len(right.expressions):
            raise ConfigError(f"{to_sql(left)} and {to_sql(right)} should have as many parts.")
        pairs = zip(left.expressions, right.expressions, strict=True)
        return _first_difference(_order(*scope.unified(pair)) for pair in pairs).compare(op, 0)
    one, other = scope.unified([left, right])
    return compare(one, op, other)


@evaluates(*_COMPARISONS)
def _comparison(scope: Evaluator, node: Node) -> Column:
    """`a = b`, `a <> b`, `a < b`, `a <= b`, `a > b`, `a >= b`, `a = ANY(list)`, `a < ALL(list)`:
    NaN equals NaN, and is above every other number. Lists, structs and rows such as `(a, b)`
    compare part by part, and there null equals null and is highest."""
    op, right = _COMPARISONS[type(node)], node.expression
    if function_name(right) not in ("any", "all"):
        return compare_nodes(scope, node.this, op, right)
    lists, elements, values = facing_elements(scope, arguments(right, 1)[0], node.this)
    holds, is_any = compare(values, op, elements), isinstance(right, exp.Any)
    decided = lists.count(holds if is_any else ~holds).compare(">", 0)
    is_known = decided | lists.count(holds.is_null()).compare("==", 0)
    return (decided if is_any else ~decided).where(is_known).with_nulls_of(lists.column)


@evaluates(exp.NullSafeEQ, exp.NullSafeNEQ, exp.Is)
def _is_same(scope: Evaluator, node: Node) -> Column:
    """`a IS [NOT] NULL`, `a IS [NOT] TRUE`, `a IS [NOT] DISTINCT FROM b`: Never null."""
    if isinstance(node.expression, exp.Null):
        equal = scope.value(node.this).is_null()
    elif isinstance(node.this, exp.Tuple) and isinstance(node.expression, exp.Tuple):
        equal = compare_nodes(scope, node.this, "==", node.expression)
    else:
        equal = not_distinct(*scope.unified([node.this, node.expression]))
    return ~equal if isinstance(node, exp.NullSafeNEQ) or node.args.get("negate") else equal


@evaluates(exp.Between)
def _between(scope: Evaluator, node: Node) -> Column:
    """`a [NOT] BETWEEN low AND high`: Both ends count."""
    refuse_arguments(node, "symmetric")
    value, low, high = scope.unified([node.this, node.args["low"], node.args["high"]])
    return compare(value, ">=", low) & compare(value, "<=", high)


@evaluates(exp.In)
def _in(scope: Evaluator, node: Node) -> Column:
    """`a [NOT] IN (b, c)`, `(a, b) IN ((1, 2), (3, 4))`, `a IN list`"""
    refuse_arguments(node, "query", "unnest")
    written = node.args.get("field") or node
    if not isinstance(written, exp.In | exp.Array):
        return list_contains(scope, written, node.this)
    choices = written.expressions
    found = scope.full(False, _BOOL)
    if isinstance(node.this, exp.Tuple):
        tests = (compare_nodes(scope, node.this, "==", other) for other in choices)
        return functools.reduce(operator.or_, tests, found)
    kind = scope.common_type([node.this, *choices])
    value = scope.converted(node.this, kind)
    is_plain = _is.is_integer(kind) or _is.is_string(kind)
    if not is_plain or not all(map(scope.is_constant, choices)):
        tests = (compare(value, "==", scope.converted(other, kind)) for other in choices)
        return functools.reduce(operator.or_, tests, found)
    listed = pa.array([fold_constant(each, kind).to_list()[0] for each in choices], kind)
    found = value.is_in(listed.drop_null())
    return found.where(found) if listed.null_count else found


def list_argument(scope: Evaluator, node: Node) -> Column:
    """An argument that must be a list."""
    column = scope.value(node)
    if not _is.is_list(column.type) and not _is.is_null(column.type):
        raise wrong_type(node, column, "a list")
    return column.cast(pa.list_(pa.null())) if _is.is_null(column.type) else column


def element_type(scope: Evaluator, lists: Column, value: Node) -> pa.DataType:
    """The type in which a value meets the elements of lists."""
    own = lists.type.value_type
    if value.is_string and not _is.is_null(own):
        return own
    if (kind := common_type(own, scope.types([value])[0])) is None:
        raise wrong_type(value, scope.value(value), type_name(own))
    return kind


def facing_elements(scope: Evaluator, lists: Node, value: Node) -> tuple[Lists, Column, Column]:
    """Lists, their elements, and beside each its row's value, in one type."""
    own = Lists(list_argument(scope, lists))
    kind = element_type(scope, own.column, value)
    return own, convert(own.elements, kind), scope.converted(value, kind).take(own.owners)


def list_contains(scope: Evaluator, lists: Node, value: Node) -> Column:
    """Null only for a null list, or for a null value where there are elements."""
    own, elements, values = facing_elements(scope, lists, value)
    found = own.count(compare(elements, "==", values)).compare(">", 0)
    return found.with_nulls_of(own.column).where(
        scope.value(value).is_valid() | own.sizes.compare("==", 0)
    )

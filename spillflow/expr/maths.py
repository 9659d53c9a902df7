"""Arithmetic and mathematical functions."""

import math
from collections.abc import Sequence
from typing import Literal

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column
from spillflow.backend.column import Function
from spillflow.backend.numbers import Bitwise, Unary
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import is_number, type_name
from spillflow.expr import calendar, decimals, integers, intervals
from spillflow.expr.casts import convert, round_half_away
from spillflow.expr.evaluator import (
    Evaluator,
    Node,
    arguments,
    columns_read,
    evaluates,
    to_sql,
    wrong_type,
)
from spillflow.expr.macros import defined_as
from spillflow.expr.types import common_type, decimal_type, digits, is_exact

_is = pa.types
_INT, _FLOAT = pa.int64(), pa.float64()
_SPLITTER = 2.0**27 + 1
_SIGNS: dict[type, Literal["+", "-", "*"]] = {
    exp.Add: "+",
    exp.DateAdd: "+",
    exp.Sub: "-",
    exp.Mul: "*",
}
_BITWISE: dict[type, Bitwise] = {
    exp.BitwiseAnd: "bitwise_and",
    exp.BitwiseOr: "bitwise_or",
    exp.BitwiseXor: "bitwise_xor",
}
_OF_COLUMNS: dict[type, Function] = {exp.Exp: "exp", exp.Ln: "log", exp.Sqrt: "sqrt"}
_OF_BACKENDS: dict[type, Unary] = {
    exp.Acos: "arccos",
    exp.Asin: "arcsin",
    exp.Atan: "arctan",
    exp.Cbrt: "cbrt",
    exp.Cos: "cos",
    exp.Cosh: "cosh",
    exp.Sin: "sin",
    exp.Sinh: "sinh",
    exp.Tan: "tan",
    exp.Tanh: "tanh",
}


def _working_type(node: Node, kinds: Sequence[pa.DataType]) -> pa.DataType:
    """The type in which numbers are combined. Integers widen to int64, so few overflow."""
    kinds = [kind for kind in kinds if not _is.is_null(kind)] or [_INT]
    if not all(map(is_number, kinds)):
        listed = " and ".join(map(type_name, kinds))
        raise ConfigError(f"{to_sql(node)} needs numbers, and has {listed}. Use CAST.")
    kind = common_type(kinds[0], kinds[-1])
    return common_type(kind, _INT) if _is.is_integer(kind) else kind


@evaluates(*_SIGNS)
def _arithmetic(scope: Evaluator, node: Node) -> Column:
    """`a + b`, `a - b`, `a * b`, `date_add(t, interval)`: Of numbers. A date also takes a number of
    days or a `TIME`, and a date or timestamp an interval. Two dates differ by days, and two
    timestamps by an interval."""
    op, nodes = _SIGNS[type(node)], [node.this, node.expression]
    if op != "*" and any(map(intervals.is_interval, nodes)):
        return intervals.add_interval(scope, node, -1 if op == "-" else 1)

    def choose(kinds: list[pa.DataType]) -> list[pa.DataType]:
        if any(map(_is.is_duration if op == "*" else _is.is_temporal, kinds)):
            return kinds
        kind = _working_type(node, kinds)
        if op == "*" and _is.is_decimal(kind):
            return [decimal_type(*digits(k)) if is_exact(k) else kind for k in kinds]
        return [kind, kind]

    left, right = scope.operands(nodes, choose)
    if _is.is_temporal(left.type) or _is.is_temporal(right.type):
        if op == "*":
            return intervals.scaled(node, left, "*", right)
        return intervals.add(node, left, right, -1 if op == "-" else 1)
    return _combine(node, left, op, right)


def _combine(node: Node, left: Column, op: Literal["+", "-", "*"], right: Column) -> Column:
    if _is.is_floating(left.type):
        return left.arithmetic(op, right)
    if _is.is_integer(left.type):
        result = integers.combine(left, op, right)
    else:
        result = decimals.multiply(left, right) if op == "*" else decimals.add(left, op, right)
    return integers.checked(node, result, left, right)


@evaluates(exp.Div, exp.IntDiv, exp.Mod)
def _divide(scope: Evaluator, node: Node) -> Column:
    """`a / b`, `a // b`, `a % b`, `mod(a, b)`: `/` gives a float, and `//` cuts toward zero."""
    nodes, remainder = [node.this, node.expression], isinstance(node, exp.Mod)

    def choose(kinds: list[pa.DataType]) -> list[pa.DataType]:
        if not remainder and _is.is_duration(kinds[0]):
            return kinds
        kind = _working_type(node, kinds)
        if _is.is_floating(kind) or remainder:
            return [kind, kind]
        if isinstance(node, exp.Div) or not all(map(_is_whole, [scope] * 2, nodes, kinds)):
            return [_FLOAT, _FLOAT]
        unsigned = map(_is_unsigned, nodes, kinds)
        return [pa.uint64() if pa.uint64() in kinds and all(unsigned) else kind] * 2

    left, right = scope.operands(nodes, choose)
    kind = left.type
    if _is.is_duration(kind):
        return intervals.scaled(node, left, "/", right)
    if _is.is_floating(kind):
        if not remainder:
            return left.arithmetic("/", right)
        return scope.backend.numbers.binary("fmod", left.cast(_FLOAT), right.cast(_FLOAT)).cast(
            kind
        )
    lowest, highest = (1 if end is None else end for end in right.min_max())
    if lowest <= 0 <= highest:
        if (right.compare("==", 0) & left.is_valid()).sum():
            raise InputError(
                f"{to_sql(node)} divides by zero. NULLIF(divisor, 0) gives null instead."
            )
        right = right.where(left.is_valid(), 1)
    if _is.is_decimal(kind):
        return (decimals.remainder if remainder else decimals.quotient)(left, right)
    if kind == _INT and lowest <= -1 <= highest:
        # The lowest int64 has no opposite.
        overflows = left.compare("==", -(2**63)) & right.compare("==", -1)
        if not remainder:
            integers.checked(node, left.where(~overflows), left, right)
        right = right.where(~overflows.fill_null(False), 1)
    return left.arithmetic("%" if remainder else "//", right)


def _is_unsigned(node: Node, kind: pa.DataType) -> bool:
    return bool(_is.is_unsigned_integer(kind) or (node.is_int and 0 <= node.to_py() < 2**64))


def _is_whole(scope: Evaluator, node: Node, kind: pa.DataType) -> bool:
    """Whether SQL has an integer here. One that may not fit in int64 is held as a decimal."""
    if not _is.is_decimal(kind):
        return True
    names = columns_read(node, scope.frame.columns)
    return not (
        any(_is.is_decimal(scope.frame[name].type) for name in names)
        or any(each.is_type("decimal") for each in node.find_all(exp.DataType))
        or any(each.is_number and not each.is_int for each in node.find_all(exp.Literal))
    )


def _number(scope: Evaluator, node: Node) -> Column:
    if node.this is None:
        raise ConfigError(f"{to_sql(node)} needs an argument.")
    return scope.operands([node.this], lambda kinds: [_working_type(node, kinds)])[0]


def _negated(scope: Evaluator, node: Node, values: Column) -> Column:
    if _is.is_floating(values.type):
        return values.function("negate")
    return convert(_combine(node, scope.full(0, values.type), "-", values), values.type)


@evaluates(exp.Neg)
def _negate(scope: Evaluator, node: Node) -> Column:
    """`-a`"""
    if node.is_int and -(2**63) <= node.to_py() <= 0:
        return scope.full(node.to_py(), pa.int32() if node.to_py() >= -(2**31) else _INT)
    if _is.is_duration((values := scope.value(node.this)).type):
        return intervals.scaled(node, values, "*", scope.full(-1, _INT))
    return _negated(scope, node, _number(scope, node))


@evaluates(exp.Abs)
def _absolute(scope: Evaluator, node: Node) -> Column:
    """`abs(a)`"""
    values = _number(scope, node)
    if _is.is_floating(values.type):
        return values.function("abs")
    return values.where(values.compare(">=", 0), _negated(scope, node, values))


@evaluates(exp.Sign)
def _sign(scope: Evaluator, node: Node) -> Column:
    """`sign(a)`: -1, 0 or 1."""
    values = _number(scope, node)
    above, below = values.compare(">", 0), values.compare("<", 0)
    return above.cast(pa.int8()).arithmetic("-", below.cast(pa.int8()))


@evaluates(exp.Round, exp.Ceil, exp.Floor, exp.Trunc)
def _round(scope: Evaluator, node: Node) -> Column:
    """`round(a[, places])`, `floor(a)`, `ceil(a)`, `trunc(a[, places])`: `round` takes halves away
    from zero. A float counts at its exact value, so 2.675 as a float64 is just under a half."""
    values, how = _number(scope, node), node.key
    places = scope.constant(node.args["decimals"], _INT) if node.args.get("decimals") else 0
    if _is.is_integer(values.type):
        return convert(decimals.rounded(values, places, how), _INT)
    if _is.is_decimal(values.type):
        return integers.checked(node, decimals.rounded(values, places, how), values)
    wide, factor = values.cast(_FLOAT), 10.0 ** min(abs(places), 308)
    scaled = wide.arithmetic("*" if places >= 0 else "/", factor)
    if how == "round":
        whole = round_half_away(scaled)
        if places > 0:
            whole = whole.where(~_falls_short_of_half(wide, factor, scaled), _toward_zero(scaled))
    else:
        whole = _toward_zero(scaled) if how == "trunc" else scaled.function(how)
    result = whole.arithmetic("/" if places >= 0 else "*", factor)
    return result.where(_is_finite(result), wide).cast(values.type)


def _toward_zero(values: Column) -> Column:
    return values.function("floor").where(values.compare(">=", 0), values.function("ceil"))


def _falls_short_of_half(values: Column, factor: float, product: Column) -> Column:
    """Where `product` ends in .5 only through its own rounding, as 257.705 times 100 does.

    Dekker's product gives that rounding's error exactly, from halves of each factor's digits.
    """
    size, product = values.function("abs"), product.function("abs")
    is_half = product.arithmetic("-", product.function("floor")).compare("==", 0.5)
    if not is_half.sum():
        return is_half
    spread = size.arithmetic("*", _SPLITTER)
    high = spread.arithmetic("-", spread.arithmetic("-", size))
    low = size.arithmetic("-", high)
    upper = factor * _SPLITTER - (factor * _SPLITTER - factor)
    error = high.arithmetic("*", upper).arithmetic("-", product)
    for half, other in ((high, factor - upper), (low, upper), (low, factor - upper)):
        error = error.arithmetic("+", half.arithmetic("*", other))
    return is_half & error.compare("<", 0)


def _is_finite(values: Column) -> Column:
    return values.function("abs").compare("<", math.inf)


@evaluates(*_OF_COLUMNS, *_OF_BACKENDS)
def _function(scope: Evaluator, node: Node) -> Column:
    """`sqrt(a)`, `cbrt(a)`, `exp(a)`, `ln(a)`, `sin(a)`, `cos(a)`, `tan(a)`, `asin(a)`, `acos(a)`,
    `atan(a)`, `sinh(a)`, `cosh(a)`, `tanh(a)`"""
    values = scope.typed(node.this, _FLOAT)
    if node.args.get("expression"):
        raise wrong_type(node.expression, scope.value(node.expression), "no second argument")
    if type(node) in _OF_COLUMNS:
        return values.function(_OF_COLUMNS[type(node)])
    return scope.backend.numbers.unary(_OF_BACKENDS[type(node)], values)


@evaluates(exp.Log)
def _logarithm(scope: Evaluator, node: Node) -> Column:
    """`log(a)`, `log10(a)`, `log2(a)`, `log(base, a)`: `log(a)` has the base 10."""
    nodes = [node.this, node.expression] if node.expression else [exp.Literal.number(10), node.this]
    base, values = scope.values(nodes, _FLOAT)
    result = values.function("log").arithmetic("/", base.function("log"))
    # A quotient of logarithms can fall just short at an exact power, which FLOOR would show.
    whole = scope.backend.numbers.unary("rint", result)
    gap = result.arithmetic("-", whole).function("abs")
    return whole.where(gap.compare("<=", whole.function("abs").arithmetic("*", 2**-51)), result)


@evaluates(exp.Pow, exp.Atan2)
def _of_two(scope: Evaluator, node: Node) -> Column:
    """`pow(a, b)`, `a ** b`, `atan2(y, x)`"""
    left, right = scope.values([node.this, node.expression], _FLOAT)
    return scope.backend.numbers.binary("power" if node.key == "pow" else "arctan2", left, right)


@evaluates(exp.Radians, exp.Degrees)
def _angle(scope: Evaluator, node: Node) -> Column:
    """`radians(a)`, `degrees(a)`"""
    factor = math.pi / 180 if isinstance(node, exp.Radians) else 180 / math.pi
    return scope.typed(node.this, _FLOAT).arithmetic("*", factor)


@evaluates(exp.Pi)
def _pi(scope: Evaluator, _: Node) -> Column:
    """`pi()`"""
    return scope.full(math.pi, _FLOAT)


@evaluates(exp.IsNan)
def _is_nan(scope: Evaluator, node: Node) -> Column:
    """`isnan(a)`"""
    values = scope.typed(node.this, _FLOAT)
    return values.compare("!=", values)


@evaluates(exp.IsInf)
def _is_infinite(scope: Evaluator, node: Node) -> Column:
    """`isinf(a)`"""
    return scope.typed(node.this, _FLOAT).function("abs").compare("==", math.inf)


@evaluates("isfinite")
def _finite(scope: Evaluator, node: Node) -> Column:
    """`isfinite(a)`"""
    return _is_finite(scope.typed(arguments(node, 1)[0], _FLOAT))


def _integers(scope: Evaluator, node: Node) -> list[Column]:
    nodes = list(filter(None, [node.this, node.expression]))
    columns = [each.cast(_INT) if _is.is_null(each.type) else each for each in scope.unified(nodes)]
    if not _is.is_integer(columns[0].type):
        raise wrong_type(node.this, columns[0], "an integer type that holds both sides")
    return columns


@evaluates(*_BITWISE, exp.BitwiseNot)
def _bitwise(scope: Evaluator, node: Node) -> Column:
    """`a & b`, `a | b`, `xor(a, b)`, `~a`: Of the bits of integers."""
    left, *others = _integers(scope, node)
    if others:
        return scope.backend.numbers.binary(_BITWISE[type(node)], left, others[0])
    ones = -1 if _is.is_signed_integer(left.type) else 2**left.type.bit_width - 1
    return scope.backend.numbers.binary("bitwise_xor", left, scope.full(ones, left.type))


@evaluates(exp.BitwiseLeftShift, exp.BitwiseRightShift)
def _shift(scope: Evaluator, node: Node) -> Column:
    """`a << n`, `a >> n`: In int64. A left shift of a negative number, or past that, is an
    error."""
    values, counts = scope.values([node.this, node.expression], _INT)
    powers = scope.backend.column(pa.array([2**count for count in range(63)]))
    factors = powers.take(calendar.between(counts, 0, 62).cast(pa.int32()))
    if isinstance(node, exp.BitwiseLeftShift):
        shifted = integers.combine(values.where(values.compare(">=", 0)), "*", factors)
        stays_zero = values.compare("==", 0) & counts.compare(">=", 0)
        return integers.checked(node, values.where(stays_zero, shifted), values, counts)
    divisors = factors.fill_null(1)
    borrow = values.arithmetic("%", divisors).compare("<", 0).cast(_INT)
    shifted = values.arithmetic("//", divisors).arithmetic("-", borrow)
    sign = (values.compare("<", 0) & counts.compare("==", 63)).cast(_INT).function("negate")
    return shifted.where(factors.is_valid(), sign).with_nulls_of(values).with_nulls_of(counts)


defined_as("cot(a)", "1 / tan(a)", exp.Cot)
defined_as("fmod(a, b)", "a::DOUBLE - b * floor(a::DOUBLE / b)")
defined_as("pmod(a, b)", "CASE WHEN a % b < 0 THEN (a % b + b) % b ELSE a % b END")
defined_as("nanvl(a, b)", "if(isnan(a), b, a)", exp.Nanvl)
defined_as("ieee_divide(a, b)", "a::DOUBLE / b", exp.IeeeDivide)
defined_as(
    "round_even(a, places)",
    "if(a <> trunc(a, places) AND a - trunc(a, places) = round(a, places) - a, "
    "cast_to_type(round(a * 0.5, places) * 2, round(a, places)), round(a, places))",
)
defined_as(
    "width_bucket(a, low, high, n)",
    "greatest(least(floor(n * (a - low) / (high - low)), n), -1)::BIGINT + 1"
    " + if(a IS NULL, NULL, 0)",
    exp.WidthBucket,
)

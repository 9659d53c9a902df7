"""Integer arithmetic that sees an overflow."""

from typing import Any, Literal

import pyarrow as pa

from spillflow.backend import Column
from spillflow.core.errors import InputError
from spillflow.core.types import type_name
from spillflow.expr.casts import first_where
from spillflow.expr.evaluator import Node, to_sql

_FLOAT = pa.float64()


def magnitude(values: Column) -> int:
    """The largest absolute value of integers; 0 without any."""
    return int(max(abs(end or 0) for end in values.min_max()))


def combine(left: Column, op: Literal["+", "-", "*"], right: Any) -> Column:
    """`left op right` in int64. Null on overflow, which is 2^64 from a float's estimate."""
    result = left.arithmetic(op, right)
    one, other = magnitude(left), magnitude(right) if isinstance(right, Column) else abs(right)
    if (one * other if op == "*" else one + other) < 2**63:
        return result
    rough = left.cast(_FLOAT).arithmetic(
        op, right.cast(_FLOAT) if isinstance(right, Column) else right
    )
    return result.where(
        rough.arithmetic("-", result.cast(_FLOAT)).function("abs").compare("<", 2**62)
    )


def checked(node: Node, result: Column, *operands: Column) -> Column:
    """Raises if `result` is null in a row where no operand is."""
    if not result.null_count:
        return result
    lost = result.is_null()
    for operand in operands:
        lost = lost & operand.is_valid()
    if lost.sum():
        values = " and ".join(str(first_where(each, lost)) for each in operands)
        hint = "" if pa.types.is_temporal(result.type) else " Cast to DOUBLE."
        raise InputError(f"{to_sql(node)} overflows {type_name(result.type)} for {values}.{hint}")
    return result

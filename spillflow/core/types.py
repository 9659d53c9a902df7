"""Questions about Arrow types, which describe columns on both backends."""

import math
from typing import Any

import pyarrow as pa


def is_number(kind: pa.DataType) -> bool:
    """Whether this is an integer, float or decimal type."""
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def leaf_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values inside any depth of lists."""
    return leaf_type(kind.value_type) if pa.types.is_list(kind) else kind


def with_leaf_type(kind: pa.DataType, leaf: pa.DataType) -> pa.DataType:
    """`kind` with the values inside its lists changed to `leaf`."""
    return pa.list_(with_leaf_type(kind.value_type, leaf)) if pa.types.is_list(kind) else leaf


def children(kind: pa.DataType) -> list[pa.DataType]:
    """The types directly inside `kind`."""
    if pa.types.is_map(kind):
        return [kind.key_type, kind.item_type]
    return [kind.field(i).type for i in range(kind.num_fields)]


def leaves(kind: pa.DataType) -> list[pa.DataType]:
    """The flat types inside `kind`, in order; a flat type is its own leaf."""
    if isinstance(kind, pa.BaseExtensionType):
        return leaves(kind.storage_type)
    if not pa.types.is_nested(kind):
        return [kind]
    return [leaf for child in children(kind) for leaf in leaves(child)]


def integer_range(kind: pa.DataType) -> tuple[int, int]:
    """The lowest and highest value of an integer type."""
    if pa.types.is_signed_integer(kind):
        return -(1 << (kind.bit_width - 1)), (1 << (kind.bit_width - 1)) - 1
    return 0, (1 << kind.bit_width) - 1


def type_name(kind: pa.DataType) -> str:
    """A type as users write it: `float32`, where Arrow says `float`."""
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    if pa.types.is_list(kind):
        return f"list<{type_name(kind.value_type)}>"
    return str(kind)


def scalar(value: Any, kind: pa.DataType) -> pa.Scalar:
    """`value` as a scalar of type `kind`. Raises `ValueError` if that would change it.

    Rounding a number to a float type does not count as a change, and text may spell a date.
    """
    if value is None:
        return pa.scalar(None, kind)
    numeric = isinstance(value, int | float)
    try:
        if numeric and pa.types.is_floating(kind):
            return pa.scalar(float(value), kind)
        if numeric and pa.types.is_decimal(kind):
            return pa.scalar(repr(value)).cast(kind)
        if numeric and pa.types.is_integer(kind) and math.isfinite(value) and value == int(value):
            return pa.scalar(int(value), kind)
        if numeric and pa.types.is_boolean(kind) and value in (0, 1):
            return pa.scalar(bool(value), kind)
        if isinstance(value, str) and pa.types.is_temporal(kind):
            return pa.scalar(value).cast(kind)
        if not numeric:
            return pa.scalar(value, kind)
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    raise ValueError(f"{value!r} is not a value of type {type_name(kind)}")

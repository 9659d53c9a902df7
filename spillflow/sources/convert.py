"""Bringing a file's column to the dataset's type, exactly or not at all."""

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.notes import note
from spillflow.core.errors import InputError
from spillflow.core.types import type_name
from spillflow.sources.types import widen

_is = pa.types
_EXACT_BITS = {pa.float32(): 24, pa.float64(): 53}


def convert(column: Column, to: pa.DataType) -> Column:
    """`column` as type `to`. Raises `InputError` where that would change a value.

    Rounding a float or a decimal to a float type does not count as a change.
    """
    kind = column.type
    if kind == to:
        return column
    if column.null_count == len(column):
        return column.backend.full(None, len(column), to)
    if _is.is_list(kind) and _is.is_list(to):
        return column.with_elements(convert(column.elements(), to.value_type))
    if _is.is_integer(kind) and _is.is_string(to):
        return column.integers_to_text()
    if _is.is_integer(kind) and _is.is_floating(to):
        for value in column.min_max():
            if abs(value) > 2 ** _EXACT_BITS[to]:
                raise InputError(f"The value {value} would lose digits as {type_name(to)}.")
        return column.cast(to)
    if _is.is_floating(kind) and _is.is_integer(to):
        column = column.nan_to_null()
        fractions = column.filter(column.compare("!=", column.function("floor")))
        if len(fractions):
            raise InputError(f"The value {fractions.slice(0, 1).to_list()[0]} is not whole.")
        return column.cast(to)
    if _is.is_floating(kind) and _is.is_floating(to):
        return _to_float(column, to)
    if (_is.is_integer(kind) and _is.is_integer(to)) or _always_fits(column, to):
        return column.cast(to)
    if column.backend.name == "gpu":
        note(f"pyarrow converted {type_name(kind)} to {type_name(to)} on the host.")
    try:
        return column.backend.column(column.to_arrow().cast(to))
    except pa.ArrowException as error:
        raise InputError(f"{error}.") from error


def _to_float(column: Column, to: pa.DataType) -> Column:
    result = column.cast(to)
    if to.bit_width < column.type.bit_width:
        infinite = result.function("abs").compare("==", float("inf"))
        lost = column.filter(infinite & column.function("abs").compare("<", float("inf")))
        if len(lost):
            raise InputError(f"The value {lost.min_max()[1]} does not fit in {type_name(to)}.")
    return result


def _always_fits(column: Column, to: pa.DataType) -> bool:
    """Whether this is a widening of decimals or times that the backend does and cannot overflow."""
    kind = column.type
    if widen(kind, to) != to:
        return False
    if _is.is_timestamp(to) and to.unit == "ns":
        try:
            return all(1678 <= moment.year <= 2261 for moment in column.min_max())
        except (OverflowError, ValueError):
            return False
    return bool(_is.is_timestamp(to) or _is.is_decimal128(to))

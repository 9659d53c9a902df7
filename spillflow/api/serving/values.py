"""Reading a request's values in the types that the workflow was fitted on."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.core.errors import InputError
from spillflow.core.types import integer_range, is_number, leaf_type, scalar, type_name
from spillflow.sources.types import canonical

Reader = Callable[[Any], Any]
"""Gives a value as a column of one type would hold it, or raises `ValueError`."""


def to_float32(value: float) -> float:
    """The nearest float32, which may be infinite."""
    return ctypes.c_float(value).value


def is_sequence(value: Any) -> bool:
    """Whether this is a list, a tuple, an array or a Series."""
    return isinstance(value, list | tuple | pa.Array | pa.ChunkedArray) or bool(
        getattr(value, "ndim", 0)
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pa.array(np.atleast_1d(value))[0]
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, np.generic):
        return value.item()
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def reader(kind: pa.DataType) -> Reader:
    """NaN is a missing value in a column of any type but a float's."""
    if pa.types.is_list(kind):
        return _list_reader(reader(kind.value_type))
    is_float = pa.types.is_floating(kind)

    def converted(value: Any) -> Any:
        value = _plain(value)
        if value is None or (not is_float and _is_missing(value)):
            return None
        return scalar(float(value) if is_float and type(value) is Decimal else value, kind).as_py()

    if pa.types.is_integer(kind):
        lowest, highest = integer_range(kind)
        return lambda v: v if type(v) is int and lowest <= v <= highest else converted(v)
    if kind in (pa.float32(), pa.float64()):
        rounded: Reader = to_float32 if kind == pa.float32() else float
        return lambda v: (
            rounded(v) if type(v) is float or (type(v) is int and abs(v) < 2**53) else converted(v)
        )
    if kind == pa.string():  # Encoding refuses a lone surrogate, which JSON can spell.
        return lambda v: v if type(v) is str and (v.isascii() or v.encode()) else converted(v)
    return (lambda v: v if type(v) is bool else converted(v)) if kind == pa.bool_() else converted


def _list_reader(element: Reader) -> Reader:
    def read(value: Any) -> Any:
        if type(value) is list or is_sequence(value := _plain(value)):
            return list(map(element, value))
        if _is_missing(value):
            return None
        raise ValueError(f"{value!r} is not a list")

    return read


def wider_type(name: str, values: Sequence[Any], fitted: pa.DataType) -> pa.DataType:
    """The type for numbers that the fitted one cannot hold. Anything else is an `InputError`."""
    with suppress(pa.ArrowException, OverflowError, ValueError):
        found = canonical(pa.array(list(map(_plain, values)), from_pandas=True).type)
        numbers = is_number(leaf_type(found)) and is_number(leaf_type(fitted))
        if leaf_type(fitted) == pa.null() or (numbers and _depth(found) == _depth(fitted)):
            list(map(reader(found), values))
            return found
    read = reader(fitted)
    for value in values:
        try:
            read(value)
        except ValueError:
            break
    raise InputError(f"`{name}` was fitted on {type_name(fitted)} values, and is {value!r:.80}.")


def _depth(kind: pa.DataType) -> int:
    return 1 + _depth(kind.value_type) if pa.types.is_list(kind) else 0


def holds_rows(value: Any, kind: pa.DataType) -> bool | None:
    """Whether this is a column of that type, and not one value; `None` if it could be either."""
    if not is_sequence(value):
        return None if _is_missing(value) and pa.types.is_list(kind) else False
    if not pa.types.is_list(kind):
        return True
    answers = (holds_rows(each, kind.value_type) for each in map(_plain, value) if each is not None)
    return next((answer for answer in answers if answer is not None), None)


def in_fitted_types(table: pa.Table, fitted: pa.Schema) -> pa.Table:
    """Undoes what pandas guesses from a few rows, wherever no value changes.

    It takes NaN or whole floats for a float column, and integers for an integer one.
    """
    for place, field in enumerate(table.schema):
        if (known := fitted.get_field_index(field.name)) < 0:
            continue
        kind, column = fitted.field(known).type, table.column(place)
        if kind in (field.type, pa.null()) or _depth(kind) < _depth(field.type):
            continue
        if pa.types.is_floating(field.type) and not pa.types.is_floating(kind):
            column = pc.if_else(pc.is_nan(column), None, column)
        families = {_family(leaf_type(each)) for each in (field.type, kind)}
        with suppress(pa.ArrowException):
            if column.null_count == len(column):
                table = table.set_column(place, field.name, pa.nulls(len(column), kind))
            elif families == {"integer", "float"} or leaf_type(field.type) == pa.null():
                table = table.set_column(place, field.name, column.cast(kind))
    return table


def _family(kind: pa.DataType) -> str:
    return "integer" if pa.types.is_integer(kind) else "float" if pa.types.is_floating(kind) else ""

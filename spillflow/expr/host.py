"""Work that only the host does. On a GPU it leaves a note, which `why` completes: "cuDF ..."."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.notes import note
from spillflow.core.errors import InputError
from spillflow.expr.dialect import display_sql


def lacks(node: Any) -> str:
    """The `why` of a function that is not computed on a GPU."""
    name = display_sql(node).partition("(")[0].lower()
    return f"does not compute `{name}` as DuckDB does"


def with_arrow(function: Callable[..., pa.Array], *columns: Column, why: str) -> Column:
    """`function` of the columns' Arrow arrays."""
    backend = columns[0].backend
    if backend.name == "gpu" and len(columns[0]):
        note(f"cuDF {why}, so the host did that work.")
    return backend.column(function(*(column.to_arrow().chunk(0) for column in columns)))


def for_each_value(
    function: Callable[[Any], Any], kind: pa.DataType, column: Column, why: str
) -> Column:
    """A Python function of each distinct value. Null gives null."""

    def apply(values: pa.Array) -> pa.Array:
        encoded = values.dictionary_encode()
        return pa.array(map(function, python_values(encoded.dictionary)), kind).take(
            encoded.indices
        )

    return with_arrow(apply, column, why=why)


def for_each_row(
    function: Callable[..., Any], kind: pa.DataType, columns: Sequence[Column], why: str
) -> Column:
    """A Python function of each row's values. Null if any of them is."""

    def apply(*arrays: pa.Array) -> pa.Array:
        rows = zip(*map(python_values, arrays), strict=True)
        return pa.array([None if None in row else function(*row) for row in rows], kind)

    return with_arrow(apply, *columns, why=why)


def python_values(values: pa.Array) -> list[Any]:
    """The values as Python objects."""
    try:
        return list(values.to_pylist())
    except UnicodeDecodeError as error:
        raise InputError(f"The text {error.object[:60]!r} is not valid UTF-8.") from None

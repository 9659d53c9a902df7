"""Users' functions, which see the backend's own frames: cuDF on a GPU, and pandas on a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import positions
from spillflow.core.errors import InputError, SpillflowError
from spillflow.core.types import type_name
from spillflow.core.user_code import describe
from spillflow.sources.types import canonical


def to_udf_frame(frame: Frame) -> Any:
    """A copy for a function, which may change it."""
    return frame.backend.to_native(frame).copy()


def numpy_backed(value: Any) -> Any:
    """An Arrow-backed pandas frame or column in pandas' default types. Others stay as they are.

    Missing numbers become NaN, so an integer column that has some becomes float64.
    """
    if isinstance(value, pd.DataFrame):
        return pd.DataFrame({name: numpy_backed(c) for name, c in value.items()}, value.index)
    if isinstance(value, pd.Series) and isinstance(value.dtype, pd.ArrowDtype):
        plain = pa.array(value).to_pandas(date_as_object=False).copy()
        return plain.set_axis(value.index).rename(value.name)
    return value


class NumpyBacked:
    """A function that is given `numpy_backed` arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*map(numpy_backed, arguments))


def call_udf(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Calls a user's function, and names it and its line if it fails."""
    try:
        return function(*arguments, **options)
    except MemoryError:
        raise
    except Exception as error:
        raise SpillflowError(f"{_label(function)} raised {describe(error)}") from error


def _label(function: Callable[..., Any]) -> str:
    return f"The function `{getattr(function, '__qualname__', function)}`"


def udf_result_column(
    backend: Backend, function: Callable[..., Any], result: Any, lent: Any
) -> Column:
    """What a function returned for the frame `lent`, as a column of the type that it has.

    NaN becomes null, since pandas and cuDF differ in which of the two their arithmetic gives.
    """
    if len(getattr(result, "shape", ())) != 1 and not isinstance(result, list):
        raise InputError(f"{_label(function)} gave a {type(result).__name__}, and not a column.")
    index = getattr(result, "index", None)
    if len(result) != len(lent) or (hasattr(index, "equals") and not lent.index.equals(index)):
        raise InputError(
            f"{_label(function)} should give one value for each row, in order. It was given "
            f"{len(lent)} rows, and gave {len(result) if len(result) != len(lent) else 'others'}."
        )
    native = lent[[]].copy()
    native["result"] = result
    if hasattr(native["result"].dtype, "categories"):
        native["result"] = native["result"].astype(native["result"].dtype.categories.dtype)
    if backend.name == "cpu":
        values = pa.array(native["result"])
        return backend.column(values.cast(canonical(values.type))).nan_to_null()
    sample = native["result"].dropna().head(1)
    if not len(sample):
        return backend.full(None, len(lent), pa.null())
    kind = canonical(sample.to_arrow().type)
    return backend.from_native(native, pa.schema([("result", kind)]))["result"].nan_to_null()


def rows_kept_by(function: Callable[..., Any], frame: Frame) -> Column:
    """The mask that a function gives, or that stands for the rows that it returns."""
    backend = frame.backend
    if not frame.rows:
        return backend.full(True, 0, pa.bool_())
    lent = to_udf_frame(frame)
    # Labels that a reset index cannot have, so that it is never taken for the original.
    lent.index = lent.index + frame.rows
    result = call_udf(function, lent)
    if getattr(result, "ndim", 1) == 1:
        mask = udf_result_column(backend, function, result, lent)
        if not (pa.types.is_boolean(mask.type) or pa.types.is_null(mask.type)):
            raise InputError(f"{_label(function)} gave {type_name(mask.type)}, and not a mask.")
        return mask.cast(pa.bool_()).fill_null(False)
    labels = np.asarray(result.index.to_numpy()) - frame.rows
    if len(labels) and (labels[0] < 0 or (np.diff(labels) <= 0).any()):
        raise InputError(
            f"{_label(function)} should keep the index and order of the rows it keeps."
        )
    return positions(backend, frame.rows).is_in(pa.array(labels, pa.int32()))

"""The types of operators' options, and how Python's many spellings of a value become one."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
)

from spillflow import expr
from spillflow.config.source_types import parse_type
from spillflow.core.errors import ConfigError
from spillflow.core.types import type_name
from spillflow.core.user_code import describe
from spillflow.ops.udf import NumpyBacked


def to_plain_value(value: Any) -> Any:
    """An argument from Python as YAML would give it: lists, dicts, text and numbers."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, dict):
        return {
            to_plain_value(k) if isinstance(k, str) else k: to_plain_value(v)
            for k, v in value.items()
        }
    if isinstance(value, list | tuple | range):
        return [to_plain_value(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(to_plain_value, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if hasattr(value, "to_arrow") and getattr(value, "ndim", None) == 1:
        value = value.to_arrow()
    elif isinstance(value, pd.Series | pd.Index):
        value = pa.array(value, from_pandas=True)
    return value.to_pylist() if isinstance(value, pa.Array | pa.ChunkedArray) else value


def dtype_name(value: Any) -> Any:
    """NumPy's, Arrow's and Python's types by name, so that `np.int32` works like `"int32"`."""
    if isinstance(value, pa.DataType):
        return "date" if pa.types.is_date32(value) else type_name(value)
    return np.dtype(value).name if isinstance(value, type | np.dtype) else value


def _known_type(name: str) -> str:
    parse_type(name)
    return name


def _valid_sql(text: str) -> str:
    expr.parse(text)
    return text


def one_or_more(value: Any) -> Any:
    """A list, where one name or number may stand for a list of it."""
    return [value] if isinstance(value, str | int) else value


def import_function(name: str) -> Callable[..., Any]:
    """The function that `package.module:function` names."""
    module, _, path = name.partition(":")
    try:
        found = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except MemoryError:
        raise
    except Exception as error:
        raise ConfigError(f"The function `{name}` cannot be imported: {describe(error)}") from error
    if not callable(found):
        raise ConfigError(f"`{name}` is not a function.")
    return found


def importable_name(function: Callable[..., Any]) -> str | None:
    """The name by which another process can import `function`, if it has one."""
    if isinstance(function, NumpyBacked):
        return importable_name(function.function)
    module = getattr(function, "__module__", None)
    name = f"{module}:{getattr(function, '__qualname__', '')}"
    try:
        return name if module != "__main__" and import_function(name) is function else None
    except ConfigError:
        return None


def _function(value: Any, info: ValidationInfo) -> Any:
    if callable(value):
        return value
    if isinstance(value, dict) and "function" in value and (info.context or {}).get("saved"):
        function = import_function(value["function"])
        return NumpyBacked(function) if value.get("numpy_backed") else function
    raise ValueError("takes a function, in Python only. A pipeline file has the `python` step")


def dump_function(function: Any) -> Any:
    """A function as JSON. One without a name gets a mark that holds in this process only."""
    if not callable(function):
        return function
    if isinstance(function, NumpyBacked):
        return {**dump_function(function.function), "numpy_backed": True}
    return {"function": importable_name(function) or f"<unnamed {id(function)}>"}


FloatName = Annotated[Literal["float32", "float64"], BeforeValidator(dtype_name)]
IntegerName = Annotated[
    Literal["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"],
    BeforeValidator(dtype_name),
]
TypeName = Annotated[str, BeforeValidator(dtype_name), AfterValidator(_known_type)]
Names = Annotated[list[str], BeforeValidator(one_or_more)]
"""One name, or a list of them."""
Sql = Annotated[str, AfterValidator(_valid_sql)]
Function = Annotated[Callable[..., Any], PlainValidator(_function), PlainSerializer(dump_function)]
"""A Python function. No pipeline file or override can name one."""
Source = Any
"""In a pipeline file, a name under `sources`. In Python, a `Dataset` or anything that makes one."""

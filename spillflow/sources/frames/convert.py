"""From the frames that users bring to Arrow tables and to frames of ours."""

from typing import Any

import pandas as pd
import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.core.errors import InputError
from spillflow.sources.types import canonical


def is_frame(value: Any) -> bool:
    """Whether this is an Arrow table, or a pandas or cuDF frame."""
    return isinstance(value, pa.Table | pd.DataFrame) or is_cudf(value)


def is_cudf(value: Any) -> bool:
    """Whether this is a cuDF frame, told without importing cuDF."""
    return type(value).__module__.startswith("cudf.") and hasattr(value, "columns")


def to_table(frame: Any) -> pa.Table:
    """A frame's columns, without its index, in the types that Spillflow works with."""
    try:
        if isinstance(frame, pd.DataFrame):
            frame = pa.Table.from_pandas(frame, preserve_index=False)
        elif is_cudf(frame):
            frame = frame.to_arrow(preserve_index=False)
        columns = [column.cast(canonical(column.type)) for column in frame.columns]
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"The frame cannot be read as a table: {error}") from error
    if len(set(frame.column_names)) < len(columns):
        raise InputError("The frame has two columns of the same name.")
    return pa.table(columns, names=frame.column_names)


def estimate(frame: Any) -> tuple[pa.Schema, int]:
    """A frame's types and its size in bytes, judged by its first rows."""
    sample = to_table(frame.head(10_000))
    fields = [(f.name, pa.string() if f.type == pa.null() else f.type) for f in sample.schema]
    return pa.schema(fields), sample.nbytes * len(frame) // max(1, len(sample))


def adopt_cudf(backend: Backend, frame: Any, schema: pa.Schema) -> Frame:
    """A user's cuDF frame, which unlike one of Spillflow's may hold categories."""
    coded = {
        n: kind.categories.dtype for n, kind in frame.dtypes.items() if hasattr(kind, "categories")
    }
    return backend.from_native(frame.astype(coded) if coded else frame, schema)

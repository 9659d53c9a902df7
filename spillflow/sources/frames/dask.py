"""A Dask or dask-cudf collection as a source."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from dask.delayed import delayed

from spillflow.backend import Backend, Frame
from spillflow.core.errors import InputError
from spillflow.core.hashing import digest
from spillflow.engine import Executor, Table, Task
from spillflow.engine.derived import persist
from spillflow.sources.frames.base import FrameSource
from spillflow.sources.frames.convert import adopt_cudf, estimate, is_cudf, to_table


class DaskSource(FrameSource):
    """A Dask or dask-cudf frame. Its first partition tells the types."""

    def __init__(self, collection: Any) -> None:
        self._collection = collection
        first = collection.partitions[0].to_delayed()[0]
        self.schema, size = delayed(estimate)(first).compute()
        self.decoded_bytes = size * collection.npartitions

    def table(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        schema = pa.schema([field for field in self.schema if not columns or field.name in columns])
        pieces = map(Task.of_delayed, self._collection[schema.names].to_delayed())
        frames = [executor.task("adopt", partial(_adopt, schema), piece) for piece in pieces]
        return persist(executor, schema, frames, "Reading")

    def describe(self) -> str:
        return "a Dask collection"

    def fingerprint(self) -> str:
        return digest(self._collection.__dask_tokenize__()[-1])


def _adopt(schema: pa.Schema, backend: Backend, frame: Any) -> Frame:
    if backend.name == "gpu" and is_cudf(frame):
        return adopt_cudf(backend, frame, schema)
    try:
        return backend.frame(to_table(frame).cast(schema))
    except pa.ArrowException as error:
        raise InputError(f"A partition has other types than the first: {error}") from error

"""How a user's table operator gives its rows, without knowing the engine."""

from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import exact_keys
from spillflow.core.errors import ConfigError
from spillflow.core.user_code import user_code
from spillflow.engine import Table
from spillflow.engine.derived import MappedTable, with_row_numbers
from spillflow.engine.ordering import hash_partition, restore_order
from spillflow.ops.base import Job

FrameFunction = Callable[[Frame], Frame]


def map_partitions(table: Table, job: Job, function: FrameFunction) -> Table:
    """The rows that `function` makes of each partition, with `filter`, `take` and `assign`."""
    make = partial(_map_partition, function, job.adds)
    return MappedTable(job.schema, table.parts, table, make, job.reads, job.adds.names)


def map_by_key(table: Table, job: Job, keys: Sequence[str], function: FrameFunction) -> Table:
    """`map_partitions`, on frames that hold all rows of their keys. The rows keep their order."""
    if not keys or not set(keys) <= set(job.reads):
        raise ConfigError("The keys of `map_by_key` should be one or more of `Shape.reads`.")
    schema, count, executor = with_row_numbers(job.schema), len(table.parts), job.executor
    carried = [name for name in schema.names if name not in job.adds.names]
    columns = list(dict.fromkeys([*job.reads, *carried]))
    groups = hash_partition(executor, table, columns, partial(_keys, keys), count)
    apply = partial(_map_group, function, job.adds)
    results = [executor.task("map-by-key", apply, group) for group in groups]
    return restore_order(executor, results, count, schema, "Grouping by key")


def _keys(names: Sequence[str], frame: Frame) -> list[Column]:
    return [key for name in names for key in exact_keys(frame[name].nan_to_null())]


def _map_partition(
    function: FrameFunction, adds: pa.Schema, frame: Frame, _: Sequence[str]
) -> Frame:
    return _checked(function, adds, frame)


def _map_group(function: FrameFunction, adds: pa.Schema, _: Backend, frame: Frame) -> Frame:
    return _checked(function, adds, frame)


def _checked(function: FrameFunction, adds: pa.Schema, frame: Frame) -> Frame:
    label = f"The function `{getattr(function, '__qualname__', function)}`"
    with user_code(label):
        result = function(frame)
    if not isinstance(result, Frame) or not set(frame.names) <= set(result.names):
        raise ConfigError(f"{label} should return a frame with every column that it is given.")
    for field in adds:
        if field.name not in result.columns or result[field.name].type != field.type:
            raise ConfigError(f"{label} should add `{field.name}` as {field.type}: see `shape`.")
    return result

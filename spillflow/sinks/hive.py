"""Splitting a frame into Hive partitions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.rows import positions
from spillflow.core.errors import ConfigError, InputError, suggest
from spillflow.core.types import type_name

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME = 255

Partition = dict[str, str | None]


def check_partition_columns(names: Sequence[str], schema: pa.Schema) -> None:
    """Raises unless these columns can become folders that read back as they were."""
    key = ("export", "partition_by")
    for name in names:
        if name not in schema.names:
            problem = f"The output has no column `{name}`. {suggest(name, schema.names)}"
            raise ConfigError(problem, key)
        kind = schema.field(name).type
        if not (pa.types.is_integer(kind) or kind in (pa.string(), pa.bool_(), pa.date32())):
            problem = (
                f"Column `{name}` is {type_name(kind)}. Use text, integers, booleans or dates."
            )
            raise ConfigError(problem, key)
        if name.startswith(("_", ".")):
            problem = f"Readers skip folders that start like `{name}`. Rename the column."
            raise ConfigError(problem, key)
    if names and len(names) == len(schema):
        raise ConfigError("Leaves no column for the files. Partition by fewer.", key)


def group(frame: Frame, names: Sequence[str]) -> tuple[list[tuple[tuple[Any, ...], int]], Column]:
    """Each partition's values and row count, ascending, and the positions of its rows in turn."""
    backend, keys = frame.backend, frame.select(names)
    if not names or not frame.rows:
        return [((), frame.rows)] * bool(frame.rows), positions(backend, frame.rows)
    size = "_" + max(names, key=len)
    groups = backend.aggregate(keys, {size: (keys[names[0]], "size")})
    groups = groups.take(backend.sort_order([groups[name] for name in names]))
    group_of_row = backend.lookup([groups[n] for n in names]).find([keys[n] for n in names])
    rows = groups.to_arrow().to_pylist()
    counted = [(tuple(row[name] for name in names), row[size]) for row in rows]
    return counted, backend.sort_order([group_of_row])


def split(frame: Frame, names: Sequence[str]) -> Iterator[tuple[Partition, Frame]]:
    """The rows of each partition, in their own order, without the partition columns."""
    if not names:
        yield {}, frame
        return
    groups, order = group(frame, names)
    rest, start = frame.select(name for name in frame.names if name not in names).take(order), 0
    for values, rows in groups:
        yield partition_of(names, values), rest.slice(start, start := start + rows)


def partition_of(names: Sequence[str], values: Sequence[Any]) -> Partition:
    """Those values of the partition columns, as text."""
    return {name: partition_text(name, value) for name, value in zip(names, values, strict=True)}


def partition_text(name: str, value: Any) -> str | None:
    """A value of the partition column `name`, as folders and Delta's log spell it."""
    if value in ("", _NULL):
        raise InputError(
            f"The partition column `{name}` holds {value!r}, which readers of Hive folders take "
            "for null. Replace that value first, or partition by another column."
        )
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def folder_of(partition: Mapping[str, str | None]) -> str:
    """`a=1/b=x/`, with values escaped so that `../x` or `a/b` stays one value."""
    folder = ""
    for name, value in partition.items():
        level = f"{quote(name, safe='')}={_NULL if value is None else quote(value, safe='')}"
        if len(level) > _LONGEST_NAME:
            raise InputError(
                f"The partition column `{name}` holds a value too long for a folder's name: "
                f"{str(value)[:40]!r}... Partition by a shorter column."
            )
        folder += level + "/"
    return folder

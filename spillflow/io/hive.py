"""Columns that are stored in folder names, as in `year=2025/month=3/part.parquet`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from spillflow.backend import Backend, Column
from spillflow.backend.types import type_name
from spillflow.config.source import SourceConfig
from spillflow.errors import InputError
from spillflow.io.files import SourceFile, root_of, shown
from spillflow.io.schema import Types

_NULL = "__HIVE_DEFAULT_PARTITION__"
_GUESSES = [
    (re.compile(r"0|-?[1-9][0-9]*"), pa.int64()),
    (re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}"), pa.date32()),
    (re.compile(r"true|false"), pa.bool_()),
]


class Folders:
    """The `key=value` folders between a source's path and each of its files.

    Within a Delta table, the log's partition values take the place of the folders.
    """

    def __init__(self, source: SourceConfig, files: Sequence[SourceFile]) -> None:
        roots = sorted((root_of(path) + "/" for path in source.paths), key=len)
        self.texts = [_keys(_outside_delta(file), roots) for file in files]
        self._files = files
        self.names = list(dict.fromkeys(name for keys in self.texts for name in keys))

    def types(
        self, names: Sequence[str], declared: Types, previous: pa.Schema | None
    ) -> tuple[Types, list[str]]:
        """The types of those columns, and a remark on each guess."""
        types = {n: declared[n] if n in declared else self._guess(n, previous) for n in names}
        return types, [
            f"`{name}`: {type_name(kind)}, from the folder names (`dtypes`)"
            for name, kind in types.items()
            if name not in declared
        ]

    def _guess(self, name: str, previous: pa.Schema | None) -> pa.DataType:
        """The last run's type if it fits, or else one under which no two folders become one."""
        texts = {text for keys in self.texts if (text := keys.get(name)) is not None}
        fitting = [kind for form, kind in _GUESSES if texts and all(map(form.fullmatch, texts))]
        if previous is not None and name in previous.names:
            before = previous.field(name).type
            if before == pa.string() or not texts:
                return before
        for kind in fitting:
            try:
                pa.array(texts, pa.string()).cast(kind)
            except pa.ArrowInvalid:
                continue
            return kind
        return pa.string()

    def values(self, schema: pa.Schema) -> list[dict[str, Any]]:
        """For each file, its value of each column of `schema` that its folders name."""
        values: list[dict[str, Any]] = [{} for _ in self.texts]
        for name in set(self.names).intersection(schema.names):
            kind = schema.field(name).type
            try:
                typed = pa.array([keys.get(name) for keys in self.texts], pa.string()).cast(kind)
            except pa.ArrowException as error:
                raise InputError(
                    f"The folders `{name}=...` do not all hold {type_name(kind)}: {error}"
                ) from error
            for own, keys, value in zip(values, self.texts, typed.to_pylist(), strict=True):
                if name in keys:
                    own[name] = value
        for own, file in zip(values, self._files, strict=True):
            own |= _partition_values(file, schema)
        return values


def _outside_delta(file: SourceFile) -> str:
    """The file's path, less the folders within its Delta table."""
    inside = (file.delta.path or "").count("/") if file.delta else 0
    return file.path.rsplit("/", inside)[0]


def _partition_values(file: SourceFile, schema: pa.Schema) -> Iterator[tuple[str, Any]]:
    if file.delta is None:
        return
    for name, value in file.delta.partition.items():
        if schema.get_field_index(name) < 0:
            continue
        logged, kind = file.delta.snapshot.schema.field(name).type, schema.field(name).type
        try:
            yield name, value if logged == kind else pa.scalar(value, logged).cast(kind).as_py()
        except pa.ArrowException as error:
            raise InputError(
                f"The partition `{name}` of {shown(file.path)} is not {type_name(kind)}: {error}"
            ) from error


def _keys(path: str, roots: Sequence[str]) -> dict[str, str | None]:
    below = next((path[len(root) :] for root in roots if path.startswith(root)), "")
    pairs = (folder.partition("=") for folder in below.split("/")[:-1])
    return {
        unquote(key): None if value == _NULL else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def constant_column(
    backend: Backend, field: pa.Field, runs: Sequence[tuple[Mapping[str, Any], int]]
) -> Column:
    """A column that no file holds: for each `(folder values, rows)`, its value there or null."""
    merged: list[list[Any]] = []
    for values, rows in runs:
        if merged and merged[-1][0] == values.get(field.name):
            merged[-1][1] += rows
        else:
            merged.append([values.get(field.name), rows])
    columns = [backend.full(value, rows, field.type) for value, rows in merged]
    return columns[0] if len(columns) == 1 else backend.concat_columns(columns)

"""Columns that are stored in folder names, as in `year=2025/month=3/part.parquet`."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from spillflow.backend import Backend, Column
from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError
from spillflow.core.types import type_name
from spillflow.core.urls import display_path
from spillflow.sources.files import SourceFile, Storage, root_of
from spillflow.sources.prior_inference import PriorInference
from spillflow.sources.provenance import above_partitions, written_types
from spillflow.sources.schema import Types

_NULL = "__HIVE_DEFAULT_PARTITION__"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_MOMENT = rf"{_DATE}[ T][0-9]{{2}}:[0-9]{{2}}(?::[0-9]{{2}}(?:\.[0-9]{{1,9}})?)?"
_GUESSES = [
    (re.compile(r"0|-?[1-9][0-9]*"), pa.int64()),
    (re.compile(r"-?(?:0|[1-9][0-9]{0,8})\.(?:0|[0-9]{0,5}[1-9])"), pa.float64()),
    (re.compile(_DATE), pa.date32()),
    (re.compile(r"true|false", re.IGNORECASE), pa.bool_()),
    *((re.compile(_MOMENT), pa.timestamp(unit)) for unit in ("us", "ns")),
    (re.compile(rf"{_MOMENT}(?:Z|[-+][0-9]{{2}}:?[0-9]{{2}})"), pa.timestamp("us", "UTC")),
]


class HivePartitioning:
    """The `key=value` folders between a source's path and each of its files.

    Within a table, the log's partition values take the place of the folders.
    """

    def __init__(
        self, source: SourceConfig, files: Sequence[SourceFile], prior: PriorInference
    ) -> None:
        self._source, self._files, self._published = source, files, prior.types
        roots = sorted((root_of(path) + "/" for path in source.paths), key=len)
        paths = list(map(_outside_table, files))
        self.texts = [_keys(path, roots) for path in paths]
        if any(file.hive_root for file in files):
            for i, (file, path) in enumerate(zip(files, paths, strict=True)):
                root = file.hive_root or above_partitions(path.rpartition("/")[0]) + "/"
                # Rows that were published without these columns cannot gain them in an append.
                above = {k: v for k, v in _keys(path, [root]).items() if prior.allows(k)}
                self.texts[i] = above | self.texts[i]
        self.names = list(dict.fromkeys(name for keys in self.texts for name in keys))

    @functools.cached_property
    def _written(self) -> Types:
        return written_types(Storage(self._source.storage_options), self._files)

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
        """The type that the column is known to have, or one under which no two folders merge."""
        texts = {text for keys in self.texts if (text := keys.get(name)) is not None}
        guesses = [kind for form, kind in _GUESSES if texts and all(map(form.fullmatch, texts))]
        published = self._published.get(name)
        if published is not None and (guesses or published == pa.string() or not texts):
            guesses.insert(0, published)
        elif name in self._written:
            guesses.insert(0, self._written[name])
        elif previous is not None and name in previous.names:
            before = previous.field(name).type
            if before == pa.string() or not texts:
                return before
        for kind in guesses:
            try:
                if len(pa.array(texts, pa.string()).cast(kind).unique()) == len(texts):
                    return kind
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                continue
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


def _outside_table(file: SourceFile) -> str:
    """The file's path, less the folders within its table."""
    inside = (file.log_entry.path or "").count("/") if file.log_entry else 0
    return file.path.rsplit("/", inside)[0]


def _partition_values(file: SourceFile, schema: pa.Schema) -> Iterator[tuple[str, Any]]:
    if file.log_entry is None:
        return
    for name, value in file.log_entry.partition.items():
        if schema.get_field_index(name) < 0:
            continue
        logged, kind = file.log_entry.snapshot.schema.field(name).type, schema.field(name).type
        try:
            yield name, value if logged == kind else pa.scalar(value, logged).cast(kind).as_py()
        except pa.ArrowException as error:
            raise InputError(
                f"The partition `{name}` of {display_path(file.path)} is not {type_name(kind)}: "
                f"{error}"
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

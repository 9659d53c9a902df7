"""Datasets: rows that are read, and transformed, only when something asks for them."""

import copy
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
from distributed import Client
from pydantic import ValidationError

from spillflow.api.output import Shuffle, data_folders, replacing, stored_schema
from spillflow.api.partitions import ByKeys
from spillflow.api.runtime import run
from spillflow.backend import Backend, Frame
from spillflow.config.base import parse_size
from spillflow.config.export import Compression
from spillflow.config.problems import explain
from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError
from spillflow.engine import Executor, Table
from spillflow.engine.derived import gather
from spillflow.ops import AddTags, Cast
from spillflow.ops.options import dtype_name, to_plain_value
from spillflow.ops.schema import ColumnSchema, Schema, Tags
from spillflow.ops.similarity import ENTRY_COLUMNS
from spillflow.plan.nodes import MAIN, SourceInfo, Write
from spillflow.plan.parsing import Step
from spillflow.plan.plan import Plan
from spillflow.plan.steps import Steps
from spillflow.runtime import Execution
from spillflow.sinks.write import WriteOptions
from spillflow.sources import Source, open_source
from spillflow.sources.frames.arrow import ArrowSource
from spillflow.sources.frames.convert import is_cudf, is_frame, to_table
from spillflow.sources.frames.cudf import CudfSource
from spillflow.sources.frames.dask import DaskSource

_T = TypeVar("_T")
_RENAMED_OPTIONS = {"engine": "format", "sep": "delimiter"}
_IGNORED_OPTIONS = ("part_mem_fraction", "row_groups_per_part")
_IGNORED_WHEN_WRITING = {"method", "num_threads", "row_group_size"}


class Dataset:
    """Files, a frame (Arrow, pandas, cuDF, Dask or dask-cudf), or a workflow's output.

    `options` are those of a pipeline's `source`. Work runs on the current Dask client, or without
    one in this process, on a GPU where there is one. `cpu=True` keeps it off the GPU, and
    `cpu=False` insists on one. `schema` gives the columns tags and properties.
    """

    def __init__(
        self,
        source: Any,
        *,
        part_size: int | str | None = None,
        npartitions: int | None = None,
        cpu: bool | None = None,
        schema: Schema | None = None,
        client: Client | None = None,
        **options: Any,
    ) -> None:
        try:
            self.part_size = None if part_size is None else parse_size(part_size)
        except ValueError as error:
            raise ConfigError(f"Is {part_size!r}, but {error}.", ("part_size",)) from None
        self.cpu, self.client = cpu, client
        options = {
            _RENAMED_OPTIONS.get(k, k): v for k, v in options.items() if k not in _IGNORED_OPTIONS
        }
        is_paths = isinstance(source, str | os.PathLike | list | tuple)
        if (options and not is_paths) or (npartitions and not is_frame(source)):
            wrong = "npartitions" if is_paths or not options else next(iter(options))
            raise ConfigError(f"`{wrong}` does not apply to a {type(source).__name__}.")
        self.source: Source
        if is_paths:
            config = source_config({**options, "path": source, "part_size": self.part_size})
            self.source = opened = open_source(config)
            if not schema and opened.format == "parquet":
                schema = self._stored_schema(data_folders(opened.files), config.storage_options)
        elif isinstance(source, Source):
            self.source = source
        elif is_cudf(source):
            self.source = CudfSource(source, npartitions)
        elif is_frame(source):
            self.source = ArrowSource(to_table(source), npartitions)
        elif hasattr(source, "to_delayed"):
            self.source = DaskSource(source)
        elif hasattr(source, "tocoo"):
            self.source = ArrowSource(_sparse_entries(source))
        else:
            raise TypeError(f"A Dataset reads paths or frames, and not a {type(source).__name__}.")
        self._annotations = schema or Schema()

    def _stored_schema(self, folders: Sequence[str], options: dict[str, Any]) -> Schema | None:
        return stored_schema(folders, options)

    def _reading(self, source: Source) -> Self:
        other = copy.copy(self)
        other.source = source
        return other

    @classmethod
    def of(cls, source: Any) -> "Dataset":
        """`source` if it is a dataset, and otherwise a dataset of it."""
        return source if isinstance(source, Dataset) else cls(source)

    @property
    def schema(self) -> Schema:
        """The columns. Types that are guessed from a sample of text may widen when it is read."""
        return self.annotated(self.source.schema)

    def annotated(self, columns: pa.Schema) -> Schema:
        """This dataset's schema, with the types that `columns` has for some of them."""
        kinds = {field.name: field.type for field in (*self.source.schema, *columns)}
        known = self._annotations.column_schemas
        return Schema(
            ColumnSchema(name, kind, known[name].tags, known[name].properties)
            if name in known
            else ColumnSchema(name, kind)
            for name, kind in kinds.items()
        )

    def info(self, final: pa.Schema | None = None) -> SourceInfo:
        """What a plan knows of this dataset. `final` has the types that opening it has given."""
        return SourceInfo.of(self.source, self.annotated(final or self.source.schema))

    def run(self, work: Callable[[Executor], _T], client: Client | None = None) -> _T:
        """Does `work` on this dataset's runtime, and again on smaller partitions if need be."""
        return run(work, client or self.client, self.cpu, self.part_size)

    def _with_rows(
        self, work: Callable[[Table, Executor], _T], columns: Sequence[str] | None = None
    ) -> _T:
        return self.run(lambda executor: work(self.source.open(executor, columns).table, executor))

    @property
    def num_rows(self) -> int:
        """How many rows there are."""
        return self._with_rows(_count)

    @property
    def npartitions(self) -> int:
        """Into how many partitions the rows are cut."""
        return self._with_rows(lambda table, _: len(table.parts))

    def to_arrow(self) -> pa.Table:
        """All rows, in this process."""
        return self._with_rows(Table.to_arrow)

    def compute(self) -> Any:
        """All rows as one frame: cuDF on a GPU, and Arrow-backed pandas on a CPU."""
        return self._with_rows(_as_one_frame)

    def head(self, n: int = 10) -> Any:
        """The first rows, as `compute` gives them."""
        rows = self._with_rows(partial(_head, n))
        return type(self)(rows, cpu=self.cpu, client=self.client).compute()

    def to_ddf(self, columns: Sequence[str] | None = None) -> Any:
        """The partitions as a dask-cudf collection on GPUs, or a Dask one on CPUs."""
        wanted = self.schema.select_by_name(columns).column_names if columns else None
        collection = self._with_rows(Table.to_ddf, wanted)
        return collection[wanted] if wanted else collection

    def to_iter(self, columns: Sequence[str] | None = None) -> Iterator[Any]:
        """Each partition in turn, as `compute` gives it."""
        for partition in self.to_ddf(columns).to_delayed():
            yield partition.compute(**({"scheduler": self.client} if self.client else {}))

    def shuffle_by_keys(
        self, keys: str | Sequence[str], *, npartitions: int | None = None, **_: Any
    ) -> Self:
        """The rows with equal keys in one partition, in their order. Null is a key like any other.

        Only your own functions need this: the built-in operators bring keys together themselves.
        """
        columns = self.schema.select_by_name(keys)
        for column in columns:
            column.require_flat()
        if not columns or (npartitions is not None and npartitions < 1):
            raise ConfigError("`shuffle_by_keys` needs a key, and at least one partition.")
        count = npartitions or self.npartitions
        return self._reading(ByKeys(self.source, columns.column_names, count))

    def to_parquet(
        self,
        output_path: str | os.PathLike[str],
        shuffle: Shuffle | bool | None = None,
        *,
        seed: int = 0,
        output_files: int | None = None,
        out_files_per_proc: int | None = None,
        file_size: int | str | None = None,
        partition_on: str | Sequence[str] | None = None,
        compression: Compression = "snappy",
        dtypes: Mapping[str, Any] | None = None,
        cats: Sequence[str] | None = None,
        conts: Sequence[str] | None = None,
        labels: Sequence[str] | None = None,
        storage_options: dict[str, Any] | None = None,
        _folder: Callable[..., AbstractContextManager[str]] = replacing,
        **ignored: Any,
    ) -> None:
        """Has the workers write a folder, by default one file for each partition, in row order.

        `output_files` fixes the number of files, and `out_files_per_proc` the number for each
        worker; each file must then fit in a worker's memory. `cats`, `conts` and `labels` become
        tags in the stored schema. An earlier output at the path is replaced in one step.
        """
        for name in ignored.keys() - _IGNORED_WHEN_WRITING:
            raise TypeError(f"to_parquet() has no argument `{name}`.")
        counts = [n for n in (output_files, out_files_per_proc) if n is not None]
        if not all(isinstance(n, int) and n > 0 for n in counts):
            raise ConfigError("`output_files` and `out_files_per_proc` should be counts above 0.")
        if counts and len(counts) + bool(file_size) + bool(partition_on) > 1:
            raise ConfigError("A count of files excludes another, `file_size` and `partition_on`.")
        keys = [partition_on] if isinstance(partition_on, str) else list(partition_on or ())
        size = None if file_size is None else parse_size(file_size)
        layout = WriteOptions("parquet", compression, keys, size, storage_options or {})
        roles = {Tags.CATEGORICAL: cats, Tags.CONTINUOUS: conts, Tags.TARGET: labels}
        steps = [Step(Cast(dtype=kind), [name]) for name, kind in (dtypes or {}).items()]
        steps += [Step(AddTags(tags=[tag]), list(names)) for tag, names in roles.items() if names]

        def write(executor: Executor) -> None:
            count = output_files or (counts[0] * executor.workers if counts else None)

            def plan(final: Mapping[str, pa.Schema]) -> Plan:
                made = Steps(steps).plan({MAIN: self.info(final.get(MAIN))}, {})
                layout.check(made.schema)
                order = seed if shuffle else None
                return dataclasses.replace(
                    made, complete=lambda top: Write((top,), path, order, count)
                )

            execution = Execution(plan({}), executor, {MAIN: self.source})
            execution.scan(plan)
            with _folder(path, execution.plan.output_schema, storage_options) as folder:
                execution.write(folder, "part", layout)

        path = os.fspath(output_path)
        self.run(write)


def _count(table: Table, executor: Executor) -> int:
    return sum(executor.compute(table.map(executor, "count", len, []), "Counting"))


def _as_one_frame(table: Table, executor: Executor) -> Any:
    whole = executor.task("native", _to_native, gather(executor, table, table.schema.names))
    return executor.compute([whole], "Collecting")[0]


def _head(count: int, table: Table, executor: Executor) -> pa.Table:
    pieces: list[pa.Table] = []
    for part in table.parts:
        first = partial(_first_rows, count - sum(map(len, pieces)))
        pieces += executor.compute(
            [table.task(executor, "head", part, first, table.schema.names)], ""
        )
        if sum(map(len, pieces)) >= count:
            break
    return pa.concat_tables(pieces)


def _sparse_entries(matrix: Any) -> pa.Table:
    """A SciPy or CuPy sparse matrix as rows. A last, zero entry records how many rows it has."""
    entries = (matrix.get() if type(matrix).__module__.startswith("cupyx.") else matrix).tocoo()
    row, col = np.append(entries.row, entries.shape[0] - 1), np.append(entries.col, 0)
    return pa.table([row, col, np.append(entries.data, 0)], names=list(ENTRY_COLUMNS))


def source_config(options: dict[str, Any]) -> SourceConfig:
    """A pipeline's `source` section, from Python's values."""
    values = to_plain_value(options)
    if isinstance(values.get("dtypes"), dict):
        values["dtypes"] = {name: dtype_name(kind) for name, kind in values["dtypes"].items()}
    if values.get("on_malformed") == "quarantine":
        raise ConfigError("Only a pipeline has a place for quarantined rows.", ("on_malformed",))
    try:
        return SourceConfig.model_validate(values)
    except ValidationError as error:
        raise ConfigError("\n".join(map(str, explain(error, SourceConfig, values)))) from None


def _to_native(backend: Backend, frame: Frame) -> Any:
    return backend.to_native(frame)


def _first_rows(count: int, frame: Frame) -> pa.Table:
    return frame.slice(0, count).to_arrow()

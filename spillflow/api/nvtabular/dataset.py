"""NVTabular's `Dataset`."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from spillflow.api import dataset as core
from spillflow.api.nvtabular.hexadecimal import Hexadecimal
from spillflow.api.nvtabular.output import Layout, require_plain_names
from spillflow.api.nvtabular.schema import Schema, listed
from spillflow.api.nvtabular.schema_files import TEXT_FILE, read_schema
from spillflow.api.partitions import InEqualParts, Persisted
from spillflow.config.base import parse_size
from spillflow.core.errors import ConfigError
from spillflow.ops import schema as core_schema
from spillflow.ops.udf import numpy_backed
from spillflow.sources import FileSource, list_files

_PANDAS_OPTIONS = {"skiprows": "skip_lines", "na_values": "null_values", "quotechar": "quote"}


class Dataset(core.Dataset):
    """Spillflow's, with NVTabular's arguments, schemas, files, and plain pandas on a CPU."""

    def __init__(
        self,
        path_or_source: Any,
        engine: str | None = None,
        npartitions: int | None = None,
        part_size: int | str | float | None = None,
        part_mem_fraction: float | None = None,
        storage_options: dict[str, Any] | None = None,
        dtypes: Mapping[str, Any] | None = None,
        client: Any = None,
        cpu: bool | None = None,
        base_dataset: Any = None,
        schema: core_schema.Schema | None = None,
        **options: Any,
    ) -> None:
        source, hexadecimal = path_or_source, []
        if isinstance(source, core.Dataset):
            source, schema = source.source, schema or source.schema
        if isinstance(source, str | os.PathLike | list | tuple):
            dtypes = dtypes or options.pop("dtype", None) or {}
            hexadecimal = [
                n for n, kind in dtypes.items() if isinstance(kind, str) and kind == "hex"
            ]
            options = _source_options(engine, options) | {
                "dtypes": {**dtypes, **dict.fromkeys(hexadecimal, "string")},
                "storage_options": storage_options or {},
            }
            source, npartitions = _without_schema_file(source, options), None
        elif dtypes:
            source = source.astype(dtypes)
        if hasattr(source, "to_delayed") and npartitions:
            source, npartitions = source.repartition(npartitions=npartitions), None
        elif isinstance(source, pd.DataFrame | pa.Table) and not part_size:
            npartitions = npartitions or 1
        super().__init__(
            source,
            part_size=int(part_size) if isinstance(part_size, float) else part_size,
            npartitions=npartitions,
            cpu=cpu,
            client=client,
            **options,
        )
        self.origin = self.source if isinstance(self.source, FileSource) else None
        """The files whose rows it has, each once and in order, if there are such."""
        if hexadecimal:
            self.source = Hexadecimal(self.source, hexadecimal)
        self._shown: list[str] | None = None
        if schema is not None:
            self.schema = schema

    def _stored_schema(
        self, folders: Sequence[str], options: dict[str, Any]
    ) -> core_schema.Schema | None:
        nearby = list(dict.fromkeys([*folders, *map(posixpath.dirname, folders[:1])]))
        own = read_schema(folders, options) or super()._stored_schema(folders, options)
        return Schema(own or read_schema(nearby[len(folders) :], options))

    @property
    def schema(self) -> Schema:
        """The columns. Setting it gives them other tags, and chooses those that a loader reads."""
        every = Schema(self.annotated(self.source.schema))
        return every if self._shown is None else every.select_by_name(self._shown)

    @schema.setter
    def schema(self, schema: core_schema.Schema) -> None:
        self._annotations = Schema(schema)
        self._shown = self._annotations.column_names

    def compute(self) -> Any:
        """All rows as one frame: cuDF on a GPU, and pandas on a CPU."""
        return numpy_backed(super().compute())

    def to_ddf(self, columns: Sequence[str] | None = None) -> Any:
        """The partitions as a dask-cudf collection on GPUs, or a Dask one on CPUs."""
        import dask

        collection = super().to_ddf(columns)
        if not isinstance(collection._meta, pd.DataFrame):
            return collection
        with dask.config.set({"dataframe.convert-string": False}):
            meta = numpy_backed(collection._meta)
            return collection.map_partitions(numpy_backed, meta=meta, enforce_metadata=False)

    def to_iter(self, columns: Sequence[str] | None = None) -> Iterator[Any]:
        """Each partition in turn, as `compute` gives it."""
        return super().to_iter(listed(columns))

    def tail(self, n: int = 10) -> Any:
        """The last rows of the last partition."""
        return self.to_ddf().tail(n)

    def to_cpu(self) -> None:
        """From now on, its work is done on the CPU."""
        self.cpu = True

    def to_gpu(self) -> None:
        """From now on, its work needs a GPU."""
        self.cpu = False

    def shuffle_by_keys(self, keys: str | Sequence[str], **options: Any) -> Self:
        """The rows with equal keys in one partition, in their order."""
        shuffled = super().shuffle_by_keys(keys, **options)
        shuffled.origin = None
        return shuffled

    def repartition(self, npartitions: int | None = None, partition_size: Any = None) -> Self:
        """The same rows in so many partitions, or in partitions of about that size."""
        if (npartitions is None) == (partition_size is None) or (npartitions or 0) < 0:
            raise ConfigError("`repartition` takes either `npartitions` or `partition_size`.")
        count = npartitions or -(-self.source.decoded_bytes // parse_size(partition_size))
        return self._reading(InEqualParts(self.source, max(1, count)))

    def persist(self) -> Self:
        """The same rows, read now and held by the workers."""
        return self._reading(self.run(partial(Persisted, self.source)))

    def to_parquet(
        self,
        output_path: str | os.PathLike[str],
        shuffle: Any = None,
        preserve_files: bool = False,
        output_files: int | Sequence[str] | None = None,
        *,
        suffix: str | None = ".parquet",
        write_hugectr_keyset: bool = False,
        **options: Any,
    ) -> None:
        """Writes `part_0.parquet` and upward, with Merlin's schema files and HugeCTR's lists.

        `output_files` is a count or the files' names. `preserve_files` gives each input file's rows
        a file of its name. Files in the folder that an earlier call did not write stay there.
        """
        if write_hugectr_keyset:
            raise ConfigError("HugeCTR's keyset is not written.", ("write_hugectr_keyset",))
        names, rows, suffix = None, None, suffix or ""
        if preserve_files:
            counted = output_files or options.get("out_files_per_proc")
            if self.origin is None or shuffle or counted or options.get("partition_on"):
                raise ConfigError(
                    "Needs rows that were read from files and have kept their places, and excludes "
                    "`shuffle`, `partition_on` and a count of files.",
                    ("preserve_files",),
                )
            files = self.origin
            stems = (os.path.basename(file.path).partition(".")[0] for file in files.files)
            names = [stem + suffix for stem in stems]
            rows = self.run(lambda each: files.open(each, files.schema.names[:1]).file_rows)
        elif output_files is not None and not isinstance(output_files, int):
            names = [name.removesuffix(suffix) + suffix for name in listed(output_files)]
            output_files = len(names)
        require_plain_names(names or [])
        roles = {role: listed(options.pop(role, None)) for role in ("cats", "conts", "labels")}
        layout = Layout(roles, suffix, options.get("compression", "snappy"), names, rows)
        options |= {"output_files": output_files, **roles}
        super().to_parquet(output_path, shuffle, _folder=layout.folder, **options)


def _source_options(engine: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a pipeline's `source`, from those of pandas' readers."""
    options = {_PANDAS_OPTIONS.get(name, name): value for name, value in given.items()}
    if engine is not None:
        options["format"] = engine.removesuffix("-no-header")
    header = options.pop("header", None if engine == "csv-no-header" else "infer")
    if type(header) is int:
        options |= {"header": True, "skip_lines": options.get("skip_lines", 0) + header}
    elif header != "infer":
        options["header"] = header or False
    if "null_values" in options:
        options["null_values"] = listed(options["null_values"])
    return options


def _without_schema_file(paths: Any, options: Mapping[str, Any]) -> Any:
    """Its name is not a hidden one, so a folder that has it is read as a list of files."""
    config = core.source_config({"path": paths, "storage_options": options["storage_options"]})
    if config.database is not None or options.get("format", "parquet") != "parquet":
        return paths
    files = [file.path for file in list_files(config)]
    data = [path for path in files if posixpath.basename(path) != TEXT_FILE]
    return data if 0 < len(data) < len(files) else paths

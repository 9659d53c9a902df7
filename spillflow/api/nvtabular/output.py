"""NVTabular's folder of Parquet: its names for the files, and what it writes beside them."""

import itertools
import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.api.nvtabular.schema_files import schema_files
from spillflow.api.output import replacing
from spillflow.core.errors import ConfigError
from spillflow.ops.schema import Schema


@dataclass(frozen=True)
class Layout:
    """`roles` has the columns under `cats`, `conts` and `labels`.

    `names` are the files' names in place of numbered ones, and `rows` how many rows each must have.
    """

    roles: Mapping[str, Sequence[str]]
    suffix: str
    compression: str
    names: Sequence[str] | None = None
    rows: Sequence[int] | None = None

    @contextmanager
    def folder(self, path: str, schema: Schema, options: dict[str, Any] | None) -> Iterator[str]:
        """`replacing`, for a folder that gets this layout before it takes the place of `path`."""
        with replacing(path, schema, options, shared=True) as staged:
            yield staged
            system, root = fsspec.url_to_fs(staged, **options or {})
            system.invalidate_cache()
            written = sorted(posixpath.relpath(file, root) for file in system.find(root))
            if self.names is not None and self.rows is not None:
                names = self._recut(system, root, written, self.names, self.rows)
            else:
                names = self._rename(system, root, written)
            footers = {}
            for name in names:
                with system.open(f"{root}/{name}") as file:
                    footers[name] = pq.read_metadata(file)
            for name, content in {**schema_files(schema), **self._lists(path, footers)}.items():
                system.makedirs(posixpath.dirname(f"{root}/{name}"), exist_ok=True)
                system.pipe_file(f"{root}/{name}", content)

    def _rename(self, system: Any, root: str, written: Sequence[str]) -> list[str]:
        names = []
        for folder, files in itertools.groupby(written, posixpath.dirname):
            for number, file in enumerate(files):
                numbered = f"part{'.' if folder else '_'}{number}{self.suffix}"
                names.append(posixpath.join(folder, self.names[number] if self.names else numbered))
                system.mv(f"{root}/{file}", f"{root}/{names[-1]}")
        return names

    def _recut(
        self,
        system: Any,
        root: str,
        written: Sequence[str],
        names: Sequence[str],
        rows: Sequence[int],
    ) -> list[str]:
        """Streams the rows into files of those lengths, one of which may be larger than memory."""
        groups = _row_groups(system, [f"{root}/{name}" for name in written])
        left = next(groups)
        for name, count in zip(names, rows, strict=True):
            with (
                system.open(f"{root}/{name}", "wb") as file,
                pq.ParquetWriter(file, left.schema, compression=self.compression) as writer,
            ):
                while count:
                    left = left if len(left) else next(groups)
                    writer.write_table(taken := left[:count])
                    left, count = left[len(taken) :], count - len(taken)
        groups.close()
        for name in written:
            system.rm_file(f"{root}/{name}")
        return list(names)

    def _lists(self, path: str, footers: Mapping[str, Any]) -> dict[str, bytes]:
        merged, *others = footers.values()
        places = {name: i for i, name in enumerate(merged.schema.to_arrow_schema().names)}
        metadata = {
            "file_stats": [{"file_name": n, "num_rows": f.num_rows} for n, f in footers.items()],
            **{
                role: [
                    {"col_name": name, "index": places[name]} for name in names if name in places
                ]
                for role, names in self.roles.items()
            },
        }
        for name, footer in footers.items():
            footer.set_file_path(name)
        for footer in others:
            merged.append_row_groups(footer)
        merged.write_metadata_file(sink := pa.BufferOutputStream())
        lines = [str(len(footers)), *(posixpath.join(path, name) for name in footers), ""]
        return {
            "_metadata": sink.getvalue().to_pybytes(),
            "_metadata.json": json.dumps(metadata).encode(),
            "_file_list.txt": "\n".join(lines).encode(),
        }


def _row_groups(system: Any, paths: Sequence[str]) -> Any:
    """The first is empty, and tells the schema."""
    for path in paths:
        with system.open(path) as file:
            parquet = pq.ParquetFile(file)
            yield parquet.schema_arrow.empty_table()
            yield from map(parquet.read_row_group, range(parquet.num_row_groups))


def require_plain_names(names: Sequence[str]) -> None:
    """Raises unless each is a file's name of its own, with no folder."""
    for name in names:
        if posixpath.basename(name) != name or not name or name.startswith((".", "_", "part-")):
            raise ConfigError(f"`{name}` cannot be the name of an output file.")
        if names.count(name) > 1:
            raise ConfigError(f"Two output files would be named `{name}`.")

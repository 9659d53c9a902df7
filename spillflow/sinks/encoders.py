"""The formats that a table's files can have."""

import io
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.csv

from spillflow.backend import Frame
from spillflow.backend.notes import note
from spillflow.config.export import Compression
from spillflow.core.errors import ConfigError
from spillflow.core.types import type_name
from spillflow.sinks.formulas import guard_formulas

_CSV_SUFFIXES = {"none": ".csv", "gzip": ".csv.gz", "zstd": ".csv.zst"}


_Write = Callable[[Sequence[Frame], Sequence[BinaryIO], Compression, bool | None], None]


class Encoder(NamedTuple):
    """`write` gives each file its frame, and takes `export.escape_formulas` last.

    `check` refuses what the format cannot hold.
    """

    write: _Write
    suffix: Callable[[Compression], str]
    check: Callable[[pa.Schema], None] = lambda schema: None


def _write_parquet(
    frames: Sequence[Frame], files: Sequence[BinaryIO], codec: Compression, _: bool | None
) -> None:
    frames[0].backend.write_parquet_files(frames, files, codec)


def _in_turn(write: Callable[[Frame, BinaryIO, Compression, bool | None], None]) -> _Write:
    def write_each(
        frames: Sequence[Frame], files: Sequence[BinaryIO], codec: Compression, escape: bool | None
    ) -> None:
        for frame, file in zip(frames, files, strict=True):
            write(frame, file, codec, escape)

    return write_each


def _write_arrow(frame: Frame, file: BinaryIO, codec: Compression, _: bool | None) -> None:
    rows = frame.to_arrow()
    options = pa.ipc.IpcWriteOptions(compression=None if codec == "none" else codec)
    with pa.ipc.new_file(file, rows.schema, options=options) as writer:
        writer.write_table(rows)


class _LeftOpen(io.RawIOBase):
    """Shields a file from Arrow's compressing stream, which closes what it writes to."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._file.write(data)


def _write_csv(frame: Frame, file: BinaryIO, codec: Compression, escape: bool | None) -> None:
    if frame.backend.name == "gpu":
        note("CSV is encoded by pyarrow on the host, so that it is the same on every backend.")
    with pa.output_stream(_LeftOpen(file), None if codec == "none" else codec) as stream:
        pyarrow.csv.write_csv(guard_formulas(frame.to_arrow(), escape), stream)


def _check_csv(schema: pa.Schema) -> None:
    for column in schema:
        if pa.types.is_nested(column.type) or "binary" in str(column.type):
            problem = f"CSV cannot hold column `{column.name}`, which is {type_name(column.type)}."
            raise ConfigError(f"{problem} Use Parquet or Arrow.", ("export", "format"))


ENCODERS = {
    "parquet": Encoder(_write_parquet, lambda codec: ".parquet"),
    "arrow": Encoder(_in_turn(_write_arrow), lambda codec: ".arrow"),
    "csv": Encoder(_in_turn(_write_csv), _CSV_SUFFIXES.__getitem__, _check_csv),
}

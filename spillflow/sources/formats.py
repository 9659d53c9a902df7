"""Telling a source's format, and handing it to that format's `Source`."""

import os
from collections.abc import Sequence

import pyarrow as pa

from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError, MissingInputError
from spillflow.core.urls import display_path
from spillflow.sources.base import FileSource
from spillflow.sources.columnar.arrow import Arrow
from spillflow.sources.columnar.format import ColumnarFormat
from spillflow.sources.columnar.orc import Orc
from spillflow.sources.columnar.parquet import Parquet
from spillflow.sources.columnar.source import ColumnarSource
from spillflow.sources.files import SourceFile, Storage
from spillflow.sources.hive import HivePartitioning
from spillflow.sources.prior_inference import PriorInference
from spillflow.sources.text.csv_syntax import CsvSyntax
from spillflow.sources.text.edge_headers import BANNER, is_snap
from spillflow.sources.text.edge_syntax import EdgeSyntax, MatrixMarketSyntax
from spillflow.sources.text.encoding import read_head
from spillflow.sources.text.json_syntax import JsonSyntax
from spillflow.sources.text.source import TextSource

_COLUMNAR: dict[str, type[ColumnarFormat]] = {
    format.name: format for format in (Parquet, Orc, Arrow)
}
_TEXT: dict[str, type[CsvSyntax | JsonSyntax]] = {
    "csv": CsvSyntax,
    "tsv": CsvSyntax,
    "jsonl": JsonSyntax,
    "edges": EdgeSyntax,
    "mtx": MatrixMarketSyntax,
}
_COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_EXTENSIONS = {
    **dict.fromkeys([".parquet", ".parq", ".pq", ".pqt"], "parquet"),
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json", ".jsn"], "jsonl"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".edges", ".edgelist", ".e"], "edges"),
    ".mtx": "mtx",
    ".orc": "orc",
}
_MAGIC = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
}


def open_files(
    source: SourceConfig, files: Sequence[SourceFile], previous: pa.Schema | None, appending: bool
) -> FileSource:
    """`open_source` of files that are listed already."""
    if not files:
        raise MissingInputError("source.path: there are no files to read.")
    storage = Storage(source.storage_options)
    name = source.format or _detect(source, storage, files)
    if name == "iceberg":
        name = "parquet"
    prior = PriorInference.of(previous) if previous and appending else PriorInference()
    folders = HivePartitioning(source, files, prior)
    if name in _COLUMNAR:
        return ColumnarSource(source, files, previous, prior, folders, _COLUMNAR[name](storage))
    return TextSource(source, files, previous, folders, _TEXT[name](source, files, prior))


def _kind(path: str) -> str | None:
    """The format that a file's name suggests, or its extension if that is not a known one."""
    stem, extension = os.path.splitext(display_path(path).lower())
    if extension in _COMPRESSED:
        extension = os.path.splitext(stem)[1]
    known = _EXTENSIONS.get(extension)
    return known or (extension if extension[1:].isalpha() else None)


def _detect(source: SourceConfig, storage: Storage, files: Sequence[SourceFile]) -> str:
    kinds = {
        kind: file.path
        for file in reversed(files)
        if (kind := "parquet" if file.log_entry else _kind(file.path))
    }
    if all(file.log_entry for file in files):
        return "parquet"
    if len(kinds) > 1:
        one, other = sorted(kinds.values())[:2]
        data = next((path for kind, path in kinds.items() if not kind.startswith(".")), one)
        raise InputError(
            f"source.path: {display_path(one)} and {display_path(other)} are different kinds of "
            "file. Narrow `path` with a pattern such as "
            f"`*{os.path.splitext(display_path(data))[1]}`, or set `format`."
        )
    named = next((kind for kind in kinds if not kind.startswith(".")), None)
    first = next((file for file in files if file.size), None)
    if first is None:
        return named or "csv"
    start = storage.head(first, 64)
    for magic, name in _MAGIC.items():
        if start.startswith(magic):
            return name
    if start.startswith(b"ORC") and min(start) < ord("\t"):
        return "orc"
    if named:
        return named
    text = read_head(storage, first, source.encoding).text
    if text[: len(BANNER)].lower() == BANNER:
        return "mtx"
    if is_snap(text):
        return "edges"
    opening = text.lstrip()[:64].replace(" ", "")
    return "jsonl" if opening.startswith(('{"', "{}", '[{"', "[\n{", "{\n")) else "csv"

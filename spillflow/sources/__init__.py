"""Ingest: from files, tables or frames to a table of lazy partitions with one schema."""

from spillflow.sources.base import FileSource, OpenedSource, Predicate, Source
from spillflow.sources.delta.listing import delta_root
from spillflow.sources.files import SourceFile
from spillflow.sources.opening import list_files, open_source

__all__ = [
    "FileSource",
    "OpenedSource",
    "Predicate",
    "Source",
    "SourceFile",
    "delta_root",
    "list_files",
    "open_source",
]

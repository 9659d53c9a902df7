"""Ingest: from files or frames to a table of lazy partitions with one schema."""

from spillflow.sources.base import FileSource, OpenedSource, Predicate, Source
from spillflow.sources.delta.listing import delta_root
from spillflow.sources.files import SourceFile
from spillflow.sources.formats import open_source
from spillflow.sources.listing import list_files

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

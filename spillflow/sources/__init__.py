"""Ingest: from files to a table of lazy partitions with one schema."""

from spillflow.sources.base import Opened, Predicate, Scan
from spillflow.sources.delta_listing import delta_root
from spillflow.sources.files import SourceFile
from spillflow.sources.formats import scan
from spillflow.sources.listing import list_files

__all__ = ["Opened", "Predicate", "Scan", "SourceFile", "delta_root", "list_files", "scan"]

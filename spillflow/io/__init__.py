"""Ingest: from files to a table of lazy partitions with one schema."""

from spillflow.io.base import Opened, Predicate, Scan
from spillflow.io.delta_listing import delta_root
from spillflow.io.files import SourceFile
from spillflow.io.formats import scan
from spillflow.io.listing import list_files

__all__ = ["Opened", "Predicate", "Scan", "SourceFile", "delta_root", "list_files", "scan"]

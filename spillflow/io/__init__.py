"""Ingest: from files to a table of lazy partitions with one schema."""

from spillflow.io.base import Opened, Predicate, Scan
from spillflow.io.files import SourceFile, list_files
from spillflow.io.formats import scan

__all__ = ["Opened", "Predicate", "Scan", "SourceFile", "list_files", "scan"]

"""The footers of large Parquet files, parsed once for all their partitions and for later queries.

Left to itself, libcudf parses the footer and every page index of a file for each read.
"""

import os
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import pylibcudf as plc

_MOST_BYTES = 2**26  # of footers as they are stored
_MOST_FILES = 1024
_TAIL_BYTES = 8  # the footer's length, and the magic


@dataclass
class _Footer:
    """Each has its own lock, so that the footers of different files are parsed side by side."""

    parsed: Any = None
    size: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


_kept: dict[Hashable, _Footer] = {}
_lock = threading.Lock()


def parsed_footer(path: str, identity: Hashable) -> Any:
    """libcudf's `FileMetaData`. Equal identities share one."""
    with _lock:
        footer = _kept[identity] = _kept.pop(identity, _Footer())
    with footer.lock:
        if footer.parsed is None:
            with open(path, "rb") as file:
                end = file.seek(-_TAIL_BYTES, os.SEEK_END)
                footer.size = int.from_bytes(file.read(4), "little")
                file.seek(end - footer.size)
                stored = file.read(footer.size)
            footer.parsed = plc.io.parquet_metadata.FileMetaData.from_bytes(stored)
            _forget_the_oldest()
        return footer.parsed


def _forget_the_oldest() -> None:
    with _lock:
        size = sum(each.size for each in _kept.values())
        while len(_kept) > _MOST_FILES or (size > _MOST_BYTES and len(_kept) > 1):
            size -= _kept.pop(next(iter(_kept))).size

"""Large Parquet footers, parsed once for all partitions of their file.

Left to itself, libcudf parses the footer and every page index of the file for each partition.
"""

import os
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import pylibcudf as plc

_LEAST_BYTES = 2**18
_MOST_KEPT = 4
_TAIL_BYTES = 8  # the footer's length, and the magic


@dataclass
class _Footer:
    """Each has its own lock, so that the footers of different files are parsed side by side."""

    parsed: Any = None
    lock: threading.Lock = field(default_factory=threading.Lock)


_kept: dict[Hashable, _Footer] = {}
_lock = threading.Lock()


def large_footer(path: str, identity: Hashable) -> Any:
    """libcudf's `FileMetaData`, or `None` if the footer is small. Equal identities share one."""
    with open(path, "rb") as file:
        end = file.seek(-_TAIL_BYTES, os.SEEK_END)
        size = int.from_bytes(file.read(4), "little")
        if size < _LEAST_BYTES:
            return None
        with _lock:
            footer = _kept.setdefault(identity, _Footer())
            if len(_kept) > _MOST_KEPT:
                del _kept[next(iter(_kept))]
        with footer.lock:
            if footer.parsed is None:
                file.seek(end - size)
                footer.parsed = plc.io.parquet_metadata.FileMetaData.from_bytes(file.read(size))
            return footer.parsed

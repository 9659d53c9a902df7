"""What this process has read of local files' metadata, for later queries over the same files."""

import functools
import os
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar

from spillflow.core.urls import is_url
from spillflow.sources.files import SourceFile

_T = TypeVar("_T")
_MOST_FILES = 2048
_SETTLED_NANOSECONDS = 2 * 10**9  # the coarsest clock of a common file system


def cached(file: SourceFile, key: Hashable, read: Callable[[], _T]) -> _T:
    """`read()`, or what it gave under that key while the file was as it is now.

    A file that has only just changed could change again and keep its times, so it is always read.
    """
    status = None
    with suppress(OSError):  # reading it will say so
        status = None if is_url(file.path) else os.stat(file.path)
    if status is None or time.time_ns() - status.st_ctime_ns < _SETTLED_NANOSECONDS:
        return read()
    known = _entries(
        file.path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    )
    if key not in known:
        known[key] = read()
    found: _T = known[key]
    return found


@functools.lru_cache(_MOST_FILES)
def _entries(*identity: Hashable) -> dict[Hashable, Any]:
    return {}

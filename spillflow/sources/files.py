"""Opening a source's files, on a local disk or through fsspec."""

import glob
import lzma
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow.fs import LocalFileSystem

from spillflow.core.errors import ConfigError, InputError, SpillflowError
from spillflow.core.urls import display_path, is_url, without_url_secrets

T = TypeVar("T")

_FETCH_BYTES = 2**26
_SMALL_GAP = 2**16


@dataclass(frozen=True)
class TableSnapshot:
    """A version of a table whose log lists its files. `root` is a URL, or a path without links.

    `list_active(root, storage_options)` gives the paths of all files that are in the table now.
    """

    root: str
    version: int
    schema: pa.Schema
    partition_columns: tuple[str, ...]
    list_active: Callable[[str, Mapping[str, Any]], Collection[str]]


@dataclass(frozen=True)
class LogEntry:
    """A data file's place in a snapshot: its path below the root, and its partition values.

    A table without data files is listed as its log's folder, with an entry whose `path` is `None`.
    """

    snapshot: TableSnapshot
    path: str | None
    partition: Mapping[str, Any]


@dataclass(frozen=True)
class SourceFile:
    """One input file. `stamp` changes when it does: its mtime in nanoseconds, or its ETag.

    A file from a list of paths has a `hive_root` that they all share, where their keys start.
    """

    path: str
    size: int
    stamp: str
    log_entry: LogEntry | None = field(default=None, compare=False, repr=False)
    hive_root: str | None = field(default=None, compare=False, repr=False)


def _is_damage(error: Exception) -> bool:
    """Whether a decoder raised it. Those of the system and the network have a number or a class."""
    if type(error) is OSError:
        return error.errno is None
    inflating = EOFError | lzma.LZMAError | zipfile.BadZipFile | zlib.error
    return isinstance(error, pa.ArrowException | ValueError | inflating)


@contextmanager
def wrap_read_errors(path: str, what: str = "") -> Iterator[None]:
    """Turns a library's failure to read `path`, as a `what` file, into an error that names it."""
    try:
        yield
    except (SpillflowError, MemoryError):
        raise
    except Exception as error:
        cause = without_url_secrets(str(error).strip().partition("\n")[0]) or type(error).__name__
        if isinstance(error, FileNotFoundError):
            raise InputError(f"{display_path(path)} has gone since it was listed.") from error
        if "range requests" in cause:
            cause = "its server cannot send parts of a file. Download it first."
        elif what and _is_damage(error):
            problem = f"{display_path(path)} is truncated, corrupt or not {what}: {cause}"
            raise InputError(problem) from error
        raise InputError(f"Cannot read {display_path(path)}: {cause}") from error


@dataclass(frozen=True)
class Storage:
    """Opens files, here or on a worker."""

    options: dict[str, Any] = field(repr=False)

    def locate(self, url: str) -> tuple[Any, str]:
        """The fsspec file system of a URL, and the path within it."""
        from fsspec.core import url_to_fs

        try:
            system, path = url_to_fs(url, **{"use_listings_cache": False, **self.options})
        except (ImportError, ValueError) as error:
            raise ConfigError(f"source.path: cannot open {display_path(url)}: {error}") from error
        return system, path

    def open(self, path: str) -> pa.NativeFile:
        """A seekable file."""
        if not is_url(path):
            return pa.OSFile(path)
        system, inner = self.locate(path)
        return pa.PythonFile(system.open(inner, "rb", cache_type="none"), mode="r")

    @contextmanager
    def local(
        self, file: SourceFile, needed: Callable[[], Sequence[range]] | None = None
    ) -> Iterator[str]:
        """A path for cuDF: the file's own, or a temporary copy with holes where not `needed`."""
        if not is_url(file.path):
            yield file.path
            return
        with tempfile.NamedTemporaryFile() as copy:
            copy.truncate(file.size)
            with self.open(file.path) as opened:
                for wanted in _joined(needed() if needed else [range(file.size)]):
                    copy.seek(wanted.start)
                    for start in wanted[::_FETCH_BYTES]:
                        copy.write(opened.read_at(min(_FETCH_BYTES, wanted.stop - start), start))
            copy.flush()
            yield copy.name

    def head(self, file: SourceFile, size: int) -> bytes:
        """The file's first bytes."""
        if not file.size:
            return b""
        with wrap_read_errors(file.path), self.open(file.path) as opened:
            return bytes(opened.read(min(size, file.size)))

    def require_unchanged(self, *files: SourceFile) -> None:
        """Refuses a local file that has changed since its rows were counted."""
        local = [file for file in files if not is_url(file.path)]
        now: set[SourceFile] = set()
        with suppress(OSError):  # the loop names the file
            now.update(local_files([file.path for file in local]))
        for file in (file for file in local if file not in now):
            with wrap_read_errors(file.path):
                if local_file(file.path) != file:
                    raise InputError(f"{file.path} changed while it was being read. Run again.")


def _joined(ranges: Sequence[range]) -> list[range]:
    """Ranges that cover these, in fewer requests."""
    joined: list[range] = []
    for each in sorted(ranges, key=lambda each: each.start):
        if joined and each.start <= joined[-1].stop + _SMALL_GAP:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, each.stop))
        else:
            joined.append(each)
    return joined


def evenly_spaced(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` items, evenly spaced from the first to the last."""
    if len(items) <= most:
        return list(items)
    return [items[i * (len(items) - 1) // (most - 1)] for i in range(most)]


def root_of(pattern: str) -> str:
    """The folder or file that `pattern` names, or the last folder before its first wildcard."""
    if not is_glob(pattern):
        return pattern.rstrip("/") or "/"
    return re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]


def is_glob(pattern: str) -> bool:
    """Whether this is a pattern, and not the name of a file with a wildcard in it."""
    if pattern.startswith(("http://", "https://")):
        return "*" in pattern.partition("?")[0]
    return glob.has_magic(pattern) and (is_url(pattern) or not os.path.exists(pattern))


def is_hidden(name: str) -> bool:
    """`_SUCCESS` and `.crc` files are, but a partition folder such as `_day=1` is not."""
    is_marker = name.endswith("_$folder$")  # Hadoop's stand-in for a folder on an object store.
    return is_marker or name.startswith(".") or (name.startswith("_") and "=" not in name)


def local_file(path: str) -> SourceFile:
    """The file as it is on the disk now."""
    status = os.stat(path)
    return SourceFile(path, status.st_size, str(status.st_mtime_ns))


def local_files(paths: Sequence[str]) -> list[SourceFile]:
    """`local_file` of those that are there, in one call that leaves the interpreter to others."""
    found = zip(paths, LocalFileSystem().get_file_info(list(paths)), strict=True)
    return [SourceFile(path, each.size, str(each.mtime_ns)) for path, each in found if each.is_file]

"""Finding and opening a source's files, on a local disk or through fsspec."""

import glob
import lzma
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import pyarrow as pa

from spillflow.config.base import is_url
from spillflow.config.source import SourceConfig
from spillflow.errors import ConfigError, InputError, MissingInputError, SpillflowError, suggest

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 16
_FETCH_BYTES = 2**26
_SMALL_GAP = 2**16
_STAMP_KEYS = (
    "ETag",
    "etag",
    "generation",
    "LastModified",
    "Last-Modified",
    "mtime",
    "updated",
    "created",
)
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|\?[^\s'\"]*=[^\s'\"]*")


@dataclass(frozen=True)
class SourceFile:
    """One input file. `stamp` changes when it does: its mtime in nanoseconds, or its ETag."""

    path: str
    size: int
    stamp: str


def shown(path: str) -> str:
    """`path` for a message: without the password or signature that a URL may hold."""
    return _URL_SECRETS.sub("", path) if is_url(path) else path


def _is_damage(error: Exception) -> bool:
    """Whether a decoder raised it. Those of the system and the network have a number or a class."""
    if type(error) is OSError:
        return error.errno is None
    return isinstance(error, pa.ArrowException | ValueError | EOFError | lzma.LZMAError)


@contextmanager
def reading(path: str, what: str = "") -> Iterator[None]:
    """Turns a library's failure to read `path`, as a `what` file, into an error that names it."""
    try:
        yield
    except (SpillflowError, MemoryError):
        raise
    except Exception as error:
        cause = _URL_SECRETS.sub("", str(error).strip().partition("\n")[0]) or type(error).__name__
        if isinstance(error, FileNotFoundError):
            raise InputError(f"{shown(path)} has gone since it was listed.") from error
        if "range requests" in cause:
            cause = "its server cannot send parts of a file. Download it first."
        elif what and _is_damage(error):
            problem = f"{shown(path)} is truncated, corrupt or not {what}: {cause}"
            raise InputError(problem) from error
        raise InputError(f"Cannot read {shown(path)}: {cause}") from error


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
            raise ConfigError(f"source.path: cannot open {shown(url)}: {error}") from error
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
        with reading(file.path), self.open(file.path) as opened:
            return bytes(opened.read(min(size, file.size)))

    def require_unchanged(self, file: SourceFile) -> None:
        """Refuses a local file that has changed since its rows were counted."""
        if not is_url(file.path):
            with reading(file.path):
                if _local_file(file.path) != file:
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


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, on threads. The first failure, in order, is raised."""
    if len(items) < 2:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` items, evenly spaced from the first to the last."""
    if len(items) <= most:
        return list(items)
    return [items[i * (len(items) - 1) // (most - 1)] for i in range(most)]


def root_of(pattern: str) -> str:
    """The folder or file that `pattern` names, or the last folder before its first wildcard."""
    if not _is_glob(pattern):
        return pattern.rstrip("/") or "/"
    return re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]


def list_files(source: SourceConfig) -> list[SourceFile]:
    """The files of each path in turn, in natural order: `part-2` comes before `part-10`."""
    files: dict[str, SourceFile] = {}
    for pattern in source.paths:
        with reading(pattern):
            if is_url(pattern):
                found = list(_list_remote(pattern, Storage(source.storage_options)))
            else:
                found = list(_list_local(pattern))
        if not found:
            raise MissingInputError(f"source.path: {_why_empty(pattern)}")
        for file in sorted(found, key=_natural_order):
            files.setdefault(file.path, file)
    return list(files.values())


def _is_glob(pattern: str) -> bool:
    if pattern.startswith(("http://", "https://")):
        return "*" in pattern.partition("?")[0]
    return glob.has_magic(pattern) and (is_url(pattern) or not os.path.exists(pattern))


def _natural_order(file: SourceFile) -> tuple[list[int | str], str]:
    runs = re.split(r"([0-9]+)", file.path)
    return [int(run) if i % 2 else run for i, run in enumerate(runs)], file.path


def _is_hidden(name: str) -> bool:
    """`_SUCCESS` and `.crc` files are, but a partition folder such as `_day=1` is not."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _hides(pattern: str, relative: str) -> bool:
    """Whether a path below the pattern's root has a hidden name that it did not ask for."""
    asked = pattern[len(root_of(pattern)) :].split("/")
    spelled = [part for part in asked if _is_hidden(part)]
    return any(
        _is_hidden(name) and not any(fnmatchcase(name, part) for part in spelled)
        for name in relative.split("/")
    )


def _local_file(path: str) -> SourceFile:
    status = os.stat(path)
    return SourceFile(path, status.st_size, str(status.st_mtime_ns))


def _walk(path: str, ancestors: frozenset[str] = frozenset()) -> Iterator[SourceFile]:
    if os.path.isfile(path):
        yield _local_file(path)
    elif not os.path.isdir(path):
        raise InputError(f"{path} is a broken link, a pipe or a device, and not a file.")
    elif (real := os.path.realpath(path)) not in ancestors:
        for name in os.listdir(path):
            if not _is_hidden(name):
                yield from _walk(os.path.join(path, name), ancestors | {real})


def _list_local(pattern: str) -> Iterator[SourceFile]:
    if _is_glob(pattern):
        root = root_of(pattern)
        for match in glob.glob(pattern, recursive=True):
            if not _hides(pattern, match[len(root) :]):
                yield from _walk(match)
    elif os.path.exists(pattern):
        yield from _walk(pattern)


def _list_remote(pattern: str, storage: Storage) -> Iterator[SourceFile]:
    system, inner = storage.locate(pattern)
    system.invalidate_cache()
    root = root_of(pattern)
    inner_root = storage.locate(root)[1].rstrip("/")
    try:
        matches = system.glob(inner, detail=True) if _is_glob(pattern) else None
        pending = {inner: system.info(inner)} if matches is None else matches
    except FileNotFoundError:
        return
    for name, info in pending.items():
        below = system.find(name, detail=True) if info["type"] == "directory" else {name: info}
        for path, details in below.items():
            relative = path[len(inner_root) :]
            if path.endswith("/") or _hides(pattern, relative):
                continue
            if details.get("size") is None:
                raise InputError(f"The server gives no size for {shown(path)}. Download it first.")
            stamp = next((details[key] for key in _STAMP_KEYS if details.get(key)), "")
            yield SourceFile(root + relative, details["size"], str(stamp).strip('"'))


def _why_empty(pattern: str) -> str:
    if is_url(pattern) or _is_glob(pattern):
        return f"no file matches {shown(pattern)}."
    if os.path.isdir(pattern):
        return f"the folder {pattern} holds no files, apart from any that start with `_` or `.`."
    folder, name = os.path.split(pattern)
    while not os.path.isdir(folder):
        folder, name = os.path.split(folder)
    beside = sorted(entry for entry in os.listdir(folder) if not _is_hidden(entry))
    return f"{pattern} does not exist: {folder} has no `{name}`. {suggest(name, beside)}"

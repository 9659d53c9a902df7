"""A text file's bytes by offset, whether it is plain, compressed or in a wide encoding."""

import codecs
import functools
import lzma
import re
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spillflow.core.errors import InputError
from spillflow.core.urls import display_path
from spillflow.sources.files import SourceFile, Storage, wrap_read_errors
from spillflow.sources.limits import MOST_RECORD_BYTES
from spillflow.sources.text.archives import open_only_member
from spillflow.sources.text.content import within
from spillflow.sources.text.rewriting import Rewriting

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zip": re.compile(rb"PK\x03\x04"),
}
_LINE_END = re.compile(rb"\r\n?|\n")
_FIRST_LOOK = 4096
_LEAST_CHUNK, _MOST_CHUNK = 2**16, 2**22
_MOST_IDLE_STREAMS = 32


class RecordTooLongError(InputError):
    """No end of a record lies within the limit."""


def compression_of(head: bytes) -> str | None:
    """The codec that a file's first bytes announce."""
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


@functools.cache
def keeps_ascii(encoding: str) -> bool:
    """Whether a byte below 128 always is that ASCII character, so that files can be cut by byte."""
    if encoding == "utf-8":
        return True
    decoder = codecs.getincrementaldecoder(encoding)
    decoded = [decoder("replace").decode(bytes([byte])) for byte in range(256)]
    return all(map(len, decoded)) and decoded[:128] == [chr(b) for b in range(128)]


@dataclass(frozen=True)
class TextSource:
    """What lies between a file and its text."""

    file: SourceFile
    compression: str | None = None
    encoding: str = "utf-8"
    rewriting: Rewriting | None = None

    @property
    def seekable(self) -> bool:
        """Whether the text can be read from any offset without reading what comes before."""
        return not (self.compression or self.rewriting) and keeps_ascii(self.encoding)

    @property
    def window_encoding(self) -> str:
        """The encoding of the bytes that a window gives, and counts its offsets in."""
        return self.encoding if keeps_ascii(self.encoding) else "utf-8"


class Window:
    """Reads by offset. In a stream, no read may start before the last `forget`."""

    def __init__(self, storage: Storage, container: TextSource) -> None:
        self.container = container
        self.base, shown = 0, display_path(container.file.path)
        with wrap_read_errors(container.file.path):
            self._raw = storage.open(container.file.path)
        self._stream: Any = self._raw
        if container.compression == "xz":
            self._stream = pa.PythonFile(lzma.LZMAFile(self._raw), "r")  # noqa: SIM115
        elif container.compression == "zip":
            with wrap_read_errors(container.file.path, "zip"):
                self._stream = pa.PythonFile(open_only_member(self._raw, shown), "r")
        elif container.compression:
            self._stream = pa.CompressedInputStream(self._raw, container.compression)
        wide = not keeps_ascii(container.encoding)
        self._decoder = codecs.getincrementaldecoder(container.encoding)() if wide else None
        rewriting, encoding = container.rewriting, container.window_encoding
        self._rewriter = rewriting.rewriter(shown, encoding) if rewriting else None
        self._held: list[memoryview] = []
        self._stop = 0
        self._thread: ThreadPoolExecutor | None = None
        self._ahead = deque[Future[list[memoryview]]]()
        self._ended = self._drained = False

    def read(self, start: int, stop: int) -> bytes:
        """The bytes in that range, or those of them that exist."""
        if self.container.seekable:
            stop = min(stop, self.container.file.size)
            with wrap_read_errors(self.container.file.path):
                return bytes(self._raw.read_at(stop - start, start)) if start < stop else b""
        return b"".join(self.pieces(start, stop))

    def pieces(self, start: int, stop: int) -> list[memoryview]:
        """`read` of a stream, without a copy."""
        while self._stop < stop and not self._ended:
            self._extend(stop - self._stop)
        return within(self._held, start - self.base, stop - self.base)

    def read_ahead(self, size: int) -> None:
        """From now on, another thread decodes a stream up to that far past what has been read."""
        if not (self.container.seekable or self._thread):
            self._thread = ThreadPoolExecutor(1, "spillflow-inflate")
            for _ in range(-(-size // _MOST_CHUNK)):
                self._ahead.append(self._thread.submit(self._pull, _MOST_CHUNK))

    def forget(self, offset: int) -> None:
        """Lets go of everything before `offset`."""
        while not self.container.seekable and self.base < offset:
            if self.base == self._stop:
                if self._ended:
                    return
                self._extend(min(offset - self._stop, _MOST_CHUNK))
            base = min(offset, self._stop)
            self._held = within(self._held, base - self.base, self._stop - self.base)
            self.base = base

    def _extend(self, size: int) -> None:
        if self._thread:
            self._ahead.append(self._thread.submit(self._pull, _MOST_CHUNK))
        chunks = self._ahead.popleft().result() if self._thread else self._pull(size)
        self._ended = not chunks
        self._held += chunks
        self._stop += sum(map(len, chunks))

    def _pull(self, size: int) -> list[memoryview]:
        """At least that many bytes, or all that are left."""
        chunks = []
        while size > 0 and not self._drained:
            with wrap_read_errors(self.container.file.path, self.container.compression or ""):
                raw = self._stream.read_buffer(min(max(size, _LEAST_CHUNK), _MOST_CHUNK))
            chunk = self._decoded(memoryview(raw).cast("B"))
            if self._rewriter:
                text = self._rewriter(bytes(chunk)) if chunk else b""
                chunk = memoryview(text if raw.size else text + self._rewriter(b""))
            if chunk:
                chunks.append(chunk)
                size -= len(chunk)
            self._drained = not raw.size
        return chunks

    def _decoded(self, chunk: memoryview) -> memoryview:
        if self._decoder is None:
            return chunk
        try:
            return memoryview(self._decoder.decode(chunk, final=not chunk).encode())
        except UnicodeError as error:
            raise InputError(
                f"{display_path(self.container.file.path)} is truncated, or not in the encoding "
                f"{self.container.encoding} ({error}). Set `encoding`."
            ) from error

    def line_end(self, offset: int) -> int:
        """Where the line that holds the byte at `offset` ends, or else the text does."""
        size = _FIRST_LOOK
        while True:
            data = self.read(offset, offset + size + 1)
            found = _LINE_END.search(data)
            if found and found.start() < size:
                return offset + found.end()
            if len(data) <= size:
                return offset + len(data) if data else self._length()
            if size > MOST_RECORD_BYTES:
                raise RecordTooLongError
            size *= 4

    def _length(self) -> int:
        return self.container.file.size if self.container.seekable else self._stop

    @property
    def exhausted(self) -> bool:
        """Whether a stream has nothing left to give."""
        return self._ended and not self._held

    def close(self) -> None:
        """Closes the file."""
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
        self._stream.close()
        self._raw.close()


_idle: list[tuple[str, Window]] = []
_idle_lock = threading.Lock()


@contextmanager
def open_window(
    storage: Storage, container: TextSource, offset: int = 0, owner: str | None = None
) -> Iterator[Window]:
    """A window that can read from `offset` on.

    Reaching an offset in a stream means decoding all that precedes it. So with an `owner`, a
    stream that is left part-way is kept for that owner's next read further on.
    """
    window = _take_idle(owner, container, offset) or Window(storage, container)
    try:
        window.forget(offset)
        yield window
    except BaseException:
        window.close()
        raise
    if owner is None or container.seekable or window.exhausted:
        window.close()
        return
    with _idle_lock:
        _idle.append((owner, window))
        if len(_idle) > _MOST_IDLE_STREAMS:
            _idle.pop(0)[1].close()


def _take_idle(owner: str | None, container: TextSource, offset: int) -> Window | None:
    with _idle_lock:
        usable = [
            w for o, w in _idle if (o, w.container) == (owner, container) and w.base <= offset
        ]
        if owner is None or not usable:
            return None
        nearest = max(usable, key=lambda window: window.base)
        _idle.remove((owner, nearest))
        return nearest

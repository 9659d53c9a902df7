"""Telling how a text file is compressed and encoded, and reading its first lines."""

import codecs
import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from spillflow.core.errors import InputError
from spillflow.core.urls import display_path
from spillflow.sources.files import SourceFile, Storage
from spillflow.sources.limits import MOST_RECORD_BYTES
from spillflow.sources.text.rewriting import Rewriting
from spillflow.sources.text.window import TextSource, compression_of, keeps_ascii, open_window

_HEAD_BYTES = 2**16
_LEAST_LINES = 4
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
]
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive inside another archive. Unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"SQLite format 3": "a SQLite database. Export a table as CSV or Parquet",
    b"Obj\x01": "an Avro file. Convert it to Parquet",
    b"%PDF-": "a PDF document",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
    b"<!DOCTYPE html": "a web page. The download may have failed",
    b"<!doctype html": "a web page. The download may have failed",
    b"<html": "a web page. The download may have failed",
    b"<?xml": "an XML document",
}
_CONTROL = re.compile(rb"[\x00\x02-\x08\x0e-\x19]")
_UNDECODED = re.compile("[\udc80-\udcff]")
_WESTERN = "cp1252"
# Other scripts put such bytes in a row, and Western European words hardly ever do.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{3}")
# Below this many letters beyond ASCII, ranking encodings by language is chance.
_ENOUGH_TO_RANK = 50


@dataclass(frozen=True)
class FileHead:
    """A file's first whole lines, which start `offset` bytes in. Bad bytes are surrogates."""

    container: TextSource
    offset: int
    text: str
    is_whole: bool
    remark: str

    @property
    def remarks(self) -> list[str]:
        """What the user is told of how the file is read."""
        rewriting = self.container.rewriting
        return [each for each in (self.remark, rewriting and rewriting.remark) if each]

    def offset_of(self, characters: int) -> int:
        """The window's offset of that position in the text."""
        encoding = self.container.window_encoding
        return self.offset + len(self.text[:characters].encode(encoding, "surrogateescape"))


def read_head(
    storage: Storage,
    file: SourceFile,
    encoding: str | None,
    lines: int = 0,
    choose_rewriting: Callable[[bytes], Rewriting | None] | None = None,
) -> FileHead:
    """The start of a file, with a few more than `lines` lines if it has them.

    `choose_rewriting` is shown the first bytes of its text.
    """
    raw = storage.head(file, _HEAD_BYTES)
    compression = compression_of(raw)
    if compression:
        with open_window(storage, TextSource(file, compression)) as window:
            raw = window.read(0, _HEAD_BYTES)
    encoding, remark = _settle(raw, file.path, encoding)
    container, size = TextSource(file, compression, encoding), _HEAD_BYTES
    if choose_rewriting is not None:
        start = raw if keeps_ascii(encoding) else raw.decode(encoding, "ignore").encode()
        container = dataclasses.replace(container, rewriting=choose_rewriting(start))
    if not container.seekable or (len(raw) == size and _lines(raw) < lines + _LEAST_LINES):
        with open_window(storage, container) as window:
            raw = window.read(0, size)
            while len(raw) == size <= MOST_RECORD_BYTES and _lines(raw) < lines + _LEAST_LINES:
                size *= 4
                raw = window.read(0, size)
    if len(raw) == size:
        # A last CR may be half of a CRLF.
        raw = raw[: max(raw.rfind(b"\n"), raw.rfind(b"\r", 0, -1)) + 1]
        if not raw:
            raise InputError(
                f"The first line of {display_path(file.path)} is longer than the limit of "
                f"{MOST_RECORD_BYTES // 2**20} MiB."
            )
        is_whole = False
    else:
        is_whole = True
    offset = len(codecs.BOM_UTF8) if raw.startswith(codecs.BOM_UTF8) else 0
    text = raw[offset:].decode(container.window_encoding, "surrogateescape")
    return FileHead(container, offset, text, is_whole, remark)


def _lines(data: bytes) -> int:
    return max(data.count(b"\n"), data.count(b"\r"))


def _settle(raw: bytes, path: str, declared: str | None) -> tuple[str, str]:
    """The encoding, and a remark if it is a guess worth telling."""
    for magic, what in _NOT_TEXT.items():
        if raw.startswith(magic):
            raise InputError(f"{display_path(path)} is {what}.")
    if raw[257:263] in (b"ustar\x00", b"ustar "):
        raise InputError(f"{display_path(path)} is a tar archive. Unpack it.")
    if declared:
        return declared.removesuffix("-sig"), ""
    for mark, name in _MARKS:
        if raw.startswith(mark):
            return name, f"encoding: {name}, from its byte-order mark (`encoding`)"
    even, odd = raw[::2].count(0), raw[1::2].count(0)
    if max(even, odd) > len(raw) / 8 and min(even, odd) < len(raw) / 50:
        name = "utf-16-be" if even > odd else "utf-16-le"
        return name, f"encoding: {name} (`encoding`)"
    if len(_CONTROL.findall(raw[:4096])) > max(8, min(len(raw), 4096) / 20):
        raise InputError(
            f"{display_path(path)} is not text, Parquet, ORC or Arrow, or it is corrupt."
        )
    if raw.isascii():
        return "utf-8", ""
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(
        raw, len(raw) < _HEAD_BYTES
    )
    bad = len(_UNDECODED.findall(text))
    good = len(text) - bad - len(text.encode("ascii", "ignore"))
    # Other encodings seldom form valid UTF-8 by chance, so a few bad bytes are damage.
    if good >= bad:
        return "utf-8", ""
    return _WESTERN, f"encoding: {_WESTERN}, {_why_western(raw, path)} (`encoding`)"


def _why_western(raw: bytes, path: str) -> str:
    """Raises if the text reads better in another encoding than in the Western European one."""
    from charset_normalizer import from_bytes

    sample = b"\n".join([line for line in raw.splitlines() if not line.isascii()][:200])
    matches = list(from_bytes(sample))
    if not _OTHER_SCRIPT.search(sample):
        western = [match for match in matches if _WESTERN in match.could_be_from_charset]
        if sum(byte > 127 for byte in sample) < _ENOUGH_TO_RANK:
            return "assumed, as too few letters lie beyond ASCII to tell"
        if western and western[0].coherence + 0.1 >= matches[0].coherence:
            rival = codecs.lookup(matches[0].encoding).name
            return "which includes Latin-1" + f", though {rival} fits as well" * (rival != _WESTERN)
    likely = [codecs.lookup(match.encoding).name for match in matches[:3]]
    raise InputError(
        f"{display_path(path)} is not UTF-8, and its encoding is uncertain. Set `encoding`, "
        f"perhaps to {' or '.join(dict.fromkeys([*likely, _WESTERN]))}."
    )


def to_utf8(data: bytes, container: TextSource) -> bytes:
    """A window's bytes as UTF-8. Those that the encoding does not define stay, and stay invalid."""
    if container.window_encoding == "utf-8" or data.isascii():
        return data
    return data.decode(container.encoding, "surrogateescape").encode("utf-8", "surrogateescape")


def is_utf8(data: bytes) -> bool:
    """Whether all of `data` is valid UTF-8."""
    offsets = pa.array([0, len(data)], pa.int64()).buffers()[1]
    try:
        text = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)])
        text.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True

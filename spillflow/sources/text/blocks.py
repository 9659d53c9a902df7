"""Blocks of whole records in a text file, and finding where they begin and end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from spillflow.backend import Backend, get_backend
from spillflow.backend.notes import note
from spillflow.core.errors import InputError
from spillflow.core.urls import display_path, is_url
from spillflow.sources.limits import MOST_RECORD_BYTES
from spillflow.sources.text.content import BREAKS, Chunks, Content, FileRange
from spillflow.sources.text.encoding import to_utf8
from spillflow.sources.text.escapes import BACKSLASH
from spillflow.sources.text.records import Records
from spillflow.sources.text.syntax import CheckedBlock, MalformedRow, TextFile
from spillflow.sources.text.window import RecordTooLongError, Window

_FIRST_LOOK = 2**14
_USUAL_COMPRESSION = 4


@dataclass(frozen=True)
class RecordRange:
    """Whole records of one file, from offset `start` to `stop`.

    From `used` on it has only filler, with `filler_rows` rows of bare separators.
    """

    text: TextFile
    start: int
    used: int
    stop: int
    filler_rows: int = 0


@dataclass(frozen=True)
class TextBlock:
    """One span, or several whole files end to end, with the good rows of each.

    `lines` are those of each span. `bad_rows` are those of a single one: files are only joined if
    they have none.
    A block that is `too_long` stands for a record past the limit.
    """

    spans: Sequence[RecordRange]
    rows: Sequence[int]
    evidence: Any = None
    lines: Sequence[int] = (0,)
    bad_rows: int = 0
    first_bad_row: MalformedRow | None = None
    counts: Counter[str] = field(default_factory=Counter)
    too_long: bool = False

    @property
    def key(self) -> tuple[int, int]:
        """The number of its first file, and its offset there."""
        return self.spans[0].text.index, self.spans[0].start


def content(window: Window, span: RecordRange) -> bytes:
    """The span's text as UTF-8, ending with a line break."""
    data = to_utf8(window.read(span.start, span.used), window.container)
    return data if not data or data.endswith(BREAKS) else data + b"\n"


def deferred(window: Window, span: RecordRange) -> Content:
    """`content`, left where it is if it needs no change."""
    container, size = window.container, span.used - span.start
    path = container.file.path
    is_whole = size and window.read(span.used - 1, span.used) in BREAKS
    if is_whole and container.window_encoding == "utf-8":
        if not container.seekable:
            return Chunks(window.pieces(span.start, span.used))
        if not is_url(path):
            return FileRange(path, span.start, size)
    return content(window, span)


def join(texts: Sequence[bytes]) -> bytes:
    """The content of spans end to end, such that no CR and LF of two files become one break."""
    return b"".join(data + b"\n" if data.endswith(b"\r") else data for data in texts)


def note_host_work(backend: Backend, text: TextFile) -> None:
    """Says what a GPU run has to do on the host for this file."""
    container = text.container
    if backend.name == "gpu" and container.compression:
        note(f"Text compressed with {container.compression} was inflated on the host.")
    if backend.name == "gpu" and container.encoding != "utf-8":
        note(f"Text in {container.encoding} was converted to UTF-8 on the host.")


def line_end(window: Window, text: TextFile, offset: int) -> int:
    """`Window.line_end`, passing over the breaks that are escaped."""
    end = window.line_end(offset)
    while text.punctuation.escaped and _is_escaped(window, end - 1) and window.read(end, end + 1):
        if end - offset > MOST_RECORD_BYTES:
            raise RecordTooLongError
        end = window.line_end(end)
    return end


def _is_escaped(window: Window, offset: int) -> bool:
    start = offset
    while start > window.base and window.read(start - 1, start) == BACKSLASH.encode():
        start -= 1
    return (offset - start) % 2 == 1


def record_end(window: Window, text: TextFile, offset: int) -> int:
    """The end of the record that is inside quotes at `offset`."""
    size, quote = _FIRST_LOOK, text.punctuation.quote.encode()
    while size <= MOST_RECORD_BYTES:
        stop = line_end(window, text, offset + size)
        data = window.read(offset, stop)
        if quote in data:
            records = Records(get_backend("cpu"), quote + data, text.punctuation)
            if len(records) > 1 or not records.unclosed:
                return min(stop, offset + int(records.ends.slice(0, 1).to_list()[0]) - 1)
        if len(data) <= size:
            return stop
        size *= 4
    raise RecordTooLongError


def span_of(window: Window, text: TextFile, start: int, stop: int) -> RecordRange:
    """The span of those offsets, less any rows of filler that run to the end of the file."""
    filler, size = text.filler, _FIRST_LOOK
    if not filler:
        return RecordRange(text, start, stop, stop)
    ahead = stop
    while rest := window.read(ahead, ahead + size):
        if rest.strip(filler):
            return RecordRange(text, start, stop, stop)
        ahead += len(rest)
    back, used = stop, start
    while back > start:
        behind = max(start, back - size)
        if kept := window.read(behind, back).rstrip(filler):
            used = line_end(window, text, behind + len(kept) - 1)
            break
        back = behind
    lines = window.read(used, stop).splitlines()
    return RecordRange(text, start, used, stop, sum(bool(line.strip(b" ")) for line in lines))


def first_span(window: Window, text: TextFile, size: int) -> RecordRange:
    """About `size` bytes of whole records from the start of a file's rows."""
    try:
        stop = max(text.start, line_end(window, text, text.start + size))
        data = window.read(text.start, stop)
        quote = text.punctuation.quote.encode()
        if quote and quote in data and Records(get_backend("cpu"), data, text.punctuation).unclosed:
            stop = record_end(window, text, stop)
    except RecordTooLongError:
        raise too_long(text, text.lines_before + 1) from None
    return span_of(window, text, text.start, stop)


def too_long(text: TextFile, line: int) -> InputError:
    """The error for a record past the limit."""
    return InputError(
        f"{display_path(text.container.file.path)} has a row longer than the limit of "
        f"{MOST_RECORD_BYTES // 2**20} MiB, at or after line {line}. A quote may be left open."
    )


def block_of(span: RecordRange, checked: CheckedBlock | None) -> TextBlock:
    """The block of one span."""
    if checked is None:
        return TextBlock([span], [0])
    return TextBlock(
        [span],
        [len(checked.row_starts)],
        checked.evidence,
        [checked.lines],
        len(checked.bad_rows),
        checked.bad_rows[0] if checked.bad_rows else None,
        checked.counts,
    )


def text_bytes(text: TextFile) -> int:
    """About how much text the file holds."""
    return text.container.file.size * (_USUAL_COMPRESSION if text.container.compression else 1)

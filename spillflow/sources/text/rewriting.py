"""Rare dialects, which the host rewrites into usual ones as their text streams by."""

import codecs
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from spillflow.core.errors import InputError
from spillflow.sources.limits import MOST_NESTING, MOST_RECORD_BYTES

STAND_IN = "\x1f"
"""ASCII's unit separator, which takes the place of a long delimiter."""

Rewriter = Callable[[bytes], bytes]
"""Takes a file's text piece by piece, and an empty piece at its end."""

_BLANK = re.compile(r"[ \t\r\n]*")
# It only finds where values end, so it builds as little of them as it can.
_SCANNER = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=len)


class Rewriting(ABC):
    """One way to rewrite files. Offsets and line numbers are those of the result."""

    @property
    @abstractmethod
    def remark(self) -> str:
        """What a run says of it."""

    @abstractmethod
    def rewriter(self, path: str, encoding: str) -> Rewriter:
        """For one reading of a file, in an encoding that includes ASCII."""


@dataclass(frozen=True)
class LongDelimiter(Rewriting):
    """A delimiter that is more than one byte. Readers restore those that lie within a field."""

    delimiter: str

    @property
    def remark(self) -> str:
        return f"the delimiter `{self.delimiter}` is found on the host, by one task for each file"

    def rewriter(self, path: str, encoding: str) -> Rewriter:
        try:
            delimiter, stand_in, rest = self.delimiter.encode(encoding), STAND_IN.encode(), b""
        except UnicodeError:
            raise InputError(
                f"{path} is in {encoding}, which has no `{self.delimiter}`. Set `encoding`."
            ) from None

        def rewrite(piece: bytes) -> bytes:
            nonlocal rest
            if stand_in in piece:
                raise InputError(
                    f"{path} holds the control character 0x1F, and so cannot be read with a "
                    f"delimiter like `{self.delimiter}`. Remove that character first."
                )
            text = (rest + piece).replace(delimiter, stand_in)
            # The next piece may complete a delimiter that these bytes begin.
            cut = max(len(text) - len(delimiter) + 1, text.rfind(stand_in) + 1) if piece else None
            text, rest = text[:cut], text[cut:] if piece else b""
            return text

        return rewrite


@dataclass(frozen=True)
class JsonDocuments(Rewriting):
    """JSON objects in an array, end to end, or on several lines each. They get a line each."""

    @property
    def remark(self) -> str:
        return (
            "JSON that is not one object a line is split on the host, by one task for each file, "
            "and line numbers count its objects"
        )

    def rewriter(self, path: str, encoding: str) -> Rewriter:
        return _JsonSplitter(path)

    @staticmethod
    def needed_for(start: bytes) -> bool:
        """Whether a file that starts so is other than JSON Lines."""
        text = start.removeprefix(codecs.BOM_UTF8).decode("latin-1").lstrip()
        if text.startswith(("[", "{\n", "{\r")):
            return True
        try:
            end = _SCANNER.raw_decode(text)[1]
        except (ValueError, RecursionError):
            return False
        return bool(re.search("[\r\n]", text[:end])) or text[end:].lstrip(" \t").startswith("{")


class _JsonSplitter:
    """Text is held as Latin-1, in which each byte stays itself."""

    def __init__(self, path: str) -> None:
        self._path, self._text, self._lines_before = path, "", 0
        self._is_start, self._enough = True, 0
        self._marks = "["  # that may come next. `v` is a value, which `[` begins inside an array.

    def __call__(self, piece: bytes) -> bytes:
        self._text += piece.decode("latin-1")
        if piece and len(self._text) < max(self._enough, len(codecs.BOM_UTF8)):
            return b""
        if self._is_start:
            self._text = self._text.removeprefix(codecs.BOM_UTF8.decode("latin-1"))
        text, at, lines, self._is_start = self._text, 0, [], False
        while (at := _BLANK.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] in self._marks.replace("v", ""):
                self._marks = {"[": "v]", ",": "v", "]": "["}[text[at]]
                at += 1
            elif self._marks == ",]":
                raise self._error(at, "Expecting ',' or ']'")
            elif self._marks == "v" and text[at] == "]":
                raise self._error(at, "A comma follows the array's last value")
            elif (end := self._end_of_value(at, is_last=not piece)) is None:
                break
            else:
                lines.append(text[at:end].replace("\r", " ").replace("\n", " ") + "\n")
                at, self._marks = end, "[" if self._marks == "[" else ",]"
        if not piece and self._marks != "[":
            raise self._error(at, "The array is not closed, so the file may be cut short")
        self._lines_before += text.count("\n", 0, at)
        # A value that has not ended is tried again at twice the length.
        self._text, self._enough = text[at:], 2 * (len(text) - at)
        return "".join(lines).encode("latin-1")

    def _end_of_value(self, start: int, is_last: bool) -> int | None:
        """`None` if more text may change it."""
        text, too_long = self._text, len(self._text) - start > MOST_RECORD_BYTES
        try:
            end = _SCANNER.raw_decode(text, start)[1]
        except json.JSONDecodeError as error:
            if is_last or too_long:
                limit = f", or a value is longer than {MOST_RECORD_BYTES // 2**20} MiB"
                raise self._error(error.pos, error.msg + limit * too_long) from None
            return None
        except RecursionError:
            raise self._error(start, f"It is nested deeper than {MOST_NESTING} levels") from None
        # The longest unfinished part of a number is the `e+` of its exponent.
        return end if is_last or text[start] in '{["' or end + 2 < len(text) else None

    def _error(self, at: int, cause: str) -> InputError:
        line = self._lines_before + self._text.count("\n", 0, at) + 1
        return InputError(f"{self._path}, line {line}, is not JSON: {cause}.")

"""Finding the records and fields in a block of CSV.

The grammar is that of Python's `csv`: a quote opens a field only as its first character, is
doubled inside, and is plain text anywhere else. CR, LF and CRLF all end a record. It is worked out
with column operations over the block's bytes, so a GPU does it in bulk and both backends agree.
With escapes, the byte after a backslash is plain text wherever it stands.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spillflow.backend import Backend, Column
from spillflow.backend.parsing import Fields, parsing_kernels
from spillflow.sources.text.content import Content, as_column
from spillflow.sources.text.escapes import BACKSLASH, CONTROL_LETTERS, NULL, Backslashes, unescape
from spillflow.sources.text.sequences import prepended, running_count, shifted

_LF, _CR, _SPACE = 10, 13, 32
_INT32 = pa.int32()


@dataclass(frozen=True)
class Punctuation:
    """The characters that shape a CSV file. An empty `quote` means that nothing is quoted.

    With `comments`, the signs that start one, the grammar is that of
    `whitespace_records.WhitespaceRecords`. If `escaped`, a backslash makes the next character plain
    text, and with `control_letters` also starts a tab or a line break as in C. The files have
    `spelled`, if that is set, where their rewritten text has the `delimiter`.
    """

    delimiter: str = ","
    quote: str = '"'
    trim: bool = False
    comments: str = ""
    escaped: bool = False
    control_letters: bool = False
    spelled: str = ""

    def restored(self, text: str) -> str:
        """Some of the text as its file has it."""
        return text.replace(self.delimiter, self.spelled) if self.spelled else text


def on_host(column: Column) -> NDArray[Any]:
    """A column without nulls as a numpy array."""
    return np.asarray(column.to_arrow().to_numpy())


class Records:
    """The records of a block that starts at a record's start.

    `starts` and `ends` are each record's byte range, with its line break, and `widths` its number
    of fields. `strays` are the positions of closing quotes that more text follows. If `unclosed`,
    the block ends inside quotes, and so does its last record.
    """

    def __init__(self, backend: Backend, data: Content, punctuation: Punctuation) -> None:
        self._kernels = kernels = parsing_kernels(backend)
        self._punctuation = punctuation
        self.bytes = as_column(backend, data)
        self.strays = backend.full(None, 0, _INT32)
        self.unclosed = self._has_quotes = self._has_doubled_quotes = False

        self._has_escapes = punctuation.escaped and bool(self.backslashes)
        view, origin = self.backslashes.masked() if self._has_escapes else self.bytes, None
        # To trim, parse the text without its spaces, and map the positions back.
        if punctuation.trim:
            origin = kernels.positions(view.compare("!=", _SPACE))
            view = view.take(origin)
        marks, values, following = self._separators(view)
        if self._has_escapes:
            self.lines = self.lines_before(len(self.bytes))
        is_end = values.compare("!=", ord(punctuation.delimiter))
        starts, stops = shifted(0, following), marks
        if origin is not None:
            filled = starts.compare("<", stops)
            starts = origin.take(starts)
            stops = origin.take(stops.arithmetic("-", 1)).arithmetic("+", 1).where(filled, starts)
            following = origin.take(following.arithmetic("-", 1)).arithmetic("+", 1)
            self.strays = origin.take(self.strays)
        self._field_starts, self._field_stops = starts, stops

        next_fields = kernels.positions(is_end).arithmetic("+", 1)
        self.first_fields = shifted(0, next_fields)
        self.widths = next_fields.arithmetic("-", self.first_fields)
        self.ends = following.filter(is_end)
        self.starts = shifted(0, self.ends)

    def __len__(self) -> int:
        return len(self.ends)

    @functools.cached_property
    def backslashes(self) -> Backslashes:
        """Those of the block, whether they are escapes or not."""
        return Backslashes(self.bytes)

    def lines_before(self, offset: int) -> int:
        """How many line breaks come before that byte."""
        if not offset:
            return 0
        data = self.bytes.slice(0, offset)
        is_lf, is_cr = data.compare("==", _LF), data.compare("==", _CR)
        return int(is_cr.sum() + (is_lf & ~shifted(False, is_cr)).sum())

    @property
    def _separator_bytes(self) -> bytes:
        return bytes([_LF, _CR, ord(self._punctuation.delimiter)])

    def _is_separator(self, values: Column) -> Column:
        return self._kernels.is_any_of(values, self._separator_bytes)

    def _separators(self, view: Column) -> tuple[Column, Column, Column]:
        """The position and byte of each true separator, and where the next field starts."""
        quote = self._punctuation.quote
        special = self._kernels.is_any_of(view, self._separator_bytes + bytes(map(ord, quote)))
        marks = self._kernels.positions(special)
        values = view.take(marks)
        is_cr = values.compare("==", _CR)
        following = marks.arithmetic("+", 1)
        self.lines = values.compare("==", _LF).sum()
        if returns := is_cr.sum():
            adjacent = marks.compare("==", shifted(-1, following))
            second_half = adjacent & values.compare("==", _LF) & shifted(False, is_cr)
            self.lines += returns - second_half.sum()
            last = view.backend.full(False, 1, pa.bool_())
            first_half = view.backend.concat_columns([second_half.slice(1, len(marks)), last])
            following = following.arithmetic("+", first_half.cast(_INT32))
            marks, values, following = view.backend.filter([marks, values, following], ~second_half)
        if quote and (is_quote := values.compare("==", ord(quote))).sum():
            self._has_quotes = True
            outside = ~is_quote & ~self._inside_quotes(view, marks, is_quote)
            if self.unclosed:
                outside |= following.compare("==", len(view))
            marks, values, following = view.backend.filter([marks, values, following], outside)
        return marks, values, following

    def _inside_quotes(self, view: Column, marks: Column, is_quote: Column) -> Column:
        """Whether each mark that is not a quote lies within quotes.

        Take each run of quotes as a whole. An even run changes nothing. An odd run after a
        separator opens a field or closes one; any other odd run leaves the text outside quotes,
        whether it closes a field or is plain text. So what counts is the parity of the first kind
        since the last of the second kind.
        """
        backend, quote = view.backend, ord(self._punctuation.quote)
        before = view.take(marks.arithmetic("-", 1)).fill_null(_LF)
        begins_run = is_quote & before.compare("!=", quote)
        firsts, before = backend.filter([marks, before], begins_run)
        quotes = marks.filter(is_quote)
        after = view.take(quotes.arithmetic("+", 1))
        lasts, after = backend.filter([quotes, after], after.compare("!=", quote))
        self._has_doubled_quotes = len(firsts) < len(quotes)

        odd = lasts.arithmetic("-", firsts).arithmetic("%", 2).compare("==", 0)
        leads = self._is_separator(before)
        flips, resets = running_count(odd & leads), odd & ~leads
        at_last_reset = prepended(0, flips.filter(resets)).take(running_count(resets))
        inside = flips.arithmetic("-", at_last_reset).arithmetic("%", 2).compare("==", 1)

        closes = ~inside & (leads | shifted(False, inside))
        self.strays = lasts.filter(closes & ~self._is_separator(after))
        self.unclosed = inside.slice(len(inside) - 1, len(inside)).to_list()[0]
        return prepended(False, inside).take(running_count(begins_run))

    def field_bytes(self) -> Column:
        """How many bytes each record has in its fields, quotes included."""
        lasts = self.first_fields.arithmetic("+", self.widths).arithmetic("-", 1)
        if not self._punctuation.trim:
            length = self._field_stops.take(lasts).arithmetic("-", self.starts)
            return length.arithmetic("-", self.widths).arithmetic("+", 1)
        totals = self._field_stops.arithmetic("-", self._field_starts).cumulative_sum().take(lasts)
        return totals.arithmetic("-", shifted(0, totals))

    def raw(self, which: Column) -> Column:
        """The whole text of the records where `which` is true, line breaks included."""
        starts, ends = self.bytes.backend.filter([self.starts, self.ends], which)
        return self._kernels.substrings(self.bytes, starts, ends)

    def texts(
        self,
        firsts: Column,
        indices: Sequence[int],
        *,
        keep_bare: bool,
        keep_quoted: bool,
        escaped_null: bool = False,
    ) -> Iterator[Column]:
        """The fields at each index of some well-formed records.

        `Fields` has the rule for nulls. With `escaped_null`, so is `\\N` outside quotes.
        """
        quote, bounds = self._punctuation.quote, (self._field_starts, self._field_stops)
        fields = Fields(self.bytes, *bounds, quote * self._has_quotes, keep_bare, keep_quoted)
        has_nulls = escaped_null and bool(self.backslashes) and self.backslashes.before("N") > 0

        def quoted(index: int) -> Column:
            return fields.quoted(fields.starts.take(firsts.arithmetic("+", index)))

        for index, text in zip(indices, self._kernels.texts(fields, firsts, indices), strict=True):
            if has_nulls and (null := text.compare("==", NULL)).sum():
                text = text.where(~(null & ~quoted(index) if fields.quote else null))
            if self._has_escapes and self._holds_backslash(text):
                doubling = quoted(index) if self._has_doubled_quotes else None
                text = unescape(text, self._meanings, quote, doubling)
            elif self._has_doubled_quotes and (enclosed := quoted(index)).sum():
                text = self._kernels.replace(text, 2 * quote, quote).where(enclosed, text)
            if (spelled := self._punctuation.spelled) and (self._has_quotes or self._has_escapes):
                text = self._kernels.replace(text, self._punctuation.delimiter, spelled)
            yield text

    def _holds_backslash(self, text: Column) -> bool:
        lengths, without = self._kernels.byte_lengths, self._kernels.replace(text, BACKSLASH, "")
        return bool(lengths(without).compare("!=", lengths(text)).sum())

    @functools.cached_property
    def _meanings(self) -> dict[str, str]:
        """What the block's escapes stand for, but for those of a backslash or the quote."""
        punctuation = self._punctuation
        known = {character: character for character in f"\r\n\"'{punctuation.delimiter}"}
        known |= CONTROL_LETTERS if punctuation.control_letters else {}
        return {key: meaning for key, meaning in known.items() if self.backslashes.before(key)}

"""Text kernels on the CPU."""

import contextlib
import hashlib
import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend import re2
from spillflow.backend.column import Column
from spillflow.backend.cpu.bytes import Bytes
from spillflow.backend.cpu.column import CpuColumn, operands, values_of
from spillflow.backend.text import FLOAT_PATTERN, INTEGER_PATTERN, Digest, Side, StringKernels

_STRIPS = {"left": "ltrim", "right": "rtrim", "both": "trim"}
_SHORTEST_NEEDLE = 3
"""A shorter one is in too many places for a search of all bytes to gain."""


def _matching(values: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(values, rf"\A(?:{pattern})\z"), values, None)


def _where_found(column: Column, needle: str, test: Callable[[pa.Array], pa.Array]) -> Column:
    """A test that only strings with the needle can pass, run on just those."""
    values = values_of(column)
    if len(needle) < _SHORTEST_NEEDLE:
        return CpuColumn(test(values))
    found = Bytes(values).have(needle.encode())
    if 2 * np.count_nonzero(found) > len(values):
        return CpuColumn(test(values))
    rows = np.flatnonzero(found)
    found[rows] = test(values.take(rows)).fill_null(False).to_numpy(zero_copy_only=False)
    return CpuColumn(pa.array(found)).with_nulls_of(column)


class CpuStringKernels(StringKernels):
    """Arrow's string kernels."""

    def length(self, column: Column) -> Column:
        values = values_of(column)
        return CpuColumn((pc.binary_length if Bytes(values).is_ascii else pc.utf8_length)(values))

    def change_case(self, column: Column, upper: bool) -> Column:
        alphabet = "ascii" if Bytes(values := values_of(column)).is_ascii else "utf8"
        return CpuColumn(getattr(pc, f"{alphabet}_{'upper' if upper else 'lower'}")(values))

    def strip(self, column: Column, characters: str, side: Side) -> Column:
        text = Bytes(values_of(column))
        if not text.may_start_or_end_with(characters):
            return column
        alphabet = "ascii" if characters.isascii() or text.is_ascii else "utf8"
        return CpuColumn(getattr(pc, f"{alphabet}_{_STRIPS[side]}")(text.values, characters))

    def cut(self, column: Column, start: int, stop: int) -> Column:
        if not Bytes(values := values_of(column)).is_ascii:
            return super().cut(column, start, stop)
        return CpuColumn(pc.binary_slice(values.view(pa.binary()), start, stop).view(pa.string()))

    def slice(self, column: Column, starts: Column, stops: Column) -> Column:
        # Arrow slices all rows alike. So the text is cut at every bound, into wanted and
        # unwanted pieces by turns, and every other piece is taken.
        text, rows = Bytes(values_of(column)), len(column)
        if not len(text.data):
            return column
        cuts = np.column_stack([values_of(starts).to_numpy(), values_of(stops).to_numpy()])
        if text.is_ascii:
            cuts = cuts + text.edges[:-1, None]
        else:
            places = np.append(np.flatnonzero((text.data & 0xC0) != 0x80), len(text.data))
            cuts = places[cuts + np.searchsorted(places, text.edges[:-1])[:, None]]
        offsets = pa.py_buffer(cuts.astype(np.int32, copy=False).ravel())
        pieces = pa.StringArray.from_buffers(2 * rows - 1, offsets, pa.py_buffer(text.data))
        return CpuColumn(pieces.take(np.arange(0, 2 * rows, 2))).with_nulls_of(column)

    def concat(self, columns: Sequence[Column]) -> Column:
        return CpuColumn(pc.binary_join_element_wise(*operands(columns), ""))

    def find(self, column: Column, needle: str) -> Column:
        # Arrow's own search counts bytes.
        pieces = pc.split_pattern(values_of(column), needle, max_splits=1)
        before = pc.utf8_length(pc.list_element(pieces, 0))
        absent = pa.scalar(-1, pa.int32())
        return CpuColumn(pc.if_else(pc.equal(pieces.value_lengths(), 2), before, absent))

    def replace(self, column: Column, old: str, new: str) -> Column:
        return CpuColumn(pc.replace_substring(values_of(column), old, new))

    def like(self, column: Column, pattern: str) -> Column:
        if "\\" not in pattern:
            is_affix = re.fullmatch("%*[^%_]*|[^%_]*%*", pattern)
            needle = "" if is_affix else max(re.split("[%_]", pattern), key=len)
            return _where_found(column, needle, lambda values: pc.match_like(values, pattern))
        # Arrow's shortcuts for prefixes and suffixes overlook escapes.
        characters, regex = iter(pattern), ""
        for character in characters:
            literal = next(characters) if character == "\\" else character
            regex += {"%": ".*", "_": "."}.get(character, rf"\x{{{ord(literal):x}}}")
        return CpuColumn(pc.match_substring_regex(values_of(column), rf"(?s)\A{regex}\z"))

    def search_re2(self, column: Column, pattern: str) -> Column:
        needle = re2.required_text(pattern)
        return _where_found(column, needle, lambda text: pc.match_substring_regex(text, pattern))

    def extract_re2(self, column: Column, pattern: str, group: int) -> Column:
        found = CpuColumn(pc.extract_regex(values_of(column), re2.capturing(pattern, [group])))
        return found.field(0).fill_null("").with_nulls_of(column)

    def replace_re2(
        self, column: Column, pattern: str, new: Sequence[str | int], every: bool
    ) -> Column:
        used = re2.groups_in(new)
        pattern = re2.capturing(pattern, used)
        template = "".join(
            part.replace("\\", r"\\") if isinstance(part, str) else rf"\{used.index(part) + 1}"
            for part in new
        )
        if not every:
            # Arrow's own limit on replacements matches again without the text around the match. So
            # the rest of the text becomes part of the one match, and is put back.
            pattern, template = pattern + "((?s:.*))", template + rf"\{len(used) + 1}"
        return CpuColumn(pc.replace_substring_regex(values_of(column), pattern, template))

    def split(self, column: Column, separator: str) -> Column:
        return CpuColumn(pc.split_pattern(values_of(column), separator))

    def join(self, lists: Column, separator: str) -> Column:
        return CpuColumn(pc.binary_join(values_of(lists), separator))

    def digest(self, column: Column, algorithm: Digest) -> Column:
        encoded, hasher = values_of(column).dictionary_encode(), getattr(hashlib, algorithm)
        distinct = encoded.dictionary.cast(pa.binary()).to_pylist()
        digits = [hasher(value, usedforsecurity=False).hexdigest() for value in distinct]
        return CpuColumn(pa.array(digits, pa.string()).take(encoded.indices))

    def to_integers(self, column: Column) -> Column:
        text = Bytes(values_of(column))
        # Arrow also reads 0x1F, and nothing else that the pattern lacks.
        if text.data.max(initial=0) <= ord("9"):
            with contextlib.suppress(pa.ArrowInvalid):
                return CpuColumn(text.values.cast(pa.int64()))
        digits = pc.utf8_ltrim(_matching(values_of(column), INTEGER_PATTERN), "+")
        try:
            return CpuColumn(digits.cast(pa.int64()))
        except pa.ArrowInvalid:
            wide = CpuColumn(_matching(digits, "-?0*[0-9]{1,19}").cast(pa.decimal128(38, 0)))
            fits = wide.compare(">=", -(2**63)) & wide.compare("<", 2**63)
            return wide.where(fits).cast_unchecked(pa.int64())

    def to_floats(self, column: Column) -> Column:
        return CpuColumn(_matching(values_of(column), FLOAT_PATTERN).cast(pa.float64()))

"""Text kernels on the CPU."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.column import Column
from spillflow.backend.cpu.column import CpuColumn, values_of
from spillflow.backend.text import FLOAT_PATTERN, INTEGER_PATTERN, Digest, Side, StringKernels

_STRIPS = {"left": pc.utf8_ltrim, "right": pc.utf8_rtrim, "both": pc.utf8_trim}


def _matching(values: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(values, rf"\A(?:{pattern})\z"), values, None)


class CpuStringKernels(StringKernels):
    """Arrow's string kernels."""

    def length(self, column: Column) -> Column:
        return CpuColumn(pc.utf8_length(values_of(column)))

    def change_case(self, column: Column, upper: bool) -> Column:
        return CpuColumn((pc.utf8_upper if upper else pc.utf8_lower)(values_of(column)))

    def strip(self, column: Column, characters: str, side: Side) -> Column:
        return CpuColumn(_STRIPS[side](values_of(column), characters))

    def slice(self, column: Column, starts: Column, stops: Column) -> Column:
        # Arrow slices all rows alike. So the text is cut at every bound, into wanted and
        # unwanted pieces by turns, and every other piece is taken.
        values, rows = values_of(column), len(column)
        _, offset_buffer, data = values.buffers()
        if not rows or not data:
            return column
        edges = np.frombuffer(offset_buffer, np.int32, rows + 1, 4 * values.offset)
        cuts = np.column_stack([values_of(starts).to_numpy(), values_of(stops).to_numpy()])
        begins_character = (np.frombuffer(data, np.uint8, edges[-1]) & 0xC0) != 0x80
        if begins_character.all():
            cuts = cuts + edges[:-1, None]
        else:
            places = np.append(np.flatnonzero(begins_character), edges[-1])
            cuts = places[cuts + np.searchsorted(places, edges[:-1])[:, None]]
        offsets = pa.py_buffer(cuts.astype(np.int32).ravel())
        pieces = pa.StringArray.from_buffers(2 * rows - 1, offsets, data)
        return CpuColumn(pieces.take(np.arange(0, 2 * rows, 2))).with_nulls_of(column)

    def concat(self, columns: Sequence[Column]) -> Column:
        return CpuColumn(pc.binary_join_element_wise(*map(values_of, columns), ""))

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
            return CpuColumn(pc.match_like(values_of(column), pattern))
        # Arrow's shortcuts for prefixes and suffixes overlook escapes.
        characters, regex = iter(pattern), ""
        for character in characters:
            literal = next(characters) if character == "\\" else character
            regex += {"%": ".*", "_": "."}.get(character, rf"\x{{{ord(literal):x}}}")
        return CpuColumn(pc.match_substring_regex(values_of(column), rf"(?s)\A{regex}\z"))

    def search_re2(self, column: Column, pattern: str) -> Column:
        return CpuColumn(pc.match_substring_regex(values_of(column), pattern))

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
        digits = pc.utf8_ltrim(_matching(values_of(column), INTEGER_PATTERN), "+")
        try:
            return CpuColumn(digits.cast(pa.int64()))
        except pa.ArrowInvalid:
            wide = CpuColumn(_matching(digits, "-?0*[0-9]{1,19}").cast(pa.decimal128(38, 0)))
            fits = wide.compare(">=", -(2**63)) & wide.compare("<", 2**63)
            return wide.where(fits).cast_unchecked(pa.int64())

    def to_floats(self, column: Column) -> Column:
        return CpuColumn(_matching(values_of(column), FLOAT_PATTERN).cast(pa.float64()))

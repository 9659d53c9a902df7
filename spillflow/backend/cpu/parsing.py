"""Parsing kernels on the CPU."""

import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.arrays import Transfer, get_array_backend
from spillflow.backend.column import Column
from spillflow.backend.cpu.column import CpuColumn, as_integers, values_of
from spillflow.backend.cpu.packing import true_positions
from spillflow.backend.parsing import ParsingKernels
from spillflow.core.types import integer_range

_GROUP = re.compile(r"(?<!\\)\((?!\?)")
_BYTES_AT_ONCE = 2**18  # so that the temporaries stay in the processor's cache
_TRIED_FIRST = 16
_PLAIN_LIMIT = 10**15
_MOMENT = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?"
_ZONE = "(?:Z|[+-][0-9]{2}:[0-9]{2})"
_DAYS_BEFORE_1970_OF_YEAR_2 = 718_797
_MICROSECONDS_A_DAY = 86_400 * 10**6


def _cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Arrow composes a message for each string that it cannot read, so a few go first."""
    try:
        text[:_TRIED_FIRST].cast(kind)
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _starts_plainly(text: pa.Array) -> bool:
    """Whether no integer in a column without nulls begins with `+`, `-0`, or a 0 before more."""
    _, offsets, characters = text.buffers()
    bounds = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text) + 1]
    data = np.frombuffer(characters, np.uint8)
    first = data.take(bounds[:-1])
    odd = np.flatnonzero(first < ord("1"))
    starts, first = bounds[odd], first[odd]
    zero = (first == ord("0")) & (bounds[odd + 1] - starts == 1)
    negative = (first == ord("-")) & (data.take(starts + 1, mode="clip") >= ord("1"))
    return bool((zero | negative).all())


class CpuParsing(ParsingKernels):
    """Arrow's kernels."""

    def load(self, size: int, fill: Transfer) -> Column:
        return CpuColumn(pa.array(get_array_backend("cpu").load((size,), np.dtype(np.uint8), fill)))

    def is_any_of(self, data: Column, wanted: bytes) -> Column:
        if data.null_count or len(data) < _BYTES_AT_ONCE:
            return super().is_any_of(data, wanted)
        values, bits = values_of(data).to_numpy(), np.empty(-(-len(data) // 8), np.uint8)
        for start in range(0, len(data), _BYTES_AT_ONCE):
            some = values[start : start + _BYTES_AT_ONCE]
            found = some == wanted[0]
            for each in wanted[1:]:
                found |= some == each
            packed = np.packbits(found, bitorder="little")
            bits[start // 8 : start // 8 + len(packed)] = packed
        return CpuColumn(pa.Array.from_buffers(pa.bool_(), len(data), [None, pa.py_buffer(bits)]))

    def plain_integers(self, text: Column, kind: pa.DataType) -> Column | None:
        strings = values_of(text)
        if text.null_count == len(text):
            return text.backend.full(None, len(text), kind)
        if (cast := _cast(strings, pa.int64())) is None or not _starts_plainly(strings.drop_null()):
            return None
        values, (lowest, highest) = CpuColumn(cast), integer_range(kind)
        ends = values.min_max()
        fits = all(lowest <= end <= highest and abs(end) < _PLAIN_LIMIT for end in ends)
        return values.cast_unchecked(kind) if fits else None

    def plain_times(self, text: Column, kind: pa.DataType) -> Column | None:
        if pa.types.is_timestamp(kind) and kind.unit == "us":
            spelled = self.matches(text, _MOMENT + _ZONE * bool(kind.tz))
            if spelled.sum() < len(text) - text.null_count:
                return None
        elif not pa.types.is_date32(kind):
            return None
        if (values := _cast(values_of(text), kind)) is None:
            return None
        # Arrow also has a year 0, which an offset can move into the next.
        day = 1 if pa.types.is_date32(kind) else _MICROSECONDS_A_DAY
        earliest = pc.min(as_integers(values)).as_py() or 0
        return CpuColumn(values) if earliest >= -_DAYS_BEFORE_1970_OF_YEAR_2 * day else None

    def positions(self, mask: Column) -> Column:
        return CpuColumn(true_positions(values_of(mask)).cast(pa.int32(), safe=False))

    def substrings(self, data: Column, starts: Column, stops: Column) -> Column:
        # Every other string of this view is a wanted one; those between are the gaps.
        offsets = np.zeros(2 * len(starts) + 1, np.int32)
        offsets[1::2], offsets[2::2] = values_of(starts).to_numpy(), values_of(stops).to_numpy()
        buffers = [None, pa.py_buffer(offsets), values_of(data).buffers()[1]]
        view = pa.Array.from_buffers(pa.string(), 2 * len(starts), buffers)
        return CpuColumn(view.take(np.arange(1, len(view), 2)))

    def matches(self, text: Column, pattern: str) -> Column:
        return CpuColumn(pc.match_substring_regex(values_of(text), rf"\A(?:{pattern})\z"))

    def extract(self, text: Column, pattern: str) -> list[Column]:
        numbers = itertools.count()
        named = _GROUP.sub(lambda _: f"(?P<g{next(numbers)}>", pattern)
        groups = map(CpuColumn, pc.extract_regex(values_of(text), rf"\A(?:{named})\z").flatten())
        return [group.where(group.compare("!=", "")) for group in groups]

    def strip(self, text: Column, characters: str, left_only: bool = False) -> Column:
        trim = pc.ascii_ltrim if left_only else pc.ascii_trim
        return CpuColumn(trim(values_of(text), characters))

    def replace(self, text: Column, old: str, new: str) -> Column:
        return CpuColumn(pc.replace_substring(values_of(text), old, new))

    def byte_lengths(self, text: Column) -> Column:
        return CpuColumn(pc.binary_length(values_of(text)))

    def parse(self, text: Column, kind: pa.DataType) -> Column:
        return CpuColumn(values_of(text).cast(kind))

    def reinterpret(self, column: Column, kind: pa.DataType) -> Column:
        return CpuColumn(values_of(column).view(kind))

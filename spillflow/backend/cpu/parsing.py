"""Parsing kernels on the CPU."""

import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.arrays import Transfer, get_array_backend
from spillflow.backend.column import Column
from spillflow.backend.cpu.column import CpuColumn, values_of
from spillflow.backend.parsing import ParsingKernels

_GROUP = re.compile(r"(?<!\\)\((?!\?)")


class CpuParsing(ParsingKernels):
    """Arrow's kernels."""

    def load(self, size: int, fill: Transfer) -> Column:
        return CpuColumn(pa.array(get_array_backend("cpu").load((size,), np.dtype(np.uint8), fill)))

    def positions(self, mask: Column) -> Column:
        if not len(mask):
            return CpuColumn(pa.array([], pa.int32()))
        # Several times faster than Arrow's own kernel.
        values = values_of(mask)
        bits = np.unpackbits(np.frombuffer(values.buffers()[1], np.uint8), bitorder="little")
        flags = bits[values.offset : values.offset + len(values)].view(bool)
        return CpuColumn(pa.array(np.flatnonzero(flags).astype(np.int32)))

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

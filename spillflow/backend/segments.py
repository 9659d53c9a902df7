"""Copying runs of rows of flat columns on a device, all in one launch; see `gpu/segments.cu`.

libcudf waits for the device several times for each column of each run, which a shuffle has
thousands of.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spillflow.backend.device import Device

TEXT = 0
"""The width of a column of strings, whose offsets are int32."""

_FILE = "segments.cu"
_LANES = 256
_CHUNK = 16 * _LANES
_OFFSETS, _BITS = -1, -2
_WIDEST = 8
_MOST_CHARS = 2**31 - 1
_SEGMENT = struct.Struct("<3q2Q2qQ")


class Extents(NamedTuple):
    """The addresses, or the sizes, of a column's buffers. One without nulls has no `mask`."""

    values: int
    mask: int
    chars: int


class Run(NamedTuple):
    """One or more rows of a table."""

    columns: Sequence[Extents]
    start: int
    stop: int


class SegmentCopy:
    """Makes a table of each group of runs, end to end. `widths` are those of the columns' values.

    The caller allocates the `sizes` of each table's columns.
    """

    def __init__(
        self, device: Device, widths: Sequence[int], groups: Sequence[Sequence[Run]]
    ) -> None:
        self._device, self._widths, self._groups = device, widths, groups
        self._segments: list[bytes] = []
        self._chunks = 0
        self._chars = self._measure_text()
        self.sizes = [
            [self._size(runs, column, chars[column]) for column in range(len(widths))]
            for runs, chars in zip(groups, self._chars, strict=True)
        ]

    @property
    def fits(self) -> bool:
        """Whether int32 offsets can address the text of each table."""
        return all(size.chars <= _MOST_CHARS for table in self.sizes for size in table)

    def _measure_text(self) -> list[list[list[range]]]:
        """For each group and column, the bytes of each run's strings."""
        texts = [column for column, width in enumerate(self._widths) if width == TEXT]
        addresses = [
            run.columns[column].values + 4 * row
            for runs in self._groups
            for column in texts
            for run in runs
            for row in (run.start, run.stop)
        ]
        offsets = self._read(addresses)
        return [
            [
                [range(next(offsets), next(offsets)) for _ in runs] if width == TEXT else []
                for width in self._widths
            ]
            for runs in self._groups
        ]

    def _read(self, addresses: Sequence[int]) -> Iterator[int]:
        device, count = self._device, len(addresses)
        if count:
            table, values = device.allocate([8 * count, 4 * count])
            device.send(table, struct.pack(f"<{count}Q", *addresses))
            device.launch(_FILE, "read_offsets", count, table.ptr, count, values.ptr)
            yield from device.fetch(values.ptr, count)

    def _size(self, runs: Sequence[Run], column: int, chars: Sequence[range]) -> Extents:
        rows, width = sum(run.stop - run.start for run in runs), self._widths[column]
        has_mask = any(run.columns[column].mask for run in runs)
        values = 4 * (rows + 1) if width == TEXT else width * rows
        return Extents(values, 64 * -(-rows // 512) * has_mask, sum(map(len, chars)))

    def run(self, targets: Sequence[Sequence[Extents]]) -> list[list[int]]:
        """Fills those buffers, and gives the nulls in each column of each table."""
        device, columns = self._device, len(self._widths)
        count = len(targets) * columns
        has_masks = any(size.mask for table in self.sizes for size in table)
        counters = device.zeros(count) if has_masks else None
        for group, runs in enumerate(self._groups):
            for column, target in enumerate(targets[group]):
                if self._widths[column] == TEXT:
                    self._add_text(runs, column, target, self._chars[group][column])
                else:
                    self._add_values(runs, column, target)
                if counters is not None and self.sizes[group][column].mask:
                    counter = counters.ptr + 4 * (group * columns + column)
                    self._add_bits(runs, column, target, counter)
        segments = b"".join(self._segments)
        (table,) = device.allocate([len(segments)])
        device.send(table, segments)
        device.launch(_FILE, "copy_segments", self._chunks * _LANES, table.ptr, len(self._segments))
        nulls = [0] * count if counters is None else device.fetch(counters.ptr, count)
        return [nulls[start : start + columns] for start in range(0, count, columns)]

    def _add(self, elements: int, *fields: int) -> None:
        if elements:
            self._segments.append(_SEGMENT.pack(self._chunks, *fields))
            self._chunks += -(-elements // _CHUNK)

    def _add_values(self, runs: Sequence[Run], column: int, target: Extents) -> None:
        width, at = self._widths[column], target.values
        unit = min(width, _WIDEST)
        for columns, start, stop in runs:
            count = (stop - start) * width // unit
            self._add(count, unit, count, at, columns[column].values + start * width, 0, 0, 0)
            at += count * unit

    def _add_text(
        self, runs: Sequence[Run], column: int, target: Extents, chars: Sequence[range]
    ) -> None:
        """Each run also writes the offset at which it ends, and the next one writes the same."""
        row = filled = 0
        for (columns, start, stop), own in zip(runs, chars, strict=True):
            source, count, size = columns[column], stop - start + 1, len(own)
            offsets = target.values + 4 * row, source.values + 4 * start
            self._add(count, _OFFSETS, count, *offsets, own.start, filled, 0)
            self._add(size, 1, size, target.chars + filled, source.chars + own.start, 0, 0, 0)
            row, filled = row + stop - start, filled + size

    def _add_bits(self, runs: Sequence[Run], column: int, target: Extents, counter: int) -> None:
        row = 0
        for columns, start, stop in runs:
            count, source = stop - start, columns[column].mask
            words = -(-(row % 32 + count) // 32)
            self._add(words, _BITS, count, target.mask, source, start, row, counter)
            row += count

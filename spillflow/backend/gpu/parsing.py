"""Parsing kernels on the GPU."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.arrays import Transfer, get_array_backend
from spillflow.backend.column import Column
from spillflow.backend.gpu import fields as cutting
from spillflow.backend.gpu.column import GpuColumn, device_of, upload
from spillflow.backend.gpu.interop import STREAM, conform, device_scalar, device_type
from spillflow.backend.gpu.kernels import empty_column, launch, values_at
from spillflow.backend.gpu.rows import GpuDevice
from spillflow.backend.notes import note
from spillflow.backend.parsing import Fields, ParsingKernels
from spillflow.backend.powers import powers_of_ten

_BOOL, _INT32, _STRING = pa.bool_(), pa.int32(), pa.string()
_strings = plc.strings


@functools.cache
def _powers() -> plc.Column:
    powers = upload(pa.array(powers_of_ten(), pa.uint64())).device
    STREAM.synchronize()
    return powers


def _program(pattern: str) -> Any:
    flags = _strings.regex_flags.RegexFlags.DEFAULT
    return _strings.regex_program.RegexProgram.create(rf"\A(?:{pattern})\Z", flags)


def _sequence(count: int, first: int, step: int) -> plc.Column:
    return plc.filling.sequence(count, device_scalar(first, _INT32), device_scalar(step, _INT32))


def _has_no_values(text: Column) -> bool:
    return text.null_count == len(text)


class GpuParsing(ParsingKernels):
    """libcudf's kernels, and our own for fields and numbers."""

    row_device = GpuDevice()

    def load(self, size: int, fill: Transfer) -> Column:
        arrays, kind = get_array_backend("gpu"), pa.uint8()
        with arrays.working():
            data = plc.gpumemoryview(arrays.load((size,), np.dtype(np.uint8), fill))
        return GpuColumn(plc.Column(device_type(kind), size, data, None, 0, 0, []), kind)

    def is_any_of(self, data: Column, wanted: bytes) -> Column:
        return cutting.is_any_of(data, wanted)

    def texts(self, fields: Fields, firsts: Column, indices: Sequence[int]) -> Iterator[Column]:
        return (cutting.texts if len(firsts) else super().texts)(fields, firsts, indices)

    def plain_integers(self, text: Column, kind: pa.DataType) -> Column | None:
        if _has_no_values(text):
            return text.backend.full(None, len(text), kind)
        return cutting.plain_integers(text, kind)

    def plain_times(self, text: Column, kind: pa.DataType) -> Column | None:
        if _has_no_values(text):
            return text.backend.full(None, len(text), kind)
        return cutting.plain_times(text, kind)

    def positions(self, mask: Column) -> Column:
        if not len(mask):
            return mask.backend.full(None, 0, _INT32)
        return GpuColumn(_sequence(len(mask), 0, 1), _INT32).filter(mask)

    def substrings(self, data: Column, starts: Column, stops: Column) -> Column:
        if not len(starts):
            return data.backend.full(None, 0, _STRING)
        # Every other string of this view is a wanted one; those between are the gaps.
        offsets = plc.reshape.interleave_columns(plc.Table([device_of(starts), device_of(stops)]))
        chars = device_of(data).data()
        view = plc.Column(device_type(_STRING), offsets.size() - 1, chars, None, 0, 0, [offsets])
        unchecked = plc.copying.OutOfBoundsPolicy.DONT_CHECK
        taken = plc.copying.gather(plc.Table([view]), _sequence(len(starts), 0, 2), unchecked)
        return GpuColumn(taken.columns()[0], _STRING)

    def matches(self, text: Column, pattern: str) -> Column:
        if _has_no_values(text):
            return text.backend.full(None, len(text), _BOOL)
        return GpuColumn(_strings.contains.matches_re(device_of(text), _program(pattern)), _BOOL)

    def extract(self, text: Column, pattern: str) -> list[Column]:
        if _has_no_values(text):
            return [text] * re.compile(pattern).groups
        table = _strings.extract.extract(device_of(text), _program(pattern))
        groups = [GpuColumn(device, _STRING) for device in table.columns()]
        return [g if _has_no_values(g) else g.where(g.compare("!=", "")) for g in groups]

    def strip(self, text: Column, characters: str, left_only: bool = False) -> Column:
        if _has_no_values(text):
            return text
        side = _strings.side_type.SideType.LEFT if left_only else _strings.side_type.SideType.BOTH
        stripped = _strings.strip.strip(device_of(text), side, device_scalar(characters, _STRING))
        return GpuColumn(stripped, _STRING)

    def replace(self, text: Column, old: str, new: str) -> Column:
        if _has_no_values(text):
            return text
        target, replacement = device_scalar(old, _STRING), device_scalar(new, _STRING)
        replaced = _strings.replace.replace(device_of(text), target, replacement)
        return GpuColumn(replaced, _STRING)

    def byte_lengths(self, text: Column) -> Column:
        if _has_no_values(text):
            return text.backend.full(None, len(text), _INT32)
        return GpuColumn(_strings.attributes.count_bytes(device_of(text)), _INT32)

    def parse(self, text: Column, kind: pa.DataType) -> Column:
        if _has_no_values(text):
            return text.backend.full(None, len(text), kind)
        if pa.types.is_floating(kind):
            return self._parse_floats(text)
        if pa.types.is_decimal(kind):
            convert = _strings.convert.convert_fixed_point.to_fixed_point
        else:
            convert = _strings.convert.convert_integers.to_integers
        return GpuColumn(convert(device_of(text), device_type(kind)), kind)

    def _parse_floats(self, text: Column) -> Column:
        device, rows, kind = device_of(text), len(text), pa.float64()
        offsets = conform(device.child(0), _INT32)
        values, unsure = empty_column(kind, rows), GpuColumn(empty_column(_BOOL, rows), _BOOL)
        inputs = values_at(device), values_at(offsets), np.int64(rows), values_at(_powers())
        launch("floats.cu", "parse", rows, *inputs, values_at(values), values_at(unsure.device))
        if unsure.sum():
            note("A few numbers that lie almost halfway between floats were rounded on the host.")
            settled = upload(text.filter(unsure).to_arrow().cast(kind)).device
            values = plc.copying.boolean_mask_scatter(
                plc.Table([settled]), plc.Table([values]), unsure.device
            ).columns()[0]
        return GpuColumn(values, kind).with_nulls_of(text)

    def reinterpret(self, column: Column, kind: pa.DataType) -> Column:
        old = device_of(column)
        mask, nulls = old.null_mask(), old.null_count()
        new = plc.Column(device_type(kind), old.size(), old.data(), mask, nulls, 0, old.children())
        return GpuColumn(new, kind)

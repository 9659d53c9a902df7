"""Text kernels on the GPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pylibcudf as plc

from spillflow.backend import get_backend, json_paths, re2
from spillflow.backend.column import Column
from spillflow.backend.gpu.column import GpuColumn, device_of, is_ascii, search_on_device, upload
from spillflow.backend.gpu.interop import device_scalar, device_type
from spillflow.backend.gpu.kernels import by_value, empty_column, launch, values_at
from spillflow.backend.gpu.utf8 import needs_host
from spillflow.backend.notes import note
from spillflow.backend.parsing import parsing_kernels
from spillflow.backend.regex import for_cudf, for_cudf_in_place
from spillflow.backend.text import FLOAT_PATTERN, Digest, Side, StringKernels, like_to_regex

_STRING = pa.string()
_PAST_CASED_LETTERS = 0x20000
_THE_REST = "((?s:.)*)"
_ESCAPES = [("\x01", "\x01\x02"), ("\0", "\x01\x03")]


def _text(value: str | None) -> plc.Scalar:
    return device_scalar(value, _STRING)


def _call(kernel: Callable[..., Any], kind: pa.DataType, column: Column, *more: Any) -> Column:
    """libcudf gives some results for empty or all-null strings in another type or shape."""
    if column.null_count == len(column):
        return column.backend.full(None, len(column), kind)
    return GpuColumn(kernel(device_of(column), *more), kind)


def _on_host(kernel: Callable[..., Column], column: Column, *more: Any) -> Column:
    return upload(kernel(get_backend("cpu").column(column.to_arrow()), *more).to_arrow())


@functools.cache
def _case_table(upper: bool) -> dict[str, str]:
    letters = [chr(point) for point in range(_PAST_CASED_LETTERS) if not 0xD800 <= point <= 0xDFFF]
    changed = (pc.utf8_upper if upper else pc.utf8_lower)(pa.array(letters)).to_pylist()
    return {old: new for old, new in zip(letters, changed, strict=True) if old != new}


def _misleads_like(pattern: str) -> bool:
    """Whether libcudf's LIKE for long strings can be wrong about this pattern.

    It takes a string's end for NUL, takes a `%` after an escaped backslash for escaped, and
    measures what follows the last `%` in characters against the bytes that remain.
    """
    _, wildcard, tail = pattern.rpartition("%")
    uneven = bool(wildcard) and ("_" in tail or not tail.isascii())
    return uneven or "\0" in pattern or "\\" in pattern


def _program_in_place(
    column: Column, pattern: str, groups: tuple[int, ...], then: str = ""
) -> Any | None:
    """cuDF's program for an RE2 pattern and a Python one after it. `None` leaves it to the host."""
    if column.null_count == len(column) or needs_host(device_of(column)):
        return None
    ascii_only = is_ascii(column)
    python = re2.to_python(pattern, ascii_only, groups)
    if python is None or not (written := for_cudf_in_place(f"(?:{python}){then}", ascii_only)):
        note(f"cuDF cannot match the regex {pattern!r} as DuckDB does, so the host matched it.")
        return None
    flags = plc.strings.regex_flags.RegexFlags.DEFAULT
    return plc.strings.regex_program.RegexProgram.create(written, flags)


class GpuStringKernels(StringKernels):
    """libcudf's string kernels."""

    def length(self, column: Column) -> Column:
        return _call(plc.strings.attributes.count_characters, pa.int32(), column)

    def change_case(self, column: Column, upper: bool) -> Column:
        if needs_host(device_of(column)):
            return _on_host(get_backend("cpu").text.change_case, column, upper)
        if is_ascii(column):
            kernel = plc.strings.case.to_upper if upper else plc.strings.case.to_lower
            return _call(kernel, _STRING, column)
        # Beyond ASCII, libcudf's own rules turn some letters into several.
        translate, table = plc.strings.translate.translate, _case_table(upper)
        if not self.find(column, "\0").compare(">=", 0).sum():
            return _call(translate, _STRING, column, table)
        # `translate` makes room for a NUL and does not write it, which leaves bytes at random.
        for character, escape in _ESCAPES:
            column = self.replace(column, character, escape)
        column = _call(translate, _STRING, column, table)
        for character, escape in reversed(_ESCAPES):
            column = self.replace(column, escape, character)
        return column

    def strip(self, column: Column, characters: str, side: Side) -> Column:
        ends = plc.strings.SideType[side.upper()]
        return _call(plc.strings.strip.strip, _STRING, column, ends, _text(characters))

    def slice(self, column: Column, starts: Column, stops: Column) -> Column:
        bounds = device_of(starts), device_of(stops)
        return _call(plc.strings.slice.slice_strings, _STRING, column, *bounds)

    def concat(self, columns: Sequence[Column]) -> Column:
        if not len(columns[0]):
            return columns[0]
        table = plc.Table([device_of(column) for column in columns])
        return GpuColumn(plc.strings.combine.concatenate(table, _text(""), _text(None)), _STRING)

    def find(self, column: Column, needle: str) -> Column:
        return _call(plc.strings.find.find, pa.int32(), column, _text(needle))

    def replace(self, column: Column, old: str, new: str) -> Column:
        return _call(plc.strings.replace.replace, _STRING, column, _text(old), _text(new))

    def like(self, column: Column, pattern: str) -> Column:
        if not pattern:
            return self.length(column).compare("==", 0)
        if needs_host(device_of(column)):
            return _on_host(get_backend("cpu").text.like, column, pattern)
        if _misleads_like(pattern):
            return column.search(like_to_regex(pattern))
        return _call(plc.strings.contains.like, pa.bool_(), column, pattern, "\\")

    def search_re2(self, column: Column, pattern: str) -> Column:
        if column.null_count == len(column):
            return column.backend.full(None, len(column), pa.bool_())
        if needs_host(device_of(column)):
            return _on_host(get_backend("cpu").text.search_re2, column, pattern)
        ascii_only = is_ascii(column)
        translated = re2.to_python(pattern, ascii_only)
        if translated is None or (translated := for_cudf(translated, ascii_only)) is None:
            note(f"cuDF cannot match the regex {pattern!r} as DuckDB does, so the host matched it.")
            return _on_host(get_backend("cpu").text.search_re2, column, pattern)
        return search_on_device(column, translated)

    def extract_re2(self, column: Column, pattern: str, group: int) -> Column:
        if (program := _program_in_place(column, pattern, (group,))) is None:
            return _on_host(get_backend("cpu").text.extract_re2, column, pattern, group)
        found = plc.strings.extract.extract(device_of(column), program).columns()[0]
        return GpuColumn(found, _STRING).fill_null("").with_nulls_of(column)

    def replace_re2(
        self, column: Column, pattern: str, new: Sequence[str | int], every: bool
    ) -> Column:
        used, kernels = re2.groups_in(new), plc.strings.replace_re
        texts = "".join(part for part in new if isinstance(part, str))
        # With groups, cuDF replaces every match, so the first is made to take the rest along.
        rest = _THE_REST if used and not every else ""
        if used and set(texts) & set("$\\\0"):
            note("cuDF cannot put `$` or a backslash beside a group, so the host replaced text.")
        elif (program := _program_in_place(column, pattern, tuple(used), rest)) is not None:
            if not used:
                most = -1 if every else 1
                return _call(kernels.replace_re, _STRING, column, program, _text(texts), most)
            parts = [p if isinstance(p, str) else f"${{{used.index(p) + 1}}}" for p in new]
            template = "".join(parts) + f"${{{len(used) + 1}}}" * bool(rest)
            return _call(kernels.replace_with_backrefs, _STRING, column, program, template)
        return _on_host(get_backend("cpu").text.replace_re2, column, pattern, new, every)

    def json_scalars(
        self, column: Column, path: Sequence[object], unquoted: bool
    ) -> tuple[Column, Column] | None:
        text, rows, steps = device_of(column), len(column), json_paths.path_struct(path, unquoted)
        if steps is None or column.null_count == rows or needs_host(text):
            return None
        kinds, offsets = (pa.int8(), pa.int32(), pa.int32()), text.child(0)
        made = [empty_column(kind, rows) for kind in kinds]
        width = np.int32(plc.types.size_of(offsets.type()))
        given = values_at(text), values_at(offsets), width, np.int64(rows), by_value(steps)
        launch("json_paths.cu", "find", rows, *given, *map(values_at, made))
        results, starts, stops = map(GpuColumn, made, kinds)
        values = self.slice(column, starts, stops).where(results.compare("==", json_paths.FOUND))
        return values, results.compare("==", json_paths.UNSURE) & column.is_valid()

    def split(self, column: Column, separator: str) -> Column:
        kernel = plc.strings.split.split.split_record
        return _call(kernel, pa.list_(_STRING), column, _text(separator), -1)

    def join(self, lists: Column, separator: str) -> Column:
        if not len(lists.elements()):
            return lists.backend.full("", len(lists), _STRING).with_nulls_of(lists)
        combine = plc.strings.combine
        policies = combine.SeparatorOnNulls.YES, combine.OutputIfEmptyList.EMPTY_STRING
        texts = _text(separator), _text(None), _text(None)
        return _call(combine.join_list_elements, _STRING, lists, *texts, *policies)

    def digest(self, column: Column, algorithm: Digest) -> Column:
        kernel = getattr(plc.hashing, algorithm)
        return _call(lambda text: kernel(plc.Table([text])), _STRING, column).with_nulls_of(column)

    def to_integers(self, column: Column) -> Column:
        kernels, kind = plc.strings.convert.convert_integers, pa.int64()
        valid = _call(kernels.is_integer, pa.bool_(), column, device_type(kind))
        return _call(kernels.to_integers, kind, column, device_type(kind)).where(valid)

    def to_floats(self, column: Column) -> Column:
        # libcudf's own conversion can be off in the last bit.
        numerals = column.where(column.search(rf"\A{FLOAT_PATTERN}\Z")) if len(column) else column
        return parsing_kernels(column.backend).parse(numerals, pa.float64())

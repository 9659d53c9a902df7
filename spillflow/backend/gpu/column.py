"""Columns in device memory.

These call pylibcudf, the layer under cuDF's pandas-like API: it runs the same kernels, keeps
nulls and integer types as Arrow does, and holds the interpreter lock for far less time.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend import get_backend
from spillflow.backend.base import Backend
from spillflow.backend.column import Arithmetic, Column, Comparison, Function
from spillflow.backend.gpu.chain import MOST_STEPS, Chain, encode_step
from spillflow.backend.gpu.constant import Constant
from spillflow.backend.gpu.interop import (
    CUPY_STREAM,
    arrow_metadata,
    conform,
    device_scalar,
    device_type,
    stream_epoch,
    synchronize,
    viewed_as,
)
from spillflow.backend.gpu.utf8 import needs_host
from spillflow.backend.notes import note
from spillflow.backend.patterns import search_on_host
from spillflow.backend.regex import for_cudf
from spillflow.backend.storage import entry_type, from_storage, storage_type, to_storage

_Binary = plc.binaryop.BinaryOperator
_OPERATORS = {
    "+": _Binary.ADD,
    "-": _Binary.SUB,
    "*": _Binary.MUL,
    "/": _Binary.DIV,
    "//": _Binary.DIV,
    "%": _Binary.MOD,
    "==": _Binary.EQUAL,
    "!=": _Binary.NOT_EQUAL,
    "<": _Binary.LESS,
    "<=": _Binary.LESS_EQUAL,
    ">": _Binary.GREATER,
    ">=": _Binary.GREATER_EQUAL,
}
_BOOL = pa.bool_()
_shared_chains = threading.RLock()


def device_of(column: Column) -> plc.Column:
    """The libcudf column behind a column of the GPU backend."""
    if not isinstance(column, GpuColumn):
        raise TypeError(f"The GPU backend was given a {type(column).__name__}.")
    return column.device


def upload(values: pa.Array | pa.ChunkedArray) -> GpuColumn:
    """Copies host values to the device."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    # libcudf overruns its buffer on bits that start inside a byte, so slices are copied first.
    # `take` also empties the null lists, whose elements libcudf would count.
    if pa.types.is_nested(values.type):
        values = values.take(np.arange(len(values)))
    elif values.offset:
        values = pa.concat_arrays([values])
    device = plc.Column.from_arrow(to_storage(values))
    return GpuColumn(conform(device, values.type), values.type)


def as_integers(column: Column) -> plc.Column:
    """The integers that store a date, time or duration. Other columns stay as they are."""
    device = device_of(column)
    if not pa.types.is_temporal(column.type):
        return device
    return viewed_as(device, pa.int32() if column.type.bit_width == 32 else pa.int64())


def sum_type(kind: pa.DataType) -> pa.DataType:
    """The type in which values of `kind` are added up."""
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_decimal(kind):
        return pa.decimal128(38, kind.scale)
    return pa.uint64() if pa.types.is_unsigned_integer(kind) else pa.int64()


class GpuColumn(Column):
    """A libcudf column that starts at offset 0, and the Arrow type that it stands for.

    Until its values are needed, it may be only the `Chain` or `Constant` that will give them.
    """

    __slots__ = ("_held", "type")

    def __init__(self, device: plc.Column | Chain | Constant, kind: pa.DataType) -> None:
        self._held = device
        self.type = kind

    @property
    def device(self) -> plc.Column:
        """The values, for kernels on the calling thread's stream."""
        held = self._held
        if not isinstance(held, Chain | Constant):
            return held
        if held.since is stream_epoch():
            self._held = held.run(self.type)
            return self._held
        # Other threads may have this column by now, and their streams do not wait for ours.
        with _shared_chains:
            if self._held is held:
                synchronize()
                result = held.run(self.type)
                synchronize()
                self._held = result
        return self._held

    def _then(self, operation: str, operand: Any = 0, to: pa.DataType = None) -> GpuColumn | None:
        """This column with one more step put off, if that step can be."""
        to = self.type if to is None else to
        if isinstance(operand, GpuColumn) and isinstance(held := operand._held, Constant):
            operand = held.value if held.kind == operand.type == self.type else operand
        if not len(self) or (step := encode_step(operation, operand, self.type, to)) is None:
            return None
        chain = self._held
        if not isinstance(chain, Chain) or len(chain.steps) == MOST_STEPS:
            chain = Chain(self.device, self.type, None)
        filled = chain.filled or operation == "fill"
        return GpuColumn(
            Chain(chain.source, chain.kind, stream_epoch(), (*chain.steps, step), filled), to
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.to_arrow(),)

    def _like(self, device: plc.Column) -> Column:
        return GpuColumn(device, self.type)

    def viewed_as(self, to: pa.DataType) -> Column:
        """The same bits in another type of the same width."""
        held = self._held
        return GpuColumn(held if isinstance(held, Constant) else viewed_as(self.device, to), to)

    def _operand(self, other: Any) -> Any:
        if isinstance(other, GpuColumn) and isinstance(held := other._held, Constant):
            return held.scalar(other.type)
        return device_of(other) if isinstance(other, Column) else device_scalar(other, self.type)

    def _binary(self, operator: Any, other: Any, kind: pa.DataType) -> Column:
        right = self._operand(other)
        left = self._operand(self) if isinstance(right, plc.Column) else self.device
        result = plc.binaryop.binary_operation(left, right, operator, device_type(kind))
        return GpuColumn(result, kind)

    def _to_python(self, value: plc.Scalar, kind: pa.DataType) -> Any:
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            CUPY_STREAM.synchronize()  # `to_py` would wait with the interpreter lock held
            return value.to_py()
        return GpuColumn(plc.Column.from_scalar(value, 1), kind).to_list()[0]

    @property
    def backend(self) -> Backend:
        return get_backend("gpu")

    def __len__(self) -> int:
        return int(self._held.size())

    @property
    def null_count(self) -> int:
        return int(self._held.null_count())

    @property
    def nbytes(self) -> int:
        return int(self.device.device_buffer_size())

    def to_arrow(self) -> pa.ChunkedArray:
        if self.null_count == len(self):
            return pa.chunked_array([pa.nulls(len(self), self.type)])
        stored = self.device.to_arrow(arrow_metadata(storage_type(self.type)))
        return pa.chunked_array([from_storage(stored, self.type)])

    def is_null(self) -> Column:
        return GpuColumn(plc.unary.is_null(self.device), _BOOL)

    def is_valid(self) -> Column:
        return GpuColumn(plc.unary.is_valid(self.device), _BOOL)

    def fill_null(self, value: Any) -> Column:
        if not self.null_count or value is None:
            return self
        if pa.types.is_nested(self.type):
            return self.where(self.is_valid(), value)
        return self._then("fill", value) or self._like(
            plc.replace.replace_nulls(self.device, self._operand(value))
        )

    def with_nulls_of(self, other: Column) -> Column:
        if not other.null_count:
            return self
        if self.null_count or not plc.traits.is_fixed_width(self.device.type()):
            return self.where(other.is_valid())
        return self._like(self.device.with_mask(device_of(other).null_mask(), other.null_count))

    def nan_to_null(self) -> Column:
        if not pa.types.is_floating(self.type) or not len(self):
            return self
        return self._like(self.device.with_mask(*plc.transform.nans_to_nulls(self.device)))

    def cast_unchecked(self, to: pa.DataType) -> Column:
        if to == self.type:
            return self
        return self._then("cast", to=to) or GpuColumn(conform(self.device, to), to)

    def arithmetic(self, op: Arithmetic, other: Any) -> Column:
        return self._then(op, other) or self._binary(_OPERATORS[op], other, self.type)

    def compare(self, op: Comparison, other: Any) -> Column:
        return self._binary(_OPERATORS[op], other, _BOOL)

    def function(self, name: Function) -> Column:
        operator = plc.unary.UnaryOperator[name.upper()]
        return self._then(name) or self._like(plc.unary.unary_operation(self.device, operator))

    def __and__(self, other: Column) -> Column:
        nulls = self.null_count or other.null_count
        return self._binary(
            _Binary.NULL_LOGICAL_AND if nulls else _Binary.LOGICAL_AND, other, _BOOL
        )

    def __or__(self, other: Column) -> Column:
        nulls = self.null_count or other.null_count
        return self._binary(_Binary.NULL_LOGICAL_OR if nulls else _Binary.LOGICAL_OR, other, _BOOL)

    def __invert__(self) -> Column:
        return self._like(plc.unary.unary_operation(self.device, plc.unary.UnaryOperator.NOT))

    def where(self, mask: Column, other: Any = None) -> Column:
        if pa.types.is_nested(self.type) and not isinstance(other, Column):
            other = self.backend.full(other, len(self), self.type)
        chosen = plc.copying.copy_if_else(self.device, self._operand(other), device_of(mask))
        return self._like(chosen)

    def clip(self, lowest: Any, highest: Any) -> Column:
        raised = self if lowest is None else self._then("at least", lowest)
        clipped = raised if highest is None else raised and raised._then("at most", highest)
        return clipped or super().clip(lowest, highest)

    def is_in(self, values: pa.Array) -> Column:
        if not len(values) or not len(self):
            return self.backend.full(False, len(self), _BOOL).with_nulls_of(self)
        return GpuColumn(plc.search.contains(upload(values).device, self.device), _BOOL)

    def search(self, pattern: str) -> Column:
        if self.null_count == len(self):
            return self.backend.full(None, len(self), _BOOL)
        translated = for_cudf(pattern, ascii_only=is_ascii(self))
        if translated is None:
            note(f"cuDF cannot match the regex {pattern!r} as Python does, so the host matched it.")
        elif not needs_host(self.device):
            return search_on_device(self, translated)
        return upload(search_on_host(self.to_arrow().chunk(0), pattern))

    def integers_to_text(self) -> Column:
        text = plc.strings.convert.convert_integers.from_integers(self.device)
        return GpuColumn(text, pa.string())

    def _hash(self) -> Column:
        device = as_integers(self)
        if plc.traits.is_integral(device.type()):
            device = conform(device, pa.int64())
        return GpuColumn(plc.hashing.xxhash_64(plc.Table([device]), 0), pa.uint64())

    def take(self, positions: Column) -> Column:
        return self.backend.take([self], positions)[0]

    def filter(self, mask: Column) -> Column:
        return self.backend.filter([self], mask)[0]

    def slice(self, start: int, stop: int) -> Column:
        stop = min(stop, len(self))
        (view,) = plc.copying.slice(self.device, [min(start, stop), stop])
        return self._like(view.copy())

    def min_max(self) -> tuple[Any, Any]:
        if self.null_count == len(self):
            return None, None
        lowest, highest = plc.reduce.minmax(self.device)
        return self._to_python(lowest, self.type), self._to_python(highest, self.type)

    def sum(self) -> Any:
        if self.null_count == len(self):
            return 0
        kind = sum_type(self.type)
        total = plc.reduce.reduce(self.device, plc.aggregation.sum(), device_type(kind))
        return self._to_python(total, kind)

    def cumulative_sum(self) -> Column:
        inclusive = plc.reduce.ScanType.INCLUSIVE
        return self._like(plc.reduce.scan(self.device, plc.aggregation.sum(), inclusive))

    def field(self, index: int) -> Column:
        child = self.device.child(index)
        own = GpuColumn(child.copy() if child.offset() else child, self.type.field(index).type)
        return own.with_nulls_of(self)

    @staticmethod
    def struct(fields: Mapping[str, Column]) -> Column:
        kind = pa.struct([(name, column.type) for name, column in fields.items()])
        children = list(map(device_of, fields.values()))
        made = plc.Column(device_type(kind), children[0].size(), None, None, 0, 0, children)
        return GpuColumn(made, kind)

    def entries(self) -> Column:
        return GpuColumn(self.device, pa.list_(entry_type(self.type)))

    def elements(self) -> Column:
        if not len(self):
            return self.backend.full(None, 0, self.type.value_type)
        elements = self.device.list_view().get_sliced_child()
        return GpuColumn(elements.copy() if elements.offset() else elements, self.type.value_type)

    def lengths(self) -> Column:
        return GpuColumn(plc.lists.count_elements(self.device), pa.int32())


def is_ascii(text: Column) -> bool:
    """Whether each character is one byte."""
    if text.null_count == len(text):
        return True
    characters = GpuColumn(plc.strings.attributes.count_characters(device_of(text)), pa.int32())
    size = GpuColumn(plc.strings.attributes.count_bytes(device_of(text)), pa.int32())
    return bool(characters.sum() == size.sum())


def search_on_device(text: Column, pattern: str) -> Column:
    """Whether a pattern in cuDF's own syntax is found in each string."""
    flags = plc.strings.regex_flags.RegexFlags.DEFAULT
    program = plc.strings.regex_program.RegexProgram.create(pattern, flags)
    return GpuColumn(plc.strings.contains.contains_re(device_of(text), program), _BOOL)


def _restore(values: pa.ChunkedArray) -> GpuColumn:
    """Unpickles a column. A worker does that on one thread and uses the result on another."""
    column = upload(values)
    column.backend.synchronize()
    return column

"""Columns as Arrow arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend import get_backend
from spillflow.backend.base import Backend
from spillflow.backend.column import Arithmetic, Column, Comparison, Function
from spillflow.backend.cpu import decimals
from spillflow.backend.cpu.hashing import hash_bytes, hash_words
from spillflow.backend.patterns import search_on_host
from spillflow.backend.storage import entry_type
from spillflow.core.types import is_number, scalar

_ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "//": "divide"}
_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def own(column: Column) -> CpuColumn:
    """A column that must be of the CPU backend."""
    if not isinstance(column, CpuColumn):
        raise TypeError(f"The CPU backend was given a {type(column).__name__}.")
    return column


def values_of(column: Column) -> pa.Array:
    """The Arrow array behind a column of the CPU backend."""
    return own(column).values


def operands(columns: Sequence[Column]) -> list[Any]:
    """The arguments of an element-wise kernel. A constant is a scalar, unless all are."""
    if all(isinstance(column, ConstantColumn) for column in columns):
        return list(map(values_of, columns))
    return [c.one.values[0] if isinstance(c, ConstantColumn) else values_of(c) for c in columns]


def as_integers(values: pa.Array) -> pa.Array:
    """The integers that store booleans, dates, times and durations. Integers stay as they are."""
    if pa.types.is_temporal(values.type):
        return values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values


def _whole_quotient(left: pa.Array, right: pa.Array) -> pa.Array:
    """Arrow takes a quotient's digits from the types alone, and refuses those of the widest."""
    wide, nominal = pa.decimal256(left.type.precision, 0), pa.decimal256(1, 0)
    quotient = pc.divide(left.cast(wide), right.cast(wide).view(nominal))
    return quotient.cast(wide, safe=False).cast(left.type, safe=False)


class CpuColumn(Column):
    """One contiguous Arrow array."""

    __slots__ = ("type", "values")

    def __init__(self, values: pa.Array | pa.ChunkedArray) -> None:
        if isinstance(values, pa.ChunkedArray):
            values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        self.values = values
        self.type = values.type

    def _with(self, other: Any) -> list[Any]:
        """This column and a second operand, as a kernel takes them."""
        if isinstance(other, Column):
            return operands([self, other])
        return [self.values, scalar(other, self.type)]

    def repeated(self, rows: int) -> Column:
        is_plain = not pa.types.is_nested(self.type) and not pa.types.is_null(self.type)
        return ConstantColumn(self, rows) if is_plain and rows > 1 else super().repeated(rows)

    def viewed_as(self, kind: pa.DataType) -> Column:
        """`NumericKernels.reinterpret`."""
        return CpuColumn(self.values.view(kind))

    @property
    def backend(self) -> Backend:
        return get_backend("cpu")

    def __len__(self) -> int:
        return len(self.values)

    @property
    def null_count(self) -> int:
        return int(self.values.null_count)

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes)

    def to_arrow(self) -> pa.ChunkedArray:
        return pa.chunked_array([self.values])

    def is_null(self) -> Column:
        return CpuColumn(self.values.is_null())

    def is_valid(self) -> Column:
        return CpuColumn(self.values.is_valid())

    def fill_null(self, value: Any) -> Column:
        if not self.null_count:
            return self
        return CpuColumn(pc.coalesce(*self._with(value)))

    def with_nulls_of(self, other: Column) -> Column:
        return self.where(other.is_valid()) if other.null_count else self

    def cast_unchecked(self, to: pa.DataType) -> Column:
        return CpuColumn(self.values.cast(to, safe=False))

    def arithmetic(self, op: Arithmetic, other: Any) -> Column:
        if op == "//" and pa.types.is_decimal(self.type):
            return CpuColumn(_whole_quotient(self.values, values_of(other)))
        left, right = self._with(other)
        if op == "%":
            return CpuColumn(pc.subtract(left, pc.multiply(pc.divide(left, right), right)))
        return CpuColumn(pc.call_function(_ARITHMETIC[op], [left, right]))

    def compare(self, op: Comparison, other: Any) -> Column:
        return CpuColumn(pc.call_function(_COMPARISONS[op], self._with(other)))

    def function(self, name: Function) -> Column:
        return CpuColumn(pc.call_function("ln" if name == "log" else name, [self.values]))

    def __and__(self, other: Column) -> Column:
        return CpuColumn(pc.and_kleene(self.values, values_of(other)))

    def __or__(self, other: Column) -> Column:
        return CpuColumn(pc.or_kleene(self.values, values_of(other)))

    def __invert__(self) -> Column:
        return CpuColumn(pc.invert(self.values))

    def where(self, mask: Column, other: Any = None) -> Column:
        mask = mask.fill_null(False)
        if other is None or (isinstance(other, Column) and other.null_count == len(other)):
            return self._null_unless(mask)
        if not isinstance(other, Column):
            return CpuColumn(pc.if_else(*operands([mask, self]), scalar(other, self.type)))
        if self.null_count == len(self):
            return other.where(~mask)
        return CpuColumn(pc.if_else(*operands([mask, self, other])))

    def _null_unless(self, mask: Column) -> Column:
        """Values of a fixed width stay where they are, and only get other flags."""
        values, valid = self.values, values_of(mask & self.is_valid() if self.null_count else mask)
        is_flat = is_number(self.type) or pa.types.is_temporal(self.type)
        if values.offset or valid.offset or not is_flat or not len(values):
            return CpuColumn(pc.if_else(valid, values, scalar(None, self.type)))
        buffers = [valid.buffers()[1], values.buffers()[1]]
        return CpuColumn(pa.Array.from_buffers(self.type, len(values), buffers))

    def is_in(self, values: pa.Array) -> Column:
        return CpuColumn(pc.is_in(self.values, values)).with_nulls_of(self)

    def search(self, pattern: str) -> Column:
        return CpuColumn(search_on_host(self.values, pattern))

    def integers_to_text(self) -> Column:
        return CpuColumn(self.values.cast(pa.string()))

    def _hash(self) -> Column:
        if pa.types.is_string(self.type) or pa.types.is_binary(self.type):
            return CpuColumn(hash_bytes(self.values))
        numbers = as_integers(self.values).fill_null(0).to_numpy()
        words = numbers if pa.types.is_floating(self.type) else numbers.astype(np.int64)
        return CpuColumn(pa.array(hash_words(words.view(np.uint64))))

    def take(self, positions: Column) -> Column:
        return self.backend.take([self], positions)[0]

    def filter(self, mask: Column) -> Column:
        return CpuColumn(self.values.filter(values_of(mask)))

    def slice(self, start: int, stop: int) -> Column:
        view = self.values[start:stop]
        # A view keeps all of the column in memory, though `nbytes` counts only its own rows.
        return CpuColumn(pa.concat_arrays([view]) if 2 * len(view) < len(self) else view)

    def min_max(self) -> tuple[Any, Any]:
        ends = pc.min_max(self.values)
        return ends["min"].as_py(), ends["max"].as_py()

    def sum(self) -> Any:
        return pc.sum(self.values, min_count=0).as_py()

    def cumulative_sum(self) -> Column:
        if pa.types.is_decimal128(self.type):
            return CpuColumn(decimals.cumulative_sum(self.values))
        return CpuColumn(pc.cumulative_sum(self.values))

    def field(self, index: int) -> Column:
        return CpuColumn(pc.struct_field(self.values, [index]))

    @staticmethod
    def struct(fields: Mapping[str, Column]) -> Column:
        children = list(map(values_of, fields.values()))
        return CpuColumn(pa.StructArray.from_arrays(children, list(fields)))

    def entries(self) -> Column:
        return CpuColumn(self.values.cast(pa.list_(entry_type(self.type))))

    def elements(self) -> Column:
        return CpuColumn(self.values.flatten())

    def lengths(self) -> Column:
        return CpuColumn(self.values.value_lengths())


class ConstantColumn(CpuColumn):
    """The value of `one` in every row. Kernels take it as a scalar; the rest get it spread out."""

    __slots__ = ("_rows", "_spread", "one")

    def __init__(self, one: CpuColumn, rows: int) -> None:
        self.one, self._rows, self._spread = one, rows, None
        self.type = one.type

    @property
    def values(self) -> pa.Array:
        """All rows, made when they are first asked for."""
        if self._spread is None:
            self._spread = pa.repeat(self.one.values[0], self._rows)
        return self._spread

    def __reduce__(self) -> tuple[Any, ...]:
        return CpuColumn, (self.values,)

    def __len__(self) -> int:
        return self._rows

    @property
    def null_count(self) -> int:
        return self.one.null_count * self._rows

    def _each(self, function: Callable[[Any], Any]) -> Column:
        return ConstantColumn(function(self.one), self._rows)

    def viewed_as(self, kind: pa.DataType) -> Column:
        return self._each(lambda one: one.viewed_as(kind))

    def cast_unchecked(self, to: pa.DataType) -> Column:
        return self._each(lambda one: one.cast_unchecked(to))

    def compare(self, op: Comparison, other: Any) -> Column:
        if isinstance(other, Column):
            return super().compare(op, other)
        return self._each(lambda one: one.compare(op, other))

    def min_max(self) -> tuple[Any, Any]:
        return self.one.min_max()

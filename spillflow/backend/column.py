"""The column interface, and what can be said about columns once for both backends."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from spillflow.core.errors import InputError
from spillflow.core.types import integer_range, type_name

if TYPE_CHECKING:
    from spillflow.backend.base import Backend

Arithmetic = Literal["+", "-", "*", "/", "%", "//"]
Comparison = Literal["==", "!=", "<", "<=", ">", ">="]
Function = Literal["abs", "ceil", "exp", "floor", "log", "negate", "sqrt"]


class Column(ABC):
    """An immutable run of values of one Arrow type, any of which may be null.

    Nothing is converted implicitly: a second operand is a column of the same type and length, or
    a Python value that the type holds exactly. NaN is a value, distinct from null.
    """

    __slots__ = ()
    type: pa.DataType

    @property
    @abstractmethod
    def backend(self) -> Backend:
        """The backend that holds the values."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def null_count(self) -> int:
        """How many values are null."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The memory that the values take."""

    @abstractmethod
    def to_arrow(self) -> pa.ChunkedArray:
        """The values on the host."""

    def to_list(self) -> list[Any]:
        """The values as Python objects."""
        return list(self.to_arrow().to_pylist())

    # Nulls

    @abstractmethod
    def is_null(self) -> Column:
        """True where the value is null."""

    @abstractmethod
    def is_valid(self) -> Column:
        """True where the value is not null."""

    @abstractmethod
    def fill_null(self, value: Any) -> Column:
        """Nulls replaced by `value`, which may be a column."""

    @abstractmethod
    def with_nulls_of(self, other: Column) -> Column:
        """These values, made null wherever `other` is null."""

    def nan_to_null(self) -> Column:
        """NaN replaced by null; a column that cannot hold NaN is returned as it is."""
        return self.where(self.compare("==", self)) if pa.types.is_floating(self.type) else self

    def as_key(self) -> Column:
        """The form in which values are grouped and matched: NaN is null, and -0.0 is 0.0."""
        if not pa.types.is_floating(self.type):
            return self
        return self.nan_to_null().arithmetic("+", 0.0)

    # Element-wise

    def cast(self, to: pa.DataType) -> Column:
        """Converts among numbers and booleans, among dates and times, or from the null type.

        Lists convert their elements. A fraction is cut toward zero when `to` is an integer type,
        and a value outside that type's range is an error: nothing wraps.
        """
        if to == self.type:
            return self
        if pa.types.is_null(self.type):
            return self.backend.full(None, len(self), to)
        if pa.types.is_list(to):
            return self.with_elements(self.elements().cast(to.value_type))
        if pa.types.is_integer(to) and not pa.types.is_boolean(self.type):
            self._require_within(to)
        return self.cast_unchecked(to)

    def _require_within(self, to: pa.DataType) -> None:
        lowest, highest = integer_range(to)
        if pa.types.is_integer(self.type):
            own_lowest, own_highest = integer_range(self.type)
            if lowest <= own_lowest and own_highest <= highest:
                return
        numbers = self.nan_to_null()
        if numbers.null_count != self.null_count:
            raise InputError(f"NaN does not fit in {type_name(to)}.")
        for value in numbers.min_max():
            if value is not None and not (math.isfinite(value) and lowest <= int(value) <= highest):
                raise InputError(f"The value {value} does not fit in {type_name(to)}.")

    @abstractmethod
    def cast_unchecked(self, to: pa.DataType) -> Column:
        """`cast` of a flat column, for callers who know that every value fits."""

    @abstractmethod
    def arithmetic(self, op: Arithmetic, other: Any) -> Column:
        """`self op other` in this column's type; null where either is.

        `/` is for floats. `%` and `//` are for integers and a divisor other than zero, and round
        toward zero, as in C. `//` also takes two columns of decimals without a fraction. Integers
        wrap on overflow.
        """

    @abstractmethod
    def compare(self, op: Comparison, other: Any) -> Column:
        """`self op other`; null where either is. NaN equals nothing, and text compares by byte."""

    @abstractmethod
    def function(self, name: Function) -> Column:
        """A function of each value, in this column's type. `log` is the natural logarithm."""

    @abstractmethod
    def __and__(self, other: Column) -> Column:
        """SQL's AND: false and null is false."""

    @abstractmethod
    def __or__(self, other: Column) -> Column:
        """SQL's OR: true or null is true."""

    @abstractmethod
    def __invert__(self) -> Column:
        """SQL's NOT."""

    @abstractmethod
    def where(self, mask: Column, other: Any = None) -> Column:
        """These values where `mask` is true, and `other` where it is false or null."""

    def clip(self, lowest: Any, highest: Any) -> Column:
        """Values limited to the bounds, either of which may be `None`. Null and NaN stay."""
        result = self
        if lowest is not None:
            result = result.where((~result.compare("<", lowest)).fill_null(True), lowest)
        if highest is not None:
            result = result.where((~result.compare(">", highest)).fill_null(True), highest)
        return result

    @abstractmethod
    def is_in(self, values: pa.Array) -> Column:
        """Whether each value is among `values`, which hold no null; null where the value is."""

    @abstractmethod
    def search(self, pattern: str) -> Column:
        """Whether Python's `re.search` finds `pattern` in each string; null where that is."""

    @abstractmethod
    def integers_to_text(self) -> Column:
        """Each integer in decimal digits."""

    def hash(self) -> Column:
        """XXH64 (seed 0) of each value as uint64; null where the value is null or NaN.

        Text is hashed as UTF-8. Anything else is hashed as 8 little-endian bytes, of a float64
        for floats and decimals and otherwise of an int64, so a type's width makes no difference.
        """
        key = self
        if pa.types.is_floating(key.type) or pa.types.is_decimal(key.type):
            key = key.cast(pa.float64()).as_key()
        return key._hash().with_nulls_of(key)

    @abstractmethod
    def _hash(self) -> Column:
        """`hash` of text, float64, or a type stored as integers. Nulls may hash to anything."""

    # Rows

    @abstractmethod
    def take(self, positions: Column) -> Column:
        """The values at `positions`. A null or negative position gives null."""

    @abstractmethod
    def filter(self, mask: Column) -> Column:
        """The values where `mask` is true."""

    @abstractmethod
    def slice(self, start: int, stop: int) -> Column:
        """The values from `start` up to `stop`, or up to the end.

        A small slice does not keep the rest of the column in memory.
        """

    def repeated(self, rows: int) -> Column:
        """The value of a column of one row, in that many."""
        return self.take(self.backend.full(0, rows, pa.int32()))

    # Reductions, which skip nulls

    @abstractmethod
    def min_max(self) -> tuple[Any, Any]:
        """The lowest and highest value, or two `None`s. Floats must be free of NaN."""

    @abstractmethod
    def sum(self) -> Any:
        """The total as int64, uint64 or float64; 0 without values. Booleans count as 0 and 1."""

    @abstractmethod
    def cumulative_sum(self) -> Column:
        """The running total of a column without nulls, in its own type. Exact numbers wrap."""

    # Structs

    @abstractmethod
    def field(self, index: int) -> Column:
        """One field of each struct; null for a null struct."""

    @staticmethod
    @abstractmethod
    def struct(fields: Mapping[str, Column]) -> Column:
        """Structs, none of them null, of one or more columns of this backend."""

    # Maps

    @abstractmethod
    def entries(self) -> Column:
        """Each map as a list of structs of its `key` and `value`."""

    # Lists

    @abstractmethod
    def elements(self) -> Column:
        """The elements of all lists, end to end."""

    @abstractmethod
    def lengths(self) -> Column:
        """Each list's length as int32; null for a null list."""

    def with_elements(self, elements: Column) -> Column:
        """Lists of the same lengths that hold `elements` instead."""
        return self.backend.lists(self.lengths(), elements)

    def leaves(self) -> Column:
        """The values inside any depth of lists; a flat column is its own leaves."""
        return self.elements().leaves() if pa.types.is_list(self.type) else self

    def map_leaves(self, function: Callable[[Column], Column]) -> Column:
        """Applies an element-wise function to the leaves, and keeps the lists around them."""
        if pa.types.is_list(self.type):
            return self.with_elements(self.elements().map_leaves(function))
        return function(self)

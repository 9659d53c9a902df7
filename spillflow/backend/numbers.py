"""The numeric and calendar kernels that each backend supplies, beyond those of a column."""

from abc import ABC, abstractmethod
from typing import Literal

import pyarrow as pa

from spillflow.backend.column import Column

Unary = Literal[
    "arccos", "arcsin", "arctan", "cbrt", "cos", "cosh", "rint", "sin", "sinh", "tan", "tanh"
]
Binary = Literal["arctan2", "fmod", "power"]
Bitwise = Literal["bitwise_and", "bitwise_or", "bitwise_xor"]


class NumericKernels(ABC):
    """Null gives null. Functions have NumPy's names and meanings."""

    @abstractmethod
    def unary(self, name: Unary, column: Column) -> Column:
        """A function of float64 values."""

    @abstractmethod
    def binary(self, name: Binary | Bitwise, left: Column, right: Column) -> Column:
        """A function of two float64 columns, or a bitwise one of two columns of one integer
        type."""

    @abstractmethod
    def reinterpret(self, column: Column, to: pa.DataType) -> Column:
        """The same bits as another type: a time as an integer, or a decimal at another scale."""

    @abstractmethod
    def year_month_day(self, dates: Column) -> tuple[Column, Column, Column]:
        """The year, month and day of date32 values, as int64."""

    @abstractmethod
    def count_up_to(self, ascending: Column, values: Column) -> Column:
        """How many of `ascending` are at most each value, as int32. Neither may hold NaN."""

    @abstractmethod
    def repeat(self, counts: Column) -> Column:
        """Each row's int32 position, as often as its int32 count, which is not null, says."""

    @abstractmethod
    def inverse(self, order: Column) -> Column:
        """The int32 permutation that undoes this one."""

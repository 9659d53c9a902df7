"""Numeric and calendar kernels on the CPU."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.column import Column
from spillflow.backend.cpu.column import CpuColumn, own, values_of
from spillflow.backend.numbers import Binary, Bitwise, NumericKernels, Unary


def _dense(column: Column) -> Any:
    return values_of(column.fill_null(0)).to_numpy()


class CpuNumericKernels(NumericKernels):
    """NumPy's and Arrow's kernels."""

    def unary(self, name: Unary, column: Column) -> Column:
        with np.errstate(all="ignore"):
            result = getattr(np, name)(_dense(column))
        return CpuColumn(pa.array(result)).with_nulls_of(column)

    def binary(self, name: Binary | Bitwise, left: Column, right: Column) -> Column:
        with np.errstate(all="ignore"):
            result = getattr(np, name)(_dense(left), _dense(right))
        return CpuColumn(pa.array(result)).with_nulls_of(left).with_nulls_of(right)

    def reinterpret(self, column: Column, to: pa.DataType) -> Column:
        return own(column).viewed_as(to)

    def year_month_day(self, dates: Column) -> tuple[Column, Column, Column]:
        # `pc.year_month_day` corrupts memory when it is given nulls.
        year, month, day = (part(values_of(dates)) for part in (pc.year, pc.month, pc.day))
        return CpuColumn(year), CpuColumn(month), CpuColumn(day)

    def count_up_to(self, ascending: Column, values: Column) -> Column:
        counts = np.searchsorted(_dense(ascending), _dense(values), side="right")
        return CpuColumn(pa.array(counts.astype(np.int32))).with_nulls_of(values)

    def repeat(self, counts: Column) -> Column:
        positions = np.arange(len(counts), dtype=np.int32)
        return CpuColumn(pa.array(np.repeat(positions, _dense(counts))))

    def inverse(self, order: Column) -> Column:
        places = np.empty(len(order), np.int32)
        places[_dense(order)] = np.arange(len(order), dtype=np.int32)
        return CpuColumn(pa.array(places))

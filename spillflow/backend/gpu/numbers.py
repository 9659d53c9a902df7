"""Numeric and calendar kernels on the GPU."""

import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.column import Column
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.interop import device_type
from spillflow.backend.numbers import Binary, Bitwise, NumericKernels, Unary

_BINARY = {"arctan2": "ATAN2", "fmod": "MOD", "power": "POW"}
_POSITION = pa.int32()


class GpuNumericKernels(NumericKernels):
    """libcudf's kernels."""

    def unary(self, name: Unary, column: Column) -> Column:
        operator = plc.unary.UnaryOperator[name.upper()]
        return GpuColumn(plc.unary.unary_operation(device_of(column), operator), column.type)

    def binary(self, name: Binary | Bitwise, left: Column, right: Column) -> Column:
        operator = plc.binaryop.BinaryOperator[_BINARY.get(name, name.upper())]
        result = plc.binaryop.binary_operation(
            device_of(left), device_of(right), operator, device_type(left.type)
        )
        return GpuColumn(result, left.type)

    def reinterpret(self, column: Column, to: pa.DataType) -> Column:
        assert isinstance(column, GpuColumn)
        return column.viewed_as(to)

    def year_month_day(self, dates: Column) -> tuple[Column, Column, Column]:
        def part(name: str) -> Column:
            component = plc.datetime.DatetimeComponent[name]
            found = plc.datetime.extract_datetime_component(device_of(dates), component)
            return GpuColumn(found, pa.int16()).cast_unchecked(pa.int64())

        return part("YEAR"), part("MONTH"), part("DAY")

    def count_up_to(self, ascending: Column, values: Column) -> Column:
        counts = plc.search.upper_bound(
            plc.Table([device_of(ascending)]),
            plc.Table([device_of(values)]),
            [plc.types.Order.ASCENDING],
            [plc.types.NullOrder.AFTER],
        )
        return GpuColumn(counts, _POSITION).with_nulls_of(values)

    def repeat(self, counts: Column) -> Column:
        positions = counts.backend.arange(0, len(counts)).cast_unchecked(_POSITION)
        repeated = plc.filling.repeat(plc.Table([device_of(positions)]), device_of(counts))
        return GpuColumn(repeated.columns()[0], _POSITION)

    def inverse(self, order: Column) -> Column:
        places = order.backend.arange(0, len(order)).cast_unchecked(_POSITION)
        source = plc.Table([device_of(places)])
        scattered = plc.copying.scatter(source, device_of(order), source)
        return GpuColumn(scattered.columns()[0], _POSITION)

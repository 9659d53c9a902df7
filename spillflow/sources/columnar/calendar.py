"""Dates that Spark wrote in the Julian calendar, which it used for days before 15 October 1582.

Spark 2 always did so, and later versions do in their `LEGACY` rebase mode.
"""

import datetime as dt
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend import Column
from spillflow.backend.notes import note
from spillflow.backend.parsing import parsing_kernels
from spillflow.core.errors import InputError

_EPOCH = dt.date(1970, 1, 1)
_REFORM = (dt.date(1582, 10, 15) - _EPOCH).days
_FIRST_DAY = (dt.date.min - _EPOCH).days - 2
_TICKS_A_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_JULIAN_LEAP_CENTURIES = [year for year in range(100, 1582, 100) if year % 400]


def is_julian(metadata: Mapping[bytes, bytes], int96: bool) -> bool:
    """Whether a Parquet file's key-value metadata marks its dates, or its int96 times, so."""
    version = metadata.get(b"org.apache.spark.version")
    mark, since = (b"legacyINT96", b"3.1.0") if int96 else (b"legacyDateTime", b"3.0.0")
    return b"org.apache.spark." + mark in metadata or (version is not None and version < since)


def to_gregorian(column: Column) -> Column:
    """The dates that the writer was given. Raises `InputError` for other values that are so old.

    The shift of a timestamp also depends on the history of the writer's time zone.
    """
    kind = column.type
    if pa.types.is_nested(kind):
        if column.backend.name == "gpu":
            note("pyarrow checked the calendar of nested dates on the host.")
        too_old = any(map(_precedes_reform, _leaves(column.to_arrow().combine_chunks())))
    elif pa.types.is_timestamp(kind):
        ticks = parsing_kernels(column.backend).reinterpret(column, pa.int64())
        too_old = (ticks.min_max()[0] or 0) < _REFORM * _TICKS_A_DAY[kind.unit]
    else:
        days = parsing_kernels(column.backend).reinterpret(column, pa.int32())
        earliest = days.min_max()[0] or 0
        if _FIRST_DAY <= earliest < _REFORM:
            return parsing_kernels(column.backend).reinterpret(_rebased(days), kind)
        too_old = earliest < _FIRST_DAY
    if too_old:
        raise InputError(
            "has values before 1582 in Spark's legacy Julian calendar, which would be read some "
            "days off. Write it again with Spark's rebase modes set to CORRECTED."
        )
    return column


def _rebased(days: Column) -> Column:
    """The Julian calendar starts two days ahead, and loses one with each leap day of its own."""
    shift = days.backend.full(2, len(days), pa.int32())
    for passed, year in enumerate(_JULIAN_LEAP_CENTURIES):
        first_of_march = (dt.date(year, 3, 1) - _EPOCH).days + passed - 1
        shift = shift.arithmetic("-", days.compare(">=", first_of_march).cast(pa.int32()))
    return days.arithmetic("+", shift).where(days.compare("<", _REFORM), days)


def _leaves(values: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from _leaves(child)
    elif pa.types.is_nested(values.type):
        yield from _leaves(values.values)
    else:
        yield values


def _precedes_reform(values: pa.Array) -> bool:
    if pa.types.is_timestamp(values.type):
        earliest = pc.min(values.view(pa.int64())).as_py() or 0
        return bool(earliest < _REFORM * _TICKS_A_DAY[values.type.unit])
    is_date = pa.types.is_date32(values.type)
    return bool(is_date and (pc.min(values.view(pa.int32())).as_py() or 0) < _REFORM)

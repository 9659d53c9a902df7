"""Arithmetic on row positions and keys, written once for both backends."""

import math
from collections.abc import Sequence

import pyarrow as pa

from spillflow.backend.base import Aggregation, Backend
from spillflow.backend.column import Column
from spillflow.backend.frame import Frame
from spillflow.core.errors import InputError
from spillflow.core.types import integer_range

POSITION = pa.int32()


def positions(backend: Backend, rows: int, start: int = 0) -> Column:
    """Consecutive int32 positions."""
    return backend.arange(start, rows).cast_unchecked(POSITION)


def run_offsets(lengths: Column) -> Column:
    """Where each run begins, when runs of these lengths lie end to end."""
    return lengths.cumulative_sum().arithmetic("-", lengths)


def repeat_rows(counts: Column) -> tuple[Column, Column]:
    """Each row `count` times: the row's position, and which of its copies this is, from 0."""
    if (total := counts.sum()) > integer_range(POSITION)[1]:
        raise InputError(
            f"One partition would grow to {total:,} rows, which is more than a partition holds. "
            "Lower `part_size`, or check the step for keys that repeat."
        )
    owners = counts.backend.numbers.repeat(counts)
    place = positions(counts.backend, len(owners))
    return owners, place.arithmetic("-", run_offsets(counts).take(owners))


def count_each_position(ascending: Column, rows: int) -> Column:
    """How often each of the positions below `rows` occurs among these, which are sorted."""
    backend = ascending.backend
    if not len(ascending):
        return backend.full(0, rows, POSITION)
    ends = backend.numbers.count_up_to(ascending, positions(backend, rows + 1, -1))
    return ends.slice(1, rows + 1).arithmetic("-", ends.slice(0, rows))


def shifted(column: Column, by: int) -> Column:
    """The value `by` rows earlier, or later if negative; null past either end."""
    source = positions(column.backend, len(column), -by)
    return column.take(source.where(source.compare("<", len(column))))


def null_safe_equal(left: Column, right: Column) -> Column:
    """Whether the values are equal or both null."""
    return left.compare("==", right).fill_null(left.is_null() & right.is_null())


def run_starts(keys: Sequence[Column]) -> Column:
    """True at the first row, and at each row whose keys differ from those of the row before."""
    begins = positions(keys[0].backend, len(keys[0])).compare("==", 0)
    for key in keys:
        begins = begins | ~null_safe_equal(key, shifted(key, 1))
    return begins


def run_numbers(begins: Column) -> Column:
    """The number of each row's run, from 0, given `run_starts`."""
    return begins.cast(POSITION).cumulative_sum().arithmetic("-", 1)


def exact_keys(column: Column) -> list[Column]:
    """A column as keys that match and sort as SQL's do: NaN equals NaN, and is not null."""
    if pa.types.is_null(column.type):
        return [column.cast(pa.int8())]
    if not pa.types.is_floating(column.type):
        return [column]
    is_nan = column.compare("!=", column)
    return [is_nan, column.arithmetic("+", 0.0).where((~is_nan).fill_null(True), 0.0)]


def distinct_keys(keys: Frame) -> Frame:
    """Each combination once, in no set order. The columns must be in `exact_keys` form."""
    size = "_" + max(keys.names, key=len)
    return keys.backend.aggregate(keys, {size: (keys[keys.names[0]], "size")}).select(keys.names)


def distinct_rows(frame: Frame, names: Sequence[str], keep: str = "first") -> Frame:
    """The first or last of the rows that are equal in those columns, in order."""
    backend = frame.backend
    keys = (key for name in names for key in exact_keys(frame[name]))
    request: tuple[Column, Aggregation] = (
        positions(backend, frame.rows),
        "min" if keep == "first" else "max",
    )
    numbered = Frame(backend, {str(i): key for i, key in enumerate(keys)})
    kept = backend.aggregate(numbered, {"kept": request})["kept"]
    return frame if len(kept) == frame.rows else frame.take(kept.take(backend.sort_order([kept])))


def from_exact_keys(keys: Sequence[Column], kind: pa.DataType) -> Column:
    """The inverse of `exact_keys`."""
    if pa.types.is_null(kind):
        return keys[0].backend.full(None, len(keys[0]), kind)
    return keys[0] if len(keys) == 1 else keys[1].where((~keys[0]).fill_null(True), math.nan)

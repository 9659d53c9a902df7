"""A column of lists as one run of elements, on which list functions do their work."""

import functools
from collections.abc import Sequence

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.base import Aggregation
from spillflow.backend.rows import POSITION, positions, repeat_rows, run_numbers, run_offsets

_INT = pa.int64()


class Lists:
    """A null list counts as empty here, and stays null in the lists that are made."""

    def __init__(self, column: Column) -> None:
        self.column, self.backend = column, column.backend
        self.sizes = column.lengths().fill_null(0)
        self.elements = column.elements()

    @functools.cached_property
    def starts(self) -> Column:
        """The position of each list's first element."""
        return run_offsets(self.sizes)

    @functools.cached_property
    def owners(self) -> Column:
        """The row of each element."""
        return self.backend.numbers.repeat(self.sizes)

    @functools.cached_property
    def places(self) -> Column:
        """Each element's place in its list, from 0."""
        index = positions(self.backend, len(self.elements))
        return index.arithmetic("-", self.starts.take(self.owners))

    def count(self, mask: Column) -> Column:
        """In how many of each list's elements `mask` is true."""
        ones = [self.backend.full(0, 1, POSITION), mask.fill_null(False).cast(POSITION)]
        before = self.backend.concat_columns(ones).cumulative_sum()
        stops = self.starts.arithmetic("+", self.sizes)
        return before.take(stops).arithmetic("-", before.take(self.starts))

    def only(self, mask: Column) -> Column:
        """The lists with just the elements for which `mask` is true."""
        sizes = self.count(mask).with_nulls_of(self.column)
        return self.backend.lists(sizes, self.elements.filter(mask))

    def first(self, values: Column, mask: Column) -> Column:
        """Of a value for each element, each list's first for which `mask` is true, or null."""
        counts = self.count(mask)
        return values.filter(mask).take(run_offsets(counts).where(counts.compare(">", 0)))

    def aggregate(self, values: Column, how: Aggregation) -> Column:
        """`Backend.aggregate` of a value for each element; null for a list without any."""
        found = self.backend.aggregate(
            Frame(self.backend, {"row": self.owners}), {"v": (values, how)}
        )
        filled = self.sizes.compare(">", 0)
        in_order = found["v"].take(self.backend.sort_order([found["row"]]))
        return in_order.take(run_numbers(filled).where(filled))

    def element(self, number: Column) -> Column:
        """Counts from 1, or from the end if negative; null if there is no such element."""
        sizes = self.sizes.cast(_INT)
        from_end = number.compare("<", 0)
        place = number.arithmetic("+", sizes).where(from_end, number.arithmetic("-", 1))
        inside = place.compare(">=", 0) & place.compare("<", sizes)
        found = self.starts.cast(_INT).arithmetic("+", place).where(inside)
        return self.elements.take(found.cast_unchecked(POSITION))

    def between(self, start: Column, stop: Column) -> Column:
        """The elements from `start` up to `stop`, for int32 places within each list, or null."""
        sizes = stop.arithmetic("-", start).clip(0, None).with_nulls_of(self.column)
        owners, steps = repeat_rows(sizes.fill_null(0))
        chosen = self.starts.arithmetic("+", start).take(owners).arithmetic("+", steps)
        return self.backend.lists(sizes, self.elements.take(chosen))


def listed(columns: Sequence[Column]) -> Column:
    """A list of each row's values, from columns of one type."""
    backend, rows, width = columns[0].backend, len(columns[0]), len(columns)
    sizes = backend.full(width, rows, POSITION)
    owners, places = repeat_rows(sizes)
    order = places.arithmetic("*", rows).arithmetic("+", owners)
    return backend.lists(sizes, backend.concat_columns(columns).take(order))


def joined(columns: Sequence[Column]) -> Column:
    """Each row's lists end to end, from columns of one type. A null list adds nothing."""
    backend, parts = columns[0].backend, list(map(Lists, columns))
    sizes = functools.reduce(lambda a, b: a.arithmetic("+", b), (part.sizes for part in parts))
    order = backend.sort_order([backend.concat_columns([part.owners for part in parts])])
    elements = backend.concat_columns([part.elements for part in parts])
    return backend.lists(sizes, elements.take(order))

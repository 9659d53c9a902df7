"""Times of day, which are worked on as timestamps of 1 January 1970."""

import pyarrow as pa

from spillflow.backend import Column
from spillflow.expr import layouts
from spillflow.expr.calendar import floor_mod, from_ticks, rescale, ticks_per_day, to_ticks

_DAY = "1970-01-01 "


def as_timestamps(times: Column) -> Column:
    """Those times on that day."""
    return from_ticks(to_ticks(times), pa.timestamp(times.type.unit))


def from_timestamps(stamps: Column, to: pa.DataType) -> Column:
    """The time of day of each, in UTC if it has a zone."""
    of_day = floor_mod(to_ticks(stamps), ticks_per_day(stamps.type))
    spans = rescale(from_ticks(of_day, pa.duration(stamps.type.unit)), pa.duration(to.unit))
    return from_ticks(to_ticks(spans), to)


def from_text(text: Column, to: pa.DataType) -> Column:
    """From `10:30` or `10:30:15.5`, or from a whole timestamp. Null for other text."""
    kind, day = pa.timestamp(to.unit), text.backend.full(_DAY, len(text), pa.string())
    stamps = layouts.from_iso(text.backend.text.concat([day, text]), kind)
    if stamps.null_count > text.null_count:
        stamps = stamps.fill_null(layouts.from_iso(text, kind))
    return from_timestamps(stamps, to).where(text.compare("!=", ""))


def to_text(times: Column) -> Column:
    """As `10:30:15.5`."""
    return times.backend.text.replace(layouts.to_iso(as_timestamps(times)), _DAY, "")

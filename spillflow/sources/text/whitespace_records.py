"""Finding the records and fields in a block of an edge list."""

import pyarrow as pa

from spillflow.backend import Backend, Column
from spillflow.sources.text.content import Content
from spillflow.sources.text.records import Punctuation, Records

_TAB, _SPACE = 9, 32


class WhitespaceRecords(Records):
    """Records without quotes, of which a comment has no fields.

    Where the delimiter is a space, any run of spaces and tabs is one, and a line may start and
    end with such a run.
    """

    def __init__(self, backend: Backend, data: Content, punctuation: Punctuation) -> None:
        self._blanks = punctuation.delimiter == " "
        super().__init__(backend, data, punctuation)
        if self._blanks:
            self._drop_empty_fields(backend)
        first_bytes = self.bytes.take(self._field_starts.take(self._if_any(self.first_fields)))
        signs = pa.array(list(punctuation.comments.encode()), pa.uint8())
        self.widths = self.widths.where(~first_bytes.is_in(signs), 0)

    def _if_any(self, values: Column) -> Column:
        return values.where(self.widths.compare(">", 0))

    def _drop_empty_fields(self, backend: Backend) -> None:
        bounds = [self._field_starts, self._field_stops]
        filled = bounds[0].compare("<", bounds[1])
        counts = [backend.full(0, 1, pa.int32()), filled.cast(pa.int32())]
        before = backend.concat_columns(counts).cumulative_sum()
        stops = before.take(self.first_fields.arithmetic("+", self.widths))
        self.first_fields = before.take(self.first_fields)
        self.widths = stops.arithmetic("-", self.first_fields)
        self._field_starts, self._field_stops = backend.filter(bounds, filled)

    @property
    def _separator_bytes(self) -> bytes:
        return super()._separator_bytes + bytes([_TAB] * self._blanks)

    def _separators(self, view: Column) -> tuple[Column, Column, Column]:
        marks, values, following = super()._separators(view)
        if self._blanks:
            values = values.where(values.compare("!=", _TAB), _SPACE)
        return marks, values, following

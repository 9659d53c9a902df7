"""One partition as checks see it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.summary import ColumnSummary
from spillflow.engine.state import State

_T = TypeVar("_T")


class PartitionView:
    """Some rows of partition `index`, in which NaN is null. What checks share is computed once.

    The columns in `summary_columns` are summarized together, when the first is needed. `persisted`
    has the answers that earlier passes left on the workers.
    """

    def __init__(
        self,
        frame: Frame,
        index: int = 0,
        summary_columns: Iterable[str] = (),
        persisted: Mapping[str, State] | None = None,
    ) -> None:
        self.frame, self.index, self.persisted = frame, index, persisted or {}
        self.backend, self.rows = frame.backend, frame.rows
        self._summarized = list(summary_columns)
        self._summaries: dict[str, ColumnSummary] = {}
        self._shared: dict[Hashable, Any] = {}

    def __getitem__(self, name: str) -> Column:
        return self.shared(("column", name), self.frame[name].nan_to_null)

    def shared(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """`make()`, called once for each key."""
        if key not in self._shared:
            self._shared[key] = make()
        made: _T = self._shared[key]
        return made

    def summary(self, name: str) -> ColumnSummary:
        """The column's summary."""
        if name not in self._summaries:
            names = list(dict.fromkeys([name, *self._summarized]))
            found = self.backend.summarize([self.frame[each] for each in names])
            self._summaries.update(zip(names, found, strict=True))
            self._summarized = []
        return self._summaries[name]

    def missing(self, name: str) -> int:
        """How many of the column's values are null or NaN."""
        if pa.types.is_floating(self.frame[name].type):
            return self.rows - self.summary(name).size
        return self.frame[name].null_count

    def present(self, name: str) -> Column:
        """The column without its missing values."""
        column = self[name]
        return column.filter(column.is_valid()) if column.null_count else column

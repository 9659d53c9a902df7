"""Named columns of equal length."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import pyarrow as pa

from spillflow.backend.column import Column

if TYPE_CHECKING:
    from spillflow.backend.base import Backend


class FrameContainer(ABC):
    """A task's result that holds frames, so that a worker can weigh it and spill it."""

    @abstractmethod
    def frames(self) -> Iterable[Frame]:
        """Every frame inside."""

    def __sizeof__(self) -> int:
        return sum(column.nbytes for frame in self.frames() for column in frame.columns.values())


class Frame(FrameContainer):
    """An immutable table on one backend. It keeps its row count even with no columns."""

    def __init__(
        self, backend: Backend, columns: Mapping[str, Column], rows: int | None = None
    ) -> None:
        self.backend = backend
        self.columns = dict(columns)
        self.rows = len(next(iter(columns.values()))) if rows is None else rows

    def frames(self) -> Iterable[Frame]:
        return (self,)

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    @property
    def names(self) -> list[str]:
        """The column names, in order."""
        return list(self.columns)

    @property
    def schema(self) -> pa.Schema:
        """The names and types."""
        return pa.schema([(name, column.type) for name, column in self.columns.items()])

    def select(self, names: Iterable[str]) -> Frame:
        """Those columns, in that order."""
        return Frame(self.backend, {name: self.columns[name] for name in names}, self.rows)

    def assign(self, columns: Mapping[str, Column]) -> Frame:
        """Replaces the columns that exist, in place, and appends the others."""
        return Frame(self.backend, {**self.columns, **columns}, self.rows)

    def take(self, positions: Column, in_bounds: bool = False) -> Frame:
        """The rows at `positions`. A null or negative position gives a row of nulls.

        `in_bounds` promises that there is none such, which saves a GPU the wait for a check.
        """
        taken = self.backend.take(list(self.columns.values()), positions, in_bounds)
        return Frame(self.backend, dict(zip(self.columns, taken, strict=True)), len(positions))

    def filter(self, mask: Column) -> Frame:
        """The rows where `mask` is true."""
        if not self.columns:
            return Frame(self.backend, {}, mask.sum())
        kept = self.backend.filter(list(self.columns.values()), mask)
        return Frame(self.backend, dict(zip(self.columns, kept, strict=True)))

    def slice(self, start: int, stop: int) -> Frame:
        """The rows from `start` up to `stop`, or up to the end."""
        if start == 0 and stop >= self.rows:
            return self
        columns = {name: column.slice(start, stop) for name, column in self.columns.items()}
        return Frame(self.backend, columns, max(0, min(stop, self.rows) - start))

    def to_arrow(self) -> pa.Table:
        """The rows on the host."""
        return pa.table({name: column.to_arrow() for name, column in self.columns.items()})

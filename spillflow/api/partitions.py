"""Sources that give another's rows in other partitions, or from memory."""

from collections.abc import Sequence
from functools import partial

from spillflow.api.state import place_of
from spillflow.backend import Column, Frame
from spillflow.backend.rows import exact_keys
from spillflow.core.hashing import digest
from spillflow.engine import Executor, Table
from spillflow.engine.derived import persist, unchanged
from spillflow.engine.ordering import hash_partition
from spillflow.engine.shuffle import in_equal_parts
from spillflow.sources import OpenedSource, Predicate, Source


class _Rearranged(Source):
    def __init__(self, rows: Source) -> None:
        self._rows = rows
        self.schema, self.provisional = rows.schema, rows.provisional
        self.rows, self.decoded_bytes = rows.rows, rows.decoded_bytes

    def describe(self) -> str:
        return self._rows.describe()

    def fingerprint(self) -> str:
        return self._rows.fingerprint()


class ByKeys(_Rearranged):
    """Up to `count` partitions, each with all rows of its keys."""

    def __init__(self, rows: Source, keys: Sequence[str], count: int) -> None:
        super().__init__(rows)
        self._keys, self._count = keys, count

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        opened = self._rows.open(executor, columns and [*dict.fromkeys([*columns, *self._keys])])
        table = opened.table
        if len(table.parts) > 1 or self._count > 1:
            keys = partial(_keys, self._keys)
            frames = hash_partition(executor, table, table.schema.names, keys, self._count)
            table = persist(executor, table.schema, frames, "Shuffling")
        return OpenedSource(table, (), opened.source_schema)

    def fingerprint(self) -> str:
        own = self._rows.fingerprint()
        return own if self._count == 1 else digest(own, self._keys, self._count)


def _keys(names: Sequence[str], frame: Frame) -> list[Column]:
    return [key for name in names for key in exact_keys(frame[name].nan_to_null())]


class InEqualParts(_Rearranged):
    """The same rows, in order, in `count` partitions."""

    def __init__(self, rows: Source, count: int) -> None:
        super().__init__(rows)
        self._count = count

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        opened = self._rows.open(executor, columns)
        table = in_equal_parts(opened.table, executor, self._count)
        return OpenedSource(table, (), opened.source_schema)


class Persisted(_Rearranged):
    """Rows that one executor's workers hold. Any other executor reads them anew."""

    def __init__(self, rows: Source, executor: Executor) -> None:
        super().__init__(rows)
        table, self._place = rows.open(executor).table, place_of(executor)
        frames = table.map(executor, "read", unchanged, table.schema.names)
        self._held: Table = persist(executor, table.schema, frames, "Reading")
        self.schema, self.rows, self.provisional = table.schema, self._held.rows, False

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        if place_of(executor) != self._place:
            return self._rows.open(executor, columns)
        return OpenedSource(self._held, (), self.schema)

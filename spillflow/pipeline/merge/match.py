"""Bringing each key's new rows, published rows and deletions together on one worker."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.engine import ROW, Executor, Table, Task
from spillflow.engine.derived import gather, persist, unchanged
from spillflow.engine.exchange import TARGET, exchange, hash_targets
from spillflow.engine.ordering import hash_partition
from spillflow.engine.state import Tables
from spillflow.sinks.keys import DELETES, MergeKeys
from spillflow.sources import Predicate
from spillflow.sources.types import fixed_width

_KEYS = "keys"


class Changes:
    """A run's rows, which the workers hold."""

    def __init__(self, keys: MergeKeys, rows: Table, executor: Executor) -> None:
        self._keys, self._executor = keys, executor
        schema = rows.schema.append(pa.field(DELETES, pa.bool_()))
        marked = rows.map(executor, "mark", keys.marked, rows.schema.names)
        self.table = persist(executor, schema, marked, "Computing")

    @property
    def has_few_keys(self) -> bool:
        """Whether every worker can hold them all, and so move only published rows that match."""
        widths = [fixed_width(self.table.schema.field(name).type) for name in self._keys.keys]
        size = self.table.rows * sum(filter(None, widths)) if all(widths) else self.table.nbytes
        return size <= self._executor.part_size

    def key_ranges(self) -> list[Predicate]:
        """What every changed key meets, by which published files and row groups are skipped."""
        fields = map(self.table.schema.field, self._keys.keys)
        names = [f.name for f in fields if pa.types.is_integer(f.type) or f.type in _RANGED]
        if not names or not self.table.rows:
            return []
        found = self._executor.compute(self.table.map(self._executor, "range", _ends, names), "")
        predicates = []
        for name, ends in zip(names, zip(*found, strict=True), strict=True):
            lowest, highest = zip(*ends, strict=True)
            predicates += [Predicate(name, ">=", min(lowest)), Predicate(name, "<=", max(highest))]
        return predicates

    def bucket_count(self, *others: Table | None) -> int:
        """How many parts these rows and those must be cut into, for each to fit a partition."""
        size = self.table.nbytes + sum(each.nbytes for each in others if each is not None)
        return max(1, math.ceil(size / self._executor.part_size))

    def in_buckets(self, count: int) -> list[Task]:
        """Frames in which each key's rows lie together, in input order, with `ORIGIN`."""
        names = self.table.schema.names
        return hash_partition(self._executor, self.table, names, self._keys.key_columns, count)

    def beside(self, other: Table, numbered: bool, count: int) -> list[Task]:
        """Another table's rows in the same buckets.

        Of `numbered` rows, which come with `ROW`, those of other keys may be left out.
        """
        executor, index = self._executor, []
        if numbered and self.has_few_keys:
            every = gather(executor, self.table, self._keys.keys)
            index = executor.persist([executor.task("keys", _index, every)], "")
        names = [*other.schema.names, *[ROW] * numbered]
        routed = other.map(executor, "match", partial(_route, self._keys, count), names, *index)
        return exchange(executor, routed, count, unchanged)


_RANGED = (pa.string(), pa.date32())


def _ends(frame: Frame) -> list[tuple[Any, Any]]:
    return [column.min_max() for column in frame.columns.values()]


def _index(backend: Backend, keys: Frame) -> Tables:
    counted = backend.aggregate(keys, {DELETES: (keys[keys.names[0]], "size")})
    return Tables({_KEYS: counted.select(keys.names)})


def _route(keys: MergeKeys, count: int, frame: Frame, *index: Tables) -> Frame:
    for changed in index:
        lookup = changed.derived(_KEYS, partial(_lookup, keys.keys, changed))
        frame = frame.filter(lookup.find(keys.key_columns(frame)).compare(">=", 0))
    return frame.assign({TARGET: hash_targets(keys.key_columns(frame), count)})


def _lookup(names: Sequence[str], index: Tables) -> Any:
    distinct = index[_KEYS]
    return distinct.backend.lookup([distinct[name] for name in names])

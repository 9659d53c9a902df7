"""Bringing each window's rows together, and their results back to where the rows lie.

Only keys, arguments and row numbers move. Where all partitions of a window are small, rows go to
the hash of their keys. Otherwise they are sorted into slices, which exchange digests.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame, get_backend
from spillflow.backend.rows import POSITION, exact_keys, positions
from spillflow.engine import ROW, Executor, Table
from spillflow.engine.derived import MappedTable
from spillflow.engine.exchange import TARGET, exchange, hash_targets
from spillflow.engine.ordering import range_partition
from spillflow.engine.tasks import Task
from spillflow.expr import Expression
from spillflow.ops.window.calls import Call
from spillflow.ops.window.functions import Function
from spillflow.ops.window.rows import Ordering
from spillflow.ops.window.sweep import AHEAD, BACK, Sweep

_SAMPLES_OF_A_SLICE = 128
_NUMBER = "partition"


@dataclass(frozen=True)
class Partitioning:
    """Calls that share a PARTITION BY, by the names of their results."""

    calls: Mapping[str, Call]

    @property
    def keys(self) -> tuple[str, ...]:
        """The inputs that PARTITION BY lists."""
        return next(iter(self.calls.values())).ordering.partition

    @property
    def expressions(self) -> dict[str, Expression]:
        """The row-wise inputs of all calls."""
        return {name: each for call in self.calls.values() for name, each in call.inputs.items()}

    def reads(self, available: Sequence[str]) -> list[str]:
        """The table's columns from which the inputs are computed."""
        found = (name for each in self.expressions.values() for name in each.columns(available))
        return list(dict.fromkeys(found))

    def by_order(self) -> dict[Ordering, "Partitioning"]:
        """The calls that share each sort. One that needs no order joins any other."""
        needed = (call.ordering for call in self.calls.values() if not call.any_order)
        spare = next(needed, Ordering(self.keys, ()))
        groups: dict[Ordering, dict[str, Call]] = {}
        for name, call in self.calls.items():
            groups.setdefault(spare if call.any_order else call.ordering, {})[name] = call
        return {ordering: Partitioning(calls) for ordering, calls in groups.items()}

    @property
    def functions(self) -> dict[str, Function]:
        """What computes each result."""
        return {name: call.function for name, call in self.calls.items()}

    def inputs(self, frame: Frame) -> Frame:
        """The inputs for some of the table's rows."""
        columns = {name: each.evaluate(frame) for name, each in self.expressions.items()}
        return Frame(frame.backend, columns, frame.rows)

    def results(self, inputs: Frame) -> Frame:
        """The results for rows that make up whole partitions, in the order of those rows."""
        results = Frame(inputs.backend, {}, inputs.rows)
        keys = self.keys
        if len(keys) > 1 or (keys and not pa.types.is_integer(inputs[keys[0]].type)):
            # Partitions may lie in any order here, and one number sorts faster than their keys.
            inputs, keys = inputs.assign({_NUMBER: _numbered(_key_parts(self, inputs))}), (_NUMBER,)
        for original, group in self.by_order().items():
            ordering = Ordering(keys, original.order)
            sweep = Sweep(ordering, group.functions)
            own = inputs.select([*keys, *(n for call in group.calls.values() for n in call.values)])
            if ordering.keys:
                order = ordering.sort_order(own)
                found = sweep.of_all(own.take(order)).take(inputs.backend.numbers.inverse(order))
            else:
                found = sweep.of_all(own)
            results = results.assign(found.columns)
        return results


def distribute(
    executor: Executor, table: Table, calls: Partitioning, count: int
) -> list[list[Task]]:
    """Lists of a task for each of the table's partitions, which together give its results.

    The table's rows are numbered without gaps. `count` is how many slices share the work.
    """
    reads = [*calls.reads(table.schema.names), ROW]
    if calls.keys and not _has_large_partition(executor, table, calls, count):
        routed = table.map(executor, "route", partial(_to_hash, calls, count), reads)
        found = exchange(executor, routed, count, partial(_of_whole_partitions, calls))
        return [_sent_home(executor, table, found, list(calls.calls))]
    return [
        _in_slices(executor, table, group, ordering, count)
        for ordering, group in calls.by_order().items()
    ]


def _key_parts(calls: Partitioning, inputs: Frame) -> list[Column]:
    return [part for name in calls.keys for part in exact_keys(inputs[name])]


def _numbered(keys: Sequence[Column]) -> Column:
    """A number that is the same for rows with equal keys, and for no others."""
    backend = keys[0].backend
    named = Frame(backend, {str(i): key for i, key in enumerate(keys)})
    if not named.rows:
        return positions(backend, 0)
    distinct = backend.aggregate(named, {"rows": (keys[0], "size")})
    return backend.lookup([distinct[name] for name in named.names]).find(keys)


def _has_large_partition(executor: Executor, table: Table, calls: Partitioning, count: int) -> bool:
    """Whether, by a sample, one partition of the window would fill half a slice."""
    step = max(1, table.rows // (count * _SAMPLES_OF_A_SLICE))
    reads = [*calls.reads(table.schema.names), ROW]
    samples = table.map(executor, "sample", partial(_sample, calls, step), reads)
    (most,) = executor.compute([executor.task("skew", _commonest, *samples)], "Sampling keys")
    return bool(2 * most * step * count > table.rows)


def _sample(calls: Partitioning, step: int, frame: Frame) -> Frame:
    spaced = positions(frame.backend, -(-frame.rows // step)).arithmetic("*", step)
    hashes = frame.backend.hash_rows(_key_parts(calls, calls.inputs(frame.take(spaced))))
    return Frame(frame.backend, {"hash": hashes})


def _commonest(backend: Backend, *samples: Frame) -> int:
    rows = backend.concat(samples)
    return backend.aggregate(rows, {"rows": (rows["hash"], "size")})["rows"].min_max()[1] or 0


def _to_hash(calls: Partitioning, count: int, frame: Frame) -> Frame:
    inputs = calls.inputs(frame)
    return inputs.assign({ROW: frame[ROW], TARGET: hash_targets(_key_parts(calls, inputs), count)})


def _of_whole_partitions(calls: Partitioning, inputs: Frame) -> Frame:
    return calls.results(inputs).assign({ROW: inputs[ROW]})


def _in_slices(
    executor: Executor, table: Table, calls: Partitioning, ordering: Ordering, count: int
) -> list[Task]:
    reads = calls.reads(table.schema.names)
    if not ordering.keys:
        slices = table.map(executor, "read", calls.inputs, reads)
    else:
        prepare = partial(_with_null_flags, calls, ordering)
        empty = get_backend("cpu").frame(table.schema.empty_table().select(reads))
        schema = prepare(empty).schema
        prepared = MappedTable(schema, table.parts, table, prepare, reads, schema.names)
        order: dict[str, bool] = {}
        for key in ordering.keys:
            if key.nulls_first:
                order.setdefault(f"has {key.name}", False)
            order.setdefault(key.name, key.descending)
        # With the row number as a last key, a value that most rows share still spreads out.
        columns, order = [*schema.names, ROW], {**order, ROW: False}
        slices = range_partition(
            executor, prepared, columns, order, count, partial(_sort, ordering)
        )
    for sweep in Sweep(ordering, calls.functions).rounds:
        slices = _swept(executor, sweep, slices)
    if not ordering.keys:
        return [executor.task("window", partial(_only, list(calls.calls)), each) for each in slices]
    return _sent_home(executor, table, slices, list(calls.calls))


def _with_null_flags(calls: Partitioning, ordering: Ordering, frame: Frame, *_: object) -> Frame:
    """The inputs, and keys that bring nulls to the front in a sort that leaves them last."""
    inputs = calls.inputs(frame)
    names = [key.name for key in ordering.order if key.nulls_first]
    inputs = inputs.assign({f"has {n}": inputs[n].is_valid().cast(pa.int8()) for n in names})
    return inputs.assign({ROW: frame[ROW]}) if ROW in frame.columns else inputs


def _sort(ordering: Ordering, frame: Frame) -> Frame:
    return frame.take(ordering.sort_order(frame))


def _swept(executor: Executor, sweep: Sweep, slices: Sequence[Task]) -> list[Task]:
    digests = [executor.task("digest", sweep.digest, each) for each in slices]

    def joined(side: int, earlier: Task, later: Task) -> Task:
        return executor.task("join-digests", partial(sweep.joined, side), earlier, later)

    nothing = executor.task("digest", sweep.no_rows, digests[0])
    before = itertools.accumulate(digests[:-1], partial(joined, BACK), initial=nothing)
    after = itertools.accumulate(
        digests[:0:-1], lambda later, earlier: joined(AHEAD, earlier, later), initial=nothing
    )
    around = zip(slices, before, reversed(list(after)), strict=True)
    return [executor.task("window", sweep.of_slice, *each) for each in around]


def _only(names: Sequence[str], _: Backend, frame: Frame) -> Frame:
    return frame.select(names)


def _sent_home(
    executor: Executor, table: Table, frames: Sequence[Task], names: Sequence[str]
) -> list[Task]:
    starts = [part.first_row for part in table.parts[1:]]
    routed = [executor.task("return", partial(_homeward, names, starts), each) for each in frames]
    return exchange(executor, routed, len(table.parts), partial(_in_row_order, names))


def _homeward(names: Sequence[str], starts: Sequence[int], backend: Backend, frame: Frame) -> Frame:
    homes = backend.numbers.count_up_to(backend.column(pa.array(starts, pa.int64())), frame[ROW])
    return frame.select([*names, ROW]).assign({TARGET: homes})


def _in_row_order(names: Sequence[str], frame: Frame) -> Frame:
    places = frame[ROW].arithmetic("-", frame[ROW].min_max()[0] or 0).cast_unchecked(POSITION)
    return frame.select(names).take(frame.backend.numbers.inverse(places))

"""Sorting a table that is larger than a partition, and regrouping it without losing its order."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import POSITION, exact_keys
from spillflow.engine.derived import persist, unchanged
from spillflow.engine.exchange import TARGET, exchange, hash_targets
from spillflow.engine.executor import Executor, Task
from spillflow.engine.table import Table

Order = Mapping[str, bool]
"""The columns to sort by, each with whether it descends."""

ORIGIN = "__spillflow_origin__"
"""Where a scattered row came from: its partition in the high half, its position in the low."""

_WEIGHT = "__spillflow_weight__"
_SAMPLES = 256


def sort_order(frame: Frame, order: Order) -> Column:
    """The positions that sort a frame. Stable; NaN is highest; nulls go last."""
    pairs = [(key, down) for name, down in order.items() for key in exact_keys(frame[name])]
    return frame.backend.sort_order([key for key, _ in pairs], [down for _, down in pairs])


def range_partition(
    executor: Executor,
    table: Table,
    columns: Sequence[str],
    order: Order,
    count: int,
    finish: Callable[[Frame], Frame],
) -> list[Task]:
    """Tasks that call `finish` on `count` consecutive ranges of `order`, of similar size.

    Rows with equal keys are in one range. Within a range, rows are still in the table's order.
    """
    if count == 1:
        return exchange(executor, table.map(executor, "read", unchanged, columns), 1, finish)
    samples = table.map(executor, "sample", sample, list(order))
    choose = executor.task("bounds", partial(choose_bounds, order, count), *samples)
    (bounds,) = executor.persist([choose], "Sampling keys", watch=samples)
    routed = table.map(executor, "route", partial(range_targets, order), columns, bounds)
    return exchange(executor, routed, count, finish)


def sample(frame: Frame) -> Frame:
    """Evenly spaced rows, each with the number of rows that it stands for."""
    size = min(frame.rows, _SAMPLES)
    spaced = frame.backend.arange(0, size).arithmetic("*", frame.rows).arithmetic("//", size or 1)
    weights = frame.backend.full(frame.rows / (size or 1), size, pa.float64())
    return frame.take(spaced.cast_unchecked(POSITION)).assign({_WEIGHT: weights})


def choose_bounds(order: Order, count: int, backend: Backend, *samples: Frame) -> Frame:
    """The keys that cut the sampled rows into `count` ranges of similar size."""
    rows = backend.concat(samples)
    if not rows.rows:
        return rows.select(order)
    rows = rows.take(sort_order(rows, order))
    share = rows[_WEIGHT].sum() / count
    marks = backend.arange(1, count - 1).cast(pa.float64()).arithmetic("*", share)
    chosen = backend.numbers.count_up_to(rows[_WEIGHT].cumulative_sum(), marks)
    return rows.select(order).take(chosen.clip(None, rows.rows - 1))


def range_targets(order: Order, frame: Frame, bounds: Frame) -> Frame:
    """A row's target is the number of bounds that sort before it, which a joint sort tells."""
    backend = frame.backend
    ranked = sort_order(backend.concat([bounds, frame.select(order)]), order)
    passed = ranked.compare("<", bounds.rows).cast(POSITION).cumulative_sum()
    targets = passed.take(backend.sort_order([ranked]))
    return frame.assign({TARGET: targets.slice(bounds.rows, len(targets))})


def hash_partition(
    executor: Executor,
    table: Table,
    columns: Sequence[str],
    keys: Callable[[Frame], Sequence[Column]],
    count: int,
) -> list[Task]:
    """Tasks for `count` frames, in which equal keys lie together. Rows gain `ORIGIN`."""
    routed = [
        table.task(executor, "route", part, partial(_mark, index, keys, count), columns)
        for index, part in enumerate(table.parts)
    ]
    return exchange(executor, routed, count, unchanged)


def _mark(index: int, keys: Callable[[Frame], Sequence[Column]], count: int, frame: Frame) -> Frame:
    origins = frame.backend.arange(index << 32, frame.rows)
    return frame.assign({ORIGIN: origins, TARGET: hash_targets(keys(frame), count)})


def restore_order(
    executor: Executor, frames: Sequence[Task], count: int, schema: pa.Schema, label: str
) -> Table:
    """Sends scattered rows back to the `count` partitions, and the order, that they came from."""
    routed = [executor.task("return", partial(_homeward, schema.names), each) for each in frames]
    return persist(executor, schema, exchange(executor, routed, count, _by_origin), label)


def _homeward(names: Sequence[str], _: Backend, frame: Frame) -> Frame:
    targets = frame[ORIGIN].arithmetic("//", 1 << 32).cast_unchecked(POSITION)
    return frame.select([*names, ORIGIN]).assign({TARGET: targets})


def _by_origin(frame: Frame) -> Frame:
    return frame.take(frame.backend.sort_order([frame[ORIGIN]]))

"""Sorting a table that is larger than a partition, and regrouping it without losing its order."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import POSITION, exact_keys
from spillflow.engine.derived import persist, unchanged
from spillflow.engine.exchange import TARGET, exchange, hash_targets
from spillflow.engine.executor import Executor
from spillflow.engine.table import Table
from spillflow.engine.tasks import Task

Order = Mapping[str, bool]
"""The columns to sort by, each with whether it descends."""

ORIGIN = "__spillflow_origin__"
"""Where a scattered row came from: its partition in the high half, its position in the low."""

_WEIGHT = "__spillflow_weight__"
_SAMPLES = 256


def sort_order(frame: Frame, order: Order) -> Column:
    """The positions that sort a frame. Stable; NaN is highest; nulls go last."""
    pairs = _sort_keys(frame, order)
    return frame.backend.sort_order([key for key, _ in pairs], [down for _, down in pairs])


def _sort_keys(frame: Frame, order: Order) -> list[tuple[Column, bool]]:
    return [(key, down) for name, down in order.items() for key in exact_keys(frame[name])]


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
    bounds = range_bounds(executor, table, order, count)
    routed = table.map(executor, "route", partial(range_targets, order), columns, bounds)
    return exchange(executor, routed, count, finish)


def range_bounds(executor: Executor, table: Table, order: Order, count: int) -> Task:
    """What `range_targets` needs to cut the table into `count` ranges, from a sample of it."""
    samples = table.map(executor, "sample", sample, list(order))
    choose = executor.task("bounds", partial(choose_bounds, order, count), *samples)
    return executor.start_on_use(choose)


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
    """A row's target is the number of bounds that do not sort after it."""
    keys, descending = zip(*_sort_keys(frame, order), strict=True)
    limits = [limit for limit, _ in _sort_keys(bounds, order)]
    return frame.assign({TARGET: frame.backend.upper_bound(limits, keys, descending)})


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
    return with_origins(frame, index).assign({TARGET: hash_targets(keys(frame), count)})


def with_origins(frame: Frame, index: int) -> Frame:
    """The partition of that number, with `ORIGIN`."""
    return frame.assign({ORIGIN: frame.backend.arange(index << 32, frame.rows)})


def origin_positions(origins: Column) -> Column:
    """Where in its partition each row was."""
    return origins.arithmetic("%", 1 << 32).cast_unchecked(POSITION)


def homeward(frame: Frame) -> Frame:
    """The rows, each addressed to the partition that it came from."""
    return frame.assign({TARGET: frame[ORIGIN].arithmetic("//", 1 << 32).cast_unchecked(POSITION)})


def restore_order(
    executor: Executor, frames: Sequence[Task], count: int, schema: pa.Schema, label: str
) -> Table:
    """Sends scattered rows back to the `count` partitions, and the order, that they came from."""
    routed = [executor.task("return", partial(_homeward, schema.names), each) for each in frames]
    return persist(executor, schema, exchange(executor, routed, count, _by_origin), label)


def _homeward(names: Sequence[str], _: Backend, frame: Frame) -> Frame:
    return homeward(frame.select([*names, ORIGIN]))


def _by_origin(frame: Frame) -> Frame:
    return frame.take(frame.backend.sort_order([frame[ORIGIN]]))

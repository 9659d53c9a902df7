"""Seeded randomness that depends on a row's identity, and so not on partitions or backend."""

import itertools
from functools import partial

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.rows import POSITION, run_numbers, run_starts
from spillflow.engine.derived import concat, persist, unchanged
from spillflow.engine.exchange import TARGET, exchange
from spillflow.engine.executor import Executor
from spillflow.engine.table import ROW, Table

_DRAW = "__spillflow_draw__"


def seeded_random(values: Column, seed: int, purpose: str) -> Column:
    """A uniform uint64 for each value. Each seed and purpose gives draws of its own."""
    salt = values.backend.full(f"{purpose} {seed}", 1, pa.string()).hash().to_list()[0]
    return values.hash().arithmetic("+", salt).hash()


def shuffle_rows(table: Table, executor: Executor, seed: int) -> Table:
    """All rows in an order that `seed` decides. It runs now, and the workers hold the result."""
    count, names = len(table.parts), table.schema.names
    deal = partial(_deal, names, seed, count)
    dealt = table.map(executor, "deal", deal, list(dict.fromkeys([*names, ROW])))
    return persist(executor, table.schema, exchange(executor, dealt, count, _by_draw), "Shuffling")


def _deal(names: list[str], seed: int, count: int, frame: Frame) -> Frame:
    draws = (
        seeded_random(frame[ROW], seed, "shuffle").arithmetic("+", _copy_numbers(frame[ROW])).hash()
    )
    targets = draws.arithmetic("//", (2**64 - 1) // count).clip(None, count - 1)
    return frame.select(names).assign({_DRAW: draws, TARGET: targets.cast_unchecked(POSITION)})


def _copy_numbers(rows: Column) -> Column | int:
    """Tells apart the neighbouring rows that a join or `explode` made of one source row."""
    begins = run_starts([rows])
    if begins.sum() == len(rows):
        return 0
    place = rows.backend.arange(0, len(rows))
    copies = place.arithmetic("-", place.filter(begins).take(run_numbers(begins)))
    return copies.cast_unchecked(pa.uint64())


def _by_draw(frame: Frame) -> Frame:
    order = frame.backend.sort_order([frame[_DRAW]])
    return frame.select(name for name in frame.names if name != _DRAW).take(order)


def in_equal_parts(table: Table, executor: Executor, count: int) -> Table:
    """The same rows in `count` partitions of equal length, or in fewer if there are too few."""
    names = table.schema.names
    held = persist(
        executor, table.schema, table.map(executor, "read", unchanged, names), "Computing"
    )
    edges = sorted({held.rows * i // count for i in range(count + 1)})
    merged = []
    for start, stop in itertools.pairwise(edges):
        pieces = [
            held.task(
                executor, "slice", p, partial(_rows, start - p.first_row, stop - p.first_row), names
            )
            for p in held.parts
            if start < p.first_row + p.rows and p.first_row < stop
        ]
        merged.append(executor.task("merge", concat, *pieces))
    return persist(executor, table.schema, merged, "Repartitioning") if merged else held


def _rows(start: int, stop: int, frame: Frame) -> Frame:
    return frame.slice(max(0, start), stop)

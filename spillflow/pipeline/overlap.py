"""Checking that a rebuild does not put rows together of which some should replace the others."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from spillflow.backend import Frame
from spillflow.core.errors import InputError
from spillflow.engine import ROW, Executor, Table
from spillflow.runtime import Execution


def require_separate_partitions(
    execution: Execution, row: int, partition_by: Sequence[str]
) -> None:
    """Raises if the source's rows from `row` on end in a partition that earlier ones do too."""
    halves = (execution.restricted(partial(_between, *span)) for span in ((0, row), (row, None)))
    before, after = (_partitions(half.output, partition_by, half.executor) for half in halves)
    for values in sorted(before & after, key=str):
        folder = "/".join(f"{n}={v}" for n, v in zip(partition_by, values, strict=True))
        raise InputError(
            f"The partition {folder} has rows from inputs of different runs, of which the later "
            "replace the earlier. --refit would keep both, so the output is unchanged. Publish "
            "new inputs without --refit."
        )


def _between(start: int, stop: int | None, table: Table) -> Table:
    """The rows with these numbers."""
    parts = [
        dataclasses.replace(part, row_filter=partial(_in_range, start, stop, part.row_filter))
        for part in table.parts
        if start < part.first_row + part.rows and (stop is None or part.first_row < stop)
    ]
    nothing = dataclasses.replace(table.parts[0], row_filter=partial(_in_range, 0, 0, None))
    return Table(table.schema, parts or [nothing])


def _in_range(
    start: int, stop: int | None, keep: Callable[[Frame], Frame] | None, frame: Frame
) -> Frame:
    frame = keep(frame) if keep else frame
    inside = frame[ROW].compare(">=", start)
    return frame.filter(inside if stop is None else inside & frame[ROW].compare("<", stop))


def _partitions(table: Table, names: Sequence[str], executor: Executor) -> set[tuple[Any, ...]]:
    tasks = table.map(executor, "partitions", _distinct, names)
    return set().union(*executor.compute(tasks, "Comparing partitions"))


def _distinct(frame: Frame) -> set[tuple[Any, ...]]:
    size = "_" + max(frame.names, key=len)
    groups = frame.backend.aggregate(frame, {size: (frame[frame.names[0]], "size")})
    return set(zip(*groups.select(frame.names).to_arrow().to_pydict().values(), strict=True))

"""Setting aside the rows that break an expectation."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.core.formats import SIDE_SUFFIX
from spillflow.engine import ROW, Partition, Table
from spillflow.engine.handover import WorkerPath, from_workers, to_workers
from spillflow.engine.state import State
from spillflow.quality.rows import RowCheck, any_of, expand_mask
from spillflow.quality.runner import CheckRunner, views
from spillflow.quality.view import PartitionView


@dataclass(frozen=True)
class RowProvenance:
    """Files, the number in the whole source of each one's first row, and the rows of all."""

    paths: Sequence[str]
    first_rows: Sequence[int]
    rows: int

    @classmethod
    def of(cls, paths: Sequence[str], file_rows: Sequence[int]) -> "RowProvenance":
        """From each file's row count."""
        *first_rows, rows = itertools.accumulate(file_rows, initial=0)
        return cls(paths, first_rows, rows)

    def covering(self, part: Partition) -> "RowProvenance":
        """Only the files that `part` has rows of."""
        ends = [part.first_row, part.first_row + max(0, part.rows - 1)]
        start, last = np.searchsorted(self.first_rows, ends, side="right") - 1
        return RowProvenance(
            self.paths[start : last + 1], self.first_rows[start : last + 1], self.rows
        )


@dataclass(frozen=True)
class FailedCheck:
    """A check that some row breaks. One that does not take rows out is only listed on them."""

    check: RowCheck
    label: str
    quarantines: bool


def quarantine(
    broken: Sequence[FailedCheck],
    check_runner: CheckRunner,
    origins: RowProvenance,
    folder: Path,
    numbers_folder: Path,
) -> int:
    """Writes the offending rows to `folder`, and their numbers for `drop_quarantined`.

    Gives the count.
    """
    for each in (folder, numbers_folder):
        each.mkdir(parents=True, exist_ok=True)
    table, executor, persisted = check_runner.table, check_runner.executor, check_runner.persisted
    columns, tasks = [*table.schema.names, ROW], []
    with from_workers(folder) as rows, from_workers(numbers_folder) as numbers:
        for i, part in enumerate(table.parts):
            target = rows / f"rows-{i:06}{SIDE_SUFFIX}"
            write = partial(_write, origins.covering(part), target, numbers)
            work = partial(_set_aside, broken, i, list(persisted), write)
            inputs = persisted.values()
            tasks.append(table.task(executor, "quarantine", part, work, columns, *inputs))
        return sum(executor.compute(tasks, "Quarantining"))


def drop_quarantined(table: Table, numbers_folder: Path) -> Table:
    """`table` less the quarantined rows, however it was partitioned when they were found."""
    there, files = to_workers(numbers_folder), numbers_folder.glob("*.npy")
    spans = {there / path.name: tuple(map(int, path.stem.split("-"))) for path in files}
    parts = []
    for part in table.parts:
        start, stop = part.first_row, part.first_row + part.rows
        paths = [path for path, (first, last) in spans.items() if first < stop and last >= start]
        parts.append(dataclasses.replace(part, row_filter=partial(_drop, paths)) if paths else part)
    return Table(table.schema, parts)


def _drop(paths: Sequence[WorkerPath], frame: Frame) -> Frame:
    numbers = []
    for path in paths:
        with path.open("rb") as file:
            numbers.append(np.load(file))
    return frame.filter(~frame[ROW].is_in(pa.array(np.concatenate(numbers))))


def _set_aside(
    broken: Sequence[FailedCheck],
    index: int,
    keys: Sequence[str],
    write: Callable[[Frame, Column], None],
    frame: Frame,
    *states: State,
) -> int:
    whole, masks = PartitionView(frame, index, persisted=dict(zip(keys, states, strict=True))), {}
    for i, view, chosen in views(whole, [each.check.scope for each in broken]):
        if (mask := broken[i].check.unexpected(view)) is not None:
            masks[i] = (mask if chosen is None else expand_mask(mask, chosen)).fill_null(False)
    reasons = [mask for i, mask in masks.items() if broken[i].quarantines]
    if not reasons or not (out := any_of(reasons)).sum():
        return 0
    order = sorted(masks)
    failed = frame.backend.filter([masks[i] for i in order], out)
    write(frame.filter(out), _label_lists([broken[i].label for i in order], failed))
    return len(failed[0])


def _write(
    origins: RowProvenance,
    target: WorkerPath,
    numbers_folder: WorkerPath,
    rows: Frame,
    failed: Column,
) -> None:
    backend = rows.backend
    numbers = rows[ROW].to_arrow().to_numpy()
    files = np.searchsorted(origins.first_rows, numbers, side="right") - 1
    added = {
        "_file": backend.column(pa.array(origins.paths)).take(backend.column(pa.array(files))),
        "_row": backend.column(pa.array(numbers - np.asarray(origins.first_rows)[files])),
        "_failed": failed,
    }
    rows = rows.select(name for name in rows.names if name != ROW)
    for name, column in added.items():
        while name in rows.columns:
            name = "_" + name
        rows = rows.assign({name: column})
    with target.open("wb") as sink:
        backend.write_parquet(rows, sink, "snappy")
    with (numbers_folder / f"{numbers[0]}-{numbers[-1]}.npy").open("wb") as sink:
        np.save(sink, numbers)


def _label_lists(labels: Sequence[str], masks: Sequence[Column]) -> Column:
    """For each row, the labels whose mask is true."""
    backend, size = masks[0].backend, len(masks[0])
    # Position `i * size + row` of the stacked masks stands for label `i` on that row.
    hits = backend.arange(0, size * len(masks)).filter(backend.concat_columns(masks))
    by_row = hits.take(backend.sort_order([hits.arithmetic("%", size)]))
    counts = (mask.cast(pa.int32()) for mask in masks)
    lengths = functools.reduce(lambda left, right: left.arithmetic("+", right), counts)
    return backend.lists(
        lengths, backend.column(pa.array(labels)).take(by_row.arithmetic("//", size))
    )

"""Setting aside the rows that break an expectation."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.engine import ROW, Executor, Part, Table, Task
from spillflow.engine.state import State
from spillflow.formats import SIDE_SUFFIX
from spillflow.quality.base import RowCheck


@dataclass(frozen=True)
class Origins:
    """Files, and the number in the whole source of each one's first row."""

    paths: Sequence[str]
    first_rows: Sequence[int]

    def covering(self, part: Part) -> "Origins":
        """Only the files that `part` has rows of."""
        ends = [part.first_row, part.first_row + max(0, part.rows - 1)]
        start, last = np.searchsorted(self.first_rows, ends, side="right") - 1
        return Origins(self.paths[start : last + 1], self.first_rows[start : last + 1])


@dataclass(frozen=True)
class Broken:
    """A check that some row breaks."""

    check: RowCheck
    label: str
    state: Task | None


def quarantine(
    broken: Sequence[Broken],
    table: Table,
    executor: Executor,
    origins: Origins,
    folder: Path,
    numbers_folder: Path,
) -> int:
    """Writes the offending rows to `folder`, and their numbers for `without`. Gives the count."""
    for each in (folder, numbers_folder):
        each.mkdir(parents=True, exist_ok=True)
    rules = [(each.check, each.label, each.state is not None) for each in broken]
    states = [each.state for each in broken if each.state is not None]
    tasks = []
    for i, part in enumerate(table.parts):
        target = folder / f"rows-{i:06}{SIDE_SUFFIX}"
        work = partial(_set_aside, rules, origins.covering(part), target, numbers_folder)
        columns = [*table.schema.names, ROW]
        tasks.append(table.task(executor, "quarantine", part, work, columns, *states))
    return sum(executor.compute(tasks, "Quarantining"))


def without(table: Table, numbers_folder: Path) -> Table:
    """`table` less the quarantined rows, however it was partitioned when they were found."""
    spans = {path: tuple(map(int, path.stem.split("-"))) for path in numbers_folder.glob("*.npy")}
    parts = []
    for part in table.parts:
        start, stop = part.first_row, part.first_row + part.rows
        paths = [path for path, (first, last) in spans.items() if first < stop and last >= start]
        parts.append(dataclasses.replace(part, keep=partial(_drop, paths)) if paths else part)
    return Table(table.schema, parts)


def _drop(paths: Sequence[Path], frame: Frame) -> Frame:
    numbers = pa.array(np.concatenate([np.load(path) for path in paths]))
    return frame.filter(~frame[ROW].is_in(numbers))


def _set_aside(
    rules: Sequence[tuple[RowCheck, str, bool]],
    origins: Origins,
    target: Path,
    numbers_folder: Path,
    frame: Frame,
    *states: State,
) -> int:
    backend, remaining = frame.backend, iter(states)
    labels, masks = [], []
    for check, label, surveyed in rules:
        mask = check.unexpected(check.values(frame), next(remaining) if surveyed else None)
        if mask is not None:
            labels.append(label)
            masks.append(mask.fill_null(False))
    if not masks:
        return 0
    any_broken = functools.reduce(lambda left, right: left | right, masks)
    rows = frame.filter(any_broken)
    if not rows.rows:
        return 0

    numbers = rows[ROW].to_arrow().to_numpy()
    files = np.searchsorted(origins.first_rows, numbers, side="right") - 1
    added = {
        "_file": backend.column(pa.array(origins.paths)).take(backend.column(pa.array(files))),
        "_row": backend.column(pa.array(numbers - np.asarray(origins.first_rows)[files])),
        "_failed": _label_lists(labels, backend.filter(masks, any_broken)),
    }
    rows = rows.select(name for name in rows.names if name != ROW)
    for name, column in added.items():
        while name in rows.columns:
            name = "_" + name
        rows = rows.assign({name: column})
    with open(target, "wb") as sink:
        backend.write_parquet(rows, sink, "snappy")
    np.save(numbers_folder / f"{numbers[0]}-{numbers[-1]}.npy", numbers)
    return rows.rows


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

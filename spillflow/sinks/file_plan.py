"""Choosing which rows of several partitions share a file, and which files share a task."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Grouping(NamedTuple):
    """One partition's rows by folder: each folder's values and row count, in the folders' order.

    `decoded` and `encoded` are the bytes of an average row.
    """

    folders: Sequence[tuple[tuple[Any, ...], int]]
    decoded: float
    encoded: float


class Run(NamedTuple):
    """Rows of partition `part`, counted in the order of its `Grouping`."""

    part: int
    start: int
    stop: int


class PlannedFile(NamedTuple):
    """File `number` of the folder with those `values`. `nbytes` is its decoded size."""

    values: tuple[Any, ...]
    number: int
    runs: list[Run]
    nbytes: float


def plan_files(
    groupings: Sequence[Grouping], file_size: int | None, most_decoded: int
) -> list[PlannedFile]:
    """Even files for each folder in turn. They take each partition's rows in order."""
    by_folder = defaultdict[tuple[Any, ...], list[Run]](list)
    for part, grouping in enumerate(groupings):
        start = 0
        for values, rows in grouping.folders:
            by_folder[values].append(Run(part, start, start := start + rows))

    def nbytes(runs: Sequence[Run], measure: str) -> float:
        return float(sum((r.stop - r.start) * getattr(groupings[r.part], measure) for r in runs))

    files = []
    for values in sorted(by_folder, key=lambda values: [(v is None, v) for v in values]):
        runs = by_folder[values]
        wanted = round(nbytes(runs, "encoded") / file_size) if file_size else 0
        count = max(1, wanted, math.ceil(nbytes(runs, "decoded") / most_decoded))
        weights = [each.encoded if wanted == count else each.decoded for each in groupings]
        for number, own in enumerate(_cut(runs, weights, count)):
            files.append(PlannedFile(values, number, own, nbytes(own, "decoded")))
    return files


def _cut(runs: Sequence[Run], weights: Sequence[float], count: int) -> Iterator[list[Run]]:
    """Up to `count` shares of equal weight, given that of a row of each partition."""
    share = sum((run.stop - run.start) * weights[run.part] for run in runs) / count
    pieces, before = [], 0.0
    for part, start, stop in runs:
        while start < stop:
            # A row belongs to the share in which its middle lies.
            index = min(count - 1, int((before + weights[part] / 2) / share)) if share else 0
            room = round(((index + 1) * share - before) / weights[part]) if share else 0
            rows = stop - start if index == count - 1 or not share else max(1, room)
            rows = min(rows, stop - start)
            pieces.append((index, Run(part, start, start + rows)))
            start, before = start + rows, before + rows * weights[part]
    for _, own in itertools.groupby(pieces, lambda piece: piece[0]):
        yield [run for _, run in own]


def in_tasks(
    files: Sequence[PlannedFile], most_decoded: int, threads: int
) -> Iterator[list[PlannedFile]]:
    """Runs of neighbouring files, of which each of so many threads gets equally many.

    Half of the work goes by bytes, and half by files.
    """
    total = sum(file.nbytes for file in files) or 1
    count = threads * math.ceil(total / most_decoded / threads)
    task, held, before, share = list[PlannedFile](), 0.0, 0.0, 0
    for file in files:
        work = count * (file.nbytes / total + 1 / len(files)) / 2
        own = int(before + work / 2)
        if task and (own > share or held + file.nbytes > most_decoded):
            yield task
            task, held = [], 0.0
        task.append(file)
        held, before, share = held + file.nbytes, before + work, own
    if task:
        yield task

"""The geometry of the report's charts, in percent of their width and height."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dask.utils import format_bytes

from spillflow.report import memory
from spillflow.report.memory import Samples

_PANELS = (
    (memory.GPU_RESERVED, memory.GPU_DATA, memory.PEER_SPILL),
    (memory.HOST, memory.HOST_DATA, memory.HOST_SPILL, memory.DISK_SPILL),
)


class Tick(NamedTuple):
    """A mark on an axis."""

    place: float
    label: str


class Line(NamedTuple):
    """A series, with its points in SVG's form."""

    name: str
    peak: str
    points: str


class Panel(NamedTuple):
    """Series that share a scale."""

    lines: Sequence[Line]
    ticks: Sequence[Tick]


def duration(seconds: float) -> str:
    """A span of time, for reading."""
    if seconds < 120:
        return f"{seconds:.3g} s" if seconds >= 1 else f"{round(seconds, 2):g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:.3g} h"


def _step(span: float, most: int) -> float:
    """A round distance between ticks, of which `span` then holds at most `most`."""
    power = 10.0 ** math.floor(math.log10(span / most))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * most >= span)


def time_ticks(seconds: float) -> list[Tick]:
    """The marks of an axis from 0 to `seconds`."""
    unit = 1 if seconds < 240 else 60 if seconds < 14400 else 3600
    step = max(0.01, _step(seconds / unit, 8) * unit)
    marks = (i * step for i in range(int(seconds / step) + 1))
    return [Tick(mark / seconds * 100, duration(mark)) for mark in marks]


def memory_panels(workers: Sequence[Samples], seconds: float) -> list[Panel]:
    """The GPUs' memory and then the hosts', each added up over the workers."""
    taken = [at for samples in workers[:1] for at, _ in samples if at <= seconds]
    times = np.union1d([0, seconds], taken)
    totals: dict[str, np.ndarray] = {}
    for samples in workers:
        for name in samples[0][1]:
            values = np.interp(times, [at for at, _ in samples], [s[name] for _, s in samples])
            totals[name] = totals.get(name, 0) + values
    panels = []
    for names in _PANELS:
        if series := {name: totals[name] for name in names if name in totals}:
            highest = max(1.0, *(float(values.max()) for values in series.values()))
            unit = 1024 ** int(math.log(highest, 1024))
            step = _step(highest / unit, 4) * unit
            count = math.ceil(highest / step)
            ticks = [Tick(i / count * 100, _size(i * step)) for i in range(count + 1)]
            lines = [
                Line(name, _size(values.max()), _points(times / seconds, values / (count * step)))
                for name, values in series.items()
            ]
            panels.append(Panel(lines, ticks))
    return panels


def _size(size: float) -> str:
    number, unit = format_bytes(int(size)).split()
    return f"{float(number):.4g} {unit}" if size else "0"


def _points(across: np.ndarray, up: np.ndarray) -> str:
    return " ".join(f"{x * 100:.2f},{100 - y * 100:.2f}" for x, y in zip(across, up, strict=True))

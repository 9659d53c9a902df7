"""A study's plot: throughput, speed-up and efficiency against the count, as one SVG file."""

import math
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from spillflow.scaling.study import Series, Study
from spillflow.scaling.table import describe_fit

_WIDTH, _HEIGHT = 260, 220
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MOST_LABELS = 12

_Measure = Callable[[Series, float, float], float]
"""What a panel shows of a series, given a count and its rate."""


def _speed_up(series: Series, _: float, rate: float) -> float:
    return rate / series.points[0].rate


def _efficiency(series: Series, count: float, rate: float) -> float:
    return 100 * _speed_up(series, count, rate) * series.points[0].count / count


def _ticks(highest: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= highest)
    return [i * step for i in range(math.ceil(highest / step) + 1)]


def _short(value: float) -> str:
    power = min(3, int(math.log10(max(1, value)) // 3))
    return f"{value / 1000**power:g}{('', ' k', ' M', ' G')[power]}"


def _panel(study: Study, title: str, measure: _Measure) -> dict[str, Any]:
    counts = sorted({trial.count for trial in study.trials})
    smooth = np.linspace(counts[0], counts[-1], 50).tolist()
    curves = []
    for series in study.series:
        first, fit = series.points[0], series.fit
        rates = {
            "measured": [(point.count, point.rate) for point in series.points],
            "linear": [(n, first.rate * n / first.count) for n in (counts[0], counts[-1])],
            "fitted": [(n, fit.rate(n)) for n in smooth] if fit else [],
        }
        curves.append({k: [(n, measure(series, n, r)) for n, r in v] for k, v in rates.items()})
    ticks = _ticks(max(value for each in curves for pairs in each.values() for _, value in pairs))

    def across(count: float) -> float:
        return round((count - counts[0] + 0.5) / (counts[-1] - counts[0] + 1) * _WIDTH, 1)

    def down(value: float) -> float:
        return round(_HEIGHT * (1 - value / ticks[-1]), 1)

    def placed(pairs: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
        return [(across(count), down(value)) for count, value in pairs]

    return {
        "title": title,
        "counts": [(across(n), n) for n in counts[:: math.ceil(len(counts) / _MOST_LABELS)]],
        "ticks": [(down(tick), _short(tick)) for tick in ticks],
        "curves": [{kind: placed(pairs) for kind, pairs in each.items()} for each in curves],
    }


def render_plot(study: Study) -> str:
    """Dots are medians, solid lines are fits, and dashed lines are linear scaling."""
    source = resources.files(__package__).joinpath("plot.svg.j2").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    throughput = "Rows a second" if study.measured else "Throughput"
    return environment.from_string(source).render(
        study=study,
        width=_WIDTH,
        height=_HEIGHT,
        colours=[_COLOURS[i % len(_COLOURS)] for i in range(len(study.series))],
        legend=[
            (f"Spill limit {each.limit}: " if each.limit else "")
            + (describe_fit(each.fit) if each.fit else "one count, so no fit")
            for each in study.series
        ],
        panels=[
            _panel(study, throughput, lambda _, __, rate: rate),
            _panel(study, "Speed-up", _speed_up),
            _panel(study, "Efficiency, %", _efficiency),
        ],
    )

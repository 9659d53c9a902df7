"""A study in words and columns."""

import math
from collections.abc import Iterator, Sequence

from spillflow.report.charts import duration
from spillflow.scaling.amdahl import Fit
from spillflow.scaling.study import Point, Projected, Projection, Series, Study


def figure(value: float) -> str:
    """A throughput, to four digits or to the unit."""
    return f"{value:,.0f}" if value >= 10_000 else f"{value:.5g}"


def _size(size: float) -> str:
    power = min(4, int(math.log(max(1, size), 1000)))
    return f"{size / 1000**power:.4g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def _cells(study: Study, series: Series, point: Point) -> Iterator[tuple[str, str]]:
    trial = next(t for t in study.trials if (t.count, t.limit) == (point.count, series.limit))
    if series.limit is not None:
        yield "Spill limit", series.limit
    yield study.units(), str(point.count)
    if study.measured:
        seconds = [sample.seconds for sample in trial.samples]
        yield "Seconds", f"{point.seconds:.2f}"
        yield "Range", f"{min(seconds):.2f} to {max(seconds):.2f}"
        yield "Decoded/s", _size(point.bytes_per_second or 0)
    yield "Rows/s" if study.measured else "Rate", figure(point.rate)
    yield "Speed-up", f"{point.speed_up:.2f}"
    yield "Efficiency", f"{point.efficiency:.0%}"
    if any(sample.spilled_bytes for each in study.trials for sample in each.samples):
        yield "Spilled", _size(max(sample.spilled_bytes for sample in trial.samples))


def rows(study: Study) -> list[list[str]]:
    """The headings, and then a row for each trial."""
    cells = [dict(_cells(study, each, point)) for each in study.series for point in each.points]
    return [list(cells[0]), *(list(row.values()) for row in cells)]


def describe_fit(fit: Fit) -> str:
    """P, its standard error and the ceiling."""
    error = "(two figures give no uncertainty)" if fit.error is None else f"+/- {fit.error:.3f}"
    text = f"P = {fit.parallel:.3f} {error}, "
    text += "no ceiling" if fit.ceiling is None else f"ceiling {fit.ceiling:.1f}x"
    if fit.ceiling_range is not None:
        low, high = fit.ceiling_range
        text += f" ({low:.1f}x or more)" if high is None else f" ({low:.1f}x to {high:.1f}x)"
    return text


def _case(study: Study, case: Projected) -> str:
    count = f"{case.count} {study.units(case.count)}"
    if case.decoded_bytes is None or case.seconds is None or case.most_seconds is None:
        return f"a rate of {figure(case.rate)} on {count}"
    span = " to ".join(dict.fromkeys(map(duration, (case.seconds, case.most_seconds))))
    sending = f"; {duration(case.link_seconds)} of sending" if case.link_seconds else ""
    return f"{_size(case.decoded_bytes)} on {count}: {span}{sending}"


def _links(projection: Projection, speed: float) -> str:
    share = projection.exchanged_share
    moved = "all rows, once (assumed)" if share is None else f"{share:.0%} of the decoded bytes"
    return f"{_size(speed)} a second from each worker, for exchanging {moved}"


def facts(study: Study) -> Iterator[tuple[str, str]]:
    """The conclusions, as labels and values."""
    for series in study.series:
        limit = f"At {series.limit}: " if series.limit else ""
        yield "Amdahl", limit + (describe_fit(series.fit) if series.fit else "needs two counts")
    advice = study.recommendation
    limit = f" with a spill limit of {advice.limit}" if advice.limit else ""
    why = f"the fastest with an efficiency of {advice.min_efficiency:.0%} or more"
    if len({trial.count for trial in study.trials}) == 1:
        why = "the only count that was tried"
    yield "Recommended", f"{advice.count} {study.units(advice.count)}{limit}, {why}"
    if (projection := study.projection) is not None:
        parts = f"from the {projection.basis}"
        if projection.serial_seconds is not None and projection.parallel_seconds is not None:
            serial = duration(projection.serial_seconds)
            parallel = duration(projection.parallel_seconds)
            parts += f", {serial} serial and {parallel} parallel on 1 {study.units(1)}"
        yield "Projection", f"Not measured: {parts}"
        if projection.link_speed is not None:
            yield "Links", _links(projection, projection.link_speed)
        for case in projection.cases:
            yield "Projected", _case(study, case)
    for warning in (*study.warnings, *study.remarks):
        yield "Warning", warning


def render_text(study: Study, more: Sequence[tuple[str, str]] = ()) -> str:
    """The table, the conclusions, and `more` facts after them."""
    table = rows(study)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    runs = len(study.trials[0].rates)
    basis = f"median of {runs} run{'s' * (runs > 1)}" if study.measured else "figures as given"
    return "\n".join(
        [
            f"{study.name}: scaling over {study.units()}, {basis}",
            *("  " + "  ".join(map(str.rjust, row, widths)) for row in table),
            "",
            *(f"  {label:<13}{value}" for label, value in (*facts(study), *more)),
        ]
    )

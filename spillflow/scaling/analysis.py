"""From trials to speed-ups, fits and a recommendation."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence

from spillflow.backend import BackendName
from spillflow.core.errors import ConfigError
from spillflow.scaling.amdahl import fit_amdahl
from spillflow.scaling.projection import project
from spillflow.scaling.study import (
    Point,
    Recommendation,
    Series,
    Study,
    Trial,
    units,
)

MIN_EFFICIENCY = 0.7
_NOISY = 0.2
_SUPERLINEAR = 1.05
_MEDIAN_ERROR = math.sqrt(math.pi / 2)  # a median's standard error, in those of a mean


def check_counts(counts: Sequence[int]) -> None:
    """Raises unless each is a count, and none comes twice."""
    if not counts or min(counts) < 1:
        raise ConfigError(
            "--gpus takes counts from 1 up, such as 1,2,4,8. For CPU workers, add --profile cpu."
        )
    if len(set(counts)) < len(counts):
        raise ConfigError("--gpus has a count twice. Use --repeats to run each more often.")


def check_efficiency(min_efficiency: float) -> None:
    """Raises unless it is a share."""
    if not 0 <= min_efficiency <= 1:
        raise ConfigError(f"--min-efficiency is {min_efficiency:g}, and should be from 0 to 1.")


def given_trials(rates: Sequence[float], counts: Sequence[int] | None = None) -> list[Trial]:
    """Trials for throughputs from elsewhere. By default they are of 1, 2, 3... GPUs."""
    if len(rates) < 2:
        raise ConfigError("--rates needs the figures of two counts or more.")
    counts = range(1, len(rates) + 1) if counts is None else counts
    check_counts(counts)
    if len(counts) != len(rates):
        raise ConfigError(f"--gpus has {len(counts)} counts, but --rates has {len(rates)} figures.")
    for rate in rates:
        if not 0 < rate < math.inf:
            raise ConfigError(f"--rates has {rate:g}, and a throughput should be above 0.")
    return [
        Trial(count=count, rates=[rate], settings={"gpus": count})
        for count, rate in zip(counts, rates, strict=True)
    ]


def analyse(
    name: str,
    backend: BackendName,
    trials: Sequence[Trial],
    min_efficiency: float = MIN_EFFICIENCY,
    warnings: Sequence[str] = (),
    link_speed: float | None = None,
) -> Study:
    """The study of these trials."""
    check_efficiency(min_efficiency)
    rising = sorted(trials, key=lambda trial: trial.count)
    by_limit = {t.limit: [each for each in rising if each.limit == t.limit] for t in trials}
    series = {limit: _series(each) for limit, each in by_limit.items()}
    advice = _recommend(rising, min_efficiency)
    return Study(
        name=name,
        backend=backend,
        measured=all(trial.samples for trial in trials),
        warnings=list(warnings),
        trials=list(trials),
        series=list(series.values()),
        recommendation=advice,
        projection=project(by_limit[advice.limit], series[advice.limit], link_speed),
        remarks=[text for each in by_limit.values() for text in _remarks(each, backend)],
    )


def _rate(trial: Trial) -> float:
    return statistics.median(trial.rates)


def _point(trial: Trial, first: Trial) -> Point:
    speed_up = _rate(trial) / _rate(first)
    seconds = trial.rows / _rate(trial) if trial.rows else None
    return Point(
        count=trial.count,
        rate=_rate(trial),
        speed_up=speed_up,
        efficiency=speed_up * first.count / trial.count,
        seconds=seconds,
        bytes_per_second=trial.decoded_bytes / seconds if seconds and trial.decoded_bytes else None,
    )


def _series(trials: Sequence[Trial]) -> Series:
    points = [_point(trial, trials[0]) for trial in trials]
    errors = None
    if all(len(trial.rates) > 1 for trial in trials):
        errors = [_MEDIAN_ERROR * statistics.stdev(t.rates) / len(t.rates) ** 0.5 for t in trials]
    counts, rates = [point.count for point in points], [point.rate for point in points]
    fit = fit_amdahl(counts, rates, errors) if len(points) > 1 else None
    return Series(limit=trials[0].limit, points=points, fit=fit)


def _recommend(rising: Sequence[Trial], min_efficiency: float) -> Recommendation:
    """Each count competes at its best limit, since a limit that hurts one GPU flatters more."""
    best = [max(same, key=_rate) for _, same in itertools.groupby(rising, lambda t: t.count)]
    efficiency = {trial.count: _point(trial, best[0]).efficiency for trial in best}
    chosen = max((t for t in best if efficiency[t.count] >= min_efficiency), key=_rate)
    return Recommendation(
        count=chosen.count,
        limit=chosen.limit,
        efficiency=efficiency[chosen.count],
        min_efficiency=min_efficiency,
        cluster=chosen.settings,
    )


def _remarks(trials: Sequence[Trial], backend: BackendName) -> Iterator[str]:
    """Where the law, or the figures, deserve less trust."""
    for index, trial in enumerate(trials):
        which = f"{trial.count} {units(backend, trial.count)}"
        which += f" and a limit of {trial.limit}" if trial.limit else ""
        if (spread := (max(trial.rates) - min(trial.rates)) / _rate(trial)) > _NOISY:
            yield f"With {which}, the runs differ by {spread:.0%}. Add repeats, or more data."
        narrow = [each.parallel_seconds < each.seconds / 2 for each in trial.samples]
        if not index and narrow and all(narrow):
            yield (
                f"With {which}, most of the time had fewer than two tasks to share out. "
                "If the real input is larger, study more of it."
            )
        if index and _rate(trial) < _rate(trials[index - 1]):
            before = trials[index - 1].count
            yield f"With {which} it is slower than with {before}, which the law cannot describe."
        if _point(trial, trials[0]).efficiency > _SUPERLINEAR:
            yield (
                f"With {which} the speed-up is more than linear, which the law cannot describe. "
                "Fewer may have had too little memory."
            )

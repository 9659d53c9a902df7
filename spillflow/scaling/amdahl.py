"""Fitting Amdahl's law, `rate(n) = rate(1) / ((1 - P) + P / n)`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel
from scipy.optimize import minimize_scalar

_GRID = np.linspace(0, 1, 201)


class Fit(BaseModel):
    """`parallel` is P. A ceiling of `None` has no bound."""

    parallel: float
    error: float | None
    """P's standard error. Two counts without repeats give none."""
    ceiling: float | None
    """The speed-up over one that no count can pass: 1 / (1 - P)."""
    ceiling_range: tuple[float, float | None] | None
    """The ceilings at one standard error below and above P."""
    rate_of_one: float

    def rate(self, count: float) -> float:
        """What the law gives for that count."""
        return float(self.rate_of_one / _time(self.parallel, count))


def _time(parallel: float, counts: Any) -> Any:
    return (1 - parallel) + parallel / counts


def _ceiling(parallel: float) -> float | None:
    return 1 / (1 - parallel) if parallel < 1 else None


def fit_amdahl(
    counts: Sequence[int], rates: Sequence[float], errors: Sequence[float] | None = None
) -> Fit:
    """Least squares on the rates, for a curve through the first of two or more rising counts.

    `errors` are the rates' own standard errors, where repeats have given some. P stays within
    0 and 1, so rates that fall give 0, and rates that rise faster than the count give 1.
    """
    sizes = np.asarray(counts, float)
    observed = np.asarray(rates, float) / rates[0]

    def curve(parallel: float) -> Any:
        return _time(parallel, sizes[0]) / _time(parallel, sizes)

    def misfit(parallel: float) -> float:
        return float(np.sum((curve(parallel) - observed) ** 2))

    # Erratic rates can leave several minima, so a grid picks the one to refine.
    near, step = float(min(_GRID, key=misfit)), _GRID[1]
    around = max(0.0, near - step), min(1.0, near + step)
    refined = minimize_scalar(misfit, bounds=around, method="bounded", options={"xatol": 1e-12})
    parallel = min(near, float(refined.x), key=misfit)

    error, ceilings = None, None
    if len(counts) > 2 or errors is not None:
        slope = (1 / sizes[0] - 1 / sizes) / _time(parallel, sizes) ** 2
        steepness = float(slope @ slope)
        variance = misfit(parallel) / (len(counts) - 1) / steepness
        if errors is not None:
            # How far P moves with each rate. The first one scales the whole curve.
            influence = slope / steepness
            influence[0] = -(slope @ curve(parallel)) / steepness
            variance += float(np.sum((influence * np.asarray(errors) / rates[0]) ** 2))
        error = math.sqrt(variance)
        ceilings = _ceiling(max(0.0, parallel - error)), _ceiling(parallel + error)
    return Fit(
        parallel=parallel,
        error=error,
        ceiling=_ceiling(parallel),
        ceiling_range=(ceilings[0], ceilings[1]) if ceilings and ceilings[0] else None,
        rate_of_one=rates[0] * _time(parallel, sizes[0]),
    )

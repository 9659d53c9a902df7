import numpy as np
import pytest
from scipy.optimize import curve_fit

from spillflow.scaling.amdahl import fit_amdahl

# Images a second on 1 to 4 Titan V GPUs, as published by Puget Systems.
PUGET = [
    [851.3, 1525.1, 2272.3, 3080.2],
    [293.0, 510.8, 701.8, 923.4],
    [89.2, 153.4, 205.3, 265.9],
]


def law(counts, parallel, one=100.0):
    return one / ((1 - parallel) + parallel / np.asarray(counts, float))


@pytest.mark.parametrize("rates", PUGET)
def test_published_figures_fit_as_in_scipy(rates):
    counts = [1, 2, 3, 4]
    (parallel,), covariance = curve_fit(lambda n, p: law(n, p, rates[0]), counts, rates)
    error = covariance[0, 0] ** 0.5
    fit = fit_amdahl(counts, rates)
    assert fit.parallel == pytest.approx(parallel, abs=1e-6)
    assert fit.error == pytest.approx(error, rel=1e-4)
    assert fit.ceiling == pytest.approx(1 / (1 - parallel), rel=1e-4)
    ends = 1 / (1 - parallel + error), 1 / (1 - parallel - error)
    assert fit.ceiling_range == pytest.approx(ends, rel=1e-4)


@pytest.mark.parametrize("counts", [[1, 2, 4, 8], [2, 3, 16]])
@pytest.mark.parametrize("parallel", [0.001, 0.5, 0.9993])
def test_the_law_s_own_rates_give_its_p_back(counts, parallel):
    fit = fit_amdahl(counts, law(counts, parallel))
    assert (fit.parallel, fit.error) == pytest.approx((parallel, 0), abs=1e-6)
    assert (fit.rate(1), fit.rate(32)) == pytest.approx(law([1, 32], parallel), rel=1e-5)


def test_p_stays_a_share():
    slower, superlinear = fit_amdahl([1, 2, 4], [10, 9, 5]), fit_amdahl([1, 2, 4], [10, 25, 60])
    assert (slower.parallel, slower.ceiling, slower.ceiling_range[0]) == (0, 1, 1)
    assert (superlinear.parallel, superlinear.ceiling) == (1, None)
    assert superlinear.ceiling_range[1] is None


def test_two_figures_fit_exactly_and_so_claim_no_uncertainty():
    fit = fit_amdahl([1, 2], [100, 160])
    assert (fit.parallel, fit.error, fit.ceiling_range) == (pytest.approx(0.75), None, None)


def test_the_rates_errors_move_p_as_they_do_in_simulation():
    counts, rng = [1, 2, 4], np.random.default_rng(0)
    rates = law(counts, 0.8)
    errors = rates * 0.02
    simulated = [fit_amdahl(counts, rng.normal(rates, errors)).parallel for _ in range(150)]
    assert fit_amdahl(counts, rates, errors).error == pytest.approx(np.std(simulated), rel=0.15)

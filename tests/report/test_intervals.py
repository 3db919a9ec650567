"""Confidence intervals and correlations, against SciPy, known cases and simulation."""

import numpy as np
import pytest
from scipy import stats

from jaxpeaq.report.intervals import (
    compute_crossed_mean_and_interval,
    compute_mean_and_interval,
    compute_pearson,
    compute_t_quantile,
    estimate_clustered_mean,
)
from jaxpref.crossval.report import compute_calibration
from tests.support import run_script


def test_mean_interval_uses_the_t_distribution():
    assert compute_mean_and_interval([1, 2, 3]) == pytest.approx((2, 4.303 / 3**0.5), abs=1e-3)
    for values in (np.arange(2), np.arange(30), np.arange(100_000)):
        assert compute_mean_and_interval(values)[1] == pytest.approx(
            stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        )


def test_crossed_interval_matches_two_way_anova():
    rng = np.random.default_rng(0)
    scores = 9 * rng.standard_normal((12, 1)) + 7 * rng.standard_normal(8) + rng.standard_normal((12, 8))
    listener_mean_square, item_mean_square = 8 * scores.mean(1).var(ddof=1), 12 * scores.mean(0).var(ddof=1)
    error = np.sum((scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()) ** 2) / (11 * 7)
    total = listener_mean_square + item_mean_square - error
    half_width = stats.t.ppf(0.975, total**2 / (listener_mean_square**2 / 11 + item_mean_square**2 / 7)) * np.sqrt(
        total / 96
    )
    columns = scores.ravel(), *np.indices(scores.shape).reshape(2, -1)
    assert compute_crossed_mean_and_interval(*columns) == pytest.approx((scores.mean(), half_width))
    assert compute_crossed_mean_and_interval(*np.tile(columns, 3)) == pytest.approx((scores.mean(), half_width))
    assert compute_crossed_mean_and_interval([1, 2, 3], ["p"] * 3, ["a", "b", "c"]) == compute_mean_and_interval(
        [1, 2, 3]
    )


@pytest.mark.parametrize(("listener_count", "item_count", "rated_fraction"), [(15, 8, 1), (40, 20, 0.2)])
def test_crossed_interval_has_nominal_coverage_in_simulation(listener_count, item_count, rated_fraction):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        listeners, items = np.nonzero(rng.random((listener_count, item_count)) < rated_fraction)
        scores = (
            rng.normal(0, 8, listener_count)[listeners]
            + rng.normal(0, 8, item_count)[items]
            + rng.normal(0, 10, len(listeners))
        )
        mean, half_width = compute_crossed_mean_and_interval(scores, listeners, items)
        covered.append(abs(mean) < half_width)
    assert 0.93 <= np.mean(covered) <= 0.97


def test_calibration_and_jackknife_match_known_cases():
    three_to_one = np.log(3) * np.array([1, 1, 1, -1])
    assert compute_calibration(three_to_one).expected_error == pytest.approx(0)
    assert compute_calibration(np.abs(three_to_one)).expected_error == pytest.approx(0.25)
    values = np.repeat(np.random.default_rng(0).standard_normal(100), 10)
    _, low, high = estimate_clustered_mean(values, np.arange(1000) // 10)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)
    estimate = estimate_clustered_mean(np.repeat([1.0, 2, 3], 4), np.arange(12) // 4)
    assert estimate == pytest.approx((2, 2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5), abs=1e-3)  # tabulated t quantile


def test_t_quantile_matches_scipy_and_is_nan_below_one_degree_of_freedom():
    degrees_of_freedom = np.r_[0, np.nan, 1:40, 1.5, 2.7, 100, 1e3, 1e6]
    np.testing.assert_allclose(
        compute_t_quantile(degrees_of_freedom), stats.t.ppf(0.975, degrees_of_freedom), rtol=1e-9
    )


def test_pearson_matches_scipy_and_returns_the_default_for_constant_input():
    x, y = np.random.default_rng(0).standard_normal((2, 20))
    assert compute_pearson(x, y) == pytest.approx(stats.pearsonr(x, y)[0])
    for pair in ((x, np.full(20, 0.1)), (np.full(20, 0.1), y)):
        assert np.isnan(compute_pearson(*pair)) and compute_pearson(*pair, default=0) == 0


def test_importing_the_score_command_does_not_load_scipy():
    modules = run_script("list_imports", "launch.score")[0].split()
    assert "numpy" in modules and "scipy" not in modules

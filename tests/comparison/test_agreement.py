"""Correlations against SciPy, and the coverage of all intervals in simulation."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import coverage
from jaxpeaq.comparison.agreement import RatingArrays, compute_agreement


def test_correlations_match_scipy():
    predicted, ratings = np.random.default_rng(0).normal(size=(2, 6, 4)) + np.arange(4) + np.arange(6)[:, None]
    result = compute_agreement(
        "", predicted.ravel(), RatingArrays(ratings.ravel(), np.arange(24), np.arange(24) // 4, np.zeros(24, int))
    )
    within = stats.pearsonr(*((x - x.mean(axis=1, keepdims=True)).ravel() for x in (predicted, ratings)))
    expected = stats.pearsonr(predicted.ravel(), ratings.ravel())[0], stats.spearmanr(predicted, ratings, axis=None)[0]
    assert [r.value for r in result[3:]] == pytest.approx([*expected, within[0]])


@pytest.mark.parametrize("study", [coverage.simulate_codec_study, coverage.simulate_listening_study])
def test_intervals_have_nominal_coverage_in_simulation(study):
    """So few trials detect only a large coverage error. `benchmarks.coverage` runs enough for 93% to 97%."""
    assert all(0.91 <= fraction <= 0.985 for fraction in coverage.measure_coverage(study, 6, 300).values())

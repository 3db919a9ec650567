"""Paired differences, against SciPy and known cases."""

import numpy as np
import pytest
from scipy import stats

from jaxpeaq.comparison.differences import apply_holm_correction, compute_paired_differences, list_index_pairs


def test_paired_differences_match_scipy_over_common_items():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 3, (12, 1)) + rng.normal([0, 0.3, 1], 0.4, (12, 3))
    scores[:3, 1] = np.nan
    differences = compute_paired_differences(scores, "xyz", list_index_pairs(3, None))
    for actual, (a, b) in zip(differences, list_index_pairs(3, None), strict=True):
        expected = stats.ttest_rel(scores[:, b], scores[:, a], nan_policy="omit")
        assert (actual.low, actual.high, actual.p_uncorrected) == pytest.approx(
            (*expected.confidence_interval(), expected.pvalue)
        )
        assert (actual.joint_low, actual.joint_high) == pytest.approx(tuple(expected.confidence_interval(1 - 0.05 / 3)))
    assert [d.items for d in differences] == [9, 12, 9] and differences[1].p == pytest.approx(
        3 * differences[1].p_uncorrected
    )


def test_holm_correction_matches_a_worked_example():
    np.testing.assert_allclose(
        apply_holm_correction(np.array([0.01, 0.04, np.nan, 0.03, 0.005])), [0.03, 0.06, np.nan, 0.06, 0.02]
    )


def test_ties_and_two_equal_steps_of_a_coarse_scale_are_not_significant():
    tie, unit_step = compute_paired_differences(np.array([[3.0, 3, 4], [1, 1, 2]]), "xyz", [(0, 1), (0, 2)])
    assert (tie.low, tie.high, tie.p) == (0, 0, 1) and unit_step.difference == 1 and unit_step.p_uncorrected > 0.1

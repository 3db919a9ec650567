"""The mapping from two clips' `mushra` scores to the log-odds that a typical listener prefers clip A."""

from typing import NamedTuple

import numpy as np


class PreferenceCurve(NamedTuple):
    """A power law in the log ratio of two scores.

    Preferences follow the ratio of the scores, and the log-odds grow sublinearly with its logarithm.
    """

    slope: float
    offset_points: float  # added to both scores
    exponent: float

    def compute_log_odds(self, score_a: np.typing.ArrayLike, score_b: np.typing.ArrayLike) -> np.ndarray:
        """Evaluates the curve.

        Args:
            score_a: `mushra` scores, from 0 to 100.
            score_b: the same, broadcastable with `score_a`.

        Returns:
            The log-odds that A is preferred to B.
        """
        log_ratio = np.log(np.add(score_a, self.offset_points)) - np.log(np.add(score_b, self.offset_points))
        return self.slope * np.sign(log_ratio) * np.abs(log_ratio) ** self.exponent


DEFAULT_CURVE = PreferenceCurve(3.24, 7.13, 0.576)  # benchmarks/preference.py prints it


def fit_curve(scores_by_test: list[np.ndarray]) -> PreferenceCurve:
    """Fits the curve by maximum likelihood, with equal weight for each listening test.

    Args:
        scores_by_test: for each test, [2, answers]: the `mushra` scores of the preferred and of the other clips.

    Returns:
        The fitted curve.
    """
    from scipy.optimize import minimize  # It is slow to import, and prediction does not need it.

    def compute_negative_log_likelihood(log_parameters: np.ndarray) -> float:
        curve = PreferenceCurve(*np.exp(log_parameters))
        return sum(np.logaddexp(0, -curve.compute_log_odds(*scores)).mean() for scores in scores_by_test)

    return PreferenceCurve(*np.exp(minimize(compute_negative_log_likelihood, np.zeros(3)).x).tolist())

"""The network's full-reference features. A clip's measures are a fitted model's score, followed by its MOVs.

JAX arrays are processed traceably, and NumPy arrays by NumPy, so that preparing a run compiles nothing.
"""

import numpy as np
from jax import Array

type ReferenceParameters = dict[str, np.ndarray]  # "mean", "scale" and "weights", each [measures]
# The logit is logarithmic in the score: listeners discriminate 5 points from 10 about as well as 50 from 70.
_LOGIT_SLOPE, _SCORE_OFFSET_POINTS = 3.0, 10.0
_L2_PENALTY = 0.03
_MIN_STANDARD_DEVIATION = 0.01


def compute_baseline_logit[Values: (np.ndarray, Array)](measures: Values) -> Values:
    """Converts the fitted model's score to a logit.

    Args:
        measures: [clips, measures]. Column 0 is the score, from 0 to 100.

    Returns:
        [clips], in log-odds.
    """
    return _LOGIT_SLOPE * measures.__array_namespace__().log(measures[:, 0] + _SCORE_OFFSET_POINTS)


def _compress_measures[Values: (np.ndarray, Array)](measures: Values) -> Values:
    xp, movs = measures.__array_namespace__(), measures[:, 1:]
    return xp.column_stack([compute_baseline_logit(measures), xp.sign(movs) * xp.sqrt(xp.abs(movs))])


def _standardise_measures[Values: (np.ndarray, Array)](measures: Values, parameters: ReferenceParameters) -> Values:
    return ((_compress_measures(measures) - parameters["mean"][None]) * parameters["scale"][None]).clip(-4, 4)


def fit_reference_parameters(measures: np.ndarray, pairs: np.ndarray) -> ReferenceParameters:
    """Fits the measures' standardisation, and a linear correction of the baseline logit for a study's listeners.

    The correction is a logistic regression with an L2 penalty. The network learns the residual.

    Args:
        measures: [clips, measures].
        pairs: [answers, 2], the preferred and the other clip's index, for the training answers only.

    Returns:
        The `reference` entry of a model's variables.
    """
    from scipy.optimize import minimize  # It is slow to import, and prediction does not need it.

    values = _compress_measures(measures)[np.unique(pairs)]
    scaling = {"mean": values.mean(axis=0), "scale": 1 / np.maximum(values.std(axis=0), _MIN_STANDARD_DEVIATION)}
    baseline_margins, differences = (
        np.subtract(*np.asarray(x, float)[pairs.T])
        for x in (compute_baseline_logit(measures), _standardise_measures(measures, scaling))
    )
    difference_scale = np.sqrt(np.mean(differences**2, axis=0)) + 0.1

    def compute_loss(weights: np.ndarray) -> float:
        losses = np.logaddexp(0, -baseline_margins - differences @ (weights / difference_scale))
        return losses.mean() + _L2_PENALTY / 2 * weights @ weights

    solution = minimize(compute_loss, np.zeros(len(difference_scale))).x
    return scaling | {"weights": (solution / difference_scale).astype(np.float32)}


def compute_reference_features[Values: (np.ndarray, Array)](
    measures: Values, parameters: ReferenceParameters
) -> Values:
    """Computes the network's inputs from the measures.

    Args:
        measures: [clips, measures].
        parameters: from `fit_reference_parameters`.

    Returns:
        [clips, 1 + measures]: the logit to which the head's output is added, then the standardised measures.
    """
    standardised = _standardise_measures(measures, parameters)
    logit = compute_baseline_logit(measures) + (standardised * parameters["weights"][None]).sum(axis=1)
    return measures.__array_namespace__().column_stack([logit, standardised])

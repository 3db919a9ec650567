"""The Bradley-Terry model with ties (Davidson, JASA 65, 1970), fitted by maximum likelihood.

For conditions with the scores a and b, the probabilities that the first wins, that the second wins, and of a tie are
proportional to exp(a), exp(b) and tie_weight * exp((a + b) / 2). So a - b is the log-odds of a win against a loss.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax

from jaxpref.study.study import label_components

# The derivatives of the three outcomes' logits by the first score, the second score and log(tie_weight).
_LOGIT_COEFFICIENTS = np.array([[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 1]])


class DavidsonFit(NamedTuple):
    scores: np.ndarray  # [conditions], with a mean of 0 in each group
    tie_weight: float
    groups: np.ndarray  # [conditions]: the connected component. Only scores in one group are comparable.
    is_regularised: bool  # whether pseudo-counts were added, to keep the scores finite
    inverse_information: np.ndarray  # [conditions + 1, conditions + 1], of the scores and log(tie_weight)

    def _compute_log_probabilities(self, pairs: np.ndarray) -> np.ndarray:
        log_tie_weight = np.log(self.tie_weight) if self.tie_weight else -np.inf
        return _compute_log_probabilities(self.scores, log_tie_weight, pairs)

    def compute_influence(self, pairs: np.ndarray, outcomes: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        """Linearises an estimate, whose error is then the sum of one term for each comparison.

        Args:
            pairs, outcomes: as for `fit_davidson`.
            contrast: [conditions], the weights of the scores in the estimate.

        Returns:
            [comparisons], the terms.
        """
        expected = outcomes.sum(axis=1, keepdims=True) * np.exp(self._compute_log_probabilities(pairs))
        weights = self.inverse_information[:, :-1] @ contrast
        parameter_indices = _list_parameter_indices(pairs, len(self.scores))
        return np.sum((outcomes - expected) @ _LOGIT_COEFFICIENTS * weights[parameter_indices], axis=1)


def _list_parameter_indices(pairs: np.ndarray, condition_count: int) -> np.ndarray:
    return np.c_[pairs, np.full(len(pairs), condition_count)]


def _compute_log_probabilities(scores: np.ndarray, log_tie_weight: float, pairs: np.ndarray) -> np.ndarray:
    half_differences = np.subtract(*scores[pairs.T]) / 2
    return log_softmax(np.c_[half_differences, -half_differences, np.full(len(pairs), log_tie_weight)], axis=1)


def count_outcomes(pairs: np.ndarray, outcomes: np.ndarray, condition_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sums the outcomes for each pair of conditions.

    Args:
        pairs, outcomes, condition_count: as for `fit_davidson`.

    Returns:
        The wins of the row's condition over the column's, and their ties. Both are [conditions, conditions].
    """
    totals = np.zeros((condition_count, condition_count, 3))
    np.add.at(totals, tuple(pairs.T), outcomes)
    return totals[..., 0] + totals[..., 1].T, totals[..., 2] + totals[..., 2].T


def fit_davidson(pairs: np.ndarray, outcomes: np.ndarray, condition_count: int) -> DavidsonFit:
    """Fits the model.

    If some conditions never lose to the rest of their group, the likelihood may have no finite maximum. Pseudo-counts
    are then added: one comparison for each free score, divided equally among wins and losses of the compared pairs.

    Args:
        pairs: int [comparisons, 2], two different condition indices.
        outcomes: [comparisons, 3]: the wins of the first, the wins of the second, and the ties. They may be fractional.
        condition_count: every condition must occur in `pairs`.

    Returns:
        The estimates.
    """
    wins, ties = count_outcomes(pairs, outcomes, condition_count)
    distinct_pairs = np.argwhere(np.triu(wins + wins.T + ties))
    groups = label_components(distinct_pairs, condition_count)
    group_count, (rows, columns) = groups.max() + 1, distinct_pairs.T
    counts = np.c_[wins[rows, columns], wins[columns, rows], ties[rows, columns]]
    if is_regularised := bool(connected_components(wins > 0, connection="strong")[0] > group_count):
        counts[:, :2] += (condition_count - group_count) / len(counts) / 2
    has_ties, totals = bool(ties.any()), counts.sum(axis=1)
    parameter_indices = _list_parameter_indices(distinct_pairs, condition_count)
    # A projection onto the parameters that the likelihood does not depend on. A penalty fixes them at 0.
    null_projection = np.zeros((condition_count + 1, condition_count + 1))
    null_projection[:-1, :-1] = (groups[:, None] == groups) / np.bincount(groups)[groups]
    null_projection[-1, -1] = not has_ties

    def compute_log_probabilities(parameters: np.ndarray) -> np.ndarray:
        return _compute_log_probabilities(parameters[:-1], parameters[-1] if has_ties else -np.inf, distinct_pairs)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities, gradient = compute_log_probabilities(parameters), null_projection @ parameters
        loss = parameters @ gradient / 2 - counts[counts > 0] @ log_probabilities[counts > 0]
        residuals = totals[:, None] * np.exp(log_probabilities) - counts
        np.add.at(gradient, parameter_indices, residuals @ _LOGIT_COEFFICIENTS)
        return loss, gradient

    def compute_hessian(parameters: np.ndarray) -> np.ndarray:
        probabilities, hessian = np.exp(compute_log_probabilities(parameters)), null_projection.copy()
        centred = _LOGIT_COEFFICIENTS - (probabilities @ _LOGIT_COEFFICIENTS)[:, None]
        blocks = np.einsum("p,po,poi,poj->pij", totals, probabilities, centred, centred)
        np.add.at(hessian, (parameter_indices[:, :, None], parameter_indices[:, None, :]), blocks)
        return hessian

    initial = np.zeros(condition_count + 1)
    parameters = minimize(
        compute_loss_and_gradient, initial, jac=True, hess=compute_hessian, method="trust-exact", tol=1e-8
    ).x
    inverse_information = np.linalg.inv(compute_hessian(parameters)) - null_projection
    tie_weight = float(np.exp(parameters[-1])) if has_ties else 0.0
    return DavidsonFit(parameters[:-1], tie_weight, groups, is_regularised, inverse_information)

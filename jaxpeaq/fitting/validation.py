"""Nested cross-validation of a fit, and the accuracy and uncertainty of its held-out predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import rankdata

from jaxpeaq.errors import InputError
from jaxpeaq.fitting.designs import ALL_SHRINKAGES, Design, MemberDesign
from jaxpeaq.fitting.optimiser import enforce_maximum_score, fit_network
from jaxpeaq.fitting.simulated import SimulatedStimuli, simulate_stimuli
from jaxpeaq.fitting.stimuli import Stimulus, measure_stimuli
from jaxpeaq.grading.ensemble import Ensemble, EnsembleMember, FittedMapping
from jaxpeaq.grading.model_file import Uncertainty
from jaxpeaq.grading.networks import GradingNetwork
from jaxpeaq.report.intervals import compute_pearson, estimate_with_jackknife

_MAX_FOLD_COUNT, _INNER_FOLD_COUNT = 8, 3
_MIN_TEST_FOLD_COUNT = 3  # With this many listening tests, the shrinkage is tuned by holding out tests, not items.
_MAX_SIMULATED_REFERENCE_COUNT = 48
_CLEAR_DIFFERENCE_ODDS = 9  # to 1, that listeners rank two stimuli in the same order as their scores
_MAX_SCORE = 100


def predict_ratings(mapping: FittedMapping, movs: np.ndarray) -> np.ndarray:
    """Returns the MUSHRA scores, [stimuli], that `mapping` gives for `movs`, [stimuli, MOVs]."""
    return np.asarray(mapping(jnp.asarray(movs))["mushra"])


@dataclass(frozen=True)
class FittingProblem:
    """The measured and simulated stimuli of all listening tests."""

    mov_names: tuple[str, ...]
    movs: np.ndarray  # [stimuli, MOVs]
    ratings: np.ndarray  # [stimuli], from 0 to 100
    test_names: np.ndarray  # [stimuli], the listening test of each
    item_indices: np.ndarray  # [stimuli], numbered across all tests
    simulated: SimulatedStimuli
    simulated_item_indices: np.ndarray  # [simulated stimuli]
    members: tuple[MemberDesign, ...] = ()  # empty for a single network

    def tune_and_fit(self, excluded_items: np.typing.ArrayLike = ()) -> FittedMapping:
        """Fits each network independently of the others, with a shrinkage selected by inner cross-validation.

        Args:
            excluded_items: the indices of held-out items. Neither their rated nor their simulated stimuli affect the
                tuning or the fit.

        Returns:
            The fitted network, or the ensemble of `members`.
        """
        if not self.members:
            return self._tune_and_fit_network(ALL_SHRINKAGES, excluded_items)
        return Ensemble(tuple(self._fit_member(member, excluded_items) for member in self.members))

    def _fit_member(self, design: MemberDesign, excluded_items: np.typing.ArrayLike) -> EnsembleMember:
        indices = tuple(map(self.mov_names.index, design.mov_names))
        if not design.shrinkages:
            return EnsembleMember(design.weight, indices, None)
        simulated = self.simulated._replace(movs=self.simulated.movs[:, indices])
        problem = replace(self, mov_names=design.mov_names, movs=self.movs[:, indices], simulated=simulated)
        network = problem._tune_and_fit_network(design.shrinkages, excluded_items)
        identical_mask = (simulated.bounds[:, 0] > _MAX_SCORE) & ~np.isin(self.simulated_item_indices, excluded_items)
        return EnsembleMember(design.weight, indices, enforce_maximum_score(network, simulated.movs[identical_mask]))

    def _tune_and_fit_network(
        self, shrinkages: tuple[float, ...], excluded_items: np.typing.ArrayLike
    ) -> GradingNetwork:
        if len(shrinkages) == 1:
            return self._fit_with_shrinkage(shrinkages[0], excluded_items)
        training_mask = ~np.isin(self.item_indices, excluded_items)
        training_tests = set(self.test_names[training_mask])
        if len(training_tests) >= _MIN_TEST_FOLD_COUNT:
            folds = self.test_names
        else:
            folds = np.searchsorted(np.unique(self.item_indices[training_mask]), self.item_indices) % _INNER_FOLD_COUNT

        def evaluate_shrinkage(shrinkage: float) -> float:
            predicted = self._cross_validate(folds, training_mask, partial(self._fit_with_shrinkage, shrinkage))
            test_masks = (training_mask & (self.test_names == name) for name in training_tests)
            return sum(compute_pearson(predicted[mask], self.ratings[mask], default=0.0) for mask in test_masks)

        return self._fit_with_shrinkage(max(shrinkages, key=evaluate_shrinkage), excluded_items)

    def _fit_with_shrinkage(self, shrinkage: float, excluded_items: np.typing.ArrayLike) -> GradingNetwork:
        masks = ~np.isin(self.item_indices, excluded_items), ~np.isin(self.simulated_item_indices, excluded_items)
        return fit_network(self.mov_names, self.movs, self.ratings, self.test_names, self.simulated, *masks, shrinkage)

    def _cross_validate(
        self, folds: np.ndarray, training_mask: np.ndarray, fit_excluding: Callable[[np.ndarray], FittedMapping]
    ) -> np.ndarray:
        predicted = np.zeros(len(folds))
        for fold in np.unique(folds[training_mask]):
            fold_mask = folds == fold
            mapping = fit_excluding(self.item_indices[fold_mask | ~training_mask])
            predicted[fold_mask] = predict_ratings(mapping, self.movs)[fold_mask]
        return predicted

    def cross_validate_by_item(self) -> np.ndarray:
        """Returns each stimulus's score from a model that was fitted without its item."""
        folds = self.item_indices % _MAX_FOLD_COUNT
        return self._cross_validate(folds, np.full(len(self.item_indices), True), self.tune_and_fit)

    def cross_validate_by_test(self) -> np.ndarray:
        """Returns each stimulus's score from a model that was fitted without its listening test."""
        return self._cross_validate(self.test_names, np.full(len(self.item_indices), True), self.tune_and_fit)

    def compute_importance(self, mapping: FittedMapping) -> dict[str, float]:
        """Returns, for each MOV, the RMS change in the scores of `mapping` when that MOV is permuted across stimuli."""
        rng, baseline, importance = np.random.default_rng(0), predict_ratings(mapping, self.movs), {}
        for index, name in enumerate(self.mov_names):
            permuted_movs = self.movs.copy()
            permuted_movs[:, index] = rng.permutation(permuted_movs[:, index])
            importance[name] = _compute_rmse(baseline, predict_ratings(mapping, permuted_movs))
        return importance


def prepare_problem(stimuli: list[Stimulus], design: Design) -> FittingProblem:
    """Measures the rated stimuli, and simulates degradations of about 48 references at most.

    Args:
        stimuli: of all listening tests, with at least 3 items.
        design: the model to fit, whose MOVs are measured.

    Returns:
        The data for fitting and cross-validation.
    """
    mov_names, members = design
    item_keys = [(stimulus.test_name, stimulus.item) for stimulus in stimuli]
    index_by_key = {key: index for index, key in enumerate(dict.fromkeys(item_keys))}
    if len(index_by_key) < 3:
        raise InputError(f"a fit needs at least 3 items, to cross-validate by item, but there are {len(index_by_key)}")
    movs, item_indices = measure_stimuli(stimuli, mov_names), np.array([index_by_key[key] for key in item_keys])
    ratings, test_names = np.array([s.rating for s in stimuli]), np.array([s.test_name for s in stimuli])
    item_rows = np.unique(item_indices, return_index=True)[1]  # one stimulus of each item
    max_count_per_test = -(-_MAX_SIMULATED_REFERENCE_COUNT // len(set(test_names)))
    rows_by_test = (item_rows[test_names[item_rows] == name] for name in dict.fromkeys(test_names))
    selected_rows = np.concatenate([rows[:: -(-len(rows) // max_count_per_test)] for rows in rows_by_test])
    simulated = simulate_stimuli([stimuli[index].files[0] for index in selected_rows], mov_names)
    simulated_item_indices = item_indices[selected_rows][simulated.reference_indices]
    return FittingProblem(
        mov_names, movs, ratings, test_names, item_indices, simulated, simulated_item_indices, members
    )


def _compute_rmse(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.sqrt(np.mean((a - b) ** 2)))


class PredictionAccuracy(NamedTuple):
    """Each field is a value and the bounds of its 95% interval over items."""

    pearson: tuple[float, float, float]
    spearman: tuple[float, float, float]
    rmse: tuple[float, float, float]


def evaluate_predictions(problem: FittingProblem, predicted: np.ndarray) -> dict[str, PredictionAccuracy]:
    """Compares predictions with the ratings. A correlation with constant values is reported as 0.

    Args:
        problem: the rated stimuli.
        predicted: [stimuli], from 0 to 100.

    Returns:
        The accuracy in each listening test, by name.
    """

    def evaluate_test(test_mask: np.ndarray) -> PredictionAccuracy:
        scores, ratings, items = predicted[test_mask], problem.ratings[test_mask], problem.item_indices[test_mask]

        def estimate_correlation(transform: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            """Uses Fisher's z, so that the interval stays within -1 and 1."""

            def compute_z(indices: np.ndarray) -> float:
                correlation = compute_pearson(transform(scores[indices]), transform(ratings[indices]), default=0.0)
                return np.arctanh(correlation * (1 - 1e-6))

            return np.tanh(estimate_with_jackknife(compute_z, items))

        rmse = np.maximum(estimate_with_jackknife(lambda i: _compute_rmse(scores[i], ratings[i]), items), 0)
        pearson, spearman = estimate_correlation(np.asarray), estimate_correlation(rankdata)
        return PredictionAccuracy(*(tuple(estimate.tolist()) for estimate in (pearson, spearman, rmse)))

    return {name: evaluate_test(problem.test_names == name) for name in dict.fromkeys(problem.test_names.tolist())}


def estimate_uncertainty(
    predicted: np.ndarray, ratings: np.ndarray, test_names: np.ndarray, item_indices: np.ndarray
) -> Uncertainty:
    """Estimates the error of a score, and the smallest reliable difference between two. Tests have equal weight.

    The odds that two stimuli are ranked correctly are a logistic function of their score difference, fitted to all
    pairs of stimuli of the same item.

    Args:
        predicted: [stimuli], held-out scores from 0 to 100.
        ratings: [stimuli], the mean ratings.
        test_names: [stimuli], the listening test of each.
        item_indices: [stimuli].

    Returns:
        The mean RMS error, and the score difference with odds of 9 to 1, or None if there are no such pairs.
    """
    rms_errors, margins_by_test = [], []
    for mask in np.unique(test_names)[:, None] == test_names:
        rms_errors.append(np.sqrt(np.mean((predicted - ratings)[mask] ** 2)))
        is_same_item = item_indices[mask, None] == item_indices[mask]
        better, worse = np.nonzero(is_same_item & (ratings[mask, None] > ratings[mask]))
        margins_by_test += [predicted[mask][better] - predicted[mask][worse]] if len(better) else []

    def compute_negative_log_likelihood(difference: float) -> float:
        log_odds = np.log(_CLEAR_DIFFERENCE_ODDS)
        return sum(np.logaddexp(0, -log_odds * margins / difference).mean() for margins in margins_by_test)

    clear_difference = None
    if margins_by_test:
        clear_difference = round(minimize_scalar(compute_negative_log_likelihood, bounds=(1, _MAX_SCORE)).x)
    return Uncertainty(round(float(np.mean(rms_errors))), clear_difference)

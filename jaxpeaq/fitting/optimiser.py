"""Optimisation of the grading network's weights.

Listening tests are small and inconsistent with each other, so the network is strongly constrained: it maps one weighted
sum of the MOVs, the degradation, through one decreasing curve. The weights are regularised towards equal contributions,
because a MOV that is useless in one test is often needed in the next. Listeners spread any material over the full
scale, so the loss rewards correlation and equal standard deviation within each test. With many tests, each one's mean
error has little weight.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxpeaq.fitting.simulated import SimulatedStimuli
from jaxpeaq.grading.networks import GradingNetwork, compute_distortion_index, convert_to_mushra

_STEP_COUNT = 600
_HIGHER_IS_BETTER_MOVS = ("BandwidthTestB",)
# BandwidthRefB only gives the expected bandwidth. ADBB jumps when one frame is distorted, and falls as more are.
_ZERO_WEIGHT_MOVS = ("BandwidthRefB", "ADBB")
# These are near 0 for most stimuli, so their typical magnitude cannot set their weight. Each has its value for a clear
# artefact, and that artefact's initial degradation as a fraction of a typical stimulus's.
_SPARSE_MOVS = {
    "BriefDamage": (0.05, 0.4),
    "PreEcho": (0.12, 0.04),
    "TimeWarps": (0.2, 0.1),
    "ImageChange": (0.85, 0.3),
}
_MIN_TYPICAL_FRACTION = 0.05  # of a MOV's range. It bounds the weight of a MOV that is small in all rated stimuli.
_MIN_CORRELATION, _MAX_CORRELATION = 0.02, 0.3  # in the prior. The minimum gives every MOV a non-zero weight.
_CONSTANT_TOLERANCE = 1e-3  # A MOV with a smaller range counts as constant.
_MIN_NMR_DB = -30  # Identical signals are near -120 dB, which would compress the range of all other stimuli.
_ENDPOINT_WEIGHT = 10  # for the two ends of the scale, whose ratings are certain
_MAX_ENDPOINT_WIDTH = 0.13  # Only those ends have bounds this narrow.
_MIN_IDENTICAL_INDEX = 2.92  # the distortion index of a score of 100.1
_LINEAR_PENALTY_WEIGHT = 0.1  # A purely quadratic penalty would leave a bound slightly violated.
# Loss weights are relative to that of the correlation. Ratings are scaled to [0, 1].
_OFFSET_WEIGHT = 0.05  # of a test's squared mean error, which depends mainly on the test's other stimuli
_SIMULATED_WEIGHT = 3
# With fewer tests, the ratings' scale should prevail, so the simulated stimuli and the curve prior are weighted down.
_FULL_PRIOR_TEST_COUNT = 6
_CURVE_PENALTY_WEIGHT = 0.01  # of the squared distance from `_INITIAL_CURVE`. A free curve would overfit each test.
_HUBER_DELTA = 0.03  # The loss of a scale mismatch is quadratic below it, and linear above it.
_INITIAL_CURVE = {"gain": (1.5, 0.3, 0.7), "hidden_bias": (0, -0.5, -4), "output": (5, 3, 2), "output_bias": 7}


class _FitData(NamedTuple):
    rated_movs: Array  # [stimuli, MOVs], normalised
    ratings: Array  # [stimuli], from 0 to 1
    stimulus_weights: Array  # [tests, stimuli]: each row sums to 1, or to 0 for an excluded test
    simulated_movs: Array  # [simulated, MOVs], normalised
    bounds: Array  # [simulated, 2]
    order_margins: Array  # [simulated], by which each stimulus should score below the previous one
    order_weights: Array  # [simulated]
    simulated_weights: Array  # [simulated]
    prior_weights: Array  # [MOVs], negative for a MOV that decreases with degradation


def _compute_layer_weights(params: dict[str, Array], prior_weights: Array) -> tuple[Array, Array]:
    """Returns the hidden and output weights, biases last. Hidden units differ only in their gain and bias."""
    weights = prior_weights * jnp.exp(params["deviation"] - params["deviation"].mean())
    gains = jnp.exp(params["gain"])
    biases = params["hidden_bias"] - gains * jnp.minimum(weights, 0).sum()
    output = -jax.nn.softplus(params["output"])
    return jnp.vstack([jnp.outer(weights, gains), biases]), jnp.append(output, params["output_bias"])


def _compute_rating_loss(scores: Array, data: _FitData) -> Array:
    """Weights all tests equally. Least squares would shrink scores towards the mean, and overrate the worst stimuli."""

    def average_by_test(x: Array) -> Array:
        return (data.stimulus_weights * x).sum(axis=1, keepdims=True)

    centred_scores, centred_ratings = (x[None] - average_by_test(x[None]) for x in (scores, data.ratings))
    score_std, rating_std = (jnp.sqrt(average_by_test(x * x) + 1e-5) for x in (centred_scores, centred_ratings))
    correlation = average_by_test(centred_scores * centred_ratings) / (score_std * rating_std)
    offset = average_by_test((scores - data.ratings)[None])
    scale_mismatch = jnp.sqrt(
        (score_std - rating_std) ** 2
        + jnp.maximum(_OFFSET_WEIGHT, data.stimulus_weights.sum() ** -2) * offset**2
        + _HUBER_DELTA**2
    )
    return (scale_mismatch - correlation).sum() / data.stimulus_weights.sum()


def _compute_loss(params: dict[str, Array], data: _FitData, shrinkage: float) -> Array:
    hidden, output = _compute_layer_weights(params, data.prior_weights)
    rated_scores, simulated_scores = (
        convert_to_mushra(compute_distortion_index(movs, hidden, output)) / 100
        for movs in (data.rated_movs, data.simulated_movs)
    )
    bound_violation = jnp.abs(simulated_scores - jnp.clip(simulated_scores, data.bounds[:, 0], data.bounds[:, 1]))
    order_violation = jnp.maximum(simulated_scores - jnp.roll(simulated_scores, 1) + data.order_margins, 0)
    bound_weights = jnp.where(data.bounds[:, 1] - data.bounds[:, 0] < _MAX_ENDPOINT_WIDTH, _ENDPOINT_WEIGHT, 1)
    bound_penalty = bound_weights * (bound_violation**2 + _LINEAR_PENALTY_WEIGHT * bound_violation)
    simulated_loss = jnp.sum(data.simulated_weights * (bound_penalty + data.order_weights * order_violation**2))
    curve_penalty = sum(
        jnp.sum((params[name] - jnp.array(_INITIAL_CURVE[name])) ** 2) for name in ("gain", "hidden_bias")
    )
    prior_loss = _SIMULATED_WEIGHT * simulated_loss + _CURVE_PENALTY_WEIGHT * curve_penalty
    prior_loss *= jnp.minimum(data.stimulus_weights.sum() / _FULL_PRIOR_TEST_COUNT, 1) ** 2
    return _compute_rating_loss(rated_scores, data) + prior_loss + shrinkage * params["deviation"].var()


@jax.jit
def _optimise_weights(data: _FitData, shrinkage: float) -> tuple[Array, Array]:
    curve_params = {name: jnp.array(value, np.float32) for name, value in _INITIAL_CURVE.items()}
    params = curve_params | {"deviation": jnp.zeros_like(data.prior_weights)}
    adam = optax.adam(optax.cosine_decay_schedule(0.05, _STEP_COUNT))

    def apply_step(_: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        updates, optimiser_state = adam.update(jax.grad(_compute_loss)(state[0], data, shrinkage), state[1])
        return optax.apply_updates(state[0], updates), optimiser_state

    final_params, _ = lax.fori_loop(0, _STEP_COUNT, apply_step, (params, adam.init(params)))
    return _compute_layer_weights(final_params, data.prior_weights)


def _compute_mov_correlations(movs: np.ndarray, ratings: np.ndarray, stimulus_weights: np.ndarray) -> np.ndarray:
    """Returns each MOV's correlation with the ratings, averaged over tests. A test in which it is constant gives 0."""
    tests = [(movs[test_mask], ratings[test_mask]) for test_mask in stimulus_weights > 0 if test_mask.any()]
    correlations = [
        (y - y.mean()) @ x / (len(y) * (y.std() + _CONSTANT_TOLERANCE) * (x.std(axis=0) + _CONSTANT_TOLERANCE))
        for x, y in tests
    ]
    return np.mean(correlations, 0)


def _compute_prior_weights(
    mov_names: tuple[str, ...], movs: np.ndarray, ratings: np.ndarray, stimulus_weights: np.ndarray, ranges: np.ndarray
) -> np.ndarray:
    """Returns weights under which all reliable MOVs contribute equally to a typical stimulus, whose degradation is 1.

    `movs` are normalised, and `ranges` are their extents before normalisation.
    """
    is_decreasing = np.isin(mov_names, _HIGHER_IS_BETTER_MOVS)
    squared_movs = np.where(is_decreasing, 1 - movs, movs) ** 2
    typical_values = np.sqrt((stimulus_weights @ squared_movs).sum(axis=0) / stimulus_weights.sum())
    is_dense = ~np.isin(mov_names, [*_ZERO_WEIGHT_MOVS, *_SPARSE_MOVS]) & (ranges > _CONSTANT_TOLERANCE)
    signs = np.where(is_decreasing, -1, 1)
    correlations = -signs * _compute_mov_correlations(movs, ratings, stimulus_weights)
    reliability = is_dense * np.clip(correlations, _MIN_CORRELATION, _MAX_CORRELATION)
    total_reliability = max(reliability.sum(), _MIN_CORRELATION)
    weights = signs * reliability / np.maximum(typical_values, _MIN_TYPICAL_FRACTION) / total_reliability
    for index, name in enumerate(mov_names):
        if name in _SPARSE_MOVS:
            artefact_value, degradation = _SPARSE_MOVS[name]
            weights[index] = ranges[index] / artefact_value * degradation
    return weights


def fit_network(
    mov_names: tuple[str, ...],
    movs: np.ndarray,
    ratings: np.ndarray,
    test_names: np.ndarray,
    simulated: SimulatedStimuli,
    training_mask: np.ndarray,
    simulated_training_mask: np.ndarray,
    shrinkage: float,
) -> GradingNetwork:
    """Fits a network. Rows outside the masks have no effect: they only keep array shapes fixed across folds.

    Args:
        mov_names: the network's inputs.
        movs: [stimuli, MOVs].
        ratings: [stimuli], from 0 to 100.
        test_names: [stimuli], the listening test of each.
        simulated: simulated stimuli, with plausible bounds on their ratings.
        training_mask: bool [stimuli].
        simulated_training_mask: bool [simulated stimuli].
        shrinkage: the loss weight of the variance of log(weight / prior weight) across MOVs.

    Returns:
        The network, with weights rounded to 6 decimals.
    """
    training_movs = np.vstack([movs[training_mask], simulated.movs[simulated_training_mask]]).astype(float)
    minimum = training_movs.min(axis=0)
    minimum = np.where(["NMR" in name for name in mov_names], np.maximum(minimum, _MIN_NMR_DB), minimum)
    min_ranges = [_SPARSE_MOVS[name][0] if name in _SPARSE_MOVS else _CONSTANT_TOLERANCE / 2 for name in mov_names]
    ranges = np.maximum(training_movs.max(axis=0) - minimum, min_ranges)
    # The test's bandwidth enters relative to the reference's. Otherwise narrowband audio could never score 100.
    mixing, offsets = np.eye(len(mov_names)), np.zeros(len(mov_names))
    bandwidth_indices = [mov_names.index(name) for name in ("BandwidthRefB", "BandwidthTestB") if name in mov_names]
    if len(bandwidth_indices) == 2:
        reference_index, test_index = bandwidth_indices
        minimum[bandwidth_indices], ranges[bandwidth_indices] = 0, (minimum + ranges)[bandwidth_indices].max()
        mixing[reference_index, test_index], offsets[test_index] = -1, 1
    rated_movs, simulated_movs = (
        np.clip((x - minimum) / ranges, 0, 1) @ mixing + offsets for x in (movs, simulated.movs)
    )
    membership = (np.unique(test_names)[:, None] == test_names) * training_mask
    stimulus_weights = membership / np.maximum(membership.sum(axis=1, keepdims=True), 1)
    fields = (
        rated_movs,
        ratings / 100,
        stimulus_weights,
        simulated_movs,
        simulated.bounds / 100,
        simulated.order_constraints[:, 0] / 100,
        simulated.order_constraints[:, 1],
        simulated_training_mask / max(simulated_training_mask.sum(), 1),
        _compute_prior_weights(mov_names, rated_movs, ratings, stimulus_weights, ranges),
    )
    data = _FitData(*(jnp.asarray(field, np.float32) for field in fields))
    hidden, output = (np.asarray(weights, float) for weights in _optimise_weights(data, shrinkage))
    hidden = np.vstack([mixing @ hidden[:-1], hidden[-1] + offsets @ hidden[:-1]])  # Fold in the input transform.
    return GradingNetwork(
        tuple(minimum.tolist()),
        tuple((minimum + ranges).tolist()),
        tuple(map(tuple, hidden.round(6).tolist())),
        tuple(output.round(6).tolist()),
    )


def enforce_maximum_score(network: GradingNetwork, identical_movs: np.ndarray) -> GradingNetwork:
    """Raises the output bias, if necessary, until identical signals score 100. The fit only penalises a lower score.

    Args:
        network: a fitted network.
        identical_movs: [pairs, MOVs], of pairs whose test is a copy of the reference.

    Returns:
        The network with the adjusted bias.
    """
    lowest_index = np.asarray(network.compute_index(jnp.asarray(identical_movs), 0, 1)).min(initial=np.inf)
    bias = network.output[-1] + max(_MIN_IDENTICAL_INDEX - float(lowest_index), 0)
    return replace(network, output=(*network.output[:-1], round(bias, 6)))

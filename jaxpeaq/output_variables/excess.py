"""MOVs of the excess of one signal's pattern over the other's maximum within one frame on either side.

Each pattern defines two MOVs: `Added` is the test's excess, and `Missing` is the reference's.
"""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.distortions.modulation import compute_temporal_weight
from jaxpeaq.ear.patterns import LOUDNESS_EXPONENT
from jaxpeaq.ops.elementary import raise_to_power
from jaxpeaq.ops.numerics import compute_safe_sqrt, divide_or_zero

MISSING, ADDED = 0, 1  # index of the signal that has the excess
_LOW_BANDS = slice(35)  # to 1.2 kHz, where the ear resolves each partial of a voice
_RUNNING_MEAN_DECAY = 0.9  # per frame: a time constant of about 0.2 s
_LOUDNESS_EPSILON = 1e-6  # keeps a loudness-weighted mean finite in silence
_MODULATION_KNEE = 0.05  # the relative change at which log1p goes from linear to logarithmic


def compute_excess(analysis: Analysis, name: str, pattern: Array, signal_index: int) -> tuple[Array, Array]:
    """Compares one signal's pattern with the other's maximum over the previous, the same and the next frame.

    Args:
        analysis: the chunk's analysis.
        name: the prefix of the state's key.
        pattern: [frames, signal, channels, bands].
        signal_index: `MISSING` or `ADDED`.

    Returns:
        That signal's non-negative excess, and its pattern, each [frames, channels, bands]. Both are delayed by one
        frame, since the comparison needs the next frame.
    """
    history = analysis.state_store.prepend_history(f"{name} before", pattern, 2)
    delayed, other = history[1:-1, signal_index], history[:, 1 - signal_index]
    return jnp.maximum(delayed - jnp.maximum(jnp.maximum(other[:-2], other[1:-1]), other[2:]), 0), delayed


def delay_weight(analysis: Analysis, name: str, weight: Array) -> Array:
    """Returns the [frames, ...] `weight` delayed by one frame, which aligns it with the results of `compute_excess`."""
    return analysis.state_store.prepend_history(f"{name} weight", weight, 1)[:-1]


def compute_detail_pattern(analysis: Analysis) -> Array:
    """Returns [frames, signal, channels, bands]: the loudness after level and pattern adaptation."""
    return raise_to_power(analysis.pair.fft_patterns.adapted_excitation, LOUDNESS_EXPONENT)


def _compute_sum_ratio(analysis: Analysis, name: str, numerator: Array, denominator: Array) -> Array:
    return divide_or_zero(*analysis.fft_pool.compute_sums(name, numerator.sum(axis=-1), denominator.sum(axis=-1)))


def _average_by_loudness(analysis: Analysis, name: str, excess: Array) -> Array:
    """Returns the square root of the mean of `excess`, with each cell weighted by the reference's specific loudness."""
    weight = analysis.pair.fft_patterns.specific_loudness[:, 0] * analysis.fft_pool.delayed_mask[..., None]
    weight = delay_weight(analysis, name, weight)
    return compute_safe_sqrt(_compute_sum_ratio(analysis, name, excess * weight, weight))


def _compute_loudness_excess(analysis: Analysis, name: str, *, signal_index: int) -> Array:
    excess, pattern = compute_excess(analysis, name, analysis.pair.fft_patterns.specific_loudness, signal_index)
    return compute_safe_sqrt(_compute_sum_ratio(analysis, name, excess, pattern))


def _compute_detail_excess(analysis: Analysis, name: str, *, signal_index: int, bands: slice) -> Array:
    excess, pattern = compute_excess(analysis, name, compute_detail_pattern(analysis)[..., bands], signal_index)
    return compute_safe_sqrt(_compute_sum_ratio(analysis, name, excess, pattern))


def _compute_salient_detail_excess(analysis: Analysis, name: str, *, signal_index: int) -> Array:
    excess, pattern = compute_excess(analysis, name, compute_detail_pattern(analysis), signal_index)
    return _average_by_loudness(analysis, name, divide_or_zero(excess, pattern))


def _compute_peak_detail_excess(analysis: Analysis, name: str, *, signal_index: int) -> Array:
    excess, pattern = compute_excess(analysis, name, compute_detail_pattern(analysis), signal_index)
    return compute_safe_sqrt(compute_safe_sqrt(_compute_sum_ratio(analysis, name, excess**2, pattern**2)))


def _compute_swing_excess(analysis: Analysis, name: str, *, signal_index: int) -> Array:
    """The pattern is each band's level minus its running mean."""
    level = jnp.log(analysis.pair.fft_patterns.unsmeared)
    pattern = level - analysis.state_store.apply_lowpass(f"{name} mean", level, _RUNNING_MEAN_DECAY)
    return _average_by_loudness(analysis, name, compute_excess(analysis, name, pattern, signal_index)[0])


def _compute_wander_excess(analysis: Analysis, name: str, *, signal_index: int) -> Array:
    """The pattern is each band's level minus a running mean that is weighted by the reference's loudness."""
    patterns = analysis.pair.fft_patterns
    level, weight = jnp.log(patterns.unsmeared), patterns.specific_loudness[:, :1]
    terms = jnp.concatenate([level * weight, weight], axis=1)
    means = analysis.state_store.apply_lowpass(f"{name} mean", terms, _RUNNING_MEAN_DECAY)
    pattern = level - means[:, :2] / (means[:, 2:] + _LOUDNESS_EPSILON)
    return _average_by_loudness(analysis, name, compute_excess(analysis, name, pattern, signal_index)[0])


def _compute_shape_excess(analysis: Analysis, name: str, *, signal_index: int) -> Array:
    """The pattern is each band's level minus the frame's mean level."""
    patterns = analysis.pair.fft_patterns
    level, weight = jnp.log(patterns.unsmeared), patterns.specific_loudness[:, :1]
    mean = (level * weight).sum(axis=-1, keepdims=True) / (weight.sum(axis=-1, keepdims=True) + _LOUDNESS_EPSILON)
    return _average_by_loudness(analysis, name, compute_excess(analysis, name, level - mean, signal_index)[0])


def _compute_modulation_excess(analysis: Analysis, name: str, *, signal_index: int) -> Array:
    patterns = analysis.pair.fft_patterns
    weight = compute_temporal_weight(patterns, level_weight=100) * analysis.fft_pool.delayed_mask[..., None]
    weights = jnp.stack([weight / (1 + patterns.modulation[:, 0]), weight], axis=1)
    relative_weight, weight = delay_weight(analysis, name, weights).swapaxes(0, 1)
    excess, _ = compute_excess(analysis, name, patterns.modulation, signal_index)
    return jnp.log1p(_compute_sum_ratio(analysis, name, excess * relative_weight, weight) / _MODULATION_KNEE)


_FUNCTIONS_BY_PATTERN: dict[str, Callable[..., Array]] = {
    "Loudness": _compute_loudness_excess,
    "Detail": partial(_compute_detail_excess, bands=slice(None)),
    "LowDetail": partial(_compute_detail_excess, bands=_LOW_BANDS),
    "SalientDetail": _compute_salient_detail_excess,
    "PeakDetail": _compute_peak_detail_excess,
    "Swing": _compute_swing_excess,
    "Wander": _compute_wander_excess,
    "Shape": _compute_shape_excess,
    "Modulation": _compute_modulation_excess,
}
EXCESS_MOVS = {
    prefix + pattern_name: partial(function, signal_index=signal_index)
    for pattern_name, function in _FUNCTIONS_BY_PATTERN.items()
    for signal_index, prefix in ((MISSING, "Missing"), (ADDED, "Added"))
}

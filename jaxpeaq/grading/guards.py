"""Guards on a model's input and output, for distortion that is unlike its training data.

Every model was fitted on distortion that is spread over the entire programme, and that leaves it recognisable. So two
rules apply to all of them. A silent or undistorted part must not dilute the distortion elsewhere (`pool_channels`).
And the grade must not exceed a ceiling that depends on the change in loudness (`compute_overall_change`).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.analysis import Analysis
from jaxpeaq.constants import HOP_SAMPLES, SILENCE_AMPLITUDE
from jaxpeaq.distortions.waveforms import LEFT, REFERENCE, RIGHT, TEST
from jaxpeaq.ops.numerics import compute_safe_sqrt, convert_to_db, divide_or_zero, make_constant, reduce_short_axis

# A mean of decibels is up to 6 dB below the linear mean for codecs, and 100 dB below it if one part is undistorted.
_BLEND_START_DB, _BLEND_END_DB = 6, 12
# Loudness added where the reference has none has a low weight, since a separator's leakage there is not severe.
_ADDED_LOUDNESS_WEIGHT = 0.01
_MAX_BRIEF_ADDED_CHANGE = 0.6  # Lightly clipped speech has a loudness change of 0.8, yet listeners rate it good.
_MAX_ADDED_FRACTION_OF_LOSS = 0.02  # A frame's change is a loss if added loudness is less than this fraction of it.
_INVERSION_CHANGE = 0.7  # the change when the correlation between the channels goes from 1 to -1


class Ceiling(NamedTuple):
    """The maximum ODG as a piecewise-linear function of the overall change. Codecs stay below it, even at 8 kbit/s."""

    changes: tuple[float, ...]
    odgs: tuple[float, ...]

    def interpolate_odg(self, change: Array) -> Array:
        """Returns `jnp.interp(change, changes, odgs)` for a scalar, without its search, which is a loop on a GPU."""
        fractions = jnp.clip((change - make_constant(self.changes[:-1])) / make_constant(np.diff(self.changes)), 0, 1)
        return self.odgs[0] + jnp.sum(fractions * make_constant(np.diff(self.odgs)))


# The ITU's scale is for small impairments, so it reaches its minimum at a smaller change than a MUSHRA scale does.
SMALL_IMPAIRMENT_CEILING = Ceiling((0.3, 0.42, 0.6, 1), (0.23, -1, -3.5, -3.9))
INTERMEDIATE_QUALITY_CEILING = Ceiling((0.28, 0.4, 0.55, 0.68, 0.8, 1), (0, -0.8, -1.25, -2.2, -3.1, -3.8))


def compute_overall_change(analysis: Analysis, *, include_inversion: bool) -> Array:
    """Pools the per-frame loudness change over all frames so far, including those outside the data boundaries.

    The result is an eighth-power mean, weighted by loudness to the fourth power, so that a brief artifact in a loud
    passage affects it. Only a loss or a sustained change can exceed `_MAX_BRIEF_ADDED_CHANGE`.

    Args:
        analysis: the chunk's analysis.
        include_inversion: whether a decrease in the correlation between the channels also counts as a change.

    Returns:
        A scalar from 0 to 1, for the worse channel.
    """
    fraction, loudness, added_loudness = analysis.pair.loudness_change
    lost_fraction = jnp.where(added_loudness < _MAX_ADDED_FRACTION_OF_LOSS * fraction * loudness, fraction, 0)
    change_term = loudness**4 * fraction**8 + _ADDED_LOUDNESS_WEIGHT * added_loudness**4
    terms = [change_term, loudness**4 * lost_fraction**8, loudness**4, loudness * fraction**4, loudness]
    sums = analysis.state_store.accumulate_sum("plain change", jnp.stack(terms, axis=1), analysis.pair.valid_frame_mask)
    change_sum, loss_sum, weight_sum, sustained_sum, loudness_sum = reduce_short_axis(jnp.maximum, sums, 1)
    change, loss = (compute_safe_sqrt(_compute_ratio_fourth_root(x, weight_sum)) for x in (change_sum, loss_sum))
    severe_change = jnp.maximum(loss, _compute_ratio_fourth_root(sustained_sum, loudness_sum))
    change = jnp.minimum(jnp.minimum(change, 1), jnp.maximum(severe_change, _MAX_BRIEF_ADDED_CHANGE))
    if not include_inversion:
        return change
    reference_correlation, test_correlation = (
        analysis.pair.waveform_statistics.compute_correlation((signal, LEFT), (signal, RIGHT))
        for signal in (REFERENCE, TEST)
    )
    return jnp.maximum(change, _INVERSION_CHANGE * (reference_correlation - test_correlation) / 2)


def _compute_ratio_fourth_root(numerator: Array, denominator: Array) -> Array:
    return compute_safe_sqrt(compute_safe_sqrt(divide_or_zero(numerator, denominator)))


def pool_channels(analysis: Analysis, movs: dict[str, Array]) -> Array:
    """Reduces each MOV over the channels, without dilution by a silent or undistorted one.

    Args:
        analysis: the chunk's analysis.
        movs: each MOV, as [channels] or as a scalar.

    Returns:
        [MOVs]. For a typical pair, each is the mean over the channels (§5.3).
    """
    weights = _compute_channel_weights(analysis)
    weight_sum = reduce_short_axis(jnp.add, weights, 0)

    def average_channels(values: Array) -> Array:
        return divide_or_zero(reduce_short_axis(jnp.add, values * weights, 0), weight_sum) if values.ndim else values

    def pool_nmr(name: str) -> Array:
        """Blends from the mean of decibels to the linear mean as the gap between them grows."""
        if name == "SegmentalNMRB":  # It is also a mean of decibels over the frames.
            ratios = analysis.fft_pool.compute_mean("plain NMR", analysis.pair.coarse_noise_to_mask.mean(axis=-1))
        else:
            ratios = 10 ** (movs[name] / 10)
        linear_mean_db, mean_db = convert_to_db(average_channels(ratios) + 1e-20), average_channels(movs[name])
        return mean_db + (linear_mean_db - mean_db) * jnp.clip(
            (linear_mean_db - mean_db - _BLEND_START_DB) / (_BLEND_END_DB - _BLEND_START_DB), 0, 1
        )

    return jnp.stack([pool_nmr(name) if "NMR" in name else average_channels(values) for name, values in movs.items()])


def _compute_channel_weights(analysis: Analysis) -> Array:
    """Returns [channels]: 1 if either signal has exceeded the silence threshold, falling to 0 if both are zero."""
    max_energy = reduce_short_axis(jnp.maximum, lax.stop_gradient(analysis.signals.hop_energies), 1).max(axis=0)
    relative_energy = max_energy / np.float32(HOP_SAMPLES * SILENCE_AMPLITUDE**2)
    return jnp.minimum(analysis.state_store.accumulate_maximum("loudest hop", relative_energy), 1)

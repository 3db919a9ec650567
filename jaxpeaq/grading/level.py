"""The test's level relative to the reference's, with an estimator that is robust to noise, dropouts and lost bands."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.constants import FRAME_MULTIPLE
from jaxpeaq.ops.elementary import compute_decibels
from jaxpeaq.ops.numerics import divide_or_zero, reduce_short_axis

_TRIM_QUANTILES = 0.3, 0.7  # The bands' level differences are averaged between these.
# Codecs change the level by about this much, which changes a grade by under 0.3. The ramp keeps grades continuous.
_MAX_IGNORED_DB, _RAMP_DB = 0.7, 0.2
_MAX_ERROR_DB = 60


def estimate_level_difference(analysis: Analysis) -> Array:
    """Estimates the level difference over all the audio so far.

    Each cell's difference is weighted by the product of its two magnitudes, so a cell that either signal lacks has no
    weight. A gain on the test therefore changes the result by exactly that gain.

    Args:
        analysis: the chunk's analysis.

    Returns:
        A scalar: the test's level minus the reference's, in dB.
    """
    reference, test = analysis.signals.sampled_band_energies.swapaxes(0, 1)
    weights = jnp.sqrt(reference) * jnp.sqrt(test)
    terms = jnp.stack([weights * compute_decibels(test / reference), weights], axis=1)
    frame_mask = analysis.pair.valid_frame_mask[::FRAME_MULTIPLE]
    channel_sums = analysis.state_store.accumulate_sum("level difference", terms, frame_mask)
    sums, band_weights = reduce_short_axis(jnp.add, channel_sums, 1)
    differences, fractions = divide_or_zero(sums, band_weights), divide_or_zero(band_weights, band_weights.sum())
    # A weighted interquantile mean from pairwise comparisons, since a sort is slow to compile for a GPU.
    is_earlier = np.tri(len(sums), k=-1, dtype=bool)
    is_lower = jnp.where(is_earlier, differences <= differences[:, None], differences < differences[:, None])
    ranks = jnp.where(is_lower, fractions, 0).sum(axis=1)
    trimmed_fractions = jnp.clip(ranks + fractions, *_TRIM_QUANTILES) - jnp.clip(ranks, *_TRIM_QUANTILES)
    return divide_or_zero((trimmed_fractions * differences).sum(), trimmed_fractions.sum())


def compute_level_error(difference_db: Array) -> Array:
    """Returns the part of `difference_db` that the level guard corrects, in dB: exactly 0 up to `_MAX_IGNORED_DB`."""
    ramp = jnp.clip((jnp.abs(difference_db) - _MAX_IGNORED_DB) / _RAMP_DB, 0, 1)
    return ramp * jnp.clip(difference_db, -_MAX_ERROR_DB, _MAX_ERROR_DB)

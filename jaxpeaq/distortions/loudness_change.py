"""The fraction of each frame's loudness that the test has lost or added.

Unlike the standard's distortions, it has no adaptation, and increases monotonically with the degradation.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxpeaq.ear.patterns import Patterns
from jaxpeaq.ops.numerics import compute_excess_fraction

# Loudness is in the units of `Patterns.simple_loudness`, in which the internal noise is about 1.
_HALF_WEIGHT_LOUDNESS = 4  # Sound added to a band at this loudness, some 20 dB above that noise, has a weight of 0.5.
_LOUDNESS_FLOOR = 0.1
_ADDED_SOUND_WEIGHT = 4.6  # Listeners penalise added sound far more than a loss of the same size.
_GAIN_WEIGHT = 0.7  # of a uniform increase in level, which removes no sound


class LoudnessChange(NamedTuple):
    """The change in each frame, each [frames, channels]."""

    fraction: Array  # 0 if the frame is unchanged, and 1 if it is entirely lost or masked
    reference_loudness: Array
    excess_loudness: Array  # of the test over the reference


def compute_loudness_change(patterns: Patterns) -> LoudnessChange:
    """Compares the loudness of the test and the reference.

    Args:
        patterns: an ear model's output. No gradient flows to it.

    Returns:
        The change in each frame and channel.
    """
    audible = jnp.maximum(lax.stop_gradient(patterns.simple_loudness) - patterns.bands.internal_noise**0.3, 0)
    reference, test = audible[:, 0], audible[:, 1]
    loudness = reference.mean(axis=-1)
    lost_fraction = jnp.maximum(reference - test, 0).mean(axis=-1) / (loudness + _LOUDNESS_FLOOR)
    gain = jnp.maximum(((reference * test).sum(axis=-1) + 1) / ((reference * reference).sum(axis=-1) + 1), 1)
    # All bands have equal weight here, since added noise is most audible in the bands that were quiet.
    added_fractions = compute_excess_fraction(gain[..., None] * reference, test, offset=_HALF_WEIGHT_LOUDNESS)
    added_fraction = added_fractions.mean(axis=-1)
    increase = jnp.maximum(_GAIN_WEIGHT * (1 - 1 / gain), _ADDED_SOUND_WEIGHT * added_fraction)
    fraction = jnp.minimum(jnp.maximum(lost_fraction, increase), 1)
    return LoudnessChange(fraction, loudness, jnp.maximum(test - reference, 0).mean(axis=-1))

"""The structural dissimilarity of two level patterns, in patches of about 2 Bark by 50 ms."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.ear.bands import FINE_BANDS
from jaxpeaq.ops.numerics import make_constant, multiply_matrices, reduce_short_axis
from jaxpeaq.state import StateStore

_PATCH_MASK = np.abs(np.arange(len(FINE_BANDS))[:, None] - np.arange(4, len(FINE_BANDS) - 4, 4)) <= 4
_PATCH_WEIGHTS = make_constant(_PATCH_MASK / _PATCH_MASK.sum(axis=0))
_DECAY_PER_FRAME = 0.6


def compute_structure_mismatch(level: Array, variance_floor: float, state_store: StateStore, name: str) -> Array:
    """Compares the variation of the reference and the test within each patch.

    Args:
        level: [frames, signal, channels, 109 bands], in dB.
        variance_floor: the variance, in dB squared, below which a patch is treated as constant.
        state_store: the filter states.
        name: the prefix of the state key.

    Returns:
        [frames, channels, patches]: 0 where the levels differ only by an offset, and 1 where they are uncorrelated.
    """
    level_sum, difference = level[:, 0] + level[:, 1], level[:, 0] - level[:, 1]
    moments = multiply_matrices(jnp.stack([level_sum, difference, level_sum**2, difference**2], axis=1), _PATCH_WEIGHTS)
    smoothed = state_store.apply_lowpass(f"{name} patches", moments, _DECAY_PER_FRAME)
    variances = jnp.maximum(smoothed[:, 2:] - smoothed[:, :2] ** 2, 0)
    return 2 * variances[:, 1] / (reduce_short_axis(jnp.add, variances, 1) + 2 * variance_floor)

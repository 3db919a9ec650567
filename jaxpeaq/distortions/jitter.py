"""The test's delay in each frame, from which jitter is measured."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.constants import FRAME_SAMPLES
from jaxpeaq.ops.correlation import compute_whitened_correlation
from jaxpeaq.ops.numerics import find_max_index, interpolate_parabolic_peak, make_constant

_MAX_LAG_SAMPLES = 480  # 10 ms
_BIN_COUNT = 342  # to 8 kHz, below which codecs preserve the waveform best
_BIN_WEIGHTS = make_constant(np.hanning(_BIN_COUNT) / np.hanning(_BIN_COUNT).sum() * FRAME_SAMPLES / 2)


def estimate_local_delay(spectra: Array) -> tuple[Array, Array]:
    """Estimates the delay of the test relative to the reference in each frame.

    Args:
        spectra: complex [frames, signal, channels, 1023], from bin 1.

    Returns:
        The delay in samples, and the height of its correlation peak, from 0 to 1. Each is [frames].
    """
    # Whitening gives all audible bins the same magnitude, so that a loud tone cannot make the delay ambiguous.
    correlation = jnp.abs(compute_whitened_correlation(spectra, _BIN_WEIGHTS[1:], _MAX_LAG_SAMPLES))
    peak_index = jnp.clip(find_max_index(correlation, axis=1), 1, 2 * _MAX_LAG_SAMPLES - 1)
    neighbourhood = jnp.take_along_axis(correlation, peak_index[:, None] + np.arange(-1, 2), axis=1)
    offset, height = interpolate_parabolic_peak(*neighbourhood.T)
    return peak_index - _MAX_LAG_SAMPLES + offset, height

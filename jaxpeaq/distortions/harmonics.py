"""The harmonic structure of each frame's error (§4.8)."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.constants import INT16_FULL_SCALE
from jaxpeaq.ops.correlation import compute_normalised_autocorrelation
from jaxpeaq.ops.elementary import compute_log
from jaxpeaq.ops.numerics import compute_squared_magnitude, make_constant

ENERGY_THRESHOLD = 8000 / INT16_FULL_SCALE**2  # §5.2.4.3
_LAG_COUNT = 256
_WINDOW = make_constant(np.sqrt(8 / 3) * np.hanning(_LAG_COUNT) / _LAG_COUNT)
_POWER_FLOOR = 1e-10  # keeps the logarithm of an empty bin finite


def compute_error_harmonic_structure(spectra: Array) -> Array:
    """Finds the largest peak in the spectrum of the error's autocorrelation.

    Args:
        spectra: power spectra, [frames, signal, channels, 1025].

    Returns:
        The peak's height times 1000, [frames, channels].
    """
    powers = spectra[..., 1 : 2 * _LAG_COUNT] + _POWER_FLOOR
    # The outer ear's weight cancels in the ratio, except that it removes 0 Hz.
    error = jnp.pad(compute_log(powers[:, 1] / powers[:, 0]), ((0, 0), (0, 0), (1, 0)))
    correlation = compute_normalised_autocorrelation(error)
    centred = correlation - correlation.mean(axis=-1, keepdims=True)
    spectrum = compute_squared_magnitude(jnp.fft.rfft(centred * _WINDOW))
    is_increasing = spectrum[..., 1:] > spectrum[..., :-1]  # Only a peak after a local minimum counts.
    return 1000 * jnp.where(is_increasing, spectrum[..., 1:], 0).max(axis=-1)

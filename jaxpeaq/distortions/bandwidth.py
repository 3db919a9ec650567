"""The bandwidth of each frame: the highest FFT bin above the test's noise floor (§4.4)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.ops.numerics import make_constant

MIN_WIDEBAND_BIN_COUNT = 346  # 8.1 kHz
_NOISE_FLOOR_START_BIN = 921  # 21.6 kHz


class Bandwidths(NamedTuple):
    """The bandwidths of a chunk's frames."""

    bin_count: Array  # [frames, signal, channels]
    is_silent: Array  # [frames, channels]: the test has no noise floor, so every bin passes the threshold


def compute_bandwidths(spectra: Array) -> Bandwidths:
    """Computes the bandwidths of the reference and the test.

    Args:
        spectra: power spectra, [frames, signal, channels, 1025].

    Returns:
        The bandwidths, in FFT bins.
    """
    threshold = spectra[:, 1, :, _NOISE_FLOOR_START_BIN:1024].max(axis=-1, keepdims=True)
    bins, bin_counts = slice(1, _NOISE_FLOOR_START_BIN), make_constant(np.arange(2, _NOISE_FLOOR_START_BIN + 1))
    reference = jnp.where(spectra[:, 0, :, bins] >= 10 * threshold, bin_counts, 0).max(axis=-1)
    test_mask = (spectra[:, 1, :, bins] >= 10**0.5 * threshold) & (bin_counts <= reference[..., None])
    test = jnp.where(test_mask, bin_counts, 0).max(axis=-1)
    return Bandwidths(jnp.stack([reference, test], axis=1).astype(spectra.dtype), threshold[..., 0] == 0)

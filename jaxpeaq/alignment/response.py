"""Estimation of the filter that inverts the test's time-invariant, smooth frequency response.

Only power that covaries with the reference's counts as a response, so noise and missing bands are not compensated.
"""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxpeaq.alignment.waveforms import compute_spectra, get_hann_window

RESPONSE_TAP_COUNT = 4096
_SMOOTHING_OCTAVES = 0.08  # the standard deviation of a Gaussian that is about a fifth of an octave wide
_MIN_POWER_CORRELATION = 0.5  # between the two signals in one FFT bin, for that bin to be used
_MAX_ATTENUATION_DB = 24  # below the median gain. A band that is attenuated more counts as missing.
_BIN_OCTAVES = np.log2(np.maximum(np.arange(RESPONSE_TAP_COUNT // 2 + 1), 1))


def estimate_inverse_response(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Designs a linear-phase FIR filter from the regression of the test's power spectra on the reference's.

    Args:
        blocks: of an aligned pair, each float [reference and test, samples, channels].

    Returns:
        Float32 [RESPONSE_TAP_COUNT, channels], with a delay of half its length.
    """
    frame_count, sums, products = 0, np.zeros(1), np.zeros(1)
    for block in (block for block in blocks if block.shape[1] >= RESPONSE_TAP_COUNT):
        frames = sliding_window_view(block, RESPONSE_TAP_COUNT, axis=1)[:, :: RESPONSE_TAP_COUNT // 2]
        powers = np.square(np.abs(compute_spectra(frames * get_hann_window(RESPONSE_TAP_COUNT))), dtype=float)
        frame_count, sums = frame_count + powers.shape[1], sums + powers.sum(axis=1)
        products = products + np.einsum("afcl,bfcl->abcl", powers, powers)
    if not frame_count:
        return np.eye(RESPONSE_TAP_COUNT, 1, -(RESPONSE_TAP_COUNT // 2), np.float32)
    (reference_variance, covariance), (_, test_variance) = products - sums[:, None] * sums / frame_count + 1e-40
    gains_db = 10 * np.log10(np.maximum(covariance / np.abs(reference_variance), 1e-20))
    correlations = covariance / np.sqrt(np.abs(reference_variance * test_variance))
    weights = np.maximum(correlations - _MIN_POWER_CORRELATION, 0) * (reference_variance > 1e-30)
    inverse_gains = 10 ** (-np.array([_smooth_gains(*channel) for channel in zip(gains_db, weights, strict=True)]) / 20)
    taps = np.fft.fftshift(np.fft.irfft(inverse_gains), axes=1) * np.hanning(RESPONSE_TAP_COUNT + 1)[:-1]
    return taps.T.astype(np.float32)


def _smooth_gains(gains_db: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns [bins] in dB. The gain of an unused bin is interpolated from the nearest used bins."""
    weights[:2] = 0
    if not weights.any():
        return np.zeros_like(gains_db)
    octave_weights = weights * 2**-_BIN_OCTAVES
    order = np.argsort(gains_db)
    median_gain_db = gains_db[order[np.searchsorted(np.cumsum(octave_weights[order]), octave_weights.sum() / 2)]]
    bins = np.flatnonzero((weights > 0) & (gains_db > median_gain_db - _MAX_ATTENUATION_DB))
    kernels = np.exp(-0.5 * ((_BIN_OCTAVES[bins, None] - _BIN_OCTAVES[bins]) / _SMOOTHING_OCTAVES) ** 2) * weights[bins]
    smoothed_db = np.einsum("ij,j->i", kernels, gains_db[bins]) / kernels.sum(axis=1)
    return np.interp(_BIN_OCTAVES, _BIN_OCTAVES[bins], smoothed_db)

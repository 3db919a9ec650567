"""Binaural cues in each time-frequency cell: interaural time (ITD) and level (ILD) differences, and coherence (IACC).

Each of the 109 bands is widened to one critical band. A positive difference means that the left ear is earlier, or
louder.

The paper sums Hann windows of 21 ms, which overlap by 7/8, so eight make a frame. The FFT model's single window
approximates them: it is widened to their combined temporal weighting, and its bins are smoothed to their resolution.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.constants import FRAME_SAMPLES, SAMPLE_RATE
from jaxpeaq.ear.bands import (
    FINE_BANDS,
    compute_grouping_matrix,
    compute_outer_ear_gain,
    convert_bark_to_hz,
    convert_hz_to_bark,
)
from jaxpeaq.ear.spectrum import WINDOW
from jaxpeaq.ops.banded import compute_banded_sums
from jaxpeaq.ops.correlation import compute_smoothed_spectra, find_band_correlation_peaks
from jaxpeaq.ops.layout import transpose_array
from jaxpeaq.ops.numerics import compute_safe_sqrt, convert_to_db, divide_or_zero, make_constant

MAX_ITD_SECONDS = 1e-3
_SHORT_WINDOW_SAMPLES = 1024  # the length of one of the paper's windows
_BIN_INDICES = np.arange(2, 410)  # of such a window: from 94 Hz to the upper edge of the last widened band
_BIN_RADIANS_PER_SAMPLE = 2 * np.pi * _BIN_INDICES / _SHORT_WINDOW_SAMPLES
_TAPER_COEFFICIENT = 0.25
_WIDENED_WINDOW = WINDOW * (1 + _TAPER_COEFFICIENT * np.cos(2 * np.pi * np.arange(FRAME_SAMPLES) / FRAME_SAMPLES))
# Converts the energy under the widened window to that under a short window.
_ENERGY_SCALE = np.sum((np.hanning(_SHORT_WINDOW_SAMPLES) * 4 / _SHORT_WINDOW_SAMPLES) ** 2) / np.sum(
    _WIDENED_WINDOW**2
)
_LAG_STEP_SAMPLES = 6  # a third of the half-width of the widest band's correlation envelope
_MAX_LAG_SAMPLES = round(MAX_ITD_SECONDS * SAMPLE_RATE)
# The band indices at which the matrix multiplications are divided, selected to skip as many zeros as possible.
_BAND_SPLITS = (16, 29, 41, 51, 59, 66, 72, 77, 82, 87, 91, 95, 99, 103, 106)


def _compute_band_weights() -> np.ndarray:
    """Returns the outer ear's weighting and the grouping into critical bands, [bins, bands]."""
    pitch = convert_hz_to_bark(FINE_BANDS.centre_hz)
    lower_hz, upper_hz = convert_bark_to_hz(pitch - 0.5), convert_bark_to_hz(pitch + 0.5)
    grouping = compute_grouping_matrix(lower_hz, upper_hz, _SHORT_WINDOW_SAMPLES)[_BIN_INDICES]
    gain = compute_outer_ear_gain(_BIN_INDICES * SAMPLE_RATE / _SHORT_WINDOW_SAMPLES)
    return make_constant(grouping * (_ENERGY_SCALE * gain[:, None] ** 2))


_BAND_WEIGHTS = _compute_band_weights()


class Cues(NamedTuple):
    """Binaural cues, each [frames, signal, bands]."""

    itd: Array  # seconds
    ild: Array  # dB
    iacc: Array  # 0 to 1
    energy: Array  # the mean of both ears, in units of the internal noise


def compute_cues(spectra: Array) -> Cues:
    """Computes the binaural cues. The ITD is the lag of a band's highest cross-correlation within +-1 ms.

    Args:
        spectra: complex [frames, signal, channels, bins], from bin 1. Mono is treated as a frontal source.

    Returns:
        The cues of each signal.
    """
    channel_count = spectra.shape[2]

    def restore_layout(x: Array) -> Array:
        return transpose_array(x).reshape(*spectra.shape[:2], len(FINE_BANDS))

    rows = spectra.reshape(-1, *spectra.shape[2:])
    powers, cross = compute_smoothed_spectra(rows, _TAPER_COEFFICIENT, len(_BIN_INDICES))
    noise = FINE_BANDS.internal_noise[:, None]
    get_energy = compute_banded_sums(powers, _BAND_WEIGHTS[..., None], _BAND_SPLITS)
    left, right = get_energy(0, 0) / noise, get_energy(0, channel_count - 1) / noise
    energy = (left + right) / 2
    if channel_count == 1:
        energy = restore_layout(energy)
        return Cues(jnp.zeros_like(energy), jnp.zeros_like(energy), jnp.ones_like(energy), energy)
    lag, peak = find_band_correlation_peaks(
        cross, _BAND_WEIGHTS, _BAND_SPLITS, _BIN_RADIANS_PER_SAMPLE, _MAX_LAG_SAMPLES, _LAG_STEP_SAMPLES
    )
    # The floor bounds the level difference when one ear is silent.
    ild = convert_to_db((left + 1e-4 * energy + 1e-6) / (right + 1e-4 * energy + 1e-6))
    iacc = jnp.minimum(divide_or_zero(peak / noise, compute_safe_sqrt(left) * compute_safe_sqrt(right)), 1)
    return Cues(*map(restore_layout, (lag / SAMPLE_RATE, ild, iacc, energy)))

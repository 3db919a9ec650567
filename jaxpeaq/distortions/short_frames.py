"""Energies in frames that are short enough to resolve pre-echo and clicks, with no outer-ear weighting.

Frames overlap by half. Frame 0 starts half a frame early, so that the initial samples have the same weight as others.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.ear.bands import compute_grouping_matrix, convert_bark_to_hz, convert_hz_to_bark
from jaxpeaq.ops.numerics import compute_squared_magnitude, make_constant, multiply_matrices

SHORT_HOP_SAMPLES = 256
_BAND_WIDTH_BARK = 0.75
_HIGH_BAND_HOP_SAMPLES = 64


def _extract_overlapping_frames(samples: Array, hop_length: int) -> Array:
    """Converts [..., hops * hop_length] to [..., hops, 2 * hop_length]."""
    hops = samples.reshape(*samples.shape[:-1], -1, hop_length)
    previous_hops = jnp.pad(hops[..., :-1, :], [(0, 0)] * (hops.ndim - 2) + [(1, 0), (0, 0)])
    return jnp.concatenate([previous_hops, hops], axis=-1)


def _make_hann_window(hop_length: int) -> np.ndarray:
    return np.hanning(2 * hop_length + 1)[:-1]


def _compute_band_weights() -> np.ndarray:
    """Returns [bins, bands], from 0 Hz to 24 kHz. No band is narrower than a bin."""
    bin_width_hz = SAMPLE_RATE / (2 * SHORT_HOP_SAMPLES)
    pitches = np.arange(_BAND_WIDTH_BARK, convert_hz_to_bark(SAMPLE_RATE / 2) - _BAND_WIDTH_BARK / 2, _BAND_WIDTH_BARK)
    edges_hz = np.maximum(convert_bark_to_hz(pitches), bin_width_hz * np.arange(1, len(pitches) + 1))
    return compute_grouping_matrix(np.append(-np.inf, edges_hz), np.append(edges_hz, np.inf), 2 * SHORT_HOP_SAMPLES)


def compute_short_band_energies(samples: Array, gain: Array) -> Array:
    """Computes the band energies of each short frame, at playback level.

    Args:
        samples: [channels, hops * SHORT_HOP_SAMPLES].
        gain: the amplitude factor from full scale to playback level.

    Returns:
        [hops, channels, bands].
    """
    window = make_constant(_make_hann_window(SHORT_HOP_SAMPLES) * 2 / SHORT_HOP_SAMPLES)
    powers = compute_squared_magnitude(jnp.fft.rfft(_extract_overlapping_frames(samples, SHORT_HOP_SAMPLES) * window))
    return multiply_matrices(powers, make_constant(_compute_band_weights())).swapaxes(0, 1) * gain**2


def compute_high_frequency_energies(samples: Array, cutoff_fraction: float) -> Array:
    """Computes each frame's contribution to the sum of squares above a cutoff frequency.

    Args:
        samples: [channels, samples].
        cutoff_fraction: the cutoff, as a fraction of the Nyquist frequency.

    Returns:
        [channels, frames].
    """
    hop_length = _HIGH_BAND_HOP_SAMPLES
    bin_indices = np.arange(np.ceil(cutoff_fraction * hop_length), hop_length + 1)
    angles = np.pi / hop_length * np.arange(2 * hop_length)[:, None] * bin_indices
    window = _make_hann_window(hop_length)[:, None]
    scaled_window = window * np.sqrt(np.where(bin_indices < hop_length, 1, 0.5) / np.sum(window**2))
    basis = make_constant(np.hstack([scaled_window * np.cos(angles), scaled_window * np.sin(angles)]))
    padded = jnp.pad(samples, ((0, 0), (0, hop_length + -samples.shape[1] % hop_length)))
    coefficients = multiply_matrices(_extract_overlapping_frames(padded, hop_length), basis)
    return jnp.sum(coefficients * coefficients, axis=-1)

"""The FFT-based ear model from power spectra to excitations (§2.1.4 to §2.1.9).

An excitation is the energy in each band after spreading to adjacent bands and later frames, as in the ear.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.ear.bands import (
    Bands,
    compute_fft_band_edges,
    compute_grouping_matrix,
    compute_outer_ear_gain,
    convert_bark_to_hz,
)
from jaxpeaq.ear.spectrum import BIN_FREQUENCIES_HZ
from jaxpeaq.ops.banded import multiply_banded_matrix
from jaxpeaq.ops.elementary import compute_decibels
from jaxpeaq.ops.mapping import apply_band_major
from jaxpeaq.ops.numerics import compute_safe_sqrt, make_constant
from jaxpeaq.ops.spreading import spread_triangles
from jaxpeaq.state import StateStore

_LOWER_SLOPE_DB_PER_BARK = 27  # equation 16
_MIXING_EXPONENT = 0.4  # the power under which the spread energies add


def compute_band_energies(spectra: Array, bands: Bands, transform: Callable[[Array], Array] = lambda x: x) -> Array:
    """Applies outer-ear weighting and grouping into bands (§2.1.4 and §2.1.5).

    Args:
        spectra: power spectra, [frames, signal, channels, 1025], or with fewer leading axes.
        bands: the FFT model's bands.
        transform: applied to `spectra` beforehand. It must treat each bin independently.

    Returns:
        Energies of 1e-12 or more, [..., bands].
    """
    edges = convert_bark_to_hz(compute_fft_band_edges(bands.resolution))
    weights = compute_grouping_matrix(edges[:-1], edges[1:]) * compute_outer_ear_gain(BIN_FREQUENCIES_HZ)[:, None] ** 2
    splits = np.searchsorted(bands.centre_hz, [1200, 3700, 6500, 11500]).tolist()
    return jnp.maximum(multiply_banded_matrix(spectra, make_constant(weights), splits, transform), 1e-12)


def compute_noise_patterns(spectra: Array, bands: Bands) -> Array:
    """Computes the band energies of the difference of the magnitude spectra (§3.4).

    Args:
        spectra: power spectra, [frames, signal, channels, 1025].
        bands: the FFT model's bands.

    Returns:
        [frames, channels, bands].
    """

    def compute_squared_difference(powers: Array) -> Array:
        reference, test = powers[:, 0], powers[:, 1]
        return (reference - test) ** 2 / (reference + test + 2 * compute_safe_sqrt(reference * test) + 1e-15)

    return compute_band_energies(spectra, bands, compute_squared_difference)


def compute_unsmeared_excitation(energies: Array, bands: Bands) -> Array:
    """Applies internal noise and level-dependent spreading (§2.1.6 and §2.1.7).

    Args:
        energies: band energies, [..., bands].
        bands: the FFT model's bands.

    Returns:
        The unsmeared excitation, with the shape of `energies`.
    """

    def spread_energies(band_major: Array) -> Array:
        level = compute_decibels(band_major + bands.internal_noise[:, None])  # equation 14
        lower_slope = -bands.resolution * _LOWER_SLOPE_DB_PER_BARK
        upper_slope = bands.resolution * _compute_upper_slope(level, bands)
        # Equation 18, and the sum of equation 17.
        sums = spread_triangles(level, lower_slope, upper_slope, _MIXING_EXPONENT)
        normalised = sums * make_constant(1 / _compute_normalisation(bands))[:, None]
        return normalised * normalised * jnp.sqrt(normalised)  # equation 17's power of 1 / 0.4

    return apply_band_major(spread_energies, energies)


def _compute_upper_slope(level: Any, bands: Bands) -> Any:
    """Returns equation 15, in dB per Bark."""
    return make_constant(-24 - 230 / bands.centre_hz[:, None]) + 0.2 * level


def _compute_normalisation(bands: Bands) -> np.ndarray:
    """Returns the sum of equation 19: the same spreading, of a pattern that is at 0 dB in every band."""
    # [source, destination], in Bark
    distance = bands.resolution * (np.arange(len(bands)) - np.arange(len(bands))[:, None])
    weights = 10 ** (distance * np.where(distance < 0, _LOWER_SLOPE_DB_PER_BARK, _compute_upper_slope(0, bands)) / 10)
    return ((weights / weights.sum(axis=1, keepdims=True)) ** _MIXING_EXPONENT).sum(axis=0)  # equation 20


def compute_excitation(unsmeared: Array, bands: Bands, state_store: StateStore) -> Array:
    """Applies forward masking (§2.1.8).

    Args:
        unsmeared: the unsmeared excitation, [frames, ..., bands].
        bands: the FFT model's bands.
        state_store: the filter states.

    Returns:
        The excitation, with the shape of `unsmeared`.
    """
    coefficients = bands.compute_smoothing_coefficients(0.030, 0.008)
    smoothed = state_store.apply_lowpass(f"{bands.name} forward masking", unsmeared, coefficients)
    return jnp.maximum(smoothed, unsmeared)


def compute_masking_threshold(excitation: Array, bands: Bands) -> Array:
    """Computes the masking threshold (§2.1.9).

    Args:
        excitation: [..., bands].
        bands: the FFT model's bands.

    Returns:
        Energies, with the shape of `excitation`.
    """
    offset_db = np.maximum(3, 0.25 * bands.resolution * np.arange(len(bands)))
    return excitation * make_constant(10 ** (-offset_db / 10))

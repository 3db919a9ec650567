"""Correlations, against their definitions in NumPy."""

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from jaxpeaq.ops import correlation
from tests.ops.support import draw_complex_normal, draw_normal

pytestmark = pytest.mark.usefixtures("active_backend")


def test_autocorrelation_matches_cosine_similarity():
    x = draw_normal(512)
    shifted = sliding_window_view(x, 256)[:256]
    expected = shifted @ x[:256] / np.linalg.norm(shifted, axis=1) / np.linalg.norm(x[:256])
    assert_allclose(jax.jit(correlation.compute_normalised_autocorrelation)(x), expected, atol=1e-5)


def test_whitened_correlation_matches_the_phase_transform():
    spectra, weights = 30 * draw_complex_normal(3, 2, 2, 50), np.abs(draw_normal(40))
    cross = (spectra[:, 1] * spectra[:, 0].conj()).sum(axis=1)[:, :40]
    expected = np.fft.irfft(np.pad(weights * cross / np.abs(cross), ((0, 0), (1, 0))), 2048)[:, np.arange(-9, 10)]
    actual = jax.jit(lambda x: correlation.compute_whitened_correlation(x, weights, 9))(spectra)
    assert_allclose(actual, expected, atol=1e-6)


def test_smoothed_spectra_and_band_correlations_match_numpy():
    x = draw_normal(3, 2, 2048)
    spectra = np.fft.rfft(x * (1 + 0.25 * np.cos(2 * np.pi * np.arange(2048) / 2048)))
    powers, cross = jax.jit(lambda z: correlation.compute_smoothed_spectra(z, 0.25, 30))(np.fft.rfft(x)[..., 1:-1])

    def smooth_bins(bins):
        return (sliding_window_view(bins, 5, axis=-1)[..., 2:62:2, :] @ [1, 4, 6, 4, 1] / 16).T

    assert_allclose(powers, smooth_bins(np.abs(spectra) ** 2), rtol=1e-4)
    expected_cross = smooth_bins(spectra[:, 0] * spectra[:, 1].conj())
    assert_allclose(cross[:, 0] + 1j * cross[:, 1], expected_cross, rtol=1e-4)

    assert_allclose(jax.jit(correlation.compute_magnitude)(cross), np.abs(expected_cross), rtol=1e-4)

    bands, frequencies, lags = np.repeat(np.eye(5), 6, axis=0), np.arange(30) / 20, np.arange(-12, 13, 6)
    real, imaginary = np.array(
        jax.jit(lambda z: correlation.compute_band_correlations(z, bands, [2], frequencies, lags))(cross)
    )
    expected = [bands.T * np.exp(-1j * frequencies * lag) @ expected_cross for lag in lags]
    assert_allclose(real + 1j * imaginary, expected, rtol=1e-4)

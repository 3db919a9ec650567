"""Delay estimation from the peak of a whitened cross-correlation of two waveforms."""

import math
from typing import NamedTuple

import numpy as np

from jaxpeaq.alignment.waveforms import compute_spectra, downmix_to_mono
from jaxpeaq.constants import SAMPLE_RATE

_ENERGY_STRIDE_SAMPLES = 241  # for a rough level estimate; a prime, so that it does not beat with a tone
_PEAK_RADIUS_SAMPLES = 96
_TAPER_SAMPLES = 512
_WHITENING_EXPONENT = 0.8  # Full whitening would amplify the bands that contain only noise.
_WHITENING_BAND_COUNT = 512


class CorrelationPeak(NamedTuple):
    lag: int
    second_peak_ratio: float  # the height of the next highest peak, relative to this one. About 1 if periodic.


def estimate_excerpt_delay(
    reference: np.ndarray, test: np.ndarray, fft_size: int, max_lag: int, sample_rate: int
) -> CorrelationPeak:
    """Locates the reference's loudest excerpt in the test.

    Args:
        reference, test: [samples, channels].
        fft_size: at 48 kHz. The excerpt is shorter than this by twice `max_lag`.
        max_lag: the largest absolute delay, in samples at 48 kHz.
        sample_rate: of both signals, in Hz.

    Returns:
        The highest peak, with its lag in samples at `sample_rate`.
    """
    scale = sample_rate / SAMPLE_RATE
    fft_size, max_lag = int(fft_size * 2 ** math.ceil(math.log2(scale))), math.ceil(max_lag * scale)
    excerpt_length = fft_size - 2 * max_lag
    energy = np.cumsum(downmix_to_mono(reference[::_ENERGY_STRIDE_SAMPLES]) ** 2, dtype=float)
    width = min(excerpt_length // _ENERGY_STRIDE_SAMPLES, len(energy) - 1)
    start_sample = _ENERGY_STRIDE_SAMPLES * int(np.argmax(energy[width:] - energy[: len(energy) - width]))
    excerpt = downmix_to_mono(reference[start_sample : start_sample + excerpt_length])
    test_window = np.zeros(fft_size, np.float32)
    test_samples = downmix_to_mono(test[max(start_sample - max_lag, 0) : start_sample + excerpt_length + max_lag])
    test_window[max(max_lag - start_sample, 0) :][: len(test_samples)] = test_samples
    # Without a taper, whitening turns the excerpt's two edges into clicks.
    ramp = np.arange(len(excerpt), dtype=np.float32) / (_TAPER_SAMPLES * scale)
    tapered_excerpt = excerpt * np.minimum(np.minimum(ramp, ramp[::-1]), 1)
    magnitudes = compute_whitened_correlation(tapered_excerpt, test_window, fft_size)[: 2 * max_lag + 1]
    return find_highest_peak(magnitudes, round(_PEAK_RADIUS_SAMPLES * scale))


def compute_whitened_correlation(
    reference: np.ndarray, test: np.ndarray, fft_size: int, oversampling: int = 1
) -> np.ndarray:
    """Computes the magnitude of the whitened circular cross-correlation, which is independent of polarity.

    Args:
        reference, test: [samples], zero-padded here to `fft_size`.
        fft_size: a multiple of 1024.
        oversampling: lags for each sample.

    Returns:
        [oversampling * fft_size], by the test's lag from 0.
    """
    cross_spectrum = compute_spectra(test, fft_size) * compute_spectra(reference, fft_size).conj()
    # Flattening the spectral envelope sharpens the peak, and stops the bass from dominating it.
    bands = cross_spectrum[:-1].reshape(_WHITENING_BAND_COUNT, -1)
    envelope = np.abs(bands).mean(axis=1, keepdims=True)
    bands *= (envelope + 1e-5 * envelope.max() + 1e-20) ** -_WHITENING_EXPONENT
    cross_spectrum[-1] = 0
    return np.abs(np.fft.irfft(cross_spectrum, oversampling * fft_size))


def find_highest_peak(magnitudes: np.ndarray, peak_radius: int = _PEAK_RADIUS_SAMPLES) -> CorrelationPeak:
    """Finds the maximum of a correlation.

    Args:
        magnitudes: [lags], with lag 0 in the middle.
        peak_radius: lags on each side of the maximum that belong to its peak.

    Returns:
        The peak, which has lag 0 and a ratio of 1 if every magnitude is 0.
    """
    index = int(np.argmax(magnitudes))
    if not magnitudes[index]:
        return CorrelationPeak(0, 1.0)
    flanks = magnitudes[: max(index - peak_radius, 0)], magnitudes[index + peak_radius :]
    second_peak_ratio = float(max(flank.max(initial=0) for flank in flanks) / magnitudes[index])
    return CorrelationPeak(index - len(magnitudes) // 2, second_peak_ratio)

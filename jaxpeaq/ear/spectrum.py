"""The FFT model's windowed spectra (§2.1.2 and §2.1.3)."""

import numpy as np
from jax import Array

from jaxpeaq.constants import FRAME_SAMPLES, HOP_SAMPLES, SAMPLE_RATE
from jaxpeaq.ops.fourier import compute_windowed_fft, take_bins

BIN_FREQUENCIES_HZ = np.fft.rfftfreq(FRAME_SAMPLES, 1 / SAMPLE_RATE)
LOW_BIN_COUNT = 384  # to 9 kHz


def _make_calibrated_window() -> np.ndarray:
    """Returns a Hann window under which the spectrum of a full-scale sine of 1019.5 Hz peaks at 1 (§2.1.3)."""
    time = (np.arange(FRAME_SAMPLES) + HOP_SAMPLES * np.arange(10)[:, None]) / SAMPLE_RATE
    window = np.hanning(FRAME_SAMPLES)
    return window / np.abs(np.fft.rfft(window * np.sin(2 * np.pi * 1019.5 * time))).max()


WINDOW = _make_calibrated_window()


def compute_complex_spectrum(samples: Array, gain: Array) -> Array:
    """Computes each frame's spectrum at playback level.

    Args:
        samples: [signal, channels, (frames + 1) * HOP_SAMPLES].
        gain: the amplitude factor from full scale to playback level.

    Returns:
        Complex [frames, signal, channels, 1023], without the bins at 0 Hz and 24 kHz.
    """
    return compute_windowed_fft(samples, WINDOW, gain)


def select_low_bins(spectra: Array) -> Array:
    """Returns the bins whose phase the MOVs compare, [..., LOW_BIN_COUNT], of complex `spectra`, [..., 1023]."""
    return take_bins(spectra, LOW_BIN_COUNT)

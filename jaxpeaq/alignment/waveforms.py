"""NumPy primitives for alignment: downmix, FFT, whitened cross-correlation of frames, and peak interpolation."""

from functools import cache
from typing import NamedTuple

import numpy as np

from jaxpeaq.sample_format import convert_to_float

_EPSILON = np.float32(1e-20)


class FrameCorrelation(NamedTuple):
    """Whitened cross-correlations of groups of frames. Identical waveforms have a correlation of 1."""

    correlations: np.ndarray  # [groups, lags], with lag 0 first and the negative lags last
    noise_deviations: np.ndarray  # [groups]: the standard deviation of the correlations for unrelated signals
    group_weights: np.ndarray  # [groups]
    frame_contributions: np.ndarray  # [frames]: to the group's correlation at lag 0, times the group's weight
    frame_weights: np.ndarray  # [frames]


def downmix_to_mono(samples: np.ndarray) -> np.ndarray:
    """Downmixes with unequal weights, so that a channel of inverted polarity does not cancel the other.

    Args:
        samples: int16 or float [..., channels], mono or stereo.

    Returns:
        Float [...].
    """
    left = convert_to_float(samples[..., 0])
    return left + np.float32(0.5) * convert_to_float(samples[..., 1]) if samples.shape[-1] > 1 else left


@cache
def get_hann_window(sample_count: int) -> np.ndarray:
    """Returns float32 [sample_count]: a Hann window without its zero end points."""
    return np.hanning(sample_count + 2)[1:-1].astype(np.float32)


def compute_spectra(frames: np.ndarray, fft_size: int | None = None) -> np.ndarray:
    """Computes the orthonormal real FFT.

    Args:
        frames: [..., samples].
        fft_size: by default, the frame length.

    Returns:
        Complex [..., fft_size // 2 + 1].
    """
    # NumPy stays in float32, at four times the speed, only if the transform is normalised.
    return np.fft.rfft(frames, fft_size, norm="ortho")


def compute_phase_ramps(shifts: np.ndarray, fft_size: int, bin_count: int) -> np.ndarray:
    """Computes the spectral factors that advance frames in time.

    Args:
        shifts: [frames], in samples. A positive shift moves its frame earlier.
        fft_size: of the spectra that the factors multiply.
        bin_count: FFT bins to return, from DC.

    Returns:
        Complex [frames, bin_count].
    """
    bins = np.arange(bin_count, dtype=np.float32)
    phases = shifts.astype(np.float32)[:, None] * bins * np.float32(2 * np.pi / fft_size)
    return np.cos(phases) + 1j * np.sin(phases)


def correlate_frames(
    frames: np.ndarray,
    group_starts: np.ndarray,
    bin_count: int,
    shifts: np.ndarray | None = None,
    lag_count: int | None = None,
) -> FrameCorrelation:
    """Cross-correlates approximately aligned frames, and pools the correlations of each group.

    Args:
        frames: [reference and test, frames, samples].
        group_starts: [groups], the index of each group's first frame.
        bin_count: FFT bins to use, from DC.
        shifts: [frames], delays of at most a few samples to remove from the test's frames.
        lag_count: lags that span one frame. By default, one for each sample.

    Returns:
        The correlations and their weights.
    """
    frame_size = frames.shape[-1]
    lag_count = lag_count or frame_size
    reference, test = compute_spectra(frames * get_hann_window(frame_size))[..., :bin_count]
    cross_spectra = test * reference.conj()
    if shifts is not None:
        cross_spectra *= compute_phase_ramps(shifts, frame_size, bin_count)
    cross_spectra[:, :2] = 0  # DC is inaudible.
    magnitudes = np.abs(cross_spectra) + _EPSILON
    weights = np.sqrt(np.sqrt(magnitudes))  # Full whitening would amplify the bands that contain only noise.
    cross_spectra *= weights / magnitudes
    frame_weights = weights.sum(axis=1)
    group_weights = np.add.reduceat(frame_weights, group_starts)
    pooled_spectra = np.add.reduceat(cross_spectra, group_starts) * (lag_count / 2 / group_weights[:, None])
    noise_deviations = np.sqrt(np.add.reduceat(np.einsum("fl,fl->f", weights, weights), group_starts)) / group_weights
    correlations = np.fft.irfft(pooled_spectra, lag_count)
    frame_contributions = cross_spectra.real.sum(axis=1)
    return FrameCorrelation(correlations, noise_deviations, group_weights, frame_contributions, frame_weights)


def interpolate_peak(before: np.ndarray, peak: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits a parabola through three equally spaced values, elementwise.

    Args:
        before, peak, after: the values at offsets -1, 0 and 1, of one shape.

    Returns:
        The offset of the maximum, clipped to [-1, 1], and its height.
    """
    offset = np.clip((after - before) / np.maximum(4 * peak - 2 * (before + after), 1e-6), -1, 1)
    return offset, peak + offset * (after - before) / 4

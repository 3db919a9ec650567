"""Verification that one delay is valid throughout a pair, from short probe frames.

Most pairs need no other alignment, so it reads only a sixteenth of their samples.
"""

from functools import cache

import numpy as np

from jaxpeaq.alignment.time_map import MIN_DRIFT_SAMPLES
from jaxpeaq.alignment.waveforms import correlate_frames, downmix_to_mono, interpolate_peak
from jaxpeaq.constants import SAMPLE_RATE

_PROBE_SAMPLES, _PROBE_STRIDE_SAMPLES = 256, 4096
_SKIPPED_SAMPLES = 1024  # A codec's first few milliseconds are often wrong.
_GROUP_FRAMES = 4  # a third of a second
_BIN_COUNT = 44  # up to 8 kHz, where codecs best preserve the waveform
_MIN_CORRELATION, _MIN_PEAK_FRACTION = 0.25, 0.8
_RESIDUAL_LAGS = np.arange(-1, 2)
_PEAK_RADIUS_SAMPLES, _MAX_SECOND_PEAK_RATIO = 16, 0.5
_FULL_WEIGHT_AMPLITUDE_RATIO = 0.1  # to the loudest group. A quieter group is weighted in proportion.
# A run of groups may mismatch, as where a packet was lost. At either end, nothing shows that the delay recovered.
_MAX_MISMATCH_GROUPS, _MAX_EDGE_MISMATCH_GROUPS = 1.5, 0.5
_BATCH_FRAMES = 4096


def extract_probe_frames(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Extracts frames that have about the same times and duration at any sample rate.

    Args:
        samples: [samples, channels].
        sample_rate: in Hz.

    Returns:
        Mono float [frames, samples].
    """
    frame_size, stride = _get_frame_size(sample_rate), _PROBE_STRIDE_SAMPLES * sample_rate // SAMPLE_RATE
    samples = samples[_SKIPPED_SAMPLES * sample_rate // SAMPLE_RATE :]
    frame_count = max(len(samples) + stride - frame_size, 0) // stride
    sample_bytes, channel_bytes = samples.strides
    shape, strides = (frame_count, frame_size, samples.shape[1]), (stride * sample_bytes, sample_bytes, channel_bytes)
    return downmix_to_mono(np.lib.stride_tricks.as_strided(samples, shape, strides, writeable=False))


@cache
def _get_frame_size(sample_rate: int) -> int:
    """Returns the nearest size to 5.3 ms that has a fast FFT."""
    frame_sizes = (factor << shift for factor in (8, 9, 10, 12, 15) for shift in range(2, 8))
    return min(frame_sizes, key=lambda frame_size: abs(frame_size - _PROBE_SAMPLES * sample_rate / SAMPLE_RATE))


def estimate_residual_delay(frames: np.ndarray) -> float | None:
    """Measures the delay that remains after an integer delay has been removed.

    Args:
        frames: [reference and test, frames, samples], from `extract_probe_frames`.

    Returns:
        The delay in samples of `frames`, at most about 20 microseconds. None if the integer delay is wrong or changes.
    """
    if not frames.shape[1]:
        return None
    batches = (frames[:, start : start + _BATCH_FRAMES] for start in range(0, frames.shape[1], _BATCH_FRAMES))
    results = (
        correlate_frames(batch, np.arange(0, batch.shape[1], _GROUP_FRAMES), _BIN_COUNT, lag_count=_PROBE_SAMPLES)
        for batch in batches
    )
    correlations, _, weights, contributions, frame_weights = map(np.concatenate, zip(*results, strict=True))
    pooled = np.einsum("g,gl->l", weights, correlations) / weights.sum()
    peak_lag = _RESIDUAL_LAGS[np.argmax(np.abs(pooled[_RESIDUAL_LAGS]))]
    neighbour_lags, polarity = peak_lag + np.arange(-1, 2), np.sign(pooled[peak_lag])
    fraction = float(interpolate_peak(*polarity * pooled[neighbour_lags])[0])
    # A periodic signal correlates at many delays.
    second_peak = np.abs(pooled[_PEAK_RADIUS_SAMPLES:-_PEAK_RADIUS_SAMPLES]).max()
    if abs(pooled[peak_lag]) < max(_MIN_CORRELATION, second_peak / _MAX_SECOND_PEAK_RATIO) or abs(fraction) > 0.6:
        return None

    amplitudes = frames[0].std(axis=1)
    # In looped music, only the onset distinguishes the correct repetition from the others.
    onset_index = np.argmax(amplitudes >= _FULL_WEIGHT_AMPLITUDE_RATIO * amplitudes.max())
    if not amplitudes[onset_index] or contributions[onset_index] / frame_weights[onset_index] / pooled[0] < 0.5:
        return None

    neighbours = polarity * correlations[:, neighbour_lags].T
    is_match = neighbours[1] > np.maximum(_MIN_CORRELATION, _MIN_PEAK_FRACTION * np.abs(correlations).max(axis=1))
    group_amplitudes = np.maximum.reduceat(amplitudes, np.arange(0, len(amplitudes), _GROUP_FRAMES))
    loudness = np.minimum(group_amplitudes / (_FULL_WEIGHT_AMPLITUDE_RATIO * amplitudes.max()), 1)
    mismatch_runs = np.bincount(np.cumsum(is_match), loudness * ~is_match)
    if (
        max(mismatch_runs[0], mismatch_runs[-1]) > _MAX_EDGE_MISMATCH_GROUPS
        or mismatch_runs.max() > _MAX_MISMATCH_GROUPS
        or mismatch_runs.sum() > loudness.sum() / 4
    ):
        return None
    times = np.flatnonzero(is_match) / len(is_match)
    if _has_linear_drift(times, interpolate_peak(*neighbours[:, is_match])[0], weights[is_match]):
        return None
    return float(peak_lag + fraction) * frames.shape[2] / _PROBE_SAMPLES


def _has_linear_drift(times: np.ndarray, delays: np.ndarray, weights: np.ndarray) -> bool:
    """Returns whether the weighted least-squares slope of `delays` is significant. `times` range from 0 to 1."""
    if len(times) < 3:
        return False
    weights = weights / weights.sum()
    times, delays = times - weights @ times, delays - weights @ delays
    influence = weights * times / (weights @ times**2)
    slope = influence @ delays
    return bool(abs(slope) > max(MIN_DRIFT_SAMPLES, 3 * np.linalg.norm(influence * (delays - slope * times))))

"""Fine delay tracking: the waveform's delay near a coarse track, to a fraction of a sample."""

from typing import NamedTuple

import numpy as np

from jaxpeaq.alignment.coarse import CoarseDelayTrack
from jaxpeaq.alignment.decimation import DECIMATION_FACTOR, DecimatedSignal
from jaxpeaq.alignment.viterbi import ViterbiDecoder
from jaxpeaq.alignment.waveforms import compute_spectra, correlate_frames, interpolate_peak

# In decimated samples. A frame of 43 ms is searched for within 150 ms of the coarse delay.
_FRAME_SAMPLES, _FFT_SAMPLES = 512, 4096
_LAG_COUNT = _FFT_SAMPLES - _FRAME_SAMPLES
_BATCH_SIZE = 64  # frames, or groups of frames
_MIN_ENERGY_RATIO = 1e-5  # to the loudest frame
_MAX_SQUARED_CORRELATION = 0.9  # Above this, it depends only on the sampling phase.
_MAX_DEGREES_OF_FREEDOM = 300  # of one frame
_TRANSITION_COSTS = ((0, 3), (60, 0))  # in nats, as the scores are
# Breaks ties in favour of the coarse delay.
_LAG_PENALTIES = np.abs(np.arange(_LAG_COUNT, dtype=np.float32) - _LAG_COUNT // 2) / 500
_TRACEBACK_FRAMES = 500
_MAX_GROUP_FRAMES, _MAX_LAG_STEP_SAMPLES = 12, 2  # A larger change of lag starts a new group.
_BIN_COUNT = 192  # up to 4.5 kHz
_MIN_Z_SCORE = 4.5
_PEAK_RADIUS_SAMPLES, _MAX_SECOND_PEAK_RATIO = 48, 0.7  # The radius is at 48 kHz.


class DelayEstimates(NamedTuple):
    """One element for each interval, of up to half a second, in which the test is known to contain the reference."""

    times: np.ndarray  # in the reference, in samples at 48 kHz
    delays: np.ndarray  # in samples at 48 kHz
    weights: np.ndarray

    def select_subset(self, selection: np.ndarray) -> "DelayEstimates":
        """Returns the estimates that `selection`, a boolean mask or an array of indices, selects."""
        return DelayEstimates(*(field[selection] for field in self))


class FineDelayTrack(NamedTuple):
    estimates: DelayEstimates
    matched_fraction: float  # of the reference that the estimates cover, weighted by loudness
    unique_fraction: float  # of the reference that also matches at no other nearby lag


def _compute_log_likelihoods(reference_frames: np.ndarray, test_windows: np.ndarray) -> np.ndarray:
    """Returns [frames, lags]: the log likelihood of each frame at each lag. It is low for a periodic signal."""
    cross_spectra = compute_spectra(test_windows) * compute_spectra(reference_frames, _FFT_SAMPLES).conj()
    # The correlation is evaluated at every half sample.
    products = np.square(np.fft.irfft(cross_spectra, 2 * _FFT_SAMPLES)[:, : 2 * _LAG_COUNT] * (2 * _FFT_SAMPLES))
    sums = np.cumsum(np.square(test_windows), axis=1)
    test_energies = sums[:, _FRAME_SAMPLES:] - sums[:, :_LAG_COUNT] + 1e-5 * sums[:, -1:] + 1e-12
    reference_energies = np.square(reference_frames).sum(1, keepdims=True)
    squared_correlations = np.maximum(products[:, ::2], products[:, 1::2]) / test_energies / reference_energies
    degrees_of_freedom = 1 / np.maximum(squared_correlations.mean(axis=1, keepdims=True), 1 / _MAX_DEGREES_OF_FREEDOM)
    return -degrees_of_freedom / 2 * np.log(1 - np.minimum(squared_correlations, _MAX_SQUARED_CORRELATION))


def _compute_frame_energies(reference: DecimatedSignal) -> np.ndarray:
    sample_count = len(reference.waveform) // _FRAME_SAMPLES * _FRAME_SAMPLES
    frames = reference.waveform[:sample_count].reshape(-1, _FRAME_SAMPLES)
    return np.einsum("fs,fs->f", frames, frames, dtype=np.float32)


def _decode_frame_lags(
    reference: DecimatedSignal, test: DecimatedSignal, track: CoarseDelayTrack, start_indices: np.ndarray
) -> np.ndarray:
    """Returns the integer lag, in decimated samples, of the reference's frame at each of `start_indices`."""
    centres = start_indices + _FRAME_SAMPLES / 2
    nearest_blocks = np.interp(centres, track.times, np.arange(len(track.times))).round().astype(int)
    min_lags = track.delays[nearest_blocks].astype(int) - _LAG_COUNT // 2
    decoder = ViterbiDecoder(_TRANSITION_COSTS, _TRACEBACK_FRAMES)
    for batch in (slice(start, start + _BATCH_SIZE) for start in range(0, len(start_indices), _BATCH_SIZE)):
        log_likelihoods = _compute_log_likelihoods(
            reference.read_frames(start_indices[batch], _FRAME_SAMPLES),
            test.read_frames(start_indices[batch] + min_lags[batch], _FFT_SAMPLES),
        )
        for min_lag, scores in zip(min_lags[batch].tolist(), log_likelihoods, strict=True):
            decoder.add_step(min_lag, scores - _LAG_PENALTIES)
    return decoder.decode_lags()


def _measure_group_delays(reference: DecimatedSignal, test: DecimatedSignal, groups: list[np.ndarray]) -> np.ndarray:
    """Returns [time, delay, z-score and is_unique; groups]. Each group is [frames, start index and lag]."""
    (start_indices, lags), frame_counts = np.concatenate(groups).T, [len(group) for group in groups]
    group_starts = np.cumsum([0, *frame_counts[:-1]])
    frames = np.stack(
        [reference.read_frames(start_indices, _FRAME_SAMPLES), test.read_frames(start_indices + lags, _FRAME_SAMPLES)]
    )
    # The decoded lags quantise a drift to integers, so each group is measured against a linear fit to them.
    centred_times, centred_lags = (
        x - np.repeat(np.add.reduceat(x, group_starts) / frame_counts, frame_counts) for x in (start_indices, lags)
    )
    slope = np.sum(centred_times * centred_lags) / max(np.sum(centred_times * centred_times), 1)
    shifts = slope * centred_times - centred_lags
    result = correlate_frames(frames, group_starts, _BIN_COUNT, shifts)
    # Without upsampling, parabolic interpolation has an error of a tenth of a sample.
    upsampled = np.fft.irfft(np.fft.rfft(result.correlations), DECIMATION_FACTOR * _FRAME_SAMPLES) * DECIMATION_FACTOR
    residual_lags = np.arange(-DECIMATION_FACTOR, DECIMATION_FACTOR + 1)
    peak_lags = residual_lags[np.argmax(np.abs(upsampled[:, residual_lags]), axis=1)]
    neighbours = np.take_along_axis(upsampled, peak_lags[:, None] + np.arange(-1, 2), axis=1).T
    polarities = np.sign(neighbours[1])
    offsets, heights = interpolate_peak(*neighbours * polarities)
    weights = np.maximum(result.frame_contributions * np.repeat(polarities, frame_counts), 1e-12, dtype=float)
    weighted_values = weights * [start_indices + _FRAME_SAMPLES / 2, lags + shifts]
    time_sums, lag_sums = DECIMATION_FACTOR * np.add.reduceat(weighted_values, group_starts, axis=1)
    weight_sums = np.add.reduceat(weights, group_starts)
    second_peaks = np.abs(upsampled[:, _PEAK_RADIUS_SAMPLES:-_PEAK_RADIUS_SAMPLES]).max(axis=1)
    is_unique = second_peaks < _MAX_SECOND_PEAK_RATIO * heights
    times, delays = time_sums / weight_sums, lag_sums / weight_sums + peak_lags + offsets
    return np.array([times, delays, heights / result.noise_deviations, is_unique])


def track_delay(reference: DecimatedSignal, test: DecimatedSignal, prior: CoarseDelayTrack | int) -> FineDelayTrack:
    """Measures the waveform's delay in each group of frames that is not silent.

    Args:
        reference, test: of any lengths.
        prior: a coarse track to search near, or one delay to evaluate, in samples at 48 kHz.

    Returns:
        The statistically significant estimates, and the fractions of the reference that they cover.
    """
    energies = _compute_frame_energies(reference)
    active_indices = np.flatnonzero(energies > _MIN_ENERGY_RATIO * energies.max(initial=0))
    if not len(active_indices) or (isinstance(prior, CoarseDelayTrack) and not len(prior.times)):
        return FineDelayTrack(DelayEstimates(*np.empty((3, 0))), 0, 0)
    start_indices = active_indices * _FRAME_SAMPLES
    if isinstance(prior, CoarseDelayTrack):
        lags = _decode_frame_lags(reference, test, prior, start_indices)
    else:
        lags = np.full_like(start_indices, round(prior / DECIMATION_FACTOR))
    is_boundary = (np.abs(np.diff(lags)) > _MAX_LAG_STEP_SAMPLES) | (np.diff(active_indices) > _MAX_GROUP_FRAMES)
    runs = np.split(np.stack([start_indices, lags], axis=1), 1 + np.flatnonzero(is_boundary))
    groups = [group for run in runs for group in np.array_split(run, -(-len(run) // _MAX_GROUP_FRAMES))]
    batches = (groups[start : start + _BATCH_SIZE] for start in range(0, len(groups), _BATCH_SIZE))
    times, delays, z_scores, is_unique = np.hstack([_measure_group_delays(reference, test, batch) for batch in batches])
    loudness = np.array([np.sum(energies[group[:, 0] // _FRAME_SAMPLES] ** 0.25) for group in groups])
    is_match, fractions = z_scores > _MIN_Z_SCORE, loudness / loudness.sum()
    estimates = DelayEstimates(times, delays, z_scores**2).select_subset(is_match)
    return FineDelayTrack(estimates, fractions @ is_match, fractions @ (is_match * is_unique))

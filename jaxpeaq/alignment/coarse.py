"""Coarse delay tracking: the delay of each half second of the reference, to a few milliseconds.

It correlates the level fluctuations in each band, which are robust to reverberation, to drift, and to codecs that do
not preserve the waveform.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxpeaq.alignment.decimation import DecimatedSignal
from jaxpeaq.alignment.viterbi import ViterbiDecoder
from jaxpeaq.alignment.waveforms import compute_spectra, get_hann_window, interpolate_peak

_WINDOW_SAMPLES, _HOP_SAMPLES = 768, 120  # decimated samples: 64 ms, every 10 ms
_BAND_EDGE_BINS = np.unique(np.geomspace(4, 350, 21).astype(int))  # from 60 Hz to 5.5 kHz
_FLOOR_ENERGY_RATIO = 1e-6  # to the highest energy of any frame and band
_MOVING_AVERAGE_FRAMES = 15  # whose mean level is subtracted
_MIN_FLUCTUATION_DB = 1.0  # A frame whose bands fluctuate less than this carries little information.
_BLOCK_FRAMES, _BATCH_BLOCKS = 50, 40
_FFT_FRAMES = 512
_FULL_SEARCH_BATCH_COUNT = 3  # initial batches, which are searched for in the entire test
_SEARCH_RADIUS_FRAMES = 2000  # around the last match, for later batches
_TRANSITION_COSTS = ((0.15, 0.01), (0.8, 0.0025))  # A block that matches scores 0.8.
# Every repetition of a loop saturates the score, so the best path is the one that omits no block.
_SATURATION_SCORE, _UNSATURATED_WEIGHT = 0.7, 0.1
_MIN_BATCH_SCORE_FRACTION = 0.25  # of the maximum possible, for a batch to count as matched
_LAG_PENALTY = 0.02  # favours a delay under one second, and only breaks ties
_MAX_LEVEL_DEVIATION_DB = 2.0
_MIN_UNALIGNED_SIMILARITY = 0.5  # significant for one block, at a lag that was not searched for


class CoarseDelayTrack(NamedTuple):
    """Arrays have one element for each block of the reference that is not silent."""

    times: np.ndarray  # in decimated samples
    delays: np.ndarray  # in decimated samples
    similarities: np.ndarray  # from 0 for unrelated signals to 1
    match_score: float  # the similarity of the entire pair, minus the cost of its jumps
    is_similar_unaligned: bool  # A stationary or severely distorted test gives no match, but may still correspond.


def _compute_band_levels(signal: DecimatedSignal) -> np.ndarray:
    """Returns [frames, bands], in dB above a floor."""
    frame_count, energy_blocks = len(signal.waveform) // _HOP_SAMPLES + 1, []
    for start_frame in range(0, frame_count, 2048):
        sample_count = (min(frame_count - start_frame, 2048) - 1) * _HOP_SAMPLES + _WINDOW_SAMPLES
        samples = signal.read_span(start_frame * _HOP_SAMPLES - _WINDOW_SAMPLES // 2, sample_count)
        frames = sliding_window_view(samples, _WINDOW_SAMPLES)[::_HOP_SAMPLES]
        spectra = compute_spectra(frames * get_hann_window(_WINDOW_SAMPLES))[:, : _BAND_EDGE_BINS[-1]]
        energy_blocks.append(np.add.reduceat(spectra.real**2 + spectra.imag**2, _BAND_EDGE_BINS[:-1], axis=1))
    energies = np.concatenate(energy_blocks)
    return 10 * np.log10(1 + energies / (_FLOOR_ENERGY_RATIO * energies.max() + 1e-20))


def _compute_fluctuations(levels: np.ndarray) -> np.ndarray:
    """Returns [frames, bands]: each frame's deviation from the moving average, scaled to about unit norm."""
    padded = np.pad(levels, ((_MOVING_AVERAGE_FRAMES // 2, _MOVING_AVERAGE_FRAMES // 2), (0, 0)))
    moving_sums = sum(padded[shift : shift + len(levels)] for shift in range(_MOVING_AVERAGE_FRAMES))
    deviations = levels - moving_sums / _MOVING_AVERAGE_FRAMES
    squared_norms = np.square(deviations).sum(axis=1, keepdims=True)
    return deviations / np.sqrt(squared_norms + levels.shape[1] * _MIN_FLUCTUATION_DB**2)


def _split_blocks(frames: np.ndarray) -> np.ndarray:
    """Returns [blocks, frames, bands], zero-padded."""
    return np.pad(frames, ((0, -len(frames) % _BLOCK_FRAMES), (0, 0))).reshape(-1, _BLOCK_FRAMES, frames.shape[1])


class _BlockCorrelator:
    """Overlap-save correlation with the test's fluctuations, which are transformed once for all blocks."""

    _STEP_FRAMES = _FFT_FRAMES - _BLOCK_FRAMES

    def __init__(self, fluctuations: np.ndarray):
        padded = np.pad(fluctuations, ((_BLOCK_FRAMES, _FFT_FRAMES), (0, 0)))
        self._spectra = compute_spectra(sliding_window_view(padded, _FFT_FRAMES, axis=0)[:: self._STEP_FRAMES])

    def correlate_block(self, block: np.ndarray, start_frame: int, lag_count: int) -> np.ndarray:
        """Returns [lag_count]: the mean inner product of `block` with the test, at each frame from `start_frame`."""
        step, padded_start = self._STEP_FRAMES, start_frame + _BLOCK_FRAMES
        start_index, end_index = padded_start // step, (padded_start + lag_count) // step + 1
        spectra = self._spectra[max(start_index, 0) : max(end_index, 0)]
        cross_spectra = np.einsum("sbl,bl->sl", spectra, compute_spectra(block.T, _FFT_FRAMES).conj())
        correlations, scale = np.zeros((end_index - start_index, step), np.float32), _FFT_FRAMES / _BLOCK_FRAMES
        correlations[max(-start_index, 0) :][: len(spectra)] = np.fft.irfft(cross_spectra)[:, :step] * scale
        return correlations.ravel()[padded_start - start_index * step :][:lag_count]


def _interpolate_local_maxima(correlations: np.ndarray) -> np.ndarray:
    """Raises local maxima to their interpolated heights, so that a fractional lag scores as well as an integer lag."""
    before, middle, after = correlations[:-2], correlations[1:-1], correlations[2:]
    return np.where((middle >= before) & (middle >= after), interpolate_peak(before, middle, after)[1], middle)


def _has_similar_levels(reference: np.ndarray, test: np.ndarray) -> bool:
    """Returns whether the unaligned [frames, bands] levels differ by little more than a constant gain."""
    frame_count = min(len(reference), len(test))
    reference_means, test_means = (_split_blocks(levels[:frame_count]).mean(axis=1) for levels in (reference, test))
    weights = 10 ** (reference_means / 20)
    deviations = test_means - reference_means - np.average(test_means - reference_means, weights=weights)
    return bool(test_means.any() and np.average(np.abs(deviations), weights=weights) < _MAX_LEVEL_DEVIATION_DB)


def track_coarse_delay(reference: DecimatedSignal, test: DecimatedSignal) -> CoarseDelayTrack:
    """Locates each block of the reference in the test.

    Args:
        reference, test: of any lengths.

    Returns:
        The delays along the best Viterbi path, and measures of its reliability.
    """
    levels = _compute_band_levels(reference), _compute_band_levels(test)
    blocks, test_frames = _split_blocks(_compute_fluctuations(levels[0])), _compute_fluctuations(levels[1])
    correlator, decoder = _BlockCorrelator(test_frames), ViterbiDecoder(_TRANSITION_COSTS)
    energies = np.einsum("bfk,bfk->b", blocks, blocks) / _BLOCK_FRAMES
    active_indices = np.flatnonzero(energies > 0.01)
    batch_starts = range(_BATCH_BLOCKS, len(active_indices), _BATCH_BLOCKS)
    centre_lag, miss_count, is_full_search = 0, 0, True
    for batch_number, batch in enumerate(np.split(active_indices, batch_starts) if len(active_indices) else (), 1):
        if is_full_search:
            min_lag, end_lag = -_BLOCK_FRAMES * (int(batch[-1]) + 1), len(test_frames)
        else:
            min_lag, end_lag = centre_lag - _SEARCH_RADIUS_FRAMES, centre_lag + _SEARCH_RADIUS_FRAMES
        previous_score = decoder.score
        for index in batch.tolist():
            start_frame = index * _BLOCK_FRAMES + min_lag - 1
            correlations = correlator.correlate_block(blocks[index], start_frame, end_lag - min_lag + 2)
            correlations = _interpolate_local_maxima(correlations)
            scores = np.minimum(correlations, _SATURATION_SCORE * energies[index]) + _UNSATURATED_WEIGHT * correlations
            if index == active_indices[0]:
                scores -= _LAG_PENALTY * np.minimum(np.abs(np.arange(min_lag, end_lag, dtype=np.float32)) / 100, 1)
            decoder.add_step(min_lag, scores)
        centre_lag = decoder.find_best_lag(centre_lag, 2)
        is_match = decoder.score - previous_score > _MIN_BATCH_SCORE_FRACTION * energies[batch].sum()
        miss_count += not is_match
        # After a miss, full searches back off exponentially, so that the run time stays linear.
        is_retry_due = miss_count < 4 or not miss_count & (miss_count - 1)
        is_full_search = batch_number < _FULL_SEARCH_BATCH_COUNT or (not is_match and is_retry_due)

    lags = decoder.decode_lags()
    neighbours = [
        correlator.correlate_block(blocks[index], index * _BLOCK_FRAMES + lag - 1, 3)
        for index, lag in zip(active_indices, lags, strict=True)
    ]
    offsets, heights = interpolate_peak(*np.reshape(neighbours, (-1, 3)).T)
    test_energy = np.square(test_frames).sum() / _BLOCK_FRAMES
    max_score = (_SATURATION_SCORE + _UNSATURATED_WEIGHT) * min(energies.sum(), test_energy)
    times, match_score = (active_indices + 0.5) * _BLOCK_FRAMES * _HOP_SAMPLES, decoder.score / max(max_score, 0.1)
    frame_count = min(len(test_frames), len(blocks) * _BLOCK_FRAMES)
    reference_frames = blocks.reshape(-1, test_frames.shape[1])
    unaligned_score = np.einsum("fk,fk->", reference_frames[:frame_count], test_frames[:frame_count]) / _BLOCK_FRAMES
    is_similar = unaligned_score > _MIN_UNALIGNED_SIMILARITY * np.sqrt(energies.sum()) or _has_similar_levels(*levels)
    delays, similarities = (lags + offsets) * _HOP_SAMPLES, heights / energies[active_indices]
    return CoarseDelayTrack(times, delays, similarities, match_score, is_similar)

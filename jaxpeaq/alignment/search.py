"""The search for a pair's candidate time maps.

Most pairs have one delay, which `estimate_constant_delay` verifies on a few probe frames. For the others,
`search_time_maps` runs these modules in order:

    decimation -> coarse (band levels, each half second) -> fine (waveform) -> trend (drift) -> change_points (jumps)
"""

from collections.abc import Iterator

import numpy as np

from jaxpeaq.alignment.change_points import locate_jumps
from jaxpeaq.alignment.coarse import track_coarse_delay
from jaxpeaq.alignment.constant_delay import estimate_residual_delay, extract_probe_frames
from jaxpeaq.alignment.decimation import DECIMATION_FACTOR, DecimatedSignal, decimate_recording
from jaxpeaq.alignment.delays import compute_whitened_correlation, estimate_excerpt_delay, find_highest_peak
from jaxpeaq.alignment.fine import DelayEstimates, track_delay
from jaxpeaq.alignment.mismatch import has_speed_change, is_rotated, is_shuffled
from jaxpeaq.alignment.time_map import GROSS_DELAY_SAMPLES, MAX_CODEC_DELAY_SAMPLES, TimeMap, snap_delay
from jaxpeaq.alignment.trend import MAX_DRIFT_RATIO, DelayTrend, find_ordered_estimates, fit_trend
from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.io.audio.recording import Recording

_EXCERPT_SEARCHES = ((1 << 14, 4096), (1 << 17, MAX_CODEC_DELAY_SAMPLES))  # each one's FFT size and maximum lag
_MAX_EXCERPT_SECOND_PEAK_RATIO, _MAX_CANDIDATE_SECOND_PEAK_RATIO = 0.6, 0.7
# Unrelated speech and music have a coarse match score of up to 0.25, and no matching waveform.
_MIN_COARSE_MATCH_SCORE, _MIN_UNIQUE_FRACTION = 0.33, 0.3
_CHANCE_MATCH_SCORE = 0.9  # divided by the square root of the block count: a short reference matches by chance
_MIN_RELIABLE_FRACTION = 0.8  # of the reference whose waveform matches, and at no other delay
_MIN_CONSTANT_DELAY_FRACTION = 0.95  # of the matched fraction, for a constant delay to be tried instead of jumps
_MAX_PRECISE_SCATTER_SAMPLES = 2  # Reverberation causes more.
_FINE_JUMP_SAMPLES, _COARSE_JUMP_SAMPLES = 48, 720  # a step that is always a jump, in each kind of track
_MIN_BLOCK_SIMILARITY = 0.5
_MAX_COARSE_ERROR_SAMPLES = 256
_MAX_EXCERPT_SAMPLES = 40 * SAMPLE_RATE // DECIMATION_FACTOR  # decimated samples
NO_MATCH = TimeMap(matched=False)


def estimate_constant_delay(reference: np.ndarray, test: np.ndarray, sample_rate: int) -> TimeMap | None:
    """Finds one delay of up to a second that is valid throughout both signals.

    Args:
        reference, test: [samples, channels].
        sample_rate: of both, in Hz.

    Returns:
        A constant map at `sample_rate`, or None unless the evidence for one is unambiguous.
    """

    def verify_delay(delay: int) -> TimeMap | None:
        signals = reference[max(-delay, 0) :], test[max(delay, 0) :]
        # A much longer test may contain a better match elsewhere.
        if len(signals[1]) > len(signals[0]) + sample_rate:
            return None
        sample_count = min(map(len, signals))
        frames = np.stack([extract_probe_frames(signal[:sample_count], sample_rate) for signal in signals])
        if (residual := estimate_residual_delay(frames)) is None:
            return None
        return TimeMap(snap_delay(delay + residual, sample_rate), sample_rate=sample_rate)

    def iterate_candidate_delays() -> Iterator[int]:
        yield from [0] * (len(reference) == len(test))
        for fft_size, max_lag in _EXCERPT_SEARCHES:
            peak = estimate_excerpt_delay(reference, test, fft_size, max_lag, sample_rate)
            yield peak.lag if peak.second_peak_ratio < _MAX_EXCERPT_SECOND_PEAK_RATIO else 0

    rejected_delays = set()
    for delay in iterate_candidate_delays():
        if delay not in rejected_delays and (time_map := verify_delay(delay)):
            return time_map
        rejected_delays.add(delay)
    return None


def search_time_maps(reference: Recording, test: Recording) -> list[TimeMap]:
    """Searches the entire pair for its delay, drift and jumps.

    Waveform correlation is unreliable for periodic signals, and for codecs that do not preserve the waveform.

    Args:
        reference, test: at 48 kHz. Each is read once.

    Returns:
        One map if the evidence is unambiguous, which may be `NO_MATCH`. Otherwise several, simplest first, for a model
        to select from.
    """
    signals = decimate_recording(reference.open_cursor()), decimate_recording(test.open_cursor())
    coarse_track = track_coarse_delay(*signals)
    estimates, matched_fraction, unique_fraction = track_delay(*signals, coarse_track)
    chance_score = _CHANCE_MATCH_SCORE / np.sqrt(max(len(coarse_track.times), 2))
    has_coarse_match = coarse_track.match_score >= max(_MIN_COARSE_MATCH_SCORE, chance_score)
    if not has_coarse_match and unique_fraction < _MIN_UNIQUE_FRACTION:
        if coarse_track.is_similar_unaligned:
            return _list_constant_candidates(*signals, 0, 0, has_waveform_match=True)
        return [NO_MATCH]

    uses_coarse_track = matched_fraction < _MIN_RELIABLE_FRACTION and has_coarse_match
    if uses_coarse_track:
        times, delays, similarities, *_ = coarse_track
        estimates = DelayEstimates(DECIMATION_FACTOR * times, DECIMATION_FACTOR * delays, similarities**2)
        estimates = estimates.select_subset(similarities >= min(_MIN_BLOCK_SIMILARITY, similarities.max()))
    is_ordered = find_ordered_estimates(estimates)
    is_reliable = unique_fraction >= _MIN_RELIABLE_FRACTION
    if is_shuffled(estimates, is_ordered) or (not is_reliable and has_speed_change(coarse_track)):
        return [NO_MATCH]
    certain_jump_samples = _COARSE_JUMP_SAMPLES if uses_coarse_track else _FINE_JUMP_SAMPLES
    trend = fit_trend(estimates.select_subset(is_ordered), certain_jump_samples)
    time_map = locate_jumps(trend, *signals)
    has_excessive_drift = abs(time_map.drift) > MAX_DRIFT_RATIO
    if is_rotated(time_map, *signals) or (is_reliable and has_excessive_drift):
        return [NO_MATCH]
    if is_reliable and time_map.is_constant:
        return [time_map]

    ends_near_initial_delay = abs(trend.offsets[-1]) < _COARSE_JUMP_SAMPLES
    main_group = trend.groups[0] if ends_near_initial_delay else max(trend.groups, key=lambda group: len(group.times))
    main_delay = int(np.median(main_group.delays))
    # An echo or a repetition can move the track to another delay while the initial delay is still valid.
    has_variable_delay = is_reliable and _has_variable_delay(trend, DECIMATION_FACTOR * len(signals[0].waveform))
    min_fraction = _MIN_CONSTANT_DELAY_FRACTION * matched_fraction * is_ordered.mean()
    if has_variable_delay and (time_map.drift or track_delay(*signals, main_delay).matched_fraction < min_fraction):
        return [time_map]
    start_sample = int(main_group.times[0])
    candidates = _list_constant_candidates(*signals, start_sample, main_delay, has_waveform_match=not uses_coarse_track)
    return list(dict.fromkeys([*candidates, *([] if has_excessive_drift or time_map.is_constant else [time_map])]))


def _has_variable_delay(trend: DelayTrend, reference_length: int) -> bool:
    """The delay of resynthesised speech varies by a few milliseconds, and sources in a room differ by as much."""
    delay_range = max(np.ptp(trend.offsets), abs(trend.smooth_map.drift) * reference_length)
    if trend.scatter > _MAX_PRECISE_SCATTER_SAMPLES:
        return bool(delay_range > GROSS_DELAY_SAMPLES)
    return bool(delay_range > _MAX_COARSE_ERROR_SAMPLES or len(trend.groups) == 1)


def _list_constant_candidates(
    reference: DecimatedSignal, test: DecimatedSignal, start_sample: int, rough_delay: int, *, has_waveform_match: bool
) -> list[TimeMap]:
    """Returns the correlation peaks near `rough_delay` from `start_sample` on, and delay 0 if that is near too."""
    start_index, shift = max(start_sample - SAMPLE_RATE, 0) // DECIMATION_FACTOR, rough_delay // DECIMATION_FACTOR
    sample_count = min(len(reference.waveform) - start_index, _MAX_EXCERPT_SAMPLES)
    lags = np.arange(-GROSS_DELAY_SAMPLES, GROSS_DELAY_SAMPLES + 1)
    excerpt = reference.read_span(start_index, sample_count)
    test_window = test.read_span(start_index + shift - GROSS_DELAY_SAMPLES, sample_count + 2 * GROSS_DELAY_SAMPLES)
    fft_size = 1 << len(test_window).bit_length()
    magnitudes = compute_whitened_correlation(excerpt, test_window, fft_size, DECIMATION_FACTOR)
    magnitudes = magnitudes[DECIMATION_FACTOR * GROSS_DELAY_SAMPLES + lags]
    local_peak = find_highest_peak(magnitudes * (np.abs(lags) <= _MAX_COARSE_ERROR_SAMPLES))
    global_peak = find_highest_peak(magnitudes)
    candidate_lags = {
        local_peak.lag,
        global_peak.lag if has_waveform_match else 0,
        global_peak.lag if global_peak.second_peak_ratio < _MAX_CANDIDATE_SECOND_PEAK_RATIO else local_peak.lag,
    }
    zero_delay = {0} if abs(rough_delay) <= GROSS_DELAY_SAMPLES else set()
    delays = {DECIMATION_FACTOR * shift + lag for lag in candidate_lags} | zero_delay
    return [TimeMap(delay) for delay in sorted(delays, key=abs)]

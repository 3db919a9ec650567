"""Change-point detection: the position of each jump in the delay, and whether it is in a pause."""

from dataclasses import replace

import numpy as np

from jaxpeaq.alignment.decimation import DECIMATION_FACTOR, POWER_HOP_SAMPLES, DecimatedSignal
from jaxpeaq.alignment.time_map import Jump, TimeMap
from jaxpeaq.alignment.trend import DelayTrend
from jaxpeaq.constants import SAMPLE_RATE, SILENCE_AMPLITUDE

_GAIN_RADIUS_SAMPLES = 1024  # decimated samples around an estimate's time, over which its gain is fitted
_ENERGY_RADIUS_SAMPLES = 120  # decimated samples around a jump: 10 ms
_ENERGY_PENALTY = 0.05  # Where the waveform is ambiguous, the position with the lowest energy is selected.
_CONTEXT_HOPS = 3 * SAMPLE_RATE // POWER_HOP_SAMPLES
_MIN_PASSAGE_HOPS = SAMPLE_RATE // 2 // POWER_HOP_SAMPLES
_MAX_BACKGROUND_POWER_RATIO = 3  # of the maximum of stationary background noise to its median
_PAUSE_LOCAL_POWER_RATIO, _PAUSE_GLOBAL_POWER_RATIO = 1e-3, 1e-4  # to the context's maximum, and to the signal's


def locate_jumps(trend: DelayTrend, reference: DecimatedSignal, test: DecimatedSignal) -> TimeMap:
    """Locates the jump between each two consecutive groups of estimates.

    Args:
        trend: from `fit_trend`.
        reference, test: the signals that it was estimated from.

    Returns:
        The trend's smooth map with the jumps added, at 48 kHz.
    """
    jumps, reference_pauses, test_pauses = [], _PauseDetector(reference), _PauseDetector(test)
    for index, delay_change in enumerate(np.diff(trend.offsets).tolist()):
        before, after = trend.groups[index : index + 2]
        times = np.arange(
            int(before.times[-1]) // DECIMATION_FACTOR - _GAIN_RADIUS_SAMPLES,
            int(after.times[0]) // DECIMATION_FACTOR + _GAIN_RADIUS_SAMPLES,
        )
        delays = trend.smooth_map.compute_smooth_delay(DECIMATION_FACTOR * times) + trend.offsets[index]
        test_times = times + delays / DECIMATION_FACTOR
        change_index = _find_change_point(
            reference.read_span(times[0], len(times)),
            _interpolate_waveform(test, test_times),
            _interpolate_waveform(test, test_times + delay_change / DECIMATION_FACTOR),
            round(max(-delay_change, 0) / DECIMATION_FACTOR),
        )
        position = DECIMATION_FACTOR * int(times[change_index])
        test_position = DECIMATION_FACTOR * int(test_times[change_index])
        in_pause = reference_pauses.is_pause(position, position + round(max(-delay_change, 0))) and (
            delay_change < 0 or test_pauses.is_pause_or_background(test_position, test_position + round(delay_change))
        )
        jumps.append(Jump(position, delay_change, in_pause))
    reference_length = DECIMATION_FACTOR * len(reference.waveform) if jumps else 0
    return replace(trend.smooth_map, jumps=tuple(jumps), reference_length=reference_length)


def _interpolate_waveform(signal: DecimatedSignal, positions: np.ndarray) -> np.ndarray:
    start_index = int(np.floor(positions[0]))
    samples = signal.read_span(start_index, int(positions[-1]) - start_index + 2)
    return np.interp(positions - start_index, np.arange(len(samples)), samples)


def _find_change_point(reference: np.ndarray, test_before: np.ndarray, test_after: np.ndarray, gap_samples: int) -> int:
    """Returns the index up to which `test_before` best fits `reference`, with `test_after` from `gap_samples` later."""

    def accumulate_explained_energy(test: np.ndarray, gain_window: slice) -> np.ndarray:
        fitted = test * np.sum(reference[gain_window] * test[gain_window]) / (np.sum(test[gain_window] ** 2) + 1e-20)
        return np.cumsum(fitted * (2 * reference - fitted))

    end_index = max(len(reference) - _GAIN_RADIUS_SAMPLES - gap_samples, _GAIN_RADIUS_SAMPLES + 1)
    gap_starts = np.arange(_GAIN_RADIUS_SAMPLES, end_index)
    gap_ends = np.minimum(gap_starts + gap_samples, len(reference) - _ENERGY_RADIUS_SAMPLES - 1)
    energy = np.cumsum(np.square(reference, dtype=float))
    explained_before = accumulate_explained_energy(test_before, slice(2 * _GAIN_RADIUS_SAMPLES))[gap_starts]
    explained_after = accumulate_explained_energy(test_after, slice(-2 * _GAIN_RADIUS_SAMPLES, None))[gap_ends]
    gap_energies = energy[gap_ends + _ENERGY_RADIUS_SAMPLES] - energy[gap_starts - _ENERGY_RADIUS_SAMPLES]
    return int(gap_starts[np.argmax(explained_before - explained_after - _ENERGY_PENALTY * gap_energies)]) + 1


class _PauseDetector:
    """Ranges are in samples at 48 kHz."""

    def __init__(self, signal: DecimatedSignal):
        self._powers = signal.powers
        self._floor_power = max(SILENCE_AMPLITUDE**2, _PAUSE_GLOBAL_POWER_RATIO * signal.powers.max(initial=0))

    def _find_max_power(self, start: int, end: int, margin_hops: int = 0) -> float:
        start_hop, end_hop = start // POWER_HOP_SAMPLES - margin_hops, end // POWER_HOP_SAMPLES + margin_hops + 1
        return float(self._powers[max(start_hop, 0) : max(end_hop, 0)].max(initial=0))

    def is_pause(self, start: int, end: int) -> bool:
        """A long range whose power fluctuates is a quiet passage, and not a pause."""
        max_power = self._find_max_power(start, end)
        powers = self._powers[max(start, 0) // POWER_HOP_SAMPLES : max(end, 0) // POWER_HOP_SAMPLES]
        if max_power > SILENCE_AMPLITUDE**2 and len(powers) > _MIN_PASSAGE_HOPS:
            smoothed_powers = np.convolve(powers, np.ones(_MIN_PASSAGE_HOPS // 10), "valid")
            if smoothed_powers.max() > _MAX_BACKGROUND_POWER_RATIO * np.median(smoothed_powers):
                return False
        context_power = self._find_max_power(start, end, _CONTEXT_HOPS)
        return max_power < max(self._floor_power, _PAUSE_LOCAL_POWER_RATIO * context_power)

    def is_pause_or_background(self, start: int, end: int) -> bool:
        """Returns whether the range is a pause, or less than 6 dB above the background both before and after it."""
        background_power = min(
            self._find_max_power(start - 4 * POWER_HOP_SAMPLES, start - POWER_HOP_SAMPLES),
            self._find_max_power(end, end + 4 * POWER_HOP_SAMPLES),
        )
        return self.is_pause(start, end) or self._find_max_power(start, end) < 4 * background_power

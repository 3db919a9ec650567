"""Detection of a test that contains the reference at another speed or in another order, which is not aligned."""

import numpy as np

from jaxpeaq.alignment.coarse import CoarseDelayTrack
from jaxpeaq.alignment.decimation import DECIMATION_FACTOR, POWER_HOP_SAMPLES, DecimatedSignal
from jaxpeaq.alignment.fine import DelayEstimates
from jaxpeaq.alignment.time_map import GROSS_DELAY_SAMPLES, MAX_CODEC_DELAY_SAMPLES, TimeMap
from jaxpeaq.alignment.trend import MAX_DRIFT_RATIO
from jaxpeaq.constants import SAMPLE_RATE

_MAX_UNORDERED_FRACTION = 0.2  # of the estimates
_MIN_UNORDERED_DISTANCE_SAMPLES = 0.4 * SAMPLE_RATE  # from every estimate that is in order
_MIN_MONOTONIC_FRACTION = 0.75  # of the delay's steps
_MAX_LENGTH_DIFFERENCE_FRACTION = 0.15  # of the reference's length
_MIN_ACTIVE_POWER_RATIO = 1e-3  # to the signal's maximum


def has_speed_change(track: CoarseDelayTrack) -> bool:
    """Checks a test whose waveform does not match, as after a change of pitch.

    Args:
        track: from `track_coarse_delay`.

    Returns:
        Whether the delay changes in one direction, faster than a clock drifts.
    """
    slopes = np.diff(track.delays) / np.diff(track.times)
    if len(slopes) < 4:
        return False
    median_slope = np.median(slopes)
    is_steep = abs(median_slope) > max(MAX_DRIFT_RATIO, GROSS_DELAY_SAMPLES / DECIMATION_FACTOR / np.ptp(track.times))
    return bool(is_steep and np.mean(slopes / median_slope > 0.25) > _MIN_MONOTONIC_FRACTION)


def is_shuffled(estimates: DelayEstimates, is_ordered: np.ndarray) -> bool:
    """Checks for reordered audio. An estimate at the same test position as an ordered one, as in a loop, is ignored.

    Args:
        estimates: of the pair.
        is_ordered: boolean [estimates], from `find_ordered_estimates`.

    Returns:
        Whether too many estimates are out of order.
    """
    positions = estimates.times + estimates.delays
    ordered_positions = np.concatenate([[-np.inf], positions[is_ordered], [np.inf]])
    indices = np.searchsorted(ordered_positions, positions)
    distances = np.minimum(ordered_positions[indices] - positions, positions - ordered_positions[indices - 1])
    return bool(np.mean(distances > _MIN_UNORDERED_DISTANCE_SAMPLES) > _MAX_UNORDERED_FRACTION)


def is_rotated(time_map: TimeMap, reference: DecimatedSignal, test: DecimatedSignal) -> bool:
    """Checks for a circular shift.

    Args:
        time_map: at 48 kHz.
        reference, test: the signals that it was estimated from.

    Returns:
        Whether the test has about the reference's length, lacks one end of it, and contains other audio instead.
    """
    reference_hops, test_hops = len(reference.powers), len(test.powers)
    start_hop = time_map.delay / POWER_HOP_SAMPLES
    end_hop = reference_hops + time_map.compute_final_delay(reference_hops * POWER_HOP_SAMPLES) / POWER_HOP_SAMPLES
    missing_hops = max(-start_hop, end_hop - test_hops)
    has_other_length = abs(test_hops - reference_hops) > _MAX_LENGTH_DIFFERENCE_FRACTION * reference_hops
    if has_other_length or missing_hops * POWER_HOP_SAMPLES <= MAX_CODEC_DELAY_SAMPLES:
        return False
    extra_powers = np.append(test.powers[: max(int(start_hop), 0)], test.powers[max(int(end_hop), 0) :])
    if -start_hop == missing_hops:
        missing_powers = reference.powers[: int(missing_hops)]
    else:
        missing_powers = reference.powers[reference_hops - int(missing_hops) :]
    inserted_hops = sum(max(jump.delay_change, 0) for jump in time_map.jumps if not jump.in_pause) / POWER_HOP_SAMPLES
    missing_active_hops = _count_active_hops(missing_powers, reference)
    return 0 < missing_active_hops < 4 * (_count_active_hops(extra_powers, test) + inserted_hops)


def _count_active_hops(powers: np.ndarray, signal: DecimatedSignal) -> int:
    return int(np.sum(powers > _MIN_ACTIVE_POWER_RATIO * signal.powers.max()))

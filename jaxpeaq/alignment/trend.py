"""Decomposition of a pair's delay estimates into linear drift, wander, and groups that are separated by jumps."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from jaxpeaq.alignment.fine import DelayEstimates
from jaxpeaq.alignment.time_map import MIN_DRIFT_SAMPLES, Knots, TimeMap, snap_delay
from jaxpeaq.constants import SAMPLE_RATE

MAX_DRIFT_RATIO = 600e-6  # 500 ppm plus the estimation error. More is a change of pitch, not a clock error.
_MIN_JUMP_SAMPLES = 2.5
_MAX_WANDER_RATIO = 3e-6  # by which a clock's rate may have changed across a pause
_REPETITION_MARGIN_SAMPLES = SAMPLE_RATE // 4
_MIN_KNOT_SPACING_SAMPLES, _MIN_ESTIMATES_PER_KNOT = 5 * SAMPLE_RATE, 8
_MIN_SCATTER_MULTIPLE = 10  # for a jump, a drift or a wander to be significant


class DelayTrend(NamedTuple):
    smooth_map: TimeMap  # without the jumps
    groups: list[DelayEstimates]  # No group contains a jump.
    offsets: np.ndarray  # [groups]: from the smooth delay, in samples
    scatter: float  # the median step between consecutive estimates after the drift is removed, in samples


def find_ordered_estimates(estimates: DelayEstimates) -> np.ndarray:
    """Finds the longest subsequence of estimates whose positions in the test increase.

    Args:
        estimates: at least one, in order of their times.

    Returns:
        Boolean [estimates], True for the members of that subsequence.
    """
    test_positions = estimates.times + estimates.delays
    is_eligible, lengths = _find_uncontested_estimates(estimates), np.full(len(test_positions), -2)
    min_end_positions: list[float] = []  # of a subsequence of each length
    for index in np.flatnonzero(is_eligible).tolist():
        lengths[index] = length = bisect_left(min_end_positions, test_positions[index])
        min_end_positions[length : length + 1] = [test_positions[index]]
    keep_mask, next_length = np.zeros(len(lengths), bool), len(min_end_positions) - 1
    for index in reversed(range(len(lengths))):
        keep_mask[index] = lengths[index] == next_length
        next_length -= int(keep_mask[index])
    return keep_mask


def _find_uncontested_estimates(estimates: DelayEstimates) -> np.ndarray:
    """Returns a mask of the estimates whose position in the test is not covered by a longer run of estimates.

    Where repetitive music is distorted, it matches another repetition, which belongs to the longer run.
    """
    positions, keep_mask = estimates.times + estimates.delays, np.ones(len(estimates.times), bool)
    run_starts = 1 + np.flatnonzero(np.abs(np.diff(estimates.delays)) > _REPETITION_MARGIN_SAMPLES)
    runs = np.split(np.arange(len(positions)), run_starts)
    starts, ends, priorities = np.transpose([(positions[run].min(), positions[run].max(), len(run)) for run in runs])
    priorities -= np.arange(len(runs)) / len(runs)  # Ties go to the earlier run.
    for run, start, end, priority in zip(runs, starts, ends, priorities, strict=True):
        for other_index in np.flatnonzero((priorities > priority) & (starts < end) & (ends > start)):
            is_before = positions[run] < starts[other_index] - _REPETITION_MARGIN_SAMPLES
            is_after = positions[run] > ends[other_index] + _REPETITION_MARGIN_SAMPLES
            keep_mask[run] &= is_before | is_after
    return keep_mask


def fit_trend(estimates: DelayEstimates, certain_jump_samples: float) -> DelayTrend:
    """Fits the drift and the wander, and splits the estimates at the jumps.

    Args:
        estimates: at least one, in order in both signals.
        certain_jump_samples: a step of this size is always a jump. A smaller one must far exceed the scatter.

    Returns:
        The trend, without the positions of the jumps.
    """
    steps, intervals = np.diff(estimates.delays), np.diff(estimates.times)
    is_small = np.abs(steps) < certain_jump_samples + MAX_DRIFT_RATIO * intervals
    drift = float(np.median(steps[is_small] / intervals[is_small])) if is_small.any() else 0.0
    small_steps = np.abs(steps - drift * intervals)[is_small]
    scatter = float(np.median(small_steps)) if len(small_steps) > 2 else certain_jump_samples
    min_jump_samples = min(max(_MIN_JUMP_SAMPLES, _MIN_SCATTER_MULTIPLE * scatter), certain_jump_samples)
    for _ in range(2):  # The groups refine the drift, which then refines the groups.
        is_outlier = _find_outliers(estimates.delays - drift * estimates.times, min_jump_samples, certain_jump_samples)
        estimates = estimates.select_subset(~is_outlier)
        steps, intervals = np.diff(estimates.delays), np.diff(estimates.times)
        is_jump = np.abs(steps - drift * intervals) > min_jump_samples + _MAX_WANDER_RATIO * intervals
        group_ids = np.append(0, np.cumsum(is_jump))
        drift = _fit_drift(estimates, group_ids)

    residuals = estimates.delays - drift * estimates.times
    wander = _fit_wander(estimates.times, residuals, is_jump, scatter)
    residuals -= TimeMap(wander=wander).compute_smooth_delay(estimates.times)
    group_indices = np.split(np.arange(len(group_ids)), 1 + np.flatnonzero(is_jump))
    offsets = np.array([np.median(residuals[indices]) for indices in group_indices])
    offsets = offsets if drift or wander else np.array([snap_delay(offset) for offset in offsets])
    groups = [estimates.select_subset(indices) for indices in group_indices]
    return DelayTrend(TimeMap(float(offsets[0]), drift, wander), groups, offsets - offsets[0], scatter)


def _find_outliers(delays: np.ndarray, min_jump_samples: float, certain_jump_samples: float) -> np.ndarray:
    """Returns a mask of the isolated delays that differ slightly from a neighbour, as one tone or echo can cause."""
    steps = np.abs(np.diff(delays, prepend=np.inf, append=np.inf))
    min_steps = np.minimum(steps[:-1], steps[1:])
    is_outlier = (min_jump_samples < min_steps) & (min_steps < certain_jump_samples)
    return is_outlier & ~is_outlier.all()


def _fit_drift(estimates: DelayEstimates, group_ids: np.ndarray) -> float:
    """Returns the weighted least-squares slope that is common to the groups, or 0 if it is not significant."""
    weights = np.minimum(estimates.weights, np.median(estimates.weights))
    weight_sums = np.bincount(group_ids, weights)
    times, delays = (
        x - (np.bincount(group_ids, weights * x) / weight_sums)[group_ids] for x in (estimates.times, estimates.delays)
    )
    degrees_of_freedom = len(group_ids) - len(weight_sums) - 1
    if degrees_of_freedom < 2:
        return 0.0
    drift = float(np.sum(weights * times * delays) / np.sum(weights * times**2))
    # Errors depend on the content and do not average out, so the threshold uses their scatter, not the standard error.
    scatter = np.sqrt(np.average((delays - drift * times) ** 2, weights=weights) * len(group_ids) / degrees_of_freedom)
    is_significant = abs(drift) * np.ptp(estimates.times) > max(MIN_DRIFT_SAMPLES, _MIN_SCATTER_MULTIPLE * scatter)
    return drift if is_significant else 0.0


def _fit_wander(times: np.ndarray, residuals: np.ndarray, is_jump: np.ndarray, scatter: float) -> Knots:
    """Returns a piecewise linear fit to `residuals`. A clock that warms up deviates by several milliseconds an hour."""
    knot_count = int(min(np.ptp(times) // _MIN_KNOT_SPACING_SAMPLES, len(times) // _MIN_ESTIMATES_PER_KNOT))
    if knot_count < 4:
        return ()
    continuous_residuals = np.append(0, np.cumsum(np.where(is_jump, 0, np.diff(residuals))))
    points = np.stack([times, continuous_residuals], axis=1)
    knots = np.array([np.median(knot_points, axis=0) for knot_points in np.array_split(points, knot_count)])
    if np.ptp(knots[:, 1]) < max(2 * MIN_DRIFT_SAMPLES, _MIN_SCATTER_MULTIPLE * scatter):
        return ()
    end_knots = 2 * knots[[0, -1]] - knots[[1, -2]]
    return tuple((time, residual) for time, residual in np.vstack([end_knots[0], knots, end_knots[1]]).tolist())

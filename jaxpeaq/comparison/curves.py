"""Rate-quality curves: the bit rate at a target score, and the Bjøntegaard delta rate (BD-rate).

A curve has one point for each encoder setting: the mean bit rate and the mean score over items. The log bit rate is
interpolated as a function of the score with PCHIP, as in the common test conditions for video, and never extrapolated.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.interpolate import CubicHermiteSpline, PchipInterpolator

from jaxpeaq.comparison.differences import compute_two_sided_p
from jaxpeaq.report.intervals import (
    MAX_JACKKNIFE_GROUP_COUNT,
    assign_jackknife_groups,
    compute_jackknife_error,
    compute_t_quantile,
)

SMALL_OVERLAP_NOTE = "the curves overlap only a little"
_SATURATION_FRACTION = 0.03  # of a curve's score range: an end that varies by less is saturated
_SMALL_OVERLAP_FRACTION = 0.5  # of the smaller of two curves' score ranges
_SEARCH_POINT_COUNT = 4001  # along a curve, in the search for where its confidence band crosses the target


class InvalidCurveError(ValueError):
    """The points do not define a monotonic curve. The message is shown to the user."""


@dataclass(frozen=True)
class RateQualityLadder:
    """One codec's scores and bit rates. The row of an item that lacks any setting is NaN."""

    codec: str
    quality: np.ndarray  # [items, settings]: the score, negated if lower is better
    kbps: np.ndarray  # [items, settings]

    @property
    def complete_item_mask(self) -> np.ndarray:
        return np.isfinite(self.quality[:, 0])

    def select_items(self, item_mask: np.ndarray) -> Self:
        """Returns the ladder with the rows where `item_mask`, bool [items], is True."""
        return replace(self, quality=self.quality[item_mask], kbps=self.kbps[item_mask])

    def select_increasing_range(self) -> Self:
        """Returns the settings in order of bit rate, without a saturated end. Every item must be complete.

        Raises:
            InvalidCurveError: if there is no such range, or the curve is not monotonic.
        """
        if not len(self.quality):
            raise InvalidCurveError(f"no item has every rate of {self.codec}")
        order = np.argsort(self.kbps.mean(axis=0), kind="stable")
        means, kbps = self.quality.mean(axis=0)[order], self.kbps.mean(axis=0)[order]
        if len(means) < 2:
            raise InvalidCurveError(f"{self.codec} has only one rate")
        if not np.ptp(means):
            raise InvalidCurveError(f"{self.codec} has the same score at every rate")
        runs = np.split(np.arange(len(means)), np.flatnonzero((np.diff(means) <= 0) | (np.diff(kbps) <= 0)) + 1)
        run = max(runs, key=lambda indices: np.ptp(means[indices]))
        deviations = np.abs(means - means[np.clip(np.arange(len(means)), run[0], run[-1])])
        outlier_mask = deviations > _SATURATION_FRACTION * np.ptp(means[run])
        if outlier_mask.any():
            index = run[-1] if outlier_mask[run[-1] :].any() else run[0] - 1
            if kbps[index] == kbps[index + 1]:
                raise InvalidCurveError(
                    f"{self.codec} has two conditions at {kbps[index]:.4g} kbit/s: give each its own `codec`"
                )
            raise InvalidCurveError(
                f"the curve of {self.codec} is not monotone: "
                f"it is no better at {kbps[index + 1]:.4g} kbit/s than at {kbps[index]:.4g}"
            )
        return replace(self, quality=self.quality[:, order[run]], kbps=self.kbps[:, order[run]])


def build_ladder(codec: str, quality: np.ndarray, kbps: np.ndarray, condition_indices: list[int]) -> RateQualityLadder:
    """Selects one codec's conditions.

    Args:
        codec: its name.
        quality: [items, conditions]: the score, negated if lower is better.
        kbps: [items, conditions].
        condition_indices: the codec's settings.

    Returns:
        The ladder.
    """
    quality, kbps = quality[:, condition_indices], kbps[:, condition_indices]
    is_incomplete = ~np.isfinite(quality + kbps).all(axis=1)
    quality[is_incomplete] = kbps[is_incomplete] = np.nan
    return RateQualityLadder(codec, quality, kbps)


class TargetBitrate(NamedTuple):
    """The bit rate at which a curve has the target score, with its 95% interval. The fields are JSON keys."""

    codec: str
    kbps: float = np.nan
    low: float = np.nan  # Either bound is also NaN if it is outside the ladder's range.
    high: float = np.nan
    items: int = 0
    note: str = ""


class BdRate(NamedTuple):
    """The mean excess bit rate of `b` over `a`, across their common score range. The fields are JSON keys."""

    a: str
    b: str
    percent: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p: float = np.nan
    items: int = 0
    overlap: tuple[float, float] | None = None  # the common score range
    note: str = ""


def _interpolate_log_bitrate(quality: np.ndarray, kbps: np.ndarray) -> PchipInterpolator:
    """Sorts the points and breaks ties, because deleting an item can swap or tie two close settings."""
    quality = np.sort(quality)
    epsilon = 1e-9 * (np.ptp(quality) or 1) + 4 * np.spacing(np.abs(quality).max())
    return PchipInterpolator(quality + epsilon * np.arange(len(quality)), np.log(np.sort(kbps)))


def estimate_rate_at_target(full_ladder: RateQualityLadder, target: float) -> TargetBitrate:
    """Interpolates the bit rate at which the mean score equals `target`.

    The interval contains the bit rates at which a t-test over items does not distinguish the curve from `target`.

    Args:
        full_ladder: the codec's scores. Incomplete items are ignored.
        target: a score, with the sign convention of `full_ladder.quality`.

    Returns:
        The estimate in kbit/s, or NaN with the reason in `note`.
    """
    result = TargetBitrate(full_ladder.codec, items=int(full_ladder.complete_item_mask.sum()))
    try:
        ladder = full_ladder.select_items(full_ladder.complete_item_mask).select_increasing_range()
    except InvalidCurveError as error:
        return result._replace(note=str(error))
    means, kbps = ladder.quality.mean(axis=0), ladder.kbps.mean(axis=0)
    if target > means[-1]:
        max_kbps = np.nanmean(full_ladder.kbps, 0).max()
        return result._replace(note=f"it has not reached the target by {max_kbps:.4g} kbit/s")
    if target < means[0]:
        return result._replace(note=f"it is already past the target at {kbps[0]:.4g} kbit/s")
    curve = _interpolate_log_bitrate(means, kbps)
    result = result._replace(kbps=float(np.exp(curve(target))))
    if result.items < 2:
        return result
    # An item with a higher bit rate than the others shifts the curve in the same direction as one with a lower score.
    shifts = ladder.quality - np.gradient(means, np.log(kbps)) * ladder.kbps / kbps
    search_scores = np.union1d(np.linspace(means[0], means[-1], _SEARCH_POINT_COUNT), target)
    # Each item's score is interpolated with a cubic. Linear interpolation would underestimate the variance.
    basis, log_kbps = np.eye(len(means)), np.log(kbps)
    weights = CubicHermiteSpline(log_kbps, basis, np.gradient(basis, log_kbps, axis=0))(curve(search_scores))
    variances = np.maximum(np.sum(weights @ np.cov(shifts.T) * weights, axis=1), 0) / result.items
    interval_mask = np.abs(search_scores - target) <= compute_t_quantile(result.items - 1) * np.sqrt(variances)
    is_unbounded = interval_mask[[0, -1]]
    low, high = np.where(is_unbounded, np.nan, np.exp(curve(search_scores[interval_mask][[0, -1]]))).tolist()
    return result._replace(low=low, high=high, note="the interval runs off the ladder" * bool(is_unbounded.any()))


def compute_bd_rate(
    a: RateQualityLadder, b: RateQualityLadder, max_group_count: int = MAX_JACKKNIFE_GROUP_COUNT
) -> BdRate:
    """Computes the BD-rate of `b` against `a`, over the items that are complete in both.

    Args:
        a: the baseline codec.
        b: the other codec, with the same items in the same order.
        max_group_count: the limit on jackknife groups.

    Returns:
        The BD-rate in percent, with a jackknife interval and an uncorrected p-value; or NaN with the reason in `note`.
    """
    common_item_mask = a.complete_item_mask & b.complete_item_mask
    result = BdRate(a.codec, b.codec, items=int(common_item_mask.sum()))
    if not result.items:
        return result._replace(note=f"no item has every rate of both {a.codec} and {b.codec}")
    try:
        ladders = [ladder.select_items(common_item_mask).select_increasing_range() for ladder in (a, b)]
    except InvalidCurveError as error:
        return result._replace(note=str(error))
    groups = assign_jackknife_groups(result.items, max_group_count)
    points_a, points_b = (
        zip(_compute_jackknife_means(x.quality, groups), _compute_jackknife_means(x.kbps, groups), strict=True)
        for x in ladders
    )
    curve_pairs = [
        (_interpolate_log_bitrate(*replicate_a), _interpolate_log_bitrate(*replicate_b))
        for replicate_a, replicate_b in zip(points_a, points_b, strict=True)
    ]
    log_ratio, *replicates = (_compute_mean_log_ratio(*curves) for curves in curve_pairs)
    curve_a, curve_b = curve_pairs[0]
    if np.isnan(log_ratio):
        worse, better = (a, b) if curve_a.x[0] < curve_b.x[0] else (b, a)
        reason = f"{better.codec} at its worst is as good as {worse.codec} at its best"
        return result._replace(note=f"the curves do not overlap: {reason}")

    min_score, max_score = _find_overlap(curve_a, curve_b)
    notes = [
        f"{trimmed.codec} is taken from {trimmed.kbps[:, 0].mean():.4g} to {trimmed.kbps[:, -1].mean():.4g} kbit/s, "
        "and is flat beyond"
        for trimmed, original in zip(ladders, (a, b), strict=True)
        if trimmed.kbps.shape[1] < original.kbps.shape[1]
    ]
    if max_score - min_score < _SMALL_OVERLAP_FRACTION * min(np.ptp(curve_a.x), np.ptp(curve_b.x)):
        notes.append(SMALL_OVERLAP_NOTE)
    if np.isnan(replicates).any():
        notes.append("there is no interval, since without some items the curves do not overlap")
    standard_error, degrees_of_freedom = compute_jackknife_error(np.array(replicates)), np.array(len(replicates) - 1)
    half_width = compute_t_quantile(degrees_of_freedom) * standard_error
    percent, low, high = (100 * np.expm1([log_ratio, log_ratio - half_width, log_ratio + half_width])).tolist()
    p = float(compute_two_sided_p(np.array(log_ratio), np.array(standard_error), degrees_of_freedom))
    return BdRate(a.codec, b.codec, percent, low, high, p, result.items, (min_score, max_score), "; ".join(notes))


def _compute_jackknife_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns [1 + groups, settings]: the mean over all items, then the mean with each group deleted."""
    if len(values) == 1:
        return values
    deletion_mask = groups == np.arange(-1, groups.max() + 1)[:, None]
    return ~deletion_mask @ values / np.sum(~deletion_mask, axis=1, keepdims=True)


def _find_overlap(a: PchipInterpolator, b: PchipInterpolator) -> tuple[float, float]:
    return float(max(a.x[0], b.x[0])), float(min(a.x[-1], b.x[-1]))


def _compute_mean_log_ratio(a: PchipInterpolator, b: PchipInterpolator) -> float:
    low, high = _find_overlap(a, b)
    if high - low < 1e-6 * max(np.ptp(a.x), np.ptp(b.x)):
        return np.nan
    return float(b.integrate(low, high) - a.integrate(low, high)) / (high - low)

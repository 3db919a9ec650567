"""Paired t-tests between conditions, with Holm's correction."""

from collections.abc import Sequence
from itertools import combinations, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from jaxpeaq.report.intervals import compute_t_quantile

_RELATIVE_TOLERANCE = 1e-12  # of the largest absolute score


class PairedDifference(NamedTuple):
    """`b` minus `a`, over the items that have both. Undefined values are NaN. The fields are JSON keys."""

    a: str
    b: str
    difference: float
    low: float
    high: float
    p: float  # with Holm's correction
    p_uncorrected: float
    joint_low: float  # The bounds of simultaneous 95% intervals (Bonferroni).
    joint_high: float
    items: int
    b_higher: int  # the number of items on which `b` scores higher
    a_higher: int
    family: str = ""  # the set of comparisons that `p` and the simultaneous intervals are corrected for


def list_index_pairs(element_count: int, baseline_index: int | None) -> list[tuple[int, int]]:
    """Lists the pairs to compare.

    Args:
        element_count: the number of conditions or codecs.
        baseline_index: the element to compare every other with, or None for all pairs.

    Returns:
        Pairs of indices, grouped by their first index.
    """
    if baseline_index is None:
        return list(combinations(range(element_count), 2))
    return [(baseline_index, index) for index in range(element_count) if index != baseline_index]


def apply_holm_correction(p_values: np.ndarray, unlisted_test_count: int = 0) -> np.ndarray:
    """Corrects p-values for multiple comparisons by Holm's method.

    Args:
        p_values: [tests]. A NaN does not count as a test.
        unlisted_test_count: the number of further tests, whose p-values are assumed to be 1.

    Returns:
        [tests], NaN where `p_values` is NaN.
    """
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    multipliers = unlisted_test_count + np.arange(len(order), 0, -1)
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.minimum(np.maximum.accumulate(p_values[order] * multipliers), 1)
    return corrected


def compute_two_sided_p(estimate: np.ndarray, standard_error: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Computes the two-sided p-value of a t-test against 0.

    Args:
        estimate: of any shape.
        standard_error: of the same shape.
        degrees_of_freedom: of the same shape.

    Returns:
        The p-values, which are 1 where both `estimate` and `standard_error` are 0.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        t_statistic = np.where((estimate == 0) & (standard_error == 0), 0, estimate / standard_error)
        return 2 * stdtr(degrees_of_freedom, -np.abs(t_statistic))


def compute_paired_differences(
    scores: np.ndarray, names: Sequence[str], pairs: Sequence[tuple[int, int]], unlisted_test_count: int = 0
) -> list[PairedDifference]:
    """Runs a paired t-test on each pair of conditions.

    Args:
        scores: [items, conditions], with NaN for a missing score.
        names: the name of each condition.
        pairs: the (a, b) indices of the conditions to compare.
        unlisted_test_count: as in `apply_holm_correction`.

    Returns:
        One result for each of `pairs` that has an item in common, in order.
    """
    if not pairs:
        return []
    statistics = [
        _summarise_differences(scores, a, [b for _, b in group]) for a, group in groupby(pairs, itemgetter(0))
    ]
    item_counts, mean, sum_of_squares, b_higher_counts, a_higher_counts = np.concatenate(statistics, axis=1)
    degrees_of_freedom = np.where(item_counts > 1, item_counts - 1, np.nan)
    # Two items that both differ by one step of a coarse scale are weak evidence, although their variance is 0.
    # In that case, use the variance of the quantisation error.
    distinct_scores = np.unique(scores[np.isfinite(scores)])
    gaps, tolerance = np.diff(distinct_scores), _RELATIVE_TOLERANCE * np.abs(distinct_scores).max()
    quantisation_step = min(gaps[gaps > tolerance], default=0)
    deviation = np.sqrt(sum_of_squares / degrees_of_freedom)
    deviation = np.where(deviation <= tolerance, quantisation_step / np.sqrt(6) * (mean != 0), deviation)
    standard_error = deviation / np.sqrt(degrees_of_freedom + 1)
    p_values = compute_two_sided_p(mean, standard_error, degrees_of_freedom)
    half_width = compute_t_quantile(degrees_of_freedom) * standard_error
    test_count = max(np.isfinite(p_values).sum() + unlisted_test_count, 1)
    simultaneous_half_width = stdtrit(degrees_of_freedom, 1 - 0.025 / test_count) * standard_error
    float_columns = [
        *(mean, mean - half_width, mean + half_width),
        *(apply_holm_correction(p_values, unlisted_test_count), p_values),
        *(mean - simultaneous_half_width, mean + simultaneous_half_width),
    ]
    float_rows = np.stack(float_columns, axis=1).tolist()
    count_rows = np.stack([item_counts, b_higher_counts, a_higher_counts], axis=1).astype(int).tolist()
    return [
        PairedDifference(names[a], names[b], *float_fields, *count_fields)
        for (a, b), float_fields, count_fields in zip(pairs, float_rows, count_rows, strict=True)
        if count_fields[0]
    ]


def _summarise_differences(scores: np.ndarray, baseline_index: int, other_indices: list[int]) -> np.ndarray:
    """Returns [5, others]: the item count, mean, sum of squared deviations, and positive and negative counts."""
    scores = scores[np.isfinite(scores[:, baseline_index])]
    differences = scores[:, other_indices] - scores[:, [baseline_index]]
    item_counts = np.isfinite(differences).sum(axis=0)
    mean = np.nansum(differences, axis=0) / np.maximum(item_counts, 1)
    sum_of_squares = np.nansum((differences - mean) ** 2, axis=0)
    return np.stack([item_counts, mean, sum_of_squares, (differences > 0).sum(axis=0), (differences < 0).sum(axis=0)])


def compute_adjusted_means(scores: np.ndarray) -> np.ndarray:
    """Computes each condition's mean adjusted for item effects, so that failing on difficult items does not raise it.

    Args:
        scores: [items, conditions], with NaN for a missing score.

    Returns:
        [conditions], NaN for a condition with no score.
    """
    is_scored = np.isfinite(scores)
    items, conditions = np.nonzero(is_scored)
    values, item_effects = scores[items, conditions], np.zeros(len(scores))
    counts_by_item, counts_by_condition = is_scored.sum(axis=1), is_scored.sum(axis=0)
    for _ in range(100):  # Alternating least squares.
        sums = np.bincount(conditions, values - item_effects[items], len(counts_by_condition))
        means = sums / np.maximum(counts_by_condition, 1)
        item_effects = np.bincount(items, values - means[conditions], len(scores)) / np.maximum(counts_by_item, 1)
    return np.where(counts_by_condition > 0, means, np.nan)

"""The choice of which conditions to compare, and of the families within which p-values are corrected."""

from collections import Counter
from itertools import combinations, product

import numpy as np

from jaxpeaq.comparison.differences import PairedDifference, compute_paired_differences, list_index_pairs
from jaxpeaq.comparison.grid import ScoreGrid
from jaxpeaq.errors import InputError
from jaxpeaq.io.messages import format_names
from jaxpeaq.io.tables.text import normalize_name

SAME_RATE_FAMILY, OTHER_FAMILY = "same_rate", "other"
MAX_PAIRED_CONDITION_COUNT = 100  # With more, each condition is compared with the best instead of with every other.
_MAX_PAIR_COUNT = MAX_PAIRED_CONDITION_COUNT * (MAX_PAIRED_CONDITION_COUNT - 1) // 2

type IndexPairs = list[tuple[int, int]]


def compare_in_families(
    grid: ScoreGrid, baseline: str | None, best_index: int, notes: list[str]
) -> list[PairedDifference]:
    """Compares conditions. Pairs at the same nominal bit rate are one family, and all other pairs another.

    Args:
        grid: the scores.
        baseline: a condition, which is compared with every other in one family; or a codec, which is compared with the
            other codecs at the same bit rates, or at all bit rates if they have none in common; or None for all pairs.
        best_index: the best condition, which is the baseline if there are too many pairs.
        notes: receives a note in that case.

    Returns:
        The differences, in the order of the conditions.
    """
    same_rate_pairs = _list_same_rate_pairs(grid)
    if baseline is None:
        differences = _compare_pairs(grid, same_rate_pairs, SAME_RATE_FAMILY)
        differences += compare_all_pairs(grid, best_index, same_rate_pairs)
        if len(grid.conditions.names) > MAX_PAIRED_CONDITION_COUNT:
            notes.append(
                f"With over {MAX_PAIRED_CONDITION_COUNT} conditions, each is compared only with the best, "
                f"{grid.conditions.names[best_index]}{', and with those at its rate' * bool(same_rate_pairs)}. "
                "--baseline chooses another."
            )
    else:
        differences = _compare_pairs(grid, *_list_baseline_pairs(grid, baseline))
    indices = {name: index for index, name in enumerate(grid.conditions.names)}
    return sorted(differences, key=lambda d: (indices[d.a], indices[d.b]))


def compare_all_pairs(grid: ScoreGrid, best_index: int, excluded_pairs: IndexPairs) -> list[PairedDifference]:
    """Compares every pair of conditions in one family.

    Args:
        grid: the scores.
        best_index: with over 100 conditions, only the pairs with this one are computed. It was selected from the data,
            so the correction still counts all pairs.
        excluded_pairs: the pairs of another family, each with the lower index first.

    Returns:
        The differences.
    """
    condition_count, excluded = len(grid.conditions.names), set(excluded_pairs)
    pairs = list_index_pairs(condition_count, best_index if condition_count > MAX_PAIRED_CONDITION_COUNT else None)
    pairs = [pair for pair in pairs if (min(pair), max(pair)) not in excluded]
    unlisted_test_count = condition_count * (condition_count - 1) // 2 - len(excluded) - len(pairs)
    return _compare_pairs(grid, pairs, OTHER_FAMILY, unlisted_test_count)


def _compare_pairs(
    grid: ScoreGrid, pairs: IndexPairs, family: str, unlisted_test_count: int = 0
) -> list[PairedDifference]:
    differences = compute_paired_differences(grid.scores, grid.conditions.names, pairs, unlisted_test_count)
    return [difference._replace(family=family) for difference in differences]


def _find_conditions_at_rate(grid: ScoreGrid, kbps: float) -> list[int]:
    return np.flatnonzero(grid.nominal_kbps == kbps).tolist()


def _list_same_rate_pairs(grid: ScoreGrid) -> IndexPairs:
    """Returns no pairs if there would be too many."""
    counts = Counter(grid.nominal_kbps[np.isfinite(grid.nominal_kbps)].tolist())
    if sum(count * (count - 1) // 2 for count in counts.values()) > _MAX_PAIR_COUNT:
        return []
    shared_rates = [kbps for kbps, count in counts.items() if count > 1]
    return [pair for kbps in shared_rates for pair in combinations(_find_conditions_at_rate(grid, kbps), 2)]


def _list_baseline_pairs(grid: ScoreGrid, baseline: str) -> tuple[IndexPairs, str]:
    """Returns the pairs, each with the baseline first, and their family."""
    key, names = normalize_name(baseline), list(map(normalize_name, grid.conditions.names))
    if key in names:
        return list_index_pairs(len(names), names.index(key)), OTHER_FAMILY
    is_baseline = np.array([bool(codec) and normalize_name(codec or "") == key for codec in grid.codecs])
    if not is_baseline.any():
        choices = format_names([*filter(None, grid.codecs), *grid.conditions.names])
        raise InputError(f"--baseline={baseline} is neither a condition nor a codec: there are {choices}")
    baseline_indices, other_indices = (np.flatnonzero(mask).tolist() for mask in (is_baseline, ~is_baseline))
    same_rate_pairs = [
        (a, b)
        for a in baseline_indices
        for b in _find_conditions_at_rate(grid, grid.nominal_kbps[a])
        if not is_baseline[b]
    ]
    if same_rate_pairs:
        return same_rate_pairs, SAME_RATE_FAMILY
    return list(product(baseline_indices, other_indices)), OTHER_FAMILY

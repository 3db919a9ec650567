"""Correlation of each score column with listeners' ratings of the same stimuli."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from jaxpeaq.comparison.grid import ScoreGrid
from jaxpeaq.comparison.records import ColumnAgreement, Correlation, RatingsSummary, RejectedListener
from jaxpeaq.comparison.score_table import ScoreTable
from jaxpeaq.comparison.screening import find_unreliable_listeners, mark_hidden_reference
from jaxpeaq.errors import InputError
from jaxpeaq.io.ratings.reading import Rating
from jaxpeaq.io.tables.text import normalize_name, normalize_path, replace_unprintable
from jaxpeaq.report.intervals import (
    assign_jackknife_groups,
    compute_jackknife_error,
    compute_pearson,
    compute_t_quantile,
)

_MIN_STIMULUS_COUNT = 3
_MAX_ABS_CORRELATION = 1 - 1e-9


class RatingArrays(NamedTuple):
    """Parallel arrays of shape [ratings]. Indices start at 0."""

    scores: np.ndarray
    stimulus_indices: np.ndarray
    item_indices: np.ndarray
    listener_indices: np.ndarray


class _StimulusIdentity(NamedTuple):
    directory: Path  # of the table that lists the stimulus
    reference: str
    test: str
    item: str
    condition: str


def _get_path_tail(path: str) -> str:
    return "/".join(normalize_path(path).split("/")[-2:])


# Join keys, by priority. A score table copies the paths of its pairs table, but may be in another directory.
_JOIN_KEYS: tuple[Callable[[_StimulusIdentity], Hashable], ...] = (
    lambda s: s.test and tuple(posixpath.normpath(s.directory / normalize_path(x)) for x in (s.reference, s.test)),
    lambda s: s.test and (normalize_path(s.reference), normalize_path(s.test)),
    lambda s: (normalize_name(s.item), normalize_name(s.condition)),
    lambda s: s.test and (_get_path_tail(s.reference), _get_path_tail(s.test)),
)


def compare_with_ratings(
    table: ScoreTable, grid: ScoreGrid, columns: Sequence[str], ratings: list[Rating], *, screen: bool
) -> RatingsSummary:
    """Correlates score columns with ratings. The hidden reference and anchors are excluded: they inflate correlations.

    Args:
        table: the scores.
        grid: the items and conditions of `table`.
        columns: the names of the columns to evaluate.
        ratings: the ratings of one listening test, not empty.
        screen: whether to exclude the listeners whom post-screening rejects.

    Returns:
        The agreement of each column, and the result of post-screening.
    """
    ratings_path, ratings = ratings[0].row.source, list(map(mark_hidden_reference, ratings))
    rejected, all_listeners = find_unreliable_listeners(ratings), {rating.listener for rating in ratings}
    if screen and rejected.keys() == all_listeners:
        raise InputError(f"{ratings_path}: screening rejects every listener; check the ratings, or omit --screen")
    included = [r for r in ratings if not (r.is_reference or r.is_anchor or (screen and r.listener in rejected))]
    directory = ratings_path.absolute().parent
    rated_stimuli = [
        _StimulusIdentity(directory, r.row.cells["reference"], r.row.cells["test"], r.item, r.condition)
        for r in included
    ]
    rows_by_stimulus = _match_rows(list(dict.fromkeys(rated_stimuli)), table, grid)
    if len(rows_by_stimulus) < _MIN_STIMULUS_COUNT:
        raise InputError(
            f"{table.path} has {len(rows_by_stimulus)} of the stimuli rated in {ratings_path}, and needs "
            f"{_MIN_STIMULUS_COUNT}: they are matched by `reference` and `test`, or by `item` and `condition`"
        )
    stimulus_indices = {stimulus: index for index, stimulus in enumerate(rows_by_stimulus)}
    matched_ratings = [
        (rating.score, stimulus_indices[stimulus], rating.item, rating.listener)
        for rating, stimulus in zip(included, rated_stimuli, strict=True)
        if stimulus in rows_by_stimulus
    ]
    scores, *factors = zip(*matched_ratings, strict=True)
    arrays = RatingArrays(np.array(scores), *(np.unique(labels, return_inverse=True)[1] for labels in factors))
    agreements = []
    for column in columns:
        values = table.parse_numbers(column)
        finite_values = [values[indices][np.isfinite(values[indices])] for indices in rows_by_stimulus.values()]
        predicted = np.array([repeats.mean() if len(repeats) else np.nan for repeats in finite_values])
        agreements.append(compute_agreement(column, predicted, arrays))
    return RatingsSummary(
        agreements,
        [RejectedListener(replace_unprintable(name), reasons) for name, reasons in rejected.items()],
        screen,
        any(rating.is_reference or rating.is_anchor for rating in ratings),
        len(all_listeners),
        len(set(rated_stimuli)) - len(rows_by_stimulus),
    )


def _match_rows(
    rated_stimuli: list[_StimulusIdentity], table: ScoreTable, grid: ScoreGrid
) -> dict[_StimulusIdentity, list[int]]:
    """Returns each stimulus's row indices, by the earliest join key with the most matches.

    A key value that two different test files have in common matches neither.
    """
    names = ([labels.names[index] for index in labels.indices] for labels in (grid.items, grid.conditions))
    directory = table.path.absolute().parent
    scored_stimuli = [
        _StimulusIdentity(directory, *row)
        for row in zip(table.get_cells("reference"), table.get_cells("test"), *names, strict=True)
    ]
    best_matches: dict[_StimulusIdentity, list[int]] = {}
    for get_key in _JOIN_KEYS:
        rows_by_key = defaultdict(list)
        for row_index, stimulus in enumerate(scored_stimuli):
            rows_by_key[get_key(stimulus)].append(row_index)
        matches = {
            stimulus: indices
            for stimulus in rated_stimuli
            if (indices := rows_by_key.get(get_key(stimulus))) and len({scored_stimuli[i].test for i in indices}) == 1
        }
        best_matches = max(best_matches, matches, key=len)
        if len(best_matches) == len(rated_stimuli):
            break
    return best_matches


def compute_agreement(column: str, predicted: np.ndarray, ratings: RatingArrays) -> ColumnAgreement:
    """Correlates predictions with the mean rating of each stimulus.

    The variance of Fisher's z is the jackknife variance over items plus that over listeners. Both include the noise of
    individual ratings, so a third jackknife, across both factors, estimates that noise and it is subtracted once.

    Args:
        column: the name to record in the result.
        predicted: [stimuli], with NaN for a stimulus that has no score.
        ratings: the individual ratings.

    Returns:
        The Pearson, Spearman and within-item correlations, with 95% intervals.
    """
    ratings = RatingArrays(*(values[np.isfinite(predicted[ratings.stimulus_indices])] for values in ratings))
    if not len(ratings.scores):
        return ColumnAgreement(column, 0, 0, Correlation(), Correlation(), Correlation())
    item_indices, listener_indices = (
        np.unique(labels, return_inverse=True)[1] for labels in (ratings.item_indices, ratings.listener_indices)
    )
    item_by_stimulus = np.zeros(len(predicted), int)
    item_by_stimulus[ratings.stimulus_indices] = item_indices

    def compute_correlations(rating_mask: np.ndarray) -> np.ndarray:
        rating_counts = np.bincount(ratings.stimulus_indices, rating_mask, len(predicted))
        rating_sums = np.bincount(ratings.stimulus_indices, rating_mask * ratings.scores, len(predicted))
        is_rated = rating_counts > 0
        series = np.stack([predicted[is_rated], rating_sums[is_rated] / rating_counts[is_rated]])
        if series.shape[1] < _MIN_STIMULUS_COUNT:
            return np.full(3, np.nan)
        items = item_by_stimulus[is_rated]
        centred = np.stack([x - np.bincount(items, x)[items] / np.bincount(items)[items] for x in series])
        centred[np.abs(centred) < 1e-12 * np.abs(series)] = 0  # Discard rounding error.
        return np.array([compute_pearson(x, y) for x, y in (series, rankdata(series, axis=1), centred)])

    def compute_variance(groups: np.ndarray) -> np.ndarray:
        if not np.ptp(groups):
            return np.zeros(3)
        replicates = np.array([compute_correlations(groups != group) for group in np.unique(groups)])
        return compute_jackknife_error(_compute_fisher_z(replicates)) ** 2

    item_groups, listener_groups = (
        assign_jackknife_groups(int(indices.max()) + 1)[indices] for indices in (item_indices, listener_indices)
    )
    crossed_groups = (listener_groups + item_groups) % (listener_groups.max() + 1)
    item_variance = compute_variance(item_groups)
    listener_variance = np.fmax(compute_variance(listener_groups) - compute_variance(crossed_groups), 0)
    values = compute_correlations(np.ones(len(item_indices), bool))
    half_widths = compute_t_quantile(item_groups.max()) * np.sqrt(item_variance + listener_variance)
    z_values = _compute_fisher_z(values)
    estimates = np.stack([values, np.tanh(z_values - half_widths), np.tanh(z_values + half_widths)], axis=1).round(8)
    correlations = (Correlation(*estimate) for estimate in estimates.tolist())
    return ColumnAgreement(column, len(set(ratings.stimulus_indices)), int(item_indices.max()) + 1, *correlations)


def _compute_fisher_z(correlation: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(correlation, -_MAX_ABS_CORRELATION, _MAX_ABS_CORRELATION))

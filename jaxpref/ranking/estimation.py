"""A ranking with intervals over listeners and items, from observed or predicted comparisons."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxpeaq import InputError
from jaxpeaq.io.messages import format_names, print_note
from jaxpeaq.io.tables.text import normalize_name
from jaxpeaq.report.intervals import compute_t_quantile
from jaxpref.ranking.davidson import count_outcomes, fit_davidson
from jaxpref.ranking.intervals import CrossedDesign
from jaxpref.study.answers import Answer

MAX_CONDITION_COUNT = 200
_MIN_UNIT_COUNT = 5  # of listeners and of items, for their variance alone to determine an interval


class PairOutcome(NamedTuple):
    """One comparison of two conditions."""

    conditions: tuple[str, str]
    outcome: tuple[float, float, float]  # 1 or a probability for each of: the first wins, the second wins, a tie
    listener: str
    item: str
    volume: str


class RankedCondition(NamedTuple):
    """A score in log-odds, relative to the mean of its group, and its 95% interval, which may be NaN."""

    condition: str
    score: float
    low: float
    high: float


class RankDifference(NamedTuple):
    """The difference between the scores of two conditions with consecutive ranks, and its 95% interval."""

    better: str
    worse: str
    difference: float
    low: float
    high: float


class Ranking(NamedTuple):
    """The fields are keys of the JSON output. The matrices are in the order of `ranking`."""

    ranking: list[RankedCondition]  # best first within each group
    groups: list[list[str]]  # the sets of conditions that comparisons connect, largest first
    differences: list[RankDifference]
    win_rates: list[list[float]]  # of the row over the column, with a tie as one half; NaN if they were not compared
    comparison_counts: list[list[int]]
    tie_weight: float
    listener_count: int
    item_count: int
    notes: list[str]


def convert_answers(answers: Iterable[Answer]) -> list[PairOutcome]:
    """Returns the outcome of each of `answers`, which should include the ties."""
    return [PairOutcome(a.conditions, (not a.is_tie, 0, a.is_tie), a.listener, a.item, a.volume) for a in answers]


def _map_spellings(names: Iterable[str]) -> dict[str, str]:
    """Maps each name to the first spelling of its normalised form."""
    spellings: dict[str, str] = {}
    return {name: spellings.setdefault(normalize_name(name), name) for name in dict.fromkeys(names)}


def rank_conditions(comparisons: Sequence[PairOutcome], *, is_predicted: bool = False) -> Ranking:
    """Fits Davidson's model, and estimates intervals that treat listeners and items as crossed random samples.

    Args:
        comparisons: at least one, each of two different conditions.
        is_predicted: whether the outcomes are a model's probabilities, which have no sampling noise of their own.

    Returns:
        The ranking.
    """
    condition_pairs, outcome_rows, listeners, items, _ = zip(*comparisons, strict=True)
    names, pairs = np.unique(condition_pairs, return_inverse=True)
    if len(names) > MAX_CONDITION_COUNT:
        raise InputError(
            f"{len(names):,} conditions are over the limit of {MAX_CONDITION_COUNT}: name what is compared in the "
            "columns `condition_a` and `condition_b`"
        )
    outcomes = np.array(outcome_rows, float)
    fit = fit_davidson(pairs, outcomes, len(names))
    design = CrossedDesign(listeners, items)
    listener_count, item_count = design.listener_count, design.item_count

    def estimate_contrast(contrast: np.ndarray) -> tuple[float, float, float]:
        half_width = design.compute_half_width(fit.compute_influence(pairs, outcomes, contrast))
        # Unanimous answers, or few listeners and items, can show less variance than independent answers have.
        if not is_predicted and (fit.is_regularised or min(listener_count, item_count) < _MIN_UNIT_COUNT):
            variance = contrast @ fit.inverse_information[:-1, :-1] @ contrast
            half_width = float(np.fmax(half_width, compute_t_quantile(np.inf) * np.sqrt(variance)))
        value = float(contrast @ fit.scores)
        return value, value - half_width, value + half_width

    order = np.lexsort((-fit.scores.round(9), fit.groups, -np.bincount(fit.groups)[fit.groups]))
    groups = [order[fit.groups[order] == group] for group in dict.fromkeys(fit.groups[order])]
    identity = np.eye(len(names))
    wins, ties = (counts[np.ix_(order, order)] for counts in count_outcomes(pairs, outcomes, len(names)))
    totals, notes = wins + wins.T + ties, []
    if len(groups) > 1:
        group_names = "; ".join(format_names(names[group].tolist()) for group in groups[:8])
        notes.append(
            f"The comparisons do not connect these {len(groups)} groups, so scores are comparable only within each: "
            f"{group_names}{'; ...' * (len(groups) > 8)}."
        )
    if fit.is_regularised:
        notes.append("Some conditions never lost to the others, so pseudo-counts limit the size of their lead.")
    if item_count == 1 or (listener_count == 1 and not is_predicted):
        units = " and ".join(["listener"] * (listener_count == 1 and not is_predicted) + ["item"] * (item_count == 1))
        notes.append(f"There is only one {units}, so the result does not generalise to others.")
    return Ranking(
        [RankedCondition(str(names[index]), *estimate_contrast(identity[index])) for index in order],
        [names[group].tolist() for group in groups],
        [
            RankDifference(str(names[a]), str(names[b]), *estimate_contrast(identity[a] - identity[b]))
            for group in groups
            for a, b in pairwise(group)
        ],
        ((wins + ties / 2) / np.where(totals > 0, totals, np.nan)).tolist(),
        totals.round().astype(int).tolist(),
        fit.tie_weight,
        listener_count,
        item_count,
        notes,
    )


def rank_by_volume(
    comparisons: Sequence[PairOutcome], *, is_predicted: bool = False
) -> tuple[Ranking, dict[str, Ranking]]:
    """Ranks the conditions overall and at each volume. Names that differ only in spelling are merged.

    Args:
        comparisons: those of a condition with itself are ignored.
        is_predicted: as for `rank_conditions`.

    Returns:
        The overall ranking, and the rankings by volume name, of which there are none unless there are several volumes.
    """
    conditions = _map_spellings(name for comparison in comparisons for name in comparison.conditions)
    volumes = _map_spellings(comparison.volume for comparison in comparisons)
    included = [
        PairOutcome((conditions[a], conditions[b]), outcome, listener, item, volumes[volume])
        for (a, b), outcome, listener, item, volume in comparisons
        if conditions[a] != conditions[b]
    ]
    if not included:
        raise InputError("there are no comparisons between two different conditions")
    if ignored_count := len(comparisons) - len(included):
        print_note(f"ignored {ignored_count} comparison(s) of a condition with itself")
    volume_names = sorted({comparison.volume for comparison in included})
    return rank_conditions(included, is_predicted=is_predicted), {
        volume: rank_conditions([c for c in included if c.volume == volume], is_predicted=is_predicted)
        for volume in volume_names
        if volume and len(volume_names) > 1
    }

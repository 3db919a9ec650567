"""Coverage of launch.compare's 95% confidence intervals, and its false positives, in simulation. Nothing is timed.

python -m benchmarks.coverage [TRIAL_COUNT]
"""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.measurement import print_table
from jaxpeaq.comparison.agreement import RatingArrays, compute_agreement
from jaxpeaq.comparison.conclusion import SIGNIFICANCE_LEVEL
from jaxpeaq.comparison.curves import RateQualityLadder, compute_bd_rate, estimate_rate_at_target
from jaxpeaq.comparison.differences import compute_paired_differences
from jaxpeaq.comparison.families import SAME_RATE_FAMILY, compare_in_families
from jaxpeaq.comparison.grid import build_score_grid, replace_scores
from jaxpeaq.comparison.score_columns import ScoreColumn
from jaxpeaq.comparison.score_table import ScoreTable

_KBPS = np.array([32, 48, 64, 96, 128])
_TARGET_ODG = -1.5
_CONDITION_COUNT, _LISTENER_COUNT = 6, 15
_POPULATION_ITEM_COUNT = 100_000  # A study of this size defines the true values.

type Intervals = dict[str, tuple[float, float, float]]  # statistic -> (estimate, lower bound, upper bound)
type StudySimulator = Callable[[np.random.Generator, int], Intervals]


def simulate_ladders(rng: np.random.Generator, item_count: int) -> list[RateQualityLadder]:
    """Returns two codecs' sigmoid ODG curves, with item effects, item-codec interactions and bit rate variation."""
    difficulty, codec_ladders = rng.normal(0, 0.25, (item_count, 1)), []
    for codec, midpoint_kbps, slope in (("a", 60, 2.5), ("b", 48, 2.0)):
        log_midpoint = np.log(midpoint_kbps) + difficulty + rng.normal(0, 0.12, (item_count, 1))
        grades = -4 / (1 + np.exp(slope * (np.log(_KBPS) - log_midpoint))) + rng.normal(
            0, 0.08, (item_count, len(_KBPS))
        )
        codec_ladders.append(RateQualityLadder(codec, grades, _KBPS * rng.lognormal(0, 0.05, (item_count, 1))))
    return codec_ladders


def simulate_codec_study(rng: np.random.Generator, item_count: int) -> Intervals:
    """Returns the paired difference, BD-rate and rate at the target for `item_count` simulated items."""
    a, b = simulate_ladders(rng, item_count)
    (difference,) = compute_paired_differences(np.stack([a.quality[:, 2], b.quality[:, 2]], axis=1), "ab", [(0, 1)])
    bd_rate, target_rate = compute_bd_rate(a, b), estimate_rate_at_target(a, _TARGET_ODG)
    rate_bounds = np.nan_to_num(target_rate.low), np.nan_to_num(target_rate.high, nan=np.inf)
    return {
        "difference": (difference.difference, difference.low, difference.high),
        "BD-rate": (bd_rate.percent, bd_rate.low, bd_rate.high),
        "rate at target": (target_rate.kbps, *(rate_bounds if target_rate.kbps > 0 else (np.nan, np.nan))),
    }


def simulate_listening_study(
    rng: np.random.Generator, item_count: int, listener_count: int = _LISTENER_COUNT
) -> Intervals:
    """Returns the correlations between a simulated metric and simulated ratings of `item_count` items.

    The metric has per-item and per-stimulus errors. Listeners have biases, condition preferences and noise.
    """

    def draw_normal(deviation: float, *shape: int) -> np.ndarray:
        return rng.normal(0, deviation, shape)

    quality = (
        np.linspace(35, 75, _CONDITION_COUNT)
        + draw_normal(8, item_count, 1)
        + draw_normal(8, item_count, _CONDITION_COUNT)
    )
    predicted = quality + draw_normal(6, item_count, 1) + draw_normal(10, item_count, _CONDITION_COUNT)
    scores = quality + draw_normal(8, listener_count, 1, 1) + draw_normal(5, listener_count, 1, _CONDITION_COUNT)
    scores += draw_normal(12, *scores.shape)
    listener, item, condition = np.indices(scores.shape).reshape(3, -1)
    agreement = compute_agreement(
        "", predicted.ravel(), RatingArrays(scores.ravel(), item * _CONDITION_COUNT + condition, item, listener)
    )
    return {"Pearson": agreement.pearson, "Spearman": agreement.spearman, "within items": agreement.within_items}


@cache
def estimate_true_values(simulate: StudySimulator) -> dict[str, float]:
    """Returns each statistic's population value. For a correlation, that is the mean over panels of the same size."""
    rng, study_count = np.random.default_rng(1), 1 if simulate is simulate_codec_study else 50
    results = [
        simulate(rng, _POPULATION_ITEM_COUNT if simulate is simulate_codec_study else 300) for _ in range(study_count)
    ]
    return {name: float(np.mean([result[name][0] for result in results])) for name in results[0]}


def measure_coverage(simulate: StudySimulator, item_count: int, trial_count: int) -> dict[str, float]:
    """Measures how often each statistic's interval contains its true value.

    Args:
        simulate: `simulate_codec_study` or `simulate_listening_study`.
        item_count: The number of items in each simulated study.
        trial_count: The number of simulated studies.

    Returns:
        The fraction of trials, by statistic. A trial with no interval counts as a miss.
    """
    rng = np.random.default_rng(item_count)
    results = [simulate(rng, item_count) for _ in range(trial_count)]
    return {
        name: float(np.mean([result[name][1] <= true_value <= result[name][2] for result in results]))
        for name, true_value in estimate_true_values(simulate).items()
    }


def measure_false_positive_rates(item_count: int, trial_count: int) -> dict[str, float]:
    """Measures how often a family of comparisons names any condition as better, among three equally good codecs.

    Args:
        item_count: The number of items in each simulated study.
        trial_count: The number of simulated studies.

    Returns:
        The fraction of trials, by family. Quality is independent of the bit rate, so every difference is due to chance.
    """
    rng, shape = np.random.default_rng(item_count), (item_count, 3, len(_KBPS))
    items, codecs, steps = np.indices(shape).reshape(3, -1)
    columns = {"item": items, "codec": codecs, "kbps": _KBPS[steps], "odg": 0 * items}
    table = ScoreTable(
        Path(), {name: list(map(str, cells)) for name, cells in columns.items()}, list(range(len(items)))
    )
    template = build_score_grid(table, ScoreColumn("odg", lower_is_better=False))
    outcomes = []
    for _ in range(trial_count):
        effects = rng.normal(-2, 0.5, (item_count, 1, 1)) + rng.normal(0, 0.1, (*shape[:2], 1))
        grid = replace_scores(template, (effects + rng.normal(0, 0.2, shape)).ravel())
        all_pairs, baseline_pairs = (
            [
                d.family == SAME_RATE_FAMILY
                for d in compare_in_families(grid, baseline, 0, [])
                if d.p < SIGNIFICANCE_LEVEL
            ]
            for baseline in (None, "0")
        )
        outcomes.append((True in all_pairs, False in all_pairs, bool(baseline_pairs)))
    return dict(zip(("same rate", "other", "baseline codec"), np.mean(outcomes, axis=0).tolist(), strict=True))


if __name__ == "__main__":
    trial_count = int(sys.argv[1]) if sys.argv[1:] else 2000
    coverages = {
        n: measure_coverage(simulate_codec_study, n, trial_count)
        | measure_coverage(simulate_listening_study, n, trial_count)
        for n in (5, 8, 12, 30)
    }
    rows = [[n, *(f"{100 * fraction:.1f}" for fraction in fractions.values())] for n, fractions in coverages.items()]
    print_table(f"Coverage in per cent, over {trial_count} simulated studies", ["items", *coverages[5]], rows)
    rates = {n: measure_false_positive_rates(n, trial_count) for n in coverages}
    rows = [[n, *(f"{100 * fraction:.1f}" for fraction in fractions.values())] for n, fractions in rates.items()]
    print_table("Studies with any false positive in a family, in per cent", ["items", *rates[5]], rows)

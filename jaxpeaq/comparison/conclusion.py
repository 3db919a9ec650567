"""The conclusion of a comparison, which claims only what the corrected p-values support."""

from collections import Counter

import numpy as np

from jaxpeaq.comparison.curves import SMALL_OVERLAP_NOTE, BdRate
from jaxpeaq.comparison.records import ComparisonReport, Disagreement

SIGNIFICANCE_LEVEL = 0.05
_MAX_COMPETITOR_COUNT = 3


def format_number(value: float) -> str:
    """Formats a number for a sentence.

    Args:
        value: any float.

    Returns:
        Three significant digits, or all integer digits if there are more.
    """
    return f"{value + 0.0:{',.0f' if abs(value) >= 999.5 else '.3g'}}"


def format_conclusion(comparison: ComparisonReport) -> str:
    """States the result of a comparison.

    Args:
        comparison: a report, whose `verdict` is ignored.

    Returns:
        One sentence on the best codec if there is a BD-rate, and otherwise on the best condition. A second one lists
        any measures that disagree.
    """
    disagreements = "; ".join(map(_describe_disagreement, comparison.disagreements))
    return _describe_result(comparison) + f" The measures disagree: {disagreements}." * bool(disagreements)


def _describe_disagreement(disagreement: Disagreement) -> str:
    column, a, b, percent = disagreement
    if np.isnan(percent):
        return f"by {column}, {b} ranks first"
    return f"by {column}, {b} needs {abs(percent):.1f}% {'more' if percent > 0 else 'fewer'} bits than {a}"


def _describe_result(comparison: ComparisonReport) -> str:
    if bd_rates := [bd for bd in comparison.bd_rate if np.isfinite(bd.percent)]:
        missing_count = len(comparison.bd_rate) - len(bd_rates)
        missing_clause = f"; {missing_count} pair(s) of codecs have no BD-rate" * bool(missing_count)
        return f"{_describe_best_codec(bd_rates, comparison.column)}{missing_clause}."
    prefix = f"There is no BD-rate, since {comparison.bd_rate[0].note}; by" if comparison.bd_rate else "By"
    return f"{prefix} {comparison.column}, {_describe_best_condition(comparison)}."


def _invert_bd_rate(bd: BdRate) -> BdRate:
    percent, low, high = (100 * (100 / (100 + value) - 1) for value in (bd.percent, bd.high, bd.low))
    return bd._replace(a=bd.b, b=bd.a, percent=percent, low=low, high=high)


def list_best_savings(bd_rates: list[BdRate]) -> list[BdRate]:
    """Selects the BD-rates that the conclusion states.

    Args:
        bd_rates: of pairs of codecs. Those with no estimate are ignored.

    Returns:
        The best codec's savings against up to three others, smallest first. The best codec is `b` in each.
    """
    if not (bd_rates := [bd for bd in bd_rates if np.isfinite(bd.percent)]):
        return []
    with np.errstate(divide="ignore"):
        savings = [bd if bd.percent <= 0 else _invert_bd_rate(bd._replace(low=np.float64(bd.low))) for bd in bd_rates]
    loss_counts, win_counts = Counter(bd.a for bd in savings), Counter(bd.b for bd in savings)
    best_codec = min(savings, key=lambda bd: (loss_counts[bd.b], -win_counts[bd.b], bd.percent)).b
    best_savings = sorted((bd for bd in savings if bd.b == best_codec), key=lambda bd: -bd.percent)
    return best_savings[:_MAX_COMPETITOR_COUNT]


def _describe_best_codec(bd_rates: list[BdRate], column: str) -> str:
    best_savings = list_best_savings(bd_rates)
    min_item_count, max_item_count = min(bd.items for bd in best_savings), max(bd.items for bd in best_savings)
    scope = (
        f"Over {min_item_count:,}{f' to {max_item_count:,}' * (max_item_count > min_item_count)} items"
        if max_item_count > 1
        else "On one item, which cannot speak for others"
    )
    clauses = (
        _describe_saving(bd, has_multiple_items=max_item_count > 1) + _describe_small_overlap(bd, column)
        for bd in best_savings
    )
    return f"{scope}, for the same {column}, {best_savings[0].b} needs " + ", and ".join(clauses)


def _describe_saving(bd: BdRate, *, has_multiple_items: bool) -> str:
    saving = f"{-bd.percent:.1f}% fewer bits than {bd.a}"
    if not bd.percent:
        return f"as many bits as {bd.a}"
    if np.isnan(bd.p):
        return saving + " (with no interval)" * has_multiple_items
    interval = f"95% interval {-bd.high:.1f}% to {-bd.low:.1f}%"
    if bd.p < SIGNIFICANCE_LEVEL:
        return f"{saving} ({interval})"
    return f"{saving}, which could be chance ({interval}, {_format_corrected_p(bd.p)})"


def _describe_small_overlap(bd: BdRate, column: str) -> str:
    """Returns a clause with the width of the common score range if it is small, and otherwise an empty string."""
    if bd.overlap is None or SMALL_OVERLAP_NOTE not in bd.note:
        return ""
    return f", but the curves share only {format_number(bd.overlap[1] - bd.overlap[0])} {column}"


def _describe_best_condition(comparison: ComparisonReport) -> str:
    ranking = sorted((c for c in comparison.conditions if c.rank), key=lambda c: c.rank or 0)
    if not ranking:
        return "there is nothing to compare: every test is its own reference"
    best, ranks = ranking[0], {c.name: c.rank or 0 for c in ranking}
    if len(ranking) == 1:
        return (
            f"there is only {best.name} to rank, with a mean of {format_number(best.mean)} over {best.items:,} item(s)"
        )
    differences = {d.a if d.b == best.name else d.b: d for d in comparison.differences if best.name in (d.a, d.b)}
    if not (competitors := sorted(differences.keys() & ranks.keys(), key=ranks.__getitem__)):
        return f"{best.name} ranks first, but shares no item with a condition that it is compared with"
    runner_up, difference = competitors[0], differences[competitors[0]]
    sign = (1 if difference.b == best.name else -1) * (-1 if comparison.lower_is_better else 1)
    margin, (low, high) = sign * difference.difference, sorted((sign * difference.low, sign * difference.high))
    if not difference.a_higher + difference.b_higher:
        return f"{best.name} and {runner_up} come first, with the same score on each of {difference.items:,} item(s)"
    if margin <= 0:
        return (
            f"no condition is clearly the best: {best.name} ranks first, "
            f"but does not lead {runner_up} on the same items"
        )
    if difference.items == 1:
        return f"{best.name} leads {runner_up} by {format_number(margin)} on one item, which cannot speak for others"
    interval = f"95% interval {format_number(low)} to {format_number(high)}, {_format_corrected_p(difference.p)}"
    evidence = f"by {format_number(margin)} over {difference.items:,} items ({interval})"
    if not difference.p < SIGNIFICANCE_LEVEL:
        return f"no condition is clearly the best: {best.name} leads {runner_up} {evidence}, which could be chance"
    significant_names = {name for name, d in differences.items() if d.p < SIGNIFICANCE_LEVEL}
    if inconclusive_names := [c.name for c in ranking[1:] if c.name not in significant_names]:
        caveat = f"but is not shown to beat {inconclusive_names[0]}"
        return f"{best.name} ranks first and beats {runner_up} {evidence}, {caveat}"
    if len(ranking) == 2:
        return f"{best.name} is better than {runner_up} {evidence}"
    return f"{best.name} is the best, and beats the next, {runner_up}, {evidence}"


def _format_corrected_p(p: float) -> str:
    return "corrected p < 0.001" if p < 0.001 else f"corrected p = {p:.2g}"
